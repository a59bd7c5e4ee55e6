"""`compare` on real PyTorch programs: on a GPU or, with --stand-in, on the stand-in driver."""

import gc
import warnings
from functools import partial

import numpy as np
import pytest
from fakes.toy_state import hidden
from helpers import flat

import bench
from bench.comparison.views import ComparisonViews
from bench.publish.cases.case_view import CaseView

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
compare = partial(bench.compare, rounds=2, batch=1)

MIB = 2**20


def refusal(function, kind=bench.CheckError, **options):
    """Also shows that PyTorch is fit for use afterwards."""
    stream = torch.cuda.current_stream()
    with pytest.raises(kind) as refused:
        compare(function, **options)
    assert torch.cuda.current_stream() == stream
    assert 0 < torch.rand(64, device="cuda").sum().item() < 64
    return flat(str(refused.value))


def cautions(result):
    return " ".join(result.summary.cases[result.names[0]].assurances[result.name].cautions)


class Trainer:
    def __init__(self, optimizer=torch.optim.SGD, **options):
        self.model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).cuda()
        self.optimizer = optimizer(self.model.parameters(), lr=0.01, **options)
        self.x = torch.randn(2, 3, 8).cuda()

    def step(self):
        self.optimizer.zero_grad()
        loss = self.model(self.x).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss

    def step_and_keep(self):
        self.optimizer.zero_grad()
        self.output = self.model(self.x)  # a view, since the input has three axes
        self.loss = self.output.square().mean()
        self.loss.backward()
        self.optimizer.step()
        return self.loss.detach()


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
@pytest.mark.parametrize("earlier", ["loss", "output"])
def test_an_earlier_autograd_graph_that_is_still_alive(earlier):
    trainer = Trainer()
    alive = trainer.step() if earlier == "loss" else trainer.model(trainer.x)
    assert "del loss" in refusal(trainer.step)
    del alive
    gc.collect()
    result = compare(trainer.step)
    assert (result.verified, cautions(result)) == (True, ""), result


def test_a_trainer_that_keeps_its_last_loss():
    trainer = Trainer()
    value = trainer.step_and_keep().item()
    loss, output = trainer.loss, trainer.output
    result = compare(trainer.step_and_keep)
    assert (result.verified, cautions(result)) == (True, ""), result
    assert (trainer.loss is loss, trainer.output is output, loss.item()) == (True, True, value)


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_a_graph_that_still_awaits_its_backward_pass_is_kept():
    trainer = Trainer()
    trainer.loss = trainer.model(trainer.x).sum()

    def evaluate():
        trainer.loss = trainer.model(trainer.x).sum()
        return trainer.loss

    assert compare(evaluate).verified
    trainer.loss.backward()
    assert trainer.model[2].bias.grad.tolist() == [6] * 4


@pytest.mark.parametrize("step", [Trainer.step, Trainer.step_and_keep])
def test_no_autograd_graph_of_ours_outlives_the_comparison(step):
    trainer, streams = Trainer(), []
    gc.disable()
    try:
        assert compare(partial(step, trainer)).verified
        node = torch.autograd.graph.get_gradient_edge(trainer.model[0].weight).node
    finally:
        gc.enable()
    node.register_prehook(lambda _: streams.append(torch.cuda.current_stream()))
    trainer.step()
    assert streams == [torch.cuda.current_stream()]


def test_adam_needs_to_be_capturable():
    assert refusal(Trainer(torch.optim.AdamW).step).count("with capturable=True.") == 1
    for fused in (False, True):
        result = compare(Trainer(torch.optim.AdamW, capturable=True, fused=fused).step)
        assert (result.verified, cautions(result)) == (True, ""), result


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_an_earlier_loss_does_not_hide_the_optimizers_fault():
    trainer = Trainer(torch.optim.AdamW)
    alive = trainer.step()
    said = refusal(lambda: (trainer.model(trainer.x).sum().backward(), trainer.optimizer.step()))
    assert ("capturable=True" in said, "del loss" in said) == (True, True), said
    del alive


