"""How a plan is repeated until its own kernels say that the work is done."""

from dataclasses import dataclass
from typing import Literal

# What a kernel writes to the word that the host polls. The host clears it before each pass.
NO_ANSWER, GO_ON, STOP = range(3)
# The kernels that decide for a user's loop.
LOOP_KERNELS = "own/repeat.cu"

Decider = Literal["host_poll", "while_node", "tail_launch"]


@dataclass(frozen=True)
class Repeat:
    """A run of the plan's steps is one pass, and its last launch decides whether another follows.

    The device replaces that launch's last argument by a 64-bit handle, through which it answers:

    - `host_poll`: the address of a word of host memory, to which it writes GO_ON or STOP.
    - `while_node`: the condition of a WHILE node.
    - `tail_launch`: the graph that it launches to go on, or zero for the graph that it runs in.
    """

    by: Decider
    # The kernels must stop by themselves within this many. Only the host can also enforce it.
    most_passes: int
    # How many steps run once before the passes, and once after them. Tail launches allow none.
    before: int = 0
    after: int = 0

    @property
    def needs_graph(self) -> bool:
        return self.by != "host_poll"
