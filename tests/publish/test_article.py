"""Bound values as writers print them. The study has 1,027.87 µs for QUEUE and 1.2945 for GAIN."""

import json
import re
from decimal import Decimal

import pytest
from helpers import H100_RUN, edit_json, flat, mentions, recorded_copy, study_record
from hypothesis import given
from hypothesis import strategies as st

from bench.publish.article.numerals import Conventions, Numeral

QUEUE = "<!-- dag-128-0-ragged dag_graph host_single_us -->"
SMALL = "<!-- dag-128-0-ragged separate_graph host_single_us -->"
GAIN = "<!-- row-1-128-balanced staged_stream/staged_graph host_single_us -->"


@pytest.fixture
def check(cli, tmp_path):
    def verify(text, *options, run=None):
        (tmp_path / "a.md").write_bytes(text.encode())
        return cli("verify", run or study_record(tmp_path), "--article", "a.md", *options)

    return verify


# Each with the number that is right in the study, and the one that is right in H100_RUN.
FORMS = [
    (f"takes {{}}{QUEUE} µs", "1,027.87", "957.57"),
    (f"takes {{}} \N{GREEK SMALL LETTER MU}s {QUEUE}.", "1027.9", "957.6"),
    (f"dauert {{}}{QUEUE} µs", "1 027,87", "957,57"),
    (f"{{}}{QUEUE}", "1\u202f027,87", "957,57"),
    (f"{{}}{QUEUE}", "1.027,87", "957,57"),
    (f"{{}}{QUEUE}", "1'027.87", "957.57"),
    (f"{{}}&nbsp;&micro;s{QUEUE}", "1&nbsp;028", "958"),
    (f"on the H100 {{}}{QUEUE} us", "1,028", "958"),
    (f"{{}} ms{QUEUE}", "1.03", "0.96"),
    (f"{{}}{QUEUE} milliseconds", "1.028", "0.958"),
    (f"{{}}{QUEUE}\nms", "1.03", "0.96"),
    (f"> **{{}} ms**\n> {QUEUE}", "1.03", "0.96"),
    (f"**{{}}**{QUEUE} ms", "1.03", "0.96"),
    (f"_{{}}{QUEUE}_ ms", "1.03", "0.96"),
    (f"(`{{}}ms`){QUEUE}", "1.03", "0.96"),
    (f"<b>{{}}</b>{QUEUE} ns", "1,027,870", "957,569"),
    (f"${{}}\\,\\mu s${QUEUE}", "1027.87", "957.57"),
    (f"{{}}{QUEUE} ms, from 1 to 2 GHz", "1.03", "0.96"),
    (f"| case | time (ms) |\n|---|--:|\n| a \\| b | {{}}{QUEUE} |", "1.03", "0.96"),
    (f"ms | µs\n---|---\n7 | {{}}{QUEUE}", "1,027.87", "957.57"),
    (f"| case | t/ms |\n|-|-|\n| a | {{}}{QUEUE} |", "1.03", "0.96"),
    (f"| case | H100 ms |\n|-|-|\n| a | {{}}{QUEUE} |", "1.03", "0.96"),
    (f"| case | 4 MiB, RTX 4090 µs |\n|-|-|\n| a | {{}}{QUEUE} |", "1,027.87", "957.57"),
    (f"| case | 500 ns kernels (ms) |\n|-|-|\n| a | {{}}{QUEUE} |", "1.03", "0.96"),
    (f"{{}}{QUEUE}\N{EN SPACE}ms", "1.03", "0.96"),
    (f"{{}}{QUEUE}&#x202F;[ms](units.md)", "1.03", "0.96"),
    (f"| GPU(s) | kernel(s) time |\n|-|-|\n| a | {{}}{QUEUE} |", "1,027.87", "957.57"),
    (f"| case | speed-up (95 % CI) |\n|-|-|\n| a | {{}}{GAIN} |", "1.29", "1.77"),
    (f"<table><tr><th>µs<th>ms\n<tr><td>7</td><td>{{}}{QUEUE}</td></table>", "1.03", "0.96"),
    (f"{{}}{QUEUE} ± 0.01 ms", "1.03", "0.96"),
    (f"{{}} ± 0.01 ms{QUEUE}", "1.03", "0.96"),
    (f"{{}} ms ± 0.01 ms{QUEUE}", "1.03", "0.96"),
    (f"{{}}{QUEUE} (ms)", "1.03", "0.96"),
    (f"{{}}{QUEUE}[^1]&#160;<i>Millisekunden</i>", "1.03", "0.96"),
    (f"${{}}${QUEUE} $\\mathrm{{{{ms}}}}$", "1.03", "0.96"),
    (f"${{}}${QUEUE}", "1{,}027.87", "957.57"),
    (f"需要{{}}ms{QUEUE}左右", "1.03", "0.96"),
    (f"[{{}} ms](https://example.org/run-12){QUEUE}", "1.03", "0.96"),
    (f"{{}} ms[3]<sup>2</sup>{QUEUE}", "1.03", "0.96"),
    (f"{{}}x[^1]{GAIN}", "1.29", "1.77"),
    (f"{{}}e3{QUEUE} µs", "1.03", "0.96"),
    (f"a `span\nacross` lines {{}}x{GAIN} `faster`", "1.29", "1.77"),
    (f"{{}}{GAIN}\N{MULTIPLICATION SIGN}", "1,29", "1,77"),
    (f"{{}}%{GAIN} of the speed", "129", "177"),
    ("{}x<!-- row-1-128-balanced staged_graph/staged_stream host_single_us -->", "0.77", "0.56"),
    ("{}x<!-- dag-128-0-ragged dag_graph/separate_graph host_single_us -->", "66.9", "62.6"),
    ("{}<!--row-1-128-balanced staged_graph host_single_us p10-->", "11.3", "11.0"),
    ("{}<!-- row-4096-4096-balanced staged bandwidth --> GB/s", "825", "812"),
    ("{} TB/s<!-- dag-2048-0-ragged separate_graph bandwidth -->", "1.22", "1.29"),
]


