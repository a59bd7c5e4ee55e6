"""Models on disk and stand-in variants, for the tests of the decode family."""

import json
from dataclasses import replace

import numpy as np

from bench.contract.registry import families
from bench.devices.emulator.device import Emulator
from bench.families.decode.cases import DecodeCase
from bench.families.decode.model_weights import tensor_places
from bench.families.decode.problem import DecodeProblem
from bench.families.decode.reference import Entries, forward
from bench.families.decode.seeded import seeded_weights
from bench.families.decode.shapes import SHAPES
from bench.measure.case_files import read_case_file
from bench.model.plan import Plan

VARIANTS = {each.name: each for each in families()["decode"].variants}
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "The capital of France is", for that model.
PROMPT = [504, 3575, 282, 4649, 314]
LLAMA = replace(SHAPES["tiny"], has_qk_norm=False, vocabulary=97)
NO_PLAN = Plan(())


def seeded_problem(shape=SHAPES["tiny"], position=16, seed=0):
    return DecodeProblem(DecodeCase("seeded", shape, position), seed)


def config_of(shape):
    return {
        "model_type": "qwen3" if shape.has_qk_norm else "llama",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_width,
        "vocab_size": shape.vocabulary,
        "rms_norm_eps": shape.norm_eps,
        "tie_word_embeddings": shape.ties_head,
        "rope_theta": shape.rope_theta,
    }


def tensors_of(shape):
    return dict(tensor_places(seeded_weights(shape, seed=1), shape))


def save_model(folder, shape=LLAMA, tensors=None, **keys):
    from safetensors.numpy import save_file

    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config_of(shape) | keys))
    save_file(tensors or tensors_of(shape), folder / "model.safetensors")
    return folder


def case_file(folder, model="model", tokens=(5, 96, 0, 17), name="mine"):
    lines = f'name = "{name}"', 'family = "decode"', f"model = {json.dumps(str(model))}"
    path = folder / "cases.toml"
    path.write_text("\n".join(["[[case]]", *lines, f"tokens = {list(tokens)}"]))
    return path


def model_problem(folder, *entry, **named):
    (case,) = read_case_file(case_file(folder, *entry, **named))
    return DecodeProblem(case)


def real_problem(folder, tokens=PROMPT):
    import pytest

    from bench.errors import MachineError, UsageError
    from bench.families.decode.model_files import weights_folder

    try:
        weights_folder(REAL_MODEL)
    except (MachineError, UsageError) as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    return model_problem(folder, REAL_MODEL, tokens)


def past_of(values):
    return Entries(values["keys"], values["values"]).at(slice(values["position"][0]))


def prepared(problem, values):
    memory = Emulator().memory
    problem.prepare(memory, NO_PLAN, values)
    return memory


def memory_after(problem, values, step=None):
    """As a variant would leave it that computed this step, or else the right one."""
    step = step or forward(problem.model, values["token"], past_of(values))
    memory, position = prepared(problem, values), values["position"][0]
    for name, new in step.entries.rounded()._asdict().items():
        cache = values[name].copy()
        cache[:, :, position : position + 1] = new
        memory.write(problem.inputs[name], cache)
    logits = step.logits.astype(np.float32)
    memory.write(problem.logits, logits)
    memory.write(problem.next_token, np.array([logits.argmax()], np.int32))
    return memory
