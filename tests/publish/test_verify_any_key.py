"""Deletes, adds and changes the keys of every kind of stored run, one at a time."""

import hashlib
import json
import random
import re
import shutil

import pytest
from helpers import ROOT
from standin import Script

from bench.errors import UsageError
from bench.publish.verify.audit import verify_evidence
from bench.records.saved_run import SavedRun

WORKLOAD = f"{ROOT}/tests/families/workloads/mlp.py:norm_scale"
MADE = {
    "sweep": ("--case", WORKLOAD, "--axis", "n=300,600", "--batch", 2),
    "loop": ("--case", "loop-8-2", "--batch", 2),
    "cold": ("--case", "row-2-8-balanced", "--cold"),
}
STORED = ["format-1/softmax", "format-1/chain", "format-1/user", "format-2/decode"]
# The figures that a reader quotes. The raw files imply all of them, so no edit may pass.
IMPLIED = re.compile(
    r"graph_nodes|chain_fits|sweeps/0/(points|crossovers)|cases/[^/]+/baseline"
    r"|timing_cases/[^/]+/(samples|rounds|timing_variants|\w+_ratios|control|life)"
)
# Any key of these tables must be there, and no other, although the values have no raw file.
PER_VARIANT = re.compile(r"(\w*cases)/[^/]+/(passed|resources|batches|setup|unrolled)/[^/]+")
TRIES = 400


def edits(document, path=()):
    for key in list(document) if isinstance(document, dict) else range(len(document)):
        value, place = document[key], (*path, key)
        yield place, "add"
        # An older run may lack a key, which then reads as empty.
        if value:
            yield place, "delete"
        if isinstance(value, dict | list):
            yield from edits(value, place)
        elif value is not None:
            yield place, "change"


def edited(text, place, how):
    whole = parent = json.loads(text)
    *parents, key = place
    for each in parents:
        parent = parent[each]
    value = parent[key]
    if how == "delete":
        del parent[key]
    elif how == "change":
        parent[key] = not value if isinstance(value, bool) else value + type(value)(1)
    elif isinstance(parent, list):
        parent.append(value)
    else:
        parent[f"other{key}"] = value
    return json.dumps(whole).encode()


def is_verified(run, summary):
    """The manifest is made to vouch for the summary."""
    (run / "summary.json").write_bytes(summary)
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["summary.json"] = hashlib.sha256(summary).hexdigest()
    (run / "manifest.json").write_text(json.dumps(manifest))
    try:
        return verify_evidence(SavedRun(run)).passed
    except UsageError:
        return False


def must_fail(place, how):
    path = "/".join(map(str, place))
    is_unknown_key = how == "add" and len(place) == (1 if "cases" not in place[0] else 3)
    return (
        is_unknown_key or IMPLIED.match(path) or (how != "change" and PER_VARIANT.fullmatch(path))
    )


@pytest.mark.slow_except("format-1/user")
@pytest.mark.parametrize("kind", [*STORED, *MADE])
def test_no_edit_crashes_and_none_of_what_the_evidence_implies_passes(kind, request, tmp_path):
    run = tmp_path / "run"
    if kind in MADE:
        request.getfixturevalue("shared_run")(Script(noise=0.01), *MADE[kind], "--rounds", 6)
    else:
        shutil.copytree(ROOT / "tests" / kind, run)
    text = (run / "summary.json").read_bytes()
    assert is_verified(run, text)
    possible = list(edits(json.loads(text)))
    tried = random.Random(kind).sample(possible, min(TRIES, len(possible)))
    passing = [each for each in tried if is_verified(run, edited(text, *each))]
    assert [each for each in passing if must_fail(*each)] == []
    assert sum(bool(must_fail(*each)) for each in tried) > len(tried) / 3
