"""Gives each array that one callable changes its counterpart among those that the other changes."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, partial
from itertools import accumulate

import numpy as np

from bench.comparison.agreement.trials import Held, Outcome, Place, Trial, is_same
from bench.comparison.proof.expectation import checksum
from bench.comparison.state.arrays import Spans, smallest
from bench.comparison.state.followed import UNNAMED
from bench.model.noise import Nudge, can_be_nudged
from bench.model.plan import Array

# To move the first elements of the smaller arrays is enough to move what is computed from them.
_NUDGED_BYTES, _NUDGED_ELEMENTS = 256 * 2**20, 256
_NUDGE = 2**-10


class Changes:
    """Every place that one callable writes."""

    def __init__(self, trial: Trial, run: list[Outcome]) -> None:
        self.trial, self._run = trial, run
        self.places: dict[Place, Held] = {}
        for outcome in (*run, *_run_from_other_values(trial)):
            for place in outcome.changed:
                held = outcome.state[place]
                is_scratch = held.array and outcome.scratch.overlap(held.array)
                if place.is_gradient or place.origin in trial.parameters or not is_scratch:
                    self.places.setdefault(place, held)

    def names(self, place: Place) -> Iterable[str]:
        """A gradient goes by the names of its parameter."""
        return self.trial.names[Place(place.origin)]

    def start_of(self, place: Place) -> Array | None:
        before = self._run[0].before.get(Place(place.origin))
        return before and before.values

    def reaches(self, place: Place) -> bool:
        return Place(place.origin) in self._run[0].before

    def is_cleared(self, place: Place) -> bool:
        held = self._run[0].state.get(place)
        return held is None or not held.values.any()

    def is_set_up_once(self, place: Place) -> bool:
        """Return whether only the first call writes the place, as with a table or a workspace."""
        is_users = self.reaches(place) and not self.places[place].name.startswith(UNNAMED)
        first, last = (each.state.get(place) for each in (self._run[0], self._run[-1]))
        return not (place.is_gradient or is_users) and is_same(first, last)

    def uncompared(self, paired: Iterable[Place]) -> Iterator[Place]:
        """Yield the places with a change that lies neither in a paired array nor in an output."""
        left = dict(self.places)
        compared = [left.pop(place).array for place in paired]
        compared += [array for outcome in self._run for array in outcome.output_arrays]
        spans = Spans(filter(None, compared))
        for place, held in left.items():
            if not (held.array and spans.overlap(held.array) and self._is_within(place, spans)):
                yield place

    def _is_within(self, place: Place, spans: Spans) -> bool:
        for outcome in self._run:
            now, was = outcome.state.get(place), outcome.before.get(place)
            if not (now and now.array):
                continue
            written = np.ones(now.array.shape, bool)
            if was and was.array == now.array and was.values.shape == written.shape:
                written = was.values != now.values
            offsets = np.argwhere(written) @ np.array(now.array.strides, np.int64)
            if not spans.contain(now.array.address + offsets):
                return False
        return True


def paired(first: Changes, second: Changes) -> dict[Place, Place]:
    """The same array goes with itself, and a copy with the one whose name ends most like its own.

    What is left is paired in order where it starts from the same values. A wrong guess there
    cannot pass, since the two are then compared.
    """
    pairs = {place: place for place in first.places if place in second.places}
    left = [[place for place in side.places if place not in pairs] for side in (first, second)]

    def pair_by(keys: Callable[[Changes, Place], Iterable[Hashable]], only_unique: bool) -> None:
        groups: dict[Hashable, tuple[dict[Place, None], ...]] = defaultdict(lambda: ({}, {}))
        for at, side in enumerate((first, second)):
            for place in left[at]:
                shape = side.places[place].values.squeeze().shape
                for key in keys(side, place):
                    groups[key, shape, place.is_gradient][at][place] = None
        taken = set(pairs.values())
        for ones, others in groups.values():
            if not only_unique or len(ones) == len(others) == 1:
                for one, other in zip(ones, others, strict=False):
                    if one not in pairs and other not in taken:
                        pairs[one] = other
                        taken.add(other)
        left[0] = [place for place in left[0] if place not in pairs]
        left[1] = [place for place in left[1] if place not in taken]

    def endings(length: int, side: Changes, place: Place) -> Iterator[Hashable]:
        names = (name for name in side.names(place) if not name.startswith(UNNAMED))
        return (words[-length:] for words in map(_words, names) if len(words) >= length)

    def start(side: Changes, place: Place) -> Iterator[Hashable]:
        if not (first.reaches(place) and second.reaches(place)):
            values = side.start_of(place)
            yield None if values is None else checksum(values)

    lengths = (len(_words(name)) for place in left[0] for name in first.names(place))
    for length in range(max(lengths, default=0), 0, -1):
        pair_by(partial(endings, length), only_unique=True)
    pair_by(start, only_unique=False)
    return pairs


@cache
def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", name))


def _run_from_other_values(trial: Trial) -> list[Outcome]:
    """Run from nudged values, to show writes of the values that an array already holds."""
    floats = (array for array, values in trial.contents.items() if can_be_nudged(values))
    nudged = {array: trial.contents[array].copy() for array in smallest(floats, _NUDGED_BYTES)}
    heads: dict[object, list[Array]] = defaultdict(list)
    for values in nudged.values():
        heads[values.dtype].append(values.reshape(-1)[:_NUDGED_ELEMENTS])
    for parts in heads.values():
        moved = Nudge(np.concatenate(parts), _NUDGE, seed=0).times(1)
        for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
            part[:] = moved[end - len(part) : end]
    return trial.try_run(1, nudged, varies_inputs=False)
