"""Colours and marks. A variant has the same in every figure of every run."""

import zlib
from typing import Any

from bench.contract.registry import families
from bench.records.summary import EMPTY_FLOOR, FLOORS, CaseRecord

INK, FAINT, RULE, BAND = "#1a1a1a", "#595959", "#d4d4d4", "#f3f3f3"
# Dark enough to read as small text on white.
ALERT = "#b00020"

# Okabe and Ito's palette for colour-blind readers, with Paul Tol's indigo. Families never
# share a plot, so like roles share a colour. Shapes or labels tell variants apart without it.
_ORANGE, _SKY, _GREEN, _BLUE = "#e69f00", "#56b4e9", "#009e73", "#0072b2"
_VERMILION, _PURPLE, _INDIGO = "#d55e00", "#cc79a7", "#332288"
_LOOKS = {
    "orange": (_ORANGE, "s"),
    "sky": (_SKY, "D"),
    "green": (_GREEN, "^"),
    "vermilion": (_VERMILION, "x"),
    "purple": (_PURPLE, "+"),
    "blue": (_BLUE, "o"),
    "indigo": (_INDIGO, "v"),
}
# For the lines of a sweep, which stand for variants and for the values of an axis alike.
LINE_LOOKS = list(_LOOKS.values())
# Where a chart holds several runs, a colour stands for a run, and variants go by their labels.
# They are dark enough for small figures on white.
RUN_COLOURS = (_BLUE, _VERMILION, _GREEN, "#aa4499", _INDIGO, "#666600")
ONE_RUN_COLOUR = "#004488"
# From Paul Tol's muted palette, for the variants after those.
_SPARE_COLOURS = ("#882255", "#999933", "#aa4499", "#117733")
_SPARE_SHAPES = "<>ph*dH"

# Paul Tol's high-contrast scheme, which also survives printing in grey; then his muted one.
TASK_COLOURS = (
    "#ddaa33",
    "#bb5566",
    "#004488",
    "#44aa99",
    "#88ccee",
    "#117733",
    "#aa4499",
    "#999933",
    "#882255",
    "#555555",
    # Ten more, for a user's many kernels.
    *("#ee7733", "#7744ee", "#55cc22", "#ffaabb", "#0088ff"),
    *("#774411", "#ee1111", "#000000", "#eedd22", "#bbaaee"),
)

STAGE_LOOKS = {
    "capture_us": (_ORANGE, "s"),
    "instantiate_us": (_VERMILION, "x"),
    "upload_us": (_GREEN, "^"),
    "first_launch_us": (_SKY, "D"),
    "replay_us": (_BLUE, "o"),
    "update_node_us": (_PURPLE, "+"),
    "update_graph_us": (_INDIGO, "v"),
    "rebuild_us": (INK, "."),
}

BOUND_LOOKS: dict[str | None, tuple[str, str]] = {
    "memory": (_BLUE, "o"),
    "compute": (_VERMILION, "s"),
    "latency": (_GREEN, "^"),
    "host memory": (_ORANGE, "D"),
    "peer memory": (_PURPLE, "v"),
    None: (FAINT, "o"),
}

FONT_SIZE = 7
SETTINGS: dict[str, Any] = {
    "font.size": FONT_SIZE,
    "text.color": INK,
    # Names come from users, and a dollar sign in one is no formula.
    "text.parse_math": False,
    "axes.edgecolor": FAINT,
    "axes.linewidth": 0.6,
    "axes.labelcolor": FAINT,
    "axes.labelpad": 2,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    # Without it the SVG's ids are random.
    "svg.hashsalt": "launchbench",
} | {
    f"{axis}tick.{key}": value
    for axis in "xy"
    for key, value in {"color": FAINT, "major.size": 2, "major.width": 0.6, "major.pad": 2}.items()
}


def looks(record: CaseRecord | None, variant: str) -> tuple[str, str]:
    """A variant's colour and its mark."""
    if variant in (record.floors if record else FLOORS):
        return ("#999999", ".") if variant == EMPTY_FLOOR else (INK, "_")
    if record and variant in record.roles:
        family = families().get(record.family)
        chosen = {each.name: each.colour for each in (family.variants if family else ())}
        by_place = dict(zip(record.roles, _LOOKS, strict=False))
        if name := chosen.get(variant) or by_place.get(variant):
            return _LOOKS[name]
    pick = zlib.crc32(variant.encode())
    return _SPARE_COLOURS[pick % len(_SPARE_COLOURS)], _SPARE_SHAPES[pick % len(_SPARE_SHAPES)]
