"""`verify --update` on generated articles, and on the project's own pages when the numbers move.

The generated sentences carry their own meaning, so nothing here relies on the product's reading.
"""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench.cli.article_update import updated
from bench.paths import RESULTS
from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.scan import Article
from bench.records.saved_run import SavedRun

ROOT = Path(__file__).parents[2]
CASE, METRIC = "row-1-128-balanced", "host_single_us"
STREAM = f"<!-- {CASE} staged_stream {METRIC} -->"
PAIR = f"<!-- {CASE} staged_stream/staged_graph {METRIC} -->"


@dataclass(frozen=True)
class Wording:
    # {h} is the hedge, {n} the number and {c} the comment.
    text: str
    comment: str
    # The true number, from the times of the stream and of the graph.
    truth: object
    # The words hold only while the true number is above this.
    floor: float = 0


WORDINGS = [
    Wording("It takes {h}{n}{c} µs.", STREAM, lambda s, g: s),
    Wording("On CUDA 13.0 it takes {h}**{n} ms**{c} (Table 2).", STREAM, lambda s, g: s / 1000),
    Wording("It takes {h}{n}e-6{c} s.", STREAM, lambda s, g: s),
    Wording("!!! note\n\n    It takes {h}{n} ns{c}.", STREAM, lambda s, g: s * 1000),
    Wording("| a | ms |\n|-|-|\n| b | {h}{n}{c} |", STREAM, lambda s, g: s / 1000),
    Wording("The graph is {h}{n}x{c} faster.", PAIR, lambda s, g: s / g, floor=1),
    Wording("The graph is {h}{n}x{c} slower.", PAIR, lambda s, g: g / s, floor=1),
    Wording("It is {h}{n}%{c} faster.", PAIR, lambda s, g: 100 * (s / g - 1)),
    Wording("It is {h}{n}%{c} slower.", PAIR, lambda s, g: 100 * (g / s - 1)),
    Wording("It takes {h}{n}%{c} less time.", PAIR, lambda s, g: 100 * (1 - g / s)),
    Wording("It is {h}{n} µs{c} faster.", PAIR, lambda s, g: s - g),
    Wording("It is {h}{n} µs{c} slower.", PAIR, lambda s, g: g - s),
    Wording("Change: {h}-{n}%{c}", PAIR, lambda s, g: 100 * (1 - g / s)),
    Wording("Change: {h}+{n}%{c}", PAIR, lambda s, g: 100 * (g / s - 1)),
    Wording("The graph is {h}{n}x{c} as fast as the stream.", PAIR, lambda s, g: s / g),
    Wording("The graph takes {h}{n}%{c} of the time.", PAIR, lambda s, g: 100 * g / s),
    Wording("| a | speed-up |\n|-|-|\n| b | {h}{n}x{c} |", PAIR, lambda s, g: s / g),
]


def is_true(wording, hedge, number, times):
    truth, printed = wording.truth(*times), float(number)
    rounds = abs(printed - truth) <= 0.500001 * 10.0 ** -len(number.partition(".")[2])
    if truth <= wording.floor:
        return False
    if hedge in ("more than ", "under "):
        return truth > printed if hedge == "more than " else truth < printed
    return rounds or (hedge == "about " and abs(printed - truth) <= 0.050001 * printed)


def run_with(folder, stream, graph):
    """A summary of one case with these times, and no paired ratio of its own."""
    summary = json.loads((RESULTS / "reference/summary.json").read_text())
    timings = summary["timing_cases"][CASE]
    for name, time in (("staged_stream", stream), ("staged_graph", graph)):
        timings["timing_variants"][name][METRIC] = dict.fromkeys(("p10", "median", "p90"), time)
    timings["paired_completion_ratios"] = {}
    (folder / "run.json").write_text(json.dumps(summary))
    return CitedRuns(SavedRun(folder / "run.json"))


