"""A run's folder of figures with their provenance, and the page that shows several folders."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import matplotlib

from bench import __version__
from bench.errors import CheckError, UsageError
from bench.publish.cases.side_by_side import LabelledRun
from bench.publish.document import Block, Heading
from bench.publish.figures.drawing import encode_all
from bench.publish.publication import FigureSet
from bench.publish.render.markdown import to_markdown
from bench.records.files import hash_bytes, hash_file, lies_within
from bench.records.provenance import (
    PROVENANCE_FILE,
    DrawnFigure,
    DrawnRun,
    Provenance,
    read_provenance,
)
from bench.records.saved_files import SavedFiles, file_within
from bench.records.summary import SUMMARY_FILE, encode_json

PERFETTO_FOLDER = "perfetto"
INDEX_FILE = "README.md"
_FIRST_LINE = "<!-- `python -m bench figures` writes this page, and replaces any edit. -->\n"
_INTRODUCTION: list[Block] = [
    Heading("Figures", level=1),
    "These are the pictures of the published runs. Each says how to read it, and names the GPU "
    "and the run that it shows. A click on a picture opens it as SVG.",
]


def write_figures(
    run: SavedFiles,
    found: FigureSet,
    folder: Path,
    save: Callable[[Path, bytes], None],
    overlaid: Sequence[LabelledRun] = (),
) -> Provenance:
    """Replaces what an earlier call left in the folder, and touches nothing else.

    Where the figures show several runs, `overlaid` has them all and `run` is the first.
    """
    earlier = read_provenance(folder) if (folder / PROVENANCE_FILE).exists() else None
    if not found.drawings:
        raise UsageError(" ".join([f"{run.summary_path} has nothing to draw.", *found.left_out]))
    figures, contents = [], dict[str, bytes]()
    pictures = encode_all(found.drawings, "png", "svg")
    for drawing, encoded in zip(found.drawings, pictures, strict=True):
        inputs = {name: run.digest(name) for name in drawing.inputs}
        figures.append(DrawnFigure(drawing.name, drawing.title, inputs, _hashes(encoded)))
        contents |= encoded
    exports = {f"{PERFETTO_FOLDER}/{name}": data for name, data in found.traces}
    provenance = Provenance(
        run=run.name,
        run_id=run.run_id,
        versions={"launchbench": __version__, "matplotlib": matplotlib.__version__},
        figures=figures,
        chrome_traces=_hashes(exports),
        left_out=found.left_out,
        runs=[
            DrawnRun(label, each.name, each.run_id, each.digest(SUMMARY_FILE))
            for label, each in overlaid
        ],
    )
    files = contents | exports | {PROVENANCE_FILE: encode_json(provenance)}
    drawn_before = earlier.pictures | earlier.chrome_traces if earlier else {}
    for name, data in files.items():
        _require_replaceable(folder, name, {hash_bytes(data), drawn_before.get(name)})
    for name, data in files.items():
        save(folder / name, data)
    _remove_stale(folder, drawn_before, kept={*contents, *exports})
    return provenance


def _hashes(contents: dict[str, bytes]) -> dict[str, str]:
    return {name: hash_bytes(data) for name, data in contents.items()}


def _require_replaceable(folder: Path, name: str, our_hashes: set[str | None]) -> None:
    path = folder / name
    if not lies_within(path, folder) or (path.exists() and not path.is_file()):
        raise UsageError(f"{path} leads outside {folder}, or is not a file. Remove it.")
    if name != PROVENANCE_FILE and path.exists() and hash_file(path) not in our_hashes:
        raise UsageError(
            f"{path} was not drawn by `figures`, or has been edited since. Nothing was written. "
            "Give another --out, or remove that file."
        )


def _remove_stale(folder: Path, drawn_before: dict[str, str], kept: set[str]) -> None:
    """An old picture must not pass for this run's. One that somebody has edited is theirs."""
    for name, digest in drawn_before.items():
        with suppress(CheckError):
            if name not in kept and hash_file(path := file_within(folder, name)) == digest:
                path.unlink()


def index_page(runs: Sequence[tuple[Provenance, str]]) -> bytes:
    """Take what was drawn of each run, and who measured that run."""
    contents = [
        f"- [{drawn.run}](#{quote(drawn.run.lower())}): {to_markdown([origin])}"
        for drawn, origin in runs
    ]
    parts = [to_markdown(_INTRODUCTION), "".join(contents)]
    for drawn, _ in runs:
        parts.append(to_markdown([Heading(drawn.run, level=2)]))
        for figure in drawn.figures:
            path, title = quote(f"{drawn.run}/{figure.name}"), to_markdown([figure.title]).strip()
            parts.append(f"### {title}\n\n[![{title}]({path}.png)]({path}.svg)\n")
    return (_FIRST_LINE + "\n".join(parts)).encode()


def is_index_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE) - 1) == _FIRST_LINE.strip().encode()
