"""All that is said of one profile, or of two and the change between them."""

from dataclasses import replace

from bench.explain.analysis.explanation import Explained
from bench.explain.results import Comparison
from bench.explain.views.change_tables import change_blocks
from bench.explain.views.tables import explanation_blocks
from bench.publish.document import Block, Heading


def full_report(
    sides: list[Explained],
    comparison: Comparison | None,
    rows: int,
    *,
    draws: bool = False,
    narrow: bool = False,
    per_process: bool = True,
) -> list[Block]:
    def blocks_of(side: Explained) -> list[Block]:
        pictures = []
        if draws:
            from bench.explain.views.timeline_figure import timeline_picture

            pictures.append(timeline_picture(side))
        return list(explanation_blocks(side.found, rows, pictures, narrow, per_process))

    if not comparison:
        return blocks_of(sides[0])
    blocks = list(change_blocks(comparison, rows))
    for title, side in zip(("Before", "After"), sides, strict=True):
        # The page's contents list only these two, since the sections under them recur.
        own = [
            replace(b, level=3) if isinstance(b, Heading) and b.level == 2 else b
            for b in blocks_of(side)
        ]
        blocks += ["", Heading(title, level=2), *own]
    return blocks
