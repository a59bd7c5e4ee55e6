"""Which variants a stored run was asked for."""

from bench.families.softmax.variants import BY_NAME
from bench.records.summary import FLOORS, Settings


def was_requested(variant: str, settings: Settings) -> bool:
    """On a case of the variant's own family. Unlike `select_variants`, it takes any name."""
    if variant in settings.variants or variant in FLOORS:
        return True
    is_peer = variant in BY_NAME and BY_NAME[variant].is_peer
    return settings.peers if is_peer else not settings.variants
