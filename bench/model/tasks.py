"""A task graph says which kinds of task a variant has, and which of them wait for which.

Tasks come in numbered groups. In a tiled softmax a group is a row, and the task that merges a row
waits for that row's tasks of the kind before. A run stores the graph, so that its traces can be
checked and drawn without the family's code.
"""

from typing import Annotated

from msgspec import Meta, Struct

# Safe as a cell of a trace's CSV file.
_Word = Annotated[str, Meta(pattern=r"^\w[\w.-]{0,59}\Z")]

# The label of a kind whose tasks only wait. Figures show it in grey.
WAITING = "waiting"
# The group of a trace in which each of a user's launches is a kind of task.
LAUNCH = "launch"


class Wait(Struct, frozen=True):
    kind: _Word
    # A task of group g waits for that kind's tasks of group g + offset, if there is such a group.
    # None: it waits for all of that kind's tasks.
    offset: Annotated[int, Meta(ge=-(2**31), le=2**31)] | None = 0


class TaskKind(Struct, frozen=True):
    name: _Word
    # For a figure's legend. Kinds with the same label share a colour.
    label: str
    waits: tuple[Wait, ...] = ()
    may_repeat: bool = False
    # Each group has one such task, which then has no number of its own.
    is_whole_group: bool = False


class TaskGraph(Struct, frozen=True):
    kinds: Annotated[tuple[TaskKind, ...], Meta(min_length=1)]
    # What a group is and what one task works on, such as a layer and a block. They head two
    # columns of a trace's file.
    group: _Word
    item: _Word

    @property
    def has_groups(self) -> bool:
        offsets = {wait.offset for kind in self.kinds for wait in kind.waits} - {None}
        return bool(offsets) or any(kind.is_whole_group for kind in self.kinds)

    @property
    def groups_follow_each_other(self) -> bool:
        """A model's layers follow each other, and a matrix's rows do not."""
        return any(wait.offset for kind in self.kinds for wait in kind.waits)

    def __post_init__(self) -> None:
        names = {kind.name for kind in self.kinds}
        awaited = {wait.kind for kind in self.kinds for wait in kind.waits}
        if len(names) < len(self.kinds) or not awaited <= names:
            raise ValueError("a task graph names a kind twice, or waits for one that it lacks")
        columns = {"kind", self.group, self.item, "start_ns", "end_ns", "sm", "worker", "visits"}
        if len(columns) < 8:
            raise ValueError("a task graph's group and item need names of their own")