@pytest.mark.slow_except("takes.*")
@pytest.mark.parametrize(("form", "old", "new"), FORMS)
def test_a_value_is_checked_and_rewritten_in_its_format(check, tmp_path, form, old, new):
    assert check(form.format(old)).code == 0
    assert check(form.format(old[:-1] + str((int(old[-1]) + 1) % 10))).code == 1
    (tmp_path / "h100.json").write_bytes((H100_RUN / "summary.json").read_bytes())
    # Prose keeps a value that has moved far, so that one is filled into a placeholder.
    is_far = "staged_stream" in form and "|" not in form
    stale = re.sub("[1-9]", "0", old) if is_far else old
    assert check(form.format(stale), "--update", run="h100.json").code == 0
    assert (tmp_path / "a.md").read_bytes() == form.format(new).encode()


@pytest.mark.parametrize("number", ["0.00", "1,027.87"])
def test_a_unit_after_a_number_in_a_header_is_not_passed_over(check, tmp_path, number):
    article = f"| case | RTX 4090 ms |\n|-|-|\n| a | {number}{QUEUE} |"
    outcome = check(article, "--update")
    assert (outcome.code, mentions(outcome.out, "line 3 ... ms ... parentheses")) == (1, True)
    assert (tmp_path / "a.md").read_text() == article


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_mismatch_gives_line_printed_and_right_value(check, tmp_path, end):
    lines = ["\ufeff# Größe  ", "", "```", f"7{QUEUE}", "```", "", f"It is **1.05 ms**{QUEUE}.\t"]
    outcome = check(end.join(lines))
    assert outcome.code == 1
    assert mentions(outcome.out, "a.md ... line 7 ... 1.05 ms ... 1.03 ms")
    assert mentions(flat(outcome.out), "examples ... line 4")
    (tmp_path / "a.md").chmod(0o640)
    assert check(end.join(lines), "--update").code == 0
    assert (tmp_path / "a.md").read_bytes() == end.join(lines).replace("1.05", "1.03").encode()
    assert (tmp_path / "a.md").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1<!-- dag-128-0-raged dag_graph host_single_us -->", "'dag-128-0-ragged'"),
        ("1<!-- dag-128-0-ragged dag host_single_us -->", "'dag_graph'"),
        ("1<!-- dag-128-0-ragged dag_graph host_single -->", "'host_single_us'"),
        ("1<!-- dag-128-0-ragged dag_graph gated_us -->", "no gated_us"),
        ("1<!-- dag-128-0-ragged dag_graph -->", "<!-- [RUN:]CASE"),
        ("1<!-- dag-128-0-ragged dag_graph host_single_us mean -->", "statistic ... 'mean'"),
        ("1<!-- dag-128-0-ragged dag_graph/phased_graph host_single_us p10 -->", "paired ... p10"),
        ("1<!-- ../x:dag-128-0-ragged dag_graph host_single_us -->", "no run ... '../x'"),
        ("1<!\u2013 dag-128-0-ragged dag_graph host_single_us \u2013>", "hyphens"),
        ("1<!-- dag-128-0-ragged dag_graph host_single_us", "hyphens"),
        (f"about a millisecond{QUEUE}", "no number"),
        (f"1,027,87{QUEUE}", "no number"),
        (f"1,027.87x{QUEUE}", "1,027.87x ... time"),
        (f"1027.87{QUEUE} minutes", "1027.87 ... unit"),
        (f"it is -1.03{QUEUE} ms", "staged_stream/staged_graph"),
        ("1<-- dag-128-0-ragged dag_graph host_single_us -->", "hyphens"),
        (f"1.03{QUEUE} thousandths of a second", "ambiguous ... unit"),
        (f"1.03{QUEUE}", "ambiguous ... unit"),
        (f"about 29%{GAIN}", "29% faster"),
        (f"in run 2 999.00{QUEUE} µs", "ambiguous ... 999.00"),
        (f"1.028 µs{QUEUE}", "ambiguous"),
        (f"1,028 ms{QUEUE}", "ambiguous"),
        ("batch 32 873.57<!-- dag-128-0-balanced dag_graph host_single_us -->", "ambiguous"),
    ],
)
def test_an_unusable_binding_fails_and_stops_an_update(check, tmp_path, text, message):
    article = f"99.99{SMALL}\n\n{text}"
    outcome = check(article, "--update")
    assert outcome.code == 1
    assert mentions(outcome.out, f"line 3 ... {message}")
    assert (tmp_path / "a.md").read_text() == article


