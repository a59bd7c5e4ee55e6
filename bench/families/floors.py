"""The floors that any family may time its cases beside."""

from bench.model.variant import lazily, planned_in
from bench.records.summary import COPY_FLOOR, EMPTY_FLOOR

_PLANS = "bench.families.floor_plans"

COPY = planned_in(
    _PLANS,
    COPY_FLOOR,
    "only moves the same bytes",
    is_tunable=True,
    role="floor",
    check=lazily(f"{_PLANS}:check_copy"),
)
EMPTY = planned_in(_PLANS, EMPTY_FLOOR, "an empty kernel", role="floor")
