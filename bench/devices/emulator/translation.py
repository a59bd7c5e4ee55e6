"""Turns preprocessed CUDA into C++, and cuts out of it what cannot be emulated."""

import json
import re
from dataclasses import dataclass

from bench.devices.emulator.gxx import Diagnostic, Place
from bench.devices.emulator.preprocessing import Preprocessed
from bench.devices.emulator.source import Declaration, Source, Span

# The most shared memory that a block can have on sm_90.
MOST_SHARED_BYTES = 227 * 1024
# The scheduler keeps a guard band after the part that a launch asks for.
DYNAMIC_ROOM = MOST_SHARED_BYTES + 1024

_ASM = re.compile(r"\b(?:asm|__asm|__asm__)\b\s*(?:(?:volatile|__volatile__)\s*)?\(")
# A barrier to the compiler alone, or the two instructions of dependent launch.
_HARMLESS_ASM = re.compile(r'\(\s*"(?:\s|\\[nt]|griddepcontrol\.\w+;)*"[\s:]*(?:"memory"\s*)?\)')
_DYNAMIC_SHARED = re.compile(
    r"(?:\bextern\b[^;{}()]*?\b__shared__|\b__shared__[^;{}()]*?\bextern)\b[^;]*;"
)
_KERNEL_NAME = re.compile(r"\b__global__\b[^(]*?([\w:]+)\s*\(")
_SPECIALISATION = re.compile(r"template\s*<\s*>|template\b[^{]*\b(?:struct|class)\s+\w+\s*<")
_ENTRY_FILE = "<kernel>"
_EXPORT = 'extern "C" __attribute__((visibility("default")))'


@dataclass
class Entry:
    """A kernel that can be launched. `expression` names it in C++."""

    name: str
    expression: str
    declaration: Declaration | None = None
    # The number of the refusal that keeps it from running.
    refusal: int | None = None
    compiles: bool = True


