"""Opens a stored record as what it is: a run, or the counters of `profile`."""

from pathlib import Path

from bench.publish.publication import Publication
from bench.records.saved_files import holds_counters, read_main_file


def open_publication(given: Path) -> Publication:
    path, text = read_main_file(given)
    if holds_counters(text):
        from bench.counters.views.saved import CounterPublication

        return CounterPublication(path, text)
    from bench.publish.report.run_publication import RunPublication
    from bench.records.saved_run import SavedRun

    return RunPublication(SavedRun(path))
