"""The two inputs of a case: the one that is timed, and the one that replaces it afterwards."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from bench.contract.problem import TIMED_FIXTURE
from bench.errors import UsageError
from bench.families.softmax.layout import Layout
from bench.model.plan import Array

_CONSTANT, _OFFSET, _DOMINANT, _PLAIN = range(4)


def fixture_input(layout: Layout, fixture: int, seed: int) -> Array:
    if fixture == TIMED_FIXTURE and layout.case.input:
        return _read_input(layout.case.input, layout)
    return _generate(layout, fixture, seed)


def _generate(layout: Layout, fixture: int, seed: int) -> Array:
    values = np.random.default_rng([seed, fixture]).random(layout.elements, np.float32)
    values *= 16
    values -= 8
    # Turning the kinds with the fixture changes every row's softmax, the constant rows' too.
    kinds = ((np.arange(layout.rows) + fixture) % 4).astype(np.uint8)
    kind_at = np.repeat(kinds, layout.row_lengths)
    constant = kinds == _CONSTANT
    values[kind_at == _CONSTANT] = np.repeat(
        values[layout.row_starts[constant]], layout.row_lengths[constant]
    )
    # Without the shift by the max, these rows overflow fp32.
    values[kind_at == _OFFSET] += 80
    values[layout.row_starts[kinds == _DOMINANT]] = 16
    return values.astype(layout.element.dtype, copy=False)


def _read_input(path: Path, layout: Layout) -> Array:
    case = layout.case

    def refuse(reason: str) -> UsageError:
        return UsageError(f"Input {path} of case {case.name}: {reason}.")

    if path.exists() and not path.is_file():
        raise refuse("it is a folder, a pipe or a device, and not a file")
    try:
        stored: Array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise refuse(str(error.strerror)) from error
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise refuse(f"not a whole .npy file of numbers, as numpy.save writes ({error})") from error
    if stored.dtype == "V2":  # how numpy.save writes bfloat16
        if case.dtype != "bf16":
            raise refuse("it seems to hold bfloat16. If so, end the case's name with -bf16")
        stored = stored.view(layout.element.dtype)
    elif stored.dtype.kind in "iu" and stored.itemsize == 2 and case.dtype != "fp32":
        raise refuse(f"its {stored.dtype} could be numbers or bit patterns. Save it as float32")
    elif stored.dtype.kind not in "fiu":
        raise refuse(f"it holds {stored.dtype}, not real numbers")

    shapes: list[tuple[int, ...]] = [(layout.elements,)]
    if np.ptp(layout.row_lengths) == 0:
        shapes.insert(0, (layout.rows, layout.cols))
    if stored.shape not in shapes:
        raise refuse(f"its shape is {stored.shape}, not {' or '.join(map(str, shapes))}")

    with np.errstate(over="ignore"):
        rounded = np.array(stored, layout.element.dtype, order="C").ravel()
    values = rounded.astype(np.float32, copy=False)
    usable = values < np.inf
    if not usable.all():
        element = int(usable.argmin())
        raise refuse(
            f"{layout.locate(element)} (counting from 0) is {stored.flat[element]}. "
            f"NaN, +inf and values beyond {case.dtype} have no softmax"
        )
    masked = np.maximum.reduceat(values, layout.row_starts) == -np.inf
    if masked.any():
        raise refuse(
            f"row {masked.argmax()} (counting from 0) is wholly masked: in {case.dtype} "
            "every entry is -inf, so it has no softmax"
        )
    return rounded
