"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.errors import UsageError
from bench.records.summary import MAX_REPEATS


def _complete_case(incomplete: str) -> list[str]:
    from bench.measure.case_files import shipped_cases, shipped_suites

    names = [*shipped_suites(), *(case.name for case in shipped_cases())]
    return [name for name in names if name.startswith(incomplete)]


def complete_variant(incomplete: str) -> list[str]:
    from bench.contract.registry import listed_variants

    names = dict.fromkeys(variant.name for variant in listed_variants())
    return [name for name in names if name.startswith(incomplete)]


RunArgument = Annotated[Path, Argument(help="A run folder or a summary file.")]
CaseOption = Annotated[
    list[str] | None,
    Option(
        "--case",
        metavar="CASE",
        help="A case's name, a shipped suite, a glob over those, a TOML file, or FILE.py:FUNCTION "
        "for your own kernels. Repeatable.",
        autocompletion=_complete_case,
    ),
]
AxisOption = Annotated[
    list[str] | None,
    Option(
        "--axis",
        metavar="NAME=VALUE,...",
        help="Call the function with each value, and measure the work that it returns. Repeatable.",
    ),
]
AllOption = Annotated[bool, Option("--all", help="The study's twelve cases.")]
VariantOption = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="Only this variant, and the floors. Repeatable.",
        autocompletion=complete_variant,
    ),
]
DeviceOption = Annotated[
    str, Option("--device", metavar="DEVICE", help="auto, cpu (the emulator) or a GPU's number.")
]
GpuOption = Annotated[str, Option("--device", metavar="DEVICE", help="auto or a GPU's number.")]
OutputsOption = Annotated[
    str | None,
    Option(
        metavar="FILE.py:NAME",
        help="The arrays to check, or a function that returns them. Default: what it returns.",
    ),
]
ResetOption = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="Restores the state that it changes.")
]
RoundsOption = Annotated[
    int | None,
    Option(
        metavar="N", min=1, max=MAX_REPEATS, help="Default: 21, or more until ratios are within 1%."
    ),
]
ColdOption = Annotated[bool, Option("--cold", help="Time single calls, each after an L2 flush.")]
RunFolderOption = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder. Default: results/<run_id>.")
]
PeersOption = Annotated[bool, Option("--peers", help="Also PyTorch and Triton, where installed.")]
DetailsOption = Annotated[
    bool, Option("--details", help="Add every metric, intervals, set-up times and resources.")
]
MarkdownOption = Annotated[bool, Option("--markdown", help="Print Markdown.")]
LabelOption = Annotated[
    list[str] | None,
    Option(
        "--label",
        metavar="TEXT",
        help="What to call a run. Give one for each run, in their order. Default: their names.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]


def require_cases(selectors: list[str] | None, are_implied: bool) -> None:
    if not (selectors or are_implied):
        raise UsageError("Say which cases: --case NAME, or --all. `list` shows them.")
