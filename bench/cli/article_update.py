"""`verify --update`: rewrites an article's bound values, and says what changed."""

from bench.cli.output import print_all, print_message
from bench.cli.saving import replace_file
from bench.formatting import counted, listed
from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.scan import Article


def updated(bound: BoundValues, runs: CitedRuns, evidence_holds: bool) -> BoundValues:
    """Rewrites the numbers that it can. The bound values that it returns still hold the rest."""
    path, changed = bound.article.path, bound.rewritable
    rewritten = BoundValues(Article(path, bound.rewritten()), runs) if changed else bound
    left = sorted({each.value.line for each in rewritten.values if each.fault})
    # The new text is read afresh, because a new number can change how its neighbours are read.
    reads_back = not rewritten.unusable and all(
        old.fault and not old.correction
        for old, new in zip(bound.values, rewritten.values, strict=False)
        if new.fault
    )
    if not evidence_holds or bound.unusable or not reads_back:
        print_message(f"{path} is left as it was, until the other faults are mended.")
        return bound
    if changed:
        replace_file(path, rewritten.article.data)
    report = [
        f"line {each.value.line}: {each.claim.printed} is now {each.correction}" for each in changed
    ]
    report.append(f"Rewrote {counted(len(changed), 'value')} in {path}.")
    if left:
        report.append(
            f"Left for you to mend, with the words around them: line {listed(map(str, left))}."
        )
    print_all([*report], stderr=True, wrap=False)
    return rewritten
