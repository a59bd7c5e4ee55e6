"""The raw timings of the stages in a graph's life."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import astuple

from bench.model.plan import Array
from bench.records.statistics import percentiles
from bench.records.summary import Durations

# A stage that gives the GPU work is timed until its call returns, through a sync, and on the GPU.
STAGES = (
    "capture_us",
    "instantiate_us",
    *("upload_call_us", "upload_us", "upload_gated_us"),
    *("first_launch_call_us", "first_launch_us", "first_launch_gated_us"),
    "launch_after_upload_us",
    *("replay_call_us", "replay_us", "replay_gated_us"),
    *("update_node_us", "launch_after_node_update_us"),
    *("update_graph_us", "launch_after_graph_update_us"),
    "destroy_us",
    "rebuild_us",
)


@dataclass(frozen=True)
class LifecycleSamples:
    microseconds: Array  # [life, stage], NaN where a gate expired

    @classmethod
    def from_csv(cls, text: str) -> Self:
        header, *lines = (line.split(",") for line in text.splitlines() or [""])
        if tuple(header) != STAGES or not lines or {len(cells) for cells in lines} != {len(STAGES)}:
            raise ValueError(f"it should have whole lines under the header {','.join(STAGES)}")
        values = np.array([[float(cell or "nan") for cell in cells] for cells in lines])
        if np.any(values < 0) or np.any(np.isinf(values)):
            raise ValueError("a time is negative or infinite")
        return cls(values)

    def to_csv(self) -> bytes:
        rows = self.microseconds.tolist()
        lines = [STAGES, *(["" if np.isnan(us) else str(us) for us in row] for row in rows)]
        return "".join(f"{','.join(line)}\n" for line in lines).encode()

    def summarise(self) -> dict[str, Durations]:
        spreads = zip(STAGES, map(percentiles, self.microseconds.T), strict=True)
        return {stage: Durations(*astuple(spread)) for stage, spread in spreads if spread}
