"""Turns the statements of one function into operations with flat lists of operands.

What the runtime need not know ends here: vectors, the names of variables, calls and their frames.
A function's frame starts with its result and its arguments, 16 bytes apart. Its caller writes them
just past its own frame, and then moves the stack pointer there.
"""

import re
import struct
from ctypes import c_double, c_float
from dataclasses import dataclass, field

from bench.devices.emulator.ptx import (
    Function,
    Label,
    Place,
    PtxError,
    Statement,
    Variable,
    split_list,
)
from bench.devices.emulator.table import LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW

STACK_POINTER, SINK = Variable("stack pointer", "reg", 8), Variable("_", "reg", 8)
RETURN_ADDRESS = Variable("return address", "reg", 8)
# It stands for the number of slots that functions use, which is known only once all are placed.
FUNCTION_SLOTS = Variable("function slots", "count", 0)
# Cooperative groups keep the barriers of their large tiles here.
RESERVED_SHARED = Variable("reserved shared memory", "shared", 1, 1024)

_HAS_NO_RESULT = re.compile(r"(?:bar|barrier)\.(?!.*red)|nanosleep|cp\.|bra|setmaxnreg")
_WINDOWS = {"shared": SHARED_WINDOW, "local": LOCAL_WINDOW, "param": PARAMETER_WINDOW}
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19})U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"-?\d+(?:\.\d*(?:[eE][-+]?\d+)?|[eE][-+]?\d+)")
_SUM = re.compile(r"([\w$%.]+)\s*(?:\+\s*(.+)|(-.+))?")


@dataclass(frozen=True)
class Address:
    """The address of a variable or a function, which is known once the module is laid out."""

    of: Variable | Function | Label
    offset: int = 0


Operand = Variable | Address | int


@dataclass
class Operation:
    opcode: str
    results: list[Variable]
    sources: list[Operand]
    places: tuple[Place, ...]
    predicate: Variable | None = None
    is_negated: bool = False
    atomic_bits: int = 0


@dataclass
class Body:
    function: Function
    operations: list[Operation] = field(default_factory=list)
    # The number of the operation that follows each label.
    positions: dict[Label, int] = field(default_factory=dict)
    frame_bytes: int = 0
    # None stands for a call through a pointer.
    callees: set[Function | None] = field(default_factory=set)


def body_of(function: Function) -> Body:
    return _Translator(function).translate()


def number_in(text: str, opcode: str = "") -> int | None:
    """Return the bits of a literal. A float takes the last float type that the opcode names."""
    widths = re.findall(r"\bf(32|64)\b", opcode)
    is_negative, digits = text.startswith("-"), text.removeprefix("-").strip()
    if found := _INTEGER.fullmatch(digits):
        number = int(re.sub(r"^0(?=\d)", "0o", found[1]), 0)
        return -number if is_negative else number
    if found := _FLOAT_BITS.fullmatch(text):
        if found[1] and widths[-1:] != ["64"]:
            return int(found[1], 16)
        (value,) = struct.unpack(">f" if found[1] else ">d", bytes.fromhex(found[1] or found[2]))
    elif _DECIMAL.fullmatch(text):
        value = float(text)
    else:
        return 32 if text == "WARP_SZ" else None
    is_single = (widths[-1] if widths else opcode[-2:]) == "32"
    return int.from_bytes(bytes(c_float(value) if is_single else c_double(value)), "little")


def laid_out(
    variables: list[Variable], least_alignment: int = 1
) -> tuple[dict[Variable, int], int]:
    """Return the offset of each variable, and where the last one ends."""
    offsets, end = {}, 0
    for variable in variables:
        offsets[variable] = end + -end % max(variable.alignment, least_alignment)
        end = offsets[variable] + variable.nbytes
    return offsets, end


