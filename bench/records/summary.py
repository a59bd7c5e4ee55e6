"""The schema of summary.json. The study's own record is a valid one, with fewer keys."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from bench.errors import UsageError
from bench.model.modes import USUAL_MODES, Mode, Pair, Series, graphed_variants
from bench.model.tasks import TaskGraph
from bench.model.variant import Config, Role, Variant, is_selected
from bench.records import family_keys, format1
from bench.records.fields import Count, Name
from bench.records.files import hash_bytes, read_text
from bench.records.sweep_record import Coordinates, PointFailure, SweepRecord

FORMAT_VERSION = 2
SUMMARY_FILE = "summary.json"
MAX_REPEATS = 100_000  # rounds, or calls in a batch
MAX_SEED = 2**32 - 1
REGRESSION_THRESHOLD = 0.05
# The driver's queue holds about a thousand launches. Past that the host blocks until the gate
# expires. `verify` holds stored runs to this number.
MAX_GATED_LAUNCHES = 256

# Every series has these, in every mode.
MODE_METRICS = (
    "host_single_us",
    "host_enqueue_us",
    "host_batch_us",
    "event_interval_us",
    "gated_us",
)
# Only the mode `graph` has this one, and older runs lack it.
UNROLLED = "unrolled_us"
METRICS = (*MODE_METRICS, UNROLLED)
EMPTY_SYNC = "empty_sync"
# A second turn of the baseline's graph. Whatever it differs by is noise.
AA_CONTROL = "aa_control"
# Stands in place of a variant beside the stages of a graph's life.
LIFE = "life"
COPY_FLOOR, EMPTY_FLOOR = FLOORS = "copy", "empty"

_Pair = Annotated[str, Meta(pattern=r"^[^\W_][\w.-]*/[\w.-]+\Z")]
_FileName = Annotated[str, Meta(pattern=r"^[^\W_][\w.-]{0,99}\Z")]
Verdict = Literal["faster", "slower", "same", "undecided"]
TraceSaving = Literal["small", "all", "none"]
_Repeats = Annotated[int, Meta(ge=1, le=MAX_REPEATS)]
# Far beyond any timing, yet near enough to 1 that no ratio or logarithm of two overflows.
_Positive = Annotated[float, Meta(ge=1e-9, le=1e12)]
_Duration = Annotated[float, Meta(ge=0, le=1e12)]
_Document = TypeVar("_Document")


def calls_that_fit(launches: int) -> int:
    """Return how many calls a gated batch or an unrolled graph can hold."""
    return max(1, MAX_GATED_LAUNCHES // max(1, launches))


class Percentiles(Struct):
    p10: _Positive
    median: _Positive
    p90: _Positive


class Ratio(Percentiles):
    """The ratio "a/b" is taken within each round. The verdict "faster" means that b is faster."""

    low: _Positive | None = None
    high: _Positive | None = None
    verdict: Verdict | None = None


class Durations(Struct):
    """The times of a stage, which may be less than its timer can tell."""

    p10: _Duration
    median: _Duration
    p90: _Duration


class Setup(Struct):
    capture_us: float
    instantiate_us: float
    first_launch_us: float


class Batches(Struct):
    plain: int
    gated: int
    # Where the host cannot queue that many stream calls behind the gate. Zero: not even one.
    gated_stream: int | None = None


class Unrolling(Struct, frozen=True):
    """The graph whose time, divided by its calls, is `unrolled_us`."""

    calls: _Repeats
    # In a cold run, the copies of the buffers that the calls take turns on.
    copies: _Repeats = 1
    # Whether each call is a child graph.
    nested: bool = False


class Control(Struct):
    """Ratios of `name` over its second turn, by metric."""

    name: Name
    ratios: dict[Name, Ratio]


class GpuState(Struct):
    """A reading is null if the driver would not give it."""

    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    throttle_reasons: list[str] | None
    other_processes: int | None


class CaseTimings(Struct):
    samples: Count
    timing_variants: dict[Name, dict[Name, Percentiles]]
    paired_completion_ratios: dict[_Pair, Ratio]
    gated_ratios: dict[_Pair, Ratio] = {}
    rounds: Count | None = None
    stopped_by: Literal["rounds", "precision", "time"] | None = None
    batches: dict[Name, Batches] = {}
    missing_samples: dict[Name, str] = {}
    setup: dict[Name, Setup] = {}
    gpu_before: GpuState | None = None
    gpu_after: GpuState | None = None
    # Numbered from 0, by reason.
    throttled_rounds: dict[str, list[Count]] = {}
    sampling_ms: float | None = None
    control: Control | None = None
    # The stages in the life of a chain's graph.
    life: dict[Name, Durations] = {}
    missing_life: str | None = None
    unrolled_ratios: dict[_Pair, Ratio] = {}
    unrolled: dict[Name, Unrolling] = {}
    # How many rounds, from the first on, took `unrolled_us`. Zero in a run that predates it.
    unrolled_rounds: Count = 0
    missing_unrolled: dict[Name, str] = {}

    @property
    def variants(self) -> list[str]:
        return graphed_variants(self.timing_variants)

    @property
    def round_count(self) -> int:
        """The study's record gives only the number of records."""
        return self.rounds or self.samples // max(1, len(self.timing_variants))

    @property
    def ratios_by_metric(self) -> dict[str, dict[str, Ratio]]:
        """The ratios of the control are left out."""
        return {
            "host_single_us": self.paired_completion_ratios,
            "gated_us": self.gated_ratios,
            UNROLLED: self.unrolled_ratios,
        }

    @property
    def control_ratios(self) -> dict[str, dict[str, Ratio]]:
        """These are keyed by metric and then by pair, like the others."""
        if not (control := self.control):
            return {}
        pair = f"{control.name}/{AA_CONTROL}"
        return {metric: {pair: ratio} for metric, ratio in control.ratios.items()}

    def ratios(self, metric: str) -> dict[str, Ratio]:
        return self.ratios_by_metric.get(metric, {}) | self.control_ratios.get(metric, {})

    def rounds_with(self, metric: str) -> int:
        return self.unrolled_rounds if metric == UNROLLED else self.round_count

    def has(self, series: Series) -> bool:
        return str(series) in self.timing_variants

    def spread(self, series: Series, metric: str) -> Percentiles | None:
        return self.timing_variants.get(str(series), {}).get(metric)

    def median(self, series: Series, metric: str) -> float | None:
        spread = self.spread(series, metric)
        return spread.median if spread else None

    def ratio(self, above: Series, below: Series, metric: str) -> Ratio | None:
        return self.ratios_by_metric.get(metric, {}).get(str(Pair(above, below)))

    def ranking(self, metric: str, floors: Collection[str] = FLOORS) -> dict[str, float]:
        """Return the graph-mode medians of the variants that are not floors, fastest first."""
        medians = {
            variant: median
            for variant in self.variants
            if variant not in floors and (median := self.median(Series.graph(variant), metric))
        }
        return dict(sorted(medians.items(), key=lambda item: item[1]))