class Translation:
    def __init__(self, preprocessed: Preprocessed, templates: tuple[str, ...]) -> None:
        self._source = source = Source(preprocessed.text)
        # Why each piece that was cut out cannot be emulated.
        self.refusals: list[str] = []
        self._cut: set[Span] = set()
        self.has_volatile = "volatile" in _ASM.sub("", source.code)
        self._has_dynamic_shared = bool(_DYNAMIC_SHARED.search(source.code))
        self._replace_keywords()
        self._replace_dynamic_shared()
        self._replace_asm()
        self.entries = self._plain_kernels()
        words = set(re.findall(r"\w+", source.code))
        known = {entry.name for entry in self.entries}
        self.entries += [
            Entry(name, expression)
            for name, expression in zip(templates, preprocessed.templates, strict=True)
            # A bare name that is nowhere in the file is a typo, which `Library` reports.
            if name not in known and ("<" in name or expression.split(":")[-1] in words)
        ]

    def text(self, manifest: object = None) -> str:
        """The manifest is kept in the library as JSON, so that one cached file holds all."""
        lines = [self._source.edited(), f'# 1 "{_ENTRY_FILE}"']
        for number, entry in enumerate(self.entries):
            lines.append(
                f"{_EXPORT} void emulator_run_{number}(void** emulator_arguments) "
                f"{{ emulator::call({entry.expression}, emulator_arguments); }} "
                f"{_EXPORT} const void* emulator_parameters_{number}() "
                f"{{ return emulator::describe({entry.expression}); }}"
                if entry.compiles
                else ""
            )
        literal = json.dumps(json.dumps(manifest))
        lines.append(f"{_EXPORT} const char* emulator_manifest() {{ return {literal}; }}")
        if self._has_dynamic_shared:
            array = f"emulator_dynamic_shared[{DYNAMIC_ROOM}] __attribute__((aligned(1024)))"
            lines.append(f'extern "C" {{ __thread char {array}; }}')
            # Between launches the scheduler's shared memory starts at the address zero.
            lines.append(
                f"{_EXPORT} void* emulator_dynamic_shared_offset() "
                "{ return emulator_dynamic_shared; }"
            )
        return "\n".join([*lines, ""])

    def own_place(self, error: Diagnostic) -> Place | None:
        """The line of the module's own files that is nearest to the error."""
        return next(filter(self._source.spans_at, error.places), None)

    def own_line(self, place: Place) -> str | None:
        return next(map(self._source.text_of, self._source.spans_at(place)), None)

    def mistake_at_entry(self, error: Diagnostic) -> str | None:
        """The entry points come last in the text, so they suffer from what came before."""
        file, line = error.places[0]
        if file != _ENTRY_FILE:
            return None
        code = self._source.code
        end = self._source.place_of(len(code.rstrip()))
        if code.count("{") > code.count("}") or not code.rstrip().endswith(("}", ";")):
            return f"{end}: the file ends in the middle of a declaration"
        for entry in self.entries[line - 1 : line]:
            if not entry.declaration:
                return f"{end.file}: {entry.name} is no instance of a kernel in this file"
        return None

    def cut_out(self, errors: list[tuple[Diagnostic, str]]) -> bool:
        """Removes what has each error, for the reason beside it. False if nothing was removed."""
        cut_before, refusals_before = set(self._cut), len(self.refusals)
        places = [(self.own_place(error), reason) for error, reason in errors]
        for place, reason in places:
            for line in self._source.spans_at(place) if place else []:
                self._cut_out_line(line, reason, cut_before)
        if self._cut != cut_before:
            return True
        # An entry point fails too where its kernel does, so these errors count only if they remain.
        for error, reason in errors:
            if (last := error.places[-1]).file == _ENTRY_FILE:
                for entry in self.entries[last.line - 1 : last.line]:
                    self._drop(entry, reason)
        return len(self.refusals) > refusals_before

    def _cut_out_line(self, line: Span, reason: str, cut_before: set[Span]) -> None:
        """Takes a function's body first, and its whole declaration only if the error remains."""
        source = self._source
        declarations = [each for each in source.declarations if _overlap(each.span, line)]
        for declaration in declarations:
            if declaration.span in self._cut:
                continue
            bodies = {body for body in declaration.bodies if _overlap(body, line)} - cut_before
            for body in sorted(bodies - self._cut, key=lambda body: body.start):
                # The condition keeps a constexpr function valid.
                refusal = f"if (!__builtin_is_constant_evaluated()) {self._refuse(reason)};"
                source.replace(body, f"{{ {refusal} }}")
            self._cut |= bodies
            # If a specialisation or a sound overload went, another would silently take its place.
            may_be_sound = declaration.bodies and len(declarations) > 1
            is_special = _SPECIALISATION.match(source.code, declaration.span.start)
            if not (bodies or may_be_sound or is_special):
                source.replace(declaration.span, "")
                self._cut.add(declaration.span)
                for entry in self.entries:
                    if entry.declaration is declaration:
                        self._drop(entry, reason)

    def _drop(self, entry: Entry, reason: str) -> None:
        if entry.compiles:
            entry.compiles, entry.refusal = False, len(self.refusals)
            self.refusals.append(reason)

    def _refuse(self, reason: str) -> str:
        self.refusals.append(reason)
        return f"emulator::refused<{len(self.refusals) - 1}>()"

    def _replace_keywords(self) -> None:
        source = self._source
        for found in re.finditer(r"\b(__global__|__shared__)\b", source.code):
            source.replace(Span(*found.span()), "thread_local" if found[1] == "__shared__" else "")
        checks: dict[Span, str] = {}
        for name, span in source.attributes:
            # Unlike nvcc, g++ takes alignas only before or after all other specifiers.
            if name == "alignas" and source.code[: span.start].rstrip().endswith("__shared__"):
                argument = " ".join(source.text_of(span).removeprefix(name).split())
                source.replace(span, f"__attribute__((aligned{argument}))")
            if name in ("__launch_bounds__", "__cluster_dims__"):
                source.replace(span, "")
                call = " ".join(source.text_of(span).replace(name, name.strip("_")).split())
                for declaration in source.declarations:
                    if declaration.span.holds(span.start) and declaration.bodies:
                        brace = Span(declaration.bodies[0].start, declaration.bodies[0].start + 1)
                        checks[brace] = f"{checks.get(brace, '{')} emulator::{call};"
        for brace, text in checks.items():
            source.replace(brace, text)

    def _replace_dynamic_shared(self) -> None:
        source = self._source
        for found in _DYNAMIC_SHARED.finditer(source.code):
            words = " ".join(re.sub(r"\b(extern|__shared__)\b", "", found[0][:-1]).split())
            if source.is_in_function(found.start()) and "[" in words:
                # g++ ignores an asm label inside a template, so here the array is a pointer.
                pointer = r"(*const \1)\2 = emulator::DynamicShared{}"
                new = re.sub(r"(\w+) ?\[[^]]*\]((?: ?\[[^]]*\])*)", pointer, words)
            else:
                new = f'extern __thread {words} __asm__("emulator_dynamic_shared")'
            source.replace(Span(*found.span()), f"{new};")

    def _replace_asm(self) -> None:
        source = self._source
        for found in _ASM.finditer(source.code):
            if source.is_in_function(found.start()):
                end = source.closing(found.end() - 1)
                is_harmless = _HARMLESS_ASM.fullmatch(source.text_of(Span(found.end() - 1, end)))
                reason = f"{source.place_of(found.start())}: it has inline PTX"
                new = "(void)0" if is_harmless else self._refuse(reason)
                source.replace(Span(found.start(), end), new)

    def _plain_kernels(self) -> list[Entry]:
        source, entries = self._source, list[Entry]()
        for declaration in source.declarations:
            if not declaration.bodies:
                continue
            head = declaration.span.start, declaration.bodies[0].start
            found = _KERNEL_NAME.search(source.code, *head)
            if found and not re.compile(r"\btemplate\b").search(source.code, *head):
                # A new name keeps a kernel such as `tanh` apart from the function of that name.
                own_name = found[1] if "::" in found[1] else f"emulator_kernel_{len(entries)}"
                source.replace(Span(*found.span(1)), own_name)
                name = "::".join([*declaration.namespaces, found[1]])
                expression = "::".join(["", *declaration.namespaces, own_name])
                entries.append(Entry(name, expression, declaration))
        return entries


def _overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end
