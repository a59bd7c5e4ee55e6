from pathlib import Path

import pytest

from bench.records.summary import METRICS, encode_json


def pytest_addoption(parser):
    group = parser.getgroup("launchbench")
    group.addoption("--saved-run", type=Path, help="feed this run's samples instead of measuring")
    group.addoption("--metric", choices=METRICS, default="gated_us", help="which samples to feed")
    group.addoption("--figures", type=Path, help="save what is measured on the GPU in this file")


@pytest.fixture(scope="session")
def figures_so_far():
    return {}


@pytest.fixture
def keep_figures(request, gpu, figures_so_far):
    """A target that is missed is a figure to publish, so it is kept and fails no test."""

    def keep(**figures):
        print(request.node.name, figures)
        figures_so_far[request.node.name] = figures
        if file := request.config.getoption("figures"):
            saved = {"environment": gpu.environment(), "figures": figures_so_far}
            file.write_bytes(encode_json(saved))

    return keep
