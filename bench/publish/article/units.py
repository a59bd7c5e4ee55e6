"""Units as writers print them."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

Kind = Literal["time", "ratio", "bandwidth", "count", "other"]


@dataclass(frozen=True)
class Unit:
    kind: Kind
    # One of it, in µs, GB/s or times. None for a unit that no measurement can be given in.
    scale: float | None


TIMES, PERCENT = Unit("ratio", 1), Unit("ratio", 0.01)
# Chinese and Japanese put no space between a word and a number.
LETTER = r"[A-Za-z0-9\u00c0-\u00d6\u00d8-\u024f\u0370-\u04ff]"

_S, _SECONDS = "s(?:ecs?)?", "(?i:se(?:cond|kund|gund)[a-z]{0,2})"
_A_SECOND = r"(?:/s(?:ec(?:ond)?)?|ps|\s(?:per|a)\ssecond)"
_MICRO = r"(?:[uµ\u03bc]|&micro;|&mu;|&#181;|\\mu[ $]?(?:\\(?:mathrm|text)\{)?)"
_FORMS = {
    rf"n{_S}|(?i:nano){_SECONDS}|\u043d\u0441|纳秒": Unit("time", 1e-3),
    rf"{_MICRO}{_S}|(?i:mi[ck]ro){_SECONDS}|\u043c\u043a\u0441|微秒": Unit("time", 1),
    rf"m{_S}|(?i:mill?i){_SECONDS}|\u043c\u0441|毫秒": Unit("time", 1e3),
    rf"{_S}|{_SECONDS}|秒": Unit("time", 1e6),
    "(?i:minutes?|hours?|cycles|ticks|picoseconds)|ps|(?<=\\()min": Unit("time", None),
    r"[xX\u00d7]|&times;|\\times|times|fold|倍": TIMES,
    r"\\?%|per ?cent": PERCENT,
    **{f"{each}B{_A_SECOND}": Unit("bandwidth", 1000**n / 1e9) for n, each in enumerate("MGT", 2)},
    **{f"{each}iB{_A_SECOND}": Unit("bandwidth", 1024**n / 1e9) for n, each in enumerate("MGT", 2)},
    f"(?:[kKMGT]b(?:it)?|[kKP]i?B){_A_SECOND}": Unit("bandwidth", None),
    "nodes": Unit("count", 1),
    "[kKMGT]i?B|bytes|[kMG]Hz|[GT](?i:flops?)": Unit("other", None),
}
UNIT = f"(?:{'|'.join(_FORMS)})(?!{LETTER})"


@cache
def unit_named(text: str) -> Unit:
    found = (unit for form, unit in _FORMS.items() if re.fullmatch(form, text))
    return next(found, Unit("other", None))