class KernelResources(Struct):
    kernel: str
    blocks: int
    threads: int
    registers: int
    local_bytes: int
    static_shared_bytes: int
    active_blocks_per_sm: int


class ChosenConfig(Struct):
    source: Literal["default", "tuned"]
    parameters: Config


class Source(Struct, frozen=True, omit_defaults=True):
    """A CUDA file that a variant was built from. The hash covers all that the file includes."""

    # Its place in kernels/ or, of a user's file, its name.
    file: str
    sha256: str
    options: tuple[str, ...] = ()
    is_users: bool = False


class CheckReport(Struct):
    """What is known of the graph of a user's callable, in words."""

    verified: bool
    checked: list[str]
    not_checked: list[str]
    # What could not be saved beforehand, and may have been left changed.
    not_restored: list[str] = []
    # What a plain call does that its graph does not, and which is therefore part of the gain.
    cautions: list[str] = []
    # The callable launches a graph of its own. Both of its modes are then the plain call.
    is_graph_already: bool = False


class Agreement(Struct):
    """Whether a user's callable gives the outputs of another, or of the reference."""

    # "unknown": they could not be compared. "waived": the user said that they are meant to differ.
    outcome: Literal["same", "different", "unknown", "waived"]
    against: str
    detail: str


class GraphCost(Struct):
    """What the graph of a user's callable needs besides its launch."""

    # The device memory that it holds. Null where the driver would not say.
    memory_bytes: Count | None = None
    # The inputs that are copied into its fixed buffers before each launch.
    input_arrays: Count = 0
    input_bytes: Count = 0


