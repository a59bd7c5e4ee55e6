"""What a file is, by its first bytes."""

from pathlib import Path

from bench.errors import UsageError

TIMELINES = (
    "an Nsight Systems report or SQLite export, or a PyTorch profiler trace (.json, .json.gz)"
)


def head_of(path: Path, wanted: str) -> bytes:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name one file in it: {wanted}.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a pipe or a device. Save its output to a file first.")
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def what_else(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, which `git lfs pull` replaces with the file"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "UTF-16 text, which must be saved as UTF-8"
    return "not a profile" if head else "empty"
