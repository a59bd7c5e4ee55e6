"""Real PyTorch objects end as they began, and real kernels agree within the tolerance.

They run on a GPU or, with --stand-in, on the stand-in driver. Tensors on the CPU are restored too.
"""

import copy
from contextlib import suppress
from functools import partial

import pytest
from fakes.toy_state import hidden

import bench

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
nn, optim, functional = torch.nn, torch.optim, torch.nn.functional
compare = partial(bench.compare, rounds=2, batch=1)

OPTIMIZERS = {
    "adamw": partial(optim.AdamW, lr=0.01),
    "fused adamw": partial(optim.AdamW, lr=0.01, fused=True),
    "momentum": partial(optim.SGD, lr=0.01, momentum=0.9),
}
SCHEDULERS = {
    "step": partial(optim.lr_scheduler.StepLR, step_size=10),
    "cycle": partial(optim.lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=10**5),
    "chained": lambda optimizer: optim.lr_scheduler.SequentialLR(
        optimizer,
        [optim.lr_scheduler.LinearLR(optimizer), optim.lr_scheduler.ExponentialLR(optimizer, 0.9)],
        [3],
    ),
}


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    return request.param


@pytest.fixture
def attempt(place):
    """Compares a step. Its graph may be refused, which must leave no more trace than a result."""
    x = torch.zeros(4).cuda()

    def attempted(step):
        calls = hidden()

        def counted():
            calls().append(None)
            returned = step()
            return x + 1 if place == "cpu" else returned

        with suppress(bench.CheckError):
            compare(counted)
        assert len(calls()) > 40

    return attempted


class Training:
    def __init__(self, place, optimizer, scheduler):
        torch.manual_seed(0)
        layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 4)
        self.model, self.x = nn.Sequential(*layers).to(place), torch.randn(6, 8).to(place)
        self.optimizer = optimizer(self.model.parameters())
        self.scheduler = scheduler(self.optimizer)
        self.scaler = torch.amp.GradScaler(place, growth_interval=3, init_scale=2.0**-40)

    def step(self):
        self.optimizer.zero_grad()
        loss = self.model(self.x).square().mean()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        return loss.detach()

    def state(self):
        parts = self.model, self.optimizer, self.scheduler, self.scaler
        gradients = [each.grad for each in self.model.parameters()]
        return plain([*(part.state_dict() for part in parts), gradients, torch.get_rng_state()])

    def places(self):
        tensors = [*self.model.parameters(), *self.model.buffers()]
        tensors += [each.grad for each in self.model.parameters() if each.grad is not None]
        tensors += [each for state in self.optimizer.state.values() for each in state.values()]
        return [(id(each), each.data_ptr()) for each in tensors]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, torch.Tensor) else copy.copy(value)


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize(("optimizer", "scheduler"), [*zip(OPTIMIZERS, SCHEDULERS, strict=True)])
def test_training_goes_on_as_if_nothing_had_happened(
    place, attempt, optimizer, scheduler, steps_before
):
    ends = []
    for is_compared in (False, True):
        training = Training(place, OPTIMIZERS[optimizer], SCHEDULERS[scheduler])
        for _ in range(steps_before):
            training.step()
        before = training.state(), training.places()
        if is_compared:
            attempt(training.step)
        assert (training.state(), training.places()) == before
        ends.append([[training.step().item() for _ in range(4)], training.state()])
    assert ends[0] == ends[1]


def test_tensors_that_calls_rebind_resize_or_freeze(place, attempt):
    weight = nn.Parameter(torch.ones(4, device=place))
    grown, address = torch.ones(2, device=place), weight.data_ptr()
    weight.main_grad, generator = torch.zeros(4, device=place), torch.Generator().manual_seed(1)

    def step():
        weight.data = weight.data + 1
        weight.requires_grad = False
        weight.main_grad += torch.rand(1, generator=generator).item()
        return grown.resize_(4096).fill_(2)

    attempt(step)
    assert (weight.tolist(), weight.data_ptr(), weight.requires_grad) == ([1] * 4, address, True)
    assert (grown.tolist(), weight.main_grad.tolist()) == ([1, 1], [0] * 4)
    assert torch.equal(generator.get_state(), torch.Generator().manual_seed(1).get_state())


