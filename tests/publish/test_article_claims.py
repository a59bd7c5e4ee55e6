"""The forms that are read beside a bound number, and what `--update` does with each.

In H100_RUN a stream takes 19.77 µs and its graph 11.12 µs, a paired ratio of 1.77. The
variant `phased` takes 13.28 µs against 10.01 µs for `separate`, and `dag` 951.34 µs.
"""

import json
from pathlib import Path

import pytest
from helpers import H100_RUN, edit_json, mentions

from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.scan import Article
from bench.records.saved_run import SavedRun

BINDINGS = {
    "stream": "row-1-128-balanced staged_stream host_single_us",
    "graph": "row-1-128-balanced staged_graph host_single_us",
    "large": "row-4096-4096-balanced staged_graph host_single_us",
    "gain": "row-1-128-balanced staged_stream/staged_graph host_single_us",
    "swapped": "row-1-128-balanced staged_graph/staged_stream host_single_us",
    "small": "row-4096-4096-balanced staged_stream/staged_graph host_single_us",
    "loss": "dag-128-0-ragged separate_graph/phased_graph gated_us",
    "queue": "dag-128-0-ragged separate_graph/dag_graph gated_us",
    "rate": "row-4096-4096-balanced tuned_graph bandwidth",
    "rates": "row-4096-4096-balanced tuned/staged bandwidth",
    "nodes": "row-1-128-balanced staged graph_nodes",
    "fewer": "row-1-128-balanced staged/fused graph_nodes",
}


def bind(text):
    """In these tests, @gain stands for the comment that binds it."""
    for name in sorted(BINDINGS, key=len, reverse=True):
        text = text.replace(f"@{name}", f"<!-- {BINDINGS[name]} -->")
    return text


def table(header, cell, row="a"):
    return f"| case | {header} |\n|-|-|\n| {row} | {cell} |\n"


@pytest.fixture(scope="module")
def judged():
    runs = CitedRuns(SavedRun(H100_RUN))
    return lambda text: BoundValues(Article(Path("a.md"), bind(text).encode()), runs)


@pytest.fixture
def verify(cli, tmp_path):
    (tmp_path / "h100.json").write_bytes((H100_RUN / "summary.json").read_bytes())

    def run(text, *options):
        (tmp_path / "a.md").write_text(bind(text))
        return cli("verify", "h100.json", "--article", "a.md", *options)

    return run


# Each with the number that matches, and with others that do not.
FORMS = [
    ("The graph is {}%@gain faster.", "77", "177", "44"),
    ("It takes {}%@gain less time.", "44", "77", "56"),
    ("It is {}@loss percent slower.", "33", "75", "25"),
    ("It takes {}%@gain of the time.", "56", "44"),
    ("It is {} µs@gain faster.", "8.7", "11.1"),
    ("It is {} ms@loss slower.", "0.003", "0.013"),
    ("It takes {}@loss times as long.", "1.33", "0.75"),
    ("That is a {}-fold@gain speedup.", "1.8", "1.3"),
    ("It is **{}\u00d7**@loss *slower*.", "1.33", "0.75"),
    ("It is {}x ± 0.02@gain\nfaster.", "1.77", "1.29"),
    ("The queue runs at 1/{}@queue of the speed.", "95", "80"),
    ("A ratio of {}:1@gain.", "1.77", "1.29"),
    ("It takes {}e-5@stream s.", "1.98", "1.48"),
    ("It takes about [{} µs](a.md)@large.", "170", "150"),
    ("It is roughly {}%@gain faster.", "80", "50"),
    ("Change: **-{}%**@gain", "44", "77"),
    ("Change: +{}%@loss", "33", "75"),
    ("Change: \u2212{} µs@gain", "8.7", "1.8"),
    ("From 25 -> {} µs@stream.", "19.77", "15.00"),
    ("The stream is {}x@swapped slower than the graph.", "1.77", "1.29"),
    ("It moves {}@rate TB per second.", "2.88", "2.50"),
    ("It has {}x@rates the bandwidth.", "3.55", "2.00"),
    ("It takes {}%@rates less time.", "72", "28"),
    ("It has {}@nodes nodes.", "4", "3"),
    ("It has {}x@fewer fewer nodes.", "4", "3"),
    ("!!! note\n\n    A stream takes {}@stream µs.", "19.8", "99.9"),
    ("```{{note}}\nA stream takes {}@stream µs.\n```", "19.8", "99.9"),
    ("<details>\n`{}@stream µs`\n</details>", "19.8", "99.9"),
    ("> {}@stream µs", "19.8", "15.0"),
    ("- {}@stream µs", "19.8", "99.9"),
    (table("graph", "{}x@gain, which makes no difference"), "1.77", "1.01"),
    (table("saving", "{}@gain"), "1.77", "8.65"),
]
CELLS = [
    (table("speed-up", "{}x@loss"), "0.75", "1.20"),
    (table("Speedup (higher is better)", "{}@gain"), "1.77", "0.90"),
    (table("speed-up, %", "{}@gain"), "77", "177"),
    (table("speed-up", "{}x@loss slower"), "1.33", "1.20"),
    (table("slowdown ratio", "{}x@loss"), "1.33", "0.60"),
    (table("ratio", "{}@gain"), "1.77", "1.29"),
    (table("% faster", "**{}**@gain"), "77", "44"),
    (table("time saved (µs)", "{}@gain"), "8.7", "1.8"),
    (table("H100", "about {} µs@large"), "170", "90"),
    ("In ms.\n\n" + table("µs", "{}@stream"), "19.77", "14.84"),
    ('=== "H100"\n\n    | a | ms |\n    |-|-|\n    | b | {}@stream |', "0.020", "0.015"),
    ("<TABLE><TR><TH>a<TH>µs<TH>b<TR><TD>over<TD>{}@stream<TD>faster</TABLE>", "19.8", "9.9"),
]
LIMITS = [
    ("It takes more than {}@stream µs.", "19", "20", "0"),
    ("It takes > {} µs@stream.", "15", "20"),
    ("It takes under {} µs@stream.", "25", "19"),
    ("It takes no more than {} µs@stream.", "25", "19"),
    ("It takes at least {} µs@stream.", "19.77", "19.78"),
    ("It is at most {}x@loss slower.", "1.5", "1.3e-1"),
    ("It runs at less than 1/{}@queue of the speed.", "90", "100"),
    (table("µs", "under {}@stream"), "25", "19"),
]


