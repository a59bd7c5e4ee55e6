"""A run's figures as CSV, a line for each case, variant and metric."""

import csv
from collections.abc import Iterator
from typing import TextIO

from msgspec.structs import astuple

from bench.publish.cases.disturbances import Disturbance
from bench.publish.document import printable
from bench.records.summary import LIFE, CaseTimings, Summary
from bench.records.sweep_record import Label

_COLUMNS = ("case", "variant", "metric", "p10", "median", "p90", "low", "high", "verdict")
# These are on every line of a case, so that filtering or sorting the lines cannot lose them.
_DISTURBANCE_COLUMNS = ("throttled_rounds", "other_processes", "warning")


def write_csv(summary: Summary, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    points = summary.points
    axes = list(dict.fromkeys(axis for sweep in summary.sweeps for axis in sweep.axes))
    writer.writerow((*_COLUMNS, *_DISTURBANCE_COLUMNS, *(f"axis_{axis}" for axis in axes)))
    for case, timings in summary.timing_cases.items():
        found = Disturbance.of(timings)
        cells = found.throttled_rounds, found.other_processes, printable(" ".join(found.sentences))
        values = [_as_cell(points.get(case, {}).get(axis, "")) for axis in axes]
        writer.writerows((case, *figures, *cells, *values) for figures in _figures(timings))


def _as_cell(label: Label) -> Label:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(label, str):
        return label
    text = printable(label.replace("\n", " "))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _figures(timings: CaseTimings) -> Iterator[tuple[object, ...]]:
    for variant, metrics in timings.timing_variants.items():
        for metric, spread in metrics.items():
            yield variant, metric, *astuple(spread), "", "", ""
    for stage, times in timings.life.items():
        yield LIFE, stage, *astuple(times), "", "", ""
    for metric in timings.ratios_by_metric:
        for pair, ratio in timings.ratios(metric).items():
            yield pair, f"{metric.removesuffix('_us')}_ratio", *astuple(ratio)
