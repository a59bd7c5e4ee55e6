import typer

from bench.cli.hanging import never_hanging
from bench.cli.options import JsonOption
from bench.cli.output import print_all, print_json
from bench.errors import MachineError
from bench.publish.document import Words, table


def doctor(as_json: JsonOption = False) -> None:
    """Say what this machine can run, and how to mend what it cannot."""
    from bench.measure.diagnosis import diagnose

    with never_hanging():
        diagnosis = diagnose()
    if as_json:
        print_json(diagnosis)
    else:
        rows = ([part.name, "yes" if part.works else "no", part.detail] for part in diagnosis.parts)
        parts = table(map(Words, ["part", "works", "detail"]), rows)
        print_all([parts, "", diagnosis.conclusion])
    if not diagnosis.can_run:
        raise typer.Exit(MachineError.exit_code)
