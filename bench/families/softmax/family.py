"""The row and dag families. A new variant takes a kernel file, a plan builder and an entry here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.contract.family import Family, Trial
from bench.families.floors import COPY, EMPTY
from bench.families.softmax import cases
from bench.families.softmax.cases import Case
from bench.model.variant import Variant, lazily
from bench.records.summary import CaseRecord

if TYPE_CHECKING:
    from bench.contract.problem import Problem
    from bench.records.traces import Trace

# The float64 reference, its temporaries and each variant's output.
_HOST_BYTES_PER_ELEMENT = 52


def _function(name: str) -> Callable[..., Any]:
    return lazily(f"bench.families.softmax.{name}")


class _Softmax(Family):
    name_forms = cases.SOFTMAX_FORMS
    views = "bench.families.softmax.views:SoftmaxViews"
    device_bytes_per_element: int
    # On the device and on the host: tile tables, statistics, stamps and traces.
    bytes_per_row: tuple[int, int]

    def problem(self, case: Case, seed: int) -> "Problem":
        from bench.families.softmax.problem import SoftmaxProblem

        return SoftmaxProblem(case, seed)

    def case_from_name(self, name: str) -> Case | None:
        case = cases.case_from_name(name)
        return case if case and case.family == self.name else None

    def case_from_entry(self, entry: Mapping[str, Any], folder: Path) -> Case:
        from bench.families.softmax.case_entries import case_from_entry

        return case_from_entry(entry, folder)

    def memory_needed(self, case: Case) -> tuple[int, int]:
        on_device, on_host = (case.rows * each for each in self.bytes_per_row)
        on_device += case.elements * self.device_bytes_per_element
        return on_device, on_host + case.elements * _HOST_BYTES_PER_ELEMENT

    def record_from_name(self, name: str) -> CaseRecord | None:
        case = self.case_from_name(name)
        return case.record() if case else None


class Row(_Softmax):
    name = "row"
    trial = Trial("row-7-781-balanced", "tuned", {"cuDNN": "cudnn"})
    # The input, the output and `staged`'s temporary.
    device_bytes_per_element, bytes_per_row = 13, (8, 80)
    variants = (
        Variant("staged", "the study's four kernels", _function("study_rows:staged")),
        Variant("fused", "the study's fusion of those", _function("study_rows:fused")),
        Variant("cudnn", "cuDNN's accurate softmax", _function("libraries:cudnn"), is_library=True),
        Variant(
            "torch",
            "PyTorch's softmax",
            _function("libraries:torch"),
            role="peer",
            is_library=True,
        ),
        Variant(
            "triton",
            "our kernel in Triton",
            _function("libraries:triton"),
            _function("libraries:triton_configs"),
            role="peer",
        ),
        Variant(
            "tuned",
            "our fusion, built per width",
            _function("tuned:tuned"),
            _function("tuned:tuned_configs"),
            is_featured=True,
        ),
        COPY,
        EMPTY,
    )

    def library_versions(self) -> dict[str, str]:
        from bench.families import pytorch
        from bench.families.softmax import cudnn

        return cudnn.versions() | pytorch.versions()


class Dag(_Softmax):
    name = "dag"
    device_bytes_per_element, bytes_per_row = 9, (700, 2600)
    variants = (
        Variant(
            "separate",
            "the study's three kernels",
            _function("study_tiles:separate"),
            is_traced=True,
        ),
        Variant(
            "phased",
            "persistent, grid barriers",
            _function("study_tiles:phased"),
            is_traced=True,
        ),
        Variant(
            "dag",
            "persistent, a queue of tasks",
            _function("study_tiles:dag"),
            is_traced=True,
            colour="vermilion",
        ),
        Variant(
            "pipelined",
            "three tuned kernels",
            _function("controls:pipelined"),
            _function("controls:pipelined_configs"),
            is_traced=True,
            colour="green",
        ),
        Variant(
            "pipelined_pdl",
            "those, with dependent launch",
            _function("controls:pipelined_pdl"),
            _function("controls:pipelined_configs"),
            is_traced=True,
            colour="indigo",
        ),
        Variant(
            "rowwise",
            "one kernel, no scheduler",
            _function("controls:rowwise"),
            _function("controls:rowwise_configs"),
            colour="purple",
        ),
        Variant(
            "dataflow",
            "our tile scheduler",
            _function("dataflow:dataflow"),
            _function("dataflow:dataflow_configs"),
            is_traced=True,
            is_featured=True,
            colour="blue",
        ),
        COPY,
        EMPTY,
    )

    def trace_facts(self, trace: "Trace") -> dict[str, int]:
        a, b = trace.stamps["A"], trace.stamps["B"]
        return {
            "rows": len(b),
            "tiles": len(a),
            "b_before_last_a": trace.early("B", before="A"),
            "c_before_last_a": trace.early("C", before="A"),
            "c_before_last_b": trace.early("C", before="B"),
            "repeated_a": int(a["visits"].sum()) - len(a),
            "repeated_b": int(b["visits"].sum()) - len(b),
        }
