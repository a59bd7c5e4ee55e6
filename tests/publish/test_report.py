import base64
import html
import json
import os
import re
import shutil
import subprocess

import pytest
from helpers import H100_RUN, edit_json, mentions, recorded_copy, study_record
from programs import export, loop

from bench.formatting import judged
from bench.paths import RESULTS
from bench.publish.document import Words, table
from bench.publish.render.html import to_html
from bench.publish.report.tables import StackedTables
from bench.records.summary import Ratio, read_summary

MARKUP = '"></td><script>alert(1)</script><img src=//example.org>'


def tables_of(page):
    return [
        [
            [re.sub("<.*?>", "", cell) for cell in re.findall("<t[dh][ >].*?</t[dh]>", row)]
            for row in re.findall("<tr>.*", each)
        ]
        for each in re.findall("(?s)<table>.*?</table>", page)
    ]


def test_stacked_tables_keep_every_cell_under_its_own_header():
    name = Words("name")
    tables = StackedTables("case")
    tables.add("one", "old", table([name, "a", "d"], [["x", "1", "2"], ["z", "3", "4"]]))
    tables.add("one", "old", table([name, "c"], [["x", "11"]]))
    tables.add("one", "new", table([name, "a", "b"], [["y", "5", "6"], ["x", "7", "8"]]))
    joined, apart = tables
    assert [joined.columns, *joined.rows] == [
        ["case", "name", "run", "a", "b", "d"],
        ["one", "x", "old", "1", "-", "2"],
        ["one", "x", "new", "7", "8", "-"],
        ["one", "z", "old", "3", "-", "4"],
        ["one", "y", "new", "5", "6", "-"],
    ]
    assert apart.rows == [["one", "x", "old", "11"]]


@pytest.mark.slow
def test_one_page_holds_several_runs_and_loads_nothing(cli, tmp_path):
    assert cli("report", study_record(tmp_path), H100_RUN).code == 0
    page = (tmp_path / "report.html").read_text()
    sections = re.findall(r"<h2[^>]*>([^<]*)", page)
    assert sections == ["Findings", "Figures", "Tables", "Environment", "Checks"]
    assert page.count("<table") <= 15
    headlines, *others = tables_of(page)
    study, ours = (row[1:6] for row in headlines if row[0] == "dag-128-0-ragged")
    assert (study[1], ours) == ("separate", ["h100", "dataflow", "4.52", "rowwise", "1.39x faster"])
    (header, *rows), *_ = (each for each in others if "speed-up vs separate" in each[0])
    key = ["dag-128-0-ragged", "separate"]
    both = [dict(zip(header, row, strict=True)) for row in rows if row[:2] == key]
    study_timings = read_summary(RESULTS / "reference").timing_cases[key[0]]
    assert [(row["graph µs"], row["GPU µs"]) for row in both] == [
        (f"{study_timings.median('separate_graph', 'host_single_us'):.2f}", "-"),
        ("15.30", "10.01"),
    ]
    assert mentions(page, "rowwise ... no scheduler")
    assert mentions(page, "slower ... 16 ... 72")
    assert mentions(page, "timelines ... summary ... traces")
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    assert len(pictures) == page.count(" src=") == 10 + 4
    assert all(base64.b64decode(each).startswith(b"<?xml") for each in pictures)
    assert set(re.findall(r'href="(.)', page)) == {"#"}
    assert str(tmp_path) not in page


def test_a_table_has_the_familys_order_whatever_the_summarys(cli):
    shown = cli("show", RESULTS / "reference").out
    assert re.findall(r"(?m)^(staged|fused|cudnn)  ", shown) == 6 * ["staged", "fused", "cudnn"]


def test_names_stay_text(cli, tmp_path):
    cli("run", "--device", "cpu", "--case", "row-2-8-balanced", "--out", "run")

    def change(summary):
        summary["run_id"] = summary["environment"]["driver"] = MARKUP
        summary["environment"]["versions"][MARKUP] = MARKUP
        summary["cases"]["row-2-8-balanced"]["skipped"]["cudnn"] = MARKUP

    shutil.copy(tmp_path / "run/summary.json", tmp_path / "<i>.json")
    assert cli("report", edit_json(tmp_path / "<i>.json", change), "--out", "new/r.html").code == 0
    page = (tmp_path / "new/r.html").read_text()
    assert (page.count("<script"), page.count("<img"), page.count("<i>")) == (1, 0, 0)
    assert html.unescape(page).count(MARKUP) == 5
    assert mentions(page, "emulated ... CPU")


def test_a_run_that_fails_verification_is_marked_first(cli, tmp_path):
    run = recorded_copy(tmp_path)
    (run / "traces/dag-128-0-ragged/dag_graph_2_trace.csv").unlink()
    outcome = cli("report", run)
    page = (tmp_path / "report.html").read_text()
    assert (outcome.code, mentions(outcome.err, "dag_graph_2_trace.csv ... missing")) == (1, True)
    assert page.index('<p class="fault">') < page.index("<table")
    assert str(tmp_path) not in page


@pytest.mark.slow
def test_a_report_and_an_explanation_do_not_replace_each_other(cli, tmp_path):
    profile = export(tmp_path / "profile.sqlite", loop([("k", 2000)], 10))
    cli("run", "--device", "cpu", "--case", "row-2-8-balanced", "--out", "run")
    writers = {
        "report.html": ("report", "run", "--out"),
        "one.html": ("explain", profile, "--html"),
        "two.html": ("explain", profile, profile, "--html"),
    }
    for name, command in writers.items():
        assert (cli(*command, name).code, cli(*command, name).code) == (0, 0)
        before = (tmp_path / name).read_bytes()
        for other in (each for each in writers.values() if each[0] != command[0]):
            refusal = cli(*other, name)
            assert (refusal.code, mentions(refusal.err, f"{name} ... {other[0]}")) == (2, True)
        assert (tmp_path / name).read_bytes() == before


CLICKS = """<script>
const orders = [];
for (const column of [0, 1, 1, 2]) {
  document.querySelectorAll("th button")[column].click();
  const rows = [...document.querySelectorAll("tbody tr")];
  orders.push(rows.map((row) => row.cells[column].textContent));
}
document.title = JSON.stringify(orders);
</script></body>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_tables_sort_in_a_browser(tmp_path):
    rows = [
        ["row-32", "1,027", "2 ms"],
        ["row-4", "-", "30 µs"],
        ["dag", "9.50x faster", "1 s"],
        ["row-100", judged(Ratio(0.02, 0.02, 0.02, verdict="slower")), "900 ns"],
    ]
    page = to_html("title", [table([Words("case"), "figure", "time"], rows)]).decode()
    (tmp_path / "page.html").write_text(page.replace("</body>", CLICKS))
    command = ["chromium", "--headless", "--disable-gpu", "--disable-background-networking"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    done = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, timeout=120
    )
    assert json.loads(re.search("<title>(.*)</title>", done.stdout.decode())[1]) == [
        ["dag", "row-4", "row-32", "row-100"],
        ["50x slower", "9.50x faster", "1,027", "-"],
        ["1,027", "9.50x faster", "50x slower", "-"],
        ["900 ns", "30 µs", "2 ms", "1 s"],
    ]
