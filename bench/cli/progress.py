"""The progress bar of a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from bench.cli.output import console
from bench.measure.case_run import STAGES


@contextmanager
def progress_bar(cases: Sequence[str]) -> Iterator[Callable[[str, str], None]]:
    """Yields a function to call as each stage of each case begins."""
    terminal = console(stderr=True)
    columns = (BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    # No refresh thread: it would wake in the middle of timed rounds.
    with Progress(
        *columns,
        console=terminal,
        transient=True,
        auto_refresh=False,
        disable=not terminal.is_interactive,
    ) as progress:
        task = progress.add_task("", total=len(cases) * len(STAGES))

        def on_stage(case: str, stage: str) -> None:
            done = cases.index(case) * len(STAGES) + STAGES.index(stage)
            progress.update(task, completed=done, description=f"{case}: {stage}", refresh=True)

        yield on_stage
