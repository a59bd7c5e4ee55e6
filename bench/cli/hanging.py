"""What a command says when a kernel never returns."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NoReturn

from bench.errors import INTERRUPTED, DeviceFaultError
from bench.publish.document import printable
from bench.watchdog import watching

_SHOW_CURSOR = "\x1b[?25h"


def never_hanging(
    advice: Callable[[], str] = str, what: str = "A kernel"
) -> AbstractContextManager[None]:
    def give_up(seconds: float | None) -> NoReturn:
        cause = (
            "Interrupted." if seconds is None else f"{what} has not returned in {seconds:,.0f} s."
        )
        # A progress bar may have hidden the cursor, and holds Python's own standard error.
        start = f"{_SHOW_CURSOR}\n" if os.isatty(2) else ""
        os.write(2, f"{start}{cause} {printable(advice())}\n".encode(errors="replace"))
        # An orderly exit would wait for the kernel too.
        os._exit(INTERRUPTED if seconds is None else DeviceFaultError.exit_code)

    return watching(give_up)
