"""The emulator reads the PTX that a GPU would get, and damaged PTX gets a message."""

import random
import re

import pytest
from helpers import H100

from bench.contract.registry import family_of, named_case, select_variants
from bench.devices.cuda.nvrtc import compile_module
from bench.devices.emulator import ptx
from bench.devices.emulator.linking import link
from bench.devices.emulator.modules import plain_name, with_lines
from bench.devices.emulator.operations import number_in
from bench.model.plan import Module

SAMPLE = """.version 8.0
.target sm_90
.address_size 64
.file 1 "/a//b.cu"
.extern .func (.param .b32 r) vprintf (.param .b64 a, .param .b64 b);
.global .align 8 .u64 table[2] = {twice, generic(table)+8};
.const .align 4 .f32 half = 0f3F000000;
.extern .shared .align 16 .b8 open[];
.func (.param .b32 out) twice(.param .b32 in) {
  .reg .b32 %r<3>;
  ld.param.u32 %r1, [in]; shl.b32 %r2, %r1, 1; st.param.b32 [out+0], %r2; ret;
}
.visible .entry k(.param .u64 .ptr .align 1 p, .param .align 8 .b8 q[16]) .maxntid 64, 1, 1 {
  .reg .pred %p<2>; .reg .b32 %r<4>, extra; .reg .b64 %rd<3>;
  .local .align 4 .b8 depot[8]; .shared .align 4 .b8 _ZZ1kE4tile[64];
  .loc 1 7 3
  ld.param.u64 %rd1, [p]; mov.u32 %r1, %tid.x; /* ; } */ mov.u64 %rd2, table;
again:
  .loc 1 2 1, function_name $f, inlined_at 1 7 3
  ld.global.v2.u32 {%r2, _}, [%rd1+-8]; setp.lt.and.s32 %p0|%p1, %r2, -1, !%p1;
  @!%p1 bra again;
  atom.global.cas.b32 %r3, [%rd1], %r2, 0x10; st.shared.u32 [_ZZ1kE4tile+4], %r3;
  { .param .b32 a; .param .b32 b; st.param.b32 [a], %r1; call.uni (b), twice, (a); }
targets: .branchtargets again, done;
  brx.idx %r1, targets;
done:
  cvta.shared.u64 %rd2, open; ret;
}
.section .debug_str { $f: .b8 102, 0 }
"""


def test_a_table_has_the_kernels_layout_and_lines():
    table = link(ptx.parse(SAMPLE), {"b.cu"})
    kernel = table.kernels["k"]
    assert kernel.parameters == [(0, 8), (8, 16)]
    assert [(each.name, each.nbytes) for each in kernel.shared] == [
        ("open", 0),
        ("_ZZ1kE4tile", 64),
    ]
    assert kernel.directives["maxntid"] == [64, 1, 1]
    assert {"b.cu:7", "b.cu:2 (from b.cu:7)"} <= set(table.lines)
    assert [(at, each.variable) for at, each in table.variables["table"].pointers] == [
        (0, None),
        (8, "table"),
    ]
    assert not [each for each in table.opcodes if " " in each]


def test_damaged_ptx_is_read_or_refused():
    draw, tokens, refused = random.Random(0), re.findall(r"\s+|[\w%$]+|.", SAMPLE), 0
    for _ in range(3000):
        damaged = list(tokens)
        for _ in range(draw.randint(1, 4)):
            at = draw.randrange(len(damaged))
            spliced = [
                draw.choice([*tokens, "9" * 5000, "\0", "é"]) for _ in range(draw.randint(0, 2))
            ]
            damaged[at : at + draw.randint(0, 3)] = spliced
        try:
            link(ptx.parse("".join(damaged)), set())
        except ptx.PtxError:
            refused += 1
    assert 0 < refused < 3000


@pytest.mark.parametrize(
    "text", ["." * (ptx.MOST_CHARACTERS + 1), ".entry k() " + "{" * 1000], ids=["long", "deep"]
)
def test_ptx_past_a_limit_is_refused(text):
    with pytest.raises(ptx.PtxError, match="more than"):
        ptx.parse(text)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZZ3sumPfE4tile", "tile"),
        ("_ZZ3sumPfE2s2_0", "s2"),
        ("_ZN3ops7TABLE_4E", "TABLE_4"),
        ("_ZZ1kILi16EEvPfE6a1b2c3", "a1b2c3"),
        ("plain7", "plain7"),
    ],
)
def test_a_variable_gets_its_own_name_back(symbol, name):
    assert plain_name(symbol) == name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dag-8-0-ragged", "row-1-1000-balanced", "decode-tiny-3"])
def test_line_numbers_change_no_instruction(name):
    def instructions(module: Module):
        functions = ptx.parse(compile_module(module, 90).ptx).functions
        return [[each[:4] for each in function.statements] for function in functions]

    case = named_case(name)
    problem = family_of(case).problem(case, 0)
    plans = [each.plan(problem, H100) for each in select_variants(case, []) if each.role != "peer"]
    for module in {launch.kernel.module for plan in plans for launch in plan.launches}:
        assert instructions(with_lines(module)) == instructions(module)


@pytest.mark.parametrize(
    ("literal", "opcode", "bits"),
    [
        ("1.5", "add.f32.ftz", 0x3FC00000),
        ("0d3FF8000000000000", "cvt.f64.f32", 0x3FC00000),
        ("0f3FC00000", "add.f64", 0x3FF8000000000000),
        ("1.5", "slct.f64.s32", 0x3FF8000000000000),
        ("0f7FC00001", "mov.b64", 0x7FC00001),
        ("-1e39", "mul.f32", 0xFF800000),
    ],
)
def test_a_float_literal_takes_the_type_of_its_instruction(literal, opcode, bits):
    assert number_in(literal, opcode) == bits
