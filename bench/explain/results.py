"""The schema of what `explain` finds. Times are in ns."""

from typing import Literal, get_args

from msgspec import Struct

Severity = Literal["high", "medium", "low", "info"]
Cause = Literal["late", "blocked", "queued", "capture", "first load", "unknown"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
IDLE_LABELS = {
    "late": "idle: launched late",
    "blocked": "idle: host blocked",
    "queued": "idle: already queued",
    "capture": "idle: building a graph",
    "first load": "idle: loading a kernel",
    "unknown": "idle: cause unknown",
}
Tracing = Literal["graph-level", "node-level", "both"]
BlockerKind = Literal[
    "sync", "copy", "allocation", "query", "graph launch", "capture", "grid", "kernels", "pause"
]
# What shows where one step ends and the next begins. Repetition alone leaves that open.
FoundBy = Literal["marks", "waits", "graph launches", "layers", "repetition", "option"]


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
    """The pace and the durations of the kernels outside graphs."""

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
    # In a folder of ranks.
    file: str | None
    window_ns: int
    busy_ns: int
    idle_ns: int
    copy_ns: int
    idle_ns_by_cause: dict[Cause, int]
    # The part of the late idle time that is in gaps too long to be launch cost.
    host_work_ns: int
    # The part of the queued idle time that is spent waiting for another stream, process or rank.
    long_queued_ns: int


class NamedTime(Struct):
    name: str
    count: int
    total_ns: int


class GapLengths(Struct):
    """A few long gaps can hold most of the idle time, and then their mean says nothing."""

    count: int
    median_ns: float
    over_1_ms: int
    over_1_ms_ns: int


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
    busy_ns: int


class Blocker(Struct):
    """What happens between a sequence's first and last launch, and in how many of its repeats."""

    kind: BlockerKind
    name: str
    repeats: int


class Repeated(Struct, kw_only=True):
    """What repeats and where, and what graphs would save over all of its repeats."""

    kernels: int
    repeats: int
    process: int | None
    device: int
    first_kernels: list[str]
    enclosing_range: str | None
    blockers: list[Blocker]
    saving_low_ns: int
    saving_likely_ns: int
    saving_high_ns: int


class FusionChain(Struct):
    kernels: list[str]
    # In one step.
    count: int
    saving_ns: int
    # The neighbouring kernel that would take them in. Null if they would become a kernel.
    into: str | None


class Layers(Struct):
    """A part that repeats within a step."""

    kernels: int
    count: int


class Step(Repeated, kw_only=True):
    """Times are of one typical step. A range holds the lowest and the highest estimate."""

    # On the GPU, from the first repeat to the last.
    start_ns: int
    end_ns: int
    # Whether most of its work is in graphs.
    in_graph: bool
    # Whether it only runs before a graph of the same work takes over.
    is_warm_up: bool = False
    eager_kernels: int
    graph_launches: int
    # Kernels that start before the one before them on their stream has ended.
    overlapping_kernels: int
    rank: int | None
    found_by: FoundBy
    layers: Layers | None
    # How many times it chooses a token and waits for it.
    tokens: int
    # Whether the host waits for a value of it, and gives it no new input.
    reads_back: bool
    # How many steps one graph would hold.
    steps_a_graph: int
    # As profiled, or the time that the user gave.
    now_ns: int
    profiled_ns: int
    unprofiled_ns: int
    unprofiled_range_ns: tuple[int, int]
    graph_ns: int
    graph_range_ns: tuple[int, int]
    graph_saving_ns: int
    graph_saving_range_ns: tuple[int, int]
    # The next three each start from the graph. They are null where they cannot be estimated.
    pdl_ns: int | None
    pdl_range_ns: tuple[int, int] | None
    fused_ns: int | None
    fused_range_ns: tuple[int, int] | None
    persistent_ns: int | None
    persistent_range_ns: tuple[int, int] | None
    # Under the profiler, with each chain as one launch and no new graph.
    fused_without_graph_ns: int | None
    fusion_chains: list[FusionChain]
    # Small kernels that have no small neighbour, and could go into a large one.
    fusion_singles: list[FusionChain]
    # The gap between a graph's kernels that the estimates assume.
    node_gap_ns: int
    # These add up to `profiled_ns`.
    time_by_cause_ns: dict[str, int]
    kernel_times: list[NamedTime]

    @property
    def total_ns(self) -> int:
        return self.profiled_ns * self.repeats

    @property
    def owner(self) -> str:
        return f"GPU {self.device}" if self.rank is None else f"rank {self.rank}"

    @property
    def is_slowed_by_profiler(self) -> bool:
        """Whether the profiler is estimated to slow the step by enough to mention."""
        return self.unprofiled_ns < 0.98 * self.now_ns

    @property
    def changing_shapes(self) -> Blocker | None:
        """What keeps one graph from serving most of the repeats."""
        changes = [each for each in self.blockers if each.kind in ("grid", "kernels")]
        is_common = 2 * sum(each.repeats for each in changes) > self.repeats
        return max(changes, key=lambda each: each.repeats) if is_common else None


class Costs(Struct):
    """What launching costs without a profiler, from native code."""

    # The recorded run, and then the same with the variant, case and GPU that gave a node's cost.
    run: str
    source: str
    stream_launch_ns: float
    graph_launch_ns: float
    graph_node_ns: float
    # The GPU's time for an empty kernel in a stream.
    stream_node_ns: float
    # What dependent launch takes off each boundary in a graph, and which variant showed that.
    dependent_gain_ns: float | None
    dependent_gain_source: str | None
    # What starting a graph on an idle GPU and waking from the sync add to its time.
    round_trip_ns: float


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
    gap_lengths: GapLengths
    # Where the host was during its long gaps: in which of the program's ranges, or operators.
    host_work_ranges: list[NamedTime]
    slow_operators: list[NamedTime]
    launches: Launches
    distinct_kernels: int
    top_kernels: list[KernelRow]
    # The leading kernel that is no collective, and the time in which it ran beside another kernel.
    top_kernel: KernelRow | None
    top_kernel_overlap_ns: int
    barriers: list[BarrierRow]
    graphs: Graphs
    nccl: list[NcclRow]
    distinct_ranges: int
    ranges: list[RangeRow]
    # The share of kernel time that was launched inside any range. Null without ranges.
    range_coverage: float | None

    @property
    def window_ns(self) -> int:
        """The devices' windows, summed as their idle times are."""
        return sum(device.window_ns for device in self.devices)

    @property
    def host_work_ns(self) -> int:
        return sum(device.host_work_ns for device in self.devices)

    @property
    def launch_idle_ns(self) -> int:
        return self.idle_ns("late") - self.host_work_ns

    @property
    def long_queued_ns(self) -> int:
        return sum(device.long_queued_ns for device in self.devices)

    @property
    def boundary_ns(self) -> int:
        """The time that queued kernels took to start, when nothing else held them back."""
        return self.idle_ns("queued") - self.long_queued_ns

    @property
    def exposed_communication_ns(self) -> int:
        return sum(row.total_ns - row.overlap_ns for row in self.nccl)

    def idle_ns(self, cause: Cause) -> int:
        return sum(device.idle_ns_by_cause[cause] for device in self.devices)


class Explanation(Scope, kw_only=True):
    file: str
    profiler: str
    # What --range and --skip-first left of the profile, in words.
    selection: str | None
    step_time_ns: int | None
    verdict: str
    # Null if the profile cannot tell.
    graphs_would_help: bool | None
    findings: list[Finding]
    steps: list[Step]
    # The steps again, counting only their kernels outside graphs.
    graph_candidates: list[Repeated]
    costs: Costs
    nvlink: list[NvlinkRow]
    processes: list[Scope]
    # The records that are impossible or missing. `lacks` repeats these, and adds the rest.
    record_faults: list[str]
    lacks: list[str]
    definitions: dict[str, str]


class KernelChange(Struct):
    """A kernel's launches and time in one step of each profile."""

    name: str
    before_count: int
    after_count: int
    before_ns: int
    after_ns: int


Rung = Literal["graph_ns", "pdl_ns", "fused_ns", "persistent_ns", "fused_without_graph_ns"]


class Change(Struct, kw_only=True):
    """The change between two profiles' main steps, both as profiled. A saving is positive."""

    before_ns: int
    after_ns: int
    saving_ns: int
    # Which of the first profile's estimates fits what changed. Null if none does.
    predicted_by: Rung | None
    # It keeps the profiler's cost, as the second profile does.
    predicted_ns: int | None
    predicted_range_ns: tuple[int, int] | None
    predicted_saving_ns: int | None
    # Each cause's time before and after.
    by_cause_ns: dict[str, tuple[int, int]]
    by_kernel: list[KernelChange]
    # What had to be assumed, or what makes the two hard to compare.
    warnings: list[str]


class Comparison(Struct):
    change: Change
    before: Explanation
    after: Explanation
