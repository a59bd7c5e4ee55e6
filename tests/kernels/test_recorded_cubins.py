"""The recorded figures hold for today's kernels only while their machine code is the same."""

import hashlib
from contextlib import suppress

import pytest
from compiled import build
from helpers import H100

from bench.contract.registry import select_variants
from bench.devices.cuda.nvrtc import nvrtc_version
from bench.errors import UnsupportedError
from bench.families.softmax.problem import SoftmaxProblem
from bench.measure.case_files import select_cases

# Of the kernels that results/h100 and results/h100-wide timed, as each NVRTC builds them for sm_90.
# Change these only together with a new record.
RECORDED = {"13.0": "a80989b008cd422b", "13.5": "2de95310d2fbb555"}


def default_launches_digest():
    digest = hashlib.sha256()
    for case in select_cases(["study", "wide"]):
        layout = SoftmaxProblem(case, 0)
        for variant in select_variants(case, []):
            with suppress(UnsupportedError):
                for launch in variant.plan(layout, H100).launches:
                    digest.update(build(launch.kernel.module, 90).cubin)
                    digest.update(f"{launch.blocks} {launch.kernel.threads}".encode())
    return digest.hexdigest()[:16]


@pytest.mark.slow
def test_the_default_softmax_cubins_are_the_recorded_ones():
    if nvrtc_version() not in RECORDED:
        pytest.skip(f"there is no digest for NVRTC {nvrtc_version()}")
    assert default_launches_digest() == RECORDED[nvrtc_version()]
