"""Finds the declarations and kernels in preprocessed CUDA, and edits the text line for line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from bench.devices.emulator.gxx import INCLUDE, Place

_MARKER = re.compile(r'^# (\d+) "(.*)"([ \d]*)$', re.MULTILINE)
_NOT_CODE = re.compile(
    r"""^#.*|(?<!\w)R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|(?<![\da-fA-F])'(?:\\.|[^'\\\n])+'""",
    re.MULTILINE,
)
_ATTRIBUTE = re.compile(r"\b(__attribute__|alignas|__launch_bounds__|__cluster_dims__)\s*\(")
_NAMESPACE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b\s*([\w:]*)|extern)\s*")
_ENDS_FUNCTION_HEAD = re.compile(r"(?:\)(?:\s|const|noexcept|override|&)*(?:->[^;{}]*)?|\}\s*)\Z")
_BRACKETS = {"(": re.compile(r"[()]"), "{": re.compile(r"[{}]")}


@dataclass(frozen=True)
class Span:
    start: int
    end: int

    def holds(self, position: int) -> bool:
        return self.start <= position < self.end


@dataclass
class Declaration:
    """One statement of a namespace."""

    span: Span
    namespaces: list[str]
    # A function has one body, and a class has one for each function that it defines.
    bodies: list[Span] = field(default_factory=list)


class Source:
    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: dict[Span, str] = {}
        self._lines: list[tuple[Span, Place]] = []
        # The same length as the text, but blank wherever that is not the module's own code.
        self.code = _NOT_CODE.sub(lambda found: " " * len(found[0]), self._own_text())
        # Attributes are blanked too, since their brackets look like a function's.
        self.attributes: list[tuple[str, Span]] = []
        for found in _ATTRIBUTE.finditer(self.code):
            span = Span(found.start(), self.closing(found.end() - 1))
            self.attributes.append((found[1], span))
            self.code = _overwrite(self.code, span, " " * (span.end - span.start))
        self.declarations = list(self._declarations())

    def text_of(self, span: Span) -> str:
        return self._text[span.start : span.end]

    def closing(self, opening: int) -> int:
        """The position after the bracket that closes the one at `opening`."""
        depth = 0
        for found in _BRACKETS[self.code[opening]].finditer(self.code, opening):
            depth += 1 if found[0] == self.code[opening] else -1
            if depth == 0:
                return found.end()
        return len(self.code)

    def place_of(self, position: int) -> Place:
        return next(place for span, place in self._lines if position <= span.end)

    def spans_at(self, place: Place) -> list[Span]:
        """Empty if the line is not the module's own. A header may be included more than once."""
        return self._spans_by_place.get(place, [])

    def is_in_function(self, position: int) -> bool:
        return any(body.holds(position) for each in self.declarations for body in each.bodies)

    def replace(self, span: Span, text: str) -> None:
        """Earlier edits inside the span are dropped. Later lines keep their numbers."""
        self._edits = {at: edit for at, edit in self._edits.items() if not span.holds(at.start)}
        later_lines = self.text_of(span).split("\n")[1:]
        markers = [line if _MARKER.match(line) else "" for line in later_lines]
        self._edits[span] = "\n".join([text, *markers])

    def edited(self) -> str:
        parts, position = [], 0
        for span in sorted(self._edits, key=lambda span: span.start):
            parts += [self._text[position : span.start], self._edits[span]]
            position = span.end
        return "".join([*parts, self._text[position:]])

    @cached_property
    def _spans_by_place(self) -> dict[Place, list[Span]]:
        spans = defaultdict(list)
        for span, place in self._lines:
            spans[place].append(span)
        return spans

    def _own_text(self) -> str:
        """Blanks the headers of the system and of the emulator, and notes where each line lies."""
        markers, foreign = list(_MARKER.finditer(self._text)), set()
        parts, position = [], 0
        for marker, following in zip(markers, [*markers[1:], None], strict=True):
            file, flags = re.sub(r"\\(.)", r"\1", marker[2]), marker[3].split()
            if {"1", "3"} <= set(flags) or file.startswith(f"{INCLUDE}/"):
                foreign.add(file)
            if file in foreign:
                continue
            start, end = marker.end() + 1, following.start() if following else len(self._text)
            parts += ["\n".rjust(start - position), self._text[start:end]]
            position = max(start, end)
            for number, line in enumerate(parts[-1].split("\n")[:-1], int(marker[1])):
                self._lines.append((Span(start, start + len(line)), Place(file, number)))
                start += len(line) + 1
        return "".join(parts).ljust(len(self._text))

    def _declarations(self) -> Iterator[Declaration]:
        namespaces: list[str] = []
        bodies: list[Span] = []
        # `depth` counts the open braces of classes and initialisers.
        start = head = position = depth = 0
        while found := re.compile(r"[({};]").search(self.code, position):
            position, has_ended = found.end(), False
            if found[0] == "(":
                position = self.closing(found.start())
                continue
            before = self.code[head : found.start()].strip()
            if found[0] == ";":
                has_ended = depth == 0
            elif found[0] == "}" and depth:
                depth -= 1
                continue
            elif found[0] == "}":
                del namespaces[-1:]
                start = position
            elif not depth and (namespace := _NAMESPACE.fullmatch(before)):
                namespaces.append(namespace[1] or "")
                start = position
            elif _ENDS_FUNCTION_HEAD.search(before):
                position = self.closing(found.start())
                bodies.append(Span(found.start(), position))
                has_ended = depth == 0
            else:
                depth += 1
            if has_ended:
                first = position - len(self._with_attributes[start:position].lstrip())
                yield Declaration(Span(first, position), list(filter(None, namespaces)), bodies)
                start, bodies = position, []
            head = position

    @cached_property
    def _with_attributes(self) -> str:
        code = self.code
        for _, span in self.attributes:
            code = _overwrite(code, span, "_" * (span.end - span.start))
        return code


def _overwrite(text: str, span: Span, new: str) -> str:
    return text[: span.start] + new + text[span.end :]
