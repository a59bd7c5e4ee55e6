"""The reference, the loader and the megakernel against the library transformers."""

from dataclasses import replace

import numpy as np
import pytest
from decode_helpers import PROMPT, REAL_MODEL, VARIANTS, model_problem, past_of, real_problem

from bench.contract.problem import TIMED_FIXTURE, check_run
from bench.devices.emulator.device import Emulator
from bench.families.decode import reference
from bench.families.decode.problem import DecodeProblem

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"num_hidden_layers": 3, "hidden_size": 192, "intermediate_size": 128, "vocab_size": 101}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64}
# The original context is short, so that 40 positions show all three bands of frequencies.
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
MODELS = {
    "llama": ("llama", {"rms_norm_eps": 1e-3}),
    "tied, with one head of keys": (
        "llama",
        {"tie_word_embeddings": True, "num_key_value_heads": 1},
    ),
    "llama 3": ("llama", {"rope_theta": 500.0, "rope_scaling": LLAMA3}),
    "qwen3": ("qwen3", {"head_dim": 128, "rope_theta": 1e6}),
}


class GivenCache(transformers.DynamicCache):
    """Attends to our bfloat16 entries, and keeps the ones that the model computed."""

    def __init__(self, entries):
        super().__init__()
        self.given, self.computed = entries, []

    def update(self, keys, values, layer, *more, **named):
        self.computed.append((keys[0].numpy(), values[0].numpy()))
        given = (torch.from_numpy(each[layer, None].astype(np.float64)) for each in self.given)
        return super().update(*given, layer, *more, **named)


def random_model(model_type, keys):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | keys)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        mean, deviation = (1, 0.3) if weight.ndim == 1 else (0, 0.1)
        torch.nn.init.normal_(weight, mean, deviation)
    return model.bfloat16()


def assert_agrees_with_transformers(problem, source):
    """Rounding an entry the other way would hide small faults, so both attend to the same ones."""
    values, tokens = problem.fixture(TIMED_FIXTURE), problem.case.tokens
    step = reference.forward(problem.model, values["token"], past_of(values))
    entries = [
        np.concatenate(pair, axis=2)
        for pair in zip(past_of(values), step.entries.rounded(), strict=True)
    ]
    cache = GivenCache(entries)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float64)
    with torch.inference_mode():
        # The cache is given by its place, as its name differs between versions.
        logits = model(torch.tensor([tokens]), None, None, cache).logits[0, -1].numpy()
    # Even in float64, transformers computes its norms and its angles in float32.
    assert np.abs(step.logits - logits).max() < 2e-5 * np.abs(logits).max()
    for ours, theirs in zip(entries, np.swapaxes(cache.computed, 0, 1), strict=True):
        np.testing.assert_allclose(ours.astype(np.float64), theirs, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_reference_computes_what_transformers_does(tmp_path, monkeypatch, name):
    monkeypatch.setattr(reference, "_PROMPT_CHUNK", 18)
    random_model(*MODELS[name]).save_pretrained(tmp_path / "model", max_shard_size="500KB")
    tokens = np.random.default_rng(0).integers(101, size=40).tolist()
    assert_agrees_with_transformers(model_problem(tmp_path, tokens=tokens), tmp_path / "model")


def test_that_comparison_would_see_a_missing_scaling(tmp_path):
    random_model(*MODELS["llama 3"]).save_pretrained(tmp_path / "model")
    case = model_problem(tmp_path).case
    unscaled = DecodeProblem(replace(case, shape=replace(case.shape, rope_scaling=None)))
    with pytest.raises(AssertionError):
        assert_agrees_with_transformers(unscaled, tmp_path / "model")


def test_the_reference_computes_what_transformers_does_for_a_trained_model(tmp_path):
    assert_agrees_with_transformers(real_problem(tmp_path), REAL_MODEL)


def test_the_megakernel_gives_the_greedy_tokens_of_transformers(tmp_path):
    problem, emulator, variant = real_problem(tmp_path), Emulator(), VARIANTS["megakernel"]
    model = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    greedy = model.generate(torch.tensor([PROMPT]), max_new_tokens=8, do_sample=False)
    # One graph decodes every token, from the cache that its own earlier steps left.
    program, memory = emulator.load(variant.plan(problem, emulator)), emulator.memory
    values, tokens = dict(problem.fixture(TIMED_FIXTURE)), []
    for _ in range(8):
        check_run(problem, problem.checker(values), values, memory, variant, program, "graph")
        values["token"], values["position"] = (
            memory.read(problem.next_token),
            values["position"] + 1,
        )
        for name in ("keys", "values"):
            values[name] = memory.read(problem.inputs[name]).reshape(problem.cache_shape)
        tokens += values["token"].tolist()
    assert tokens == greedy[0, len(PROMPT) :].tolist()
