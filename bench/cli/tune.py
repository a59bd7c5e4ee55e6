from typing import Annotated

import typer

from bench.cli.hanging import never_hanging
from bench.cli.options import (
    AllOption,
    CaseOption,
    DeviceOption,
    JsonOption,
    PeersOption,
    VariantOption,
    require_cases,
)
from bench.cli.output import print_all, print_json, print_left_out, print_message
from bench.errors import CheckError, MachineError
from bench.formatting import listed


def tune(
    case: CaseOption = None,
    all_cases: AllOption = False,
    variant: VariantOption = None,
    device: DeviceOption = "auto",
    peers: PeersOption = False,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Build every candidate, however long that takes.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Rank kernel configurations on this GPU and keep the best."""
    require_cases(case, all_cases)
    from bench.measure.request import resolve_request

    request = resolve_request(case or [], all_cases=all_cases, variants=variant)

    from bench.contract.registry import family_of, select_tunable
    from bench.devices.selection import open_device

    # A glob may take in cases that have nothing to tune. Given alone, such a case is refused.
    tunable = (
        each for each in request.cases if any(v.configs for v in family_of(each).variants_of(each))
    )
    cases = list(tunable) or request.cases
    chosen = [select_tunable(each, variant or [], peers) for each in cases]
    opened = open_device(device)
    if opened.instruments is None:
        raise MachineError("Tuning needs an NVIDIA GPU: the emulator gives no timings.")

    from bench.measure.suite import require_room
    from bench.measure.tuning.search import tune_case
    from bench.publish.rankings import ranking_lines
    from bench.records.rankings import OUT_OF_TIME, WRONG_OUTPUT

    for each in cases:
        require_room(each, opened)
    print_left_out(request.left_out)
    tunings = []
    for each, variants in zip(cases, chosen, strict=True):
        problem = family_of(each).problem(each, request.settings.seed)
        with never_hanging():
            tunings.append(tune_case(problem, variants, opened, opened.instruments, exhaustive))
        if not as_json:
            print_all(ranking_lines(tunings[-1]))
    if as_json:
        print_json({"environment": opened.environment(), "cases": tunings})

    def dropped(reason: str) -> list[str]:
        return [f"{name} on {it.case}" for it in tunings for name in it.variants_dropped(reason)]

    if late := dropped(OUT_OF_TIME):
        print_message(
            f"Time ran out before every candidate of {listed(late, 3)} was tried. "
            "--exhaustive tries them all."
        )
    if wrong := dropped(WRONG_OUTPUT):
        raise CheckError(f"Wrong output came from {', '.join(wrong)}, which is not ranked.")
