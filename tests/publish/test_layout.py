"""Tables hold plain titles and cells, and the terminal lays them out."""

import pytest
from helpers import ROOT

from bench.publish.cases.run_view import body
from bench.publish.document import Fold, Table, Words, table, table_of
from bench.publish.render.terminal import to_text
from bench.records.summary import read_summary

RUNS = [
    "format-1/chain",
    "format-1/softmax",
    "format-1/user",
    "format-2/decode",
    "format-2/workload",
]


def tables_in(blocks):
    for block in blocks:
        if isinstance(block, Fold):
            yield from tables_in(block.blocks)
        elif isinstance(block, Table):
            yield block


@pytest.mark.parametrize("run", RUNS)
def test_no_table_holds_layout_or_repeats_a_title(run):
    tables = list(tables_in(body(read_summary(ROOT / "tests" / run), details=True)))
    assert tables
    for each in tables:
        texts = [*each.columns, *(cell for row in each.rows for cell in row)]
        assert texts == [" ".join(text.split()) for text in texts]
        # The report joins tables by their titles.
        assert len(set(each.columns)) == len(each.columns)
        assert max(map(len, to_text([each]).splitlines())) <= 80


@pytest.mark.parametrize(
    ("count", "title_lines", "start"),
    [(5, 1, "x         1.00"), (10, 2, "x      1.00"), (12, 2, "x     1.00")],
)
def test_titles_break_and_gaps_narrow_only_for_lack_of_room(count, title_lines, start):
    wide = table([Words("name"), *count * ["graph µs"]], [["x", *count * ["1.00"]]])
    *titles, _, row = to_text([wide]).splitlines()
    assert (len(titles), row[: len(start)], row.count("1.00")) == (title_lines, start, count)


def test_rows_may_lack_each_others_columns():
    joined = table_of([{"n": "1", "verdict": "FAILED"}, {"n": "2", "µs": "3", "verdict": "same"}])
    assert joined == Table(["n", "µs", "verdict"], [["1", "-", "FAILED"], ["2", "3", "same"]])