class _Translator:
    def __init__(self, function: Function) -> None:
        self._function, self._body = function, Body(function)
        own = [] if function.is_kernel else [*function.results, *function.parameters]
        local = [each for each in function.variables if each.space == "local"]
        self._in_frame, self._body.frame_bytes = laid_out(own + local, 16)
        self._in_parameters = laid_out(function.parameters)[0] if function.is_kernel else {}
        self._past_frame = self._body.frame_bytes + 16 - self._body.frame_bytes % 16
        self._places: tuple[Place, ...] = ()

    def translate(self) -> Body:
        function, body = self._function, self._body
        for statement in function.statements:
            if statement.opcode.startswith("call"):
                self._place_arguments(statement)
        if function.is_kernel:
            self._emit("copy.b64", [STACK_POINTER], [0])
        else:
            self._places = function.statements[0].places if function.statements else ()
            self._emit("check_stack", [], [STACK_POINTER, body.frame_bytes + 16])
        starts = []
        for statement in function.statements:
            starts.append(len(body.operations))
            self._places = statement.places
            try:
                self._translate(statement)
            except PtxError:
                # The runtime knows no such opcode, so only the kernels that hold it are skipped.
                self._emit(f"{statement.opcode} {', '.join(statement.operands)}"[:80], [], [])
        starts.append(len(body.operations))
        body.positions |= {label: starts[label.position] for label in function.labels}
        self._leave()
        return body

    def _translate(self, statement: Statement) -> None:
        name = statement.opcode.partition(".")[0]
        if name == "call":
            return self._call(statement)
        if name == "brx":
            return self._branch_by_index(statement)
        if name == "ret":
            self._leave()
        elif name == "cvta":
            self._convert_address(statement)
        else:
            self._emit_plain(statement)
        if statement.predicate:
            last = self._body.operations[-1]
            last.predicate = self._register(statement.predicate, statement)
            last.is_negated = statement.is_negated
        return None

    def _emit(self, opcode: str, results: list[Variable], sources: list[Operand]) -> Operation:
        self._body.operations.append(Operation(opcode, results, sources, self._places))
        return self._body.operations[-1]

    def _computed(self, opcode: str, sources: list[Operand], nbytes: int) -> Variable:
        result = Variable("", "reg", nbytes)
        self._emit(opcode, [result], sources)
        return result

    def _leave(self) -> None:
        if self._function.is_kernel:
            self._emit("exit", [], [])
        else:
            self._emit("branch_to_register", [], [RETURN_ADDRESS])

    def _emit_plain(self, statement: Statement) -> None:
        opcode, operands = statement.opcode, statement.operands
        results = []
        if operands and not operands[0].startswith("[") and not _HAS_NO_RESULT.match(opcode):
            names = re.split(r"[|,]", operands[0].strip("{}"))
            results = [self._register(each.strip(), statement) for each in names]
            operands = operands[1:]
        sources = [each for operand in operands for each in self._sources(operand, statement)]
        if opcode.startswith("mov.") and len(results) == len(sources) == 1:
            opcode = opcode.replace("mov", "copy")
        elif opcode == "mov.b32" and len(sources) == 2:
            opcode = "pack.b32"
        elif opcode.startswith(("ld.param", "st.param")):
            is_kernels = self._function.is_kernel and sources[:1] != [STACK_POINTER]
            opcode = re.sub(r"param(::\w+)?", "param" if is_kernels else "local", opcode)
        elif opcode.startswith("cp.async") and any(getattr(s, "is_predicate", 0) for s in sources):
            opcode += ".ignore"
        self._emit(opcode, results, sources)

    def _convert_address(self, statement: Statement) -> None:
        spaces = (each for name, each in _WINDOWS.items() if f".{name}" in statement.opcode)
        window = next(spaces, 0) * (-1 if ".to." in statement.opcode else 1)
        if len(statement.operands) != 2 or not statement.opcode.endswith("64"):
            raise PtxError
        result = self._register(statement.operands[0], statement)
        self._emit("add.s64", [result], [self._value(statement.operands[1], statement), window])

    def _register(self, name: str, statement: Statement) -> Variable:
        found = SINK if name == "_" else statement.scope.find(name)
        if not isinstance(found, Variable) or found.space != "reg" or found.nbytes > 8:
            raise PtxError
        return found

    def _sources(self, operand: str, statement: Statement) -> list[Operand]:
        if operand.startswith("{"):
            return [self._value(each, statement) for each in split_list(operand)]
        if not operand.startswith("["):
            return [self._value(operand, statement)]
        base, offset = self._base_and_offset(operand[1:-1].strip(), statement)
        # A generic access may name a variable of another space.
        space = base.of.space if isinstance(base, Address) and isinstance(base.of, Variable) else ""
        if space == "shared" and ".shared" not in statement.opcode:
            offset += SHARED_WINDOW
        return [base, offset]

    def _value(self, text: str, statement: Statement) -> Operand:
        if text.startswith("!"):
            negated = self._computed("not.pred", [self._value(text[1:].strip(), statement)], 4)
            negated.is_predicate = True
            return negated
        if (number := number_in(text, statement.opcode)) is not None:
            return (
                -bool(number)
                if statement.opcode.endswith(".pred") and "." not in statement.opcode[:-5]
                else number
            )
        base, offset = self._base_and_offset(text, statement)
        return self._computed("add.s64", [base, offset], 8) if offset else base

    def _base_and_offset(self, text: str, statement: Statement) -> tuple[Operand, int]:
        found = _SUM.fullmatch(text)
        offset = found and number_in(found[2] or found[3] or "0")
        if not found or offset is None:
            raise PtxError
        if (number := number_in(found[1])) is not None:
            return number, offset
        named = statement.scope.find(found[1])
        if found[1].startswith("%reserved_smem_offset_"):
            named = RESERVED_SHARED
        if named is None:
            # The runtime reads a special register as an instruction of that name.
            return self._computed(found[1], [], 8), offset
        if isinstance(named, Variable):
            if named.space == "reg":
                return self._register(found[1], statement), offset
            if named in self._in_frame:
                return STACK_POINTER, offset + self._in_frame[named]
            if named in self._in_parameters:
                return self._in_parameters[named] + offset, 0
            if named.space in ("param", "local"):
                raise PtxError
        return Address(named, offset), 0

    def _place_arguments(self, call: Statement) -> None:
        lists = (split_list(each) for each in call.operands if each.startswith("("))
        found = (call.scope.find(name) for names in lists for name in names)
        offsets, end = laid_out([each for each in found if isinstance(each, Variable)], 16)
        self._in_frame |= {each: self._past_frame + offset for each, offset in offsets.items()}
        self._body.frame_bytes = max(self._body.frame_bytes, self._past_frame + end)

    def _call(self, statement: Statement) -> None:
        names = [each for each in statement.operands if not each.startswith("(")]
        if not names or statement.predicate:
            raise PtxError
        target = self._value(names[0], statement)
        callee = target.of if isinstance(target, Address) else None
        if isinstance(callee, Function) and not callee.is_defined:
            frame = self._computed("add.s64", [STACK_POINTER, self._past_frame], 8)
            self._emit(f"call:{callee.name}", [], [frame])
            return
        self._body.callees.add(callee if isinstance(callee, Function) else None)
        saved: list[Operand] = [RETURN_ADDRESS, Address(FUNCTION_SLOTS)]
        back = Label(0)
        self._emit("add.s64", [STACK_POINTER], [STACK_POINTER, self._past_frame])
        if not self._function.is_kernel:
            self._emit("save_registers", [], saved)
        self._emit("copy.b64", [RETURN_ADDRESS], [Address(back)])
        self._emit("bra" if callee else "branch_to_register", [], [target])
        self._body.positions[back] = len(self._body.operations)
        if not self._function.is_kernel:
            self._emit("restore_registers", [], saved)
        self._emit("add.s64", [STACK_POINTER], [STACK_POINTER, -self._past_frame])

    def _branch_by_index(self, statement: Statement) -> None:
        table = statement.scope.find(statement.operands[-1]) if statement.operands else None
        if not isinstance(table, Label) or statement.predicate:
            raise PtxError
        index = self._value(statement.operands[0], statement)
        for number, name in enumerate(table.targets):
            is_chosen = self._computed("setp.eq.u32", [index, number], 4)
            self._emit("bra", [], [self._value(name, statement)]).predicate = is_chosen
        self._emit("trap", [], [])