def update(path, text, runs):
    path.write_text(text)
    after = updated(BoundValues(Article(path), runs), runs, evidence_holds=True)
    return path.read_text(), list(after.faults())


@pytest.mark.slow_except("[0-2]")
@pytest.mark.parametrize("seed", range(12))
def test_an_update_writes_only_truths_and_passes_no_falsehood(tmp_path, seed):
    rng = random.Random(seed)
    stream = rng.uniform(5, 500)
    times = stream, stream * rng.choice([0.02, 0.6, 0.995, 1.005, 1.4, 30]) * rng.uniform(1, 1.004)
    runs, rewrites = run_with(tmp_path, *times), 0
    for _ in range(120):
        wording = rng.choice(WORDINGS)
        hedge = rng.choice(["", "", "", "about ", "more than ", "under "])
        near = abs(wording.truth(*times)) * rng.choice([0, 1, 1, 0.95, 1.3, rng.uniform(0.1, 3)])
        old = f"{near:.{rng.choice([0, 1, 2, 4])}f}"
        head, tail = wording.text.format(h=hedge, n="\0", c=wording.comment).split("\0")
        text, faults = update(tmp_path / "a.md", head + old + tail, runs)

        new = re.fullmatch(f"{re.escape(head)}([0-9.]+){re.escape(tail)}", text)[1]
        if new != old or not faults:
            assert is_true(wording, hedge, new, times), text
            assert not faults, text
        if new != old:
            assert hedge in ("", "about "), text
        elif is_true(wording, hedge, old, times) and float(old) > wording.floor:
            assert not faults, text
        if new != old and float(old) and "|" not in text:
            assert float(new) == pytest.approx(float(old), rel=0.1), text
        rewrites += new != old
    assert rewrites > 5


@pytest.mark.slow_except("0-.*")
@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
@pytest.mark.parametrize("seed", range(3))
def test_our_pages_follow_a_new_record(tmp_path, page, seed):
    """Each variant's times move by up to 4%."""
    rng = random.Random(seed)
    for name in ("h100", "h100-wide"):
        summary = json.loads((RESULTS / name / "summary.json").read_text())
        for timings in summary["timing_cases"].values():
            timings.update(paired_completion_ratios={}, gated_ratios={})
            for variant, metrics in timings["timing_variants"].items():
                scale = rng.uniform(0.96, 1) if variant.endswith("stream") else rng.uniform(1, 1.04)
                for spread in metrics.values():
                    spread.update({stat: time * scale for stat, time in spread.items()})
        (tmp_path / f"{name}.json").write_text(json.dumps(summary))
    before = (ROOT / page).read_text()
    after, faults = update(tmp_path / "a.md", before, CitedRuns(SavedRun(tmp_path / "h100.json")))
    assert faults == []
    bound_number = r"[0-9.,]+(?=[^\w<]*\w{0,2}\W{0,2}<!--)"
    assert re.sub(bound_number, "", after) == re.sub(bound_number, "", before)
    assert after != before


@pytest.mark.parametrize(("column", "time"), [(2, 16.0), (3, 25.0)])
def test_the_manuals_comparisons_hold_for_their_time_and_not_for_the_other(tmp_path, column, time):
    page = (ROOT / "docs/publishing.md").read_text()
    table = re.search(r"\| OLD / NEW \|.*?\n\n", page, re.DOTALL)
    phrases = [
        p for row in table[0].strip().splitlines() for p in row.split("|")[column].split(";")
    ]
    phrases = [each for each in phrases if each.strip()]
    text = "\n\n".join(re.sub(r"([0-9][0-9.:]*)", rf"\1{PAIR}", each).strip() for each in phrases)
    for graph, faults in ((time, 0), (41 - time, len(phrases))):
        bound = BoundValues(Article(Path("a.md"), text.encode()), run_with(tmp_path, 20.0, graph))
        assert len(list(bound.faults())) == faults
