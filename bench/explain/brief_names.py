"""Short labels for kernels, which say what each does and tell similar ones apart."""

import re
from collections import defaultdict
from collections.abc import Iterable
from os.path import commonprefix

from bench.kernel_names import base_name, clipped, short_name

# PyTorch, CUTLASS and Composable Kernel launch many operations through one template, and name the
# operation inside it.
_TEMPLATE = re.compile(
    r"(\w+_)?elementwise_kernel\w*|reduce_kernel|Kernel2?|(device_)?kernel|multi_tensor_apply_kernel"
    r"|kentry"
)
_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_SAYS_NOTHING = re.compile(
    r"gpu_\w+|[AB]?(Unary|Binary)Functor|ReduceOp|func_wrapper_t|TensorListMetadata|enable_\w+"
    r"|Tensor\w+|Offset\w+|Trivial\w+|(Load|Store)With\w+|BFloat16|Half|array|Array|lambda|operator"
    r"|float|double|bool|char|int|long|short|unsigned|signed|const|void|true|false"
)
_DECORATION = re.compile(
    r"_kernel(_cuda|_impl)?$|_cuda$|^CUDAFunctor(OnSelf)?_|(CUDAKernelImpl|Functor|_functor|Ops)$"
)
# In a mangled name, a number or a back reference, or else the length of the identifier after it.
_MANGLED_PART = re.compile(r"L[a-z]n?\d+E|[ST][\dA-Z]*_|DF\d+[b_]|([1-9]\d{0,2})")
_LONGEST_READ = 2000
# What is kept of the start of a name whose middle is left out, and of the text before a difference.
_START, _CONTEXT = 20, 6


def brief_name(name: str, most: int = 28) -> str:
    """Return the one word of a kernel's name that says most about what it does."""
    name = _unmangled(name)
    brief = _undecorated(_operation(name) or base_name(name, _LONGEST_READ))
    # The matrix kernels of a library start alike, and end in their tile sizes.
    return brief if len(brief) <= most else f"{brief[: most // 2]}…{brief[1 - (most + 1) // 2 :]}"


def telling_name(name: str, most: int = _LONGEST_READ) -> str:
    """Keep a name's template arguments. A generic template comes after the operation it runs."""
    name = _unmangled(name)
    operation, whole = _operation(name), short_name(name, _LONGEST_READ)
    return clipped(f"{_undecorated(operation)}: {whole}" if operation else whole, most)


def distinct_brief_names(names: Iterable[str], most: int) -> dict[str, str]:
    """Kernels that would share a brief name get a label that shows where their names differ."""
    sharing: dict[str, set[str]] = defaultdict(set)
    for name in names:
        sharing[brief_name(name, most)].add(name)
    labels = {}
    for brief, alike in sharing.items():
        whole = set(map(telling_name, alike))
        for name in alike:
            others = whole - {telling_name(name)}
            labels[name] = clipped_apart(telling_name(name), others, most) if others else brief
    return labels


def clipped_apart(name: str, others: set[str], most: int) -> str:
    """Clip a name to about `most` characters, but keep each place where it parts from another."""
    # Names are no paths, so comparing them letter by letter is what is meant.
    shared = sorted({len(commonprefix([name, other])) for other in others})  # noqa: RUF071
    if len(name) <= most or max(shared, default=0) < most - 1:
        return clipped(name, most)
    places = [place for place in shared if place >= _START]
    room = max(2 * _CONTEXT, (most - _START) // len(places))
    pieces, end = [name[:_START]], _START
    for place in places:
        start = max(end, place - _CONTEXT)
        stop = max(start, place - _CONTEXT + room - 1)
        pieces.append(("…" if start > end else "") + name[start:stop])
        end = stop
    return "".join(pieces) + ("…" if end < len(name) else "")


def _operation(name: str) -> str | None:
    """Return what a generic template runs, or None for any other kernel."""
    if not _TEMPLATE.fullmatch(base_name(name, _LONGEST_READ)):
        return None
    inside = _WORD.findall(short_name(name, _LONGEST_READ))[1:]
    return next((word for word in inside if not _SAYS_NOTHING.fullmatch(word)), None)


def _undecorated(word: str) -> str:
    return _DECORATION.sub("", word) or word


def _unmangled(name: str) -> str:
    """A profiler leaves some names mangled. This gives the function, and the words after it."""
    if not (start := re.match(r"_Z(N?)L?(?=[1-9])", name)):
        return name
    own: list[str] = []
    later: list[str] = []
    at, is_own = start.end(), True
    while part := _MANGLED_PART.search(name, at, _LONGEST_READ):
        # A nested name's identifiers touch each other, and the last of them is the function.
        is_own &= part.start() == at and bool(start[1] or not own)
        at = part.end() + int(part[1] or 0)
        if part[1]:
            (own if is_own else later).append(name[part.end() : at])
    return own[-1] + (f"<{', '.join(later)}>" if later else "") or name
