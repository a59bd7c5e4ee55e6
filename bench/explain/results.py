"""The schema of what `explain` finds. Times are in ns."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

Severity = Literal["high", "medium", "low", "info"]
Cause = Literal["late", "blocked", "queued", "unknown"]
CAUSES: tuple[Cause, ...] = ("late", "blocked", "queued", "unknown")
Tracing = Literal["graph-level", "node-level", "both"]
BlockerKind = Literal["sync", "copy", "allocation", "query", "graph launch", "grid", "pause"]


class KernelRow(Struct):
    name: str
    count: int
    total_ns: int
    share: float
    min_ns: int
    p50_ns: float
    p90_ns: float
    max_ns: int


class Launches(Struct):
    """Of the kernels outside graphs."""

    kernels: int
    per_second: float | None
    # Without the first and the last 5%.
    steady_per_second: float | None
    median_ns: float | None
    share_under_5_us: float | None
    share_under_10_us: float | None
    share_under_20_us: float | None
    is_storm: bool


class Gap(Struct):
    device: int
    start_ns: int
    duration_ns: int
    cause: Cause
    # The work that ended it, and the call that blocked the host, if one did.
    next_work: str
    blocked_in: str | None


class DeviceRow(Struct):
    device: int
    name: str | None
    window_ns: int
    busy_ns: int
    idle_ns: int
    copy_ns: int
    idle_ns_by_cause: dict[Cause, int]
    gaps_by_cause: dict[Cause, int]
    # The part of the late idle time that is in gaps too long to be launch cost.
    host_work_ns: int


class BarrierRow(Struct):
    kind: Literal["sync", "copy", "launcher gap"]
    name: str
    count: int
    total_ns: int
    max_ns: int
    # Idle time that followed from it. Null for launcher gaps.
    idle_ns: int | None


class RankTime(Struct):
    process: int | None
    device: int
    rank: int | None
    count: int
    total_ns: int

    @property
    def label(self) -> str:
        owner = f"process {self.process}" if self.rank is None else f"rank {self.rank}"
        return f"GPU {self.device} ({owner})"


class NcclRow(Struct):
    operation: str
    count: int
    total_ns: int
    max_ns: int
    overlap_ns: int
    # By mean time in the operation, the slowest first.
    ranks: list[RankTime]


class NvlinkRow(Struct):
    device: int
    metric: str
    samples: int
    mean: float | None
    max: float | None
    mean_otherwise: float | None


class RangeRow(Struct):
    name: str
    count: int
    host_ns: int
    kernels: int
    kernel_ns: int


class Graphs(Struct):
    tracing: Tracing | None
    kernels: int
    busy_ns: int


class Blocker(Struct):
    """What happens between a sequence's first and last launch, and in how many of its repeats."""

    kind: BlockerKind
    name: str
    repeats: int


class Candidate(Struct):
    kernels: int
    repeats: int
    process: int | None
    device: int
    streams: int
    first_kernels: list[str]
    enclosing_range: str | None
    blockers: list[Blocker]
    # On the GPU, from the first repeat to the last.
    start_ns: int
    end_ns: int
    # The middle repeat, on the GPU.
    example_start_ns: int
    example_end_ns: int
    kernel_ns: int
    launch_idle_ns: int
    saving_low_ns: int
    saving_likely_ns: int
    saving_high_ns: int


class Costs(Struct):
    """Without a profiler, from native code."""

    source: str
    stream_launch_ns: float
    graph_launch_ns: float
    graph_node_ns: float


class Finding(Struct):
    kind: str
    severity: Severity
    title: str
    time_at_stake_ns: int
    share: float
    evidence: str
    advice: str


class Scope(Struct, kw_only=True):
    """The figures of a whole profile, or of one process in it."""

    process: int | None = None
    kernel_count: int
    total_kernel_ns: int
    sync_call_count: int
    graph_launch_calls: int
    busy_ns: dict[int, int]
    devices: list[DeviceRow]
    longest_gaps: list[Gap]
    launches: Launches
    distinct_kernels: int
    top_kernels: list[KernelRow]
    barriers: list[BarrierRow]
    graphs: Graphs
    nccl: list[NcclRow]
    distinct_ranges: int
    ranges: list[RangeRow]
    # The share of kernel time that was launched inside any range. Null without ranges.
    range_coverage: float | None

    @property
    def window_ns(self) -> int:
        """Summed over the devices, as idle times are."""
        return sum(device.window_ns for device in self.devices)

    def shortened(self, rows: int) -> Self:
        ranked = ("longest_gaps", "top_kernels", "ranges")
        return replace(self, **{name: getattr(self, name)[:rows] for name in ranked})

    @property
    def host_work_ns(self) -> int:
        return sum(device.host_work_ns for device in self.devices)

    @property
    def launch_idle_ns(self) -> int:
        return self.idle_ns("late") - self.host_work_ns

    def idle_ns(self, cause: Cause) -> int:
        return sum(device.idle_ns_by_cause[cause] for device in self.devices)


class Explanation(Scope, kw_only=True):
    file: str
    profiler: str
    verdict: str
    # Null if the profile cannot tell.
    graphs_would_help: bool | None
    findings: list[Finding]
    graph_candidates: list[Candidate]
    costs: Costs
    nvlink: list[NvlinkRow]
    processes: list[Scope]
    lacks: list[str]
    definitions: dict[str, str]
