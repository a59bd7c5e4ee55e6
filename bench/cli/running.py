"""What the user sees of a run or a sweep: its progress, its result, and how to resume it."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from bench.cli.hanging import never_hanging
from bench.cli.output import console, print_all, print_json, print_message
from bench.errors import INTERRUPTED, OUT_OF_HOST_MEMORY, BenchError, MachineError, UsageError
from bench.measure.case_run import STAGES
from bench.measure.suite import OnStage, run_suite
from bench.publish.cases.run_view import body, heading
from bench.publish.sweeps.view import troubles
from bench.records.folder import CaseResult
from bench.records.summary import Summary, read_summary
from bench.user_code import running_user_code


def run_and_show(
    summary: Summary,
    results: Callable[[OnStage], Iterable[CaseResult | None]],
    folder: Path,
    *,
    is_resumed: bool,
    as_json: bool,
    details: bool,
) -> None:
    print_all([heading(summary)], stderr=as_json, wrap=False)
    with (
        _advising_resume(folder),
        _progress_bar(summary.unfinished) as on_stage,
        running_user_code(),
    ):
        run_suite(summary, results(on_stage), folder, is_resumed)
    if as_json:
        print_json(summary)
        notes = (note for sweep in summary.sweeps for note in troubles(summary, sweep))
        print_all(notes, stderr=True)
    else:
        print_all([*body(summary, details), ""])
    print_message(f"Saved in {folder}")


@contextmanager
def _advising_resume(folder: Path) -> Iterator[None]:
    def advice() -> str:
        try:
            kept = read_summary(folder)
        except UsageError:
            return "Nothing was saved."
        return (
            f"{len(kept.cases)} of {len(kept.settings.cases)} cases are saved. For the rest, "
            f"run again with --resume --out {shlex.quote(str(folder))}"
        )

    try:
        with never_hanging(advice):
            yield
    except KeyboardInterrupt:
        print_message(f"Interrupted. {advice()}")
        raise typer.Exit(INTERRUPTED) from None
    except MemoryError:
        raise MachineError(f"{OUT_OF_HOST_MEMORY}\n{advice()}") from None
    except BenchError as error:
        if not isinstance(error, UsageError):
            error.add_note(advice())
        raise


@contextmanager
def _progress_bar(cases: Sequence[str]) -> Iterator[OnStage]:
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
