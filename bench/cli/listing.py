from bench.cli.output import JsonOption, print_all, print_json


def list_all(as_json: JsonOption = False) -> None:
    """List the shipped cases and the variants."""
    from bench.publish.numbers import size
    from bench.publish.tables import table
    from bench.workloads.case_files import shipped_cases
    from bench.workloads.cases import NAME_FORMS
    from bench.workloads.variants import VARIANTS

    cases = shipped_cases()
    if as_json:
        case_keys = ("name", "family", "rows", "elements", "bytes_moved")
        variant_keys = ("name", "family", "description")
        print_json(
            {
                "cases": [{key: getattr(case, key) for key in case_keys} for case in cases],
                "variants": [
                    {key: getattr(each, key) for key in variant_keys} for each in VARIANTS
                ],
            }
        )
        return
    case_rows = (
        [case.name, f" {case.rows:,}", f" {case.elements:,}", f" {size(case.bytes_moved)}"]
        for case in cases
    )
    variant_rows = ([each.name, f" {each.family}", f" {each.description}"] for each in VARIANTS)
    print_all(
        [
            table(["<case", "rows", "elements", "moved"], case_rows),
            f"Any other {NAME_FORMS} works too.",
            "",
            table(["<variant", "< family", "< what it is"], variant_rows),
        ]
    )
