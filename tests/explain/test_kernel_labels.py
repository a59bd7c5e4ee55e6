"""What is read from a kernel's name: its kind, and a label for tables."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.explain.brief_names import brief_name, distinct_brief_names, telling_name
from bench.explain.readers.kernel_kinds import KernelKind, kind_of

TEMPLATE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}>(int)"


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (
            "triton_poi_fused_addmm_gelu_1 attention_norm splitKreduce_kernel cupy_sqrt__float64 "
            "at::native::vectorized_elementwise_kernel<4,GammaBackward> convert_fp8 silu_and_mul",
            KernelKind.SIMPLE,
        ),
        (
            "cutlass::Kernel2<cutlass_80_simt_sgemm> nvjet_tst_64x8 flash_fwd_kernel<Softmax> "
            "paged_attention_v1 implicit_convolve_sgemm sm90_xmma_fprop triton_tem_fused_mm_0",
            KernelKind.MATRIX,
        ),
        (
            "ncclDevKernel_Reduce multimem_all_reduce_kernel DeviceRadixSortOnesweep",
            KernelKind.GLOBAL,
        ),
        ("relax madden summary", KernelKind.UNKNOWN),
    ],
)
def test_kinds_of_kernels(names, kind):
    assert {name: kind_of(name) for name in names.split()} == dict.fromkeys(names.split(), kind)


@pytest.mark.parametrize(
    ("name", "brief"),
    [
        (TEMPLATE.format("CUDAFunctor_add<float>"), "add"),
        (TEMPLATE.format("AUnaryFunctor<float, float, MulFunctor<float>>"), "Mul"),
        ("sm90_gemm_with_a_long_name_128x64", "sm90_g…128x64"),
        ("_Z4blurPK6float4i", "blur"),
        ("_ZN3app6detail7sharpenILi32ENS_4TileEEEvPf", "sharpen"),
        ("_ZN7ck_tile6kentryILi1ENS_9LayerNormIDF16bEEEEvv", "LayerNorm"),
        ("_Zero_fill", "_Zero_fill"),
    ],
)
def test_brief_names_say_what_a_kernel_does(name, brief):
    assert brief_name(name, 13) == brief


@given(st.text("_ZNLSEIi0129ab<>", max_size=30))
def test_any_mangled_name_has_a_label(rest):
    assert 0 < len(brief_name(f"_Z{rest}", 13)) <= 13


def test_a_template_is_named_after_its_operation_and_other_kernels_keep_their_arguments():
    assert telling_name(TEMPLATE.format("AbsFunctor<float>"), 15) == "Abs: vectorize…"
    assert telling_name("void app::softmax<128, true>(float *)") == "softmax<128, true>"


def test_kernels_that_would_share_a_label_show_where_they_differ():
    gemms = [f"sm80_gemm_{'f32_' * 9}{part}_{'kernel_' * 5}x" for part in ("plain", "split")]
    labels = distinct_brief_names([*gemms, "blur<1>", "blur<2>", "edge<1>"], 36)
    assert ("plain" in labels[gemms[0]], "split" in labels[gemms[1]]) == (True, True)
    assert list(labels.values())[2:].count("edge") == 1
    assert len(set(labels.values())) == 5
    assert max(map(len, labels.values())) <= 37
