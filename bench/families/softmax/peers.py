"""PyTorch's and Triton's softmax on our buffers and our stream, as Python callables."""

from collections.abc import Callable
from functools import partial

from bench.families.pytorch import import_peer, skipped_if_it_raises, tensor_of, torch_on
from bench.families.softmax.layout import Layout
from bench.model.plan import Memory
from bench.model.variant import Config


def softmax_callable(
    library: str, layout: Layout, config: Config, memory: Memory, stream: int
) -> Callable[[], object]:
    torch = torch_on(stream)
    x, y = (
        tensor_of(each, memory).view(layout.rows, layout.cols)
        for each in (layout.input, layout.output)
    )
    launch: Callable[[], object] = partial(torch.softmax, x, 1, out=y)
    if library == "triton":
        import_peer("triton")
        from bench.families.softmax.triton_softmax import launcher

        launch = launcher(x, y, **config)
    with skipped_if_it_raises():
        launch()
    return launch
