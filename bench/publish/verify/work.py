"""What was launched and on how much: case sizes and the variants' outcomes."""

from bench.formatting import counted, listed
from bench.publish.cases.family_views import views_of
from bench.records.saved_run import SavedRun
from bench.records.sweep_record import spelled_point
from bench.records.verification import Check


def check_work(run: SavedRun) -> Check:
    check, summary = Check("work", run.name), run.summary
    points = summary.points
    for name, record in summary.cases.items():
        nodes = summary.graph_nodes.get(name, {})
        faults = list(views_of(record.family).case_faults(name, record, nodes))
        at = f" at {spelled_point(points[name])}" if name in points else ""
        faults += (f"{variant} failed its checks: {why}" for variant, why in record.failed.items())
        if doubtful := dict.fromkeys([*record.unverified, *record.unmatched]):
            faults.append(f"the outputs of {listed(doubtful)}{at} were not shown to be right")
        check.faults += [f"{run.summary_name}, {name}: {fault}." for fault in faults]
    if summary.cases:
        check.verified.append(f"the sizes of {counted(len(summary.cases), 'case')} add up")
    return check
