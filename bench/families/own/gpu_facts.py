"""What a user's function may ask of the GPU, to size a grid, an argument or a scratch array."""

from typing import Any

from bench.errors import UsageError
from bench.model.plan import Capacity, Kernel
from bench.user_code import theirs


class GpuFacts:
    def __init__(self, capacity: Capacity, kernel: Kernel | None = None) -> None:
        self._capacity, self._kernel = capacity, kernel
        self.sms, self.l2_bytes = capacity.sms, capacity.l2_bytes
        self.architecture = capacity.architecture

    @property
    def blocks_per_sm(self) -> int:
        """How many blocks of the kernel that is being launched fit on one SM."""
        if self._kernel is None:
            raise UsageError("`blocks_per_sm` is known only in a launch's grid and arguments.")
        return self._capacity.blocks_per_sm(self._kernel)

    def resolve(self, value: Any) -> Any:
        """Return the value or, if it is a function, what it gives for this GPU."""
        return theirs(value, self) if callable(value) else value
