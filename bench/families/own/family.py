"""The family whose cases users write. Each case brings its own variants."""

from collections.abc import Sequence

from bench.contract.family import Family
from bench.errors import UsageError
from bench.families.own.case import FAMILY, WorkloadCase
from bench.model.variant import Variant
from bench.records.fields import as_name

# The float64 reference and its copies of the inputs, for each byte of an array.
_HOST_BYTES_A_BYTE = 8


class Workloads(Family):
    name = FAMILY
    problem_class = "bench.families.own.problem:WorkloadProblem"
    views = "bench.families.own.views:WorkloadViews"
    is_users = True

    def variants_of(self, case: WorkloadCase) -> Sequence[Variant]:
        return case.variants

    def cases_from_selector(self, selector: str) -> Sequence[WorkloadCase] | None:
        if not (selector.endswith((".py", ".cu")) or ".py:" in selector):
            return None
        from bench.families.own.workload import Workload
        from bench.user_code import TARGET_FORM, Target, running_user_code, theirs

        if selector.endswith(".cu"):
            raise UsageError(
                f"{selector} needs a Python function that describes its arrays and launches in a "
                f"bench.Workload. Give that function as {TARGET_FORM}."
            )
        target = Target.parse(selector)
        with running_user_code():
            found = target.load()
            work = theirs(found) if callable(found) else found
        if not isinstance(work, Workload):
            gives = "returns" if callable(found) else "is"
            kind = "None" if work is None else f"a {type(work).__name__}"
            raise UsageError(f"{target} {gives} {kind}, where a bench.Workload is needed.")
        origin = target.file.resolve(), target.name
        return [WorkloadCase(work.name or as_name(target.name), work, origin)]

    def memory_needed(self, case: WorkloadCase) -> tuple[int, int]:
        arrays = case.work.arrays.values()
        # The floor `copy` has buffers of its own.
        on_device = sum(each.nbytes for each in arrays if each.has_shape) + case.bytes_moved
        checked = sum(each.nbytes for each in arrays if each.is_input or each.is_output)
        return on_device, checked * _HOST_BYTES_A_BYTE