def test_a_gradient_scaler_needs_a_fused_optimizer():
    def scaled(trainer):
        scaler = torch.amp.GradScaler()

        def step():
            trainer.optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = trainer.model(trainer.x).square().mean()
            scaler.scale(loss).backward()
            scaler.step(trainer.optimizer)
            scaler.update()
            return loss.detach()

        return step

    assert "fused=True" in refusal(scaled(Trainer()))
    assert compare(scaled(Trainer(torch.optim.AdamW, capturable=True, fused=True))).verified


def test_a_scheduler_whose_first_change_lies_far_ahead():
    trainer = Trainer()
    scheduler = torch.optim.lr_scheduler.StepLR(trainer.optimizer, 100_000)
    assert "it steps scheduler" in refusal(lambda: (trainer.step(), scheduler.step())[0])
    assert scheduler.last_epoch == 0
    assert compare(lambda: scheduler and trainer.step()).verified


def test_random_numbers_replay_bit_for_bit_and_end_where_they_began(capfd):
    x, own = torch.ones(64).cuda(), torch.Generator("cuda").manual_seed(3)
    before = torch.cuda.get_rng_state().tolist(), own.get_state().tolist()
    result = compare(lambda: (functional.dropout(x), torch.rand(9, device="cuda", generator=own)))
    assert "the result[0] and the result[1] as calls do, bit for bit" in flat(result.details)
    assert (torch.cuda.get_rng_state().tolist(), own.get_state().tolist()) == before
    assert (cautions(result), capfd.readouterr().err) == ("", "")


def test_work_that_seeds_its_generator_or_draws_on_the_host():
    own, x = torch.Generator("cuda"), torch.rand(8).cuda()
    assert "seed" in refusal(lambda: torch.rand(8, device="cuda", generator=own.manual_seed(5)))
    torch.manual_seed(0)
    assert "random state" in refusal(lambda: (x * (2 if torch.rand(()) < 0.01 else 3)).sum())


def test_callables_draw_from_the_same_state():
    draw = partial(torch.rand, 9, device="cuda")
    several = {"first": draw, "same": lambda: draw(), "later": lambda: (draw(), draw())[1]}
    assert list(compare(several).mismatches) == ["later"]


def test_a_generator_out_of_sight():
    own = hidden(torch.Generator("cuda"))

    def draw():
        return torch.rand(9, device="cuda", generator=own()[0])

    try:
        # Later releases of PyTorch register it by themselves, but `compare` cannot set it back.
        assert not compare(draw).verified
    except bench.CheckError as refused:
        assert "torch.Generator that `compare` could not find" in str(refused)  # noqa: PT017


@pytest.mark.parametrize("generators", [0, 1, 2])
def test_the_timed_graph_launches_what_pytorchs_own_replay_does(stand_in, generators):
    x, own = torch.ones(64).cuda(), torch.Generator("cuda")

    def step():
        for generator in [None, own][:generators]:
            x.uniform_(generator=generator)
        return x + 1

    theirs = torch.cuda.CUDAGraph()
    theirs.register_generator_state(own)
    with torch.cuda.graph(theirs):
        step()
    torch.cuda.synchronize()
    theirs.replay()
    kernels = len(stand_in.queue) - 2  # the rest are the graph and its upload
    assert kernels == 2 * generators
    script = stand_in.script
    enqueue_us = np.median(compare(step).samples("graph", "host_enqueue_us"))
    assert 1000 * enqueue_us == script.graph_launch_ns + kernels * script.launch_ns


def test_refusals_name_the_line_and_the_cure():
    x, side, done = torch.rand(64).cuda(), torch.cuda.Stream(), torch.cuda.Event()
    done.record()

    def on_the_default_stream():
        torch.cuda.default_stream().wait_stream(torch.cuda.current_stream())
        return x + 1

    def unjoined():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            return x * 2

    for function, said in (
        (lambda: x + torch.rand_like(x).sum().item(), "it copies to the host"),
        (lambda: x * torch.tensor(2.0, device="cuda"), "it copies to or from the host"),
        (lambda: (x + 1, torch.cuda.synchronize())[0], "it synchronises"),
        (on_the_default_stream, "it uses the legacy default stream"),
        (unjoined, "does not join it"),
    ):
        assert said in refusal(function)
    assert compare(lambda: x + torch.rand_like(x)).verified


