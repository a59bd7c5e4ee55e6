"""Runs a table of instructions as one kernel of inline PTX, which ptxas must accept too."""

import itertools
import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from emulating import launch, module_in
from operand_samples import LANES, bits_in, samples, signed

# Each warp has this much shared memory, whose address is in the register `shared`.
SCRATCH_BYTES = 4096


class Form(NamedTuple):
    opcode: str
    # The kinds of the registers d0, d1... and of s0, s1...
    results: tuple[str, ...]
    sources: tuple[str, ...]
    # It takes the bits of the sources, or their values if they are signed integers. It returns the
    # bits of the results, or a range of them.
    oracle: Callable
    text: str
    # Whether the oracle takes a list of 32 lanes for each source, and returns one for each result.
    is_collective: bool = False


def spelled(pattern):
    """Expand braces as a shell does."""
    parts = [part.split(",") for part in re.split(r"[{}]", pattern)]
    return ["".join(each) for each in itertools.product(*parts)]


def forms(pattern, kinds, oracle, text="", is_collective=False):
    """`kinds` is such as "u32 <- T, T". T is the opcode's last type, and D is the one before it.

    The oracle is first given the words of the opcode. In `text`, OP stands for the opcode.
    """
    found = []
    for opcode in spelled(pattern):
        words = opcode.split(".")
        named = kinds.replace("T", words[-1]).replace("D", words[-2])
        results, sources = (tuple(each.split(", ")) for each in named.split(" <- "))
        registers = ", ".join(["d0", *(f"s{at}" for at in range(len(sources)))])
        code = (text or f"OP {registers};").replace("OP", opcode)
        found.append(Form(opcode, results, sources, partial(oracle, words), code, is_collective))
    return found


def _type_of(kind):
    return "pred" if kind == "pred" else f"b{max(_width_of(kind), 16)}"


def _width_of(kind):
    return bits_in(kind.rpartition(" ")[2])


def _load(register, kind, offset):
    declared = f".reg .{_type_of(kind)} {register};"
    if _type_of(kind) == "pred":
        return f"{declared} ld.global.b32 word, [%1+{offset}]; setp.ne.b32 {register}, word, 0;"
    if _type_of(kind) == "b16":
        return f"{declared} ld.global.b32 word, [%1+{offset}]; mov.b32 {{{register}, _}}, word;"
    return f"{declared} ld.global.{_type_of(kind)} {register}, [%1+{offset}];"


def _store(register, kind, offset):
    if kind == "pred":
        return f"selp.b32 word, 1, 0, {register}; st.global.b32 [%0+{offset}], word;"
    return f"st.global.b{_width_of(kind)} [%0+{offset}], {register};"


def _kernel(lines):
    code = "\n".join(f'"{line}\\n"' for line in lines)
    return f"""
extern "C" __global__ void forms(long long* out, const long long* in) {{
  __shared__ __align__(128) char scratch[{SCRATCH_BYTES}];
  const int row = blockIdx.x * {LANES} + threadIdx.x;
  asm volatile("{{ .reg .b32 word, shared, lane; mov.b32 shared, %2; mov.b32 lane, %3;" {code} "}}"
               :: "l"(__cvta_generic_to_global(out + row)), "l"(__cvta_generic_to_global(in + row)),
               "r"(unsigned(__cvta_generic_to_shared(scratch))), "r"(threadIdx.x) : "memory");
}}"""


def results_of(table, rows, folder, options=()):
    """Yield each form with an array that has a row of bits for each of its results.

    In a form's text, PLACE is the global address at which its last result will be stored.
    """
    table = sorted(table, key=lambda form: form.sources)
    lines, columns, outputs = [], [], 0
    for kinds, group in itertools.groupby(table, key=lambda form: form.sources):
        lines.append("{")
        for at, column in enumerate(zip(*samples(kinds, rows), strict=True)):
            lines.append(_load(f"s{at}", kinds[at], 8 * rows * len(columns)))
            # The bits above a narrow operand must not matter.
            spare = 0 if kinds[at] == "pred" else 0xA5C3 << _width_of(kinds[at]) & 2**32 - 1
            columns.append(np.array(column, np.uint64) | np.uint64(spare))
        for form in group:
            declared, stores = [], []
            for at, kind in enumerate(form.results):
                declared.append(f".reg .{_type_of(kind)} d{at};")
                stores.append(_store(f"d{at}", kind, 8 * rows * (outputs + at)))
            outputs += len(form.results)
            text = form.text.replace("PLACE", f"%0+{8 * rows * (outputs - 1)}")
            lines.append(" ".join(["{", *declared, text, *stores, "}"]))
        lines.append("}")
    module = module_in(folder, _kernel(lines), options=("--ptxas-options=-O0", *options))
    out = np.zeros((outputs, rows), np.uint64)
    launch(module, "forms", rows // LANES, LANES, out, np.array(columns))
    ends = np.cumsum([len(form.results) for form in table])
    return zip(table, np.split(out, ends[:-1]), strict=True)


@cache
def _with_signs(kinds, rows):
    columns = (
        [signed(each, bits_in(kind)) for each in column] if re.fullmatch(r"s\d+", kind) else column
        for kind, column in zip(kinds, zip(*samples(kinds, rows), strict=True), strict=True)
    )
    return list(zip(*columns, strict=True))


def _expected(form, operands):
    """Return a tuple of results for each row of operands."""
    if not form.is_collective:
        found = itertools.starmap(form.oracle, operands)
        return list(found) if len(form.results) > 1 else [(each,) for each in found]
    warps = (zip(*operands[at : at + LANES], strict=True) for at in range(0, len(operands), LANES))
    return [row for warp in warps for row in zip(*form.oracle(*warp), strict=True)]


def first_mistake(form, results):
    """Describe a row in which the emulator and the oracle differ, if there is one."""
    operands = _with_signs(form.sources, results.shape[1])
    expected = zip(*_expected(form, operands), strict=True)
    for kind, got, wanted in zip(form.results, results, expected, strict=True):
        modulus = 2 ** _width_of(kind)
        if kind == "f64":
            # PTX leaves the bits of such a NaN open.
            got = np.where(np.isnan(got.view(float)), np.uint64(2**63 - 1), got)
        for row, bits, right in zip(operands, got.tolist(), wanted, strict=True):
            if bits not in right if isinstance(right, range) else bits != right % modulus:
                shown = right if isinstance(right, range) else hex(right % modulus)
                return f"{form.text} of {', '.join(map(hex, row))} gives {bits:#x}, not {shown}"
    return None