@pytest.mark.parametrize("row", [*FORMS, *CELLS, *LIMITS], ids=lambda row: row[0])
def test_only_the_right_number_matches_and_only_a_cell_follows_it_far(judged, row):
    form, right, *wrong = row
    assert list(judged(form.format(right)).faults()) == []
    for number in wrong:
        bound = judged(form.format(number))
        assert len(list(bound.faults())) == 1
        assert bound.rewritten().decode() == bind(form.format(right if row in CELLS else number))


@pytest.mark.parametrize(
    ("form", "old", "new"),
    [
        ("It takes {} µs@stream.", "18.00", "19.77"),
        ("It takes {} µs@stream.", "17.90", None),
        ("It takes {} µs@stream.", "0.0", "19.8"),
        ("It is {}x@gain faster.", "1.70", "1.77"),
        ("It is {}x@gain faster.", "0.00", "1.77"),
        ("It is {}x@gain slower.", "0.00", None),
        ("Graphs make no difference here: {}x@gain.", "1.01", None),
        ("Graphs make no difference here: {}x@small.", "1.00", None),
        ("Graphs lose here: {}x@small.", "0.99", None),
        ("Graphs win here: {}x@small.", "1.05", "1.02"),
        ("It is {}x@small faster.", "0", "1.02"),
    ],
)
def test_prose_follows_only_a_small_move_on_one_side_of_1(judged, form, old, new):
    bound = judged(form.format(old))
    assert len(list(bound.faults())) == 1
    assert bound.rewritten().decode() == bind(form.format(new or old))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("The graph is faster by 77%@gain.", "77% faster"),
        ("A graph cuts the time by 44%@gain.", "44% less time"),
        ("A graph saves 8.7@gain µs.", "8.7 µs faster"),
        ("Slowdowns:\n\n- 1.33x@loss", "1.33x slower"),
        ("The stream is 1.77x@gain slower than the graph.", "staged_graph/staged_stream"),
        (table("relative time", "0.56x@gain"), "0.56x as long"),
        ("All times are in ms.\n\n" + table("time", "0.020@stream"), "unit ... header"),
        (table("H100", "0.020@stream", row="time, ms"), "unit ... header"),
        ("It takes 0.020@stream to 0.030 ms.", "unit ... after"),
        ("It is 11.12 µs@graph faster.", "two"),
        ("It takes -19.77 µs@stream.", "two"),
        ("It takes 19.77@stream cycles.", "unit"),
        (table("GB/s", "19.77@stream"), "unit"),
        (table("faster / slower", "1.77x@gain"), "faster and slower"),
        ("It is 4x@fewer faster.", "faster"),
        ("It is 0.75x@loss faster.", "0.75x as fast"),
    ],
)
def test_a_form_that_is_not_read_is_told_how_to_be_written_and_is_left(judged, text, advice):
    bound = judged(text)
    (fault,) = bound.faults()
    assert mentions(fault, advice)
    assert bound.rewritten().decode() == bind(text)


