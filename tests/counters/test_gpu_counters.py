"""`profile` with the real Nsight Compute, where it may read this GPU's counters."""

import json

import pytest
from helpers import ROOT

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


def profiled(cli, *arguments):
    outcome = cli("profile", *arguments, "--json", "--out", "run")
    if outcome.code == 3:
        pytest.skip(outcome.err)
    assert (outcome.code, cli("verify", "run").code) == (0, 0), outcome.err
    return json.loads(outcome.out)["jobs"]


def test_fusion_reads_a_quarter_as_much(cli):
    variants = ("--variant", "staged", "--variant", "fused")
    jobs = profiled(cli, "--case", "row-1024-4096-balanced", *variants)
    assert [job["kernel_count"] for job in jobs] == [4, 1]
    staged, fused = (sum(kernel["bytes_read"] for kernel in job["kernels"]) for job in jobs)
    assert (staged, fused) == pytest.approx((64 * 2**20, 16 * 2**20), rel=0.25)


def test_a_users_function(cli):
    (job,) = profiled(cli, f"{ROOT}/examples/with_cupy.py:normalise")
    assert (job["status"], job["kernel_count"] > 1) == ("passed", True)
