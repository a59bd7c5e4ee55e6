"""Colours and marks. A variant has the same in every figure of every run."""

import zlib
from collections.abc import Iterable
from typing import Any

INK, FAINT, RULE, BAND = "#1a1a1a", "#595959", "#d4d4d4", "#f3f3f3"
# Dark enough to read as small text on white.
ALERT = "#b00020"

# Okabe and Ito's palette for colour-blind readers, with Paul Tol's indigo. Families never
# share a plot, so like roles share a colour. Shapes or labels tell variants apart without it.
_ORANGE, _SKY, _GREEN, _BLUE = "#e69f00", "#56b4e9", "#009e73", "#0072b2"
_VERMILION, _PURPLE, _INDIGO = "#d55e00", "#cc79a7", "#332288"
_VARIANTS = {
    "staged": (_ORANGE, "s"),
    "fused": (_SKY, "D"),
    "cudnn": (_GREEN, "^"),
    "torch": (_VERMILION, "x"),
    "triton": (_PURPLE, "+"),
    "tuned": (_BLUE, "o"),
    "separate": (_ORANGE, "s"),
    "phased": (_SKY, "D"),
    "dag": (_VERMILION, "x"),
    "pipelined": (_GREEN, "^"),
    "pipelined_pdl": (_INDIGO, "v"),
    "rowwise": (_PURPLE, "+"),
    "dataflow": (_BLUE, "o"),
    "native": (_BLUE, "o"),
    "native_pdl": (_INDIGO, "v"),
    "cupy": (_VERMILION, "x"),
    "copy": (INK, "_"),
    "empty": ("#999999", "."),
}
# From Paul Tol's muted palette, for variants that the table lacks.
_SPARE_COLOURS = ("#882255", "#999933", "#aa4499", "#117733")
_SPARE_SHAPES = "<>ph*dH"

# Paul Tol's high-contrast scheme, which also survives printing in grey.
TASK_COLOURS = {"A": "#ddaa33", "B": "#bb5566", "C": "#004488"}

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


def in_order(variants: Iterable[str]) -> list[str]:
    """The order of the table above, whatever a summary's own."""
    places = {variant: place for place, variant in enumerate(_VARIANTS)}
    return sorted(variants, key=lambda variant: places.get(variant, places["copy"] - 0.5))


def colour(variant: str) -> str:
    return _look(variant)[0]


def shape(variant: str) -> str:
    return _look(variant)[1]


def _look(variant: str) -> tuple[str, str]:
    pick = zlib.crc32(variant.encode())
    spare = _SPARE_COLOURS[pick % len(_SPARE_COLOURS)], _SPARE_SHAPES[pick % len(_SPARE_SHAPES)]
    return _VARIANTS.get(variant, spare)