def test_work_that_escapes_and_work_that_forks():
    x, side = torch.rand(64).cuda(), torch.cuda.Stream()
    doubled = 2 * x

    def step(forks):
        current = torch.cuda.current_stream()
        if forks:
            side.wait_stream(current)
        with torch.cuda.stream(side):
            torch.mul(x, 2, out=doubled)
        if forks:
            current.wait_stream(side)
        return doubled + 1

    assert "It wrote doubled" in refusal(partial(step, False))
    assert compare(partial(step, True)).verified


def test_inference_mode_autocast_and_unusual_outputs():
    model, x = nn.Linear(8, 8).cuda(), torch.randn(4, 8).cuda()
    pinned = torch.rand(8).pin_memory()

    def step():
        y = model(x) + pinned.to("cuda", non_blocking=True)
        return y.T, y[0].expand(3, 8), y > 0, y.max(0), y.to(torch.float8_e4m3fn)

    assert compare(torch.inference_mode()(step)).verified
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        assert compare(lambda: (step(), torch.rand_like(x))).verified
    assert compare(lambda: (step(), torch.rand_like(x))).verified


def test_an_existing_graph_is_timed_as_it_is_and_set_against_eager(cli, tmp_path):
    x, graph = torch.rand(64).cuda(), torch.cuda.CUDAGraph()

    def eager():
        return (x + 1).sin().cos().exp()

    with torch.cuda.graph(graph):
        y = eager()
    several = {
        "eager": eager,
        "graphed": lambda: (graph.replay(), y)[1],
        "wrong": lambda: (graph.replay(), y + 1)[1],
    }
    result = compare(several, rounds=6)
    assert list(result.mismatches) == ["wrong"], result
    graphed = result["graphed"]
    assert (graphed.verified, graphed.verdict, graphed.speedup) == (True, None, None)
    assert list(result.summary.cases["eager"].graph_costs) == ["eager"]
    assert "graphed, graph" not in repr(result)
    ratios = result.summary.timing_cases["eager"].paired_completion_ratios
    assert ratios["eager_stream/graphed_stream"].median > 0
    del several["wrong"]
    several["read"] = lambda: (graph.replay(), y.sum().item(), y)[2]
    for name, functions in (("all", several), ("alone", several["read"])):
        result = compare(functions, rounds=6)
        assert "waits for the GPU" in flat(repr(result))
        outcome = cli("verify", result.save(tmp_path / name))
        assert outcome.code == 0, outcome


def test_a_sweep_sets_an_existing_graph_against_the_plain_calls_of_the_first(cli):
    def make(n):
        x, graph = torch.rand(n).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = x.sin().cos()
        works = {"eager": lambda: x.sin().cos(), "graphed": lambda: (graph.replay(), y)[1]}
        return bench.Point(works, inputs=x)

    result = bench.sweep(make, n=[8, 64], rounds=6, out="run")
    assert [each.size for each in result.line("graphed").readings] == [8, 64], result
    for reading in result.line("graphed").readings:
        point = result.at(n=reading.size)
        eager, graphed = point.samples("stream"), point["graphed"].samples("stream")
        medians = np.median(eager), np.median(graphed)
        assert (reading.stream_us, reading.graph_us) == pytest.approx(medians)
        assert min(eager / graphed) <= reading.speedup.median <= max(eager / graphed)
        # The two graphs are alike, so the copies into one of them must not decide between them.
        graphs = point.samples("graph") / point["graphed"].samples("graph")
        rivalry = ComparisonViews().over_first(CaseView(result.summary, reading.case), "graphed")
        assert min(graphs) <= rivalry.median <= max(graphs)
    assert cli("verify", "run").code == 0

    alone = bench.sweep(lambda n: make(n).fn["graphed"], n=[8, 64], rounds=2)
    assert (alone.lines, alone.failures) == ([], {})


def test_work_that_waits_only_when_it_is_not_captured():
    x = torch.rand(64).cuda()

    def step():
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        return x + 1

    result = compare(step)
    assert (result.verified, result.modes) == (True, ["stream", "graph"])
    assert "waits for the GPU" in cautions(result)
    assert "gate expired" not in flat(repr(result))
    assert np.isfinite(result.samples("graph", "gated_us")).all()


