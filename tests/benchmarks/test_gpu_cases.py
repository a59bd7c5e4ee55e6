"""The study's cases, a benchmark for each variant and mode, from the suite's own samples.

pytest-benchmark times nothing here. A case is measured once, in paired rounds, when first needed.
"""

from functools import cache

import numpy as np
import pytest

from bench.contract.registry import select_variants
from bench.families.softmax.cases import case_from_name
from bench.measure.case_files import study_cases
from bench.measure.case_run import run_case
from bench.model.modes import MODES
from bench.publish.benchmark_feed import ReplayClock
from bench.records.files import samples_file
from bench.records.samples import Samples
from bench.records.saved_run import SavedRun
from bench.records.summary import Settings

CLOCK = ReplayClock()


def pytest_generate_tests(metafunc):
    if path := metafunc.config.getoption("saved_run"):
        run = SavedRun(path)
        cases = run.summary.cases
        variants = {name: [*case.passed, *case.failed] for name, case in cases.items()}
        if not any(map(run.has_evidence, run.summary.timing_cases)):
            pytest.exit(f"{path} has no raw samples: it is emulated, or a bare summary.", 2)
    else:
        variants = {
            case.name: [variant.name for variant in select_variants(case, [])]
            for case in study_cases()
        }
    # The metric is part of the name, so that --benchmark-compare never pairs two different ones.
    metric = metafunc.config.getoption("metric")
    benchmarks = [
        pytest.param(
            *(case, variant, mode, metric),
            id=f"{case}-{variant}_{mode}-{metric}",
            marks=[
                pytest.mark.benchmark(group=case, timer=CLOCK),
                *([] if path else [pytest.mark.gpu]),
            ],
        )
        for case, names in variants.items()
        for variant in names
        for mode in MODES
    ]
    metafunc.parametrize(("case", "variant", "mode", "metric"), benchmarks)


@pytest.fixture(scope="module")
def outcome(request):
    """Gives a case's record, its samples and the GPU's name."""

    @cache
    def from_saved_run(case):
        run = SavedRun(request.config.getoption("saved_run"))
        run.require_unchanged([samples_file(case)])
        return run.summary.cases[case], run.samples(case), run.summary.environment.gpu

    @cache
    def measured(name):
        gpu, case, settings = request.getfixturevalue("gpu"), case_from_name(name), Settings()
        variants = select_variants(case, [])
        result = run_case(case, variants, gpu, settings)
        samples = Samples.from_csv(result.files[samples_file(name)].decode())
        return result.record, samples, gpu.environment().gpu

    return from_saved_run if request.config.getoption("saved_run") else measured


def test_case(benchmark, outcome, case, variant, mode, metric):
    record, samples, gpu = outcome(case)
    if variant in record.skipped:
        pytest.skip(record.skipped[variant])
    assert variant in record.passed, record.failed[variant]
    taken = samples.of(f"{variant}_{mode}", metric)
    if np.isnan(taken).all():
        pytest.skip(f"{variant}_{mode} has no {metric}")
    benchmark.extra_info["gpu"] = gpu
    CLOCK.feed(benchmark, taken[~np.isnan(taken)].tolist())
