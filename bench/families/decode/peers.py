"""The plans of the peers: the model of torch_model.py, on our buffers and our stream."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from bench.errors import UnsupportedError
from bench.families import pytorch
from bench.families.decode.problem import DecodeProblem
from bench.families.decode.shapes import by_role
from bench.model.plan import HOPPER, Capacity, LibraryCall, Memory, Plan
from bench.model.variant import Config

# Before this architecture, neither cuBLAS nor Triton computes in bfloat16.
_AMPERE = 80


def torch(problem: DecodeProblem, capacity: Capacity) -> Plan:
    return _plan(problem, capacity, compiled=False, attention_kernel=True)


def torch_compile(problem: DecodeProblem, capacity: Capacity, config: Config) -> Plan:
    options = {name: bool(value) for name, value in config.items()}
    return _plan(problem, capacity, compiled=True, **options)


def torch_compile_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    """Inductor's own attention comes first: for one query, a library's kernel fills few SMs."""
    starts = (0, 1) if capacity.architecture >= HOPPER else (0,)
    return [{"attention_kernel": kernel, "dependent": each} for kernel in (0, 1) for each in starts]


def _plan(problem: DecodeProblem, capacity: Capacity, **options: bool) -> Plan:
    if capacity.architecture < _AMPERE:
        raise UnsupportedError(f"PyTorch's bfloat16 needs sm_{_AMPERE} or later")
    return Plan((LibraryCall(partial(_bind, problem, options)),))


def _bind(
    problem: DecodeProblem,
    options: dict[str, bool],
    memory: Memory,
    stream: int,
    cleanup: ExitStack,
) -> Callable[[], None]:
    torch = pytorch.torch_on(stream)
    # PyTorch keeps freed memory, which the next case's buffers may need.
    cleanup.callback(torch.cuda.empty_cache)
    if options["compiled"]:
        # Dynamo refuses a function's ninth shape, and every case has its own.
        cleanup.callback(torch.compiler.reset)
    step = step_on_buffers(problem, memory, **options)
    with pytorch.skipped_if_it_raises():
        # This call compiles, and allocates what lasts, such as cuBLAS's workspace.
        step()
    # PyTorch does not know of our graph, and would give the memory of its temporaries to other
    # tensors or back to the driver. In a pool of their own, they stay until the plan is released.
    kept = {"step": step, "pool": torch.cuda.MemPool()}
    # Left to the garbage collector, they could be freed in the middle of a later case's timing.
    cleanup.callback(kept.clear)
    ours, idle = torch.cuda.current_stream(), torch.cuda.Stream()

    def step_in_pool() -> None:
        # PyTorch 2.14 refuses to enter a pool while its current stream is in a capture that it did
        # not begin itself.
        torch.cuda.set_stream(idle)
        with pytorch.skipped_if_it_raises(), torch.cuda.use_mem_pool(kept["pool"]):
            torch.cuda.set_stream(ours)
            kept["step"]()

    return step_in_pool


def step_on_buffers(problem: DecodeProblem, memory: Memory, **options: bool) -> Callable[[], None]:
    from bench.families.decode.torch_model import decode_step

    weights = {
        role: pytorch.tensor_of(getattr(problem.weights, role), memory).view(sizes)
        for role, sizes in problem.shape.weight_shapes.items()
    }
    buffers = {"cosines": problem.cosines, "sines": problem.sines}
    buffers |= {**problem.inputs, **problem.outputs}
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("keys", "values"), problem.cache_shape)
    shapes |= dict.fromkeys(("cosines", "sines"), (problem.cache_capacity, -1))
    tensors = {
        name: pytorch.tensor_of(buffer, memory).view(shapes.get(name, (-1,)))
        for name, buffer in buffers.items()
    }
    with pytorch.skipped_if_it_raises():
        return decode_step(problem.shape, by_role(weights), tensors, **options)
