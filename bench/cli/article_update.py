"""`verify --update`: rewrites an article's bound values, and says what changed."""

import sys

from bench.cli.output import print_all
from bench.cli.saving import replace_file
from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.scan import Article
from bench.spelling import counted


def updated(bound: BoundValues, runs: CitedRuns, evidence_holds: bool) -> BoundValues:
    """All values or none: an article that is half rewritten mixes two runs."""

    path = bound.article.path
    rewritten = BoundValues(Article(path, bound.rewritten()), runs) if bound.wrong else bound
    if not evidence_holds or bound.unusable or rewritten.unusable or rewritten.wrong:
        print(f"{path} is left as it was, until the other faults are mended.", file=sys.stderr)
        return bound
    if bound.wrong:
        replace_file(path, rewritten.article.data)
    changes = [
        f"line {each.value.line}: {each.printed.shown()} is now {each.corrected}"
        for each in bound.wrong
    ]
    done = f"Rewrote {counted(len(changes), 'value')} in {path}."
    advice = " Read the sentences around them again." if changes else ""
    print_all([*changes, done + advice], stderr=True, wrap=False)
    return rewritten
