"""The graph's estimate against real pairs of profiles. `-s` prints the figures of the manual."""

import json
from itertools import product
from statistics import mean, median

import pytest
from helpers import ROOT
from pytest import approx  # noqa: PT013

from bench.explain.analysis import ladder
from bench.explain.analysis.assumptions import CALIBRATION, Calibration
from bench.explain.analysis.costs import load_costs
from bench.explain.analysis.explanation import Request, explain
from bench.explain.readers.opening import open_profile

LAUNCHES, GROWTHS = (0, 0.5, 1, 1.5, 2, 2.5, 3), (0, 0.5, 1, 1.5, 2)
MARGINS = [percent / 100 for percent in range(25)]
WIDEST = 1.5


class Pair:
    def __init__(self, folder, about):
        self.name, self.costs = about["eager"].removesuffix(".json.gz"), load_costs(None)
        self.before_ns, self.after_ns = about["eager_step_ns"], about["graph_step_ns"]
        request = Request(self.costs, 10, step_kernels=about.get("kernels"))
        self.sample = explain(open_profile(folder / about["eager"]), "", request).sample
        self.after = explain(open_profile(folder / about["graph"]), "", Request(self.costs, 10))
        self.estimates = {}

    def estimate(self, calibration):
        if calibration not in self.estimates:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(ladder, "CALIBRATION", calibration)
                found = ladder.Ladder(self.sample, self.costs, self.before_ns)
                self.estimates[calibration] = found.graph
        return self.estimates[calibration]

    def score(self, calibration):
        """The error, whether the range holds the truth, and its high end over its low end."""
        low, likely, high = self.estimate(calibration)
        return abs(likely / self.after_ns - 1), low <= self.after_ns <= high, high / low


def fitted(pairs):
    """The least squared error, and then the widest margin that keeps a typical range narrow."""
    launches, growth = min(
        product(LAUNCHES, GROWTHS),
        key=lambda each: mean(pair.score(Calibration(*each, 0))[0] ** 2 for pair in pairs),
    )
    return [
        each
        for each in (Calibration(launches, growth, margin) for margin in MARGINS)
        if median(pair.score(each)[2] for pair in pairs) <= 0.95 * WIDEST
    ][-1]


@pytest.mark.slow
def test_the_accuracy_over_all_pairs_and_with_each_left_out(corpus):
    pairs = [
        Pair(path.parent, about)
        for path in sorted(corpus.glob("*pairs/pairs.json"))
        for about in json.loads(path.read_text())["pairs"]
    ]
    for pair in pairs:
        print(pair.name, pair.before_ns, pair.estimate(CALIBRATION), pair.after_ns)
        assert pair.sample.step_ns == approx(pair.before_ns, rel=0.02)
        assert pair.after.found.steps[0].profiled_ns == approx(pair.after_ns, rel=0.02)
    left_out = [pair.score(fitted([each for each in pairs if each is not pair])) for pair in pairs]
    rows = []
    for scores in ([pair.score(CALIBRATION) for pair in pairs], left_out):
        errors, holds, widths = zip(*scores, strict=True)
        row = f"| {median(errors):.1%} | {max(errors):.0%} | {sum(holds)} of {len(pairs)} |"
        print(row := f"{row} {median(widths):.2f} |")
        assert (median(errors) <= 0.08, max(errors) <= 0.35) == (True, True)
        assert (sum(holds) >= 0.8 * len(pairs), median(widths) <= WIDEST) == (True, True)
        rows.append(row)
    assert fitted(pairs) == CALIBRATION
    assert [row for row in rows if row not in (ROOT / "docs/explain.md").read_text()] == []
