"""Says why a capture gave no graph worth timing, in the terms of the user's code."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from bench.comparison.proof.caller import Caller
from bench.comparison.sites import Site, site_of_error
from bench.comparison.user_stream import Capture
from bench.devices.base import POISON_BYTE
from bench.devices.cuda.graphs import Graph
from bench.errors import CheckError
from bench.formatting import counted, listed
from bench.model.plan import Array

_USE_THE_STREAM = (
    "Launch on the current CuPy or PyTorch stream, or take a `stream` argument and launch on that"
)
_TO_HOST = re.compile(
    r"\.(item|cpu|numpy|tolist|copy_to_host)\b|\.get(\(\)| |$)|"
    r"\b(asnumpy|__float__|__int__|__bool__)\b"
)
_COPY_REFUSED = re.compile(r"D2H|H2D|between CPU and CUDA|memcpy", re.IGNORECASE)
_MOVE_OUT = "Move that out of the callable"
_PYTHON_CALLBACK = "it queues a Python function on the stream, which a replay cannot call safely"
_BY_STATUS = {
    "UNJOINED": (
        "it forks to another stream and does not join it again",
        "Make the stream that it was called on wait for the other one before it returns",
    ),
    "ISOLATION": (
        "it waits for work on a stream that is not part of the capture",
        "Fork that stream from the current one with an event, or wait for it outside the callable",
    ),
    "IMPLICIT": ("it uses the legacy default stream", _USE_THE_STREAM),
}
_NOT_CAPTURABLE = (
    "its optimizer counts its steps on the host",
    "Create the optimizer with capturable=True. Adam is fastest with fused=True as well",
)
_FORBIDDEN = (
    "it does something that a capture forbids, such as waiting for a value from the GPU or "
    "allocating outside a memory pool"
)
_MOST_CAUSES = 8
# A pattern for the error's message or the functions that raised it, the cause, and the cure.
_WITH_OWN_CURE = [
    (
        "during stream capture is currently unsupported",
        "it uses a library, such as cuBLAS for `@`, that CuPy cannot capture",
        "Use PyTorch or a kernel of your own for that step",
    ),
    (r"\.launch_host_func\b", _PYTHON_CALLBACK, _MOVE_OUT),
    ("capturable is False", *_NOT_CAPTURABLE),
    (
        r"\._detect_is_causal_mask\b",
        "PyTorch looks at a mask's values, to see whether it is causal",
        "Say so with tgt_is_causal=True for nn.Transformer and its decoder, or with is_causal=True "
        "for its encoder. For another mask, give False",
    ),
    (
        r"\.(Distribution\.__init__|_validate_sample)\b",
        "a distribution checks the values of its arguments",
        "Create it with validate_args=False",
    ),
    (
        r"\.GenerationMixin\.generate\b",
        "`generate` waits for the GPU after each token",
        "Compare one step, as in model(token, past_key_values=cache) with a StaticCache",
    ),
    (
        r"\._maybe_opt_step\b",
        "its GradScaler waits for the GPU, to decide whether to skip the step",
        "Create the optimizer with fused=True, which decides on the GPU, and Adam with "
        "capturable=True as well",
    ),
    (
        "generator not in capture mode",
        "it draws from a torch.Generator that `compare` could not find",
        "Keep the generator in a variable or an attribute that the callable reaches",
    ),
    (
        r"\.(replay|capture_begin)\b",
        "it captures a graph of its own, or replays one on another stream or in only some calls",
        "Replay that graph on the current stream in every call, and it is timed as it is",
    ),
]


class Cause(NamedTuple):
    what: str
    cure: str = ""
    site: Site | None = None
    error: str = ""

    def __str__(self) -> str:
        lines = [*(self.site.shown if self.site else ()), self.error]
        between = "".join(f"\n  {line}" for line in lines if line)
        gap = "\n" if between else " "
        return f"{self.what}.{between}{gap}{self.cure}." if self.cure else f"{self.what}."


def refusal(caller: Caller, first: Cause | str) -> CheckError:
    """A capture stops at its first fault, so those that the plain calls have shown follow it."""
    causes: dict[tuple[str, str], Cause] = {}
    for each in (Cause(first) if isinstance(first, str) else first, *_known_causes(caller)):
        # One option cures every place that it is for.
        place = each.site.place if each.site and each.cure == _MOVE_OUT else ""
        causes.setdefault((each.cure, place), each)
    said = "\nAlso, ".join(map(str, list(causes.values())[:_MOST_CAUSES]))
    if (more := len(causes) - _MOST_CAUSES) > 0:
        said += f"\nThat leaves out {counted(more, 'further cause')}."
    return CheckError(f"{caller.work.name} cannot be replayed as a graph: {said}")


def _known_causes(caller: Caller) -> Iterator[Cause]:
    for site in caller.plain.waits_in_capture:
        yield Cause(*_cause_and_cure("", site, usual="it waits for the GPU"), site)
    groups = (group for each in caller.plain.optimizers for group in each.param_groups)
    if not all(group.get("capturable", True) for group in groups):
        yield Cause(*_NOT_CAPTURABLE)
    yield from filter(None, [stepped_scheduler(caller), growing_cache(caller)])


def stale_graph(caller: Caller) -> Cause | None:
    """Such a graph also slows the plain calls, so any gain would be too high."""
    if not (stale := caller.plain.stale_parameters):
        return None
    return Cause(
        "an autograd graph from before `compare` is still alive, so PyTorch adds up the gradient "
        f"of {listed(stale, 2)} on the stream of that time",
        "Delete or detach the earlier `loss` or output, as in `del loss`. A notebook also keeps "
        "the results of its cells, until `%reset -f out`",
    )


def stepped_scheduler(caller: Caller) -> Cause | None:
    if not (stepped := caller.stepped_schedulers):
        return None
    return Cause(
        f"it steps {listed(stepped, 3)}, which a replay never does, so the graph would keep the "
        "learning rate of its capture",
        "Step the scheduler outside the callable, and give the optimizer its `lr` as a GPU tensor",
    )


def growing_cache(caller: Caller) -> Cause | None:
    if not any(f"{layer}.keys" in caller.rebound for layer in caller.dynamic_layers):
        return None
    return Cause(
        "its DynamicCache makes longer arrays in each call, but a graph keeps the old ones",
        "Give the model a StaticCache as `past_key_values`",
    )


def capture_fault(capture: Capture) -> Cause | str | None:
    if capture.error:
        return _raised(capture.error)
    if capture.status:
        status = capture.status.removeprefix("CUDA_ERROR_STREAM_CAPTURE_")
        return ". ".join(_BY_STATUS.get(status, ())) or (
            f"the driver ended the capture with {capture.status}. Some call in it synchronises, "
            "copies to the host or allocates, and its error was ignored"
        )
    graph = Graph(capture.graph)
    if not graph.does_work:
        return f"nothing was captured, so a replay would do no work. {_USE_THE_STREAM}"
    # CuPy and cuda-bindings free such a function's data in its first run, so a second would crash.
    if any(".cpython-" in library for library in graph.host_function_libraries()):
        return f"{_PYTHON_CALLBACK}. {_MOVE_OUT}"
    if direction := graph.pageable_copy():
        return (
            f"it copies {direction} the host, through memory that is not pinned and that a replay "
            "would use after it is freed. Move the copy out of the callable"
        )
    return None


def escape_fault(changed: Collection[str]) -> str | None:
    if not changed:
        return None
    return (
        f"work on another stream escaped the capture. It wrote {listed(changed, 3)} at once, and "
        f"no replay would. {_USE_THE_STREAM}, or fork from it with an event"
    )


def likely_cause(rebound: Collection[str], found: Array, *, is_first: bool, draws: bool) -> str:
    """Say why a replay gave the wrong values `found`. `draws` says if it has random numbers."""
    if rebound:
        return (
            f"It rebinds or frees {listed(rebound, 3)}, but a graph keeps the old address. "
            "Update arrays in place, as in x += 1 or x[...] = y. If it only writes them, a "
            "kernel went to another stream and escaped the capture"
        )
    is_poison = found.reshape(-1, 1).view(np.uint8).min(axis=1) == POISON_BYTE
    if found.dtype.kind not in "iub" and is_poison.any():
        return (
            "A replay leaves some of it unwritten: it is made empty and only partly filled, "
            f"or its kernel went to another stream and escaped the capture. {_USE_THE_STREAM}"
        )
    seeding = "If it seeds a generator, do that outside the callable. Otherwise: " if draws else ""
    if is_first:
        return (
            f"{seeding}Some work went to another stream and escaped the capture, or an array that "
            f"the graph reads has been rebound or freed. {_USE_THE_STREAM}"
        )
    return (
        f"{seeding}It rebinds or frees an array, or passes a value from the host that changes. A "
        "graph keeps the addresses and values of its capture"
    )


def launches_a_graph(capture: Capture) -> bool:
    """CuPy's launch cannot be watched for, but it shows in the error of a capture."""
    if not capture.error or "captureunsupported" not in _bare(str(capture.error)):
        return False
    return any(name.endswith("Graph.launch") for name in site_of_error(capture.error).below)


