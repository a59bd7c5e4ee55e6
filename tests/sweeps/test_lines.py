"""Crossovers and padding, from made-up readings."""

from dataclasses import replace

import pytest
from pytest import approx  # noqa: PT013

from bench import UsageError
from bench.publish.sweeps.lines import Line, Reading
from bench.records.summary import Ratio

VERDICTS = {"+": "faster", "-": "slower", "=": "same", "?": "undecided"}


def line_of(verdicts, graph_us=None, stream_us=None):
    """At the sizes 1, 2, 4 and so on."""
    readings = [
        Reading(
            2**at,
            f"case-{at}",
            stream_us[at] if stream_us else 100,
            graph_us[at] if graph_us else 10,
            Ratio(1, 1, 1, verdict=VERDICTS[mark]),
            None,
        )
        for at, mark in enumerate(verdicts)
    ]
    return Line("step", "n", {}, readings)


@pytest.mark.parametrize(
    ("verdicts", "pays_up_to", "crossovers"),
    [
        ("+++", 4, []),
        ("++=-", 2, [(2, 4, True)]),
        ("++??=", 2, [(2, 16, True)]),
        ("++??", 2, []),
        ("+?+", 1, []),
        ("-=++", None, [(2, 4, False)]),
        ("-++-", None, [(1, 2, False), (4, 8, True)]),
        ("=-?", None, []),
    ],
)
def test_crossovers(verdicts, pays_up_to, crossovers):
    line = line_of(verdicts)
    assert line.pays_up_to == pays_up_to
    assert [(each.below, each.above, each.pays_below) for each in line.crossovers] == crossovers


@pytest.mark.parametrize(
    ("gaps", "pays_up_to", "unbroken"),
    [([3], 2, [[1, 2], [4, 8]]), ([0], None, [[1, 2, 4, 8]]), ([5, 6, 9], 4, [[1, 2, 4], [8]])],
)
def test_nothing_reaches_past_a_size_without_a_reading(gaps, pays_up_to, unbroken):
    line = replace(line_of("++++"), gaps=gaps)
    assert line.pays_up_to == pays_up_to
    assert [[each.size for each in part] for part in line.unbroken] == unbroken


def test_padding_goes_up_to_the_next_captured_size():
    line = line_of("++++", graph_us=[10, 11, 15, 30], stream_us=[20, 22, 24, 40])
    assert line.padding() == [
        approx((1, 2, 0.1, 20 / 11)),
        approx((2, 4, 4 / 11, 22 / 15)),
        approx((4, 8, 1, 0.8)),
    ]
    assert line.padding([4]) == [approx((1, 4, 0.5, 20 / 15)), approx((2, 4, 4 / 11, 22 / 15))]
    with pytest.raises(UsageError, match="n=3"):
        line.padding([3])


def test_the_sizes_to_capture():
    line = line_of("+++++=", graph_us=[10, 10.4, 10.8, 11.2, 20, 21])
    assert line.sizes_to_capture() == [1, 8, 16]
    assert line.sizes_to_capture(tolerance=1) == [16]
    assert line.sizes_to_capture(tolerance=0) == [1, 2, 4, 8, 16]
    # Padding would cost only 5%, but a plain call would then be quicker.
    assert line_of("++", graph_us=[100, 105], stream_us=[103, 120]).sizes_to_capture() == [1, 2]