def test_a_value_is_not_taken_from_a_heading_or_from_code(check):
    assert mentions(check(f"## Step 3\n{QUEUE} takes long").out, "line 2 ... no number")
    assert mentions(flat(check(f"15.37{SMALL}\n`999{QUEUE}`").out), "examples ... line 2")


def test_a_zero_says_nothing_and_is_filled_in(check, tmp_path):
    assert check(f"0{QUEUE} s").code == 1
    check(f"0.00{QUEUE}", "--update")
    assert (tmp_path / "a.md").read_text() == f"1027.87{QUEUE}"


def test_other_values_decide_which_mark_is_the_point(check):
    assert check(f"15,37{SMALL} und 1,028 ms{QUEUE} oder 1.028 µs{QUEUE}").code == 0
    assert check(f"1,027.87{QUEUE}, 1 027,87{QUEUE}, 1,028{QUEUE}").code == 0


def test_an_update_groups_as_the_article_does_and_never_prints_zero(check, tmp_path):
    text = f"{{}}{QUEUE}\n\n1 027,87{QUEUE}\n\n{{}} ms{SMALL}"
    check(text.format("973,57", "0"), "--update")
    assert (tmp_path / "a.md").read_text() == text.format("1 027,87", "0,02")


@given(
    st.floats(1e-3, 1e9), st.sampled_from(["1,027.87", "1 027,87", "1.027,8", "12.3", "1,000,000"])
)
def test_what_is_written_reads_back(value, like):
    usual = Conventions.of([like])
    written = Numeral.read(like).spell(value, usual)
    assert Numeral.read(written, usual.point).shows(value)
    assert Numeral.read(written, usual.point).value > Decimal(0)


