"""The types that a case's input and output can have, and the tolerance that each implies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.records.family_keys import TypeName

# The study's, for fp32 arithmetic.
_ABSOLUTE = 1e-7
_RELATIVE = 2e-5


@dataclass(frozen=True)
class Tolerance:
    """The study's tolerance, plus one rounding to nearest where the output is narrower."""

    rounding: float = 0.0
    underflow: float = 0.0

    @property
    def absolute(self) -> float:
        return _ABSOLUTE + self.underflow

    @property
    def relative(self) -> float:
        return _RELATIVE + self.rounding

    def of_row_sum(self, length: Any) -> Any:
        return self.relative + length * self.underflow


@dataclass(frozen=True)
class ElementType:
    code: int  # ELEMENT in element.cuh
    dtype: np.dtype[Any]
    tolerance: Tolerance

    @property
    def per_vector(self) -> int:
        return 16 // self.dtype.itemsize


def element_type(name: TypeName) -> ElementType:
    if name == "fp32":
        return ElementType(0, np.dtype(np.float32), Tolerance())
    import ml_dtypes  # takes over half a second

    code, dtype = (1, np.float16) if name == "fp16" else (2, ml_dtypes.bfloat16)
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    tolerance = Tolerance(float(limits.eps) / 2, float(limits.smallest_subnormal) / 2)
    return ElementType(code, np.dtype(dtype), tolerance)
