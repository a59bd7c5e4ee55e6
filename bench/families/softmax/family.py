"""The row and dag families. A new variant takes a kernel file, a plan builder and an entry here."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.contract.family import Family, Trial
from bench.families.floors import COPY, EMPTY
from bench.families.softmax import cases
from bench.families.softmax.cases import Case
from bench.model.variant import planned_in
from bench.records.summary import CaseRecord

if TYPE_CHECKING:
    from bench.records.traces import Trace

_STUDY, _CONTROLS = "bench.families.softmax.study", "bench.families.softmax.controls"
_TUNED, _DATAFLOW = "bench.families.softmax.tuned", "bench.families.softmax.dataflow"
_LIBRARIES = "bench.families.softmax.libraries"
# The float64 reference, its temporaries and each variant's output.
_HOST_BYTES_PER_ELEMENT = 52


class _Softmax(Family):
    name_forms = cases.SOFTMAX_FORMS
    problem_class = "bench.families.softmax.problem:SoftmaxProblem"
    views = "bench.families.softmax.views:SoftmaxViews"
    device_bytes_per_element: int
    # On the device and on the host: tile tables, statistics, stamps and traces.
    bytes_per_row: tuple[int, int]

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
        planned_in(_STUDY, "staged", "the study's four kernels"),
        planned_in(_STUDY, "fused", "the study's fusion of those"),
        planned_in(_LIBRARIES, "cudnn", "cuDNN's accurate softmax", is_library=True),
        planned_in(_LIBRARIES, "torch", "PyTorch's softmax", role="peer", is_library=True),
        planned_in(_LIBRARIES, "triton", "our kernel in Triton", is_tunable=True, role="peer"),
        planned_in(
            _TUNED, "tuned", "our fusion, built per width", is_tunable=True, is_featured=True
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
        planned_in(_STUDY, "separate", "the study's three kernels", is_traced=True),
        planned_in(_STUDY, "phased", "persistent, grid barriers", is_traced=True),
        planned_in(
            _STUDY, "dag", "persistent, a queue of tasks", is_traced=True, colour="vermilion"
        ),
        planned_in(
            _CONTROLS,
            "pipelined",
            "three tuned kernels",
            is_tunable=True,
            is_traced=True,
            colour="green",
        ),
        planned_in(
            _CONTROLS,
            "pipelined_pdl",
            "those, with dependent launch",
            is_tunable=True,
            is_traced=True,
            colour="indigo",
        ),
        planned_in(
            _CONTROLS, "rowwise", "one kernel, no scheduler", is_tunable=True, colour="purple"
        ),
        planned_in(
            _DATAFLOW,
            "dataflow",
            "our tile scheduler",
            is_tunable=True,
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
