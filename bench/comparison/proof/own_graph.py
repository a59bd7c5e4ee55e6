"""Times work that launches a graph of its own as it is, since no capture can hold that."""

from bench.comparison.proof.caller import CALLS_IN_A_ROW, Caller
from bench.comparison.proof.check_report import cautions_of, not_restored
from bench.comparison.proof.refusals import stale_graph
from bench.devices.base import Program
from bench.devices.cuda.calls import call_table
from bench.model.modes import GRAPH, STREAM
from bench.model.plan import Plan
from bench.records.summary import CheckReport


class OwnGraph:
    """Both modes time the call itself, so that it can be set against either mode of another."""

    worst_share, checks = 0.0, 0

    def __init__(self, caller: Caller) -> None:
        self.caller, self.name = caller, caller.work.name
        caller.look_at_calls(CALLS_IN_A_ROW)
        device = caller.state.stream.device
        calls = call_table([device.row_calling(caller.plain_call)])

        def run(mode: str) -> None:
            device.stream.time(calls, then_sync=True)

        modes = {STREAM.name: calls, GRAPH.name: calls}
        self.program = Program(Plan(()), run, 0, "digraph dot {\n}\n", calls=modes)

    def report(self) -> CheckReport:
        stale = stale_graph(self.caller)
        doubts = [f"The true time of a call, since {stale}"] if stale else []
        return CheckReport(
            verified=not doubts,
            checked=["What is timed is the call itself."],
            not_checked=[
                *doubts,
                "What its own graph computes, unless another callable is compared.",
            ],
            not_restored=not_restored(self.caller)[:100],
            cautions=list(cautions_of(self.caller)),
            is_graph_already=True,
        )
