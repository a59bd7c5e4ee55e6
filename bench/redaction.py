"""Takes what identifies a machine out of text that is going to be published."""

import re
import socket
from pathlib import Path

_WORD = r"""[^\s/"'()]{1,255}+"""
_FOLDERS = re.compile(
    rf"(?:file://|(?<=-[IL])|(?<![\w:/.]))/(?:{_WORD}(?: (?!-){_WORD}){{0,3}}/)+|/(?=~)"
    r"""|\b[A-Za-z]:\\(?:[^\\\n"]{1,255}+\\)*"""
)


def without_folders(text: str) -> str:
    """An absolute path keeps only its last part."""
    home = re.escape(str(Path.home()).rstrip("/") or "/root")
    return _FOLDERS.sub("", re.sub(rf"(?:file://)?{home}(?![\w.-])", "/~", text))


def without_this_machine(text: str) -> str:
    """For what a program or a library has said here: no folder, and not this host's name."""
    host = re.escape(socket.gethostname().partition(".")[0] or "localhost")
    return re.sub(rf"(?<![\w-]){host}(?:\.[\w-]+)*(?![\w-])", "HOST", without_folders(text))
