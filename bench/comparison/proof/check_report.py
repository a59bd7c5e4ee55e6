"""Says what was and was not checked of a user's graph."""

from collections.abc import Iterator, Mapping, Sequence

from bench.comparison.proof.caller import CALLS_IN_A_ROW, LONG_RUN, Caller
from bench.comparison.proof.expectation import Expectation
from bench.comparison.state.find_arrays import MAX_OBJECTS
from bench.formatting import counted, listed
from bench.records.summary import CheckReport


def report_of(
    caller: Caller,
    expected: Mapping[str, Expectation],
    is_exact: bool,
    drifting: Sequence[str],
    ignores_inputs: bool,
) -> CheckReport:
    """Report on a graph. In the `drifting` names, many replays differ from as many calls.

    If the work is unverified, the first thing that was not checked is the reason.
    """
    compared = {name: each for name, each in expected.items() if each.is_comparable}
    too_large = _too_large(caller)
    is_large_unchecked = any(name in expected and name not in compared for name in too_large)
    may_differ = bool(caller.captured_agreement and caller.captured_agreement.outcome == "unknown")
    has_no_output = compared.keys().isdisjoint(caller.outputs)
    doubts = list(_drift(caller, drifting))
    if ignores_inputs:
        doubts.append(
            "Whether it computes its outputs: they stay the same with other values in `inputs`, "
            "as a cached answer would."
        )
    return CheckReport(
        verified=not (has_no_output or is_large_unchecked or may_differ or doubts),
        checked=list(_checked(caller, compared, is_exact)),
        not_checked=[*doubts, *_not_checked(caller, expected, too_large)],
        not_restored=not_restored(caller)[:100],
        cautions=[*cautions_of(caller), *(() if drifting else _host_changes(caller))],
    )


def cautions_of(caller: Caller) -> Iterator[str]:
    plain, name = caller.plain, caller.work.name
    if plain.waits:
        place = f" (at {plain.waits_at})" if plain.waits_at else ""
        effect = "" if plain.replays_a_graph else ", and its graph does not"
        yield f"A plain call of {name} waits for the GPU{place}{effect}."
    if plain.has_other_operations:
        yield (
            f"{name} asks whether it is being captured, and its graph holds other operations than "
            f"a plain call: {plain.other_operations}. The verdict includes that difference."
        )


def not_restored(caller: Caller) -> list[str]:
    """Name what stays changed. If there is a `reset`, restoring is up to the user."""
    state = caller.state
    if caller.work.reset:
        return []
    changed = state.journal.changed(state.journal.too_large)
    return [
        *(name for array, name in state.followed.names.items() if array in changed),
        *state.irreversible,
    ]


def _host_changes(caller: Caller) -> Iterator[str]:
    if caller.host_changes:
        is_reset = caller.work.reset and caller.long_run > LONG_RUN
        resets = f", with a `reset` after every {LONG_RUN}" if is_reset else ""
        yield (
            f"Calls of {caller.work.name} change a value on the host "
            f"({listed(caller.host_changes, 3)}), and a replay does not. No difference was seen "
            f"within {counted(caller.long_run, 'call')}{resets}. If a later call depends on that "
            "value, the graph goes wrong from there on."
        )


def _drift(caller: Caller, drifting: Sequence[str]) -> Iterator[str]:
    if drifting:
        yield (
            f"Why many replays leave other values in {listed(drifting, 3)} than as many calls do. "
            f"It may be rounding, or that calls change {listed(caller.host_changes, 3)} on the "
            "host. Change that outside the callable."
        )


def _too_large(caller: Caller) -> list[str]:
    arrays = caller.outputs | caller.arrays_at_start
    return [name for name, array in arrays.items() if array in caller.journal.too_large]


def _checked(caller: Caller, compared: Mapping[str, Expectation], is_exact: bool) -> Iterator[str]:
    if compared:
        how = "bit for bit"
        if not is_exact or any(each.noise for each in compared.values()):
            allowed = max(each.tolerance for each in compared.values())
            how = f"not bit for bit but within a relative {allowed:.2g}"
        calls = "its captured operations" if caller.plain.has_other_operations else "calls"
        yield (
            f"{CALLS_IN_A_ROW} replays in a row give {listed(compared, 3)} as {calls} do, {how}, "
            "before the timing and after it."
        )
        if caller.state.other_inputs:
            yield "A replay also gives what a call does with other values in `inputs`."
    if (captured := caller.captured_agreement) and captured.outcome == "same":
        yield f"Its captured operations give the outputs of a plain call. {captured.detail}"
    if count := len(set(caller.arrays_at_start.values()) - caller.journal.too_large):
        yield f"No work escaped the capture to the {counted(count, 'array')} it reaches."


def _not_checked(
    caller: Caller, expected: Mapping[str, Expectation], too_large: list[str]
) -> Iterator[str]:
    if not caller.outputs:
        yield "Any output: it returns no GPU array. Return its outputs, or give `outputs`."
    if (captured := caller.captured_agreement) and captured.outcome != "same":
        yield f"Whether its captured operations do what a plain call does. {captured.detail}"
    if unwritten := [name for name in caller.outputs if name not in expected]:
        yield f"{listed(unwritten, 3)}: a call does not write it."
    if varying := [name for name, each in expected.items() if not each.is_comparable]:
        yield (
            f"{listed(varying, 3)}: calls from the same inputs disagree. Give a `reset` that "
            "restores its state and its random numbers."
        )
    if unseen := [name for name in too_large if name not in expected]:
        yield (
            f"{listed(unseen, 3)}: too large to save in host memory. Calls leave it as it is, but "
            "they may write the values that it already holds."
        )
    if caller.state.is_cut_short:
        yield f"Arrays beyond the nearest {MAX_OBJECTS:,} objects that it reaches."
    yield "Work that changes no output and no array that Python holds."
