"""A user's loop: the launches that run it, and the check of how many passes it makes."""

from dataclasses import replace

import numpy as np

from bench.errors import CheckError
from bench.model.plan import Buffer, Intermediate, Kernel, Launch, Memory, Module, Plan, Pointer
from bench.model.repeat import GO_ON, LOOP_KERNELS, STOP, Decider, Repeat

# `Passes` in repeat.cu, before any call.
_NO_CALL = np.array([0, np.iinfo(np.uint32).max, 0], np.uint32)
_CAUSES = (
    "The launches before `repeat` must set all that the loop reads. A sum by atomicAdd can also "
    "round differently in each call"
)


def with_loop(plan: Plan, body: range, done: Pointer, limit: int, by: Decider) -> Plan:
    """Return the plan with the steps in `body` repeated. All streams join around each pass."""
    module = Module.of(LOOP_KERNELS, BY_WHILE_NODE=by == "while_node", GO_ON=GO_ON, STOP=STOP)
    module = replace(module, templates=("begin_loop", "end_pass"))
    passes = Buffer.holding(_NO_CALL)
    begin = Launch(Kernel(module, "begin_loop", 1), 1, (done, passes))
    # The device puts its own handle in the place of the last argument.
    end = Launch(Kernel(module, "end_pass", 1), 1, (done, passes, np.uint32(limit), np.uint64(0)))

    launches = plan.launches
    steps: list[Launch] = []
    places: list[int] = []
    last_join: list[int] = []
    for part, join in (
        (launches[: body.start], begin),
        (launches[body.start : body.stop], end),
        (launches[body.stop :], None),
    ):
        for launch in part:
            after = [places[each] for each in launch.after] + (last_join if launch.stream else [])
            places.append(len(steps))
            steps.append(replace(launch, after=tuple(after)))
        if join:
            last_in_stream = {each.stream: at for at, each in enumerate(steps) if each.stream}
            last_join = [len(steps)]
            steps.append(replace(join, after=tuple(last_in_stream.values())))
    repeat = Repeat(by, limit, before=body.start + 1, after=len(launches) - body.stop)
    counted = Intermediate("passes", passes)
    return replace(plan, steps=tuple(steps), intermediates=(counted,), repeat=repeat)


def forget_passes(plan: Plan, memory: Memory) -> None:
    (counted,) = plan.intermediates
    memory.reset(counted.buffer)


def passes_made(plan: Plan, memory: Memory) -> int:
    """Return the passes of each call since `forget_passes`. Raises CheckError if they differ."""
    assert plan.repeat
    (counted,), limit = plan.intermediates, plan.repeat.most_passes
    _, fewest, most = memory.read(counted.buffer).tolist()
    if not most:
        raise CheckError("its loop broke off before it was done")
    if fewest > limit:
        raise CheckError(f"its loop reached the limit of {limit:,} passes with `until` still zero")
    if fewest != most:
        longest = f"{most:,}" if most <= limit else "its limit"
        raise CheckError(
            f"its loop stopped at pass {fewest:,} in one call and at {longest} in another, on the "
            f"same input. Timed calls follow each other with nothing reset. {_CAUSES}"
        )
    return int(most)


def require_same_passes(found: int, earlier: int, earlier_way: str) -> None:
    if found != earlier:
        raise CheckError(
            f"its loop stopped at pass {found:,}, but at pass {earlier:,} in {earlier_way}, on the "
            f"same input. {_CAUSES}"
        )
