"""Reads PTX into variables, functions and statements. It knows the syntax, and no instruction."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

# The largest of our own modules has a fiftieth of this.
MOST_CHARACTERS = 50_000_000
_DEEPEST_SCOPE = 200

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ITEM = re.compile(
    r"""\s*(?:
      \.loc\s+(?P<place>\d+\s+\d+\s+\d+)(?:[^\n]*?inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?[^\n]*
    | \.file\s+(?P<file>\d{1,9})\s+"(?P<path>[^\n]*?)"[^\n]*
    | \.(?:version|target|address_size)\b[^\n]*
    | \.section\b[^{}]*\{[^}]*\}
    | (?P<brace>[{}])
    | (?P<label>[\w$%]+)\s*:(?!:)
    | (?:\.(?:visible|weak|extern)\s+){0,2}\.(?P<kind>entry|func)\b(?P<head>[^{;]*)(?P<end>[{;])
    | (?P<statement>[^;]*);
    )""",
    re.VERBOSE,
)
_HEAD = re.compile(r"\s*(?:\(([^()]*)\)\s*)?([\w$%]+)\s*(?:\(([^()]*)\))?(.*)", re.DOTALL)
_ATTRIBUTES = re.compile(r"(?:\s*\.(?:align\s+\d+|attribute\s*\([^()]*\)|[\w:]+))+")
_DECLARATOR = re.compile(r"\s*([\w$%]+)\s*(?:<(\d{1,9})>)?((?:\s*\[\d{0,12}\])*)\s*")
_TYPE = re.compile(r"\.(?:pred|(?:[bsuf]|bf)(8|16|32|64|128)(x2)?)\b")
_SPACE = re.compile(r"\.(reg|param|local|shared|global|const)\b")
_INSTRUCTION = re.compile(r"(?:@\s*(!?)\s*([\w$%]+)\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|\([^()]*\)|[^,\s][^,]*")
_NUMBERED = re.compile(r"(.*\D)(\d{1,9})")


class PtxError(Exception):
    """The text is not PTX, or is of a form that this reader lacks."""


class Place(NamedTuple):
    file: int
    line: int


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    element_bytes: int
    # Zero for an array of open size, such as dynamic shared memory.
    count: int = 1
    alignment: int = 1
    is_predicate: bool = False
    initial: list[str] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return self.element_bytes * self.count


@dataclass(eq=False)
class Label:
    # The number of the statement that follows it.
    position: int
    # Of a table for an indexed branch: the names of its labels.
    targets: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Scope:
    """The names that one pair of braces declares."""

    outer: "Scope | None" = None
    names: "dict[str, Variable | Label | Function]" = field(default_factory=dict)
    # For `.reg .b32 %r<100>`: the count, and what each of the registers is like.
    ranges: dict[str, tuple[int, Variable]] = field(default_factory=dict)

    def find(self, name: str) -> "Variable | Label | Function | None":
        if name in self.names:
            return self.names[name]
        numbered = _NUMBERED.fullmatch(name) if self.ranges else None
        if numbered and numbered[1] in self.ranges:
            count, like = self.ranges[numbered[1]]
            if int(numbered[2]) < count:
                found = Variable(name, "reg", like.element_bytes, is_predicate=like.is_predicate)
                self.names[name] = found
                return found
        return self.outer.find(name) if self.outer else None


class Statement(NamedTuple):
    opcode: str
    # Each as it is written, such as `%r1`, `{%f1, %f2}` or `[%rd1+8]`.
    operands: list[str]
    predicate: str | None
    is_negated: bool
    scope: Scope
    # Its line in the source, and then the lines at which its function was inlined.
    places: tuple[Place, ...]


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    # Such as `maxntid`, with their numbers.
    directives: dict[str, list[int]]
    is_defined: bool = False
    statements: list[Statement] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


@dataclass
class Ptx:
    scope: Scope = field(default_factory=Scope)
    functions: list[Function] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)


def parse(text: str) -> Ptx:
    if len(text) > MOST_CHARACTERS:
        raise PtxError(f"its PTX has more than {MOST_CHARACTERS:,} characters")
    text = _COMMENT.sub(lambda found: found[1] or " ", text).rstrip("\0 \t\r\n")
    reader, position = _Reader(), 0
    while position < len(text):
        if not (item := _ITEM.match(text, position)):
            raise _unreadable(text[position:])
        reader.read(item)
        position = item.end()
    if reader.depth:
        raise PtxError("its PTX ends inside a function")
    return reader.ptx


def split_list(operand: str) -> list[str]:
    """Return the items of a list in brackets of any kind."""
    return [each.strip() for each in operand.strip()[1:-1].split(",") if each.strip()]


class _Reader:
    def __init__(self) -> None:
        self.ptx, self.depth = Ptx(), 0
        self._scope = self.ptx.scope
        self._function: Function | None = None
        self._places: tuple[Place, ...] = ()
        self._places_at: dict[tuple[str, ...], tuple[Place, ...]] = {}

    def read(self, item: re.Match[str]) -> None:
        if item["statement"]:
            self._read_statement(item["statement"].strip())
        elif item["place"]:
            self._move_to(item["place"].split(), (item["caller"] or "").split())
        elif item["label"] and self._function:
            self._function.labels.append(Label(len(self._function.statements)))
            self._scope.names[item["label"]] = self._function.labels[-1]
        elif item["kind"] and not self._function:
            self._read_head(item["kind"] == "entry", item["head"], item["end"] == "{")
        elif item["brace"] == "{" and self._function:
            self._open_scope()
        elif item["brace"] == "}" and self._scope.outer:
            self._scope, self.depth = self._scope.outer, self.depth - 1
            self._function = self._function if self.depth else None
        elif item["file"]:
            self.ptx.files[int(item["file"])] = item["path"]
        elif item["brace"] or item["label"] or item["kind"]:
            raise _unreadable(item[0])

    def _open_scope(self) -> None:
        self._scope, self.depth = Scope(self._scope), self.depth + 1
        if self.depth > _DEEPEST_SCOPE:
            raise PtxError(f"its PTX has braces more than {_DEEPEST_SCOPE} deep")

    def _move_to(self, place: list[str], caller: list[str]) -> None:
        own = Place(int(place[0][:9]), int(place[1][:9]))
        callers = self._places_at.get(tuple(caller), ())[: _DEEPEST_SCOPE - 1]
        self._places_at[tuple(place)] = (own, *callers)
        # Line 0 marks code that the compiler has merged, which lies near the line before it.
        if own.line:
            self._places = (own, *callers)

    def _read_head(self, is_kernel: bool, head: str, has_body: bool) -> None:
        if not (found := _HEAD.fullmatch(head)):
            raise _unreadable(head)
        results, parameters = (
            [self._declared(each)[0][0] for each in split_list(f"({found[part] or ''})")]
            for part in (1, 3)
        )
        directives = {
            name: [int(each) for each in re.findall(r"\d{1,9}", numbers)]
            for name, numbers in re.findall(r"\.(\w+)([\d\s,]*)", found[4])
        }
        function = Function(found[2], is_kernel, results, parameters, directives, has_body)
        if has_body or function.name not in self._scope.names:
            self._scope.names[function.name] = function
        if has_body:
            self.ptx.functions.append(function)
            self._function, self._places = function, ()
            self._open_scope()
            self._scope.names |= {each.name: each for each in (*results, *parameters)}

    def _read_statement(self, text: str) -> None:
        function = self._function
        if text.startswith((".pragma", ".callprototype", ".calltargets")) or not text:
            return
        if text.startswith(".branchtargets") and function and function.labels:
            function.labels[-1].targets = re.findall(r"[\w$%]+", text)[1:]
        elif text.startswith("."):
            self._declare(text)
        elif function and (found := _INSTRUCTION.fullmatch(text)):
            operands = [each.strip() for each in _OPERAND.findall(found[4])]
            function.statements.append(
                Statement(found[3], operands, found[2], bool(found[1]), self._scope, self._places)
            )
        else:
            raise _unreadable(text)

    def _declare(self, text: str) -> None:
        for variable, numbered in self._declared(text):
            if numbered is not None:
                self._scope.ranges[variable.name] = (numbered, variable)
                continue
            self._scope.names[variable.name] = variable
            if self._function:
                self._function.variables.append(variable)

    def _declared(self, text: str) -> list[tuple[Variable, int | None]]:
        """Return each variable of a declaration, with its count if it is a range of registers."""
        declaration, _, initial = text.partition("=")
        attributes = _ATTRIBUTES.match(declaration)
        space = attributes and _SPACE.search(attributes[0])
        kind = attributes and _TYPE.search(attributes[0])
        if not (attributes and space and kind):
            raise _unreadable(text)
        size = int(kind[1] or 32) // 8 * (2 if kind[2] else 1)
        # The alignment after `.ptr` is that of the memory that a parameter points to.
        aligned = re.search(r"\.align\s+(\d{1,6})", attributes[0].partition(".ptr")[0])
        vector = re.search(r"\.v([248])\b", attributes[0])
        size *= int(vector[1]) if vector else 1
        values = re.sub(r"[{}\s]", "", initial).split(",") if initial else []
        found = []
        for each in declaration[attributes.end() :].split(","):
            if not (declarator := _DECLARATOR.fullmatch(each)):
                raise _unreadable(text)
            count = 1
            for extent in re.findall(r"\[(\d*)\]", declarator[3]):
                count *= int(extent or len(values))
            alignment = max(size, int(aligned[1]) if aligned else 1)
            variable = Variable(
                declarator[1], space[1], size, count, alignment, not kind[1], values
            )
            found.append((variable, int(declarator[2]) if declarator[2] else None))
        return found


def _unreadable(text: str) -> PtxError:
    return PtxError(f"it cannot read the PTX `{' '.join(text[:200].split())[:60]}`")
