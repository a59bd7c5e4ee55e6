"""Keeps a comparison from running out of GPU memory, and explains it where that fails."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bench.errors import MachineError

_SIGNS = ("OutOfMemoryError", "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY")


def is_out_of_memory(error: BaseException) -> bool:
    return any(sign in f"{type(error).__name__} {error}" for sign in _SIGNS)


def first_sentences(error: BaseException) -> str:
    """A library goes on for several sentences about its allocator."""
    return ". ".join(str(error).strip().partition("\n")[0].split(". ")[:2]).rstrip(".")


def release_cached_memory(stream: Any) -> None:
    """Libraries cache freed memory for each stream, and cannot give it back during a capture."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if (cupy := sys.modules.get("cupy")) and isinstance(stream, cupy.cuda.Stream):
        # What CuPy has cached for any other stream may be in use by a graph of the user's.
        for each in (stream, cupy.cuda.Stream.null):
            cupy.get_default_memory_pool().free_all_blocks(each)


def in_pool_of(torch_graph: Any, call: Callable[[], object]) -> Callable[[], object]:
    """Make the call take its temporaries from the memory that the graph has for its own.

    Calls and replays never overlap, and neither reads what the other left there.
    """
    torch = sys.modules["torch"]
    pool = torch.cuda.current_device(), torch_graph.pool()

    def sharing() -> object:
        torch._C._cuda_beginAllocateCurrentStreamToPool(*pool)
        try:
            return call()
        finally:
            torch._C._cuda_endAllocateToPool(*pool)
            torch._C._cuda_releasePool(*pool)

    return sharing


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Blame a lack of memory on the comparison. Use this once the plain calls have run."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise MachineError(
            "The GPU is out of memory. Plain calls fit, but each graph keeps memory of its own for "
            "all that a call allocates. Free some, or compare a smaller batch or fewer callables "
            f"at once.\n  {type(error).__name__}: {first_sentences(error)}."
        ) from error
