"""What `figures`, `verify` and `report` need of a stored record, of timings or of counters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bench.publish.document import Block
from bench.records.saved_files import SavedFiles
from bench.records.verification import Verification

if TYPE_CHECKING:
    from bench.publish.figures.drawing import Drawing


class FigureSet(NamedTuple):
    drawings: Sequence["Drawing"]
    # Why other figures cannot be drawn.
    left_out: list[str]
    # Chrome traces by their file's name. They are made only if they are read.
    traces: Iterator[tuple[str, bytes]]


class Publication(ABC):
    files: SavedFiles

    @abstractmethod
    def origin(self) -> str:
        """Say who measured it, on what and when."""

    @abstractmethod
    def conditions(self) -> dict[str, str]: ...

    @abstractmethod
    def disturbances(self) -> list[str]: ...

    @abstractmethod
    def verification(self) -> Verification: ...

    @abstractmethod
    def figures(self, cases: Sequence[str] = (), mode: str = "graph") -> FigureSet: ...

    @abstractmethod
    def findings(self) -> Iterator[Block]: ...

    @abstractmethod
    def tables(self) -> Iterator[Block]: ...
