"""The `launchbench` fixture. pytest loads this in every project, so it imports little."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

import pytest

from bench.publish.benchmark_feed import ReplayClock

if TYPE_CHECKING:
    from bench.comparison.result import Comparison

_CLOCK = ReplayClock()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest-benchmark takes its timer from the closest mark alone."""
    if _has_benchmark(config):
        for item in items:
            if "launchbench" in getattr(item, "fixturenames", ()):
                theirs = item.get_closest_marker("benchmark")
                options = {"group": item.name, **(theirs.kwargs if theirs else {}), "timer": _CLOCK}
                item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.fixture
def launchbench(request: pytest.FixtureRequest) -> Callable[..., "Comparison"]:
    """`bench.compare`, which also hands the samples of `metric` to pytest-benchmark.

    It fails the test if the callables' outputs do not match, and skips it without an NVIDIA GPU.
    """
    from bench.devices.selection import has_nvidia_gpu

    if not has_nvidia_gpu():
        pytest.skip("launchbench needs an NVIDIA GPU")
    fed: set[str] = set()
    template = (
        copy(request.getfixturevalue("benchmark")) if _has_benchmark(request.config) else None
    )

    def compare_and_feed(
        fn: Any, *, metric: str = "host_single_us", **options: Any
    ) -> "Comparison":
        __tracebackhide__ = True
        from bench.comparison.result import compare, mismatch_message

        result = compare(fn, **options)
        print(result)
        if result.mismatches:
            pytest.fail(mismatch_message(result))
        for each in map(result.__getitem__, result.names) if template else ():
            for mode in each.modes:
                # The metric is in the name, so that no comparison pairs two different ones.
                label = f"{each.name}_{mode}-{metric}"
                while label in fed:
                    label += "'"
                if taken := [us for us in each.samples(mode, metric).tolist() if us > 0]:
                    # A fixture takes one benchmark, and warns if it gets none.
                    benchmark = copy(template) if fed else request.getfixturevalue("benchmark")
                    _feed(benchmark, label, each, taken)
                    fed.add(label)
        return result

    return compare_and_feed


def _feed(benchmark: Any, label: str, result: "Comparison", microseconds: list[float]) -> None:
    benchmark.name += f"[{label}]"
    benchmark.fullname += f"[{label}]"
    benchmark.extra_info = benchmark.extra_info | {
        "gpu": result.summary.environment.gpu,
        "cold": result.summary.settings.cold,
        "graph_nodes": result.nodes,
        "verified": result.verified,
        "verdict": result.verdict,
    }
    _CLOCK.feed(benchmark, microseconds)


def _has_benchmark(config: pytest.Config) -> bool:
    return config.pluginmanager.hasplugin("benchmark")
