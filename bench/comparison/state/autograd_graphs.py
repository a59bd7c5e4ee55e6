"""Finds autograd graphs from before a comparison, which tie a backward pass to their stream.

PyTorch keeps one node for each parameter, which adds up its gradient. That node belongs to the
stream on which it was made, and lives for as long as any `loss` or `y = model(x)` leads to it.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from bench.comparison.state.find_arrays import Named, Reach
from bench.comparison.state.user_state import UserState
from bench.comparison.work import Work


def drop_replaced_graphs(works: Sequence[Work], state: UserState) -> None:
    """Detaches each tensor such as `self.loss` that calls replace, if its backward pass is over.

    Otherwise every restoring would bring its graph back. Nothing can use that graph any more.
    """
    intact: set[Any] = set()
    spent = [each for _, each in state.tensors if each.grad_fn and _is_spent(each.grad_fn, intact)]
    if not spent:
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
        for work in works:
            work.reset_on(state.stream.object)()
            work.call_on(state.stream.object)()
    kept = Reach(root for work in works for root in work.roots()).objects
    replaced = {id(each) for each in spent} - {id(value) for _, value in kept}
    state.restore()
    for tensor in (each for each in spent if id(each) in replaced):
        # A view cannot be detached in place, and one that others hold cannot be swapped.
        with suppress(RuntimeError):
            if tensor._is_view():
                sys.modules["torch"].utils.swap_tensors(tensor, tensor.detach())
            else:
                tensor.detach_()


@contextmanager
def gradients_on_other_streams(tensors: Iterable[Named]) -> Iterator[list[str]]:
    """Gathers the names of the parameters whose gradients are meanwhile added up elsewhere."""
    torch, names = sys.modules["torch"], list[str]()
    own_stream = torch.cuda.current_stream()

    def look(name: str, gradients: object) -> None:
        if torch.cuda.current_stream() != own_stream:
            names.append(name)

    tensor: Any
    with ExitStack() as hooks:
        nodes = []
        with torch.inference_mode(False), torch.enable_grad():
            for name, tensor in tensors:
                if tensor.is_cuda and tensor.is_leaf and tensor.requires_grad:
                    with suppress(Exception):  # a lazy or a sparse parameter has no such node
                        nodes.append(torch.autograd.graph.get_gradient_edge(tensor).node)
                        hooks.callback(nodes[-1].register_prehook(partial(look, name)).remove)
        yield names


def _is_spent(last_node: Any, intact: set[Any]) -> bool:
    """Return whether a backward pass has freed the graph's tensors. Skip the `intact` nodes."""
    seen, waiting = {last_node}, [last_node]
    while waiting:
        if _has_freed_tensors(node := waiting.pop()):
            return True
        earlier = {each for each, _ in node.next_functions if each} - seen - intact
        seen |= earlier
        waiting += earlier
    intact |= seen
    return False


def _has_freed_tensors(node: Any) -> bool:
    try:
        for name in (each for each in dir(node) if each.startswith("_raw_saved_")):
            # An optional tensor has no data either. Only reading a freed one raises.
            if getattr(getattr(node, name), "data", ()) is None:
                getattr(node, name.removeprefix("_raw"), None)
    except RuntimeError:
        return True
    return False