@pytest.mark.parametrize("text", ["", "It takes 1,027.87 µs. <!-- TODO: more -->", f"`1{QUEUE}`"])
def test_an_article_with_nothing_checked_fails(check, text):
    outcome = check(text)
    assert (outcome.code, mentions(outcome.out, "nothing ... a.md")) == (1, True)


def test_unbound_values_are_listed_with_what_they_could_be(check):
    text = (
        f"15.37{SMALL} µs <!-- note: 3 ms -->\n\n`staged` gains 1.29x, and 777 ms is nothing.\n"
        "A 64 x 128 [case](https://example.org/5ms) in 2026.\n\n"
        "| case | µs |\n|-|-|\n| row-1 | 22.61 |"
    )
    outcome = check(text, "--json")
    record = json.loads(outcome.out)
    assert outcome.code == 0
    assert [
        (each["line"], each["printed"], each["candidates"][:1]) for each in record["unbound_values"]
    ] == [
        (3, "1.29x", [GAIN[5:-4]]),
        (3, "777 ms", []),
        (8, "22.61 µs", ["row-4096-128-balanced fused_graph host_single_us"]),
    ]
    assert record["sources"] == [{"url": "https://example.org/5ms", "accessed": None}]
    assert record["article_values"] == [
        {"case": "dag-128-0-ragged", "variant": "separate_graph", "metric": "host_single_us"}
        | {"median": 15.37, "printed": "15.37", "unit": "µs", "line": 1}
    ]


def test_a_cited_run_is_verified_too(check, tmp_path):
    run, cited = recorded_copy(tmp_path, "reference"), recorded_copy(tmp_path)
    text = f"1.77x{GAIN.replace('row', 'h100:row')} 9.99x{GAIN}"
    (cited / "samples/row-1-128-balanced.csv").write_text("")
    outcome = check(text, "--update", run=run)
    assert mentions(outcome.out, "row-1-128-balanced.csv ... changed")
    assert (tmp_path / "a.md").read_text() == text


def test_an_emulated_run_has_node_counts_and_no_timings(cli, check):
    cli("run", "--device", "cpu", "--case", "row-1-128-balanced", "--out", "run")
    assert check("4<!-- row-1-128-balanced staged graph_nodes --> nodes", run="run").code == 0
    assert mentions(check(f"1.29x{GAIN}", run="run").out, "line 1 ... emulated")


def test_a_saved_record_carries_its_values(cli, check, tmp_path):
    check(f"1.03 ms{QUEUE} and 1.29x{GAIN}", "--out", "record.json")
    assert cli("verify", "record.json").code == 0
    edit_json(tmp_path / "record.json", lambda r: r["article_values"][1].update(printed="1.30"))
    assert mentions(cli("verify", "record.json").out, "1.30x ... 1.29x")


def test_bad_usage_loses_nothing(cli, check, tmp_path):
    assert check(f"1.29x{GAIN}", "--out", "a.md").code == 2
    assert (tmp_path / "a.md").read_text() == f"1.29x{GAIN}"
    assert "--article" in cli("verify", "study-record.json", "--update").err
    for data, message in ((GAIN.encode("utf-16"), "UTF-8"), (b" " * 5_000_000, "4 MiB")):
        (tmp_path / "a.md").write_bytes(data)
        outcome = cli("verify", "study-record.json", "--article", "a.md")
        assert (outcome.code, message in outcome.err) == (2, True)
