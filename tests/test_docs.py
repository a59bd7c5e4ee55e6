"""No figure or picture in the README and the manual can go stale."""

import json
import re
from statistics import geometric_mean

import pytest
from gpu_pass.check_record import with_checks_table
from helpers import ROOT, flat

from bench.paths import RESULTS
from bench.publish.cases.case_view import CaseView
from bench.records.provenance import read_provenance
from bench.records.saved_run import SavedRun, published_folders

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RESULTS_PAGE = "docs/results.md"
STUDY, WIDE, REFERENCE = (
    SavedRun(RESULTS / name).summary for name in ("h100", "h100-wide", "reference")
)


def views(summary, family):
    return [
        view for case in summary.timing_cases if (view := CaseView(summary, case)).family == family
    ]


def passages(page):
    """Its paragraphs and the rows of its tables."""
    text = re.sub("<!--.*?-->", "", (ROOT / page).read_text())
    return list(map(flat, re.split(r"\n\n|\n(?=\|)", text)))


def assert_states(page, names, *numbers):
    """One passage must have all the names and all the numbers, in whatever words."""
    about = [each for each in passages(page) if all(name in each for name in names)]
    stated = [re.findall(r"\d+(?:[.,]\d+)*[%x]?", each) for each in about]
    assert any(set(map(str, numbers)) <= set(each) for each in stated), (numbers, about)


@pytest.mark.slow_except("README.md|results.md|study.md")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_bound_values_and_pictures_hold(cli, page):
    # gpu-record updates the pages against this run, so every other run must be named in a binding.
    record = json.loads(cli("verify", RESULTS / "reference", "--article", page, "--json").out)
    faults = [fault for check in record["checks"] for fault in check["faults"]]
    has_figures = page.name in ("README.md", "results.md", "study.md") or record["article_values"]
    assert [fault for fault in faults if has_figures or "Nothing in" not in fault] == []
    if re.search(r"!\[.*\]\((\.\./)?figures/", page.read_text()):
        assert record["figure_output_hashes_verified"]


def test_the_readme_says_how_the_checks_on_a_gpu_ended():
    readme = (ROOT / "README.md").read_text()
    assert "| tests, on `h100` |" in readme
    assert with_checks_table(readme) == readme


def test_the_example_of_binding_holds(cli, tmp_path):
    page = (ROOT / "docs/publishing.md").read_text()
    example = re.search("```markdown\n(.*?)```", page, re.DOTALL)
    (tmp_path / "a.md").write_text(example[1])
    assert "3 values match" in flat(cli("verify", "results/reference", "--article", "a.md").out)


@pytest.mark.slow
def test_the_example_of_a_workload_runs_as_printed(cli, tmp_path):
    page = (ROOT / "docs/your-kernels.md").read_text()
    for text, name in re.findall(r"(?s)```\w+\n((?://|#) (\w+\.\w+)\n.*?)```", page):
        (tmp_path / name).write_text(text)
    outcome = cli("run", "--case", "mlp.py:norm_scale", "--device", "cpu", "--out", "run")
    assert outcome.code == 0, outcome.err
    passed = SavedRun(tmp_path / "run").summary.cases["norm_scale"].passed
    assert set(passed) == {"separate", "separate_pdl", "fused", "copy", "empty"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("run", published_folders(), ids=lambda run: run.name)
def test_published_runs_verify_and_stay_small(cli, run):
    committed = ROOT / "figures" / run.name
    figures = [] if run.name.endswith("-wide") else ["--figures", committed]
    assert cli("verify", run, *figures).code == 0
    assert sum(path.stat().st_size for path in run.rglob("*.*")) < 5e6


@pytest.mark.slow
def test_figures_alone_redraws_the_committed_set(cli, tmp_path):
    assert cli("figures").code == 0
    index = "figures/README.md"
    assert (tmp_path / index).read_bytes() == (ROOT / index).read_bytes()
    for folder in (tmp_path / "figures").glob("*/"):
        fresh, committed = read_provenance(folder), read_provenance(ROOT / "figures" / folder.name)
        # The bytes follow the installed Matplotlib, so only the rest can be compared anywhere.
        assert [(each.name, each.title, each.inputs) for each in fresh.figures] == [
            (each.name, each.title, each.inputs) for each in committed.figures
        ]


def test_the_claims_on_fusion():
    study, wide = views(STUDY, "row"), views(WIDE, "row")
    behind = max(
        1 / view.speed_up("tuned", over=peer).median - 1
        for view in study + wide
        for peer in {"cudnn", "torch", "triton"} & set(view.timings.variants)
    )
    assert_states(RESULTS_PAGE, ["`tuned`", "Triton"], f"{behind:.1%}", len(study + wide))
    assert behind <= 0.02
    assert_states("README.md", ["cuDNN", "Triton"], "2%", len(study + wide))
    mean = geometric_mean(view.speed_up("tuned", over="fused").median for view in study)
    assert_states(RESULTS_PAGE, ["`tuned`", "`fused`"], f"{mean:.2f}x")

    def misses_copy(view):
        tuned, copy = view.device_us("tuned"), view.device_us("copy")
        return tuned > max(1.1 * copy, copy + 0.5)

    missed = {view.name for view in study + wide if misses_copy(view)}
    assert set(re.findall(r"`(row-[\w-]+)` †", (ROOT / RESULTS_PAGE).read_text())) == missed
    assert_states(RESULTS_PAGE, ["`tuned`", "`copy`"], len(missed), "10%", 0.5)
    assert round(max(view.device_us("tuned") / view.device_us("copy") for view in wide)) == 2


def test_the_claims_on_scheduling():
    cases = views(STUDY, "dag")
    gains = [view.speed_up("dataflow", over="pipelined_pdl").median for view in cases]
    ends = (f"{end(gains):.2f}x" for end in (min, max))
    assert_states(RESULTS_PAGE, ["`dataflow`", "`pipelined_pdl`"], *ends)
    lost = {view.name for view in cases if view.speed_up("dataflow", over="rowwise").median < 1}
    assert lost == {view.name for view in cases if view.name.endswith("-balanced")}


def test_the_claims_against_the_study():
    errors, gaps = [], []
    for case, theirs in REFERENCE.timing_cases.items():
        ours = STUDY.timing_cases[case]
        for variant in theirs.variants:
            times = [
                each.median(f"{variant}_graph", "event_interval_us") for each in (ours, theirs)
            ]
            errors.append(abs(times[0] / times[1] - 1))
            pair = f"{variant}_stream/{variant}_graph"
            gains = [each.paired_completion_ratios[pair].median for each in (ours, theirs)]
            gaps.append(gains[0] - gains[1])
            assert STUDY.graph_nodes[case][variant] == REFERENCE.graph_nodes[case][variant]
    widest, far = f"{max(gaps):.2f}", sum(abs(gap) > 0.1 for gap in gaps)
    within = f"{int(100 * max(errors)) + 1}%"
    assert_states(RESULTS_PAGE, ["`event_interval_us`"], len(errors), within, widest, far)
    assert_states("README.md", ["`results/reference`"], "10%", widest)
    assert max(errors) <= 0.1