def _raised(error: Exception) -> Cause:
    """Explain an error in the capture. The same call has just worked outside one."""
    site = site_of_error(error)
    cause, cure = _cause_and_cure(str(error), site, usual=_FORBIDDEN)
    message = str(error).strip().partition("\n")[0]
    return Cause(cause, cure, site, f"{type(error).__name__}: {message}")


def _cause_and_cure(message: str, site: Site, usual: str) -> tuple[str, str]:
    lines = (line.text for line in (site.user, site.library) if line)
    calls = " ".join([*lines, *(f".{name}" for name in site.below)])
    for sign, cause, cure in _WITH_OWN_CURE:
        if re.search(sign, f"{message} {calls}"):
            return cause, cure
    if _TO_HOST.search(calls):
        return "it copies to the host, which waits for the GPU", _MOVE_OUT
    if _COPY_REFUSED.search(message):
        return "it copies to or from the host", _MOVE_OUT
    if "synchroniz" in calls.lower():
        return "it synchronises", _MOVE_OUT
    # PyTorch names the status on the second line of its message.
    for status, cause_and_cure in _BY_STATUS.items():
        if f"capture{status.lower()}" in _bare(message):
            return cause_and_cure
    return usual, _MOVE_OUT


def _bare(message: str) -> str:
    """The driver and the runtime spell an error's name differently."""
    return message.lower().replace("_", "")
