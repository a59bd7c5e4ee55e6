"""Why a point could not be measured, and what that means for a whole sweep."""

from collections.abc import Iterator

from bench.comparison.out_of_memory import first_sentences, is_out_of_memory
from bench.comparison.sites import site_of_error
from bench.errors import BenchError, CheckError, MachineError, UsageError
from bench.records.summary import Summary
from bench.records.sweep_record import PointFailure, spelled_point
from bench.redaction import without_this_machine

_LONGEST_REASON = 1000
# In the order in which they decide the exit code.
_ERRORS: dict[str, type[BenchError]] = {
    "check": CheckError,
    "error": UsageError,
    "machine": MachineError,
}


def failure_of(error: BaseException) -> PointFailure:
    """Only text is kept. The exception would keep the point's arrays alive through its frames."""
    lacks = (each for each in _causes(error) if _is_lack_of_memory(each))
    # Our own error already says what ran out, and what to do.
    if not isinstance(error, MachineError) and (lack := next(lacks, None)):
        return PointFailure("machine", _stored(f"It ran out of memory. {first_sentences(lack)}"))
    if isinstance(error, BenchError):
        reason = _stored("\n".join([str(error), *getattr(error, "__notes__", ())]))
        if isinstance(error, UsageError | MachineError):
            return PointFailure("error" if isinstance(error, UsageError) else "machine", reason)
        return PointFailure("check", reason)
    line = site_of_error(error).user
    place = line.place if line else ""
    where = f" at {place}" if place else ""
    return PointFailure("error", _stored(f"It raised {type(error).__name__}{where}: {error}"))


def problems(summary: Summary) -> Iterator[tuple[str, PointFailure]]:
    """Yield the values of each point that was not measured or is wrong, with the reason."""
    for sweep in summary.sweeps:
        for case, coordinates in sweep.points.items():
            prefix = f"{sweep.name} " if len(summary.sweeps) > 1 else ""
            if problem := sweep.failures.get(case) or _problem_of_case(summary, case):
                yield prefix + spelled_point(coordinates), problem


def require_all_measured(summary: Summary) -> None:
    """Raise the error that decides a command's exit code. The reasons have been shown already."""
    found = dict(problems(summary))
    for kind, error in _ERRORS.items():
        if any(each.kind == kind for each in found.values()):
            names = "; ".join([*list(found)[:6], *(["..."] if len(found) > 6 else [])])
            raise error(f"{len(found):,} of {len(summary.points):,} points did not pass: {names}.")


def _problem_of_case(summary: Summary, case: str) -> PointFailure | None:
    record = summary.cases.get(case)
    if record is None:
        return PointFailure("check", "It was not reached, because the GPU had failed before it.")
    wrong = [f"{name} failed: {why}." for name, why in record.failed.items()]
    wrong += [f"{name}: {record.agreements[name].detail}" for name in record.unmatched]
    if wrong:
        return PointFailure("check", " ".join(wrong))
    if record.only_floors_passed and not record.is_comparison:
        return PointFailure("machine", "No variant could run on this machine.")
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_lack_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or is_out_of_memory(error)


def _stored(reason: str) -> str:
    """Join the lines of a reason into one paragraph, in which each of them ends a sentence."""
    lines = filter(None, (" ".join(line.split()) for line in reason.splitlines()))
    text = " ".join(line if line[-1] in ".:?!" else f"{line}." for line in lines)
    text = without_this_machine(text[:_LONGEST_REASON])
    return text.encode(errors="replace").decode().rstrip(".: ") + "."
