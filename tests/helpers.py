import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.special import softmax

from bench.contract.registry import families, named_case, select_variants
from bench.families.softmax.cases import Case
from bench.measure.case_run import run_case
from bench.paths import RESULTS
from bench.records.summary import Settings

ROOT = Path(__file__).parents[1]
# A real run that never changes, so that a new record in results/ outdates no test.
H100_RUN = ROOT / "tests/format-1/h100"
H100 = SimpleNamespace(sms=132, l2_bytes=50 * 2**20, architecture=90, blocks_per_sm=lambda _: 6)
BY_NAME = {
    variant.name: variant
    for name in ("row", "dag", "chain")
    for variant in families()[name].variants
}


def packed(*lengths, input=None, dtype="fp32"):
    return Case("packed", "dag", len(lengths), lengths, dtype, input)


def matrix(rows, cols, input=None, dtype="fp32"):
    return Case("matrix", "row", rows, cols, dtype, input)


def run(case, device, *variants, **settings):
    case = named_case(case) if isinstance(case, str) else case
    chosen = Settings(**{"rounds": 1, "batch": 1} | settings)
    return run_case(case, select_variants(case, variants, chosen.peers), device, chosen)


def kept_arrays(result):
    return dict(np.load(io.BytesIO(result.files[f"arrays/{result.name}.npz"])))


def scipy_softmax(values, lengths):
    rows = np.split(values.ravel().astype(np.float64), np.cumsum(lengths)[:-1])
    return np.concatenate([softmax(row) for row in rows])


def assert_manifest_matches(folder):
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    assert json.loads(files.pop("manifest.json").read_text()) == {
        name: hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in files.items()
        if path.is_file()
    }


def recorded_copy(folder, name=None):
    run = RESULTS / name if name else H100_RUN
    return shutil.copytree(run, folder / run.name)


def checkout_copy(folder):
    """With the published runs alone, whatever else lies in results/ and figures/."""
    names = (RESULTS / "gpus.txt").read_text().split()
    patterns = [
        "bench",
        "cases",
        "docs",
        "examples",
        "kernels",
        "scripts",
        "tests",
        "*.md",
        "*.toml",
    ]
    patterns += [".gitignore", "results/gpus.txt", "figures/README.md"]
    patterns += [
        f"{home}/{name}*" for home in ("results", "figures") for name in (*names, "reference")
    ]
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        place = folder / path.relative_to(ROOT)
        place.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, place)
    return folder


def script(checkout, name, *arguments, cwd=None, variables=None):
    """Runs one of a checkout's scripts or, with no name, its `python -m bench`."""
    program = [checkout / "scripts" / name] if name else ["-m", "bench"]
    return subprocess.run(
        [sys.executable, *program, *arguments],
        cwd=cwd or checkout,
        env=os.environ | (variables or {}),
        capture_output=True,
        text=True,
    )


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
    return path


def reseal(run):
    """Makes the manifest vouch for edited files, so that only recomputing can find the edit."""
    listed = json.loads((run / "manifest.json").read_text())
    hashes = {name: hashlib.sha256((run / name).read_bytes()).hexdigest() for name in listed}
    (run / "manifest.json").write_text(json.dumps(hashes))


def cut_down(run, *kept):
    """Leaves only these cases in a copy of the study's run, which is then quick to read."""
    files = [run / "summary.json", run / "manifest.json"]
    summary, manifest = (json.loads(file.read_text()) for file in files)
    counts = summary["saved_validation"]
    for case in set(summary["cases"]) - set(kept):
        for part in (summary["cases"], summary["settings"]["cases"], summary["graph_nodes"]):
            del part[case]
        counts["timing_records"] -= summary["timing_cases"].pop(case)["samples"]
        for name in [name for name in manifest if f"/{case}" in name]:
            del manifest[name]
            (run / name).unlink()
    summary["traces"] = [trace for trace in summary["traces"] if trace["case"] in kept]
    counts["trace_checks"] = len(summary["traces"])
    for file, content in zip(files, (summary, manifest), strict=True):
        file.write_text(json.dumps(content))
    reseal(run)
    return run


def study_record(folder):
    """The study's own keys alone, in a file of another name."""
    reference = json.loads((RESULTS / "reference/summary.json").read_text())
    ours = ("format_version", "origin", "emulated", "environment", "settings")
    record = {key: value for key, value in reference.items() if key not in ours}
    for timings in record["timing_cases"].values():
        timings.pop("rounds", None)
    (folder / "study-record.json").write_text(json.dumps(record))
    return folder / "study-record.json"


def flat(text):
    """Undoes the terminal's wrapping."""
    return " ".join(text.split())


def mentions(text, facts):
    """Whether one line of the text gives the facts, in their order and as whole words.

    The facts are values, names and the word for a cause, as in "row 1 ... column 3 ... nan". Any
    wording may stand at the dots and around the facts, so that a message can be rewritten.
    """
    patterns = (
        rf"(?<!\w)(?<!\d[.,]){re.escape(each)}(?!\w|[.,]\d)" for each in facts.split(" ... ")
    )
    return bool(re.search(".*".join(patterns), text, re.IGNORECASE))
