"""Adds the check of an article's bound values to a verification."""

from bench.formatting import counted, listed
from bench.publish.article.bound import BoundValues, CitedRuns
from bench.publish.article.unbound import unbound_values
from bench.records.files import hash_bytes
from bench.records.verification import BOUND_VALUES, Check, Source, Verification


def verify_article(record: Verification, bound: BoundValues, runs: CitedRuns) -> None:
    article = bound.article
    record.article_sha256, record.article_words = hash_bytes(article.data), article.words
    record.article_values = list(bound.records())
    links = article.links
    record.sources = [Source(url) for url in links if url.startswith(("http://", "https://"))]
    record.unbound_values = list(unbound_values(bound, runs))
    check = Check(BOUND_VALUES, verified=[f"{counted(len(bound.values), 'value')} as measured"])
    check.not_checked.append(
        f"What the sentences of {article.path.name} say. `--details` puts each ratio in words."
    )
    check.faults += bound.faults()
    if bound.lines_in_code:
        lines = listed(map(str, bound.lines_in_code))
        check.not_checked.append(f"Bindings in code, which count as examples: line {lines}.")
    record.add([check])
