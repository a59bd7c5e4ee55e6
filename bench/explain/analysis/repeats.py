"""Finds the patterns that a sequence of symbols repeats.

The sequence is held as a string, so that searching and comparing run at the speed of C.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.explain.readers.arrays import renumbered
from bench.model.plan import Array
from bench.text import spliced

MIN_REPEATS = 2
# A pattern of few symbols recurs by chance.
MIN_COVERED = 12

_PROBE_LEVELS = 9
_MOST_WORDS = 100
_MOST_SHIFTS = 40
_TAKEN = "\0"
_SURROGATES = range(0xD800, 0xE000)


@dataclass(frozen=True)
class Pattern:
    length: int
    # Where each repeat begins, in order.
    starts: Array


@dataclass(frozen=True)
class _Run:
    start: int
    end: int
    period: int


def find_patterns(
    symbols: Array, pauses: Array, after_wait: Array, ends_a_token: Array | None = None
) -> list[Pattern]:
    """Find patterns that do not overlap. The one that covers most comes first.

    `pauses` is the time before each symbol, and `after_wait` whether the host waited then. They
    and the ends of tokens choose among readings that the symbols leave open.
    """
    if len(symbols) < MIN_COVERED:
        return []
    text, by_chance = _as_text(_grouped_by_waits(symbols, after_wait)), _chance_length(symbols)
    reach: dict[str, int] = {}
    for found in sorted(_probe(text, by_chance), key=lambda run: (run.start, run.period)):
        # A turn that produces one token is the program's own, however little it adds to its layers.
        tokens = 0 if ends_a_token is None else ends_a_token[found.start :][: found.period].sum()
        run = found if tokens == 1 else _as_the_program_loops(text, found, after_wait)
        start = _best_phase(run, pauses, after_wait)
        word = text[start : start + run.period]
        if word not in reach:
            reach[word] = text.count(word) * len(word) if len(word) >= by_chance else 0
        reach[word] = max(reach[word], run.end - run.start)

    patterns: list[Pattern] = []
    # An outer loop may cover somewhat less than its inner one, as when its first turn differs.
    for word in sorted(reach, key=lambda word: -reach[word] * len(word) ** 0.1)[:_MOST_WORDS]:
        stretches = [
            (at, count)
            for at, count in _stretches(text, word)
            if max(1, count - 1) * len(word) >= by_chance
        ]
        repeats = sum(count for _, count in stretches)
        if repeats >= MIN_REPEATS and repeats * len(word) >= MIN_COVERED:
            starts = [at + len(word) * np.arange(count) for at, count in stretches]
            patterns.append(Pattern(len(word), np.concatenate(starts)))
            spans = ((at, count * len(word)) for at, count in stretches)
            text = spliced(text, [(at, at + size, _TAKEN * size) for at, size in spans])
    return sorted(patterns, key=lambda each: -each.length * len(each.starts))


def _grouped_by_waits(symbols: Array, after_wait: Array) -> Array:
    """Where one kernel is launched over and over, only the waits show the loop.

    The first launch after each then gets a symbol of its own.
    """
    opens = np.append(True, symbols[1:] != symbols[:-1])
    stretch = np.cumsum(opens) - 1
    is_grouped = (np.bincount(stretch) >= MIN_COVERED) & (
        np.bincount(stretch, after_wait & ~opens) >= 2
    )
    marked: Array = 2 * symbols.astype(np.int64) + (is_grouped[stretch] & (opens | after_wait))
    return marked


def _as_text(symbols: Array) -> str:
    codes = renumbered(symbols)[1] % (0x10FFFF - len(_SURROGATES)) + 1
    codes[codes >= _SURROGATES.start] += len(_SURROGATES)
    return str(codes.astype("<u4").tobytes(), "utf-32-le")


def _chance_length(symbols: Array) -> int:
    """So many symbols in a row would hardly match anywhere, had they been shuffled."""
    shares = np.bincount(renumbered(symbols)[1]) / len(symbols)
    surprise = max(np.log(2), -np.log(np.sum(shares**2)))
    return int(np.ceil((np.log(len(symbols)) + 3) / surprise))


def _probe(text: str, by_chance: int) -> set[_Run]:
    """Find the runs through many evenly spread places, starting with the coarsest spread."""
    runs: set[_Run] = set()
    for level in range(1, min(_PROBE_LEVELS, len(text).bit_length()) + 1):
        for part in range(1, 2**level, 2):
            at = len(text) * part >> level
            # The first few go ahead anyway: one that fell in an outer loop's last turn saw no more.
            if level <= 3 or not any(run.start <= at < run.end for run in runs):
                through = _runs_through(text, at, by_chance)
                runs.update(run for run in through if run.end - run.start > by_chance)
    return runs


def _runs_through(text: str, at: int, by_chance: int | None = None) -> Iterator[_Run]:
    """Yield each shift that matches further from `at` than the last, so inner loops come first.

    With `by_chance`, also yield a lone turn that soon recurs, after something else.
    """
    matched = longest = 0
    for _ in range(_MOST_SHIFTS):
        again = text.find(text[at : at + matched + 1], at + 1) if at + matched < len(text) else -1
        if again < 0:
            return
        matched, behind = _agreement(text, at, again), _agreement(text, at, again, backwards=True)
        shift, length = again - at, behind + matched
        if length >= shift:
            longest = max(longest, length + shift)
            yield _Run(at - behind, again + matched, shift)
        elif by_chance and length >= max(2 * by_chance, shift / 2) and 0.9 * length > longest:
            yield _Run(at - behind, at + matched, length)


def _agreement(text: str, first: int, second: int, backwards: bool = False) -> int:
    """Count the symbols that agree from two places onwards, or before them, in doubling steps."""
    limit = first if backwards else len(text) - second

    def agree(done: int, size: int) -> bool:
        shift = -done - size if backwards else done
        own = text[first + shift : first + shift + size]
        return done + size <= limit and text.startswith(own, second + shift)

    done, size = 0, 1
    while agree(done, size):
        done, size = done + size, 2 * size
    while size := size // 2:
        if agree(done, size):
            done += size
    return done


def _as_the_program_loops(text: str, run: _Run, after_wait: Array) -> _Run:
    """An outer loop is the safer thing to capture, as inner turns often use other buffers.

    Yet an inner loop is the program's own if each turn waits, or if all that the outer one adds is
    a kernel now and then.
    """
    if run.period < 8:
        return run
    turn = 2 * text[run.start : run.start + run.period]
    places = (run.period * eighth // 8 for eighth in (1, 3, 5, 7))
    for inner in (each for at in places for each in _runs_through(turn, at)):
        turns = (inner.end - inner.start) // inner.period
        if 1 < inner.period < run.period and turns >= 4 and 2 * turns * inner.period > run.period:
            start = run.start + inner.start
            waits = np.count_nonzero(after_wait[run.start : run.start + run.period])
            if waits >= turns - 1 or run.period - turns * inner.period <= max(1, turns // 50):
                return _Run(start, run.start + min(inner.end, run.end - run.start), inner.period)
    return run


def _best_phase(run: _Run, pauses: Array, after_wait: Array) -> int:
    """Of the starts that leave as many whole turns, take one after a wait or the longest pause."""
    turns, spare = divmod(run.end - run.start, run.period)
    if not turns:
        return run.start
    # A profile that starts and stops within the loop says nothing of where a turn begins.
    if spare and turns > MIN_REPEATS and (run.start, run.end) == (0, len(pauses)):
        turns, spare = turns - 1, run.period - 1
    sampled = run.start + run.period * np.arange(min(1, turns - 1), turns)[:100]
    places = sampled[:, None] + np.arange(spare + 1)
    waits, pause = after_wait[places].mean(axis=0) >= 0.5, np.median(pauses[places], axis=0)
    return run.start + int(np.lexsort((-pause, ~waits))[0])


def _stretches(text: str, word: str) -> Iterator[tuple[int, int]]:
    """Yield where the word stands, and how many times in a row."""
    at = text.find(word)
    while at >= 0:
        count = 1 + _agreement(text, at, at + len(word)) // len(word)
        yield at, count
        at = text.find(word, at + count * len(word))


def find_layers(names: Array) -> Pattern | None:
    """Find the sequence that makes up most of one step's kernels, if one does."""
    nothing = np.zeros(len(names), bool)
    for pattern in find_patterns(names, nothing.astype(int), nothing)[:1]:
        if pattern.length > 1 and 2 * pattern.length * len(pattern.starts) > len(names):
            return pattern
    return None
