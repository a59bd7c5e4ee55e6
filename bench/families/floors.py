"""The floors that any family may time its cases beside."""

from bench.model.variant import Variant, lazily
from bench.records.summary import COPY_FLOOR, EMPTY_FLOOR

_PLANS = "bench.families.floor_plans"

COPY = Variant(
    COPY_FLOOR,
    "only moves the same bytes",
    lazily(f"{_PLANS}:copy"),
    lazily(f"{_PLANS}:copy_configs"),
    role="floor",
    check=lazily(f"{_PLANS}:check_copy"),
)
EMPTY = Variant(EMPTY_FLOOR, "an empty kernel", lazily(f"{_PLANS}:empty"), role="floor")
