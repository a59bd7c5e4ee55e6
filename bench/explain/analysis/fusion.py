"""Which of a step's kernels could be fused, and what would be left of their time.

Every kernel costs at least what an empty one does in a graph. The rest of its time is its own
work. Fusion removes the first part. Of the second it removes the stores and loads of the
intermediate results, and a profile does not show how much those are.
"""

from collections import defaultdict
from itertools import islice

import numpy as np

from bench.explain.analysis.sample import Sample
from bench.explain.readers.kernel_kinds import KernelKind, kind_of
from bench.explain.results import FusionChain
from bench.model.plan import Array

# The longest kernel that counts as small, and the longest that a neighbour could take in.
SMALL_NS, TINY_NS = 50_000, 10_000
# A tiny kernel of so few blocks leaves most of any GPU empty, whatever its name.
_FEW_BLOCKS = 32
# A kernel this short has time for one trip to memory, and so for nothing but simple work.
_ONE_TRIP_NS = 1_500


class Fusion:
    """Columns with a row for each row of the sample."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        work = sample.work
        names, places = np.unique(work.name, return_inverse=True)
        all_names = sample.lane.timeline.work.names
        kinds = np.array([kind_of(all_names[name]) for name in names])[places]
        # Each stream's work in turn, so that neighbours on a stream are neighbours here.
        order = np.argsort(work.stream, kind="stable")
        # Nothing is fused across a graph's edge, nor from one step into the next.
        part = (np.cumsum(~sample.continues) + sample.repeat)[order]
        touches = np.append(False, (np.diff(work.stream[order]) == 0) & (np.diff(part) == 0))
        self.is_simple = kinds == KernelKind.SIMPLE
        kinds, is_kernel, duration = kinds[order], sample.is_kernel[order], work.duration[order]

        blocks, name = work.blocks[order], work.name[order]
        is_slight = ((blocks > 0) & (blocks <= _FEW_BLOCKS)) | (duration <= _ONE_TRIP_NS)
        is_small = is_kernel & np.where(
            kinds == KernelKind.UNKNOWN,
            is_slight & (duration <= TINY_NS),
            (kinds == KernelKind.SIMPLE) & (duration <= SMALL_NS),
        )
        extends = is_small & touches & np.append(False, is_small[:-1])
        # A kernel that only follows itself is a loop, and no chain.
        run = np.cumsum(~extends)
        extends &= np.bincount(run, extends & (name != np.roll(name, 1)))[run] > 0
        starts = np.flatnonzero(is_small & ~extends)
        stops = np.flatnonzero(is_small & ~np.append(extends[1:], False)) + 1
        self._rows = order[is_small]
        self._chain = (np.cumsum(is_small & ~extends) - 1)[is_small]

        # A chain becomes one kernel, which lasts at least as long as its longest member.
        by_length = np.lexsort((-duration[is_small], self._chain))
        longest = self._rows[by_length[np.flatnonzero(np.diff(self._chain, prepend=-1))]]
        self.merged = np.zeros(len(work), bool)
        self.merged[self._rows] = True
        self.merged[longest] = False

        # A tiny one can go further, into the end of the kernel before or the start of the next.
        can_take = np.append(is_kernel & ~is_small & (kinds != KernelKind.GLOBAL), False)
        differs = np.append(touches & (name != np.roll(name, 1)), False)
        has_before = differs[starts] & can_take[starts - 1]
        has_after = differs[stops] & can_take[stops]
        self._is_folded = (has_before | has_after) & (work.duration[longest] <= TINY_NS)
        self._into = np.append(order, 0)[np.where(has_before, starts - 1, stops)]
        self.folded = np.zeros(len(work), bool)
        self.folded[longest[self._is_folded]] = True
        self.is_candidate = self.merged | self.folded
        self.is_candidate[longest[np.bincount(self._chain) > 1]] = True

    def candidates(
        self, saved: Array, step_saving_ns: int
    ) -> tuple[list[FusionChain], list[FusionChain]]:
        """Return the chains and the lone kernels, each with the most to gain first.

        `saved` is the GPU's time that fusion takes off each row. Where the GPU would then wait for
        the host, the step gains less than that, and the candidates share what it does gain.
        """
        sample, rows = self._sample, self._rows
        names = sample.lane.timeline.work.names
        lengths = np.bincount(self._chain)
        members = iter(sample.work.name[rows].tolist())
        into = np.where(self._is_folded, sample.work.name[self._into], -1).tolist()
        savings = np.bincount(self._chain, saved[rows])
        alike: dict[tuple[int, tuple[int, ...]], list[float]] = defaultdict(list)
        for length, taker, saving in zip(lengths, into, savings, strict=True):
            alike[taker, tuple(islice(members, length))].append(saving)
        share = min(1, step_saving_ns / max(1, sample.per_step(saved)))
        found = []
        for (taker, kernels), each in alike.items():
            count, saving = round(len(each) / sample.count), sum(each) / sample.count
            if count and saving > 0:
                neighbour = names[taker] if taker >= 0 else None
                own = [names[name] for name in kernels]
                found.append(FusionChain(own, count, round(share * saving), neighbour))
        found.sort(key=lambda chain: -chain.saving_ns)
        return [x for x in found if len(x.kernels) > 1], [x for x in found if len(x.kernels) == 1]
