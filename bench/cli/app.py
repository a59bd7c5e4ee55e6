"""The command line: its commands, and how failures become messages and exit codes."""

import io
import signal
import sys
from typing import Annotated

import typer

from bench import __version__
from bench.cli.compare import compare
from bench.cli.diff import diff
from bench.cli.doctor import doctor
from bench.cli.explain import explain
from bench.cli.figures import figures
from bench.cli.listing import list_all
from bench.cli.output import print_message
from bench.cli.profile import profile
from bench.cli.report import report
from bench.cli.run import run
from bench.cli.show import show
from bench.cli.tune import tune
from bench.cli.verify import verify
from bench.errors import OUT_OF_HOST_MEMORY, BenchError, MachineError, UsageError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("list")(list_all)
app.command()(run)
app.command()(show)
app.command()(figures)
app.command()(report)
app.command()(verify)
app.command()(diff)
app.command()(tune)
app.command()(compare)
app.command()(explain)
app.command()(profile)
app.command()(doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"launchbench {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """CUDA Graphs, fusion or a persistent kernel: measure what each buys on your GPU."""


def main() -> None:
    if sys.platform != "win32":
        # Otherwise `| head` would exit 1, which means that a check failed.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app()
    except BenchError as error:
        print_message("\n".join([str(error), *getattr(error, "__notes__", ())]))
        sys.exit(error.exit_code)
    except OSError as error:
        print_message(f"{error.filename or 'Output'}: {error.strerror}.")
        sys.exit(UsageError.exit_code if error.filename else MachineError.exit_code)
    except MemoryError:
        print_message(OUT_OF_HOST_MEMORY)
        sys.exit(MachineError.exit_code)
