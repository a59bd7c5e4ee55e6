"""Each instruction gives what the PTX manual defines, on edge values and on seeded random ones.

The oracles in the `*_forms.py` files are our reading of the manual. No GPU has confirmed them.
"""

import re
from collections import defaultdict
from pathlib import Path

import pytest
from atomic_forms import ATOMIC_FORMS
from comparison_forms import COMPARISON_FORMS
from conversion_forms import CONVERSION_FORMS
from emulating import launch, module_in
from float_forms import FLOAT_FORMS, SM_100_FORMS
from inline_ptx import first_mistake, results_of
from integer_forms import INTEGER_FORMS
from matrix_forms import MATRIX_FORMS
from warp_forms import WARP_FORMS

from bench.devices.cuda.nvrtc import nvrtc_version
from bench.devices.emulator import native
from bench.errors import UnsupportedError

RUNTIME = Path(native.__file__).parent / "runtime"
TABLES = {
    "integers": (INTEGER_FORMS, 1024, 90),
    "floats": (FLOAT_FORMS, 512, 90),
    "conversions": (CONVERSION_FORMS, 512, 90),
    "comparisons": (COMPARISON_FORMS, 512, 90),
    "atomics": (ATOMIC_FORMS, 512, 90),
    "warps": (WARP_FORMS, 1024, 90),
    "matrices": (MATRIX_FORMS, 64, 90),
    "later": (SM_100_FORMS, 512, 100),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_form_agrees_with_its_oracle(pytestconfig, name):
    table, threads, architecture = TABLES[name]
    if architecture == 100 and nvrtc_version() == "12.8":
        pytest.skip("min and max have a third source since CUDA 12.9")
    # In a folder that stays, the build is cached.
    folder = pytestconfig.cache.mkdir(f"forms-{name}")
    results = results_of(table, threads, folder, [f"-arch=sm_{architecture}"])
    assert [mistake for each in results if (mistake := first_mistake(*each))] == []


def quoted_words(paths):
    texts = (text for path in paths for text in re.findall(r'"([^"\n]*)"', path.read_text()))
    return {word for text in texts for word in re.findall(r"[\w:.]+", text)}


def test_the_runtime_takes_no_instruction_or_modifier_that_the_tables_leave_out():
    """So a word that nothing implements cannot be listed, and a word that is not listed skips."""
    tested, beginnings = defaultdict(set), set()
    for table, *_ in TABLES.values():
        for form in table:
            for opcode in {form.opcode, *re.findall(r"wmma\.[\w.]+", form.text)}:
                words = opcode.split(".")
                tested[words[0]].update(words[1:])
                beginnings.update(".".join(words[:count]) for count in (1, 2))

    def knows(opcode):
        return native.runtime().knows_opcode(opcode.encode())

    # Accesses have tests of their own, with their spaces, scopes and hints for the cache.
    spaces = {"global", "shared", "shared::cta", "shared::cluster"}
    words = {word for each in quoted_words(RUNTIME.iterdir()) for word in each.split(".")} - spaces
    untested = {
        (name, word)
        for beginning in beginnings
        if (name := beginning.partition(".")[0]) not in ("atom", "red")
        for word in words - tested[name]
        if knows(f"{beginning}.{word}")
    }
    assert untested == set()
    files = [*RUNTIME.glob("*_arithmetic.cpp"), RUNTIME / "matrices.cpp"]
    names = {each.partition(".")[0] for each in quoted_words(files) if knows(each)}
    # The linker turns a `mov` into one of these.
    assert names - set(tested) == {"copy", "pack"}


# All are valid PTX, and most differ from an instruction that the emulator has by one word.
LACKING = [
    "fma.rn.oob.f16 h, h, h, h",
    "add.f32.f16 r, h, r",
    "fma.rn.f32.bf16 r, h, h, r",
    "add.rn.f32x2 l, l, l",
    "cvt.rs.f16x2.f32 r, r, r, r",
    "cvt.rz.ue8m0x2.f32 h, r, r",
    "cvt.rn.satfinite.e2m3x2.f32 h, r, r",
    "redux.sync.min.NaN.f32 r, r, -1",
    "vadd.u32.u32.u32.sat r, r, r",
    "vadd4.u32.u32.u32 r.b0, r, r, r",
    "mma.sync.aligned.m8n8k4.row.col.rz.f64.f64.f64.f64 {d, d}, {d}, {d}, {d, d}",
    "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16 {r, r, r, r}, {r, r}, {r, r}, {r, r, r, r}",
    "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.and.popc {r, r}, {r}, {r}, {r, r}",
    "mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
    " {r, r}, {r, r}, {r, r}, {r, r}, r, 0",
    "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {r, r}, [r]",
]


def test_a_form_that_the_emulator_lacks_skips_its_kernel_by_name_and_line(tmp_path):
    registers = ".reg .b16 h; .reg .b32 r; .reg .b64 l; .reg .f64 d;"
    lines = [
        f'__global__ void k{line}() {{ asm volatile("{{ {registers} {statement}; }}"); }}\n'
        for line, statement in enumerate(LACKING, start=1)
    ]
    names = tuple(f"k{line}" for line in range(1, len(lines) + 1))
    module = module_in(tmp_path, "".join(lines), options=("-arch=sm_100a",), templates=names)
    for line, statement in enumerate(LACKING, start=1):
        named = rf"k{line}: user.cu:{line} .*{re.escape(statement.split()[0])}"
        with pytest.raises(UnsupportedError, match=named):
            launch(module, f"k{line}", 1, 32)