class LoopRecord(Struct):
    """The loop of a user's variant, on the timed input."""

    passes: Annotated[int, Meta(ge=1, le=2**32)]
    # The stream launches in one pass. Zero if a WHILE node runs the loop.
    host_launches: Count


class CaseRecord(family_keys.CaseKeys):
    family: Name
    baseline: Name | None = None
    # Every variant that the case has, whether it was asked for or not.
    roles: dict[Name, Role] = {}
    # The variants that are set against every other.
    featured: list[Name] = []
    # Of a user's work: each variant that we derived, with the user's own that it comes from.
    # Null in an older run, which also lacks the ratios to its fastest way.
    twins: dict[Name, Name] | None = None
    modes: list[Mode] = []
    task_graphs: dict[Name, TaskGraph] = {}
    sources: dict[Name, list[Source]] = {}
    # For each variant of a user's source, the compiler that built it, such as "nvcc 13.0.88".
    compilers: dict[Name, str] = {}
    # For `--resume`: hashes of each variant's launches, and of how a user's outputs are judged.
    plan_sha256: dict[Name, str] = {}
    check_sha256: str | None = None
    bytes_moved: Count = 0
    # Of a user's workload: each input's and output's type and shape, as in float32[64, 128].
    arrays: dict[Name, str] = {}
    # Whatever sizes the family describes its work by.
    sizes: dict[Name, Count] = {}
    own_input: bool = False
    # For each variant that passed, its largest error as a share of the tolerance.
    passed: dict[Name, float] = {}
    skipped: dict[Name, str] = {}
    failed: dict[Name, str] = {}
    # Why a variant that passed has no trace, although its family asked for one.
    untraced: dict[Name, str] = {}
    resources: dict[Name, list[KernelResources]] = {}
    configs: dict[Name, ChosenConfig] = {}
    # Variants whose stream mode is submitted by Python.
    through_python: list[Name] = []
    # Variants whose races are meant, so that the emulator looks for none.
    allows_races: list[Name] = []
    loops: dict[Name, LoopRecord] = {}
    assurances: dict[Name, CheckReport] = {}
    agreements: dict[Name, Agreement] = {}
    graph_costs: dict[Name, GraphCost] = {}

    def __post_init__(self) -> None:
        self.require_keys_of(self.family)
        if not self.modes:
            described = format1.description(self.family, self.through_python)
            self.roles, self.featured, self.modes, self.task_graphs = described
            self.baseline = next(iter(self.roles), None)

    def describe(self, variants: Sequence[Variant]) -> None:
        self.baseline = variants[0].name
        self.roles = {variant.name: variant.role for variant in variants}
        self.featured = [variant.name for variant in variants if variant.is_featured]
        self.modes, self.task_graphs = list(USUAL_MODES), {}

    @property
    def floors(self) -> list[str]:
        return [name for name, role in self.roles.items() if role == "floor"]

    @property
    def variants_of_twins(self) -> dict[str, str]:
        return format1.twins(self.family, self.roles) if self.twins is None else self.twins

    def is_graph_already(self, variant: str) -> bool:
        return variant in self.assurances and self.assurances[variant].is_graph_already

    @property
    def iterations(self) -> int:
        """How many times one call moves `bytes_moved`."""
        is_loop = self.family == family_keys.LOOP_FAMILY
        return (self.sizes.get("iterations") or 1) if is_loop else 1

    @property
    def ran(self) -> list[str]:
        """The variants that have a graph and, on a GPU, timings."""
        return list(self.assurances or self.passed)

    @property
    def skipped_variants(self) -> dict[str, str]:
        """`skipped` may also name one mode of a variant that ran."""
        modes = {str(Series(variant, mode.name)) for variant in self.ran for mode in self.modes}
        modes -= self.roles.keys()
        return {name: why for name, why in self.skipped.items() if name not in modes}

    @property
    def only_floors_passed(self) -> bool:
        return self.passed.keys() <= set(self.floors)

    @property
    def is_comparison(self) -> bool:
        return self.family == family_keys.COMPARISON_FAMILY

    def was_requested(self, variant: str, settings: "Settings") -> bool:
        role = self.roles.get(variant, "contender")
        return is_selected(variant, role, settings.variants, settings.peers)

    @property
    def unverified(self) -> list[str]:
        return [name for name, assurance in self.assurances.items() if not assurance.verified]

    @property
    def unmatched(self) -> list[str]:
        """The callables that have no ratio to any other, as they may compute something else."""
        outcomes = self.agreements.items()
        return [name for name, each in outcomes if each.outcome in ("different", "unknown")]


