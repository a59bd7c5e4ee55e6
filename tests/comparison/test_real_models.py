"""Hugging Face models and `torch.compile`: on a GPU or, with --stand-in, on the stand-in driver."""

from functools import partial

import pytest
from helpers import flat

import bench

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
compare = partial(bench.compare, rounds=2, batch=1)
SIZES = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 128}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2}


def small_model(name, **sizes):
    """With random weights, so that nothing is downloaded."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES | sizes)
    return transformers.AutoModel.from_config(config).bfloat16().cuda().eval()


@pytest.fixture
def tokens():
    return torch.arange(16).reshape(1, 16).cuda()


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_a_model_that_is_given_an_attention_mask(name, tokens):
    model, mask = small_model(name), torch.ones_like(tokens)
    result = compare(torch.no_grad()(lambda: model(tokens, attention_mask=mask)[0]))
    said = flat(repr(result))
    assert (result.verified, result.modes) == (True, ["stream", "graph"]), said
    assert "waits for the GPU (at masking_utils.py, line" in said
    assert "holds other operations than a plain call" in said
    assert "gate expired" not in said


def test_a_model_without_a_mask_does_the_same_in_a_capture(tokens):
    model = small_model("bert")
    result = compare(torch.no_grad()(lambda: model(tokens)))
    (report,) = result.summary.cases["work"].assurances.values()
    assert (report.verified, report.cautions) == (True, []), result


def test_a_dynamic_cache_is_refused_with_its_cure(tokens):
    model = small_model("llama")
    with torch.no_grad():
        cache = model(tokens).past_key_values
        with pytest.raises(bench.CheckError, match="StaticCache"):
            compare(lambda: model(tokens[:, :1], past_key_values=cache)[0])
    assert cache.get_seq_length() == 16


def test_compiled_work_against_eager():
    x = torch.randn(4, 64).cuda()

    def work(values):
        return (values * 2 + 1).relu() * values

    compiled, graphed = torch.compile(work), torch.compile(work, mode="reduce-overhead")
    several = {"eager": work, "compiled": compiled, "graphed": graphed}
    result = compare({name: partial(each, x) for name, each in several.items()})
    assert not result.mismatches, result
    assert [result[name].verified for name in several] == [True] * 3, result
    assert [result[name].nodes for name in several] == [4, 1, 0], result
    assert "graphed launches a graph of its own" in flat(repr(result))
    assert torch.allclose(graphed(x).cpu(), work(x).cpu(), atol=1e-5)
