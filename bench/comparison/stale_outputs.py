"""An output buffer that holds the answer already would pass a callable that never writes it."""

from collections.abc import Sequence

import numpy as np

from bench.comparison.arrays import DeviceArray
from bench.comparison.caller import TRIED_SINGLY
from bench.comparison.journal import scrambled
from bench.comparison.trials import Overrides, Place, Trial
from bench.model.plan import Array


def without_stale_answers(trials: Sequence[Trial]) -> Overrides:
    """Each element that some callable can bring back from a scrambled value starts scrambled."""
    idle: dict[DeviceArray, Array] = {}
    for trial in trials:
        if buffers := list(filter(trial.returned.overlap, trial.contents)):
            changed = set(trial.run(1)[0].changed)
            idle |= {one: trial.contents[one] for one in buffers if Place(one) not in changed}
    overrides: dict[DeviceArray, Array] = {}
    # One at a time, since a scrambled input would spoil the answers in the others.
    for group in [[array] for array in idle] if len(idle) <= TRIED_SINGLY else [list(idle)]:
        noise = {array: scrambled(idle[array]) for array in group}
        for trial in trials:
            (outcome,) = trial.run(1, noise)
            for array in group:
                if (held := outcome.state.get(Place(array))) and held.array == array:
                    so_far = overrides.get(array, idle[array])
                    overrides[array] = np.where(held.values == idle[array], noise[array], so_far)
    return overrides