class TraceRecord(family_keys.TraceKeys):
    case: Name
    file: _FileName
    tasks: int
    span_us: float | None
    observed_sms: list[int]
    timer_step_ns: int | None = None
    saved: bool = False

    @property
    def variant(self) -> str:
        """The file's name is `<variant>_<mode>_<fixture>_trace.csv`."""
        return self.file.rsplit("_", 3)[0]

    def is_of(self, mode: str, fixture: int) -> bool:
        return self.file.endswith(f"_{mode}_{fixture}_trace.csv")


class Validation(Struct):
    output_checks: int = 0
    intermediate_checks: int = 0
    trace_checks: int = 0
    timing_records: int = 0


class Environment(Struct):
    gpu: str | None = None
    compute_capability: str | None = None
    sms: int | None = None
    l2_bytes: Count | None = None
    memory_bytes: Count | None = None
    driver: str | None = None
    # The host's processor, which sets the cost of a launch.
    cpu: str | None = None
    versions: dict[str, str] = {}
    # Of the sources of all the finished cases.
    kernel_sha256: str | None = None
    # Whether the device checked every access to memory, which only the emulator can.
    checks_accesses: bool = False


class Settings(Struct):
    """Null rounds and batch are chosen by measuring; no variants means all."""

    # Each case asked for, with a hash of its shape and of any input that no seed gives.
    cases: dict[Name, str] = {}
    variants: list[Name] = []
    rounds: _Repeats | None = None
    batch: _Repeats | None = None
    seed: Annotated[int, Meta(ge=0, le=MAX_SEED)] = 0
    traces: TraceSaving = "small"
    keep_arrays: bool = False
    peers: bool = False
    cold: bool = False


class Summary(family_keys.SummaryKeys, kw_only=True):
    # The study's record does not say. A new run does.
    format_version: int = 1
    run_id: str
    origin: str | None = None
    emulated: bool = False
    environment: Environment = field(default_factory=Environment)
    settings: Settings = field(default_factory=Settings)
    cases: dict[Name, CaseRecord] = {}
    timing_cases: dict[Name, CaseTimings]
    graph_nodes: dict[Name, dict[Name, Count]] = {}
    traces: list[TraceRecord] = []
    saved_validation: Validation = field(default_factory=Validation)
    sweeps: list[SweepRecord] = []

    @property
    def kernel_sources(self) -> set[Source]:
        by_variant = (each for case in self.cases.values() for each in case.sources.values())
        return {source for sources in by_variant for source in sources}

    @property
    def sources_sha256(self) -> str | None:
        sources = sorted(map(repr, self.kernel_sources))
        return hash_bytes("".join(sources).encode()) if sources else None

    @property
    def unfinished(self) -> list[str]:
        tried = self.cases.keys() | self.failed_points.keys()
        return [name for name in self.settings.cases if name not in tried]

    @property
    def points(self) -> dict[str, Coordinates]:
        """The points of all its sweeps go by the names of their cases."""
        return {case: point for each in self.sweeps for case, point in each.points.items()}

    @property
    def failed_points(self) -> dict[str, PointFailure]:
        return {case: why for each in self.sweeps for case, why in each.failures.items()}


class Versioned(Struct):
    format_version: int = 1

    def require_known(self, path: Path, newest: int = 1) -> None:
        if self.format_version > newest:
            raise UsageError(
                f"{path} has format version {self.format_version}, and this release reads up to "
                f"{newest}. Upgrade launchbench."
            )


def new_run_id() -> str:
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")


def encode_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def read_summary(run: Path) -> Summary:
    """Reads a run folder's summary, or a summary file of any name."""
    return read_versioned(run / SUMMARY_FILE if run.is_dir() else run, Summary, "a run's summary")


def read_versioned(path: Path, schema: type[_Document], what: str) -> _Document:
    return decode_versioned(read_text(path, what), path, schema, what)


def decode_versioned(text: str, path: Path, schema: type[_Document], what: str) -> _Document:
    # Only the summary has changed its format so far.
    newest = FORMAT_VERSION if issubclass(schema, Summary) else 1
    try:
        msgspec.json.decode(text, type=Versioned).require_known(path, newest)
        return msgspec.json.decode(text, type=schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not {what}: {error}") from error
