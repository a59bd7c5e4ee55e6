"""What a function's code says about its atomics, which the rules for races depend on."""

from bench.devices.emulator.operations import Address, Body, Operation
from bench.devices.emulator.ptx import Label, Variable

_OPERATIONS = ("add", "inc", "dec", "min", "max", "and", "or", "xor", "exch", "cas")
# An atomic lies this close to the load that guards it, with room to spare.
_REACH = 200


def mark_atomics(body: Body) -> None:
    """Give each atomic the bit of its kind, and each plain load the bits of those that it guards.

    An atomic whose result is never used becomes a `red`, since its thread learns nothing from it.
    """
    atomics = [each for each in body.operations if each.opcode.startswith(("atom.", "red."))]
    if not atomics:
        return
    used = {source for each in body.operations for source in (*each.sources, each.predicate)}
    for atomic in atomics:
        words = atomic.opcode.split(".")
        kind = next((at for at, name in enumerate(_OPERATIONS) if name in words), 0)
        atomic.atomic_bits = 1 << (2 * kind + (".shared" in atomic.opcode))
        if used.isdisjoint(atomic.results):
            atomic.opcode, atomic.results = ".".join(["red", *words[1:]]), []
    for position, operation in enumerate(body.operations):
        if operation.opcode.startswith("ld.") and ".param" not in operation.opcode:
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
        target = (
            operation.sources[0]
            if operation.opcode.startswith("bra") and operation.sources
            else None
        )
        if isinstance(target, Address) and isinstance(target.of, Label):
            paths.append((body.positions[target.of], derived, has_decided))
        ends_path = operation.opcode.startswith(("bra", "exit", "bar"))
        if operation.predicate or not ends_path:
            paths.append((at + 1, derived, has_decided))
    return bits
