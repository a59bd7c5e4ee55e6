"""What follows from a kernel's metrics. Whatever rests on a missing one stays unknown."""

from bench.counters import labels
from bench.counters.operations import operation_counters
from bench.counters.record import Bound, Kernel, Metric, Number, tidy

# Below this share of both peaks, Nsight Compute's own rule blames latency.
BUSY_PERCENT = 60
# In GB/s. It is a third of what the slowest usual link, PCIe 3 with 16 lanes, delivers.
_BUSY_LINK = 4
_SECTOR_BYTES = 32
# Each pair is of one clock.
_CYCLES_AND_RATES = [
    (f"{unit}__cycles_elapsed.{roll_up}", f"{unit}__cycles_elapsed.avg.per_second")
    for unit in ("sm", "smsp", "gpc")
    for roll_up in ("avg", "max")
]
_SM_CLOCKS = tuple(dict.fromkeys(rate for _, rate in _CYCLES_AND_RATES))


class _Values:
    def __init__(self, metrics: dict[str, Metric]) -> None:
        self.metrics = metrics

    def first(self, unit: str | None, *names: str) -> Number | None:
        """Return the first of these metrics that has a value, in `unit` if that is given."""
        for name in names:
            metric = self.metrics.get(name)
            if metric is None or (unit and metric.unit != unit):
                continue
            if isinstance(value := metric.value, (int, float)) and value >= 0:
                return value
        return None


def derive(kernel: Kernel) -> Kernel:
    """Fills in its fields."""
    values = _Values(kernel.metrics)
    first = values.first
    kernel.duration_ns = first(
        "ns", labels.DURATION, "gpu__time_duration.avg", "gpu__time_duration"
    )
    if kernel.duration_ns is None:
        times = (
            _over(first(None, cycles), first("hz", rate), 1e9) for cycles, rate in _CYCLES_AND_RATES
        )
        kernel.derived_duration_ns = next(filter(None, times), None)
    kernel.sm_percent = first("%", labels.SM_SHARE)
    kernel.memory_percent = first("%", labels.MEMORY_SHARE)
    kernel.dram_percent = first(
        "%", labels.DRAM_SHARE, "dram__throughput.avg.pct_of_peak_sustained_elapsed"
    )
    kernel.l2_percent = first("%", labels.L2_SHARE)
    kernel.occupancy_percent = first("%", labels.OCCUPANCY)
    kernel.registers = first(None, labels.REGISTERS)
    kernel.shared_bytes = _shared_bytes(values)
    _derive_traffic(kernel, values)
    kernel.bound = _bound(kernel)
    _derive_operations(kernel, values)
    return kernel


def _shared_bytes(values: _Values) -> Number | None:
    """Return a block's shared memory, with the part that the driver takes."""
    whole = values.first("byte/block", labels.SHARED)
    static, dynamic, driver = (
        values.first("byte/block", f"{labels.SHARED}_{part}")
        for part in ("static", "dynamic", "driver")
    )
    if whole is not None or static is None or dynamic is None:
        return whole
    return static + dynamic + (driver or 0)  # older versions print no driver's part


def _bound(kernel: Kernel) -> Bound | None:
    levels = kernel.memory_percent, kernel.dram_percent, kernel.l2_percent
    memory = max((each for each in levels if each is not None), default=None)
    if kernel.sm_percent is None or memory is None:
        return None
    if memory >= max(kernel.sm_percent, BUSY_PERCENT):
        return "memory"
    # Memory's share is that of its busiest level, so one level alone cannot rule it out.
    if kernel.memory_percent is None and None in (kernel.dram_percent, kernel.l2_percent):
        return None
    if kernel.sm_percent >= BUSY_PERCENT:
        return "compute"
    # No share of peak covers the links to the host and to other GPUs.
    host, peer = kernel.host_bytes or 0, kernel.peer_bytes or 0
    remote = max(host, peer)
    if remote > (kernel.dram_bytes or 0) and (_over(remote, kernel.time_ns) or 0) >= _BUSY_LINK:
        return "host memory" if host >= peer else "peer memory"
    return "latency"


def _derive_traffic(kernel: Kernel, values: _Values) -> None:
    read, written = kernel.bytes_read, kernel.bytes_written = [
        values.first("byte", f"dram__bytes_{way}.sum", f"dram__bytes_op_{way}.sum")
        for way in ("read", "write")
    ]
    rate = values.first("byte/s", labels.DRAM_RATE)
    moved = (
        values.first("byte", "dram__bytes.sum")
        if read is None or written is None
        else read + written
    )
    kernel.dram_bytes = moved if moved is not None else _product(rate, kernel.time_ns, 1e-9)
    kernel.gb_per_s = _product(rate, 1e-9) if rate is not None else _over(moved, kernel.time_ns)
    kernel.host_bytes, kernel.peer_bytes = (
        _product(values.first(None, name, name.replace("_lookup_miss", "")), _SECTOR_BYTES)
        for name in (labels.HOST_SECTORS, labels.PEER_SECTORS)
    )
    a_cycle = values.first("byte/cycle", "dram__bytes.sum.peak_sustained")
    kernel.peak_gb_per_s = _product(a_cycle, values.first("hz", labels.DRAM_CLOCK), 1e-9)


def _derive_operations(kernel: Kernel, values: _Values) -> None:
    counters = operation_counters(tuple(kernel.metrics))
    clock, seconds = values.first("hz", *_SM_CLOCKS), _product(kernel.time_ns, 1e-9)
    kernel.peak_fp32_gflop_per_s = _product(values.first(None, labels.PEAK_FFMA), clock, 2e-9)
    if not counters.each:
        return
    spans = {
        ".sum": 1,
        ".sum.per_second": seconds,
        ".sum.per_cycle_elapsed": _product(seconds, clock),
    }
    counts = [
        _product(values.first(None, metric), spans[roll_up], operations)
        for metric, roll_up, operations in counters.each
    ]
    if any(
        count and "_op_d" in each.metric for count, each in zip(counts, counters.each, strict=True)
    ):
        kernel.peak_fp64_gflop_per_s = _product(values.first(None, labels.PEAK_DFMA), clock, 2e-9)
    knows_tensor = (
        counters.has_tensor or values.first(None, "sm__inst_executed_pipe_tensor.sum") == 0
    )
    is_partial = None in counts or not (counters.has_all_instructions and knows_tensor)
    flops = round(sum(filter(None, counts)))
    # "At least none" would be read as none.
    if flops or not is_partial:
        kernel.flops, kernel.flops_partial = tidy(flops), is_partial
        kernel.gflop_per_s = _over(flops, kernel.time_ns)


def _product(first: Number | None, second: Number | None, scale: float = 1) -> Number | None:
    return None if first is None or second is None else _rounded(first * second * scale)


def _over(above: Number | None, below: Number | None, scale: float = 1) -> Number | None:
    return None if above is None or not below else _rounded(above * scale / below)


def _rounded(number: float) -> Number | None:
    return tidy(float(f"{number:.12g}"))
