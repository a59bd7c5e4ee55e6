"""Lays out a module's functions, registers and variables, and makes the runtime's table."""

import re
from array import array
from collections.abc import Collection, Iterator
from pathlib import PurePath

from bench.devices.emulator.operations import (
    FUNCTION_SLOTS,
    RESERVED_SHARED,
    RETURN_ADDRESS,
    SINK,
    STACK_POINTER,
    Address,
    Body,
    Operand,
    Operation,
    body_of,
    laid_out,
    number_in,
)
from bench.devices.emulator.ptx import Function, Label, Place, Ptx, PtxError, Variable
from bench.devices.emulator.reads import check_loads_where_used, mark_atomics
from bench.devices.emulator.table import (
    MOST_INSTRUCTIONS,
    MOST_SHARED_VARIABLES,
    VARIABLE_SHIFT,
    Constant,
    GlobalVariable,
    KernelEntry,
    SharedVariable,
    Table,
)

_FIXED_SLOTS = {STACK_POINTER: 0, SINK: 2, RETURN_ADDRESS: 4}
_FIRST_FREE_SLOT = 6
# A GPU gives a thread 1 KiB for recursion by default. Frames are larger here.
_RECURSION_BYTES = 8192
_MOST_VARIABLE_BYTES = 2**34
_POINTER = re.compile(r"(?:0x(FF0*)\()?(?:generic\()?([\w$%]+)\)?(?:\+(\d{1,12}))?\)?")


def link(ptx: Ptx, own_files: Collection[str]) -> Table:
    """`own_files` has the names of the module's sources, to which messages should point."""
    return _Linker(ptx, own_files).link()


def _assign_slots(body: Body, first: int) -> tuple[dict[Variable, int], int]:
    """Return each register's slot, and the first slot that is free.

    Registers that live between two labels share slots, which keeps a warp's in the host's cache.
    """
    label_positions = set(body.positions.values())
    born_after: dict[Variable, int] = {}
    last_use: dict[Variable, int] = {}
    label = 0
    for at, operation in enumerate(body.operations):
        label = at if at in label_positions else label
        for register in _registers_read(operation):
            if born_after.setdefault(register, -1) != label:
                born_after[register] = -1
            last_use[register] = at
        for register in operation.results:
            if born_after.setdefault(register, -1 if operation.predicate else label) != label:
                born_after[register] = -1
            last_use[register] = at

    slots, end = dict(_FIXED_SLOTS), first
    free: dict[bool, list[int]] = {False: [], True: []}
    for at, operation in enumerate(body.operations):
        registers = dict.fromkeys((*_registers_read(operation), *operation.results))
        for register in registers:
            is_wide = register.nbytes > 4
            if register in slots:
                continue
            if born_after[register] >= 0 and free[is_wide]:
                slots[register] = free[is_wide].pop()
            else:
                slots[register], end = end, end + 1 + is_wide
        for register in registers:
            if (
                born_after[register] >= 0
                and last_use[register] == at
                and register not in _FIXED_SLOTS
            ):
                free[register.nbytes > 4].append(slots[register])
    return slots, end


def _registers_read(operation: Operation) -> Iterator[Variable]:
    return (
        each for each in (*operation.sources, operation.predicate) if isinstance(each, Variable)
    )


def _shared_variables(body: Body) -> Iterator[Variable]:
    for operation in body.operations:
        for source in operation.sources:
            variable = source.of if isinstance(source, Address) else None
            if isinstance(variable, Variable) and variable.space == "shared":
                yield variable


