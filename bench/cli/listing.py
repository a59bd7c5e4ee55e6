from bench.cli.options import JsonOption
from bench.cli.output import print_all, print_json


def list_all(as_json: JsonOption = False) -> None:
    """List the shipped cases and the variants."""
    from bench.families.softmax.cases import Case
    from bench.families.softmax.variants import VARIANTS
    from bench.formatting import size
    from bench.measure.case_files import NAME_FORMS, shipped_suites
    from bench.publish.document import table

    suites = shipped_suites()
    if as_json:
        case_keys = ("name", "family", "rows", "elements", "bytes_moved")
        variant_keys = ("name", "family", "description")
        print_json(
            {
                "cases": [
                    {key: getattr(case, key, 0) for key in case_keys} | {"suite": suite}
                    for suite, cases in suites.items()
                    for case in cases
                ],
                "variants": [
                    {key: getattr(each, key) for key in variant_keys} for each in VARIANTS
                ],
            }
        )
        return
    case_rows = (
        [
            case.name,
            f" {suite}",
            f" {case.rows:,}",
            f" {case.elements:,}",
            f" {size(case.bytes_moved)}",
        ]
        for suite, cases in suites.items()
        for case in cases
        if isinstance(case, Case)
    )
    chains = ", ".join(case.name for case in suites["chain"])
    variant_rows = ([each.name, f" {each.family}", f" {each.description}"] for each in VARIANTS)
    print_all(
        [
            table(["<case", "< suite", "rows", "elements", "moved"], case_rows),
            "",
            f"The chain suite: {chains}.",
            "",
            f"Any other shape works too: {NAME_FORMS}.",
            "",
            table(["<variant", "< family", "< what it is"], variant_rows),
        ]
    )