def test_the_conclusion_is_about_values_and_details_say_what_a_ratio_means(cli, tmp_path):
    (tmp_path / "a.md").write_text(bind("Turning graphs off makes it 1.77x@gain faster."))
    outcome = cli("verify", H100_RUN, "--article", "a.md", "--details")
    assert (outcome.code, outcome.out.splitlines()[-1]) == (0, "1 value matches the run.")
    assert mentions(outcome.out, "line 1 ... staged_graph ... 1.77x ... staged_stream")
    assert "erified" not in outcome.out


@pytest.mark.parametrize(
    "comment",
    [
        "<!-- TODO check this later {} -->",
        "<!-- {} from the run of Tuesday -->",
        "<!-- bind: ({}) -->",
        "<!--- {} --->",
        "<!\u2014 {} \u2014>",
        "<!\u2212\u2212 {} \u2212\u2212>",
        "<!\u2013 {} \u2192",
        "<! {} >",
        "< !-- {} -->",
        "&lt;!-- {} --&gt;",
        "{{/* {} */}}",
        "{{# {} #}}",
    ],
)
@pytest.mark.parametrize("sentence", ["Or 19.77{} µs.", "<div>\n{}\n</div>", "[^1]: 99{}"])
def test_what_looks_like_a_binding_is_never_passed_over(judged, comment, sentence):
    text = f"11.12@graph µs\n\n{sentence.format(comment.format(BINDINGS['stream']))}"
    assert len(judged(text).unusable) == 1


def test_a_footnote_that_markdown_drops_is_checked(judged):
    assert len(judged("11.12@graph µs[^1]\n\n[^1]: 99µs (@stream)").comments) == 2


def test_other_comments_are_no_bindings(judged):
    text = "11.12@graph µs <!-- TODO: try a graph -->\n\n<!-- Later, say what gated_us means. -->"
    assert list(judged(text).faults()) == []


def test_an_update_lists_what_it_leaves_with_its_new_value(verify, tmp_path):
    text = "The graph is {}%@gain faster.\n\nIt takes 12.0@stream µs.\n"
    outcome = verify(text.format(75), "--update")
    assert (outcome.code, (tmp_path / "a.md").read_text()) == (1, bind(text.format(77)))
    assert mentions(outcome.out, "line 3 ... 12.0 ... 19.8")


def test_a_saved_record_keeps_each_form_and_those_of_earlier_releases(cli, verify, tmp_path):
    true = [form.format(right) for form, right, *_ in [*FORMS, *LIMITS]]
    text = "\n\n".join(each for each in true if "\n" not in each)
    assert verify(text, "--out", "record.json").code == 0
    saved = (tmp_path / "record.json").read_text()
    for change, code in (
        ({}, 0),
        ({"form": "apart", "hedge": "at most", "printed": "80"}, 0),
        ({"printed": "177"}, 1),
        ({"form": "less"}, 1),
        ({"inverse": True}, 1),
        ({"hedge": "less than"}, 1),
    ):
        (tmp_path / "record.json").write_text(saved)
        edit_json(tmp_path / "record.json", lambda r, c=change: r["article_values"][0].update(c))
        assert cli("verify", "record.json").code == code


def test_a_suggested_binding_is_the_way_up_that_the_words_need(verify):
    outcome = verify(
        "11.12@graph µs\n\nOn dag-128-0-ragged phased is 1.33x slower than it.", "--json"
    )
    (unbound,) = json.loads(outcome.out)["unbound_values"]
    assert unbound["candidates"][0] == BINDINGS["loss"]


def test_a_saving_may_be_that_of_the_medians_or_that_of_the_paired_ratio(judged):
    """19.7695 - 11.118 is 8.65, and 19.7695 - 19.7695 / 1.7722 is 8.61."""
    numbers = ["8.5", "8.6", "8.7", "8.8", "8.61", "8.63", "8.65"]
    passing = [each for each in numbers if not list(judged(f"{each} µs@gain faster").faults())]
    assert passing == ["8.6", "8.7", "8.61", "8.65"]
