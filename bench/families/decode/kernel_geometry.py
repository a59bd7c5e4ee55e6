"""The blocks and the shared memory that a configuration gives a model's kernels on one device."""

from dataclasses import dataclass

from bench.errors import UnsupportedError
from bench.families.decode.kernel_arguments import PARTIAL_EXTRA_FLOATS
from bench.families.decode.shapes import ModelShape
from bench.families.sizes import ceil_div
from bench.model.plan import HOPPER, Capacity, Kernel, Module
from bench.model.variant import Config

WARP = 32
MOST_THREADS = 512
# In one round each thread takes up to four vectors of eight weights, and a row must fit in a round.
ROUND_VALUES_A_THREAD = 32
# With dependent launch, a kernel and the next one must fit on an SM together.
PDL_OVERLAP = 2
_KIB = 1024
_SM_REGISTERS, _SM_QUARTERS = 65536, 4
# The shared memory of an SM, by architecture. From sm_80 on, each block costs it a further KiB.
_SM_SHARED_KIB = {75: 64, 80: 164, 87: 164, 90: 228, 100: 228, 103: 228, 110: 228}
_OTHER_SM_SHARED_KIB = 100
# With fewer slots than this, a ring could not fill one while the workers read another.
_FEWEST_SLOTS = 2


def row_widths(shape: ModelShape) -> dict[str, int]:
    """Return the lengths of the matrices' rows, by the keys of config.json that give them."""
    return {
        "hidden_size": shape.hidden,
        "num_attention_heads times head_dim": shape.q_width,
        "intermediate_size": shape.mlp,
    }


@dataclass(frozen=True)
class Geometry:
    shape: ModelShape
    capacity: Capacity
    config: Config
    # How many blocks of consecutive kernels should fit on an SM together.
    overlapping_kernels: int = 1

    @property
    def threads(self) -> int:
        return self.config["threads"]

    @property
    def block_threads(self) -> int:
        """A ring has a warp of its own to feed it."""
        return self.threads + (WARP if self.config["stages"] else 0)

    @property
    def blocks(self) -> int:
        """A matrix-vector product runs this many blocks."""
        return self.capacity.sms * self.config.get("blocks_per_sm", 1)

    @property
    def resident_blocks(self) -> int:
        """What the compiler must leave registers for. A worker needs over 64."""
        wanted = self.overlapping_kernels * self.config.get("blocks_per_sm", 1)
        return min(wanted, MOST_THREADS // self.threads)

    @property
    def most_registers(self) -> int:
        """A thread may use this many. A warp takes its registers from one quarter of an SM."""
        warps = ceil_div(self.resident_blocks * self.block_threads // WARP, _SM_QUARTERS)
        return _SM_REGISTERS // _SM_QUARTERS // (warps * WARP)

    @property
    def attention_tasks(self) -> int:
        return self.shape.heads // self.config["task_heads"] * self.config["splits"]

    @property
    def header_bytes(self) -> int:
        """Room for `Header` in block.cuh: two floats a thread, and barriers and small arrays."""
        return 8 * self.threads + 640

    @property
    def shared_bytes(self) -> int:
        """The same for all kernels of a plan, since an SM must drain to change its share of it."""
        slot = 2 * ROUND_VALUES_A_THREAD * self.threads
        scratch, stages = self.header_bytes + self._scratch_bytes, self.config["stages"]
        needed = scratch + min(stages, _FEWEST_SLOTS) * slot
        for blocks in range(self.resident_blocks, 0, -1):
            if needed <= (room := self._room(blocks)):
                return min(room, scratch + stages * slot)
        key, width = max(row_widths(self.shape).items(), key=lambda item: item[1])
        raise UnsupportedError(
            f"with {key} at {width:,}, a block needs {needed:,} bytes of shared memory, "
            f"and this GPU has room for {self._room(1):,}"
        )

    def kernel(self, module: Module, name: str, threads: int) -> Kernel:
        """Left to itself, the driver would split an SM's memory anew to suit each kernel."""
        resident_bytes = self.resident_blocks * (self.shared_bytes + self._reserved_bytes)
        percent = min(100, ceil_div(100 * resident_bytes, self._sm_bytes))
        return Kernel(module, name, threads, shared_bytes=self.shared_bytes, carveout=percent)

    def require_supported(self) -> None:
        longest = ROUND_VALUES_A_THREAD * self.threads
        for key, width in row_widths(self.shape).items():
            if width > longest:
                raise UnsupportedError(
                    f"{key} is {width:,}, and the kernels take up to {longest:,}"
                )
        if self.config["stages"] and self.capacity.architecture < HOPPER:
            raise UnsupportedError("a ring of bulk copies needs sm_90 or later")

    @property
    def _scratch_bytes(self) -> int:
        """The most that a product, attention or the merge needs, as the kernels assert."""
        width, heads = self.shape.head_width, self.config["task_heads"]
        partial = width + PARTIAL_EXTRA_FLOATS
        return 4 * max(
            max(row_widths(self.shape).values()) + 32,
            (heads + 1) * width + heads * (self.threads // WARP + 1) * partial,
            self.config["splits"] * partial,
        )

    @property
    def _sm_bytes(self) -> int:
        return _SM_SHARED_KIB.get(self.capacity.architecture, _OTHER_SM_SHARED_KIB) * _KIB

    @property
    def _reserved_bytes(self) -> int:
        return _KIB if self.capacity.architecture >= 80 else 0

    def _room(self, blocks: int) -> int:
        return self._sm_bytes // blocks - self._reserved_bytes