def test_work_that_leaves_something_out_when_it_is_captured():
    x = torch.rand(64).cuda()

    def step():
        return x + 1 if torch.cuda.is_current_stream_capturing() else x.exp() + 1

    said = refusal(step)
    assert ("a plain call runs more of exp" in said, "escaped" in said) == (True, False), said
    assert "other operations" in cautions(compare(step, outputs_differ=True))


@pytest.fixture
def room_for():
    """Limits PyTorch's memory to what it has now and so many bytes."""

    def limit(nbytes):
        gc.collect()
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + nbytes) / total)

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_one_copy_of_the_activations_is_enough(room_for):
    x = torch.rand(64).cuda()

    def step():
        activations = torch.empty(64 * MIB, device="cuda")  # 256 MiB
        return torch.mul(x, 2, out=activations[:64]) + 1

    room_for(400 * MIB)
    step()
    assert compare(step).verified
    said = refusal({"one": step, "other": lambda: step()}, bench.MachineError)
    assert "out of memory" in said
    assert "forbids" not in said


def test_what_plain_calls_add_to_a_shared_pool_is_not_the_graphs_memory(room_for):
    x = torch.rand(64).cuda()

    def step():
        activations = torch.empty(64 * MIB, device="cuda")  # 256 MiB
        torch.empty(1 if torch.cuda.is_current_stream_capturing() else 8 * MIB, device="cuda")
        return torch.mul(x, 2, out=activations[:64]) + 1

    with_room = compare(step).memory_bytes
    room_for(400 * MIB)
    assert compare(step).memory_bytes == with_room >= 256 * MIB


def test_copies_into_the_inputs_and_the_graphs_memory():
    x = torch.rand(MIB, device="cuda")
    result = compare(lambda: functional.dropout(x) + 1, inputs=x)
    assert (result.verified, result.modes[-1]) == (True, "copying"), result
    assert result.memory_bytes >= 2 * x.nbytes


def test_tensors_of_every_kind_can_be_inputs():
    with torch.inference_mode():
        inferred = torch.rand(4, 16, device="cuda")
    saved = torch.rand(4, 16, device="cuda", requires_grad=True)
    loss = (saved * saved).sum()
    whole = torch.rand(8, 32, device="cuda", dtype=torch.bfloat16)
    before, strided = whole.clone(), whole[2:6, ::2]
    expanded = torch.rand(1, 16, device="cuda").expand(4, 16)
    result = compare(
        lambda: inferred + saved.detach() + strided + expanded,
        inputs=[inferred, saved, strided, expanded],
    )
    (cost,) = result.summary.cases["work"].graph_costs.values()
    assert (cost.input_arrays, cost.input_bytes) == (4, 256 + 256 + 128 + 64), result
    assert torch.equal(whole, before)
    loss.backward()


def test_many_small_tensors_are_restored_and_their_neighbours_left_alone():
    whole = torch.arange(4096.0).cuda()
    parts, neighbours = [whole[at : at + 100] for at in range(0, 4096, 512)], hidden(whole)
    apart = [torch.full((count,), 3.0).cuda() for count in (1, 100, 128, 129, 8192, 8193, 70_000)]
    assert compare(lambda: [each.add_(1) for each in (*parts, *apart)]).verified
    assert neighbours()[0].tolist() == list(range(4096))
    assert {value for each in apart for value in each.tolist()} == {3}


def test_the_workspace_of_a_users_graph_stays_allocated():
    a, side, graph = torch.rand(8, 8).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()

    def allocated():
        gc.collect()
        segments = torch.cuda.memory_snapshot()
        return sum(
            each["allocated_size"] for each in segments if each["stream"] == side.cuda_stream
        )

    with torch.cuda.stream(side):
        a @ a
    with torch.cuda.graph(graph, stream=side):
        product = a @ a
    before = allocated()
    assert compare(lambda: a @ a).verified
    assert allocated() == before > product.nbytes


def test_nothing_stays_on_the_gpu():
    trainer = Trainer()
    trainer.model[0] = nn.Sequential(nn.Linear(8, 1024), nn.Linear(1024, 16)).cuda()
    compare(trainer.step)  # cuBLAS sets aside workspaces for our stream
    gc.collect()
    before = torch.cuda.memory_allocated()
    with warnings.catch_warnings(action="error"):
        compare(trainer.step)
    gc.collect()
    assert torch.cuda.memory_allocated() == before
