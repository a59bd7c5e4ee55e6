"""Finds a Python that has the packages that a command needs."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1]
CHECKOUT = SCRIPTS.parent
_VENV = CHECKOUT / ".venv"
_CHOSEN = "LAUNCHBENCH_INTERPRETER_CHOSEN"

BASE_PACKAGES = ("jinja2", "markdown_it", "matplotlib", "ml_dtypes", "msgspec", "scipy", "typer")


def use_python_with(packages: Sequence[str], extras: str = "") -> None:
    """Returns if this one has them. Otherwise installs .venv and starts the command there."""
    if missing := [name for name in packages if not find_spec(name)]:
        if os.environ.get(_CHOSEN):
            _give_up(f"Even after installing, .venv lacks {', '.join(missing)}.")
        print(f"This Python lacks {', '.join(missing)}. Installing into {_VENV}.", file=sys.stderr)
        python = str(_VENV / "bin/python")
        install = [python, "-m", "pip", "install", "-q", "-e", f"{CHECKOUT}{extras}"]
        if subprocess.call([sys.executable, "-m", "venv", _VENV]) or subprocess.call(install):
            _give_up("The packages could not be installed.")
        os.execve(python, [python, *sys.argv], os.environ | {_CHOSEN: "1"})
    # Both this process and its children must run this checkout, whatever else is installed.
    sys.path.insert(0, str(CHECKOUT))
    paths = (str(CHECKOUT), str(SCRIPTS), os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _give_up(cause: str) -> None:
    print(cause, file=sys.stderr)
    sys.exit(3)
