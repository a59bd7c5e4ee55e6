"""A module's PTX as text: its functions and variables, and which of them a kernel can reach."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_FUNCTION = re.compile(
    r"^(?:\.\w+\s+)*?\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^{;]*([{;])", re.MULTILINE
)
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak) )?\.(const|global) [^=;\n]*?\.[bsuf](\d+) ([\w$]+)(?:\[(\d+)\])?"
    r"(?: = ([^;]*))?;",
    re.MULTILINE,
)
_BRACE = re.compile(r"//.*|[{}]")
SYMBOL = re.compile(r"[A-Za-z_$%][\w$]*")


class Variable(NamedTuple):
    is_constant: bool
    nbytes: int
    # Empty if it starts as zeros.
    initialiser: str


class PtxText:
    def __init__(self, ptx: str) -> None:
        self._ptx = ptx
        self._spans = list(_function_spans(ptx))
        # A function's prototype comes before its definition, which therefore replaces it here.
        self.functions = {symbol: ptx[start:end] for symbol, start, end in self._spans}
        self.variables = {
            symbol: Variable(space == "const", int(bits) // 8 * int(count or 1), initialiser)
            for space, bits, symbol, count, initialiser in _VARIABLE.findall(ptx)
        }
        # The symbol of each variable, by its name in C++.
        self.symbols = {qualified_name(symbol): symbol for symbol in self.variables}

    def is_kernel(self, symbol: str) -> bool:
        return ".entry" in self.functions.get(symbol, "").partition(symbol)[0]

    def reached_from(self, symbols: Iterable[str]) -> list[str]:
        """Return these functions or variables, and then all that they name, directly or not."""
        known = self.functions.keys() | self.variables.keys()
        reached = [each for each in dict.fromkeys(symbols) if each in known]
        for symbol in reached:
            text = self.functions.get(symbol) or self.variables[symbol].initialiser
            named = set(SYMBOL.findall(text)) & known
            if ".callprototype" in text:
                # It calls through a pointer, which may lead to any function.
                named |= {each for each in self.functions if not self.is_kernel(each)}
            reached += sorted(named.difference(reached))
        return reached

    def with_only(self, kernels: Iterable[str]) -> str:
        """Return the PTX without the functions that neither these kernels nor a variable need."""
        if ".debug_info" in self._ptx:
            return self._ptx  # which names every function
        kept, parts, position = set(self.reached_from([*kernels, *self.variables])), [], 0
        for symbol, start, end in self._spans:
            if symbol not in kept:
                parts.append(self._ptx[position:start])
                position = end
        return "".join([*parts, self._ptx[position:]])


@lru_cache(maxsize=32)
def text_of(ptx: str) -> PtxText:
    return PtxText(ptx)


def qualified_name(symbol: str) -> str:
    """Return a variable's name in C++, such as `ops::taps` for `_ZN3ops4tapsE`."""
    if not (start := re.match(r"_ZN?L?(?=\d)", symbol)):
        return symbol
    rest, parts = symbol[start.end() :], []
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(each for each in parts if not each.startswith(("_INTERNAL_", "_GLOBAL__N")))


def _function_spans(ptx: str) -> Iterator[tuple[str, int, int]]:
    position = 0
    while head := _FUNCTION.search(ptx, position):
        position, depth = head.end(), int(head[2] == "{")
        while depth and (mark := _BRACE.search(ptx, position)):
            depth += {"{": 1, "}": -1}.get(mark[0], 0)
            position = mark.end()
        yield head[1], head.start(), position
