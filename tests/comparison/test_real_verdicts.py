"""Right and wrong training steps: on a GPU or, with --stand-in, on the stand-in driver."""

import copy
from functools import partial

import pytest
from helpers import flat

import bench

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
compare = partial(bench.compare, rounds=1, batch=1)


class WithoutMask(torch.autograd.Function):
    """A ReLU whose backward pass lets every gradient through."""

    forward = staticmethod(lambda context, values: values.relu())
    backward = staticmethod(lambda context, gradient: gradient)


@pytest.fixture
def model():
    torch.manual_seed(3)
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 16)).cuda()


@pytest.fixture
def step(model):
    x, y = torch.randn(32, 64).cuda(), torch.randint(16, (32,)).cuda()

    def forward_and_backward(model, activation=functional.relu, dtype=None, factor=1):
        model.zero_grad()
        layers = getattr(model, "module", model)
        with torch.autocast("cuda", dtype, enabled=bool(dtype)):
            loss = functional.cross_entropy(layers[2](activation(layers[0](x))), y)
        if factor:
            (factor * loss).backward()
        return loss.detach()

    return forward_and_backward


@pytest.mark.parametrize("is_copied", [False, True])
def test_wrong_gradients_behind_a_right_loss(model, step, is_copied):
    def own():
        return nn.ModuleDict({"module": copy.deepcopy(model)}) if is_copied else model

    several = {
        "right": partial(step, model),
        "same": partial(step, own()),
        "detached": partial(step, own(), lambda values: values.detach().relu()),
        "unmasked": partial(step, own(), WithoutMask.apply),
        "forward": partial(step, own(), factor=0),
    }
    assert list(compare(several).mismatches) == ["detached", "unmasked", "forward"]


def test_an_update_is_judged_by_its_own_size(model, step):
    def training(rate):
        own = copy.deepcopy(model)
        optimizer = torch.optim.SGD(own.parameters(), lr=rate or 1)
        return lambda: (step(own), rate and optimizer.step())[0]

    several = {
        name: training(rate) for name, rate in {"a": 2e-5, "b": 2e-5, "c": 4e-5, "d": 0}.items()
    }
    assert list(compare(several).mismatches) == ["c", "d"]


def test_autocast_against_fp32(model, step):
    amp = partial(step, model, dtype=torch.bfloat16)
    several = {
        "fp32": partial(step, model),
        "bf16": amp,
        "fp16": partial(step, model, dtype=torch.float16),
        "unmasked": partial(amp, WithoutMask.apply),
        "scaled": partial(amp, factor=1.1),
    }
    assert list(compare(several).mismatches) == ["unmasked", "scaled"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_missing_mask_under_autocast(dtype):
    torch.manual_seed(0)
    x, project = torch.randn(2, 16, 32).cuda(), nn.Linear(32, 96).cuda()
    future = torch.ones(16, 16, dtype=torch.bool).triu(1).cuda()

    @torch.no_grad()
    def attend(is_narrow, is_masked=True):
        with torch.autocast("cuda", dtype, enabled=is_narrow):
            q, k, v = project(x).chunk(3, -1)
            scores = (q @ k.mT / 32**0.5).masked_fill(future & is_masked, -torch.inf)
            return x + scores.softmax(-1) @ v

    several = {"fp32": (False,), "narrow": (True,), "unmasked": (True, False)}
    result = compare({name: partial(attend, *how) for name, how in several.items()}, inputs=x)
    assert list(result.mismatches) == ["unmasked"]


@pytest.mark.parametrize("steps_before", [0, 1])
def test_an_optimizer_in_a_gradient_hook(model, step, steps_before):
    adam = partial(torch.optim.Adam, lr=1e-3, capturable=True, foreach=False)
    plain, optimizers = copy.deepcopy(model), {each: adam([each]) for each in model.parameters()}
    usual = adam(plain.parameters())

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(update)
    several = {"usual": lambda: (step(plain), usual.step())[0], "hooked": partial(step, model)}
    for function in steps_before * list(several.values()):
        function()
    result = compare(several)
    assert (result.mismatches, result["hooked"].verified) == ({}, True)
    states = [state for each in optimizers.values() for state in each.state.values()]
    assert [state["step"].item() for state in states] == 4 * steps_before * [1]


def refusal(function):
    with pytest.raises(bench.CheckError) as refused:
        compare(function)
    return flat(str(refused.value))


def test_a_refusal_names_each_librarys_line_and_its_option():
    model = nn.Transformer(16, 2, 1, 1, 32, batch_first=True).cuda()
    x, mask = torch.randn(2, 5, 16).cuda(), model.generate_square_subsequent_mask(5).cuda()

    # An earlier test's `torch.compile` turns validation off by default, for the whole process.
    @torch.no_grad()
    def sample(is_causal=None, validates=True):
        logits = model(x, x, tgt_mask=mask, tgt_is_causal=is_causal)
        return torch.distributions.Normal(logits, x.exp(), validate_args=validates).rsample()

    model.eval()
    said = refusal(sample)
    for each in ("_detect_is_causal_mask", "tgt_is_causal", "Distribution.__init__", "validate_"):
        assert each in said
    assert compare(partial(sample, True, False)).verified


def test_a_refusal_lists_every_cause_of_a_usual_training_loop(model, step):
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)

    def loop():
        loss = step(model)
        optimizer.step()
        scheduler.step()
        return loss.item()

    said = refusal(loop)
    causes = ("capturable=True", "it steps scheduler", "return loss.item()")
    assert [said.count(each) for each in causes] == [1, 1, 1], said