def test_a_lazy_module_is_lazy_again(place, attempt):
    model, x = nn.LazyLinear(3, device=place), torch.ones(2, 5, device=place)
    attempt(lambda: model(x).detach())
    assert model.has_uninitialized_params()
    assert model(x[:, :4]).shape == (2, 3)


@pytest.mark.parametrize("place", ["cpu"])
def test_sparse_tensors_and_sparse_gradients(attempt):
    table, rows = nn.Embedding(5, 3, sparse=True), torch.tensor([1, 2])
    table(rows).sum().backward()
    matrices = [torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr()]
    before = table.weight.grad.to_dense()

    def step():
        table(rows + 1).sum().backward()
        for each in matrices:
            each.mul_(0.5)

    attempt(step)
    assert torch.equal(table.weight.grad.to_dense(), before)
    assert all(torch.equal(each.to_dense(), torch.eye(3)) for each in matrices)


def attention(q, k, v, scale=0.125):
    return (q @ k.mT * scale).softmax(-1) @ v


def layer_norm(x, centres=True):
    x = x - x.mean(-1, keepdim=True) * centres
    return x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt()


# A fused operation, the same in steps, and the same with a mistake.
KERNELS = {
    "attention": (
        functional.scaled_dot_product_attention,
        attention,
        partial(attention, scale=0.12),
    ),
    "layer norm": (
        lambda x, *_: functional.layer_norm(x, x.shape[-1:]),
        lambda x, *_: layer_norm(x),
        lambda x, *_: layer_norm(x, centres=False),
    ),
    "swiglu": (
        lambda x, y, _: functional.silu(x) * y,
        lambda x, y, _: x * x.sigmoid() * y,
        lambda x, y, _: functional.gelu(x) * y,
    ),
    "product": (
        lambda x, y, _: x.mT @ y,
        lambda x, y, _: x[:, :100].mT @ y[:, :100] + x[:, 100:].mT @ y[:, 100:],
        lambda x, y, _: x[:, 1:].mT @ y[:, 1:],
    ),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_tolerance_on_real_kernels(place, kernel, dtype):
    from bench.comparison.state.arrays import located
    from bench.model.tolerance import Tolerance

    torch.manual_seed(0)
    inputs = torch.randn(3, 8, 256, 64).to(place, dtype)
    fused, in_steps, wrong = (located(each(*inputs).cpu()).read(None) for each in KERNELS[kernel])
    assert Tolerance().mismatch(in_steps, fused) is None
    assert Tolerance().mismatch(in_steps, wrong)


def test_gradients_are_compared_though_only_the_loss_is_returned():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 4)).cuda()
    x = torch.randn(32, 8).cuda()

    def step(inputs=x, factor=1.0):
        model.zero_grad()
        loss = model(inputs).square().mean()
        if factor:
            (factor * loss).backward()
        return loss.detach()

    several = {
        "plain": step,
        "reordered": partial(step, x.flip(0)),
        "scaled": partial(step, factor=1.01),
        "forward": partial(step, factor=0),
    }
    assert list(compare(several).mismatches) == ["scaled", "forward"]
    assert all(each.grad is None for each in model.parameters())


def test_optimizers_that_share_a_model_are_held_to_the_same_weights():
    """Adam turns the rounding noise in the gradient of the first bias into whole steps."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Linear(32, 4)).cuda()
    x = torch.randn(32, 16).cuda()

    def stepper(**options):
        optimizer = optim.AdamW(model.parameters(), capturable=True, **options)

        def step():
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        return step

    several = {"foreach": stepper(), "fused": stepper(fused=True), "rate": stepper(lr=2e-3)}
    assert list(compare(several).mismatches) == ["rate"]
