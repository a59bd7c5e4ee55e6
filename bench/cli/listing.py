from bench.cli.options import JsonOption
from bench.cli.output import print_all, print_json
from bench.formatting import MISSING, size
from bench.publish.document import Block, Words, table


def list_all(as_json: JsonOption = False) -> None:
    """List the shipped cases and the variants."""
    from bench.contract.registry import families, name_forms
    from bench.measure.case_files import shipped_suites

    suites = shipped_suites()
    owners = {
        (each.name, "floor" if each.role == "floor" else family.name): each.description
        for family in families().values()
        for each in family.variants
    }
    variants = sorted(owners.items(), key=lambda item: item[0][1] == "floor")
    if as_json:
        case_keys = ("name", "family", "rows", "elements", "bytes_moved")
        print_json(
            {
                "cases": [
                    {key: getattr(case, key, 0) for key in case_keys} | {"suite": suite}
                    for suite, cases in suites.items()
                    for case in cases
                ],
                "variants": [
                    {"name": name, "family": family, "description": description}
                    for (name, family), description in variants
                ],
            }
        )
        return

    def count(case: object, key: str) -> str:
        return f"{getattr(case, key):,}" if hasattr(case, key) else MISSING

    case_rows = (
        [case.name, suite, count(case, "rows"), count(case, "elements"), size(case.bytes_moved)]
        for suite, cases in suites.items()
        for case in cases
        if case.bytes_moved
    )
    headers = [Words("case"), Words("suite"), "rows", "elements", "moved"]
    blocks: list[Block] = [table(headers, case_rows), ""]
    for suite, cases in suites.items():
        if names := [case.name for case in cases if not case.bytes_moved]:
            blocks += [f"The {suite} suite: {', '.join(names)}.", ""]
    variant_rows = ([name, family, text] for (name, family), text in variants)
    blocks += [f"Any other shape works too: {name_forms()}.", ""]
    print_all([*blocks, table(map(Words, ["variant", "family", "what it is"]), variant_rows)])
