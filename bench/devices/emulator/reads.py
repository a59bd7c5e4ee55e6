"""What a function does with the values that it reads, which the rules for races depend on."""

from dataclasses import replace

from bench.devices.emulator.operations import Address, Body, Operation
from bench.devices.emulator.ptx import Label, Variable

_OPERATIONS = ("add", "inc", "dec", "min", "max", "and", "or", "xor", "exch", "cas")
# An atomic lies this close to the load that guards it, with room to spare.
_REACH = 200
# These have results, and may order accesses too.
_ORDERING = ("atom", "bar", "mbarrier", "shfl", "vote", "match", "redux", "elect", "wmma")


def check_loads_where_used(body: Body) -> None:
    """Keep a load from racing in the threads that branch around every use of its value.

    Spare threads often load from a clamped index before they return. Such a load is checked only
    for its bounds, and is repeated after the branch with the check of its order.
    """
    last_use = {each: at for at, one in enumerate(body.operations) for each in _read_by(one)}
    labels = set(body.positions.values())
    operations, moved = list[Operation](), list[int]()
    waiting: list[Operation] = []
    for at, operation in enumerate(body.operations):
        moved.append(len(operations))
        operations.append(operation)
        if at in labels or (not operation.results and not operation.opcode.startswith("bra")):
            waiting = []
        waiting = [load for load in waiting if _is_independent(operation, load)]
        if operation.opcode.startswith("bra"):
            end = _target_of(operation, body)
            for load in waiting if operation.predicate else ():
                if all(at < last_use.get(each, end) < end for each in load.results):
                    operations.append(replace(load))
                    load.opcode += ".unused"
            waiting = []
        elif _is_load(operation) and not operation.predicate:
            waiting.append(operation)
    moved.append(len(operations))
    body.operations = operations
    body.positions = {label: moved[at] for label, at in body.positions.items()}


def _is_load(operation: Operation) -> bool:
    return operation.opcode.startswith("ld.") and ".param" not in operation.opcode


def _read_by(operation: Operation) -> tuple[object, ...]:
    return (*operation.sources, operation.predicate)


def _is_independent(operation: Operation, load: Operation) -> bool:
    """Whether the load would give the same, and in time, if it came after the operation."""
    if operation.opcode.startswith(_ORDERING) or ".acquire" in operation.opcode:
        return False
    written = {*operation.results, *load.results}
    is_needed = not set(load.results).isdisjoint((*_read_by(operation), *operation.results))
    return not is_needed and written.isdisjoint(load.sources)


def _target_of(branch: Operation, body: Body) -> int:
    """Return the position of the label that it leads to, or -1."""
    target = branch.sources[0] if branch.opcode.startswith("bra") and branch.sources else None
    if isinstance(target, Address) and isinstance(target.of, Label):
        return body.positions[target.of]
    return -1


def mark_atomics(body: Body) -> None:
    """Give each atomic the bit of its kind, and each plain load the bits of those that it guards.

    An atomic whose result is never used becomes a `red`, since its thread learns nothing from it.
    """
    atomics = [each for each in body.operations if each.opcode.startswith(("atom.", "red."))]
    if not atomics:
        return
    used = {source for each in body.operations for source in _read_by(each)}
    for atomic in atomics:
        words = atomic.opcode.split(".")
        kind = next((at for at, name in enumerate(_OPERATIONS) if name in words), 0)
        atomic.atomic_bits = 1 << (2 * kind + (".shared" in atomic.opcode))
        if used.isdisjoint(atomic.results):
            atomic.opcode, atomic.results = ".".join(["red", *words[1:]]), []
    for position, operation in enumerate(body.operations):
        if _is_load(operation):
            operation.atomic_bits = _guarded_by(operation, position, body)


def _guarded_by(load: Operation, position: int, body: Body) -> int:
    """Follow the loaded value to the atomics that it decides on, or that compare with it."""
    bits, seen = 0, set[tuple[int, bool]]()
    paths: list[tuple[int, set[Variable], bool]] = [(position + 1, set(load.results), False)]
    while paths and len(seen) < _REACH:
        at, derived, has_decided = paths.pop(0)
        if (at, has_decided) in seen or at >= len(body.operations):
            continue
        seen.add((at, has_decided))
        operation = body.operations[at]
        has_decided = has_decided or operation.predicate in derived
        if operation.opcode.startswith(("atom.", "red.")):
            is_seeded = ".cas" in operation.opcode and not derived.isdisjoint(
                operation.sources[2:3]
            )
            bits |= operation.atomic_bits if has_decided or is_seeded else 0
        elif not derived.isdisjoint(operation.sources):
            derived = derived | set(operation.results)
        if (target := _target_of(operation, body)) >= 0:
            paths.append((target, derived, has_decided))
        ends_path = operation.opcode.startswith(("bra", "exit", "bar"))
        if operation.predicate or not ends_path:
            paths.append((at + 1, derived, has_decided))
    return bits
