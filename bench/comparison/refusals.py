"""Why a capture gave no graph worth timing, in the terms of the user's code."""

import re
from collections.abc import Collection

from bench.comparison.user_stream import Capture
from bench.devices.cuda.graphs import Graph
from bench.formatting import listed
from bench.user_code import last_user_line

USE_THE_STREAM = (
    "Launch on the current CuPy or PyTorch stream, or take a `stream` argument and launch on that"
)
_TO_HOST = re.compile(
    r"\.(item|cpu|numpy|tolist|copy_to_host)\b|\.get(\(\)| |$)|"
    r"\b(asnumpy|__float__|__int__|__bool__)\b"
)
_COPY_REFUSED = re.compile(r"D2H|H2D|between CPU and CUDA|memcpy", re.IGNORECASE)
_BY_STATUS = {
    "UNJOINED": "it forks to another stream and does not join it again. Make the stream that it "
    "was called on wait for the other one before it returns",
    "ISOLATION": "it waits for work on a stream that is not part of the capture",
    "IMPLICIT": "it uses the legacy default stream",
}


def capture_fault(capture: Capture) -> str | None:
    if capture.error:
        return _raised(capture.error)
    if capture.status:
        status = capture.status.removeprefix("CUDA_ERROR_STREAM_CAPTURE_")
        return _BY_STATUS.get(status) or (
            f"the driver ended the capture with {capture.status}. Some call in it synchronises, "
            "copies to the host or allocates, and its error was ignored"
        )
    graph = Graph(capture.graph)
    if not graph.does_work:
        return f"nothing was captured, so a replay would do no work. {USE_THE_STREAM}"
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
        f"no replay would. {USE_THE_STREAM}, or fork from it with an event"
    )


def _raised(error: Exception) -> str:
    """The same call has just worked outside a capture."""
    place, line, below = last_user_line(error)
    message = str(error).strip().partition("\n")[0]
    calls = " ".join([line, *(f".{name.rpartition('.')[2]}" for name in below)])
    statuses = (
        why for status, why in _BY_STATUS.items() if f"capture{status.lower()}" in _bare(message)
    )
    if "during stream capture is currently unsupported" in message:
        cause = "it uses a library, such as cuBLAS for `@`, that CuPy cannot capture"
    elif _TO_HOST.search(calls):
        cause = "it copies to the host, which waits for the GPU"
    elif _COPY_REFUSED.search(message):
        cause = "it copies to or from the host"
    elif "synchroniz" in calls.lower():
        cause = "it synchronises"
    else:
        cause = next(statuses, None) or (
            "it does something that a capture forbids, such as waiting for a value from the GPU "
            "or allocating outside a memory pool"
        )
    where = f"\n  {place}: {line}" if place else ""
    return f"{cause}.{where}\n  {type(error).__name__}: {message}\nMove that out of the callable"


def _bare(message: str) -> str:
    """The driver and the runtime spell an error's name differently."""
    return message.lower().replace("_", "")
