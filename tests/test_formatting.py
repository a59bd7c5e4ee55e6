import pytest

from bench.formatting import judged
from bench.records.summary import Ratio


@pytest.mark.parametrize(
    ("median", "verdict", "shown"),
    [
        (0.75, "slower", "1.33x slower"),
        (1 / 95.2, "slower", "95x slower"),
        (2.2, "faster", "2.20x faster"),
        (0.99, "same", "0.99x same"),
        (0.9, "undecided", "0.90x ?"),
    ],
)
def test_a_slowdown_is_the_factor_by_which_it_is_slower(median, verdict, shown):
    assert judged(Ratio(median, median, median, verdict=verdict)) == shown