class _Linker:
    def __init__(self, ptx: Ptx, own_files: Collection[str]) -> None:
        self._ptx, self._own_files = ptx, own_files
        # Lanes at the earliest instruction run first, so a call returns before its caller goes on.
        functions = sorted(ptx.functions, key=lambda each: each.is_kernel)
        self._bodies = {function: body_of(function) for function in functions}
        self._helpers = [body for body in self._bodies.values() if not body.function.is_kernel]
        # The first instruction is a trap, so that no function has the address zero.
        self._starts: dict[Function | Label, int] = {}
        count = 1
        for function, body in self._bodies.items():
            check_loads_where_used(body)
            mark_atomics(body)
            self._starts[function] = count
            self._starts |= {label: count + at for label, at in body.positions.items()}
            count += len(body.operations)
        if count > MOST_INSTRUCTIONS:
            raise PtxError(f"it has more than {MOST_INSTRUCTIONS:,} instructions")
        self._rows, self._operands = array("I"), array("I")
        self._opcodes: dict[str, int] = {}
        self._constants: dict[Constant, int] = {}
        self._lines: dict[tuple[Place, ...], int] = {}
        self._line_numbers: list[int] = []
        self._variables: dict[str, GlobalVariable] = {}
        self._shared: dict[Variable, int] = {}
        self._function_slots = 0

    def link(self) -> Table:
        assigned = [_assign_slots(body, _FIRST_FREE_SLOT) for body in self._helpers]
        first_of_kernels = max((end for _, end in assigned), default=_FIRST_FREE_SLOT)
        self._function_slots = first_of_kernels - _FIXED_SLOTS[RETURN_ADDRESS]
        # A function's shared variables have the same numbers in every kernel.
        common = [each for body in self._helpers for each in _shared_variables(body)]
        self._number_shared(common)
        self._add(Operation("trap", [], [], ()), {})
        for body, (slots, _) in zip(self._helpers, assigned, strict=True):
            for operation in body.operations:
                self._add(operation, slots)
        kernels = {
            function.name: self._add_kernel(body, first_of_kernels, common)
            for function, body in self._bodies.items()
            if function.is_kernel
        }
        return Table(
            list(self._opcodes),
            self._rows.tobytes(),
            self._operands.tobytes(),
            list(self._constants),
            self._variables,
            kernels,
            self._line_numbers,
            [self._line(places) for places in self._lines],
        )

    def _number_shared(self, variables: list[Variable]) -> list[Variable]:
        """Return those of fixed size. All the others are names for dynamic shared memory."""
        fixed = [each for each in dict.fromkeys(variables) if each.count]
        if len(fixed) >= MOST_SHARED_VARIABLES:
            raise PtxError(f"it has more than {MOST_SHARED_VARIABLES - 1} shared variables")
        self._shared = {each: number for number, each in enumerate(fixed, start=2)}
        return fixed

    def _add_kernel(self, body: Body, first_slot: int, common: list[Variable]) -> KernelEntry:
        reached = self._reached_from(body)
        used = dict.fromkeys(each for one in reached for each in _shared_variables(one))
        fixed = self._number_shared([*common, *used])
        dynamic = next((each.name for each in used if not each.count), "")
        slots, slot_count = _assign_slots(body, first_slot)
        for operation in body.operations:
            self._add(operation, slots)
        may_recur = any(each.callees for each in reached[1:])
        stack_bytes = body.frame_bytes + sum(each.frame_bytes + 32 for each in reached[1:])
        offsets, _ = laid_out(body.function.parameters)
        starts = [(self._starts[each.function], len(each.operations)) for each in reached]
        stack_bytes += 16 * bool(body.callees)
        return KernelEntry(
            self._starts[body.function],
            slot_count,
            stack_bytes + _RECURSION_BYTES * may_recur,
            [(offset, each.nbytes) for each, offset in offsets.items()],
            [
                SharedVariable(dynamic, 0),
                *(SharedVariable(each.name, each.nbytes * (each in used)) for each in fixed),
            ],
            body.function.directives,
            [(start, start + count) for start, count in starts],
        )

    def _reached_from(self, kernel: Body) -> list[Body]:
        reached = {kernel.function: kernel}
        waiting = [kernel]
        while waiting:
            for callee in waiting.pop().callees:
                for body in self._helpers if callee is None else [self._bodies[callee]]:
                    if body.function not in reached:
                        reached[body.function] = body
                        waiting.append(body)
        return list(reached.values())

    def _add(self, operation: Operation, slots: dict[Variable, int]) -> None:
        operands = [self._operand(each, slots) for each in (*operation.results, *operation.sources)]
        predicate = operation.predicate
        self._rows.extend(
            (
                self._opcodes.setdefault(operation.opcode, len(self._opcodes)),
                len(self._operands),
                len(operation.results),
                len(operands),
                1 + operation.is_negated if predicate else 0,
                self._operand(predicate, slots) if predicate else 0,
                operation.atomic_bits,
            )
        )
        self._operands.extend(operands)
        self._line_numbers.append(self._lines.setdefault(operation.places, len(self._lines)))

    def _operand(self, operand: Operand, slots: dict[Variable, int]) -> int:
        """Return the bits of an `Operand` of runtime/program.h."""
        if isinstance(operand, Variable):
            return slots[operand] << 2 | (operand.nbytes > 4) << 1
        constant = Constant(operand % 2**64) if isinstance(operand, int) else self._address(operand)
        return 2 * self._constants.setdefault(constant, len(self._constants)) << 2 | 0b11

    def _address(self, address: Address) -> Constant:
        named, offset = address.of, address.offset
        if not isinstance(named, Variable):
            return Constant(self._starts.get(named, 0))
        if named is FUNCTION_SLOTS:
            return Constant(self._function_slots)
        if named.space == "shared" or named is RESERVED_SHARED:
            return Constant(((self._shared.get(named, 1) << VARIABLE_SHIFT) + offset) % 2**64)
        if named.name not in self._variables:
            self._add_variable(named)
        return Constant(offset % 2**64, named.name)

    def _add_variable(self, variable: Variable) -> None:
        if variable.nbytes > _MOST_VARIABLE_BYTES or len(variable.initial) > variable.count:
            raise PtxError(f"its variable {variable.name} is too large")
        added = GlobalVariable(variable.nbytes, variable.space == "const", b"", [])
        self._variables[variable.name] = added
        size, initial = variable.element_bytes, bytearray()
        for text in variable.initial:
            number = number_in(text, f"f{8 * size}")
            if number is None:
                pointer = _POINTER.fullmatch(text)
                named = self._ptx.scope.find(pointer[2]) if pointer else None
                if not pointer or named is None:
                    raise PtxError(f"it cannot read the value `{text[:60]}` of {variable.name}")
                # An array of bytes has each byte of an address under a mask, from the lowest on.
                if pointer[1] in (None, "FF"):
                    added.pointers.append(
                        (len(initial), self._address(Address(named, int(pointer[3] or 0))))
                    )
            initial += ((number or 0) % 256**size).to_bytes(size, "little")
        added.initial = bytes(initial)

    def _line(self, places: tuple[Place, ...]) -> str:
        """Name the innermost line that is not in CUDA's headers, and the kernel's own line."""
        named = [(PurePath(self._ptx.files.get(file, "?")).name, line) for file, line in places]
        own = [f"{file}:{line}" for file, line in named if file in self._own_files]
        if not own:
            return f"{named[0][0]}:{named[0][1]}" if named else "an unknown line"
        return own[0] if own[0] == own[-1] else f"{own[0]} (from {own[-1]})"
