"""Runs that earlier releases wrote must open, whole. Never write these fixtures again.

The times in format-1/h100 were measured. All others are the stand-in driver's.
"""

import json

import pytest
from helpers import ROOT

STORED = [
    f"format-1/{name}"
    for name in ("softmax", "chain", "chain-variants", "user", "counters", "h100")
]
STORED += ["format-2/workload", "format-2/decode"]


def assert_holds(read, stored):
    if isinstance(stored, dict):
        for key, value in stored.items():
            # A mode's `iterations` is retired. It was always 1, so nothing is lost.
            if (key, value) != ("iterations", 1) or "is_graph" not in stored:
                assert_holds(read[key], value)
    elif isinstance(stored, list):
        for pair in zip(read, stored, strict=True):
            assert_holds(*pair)
    else:
        assert read == stored


@pytest.mark.slow_except("format-1/(softmax|chain|user|counters)|format-2/.*")
@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_opens_whole(cli, name):
    run = ROOT / "tests" / name
    if run.name == "counters":
        shown, file = ("profile", "--from", run), "replay_jobs.json"
    else:
        shown, file = ("show", run), "summary.json"
        assert cli("diff", run, run).code == 0
    assert_holds(json.loads(cli(*shown, "--json").out), json.loads((run / file).read_text()))
    for command in ((*shown, "--details"), ("verify", run), ("report", run)):
        assert cli(*command).code == 0
