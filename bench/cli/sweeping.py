"""`--axis`, for the commands `run` and `compare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.cli.running import run_and_show
from bench.comparison.targets import loaded_value, looked_up, with_names
from bench.devices import selection
from bench.devices.base import Device
from bench.errors import UsageError
from bench.measure.request import chosen_settings, run_to_resume
from bench.measure.resuming import require_no_change
from bench.records.fields import as_name
from bench.records.folder import default_folder, require_unused
from bench.sweeps.axes import parse_axes, require_takes
from bench.sweeps.failures import require_all_measured
from bench.sweeps.point import Point, PointRunner, making_workloads, together
from bench.sweeps.run import SweepRun, Swept
from bench.user_code import Target, running_user_code


class SweepCommand:
    """Making one refuses whatever can be refused before a device is opened."""

    def __init__(
        self,
        targets: Sequence[str],
        axes: Sequence[str],
        given: Mapping[str, object],
        out: Path | None,
        resume: bool,
        as_json: bool,
        details: bool = False,
    ) -> None:
        self._targets = list(dict.fromkeys(map(Target.parse, targets)))
        self._files = list(dict.fromkeys(target.file.resolve() for target in self._targets))
        self._axes = parse_axes(axes)
        self._show = partial(run_and_show, is_resumed=resume, as_json=as_json, details=details)
        self._out, self._resumed = out, None
        if resume:
            self._out, self._resumed = run_to_resume(out)
        elif out:
            require_unused(out)
        self._settings = chosen_settings(self._resumed, given)

    def run_workloads(self, choice: str) -> None:
        """Each function is a sweep of its own."""
        if choice == "auto" and self._resumed and self._resumed.emulated:
            choice = "cpu"
        device = selection.open_device(choice, self._settings.seed)
        with running_user_code():
            makers = self._makers()
        sweeps = [
            Swept.of(name, making_workloads(name, make), self._axes, self._files)
            for name, make in makers.items()
        ]
        self._run(sweeps, device)

    def compare_callables(self, choice: str, options: Mapping[str, object]) -> None:
        """What the functions return at one point is compared together."""
        device = selection.open_real_gpu(choice, "compare")
        with running_user_code():
            makers = self._makers()

        def make_point(**values: object) -> Point:
            made = {name: make(**values) for name, make in makers.items()}
            point = together(made)
            # Only now, since making the work may have bound these names anew.
            loaded = {key: _loaded(key, value) for key, value in options.items()}
            return Point(point.fn, **loaded | point.options)

        swept = Swept.of(next(iter(makers)), make_point, self._axes, self._files)
        given = {
            f"--{key.replace('_', '-')}": _in_words(value)
            for key, value in options.items()
            if value is not None
        }
        given["the functions"] = " ".join(map(_in_words, self._targets))
        self._run([replace(swept, options=given)], device)

    def _makers(self) -> dict[str, Callable[..., object]]:
        makers = {}
        for spelled, target in with_names(self._targets):
            if (name := as_name(spelled)) in makers:
                raise UsageError(f"Two functions are called {name}. Rename one.")
            makers[name] = target.load()
            require_takes(makers[name], str(target), self._axes)
        return makers

    def _run(self, sweeps: Sequence[Swept], device: Device) -> None:
        run = SweepRun(sweeps, PointRunner(device, self._settings), self._resumed)
        summary = run.summary
        folder = self._out or default_folder(summary.run_id)
        if self._resumed:
            with running_user_code():
                require_no_change(folder, run.changes())
        self._show(summary, run.results, folder)
        require_all_measured(summary)


def _in_words(value: object) -> str:
    return f"{value.file.name}:{value.name}" if isinstance(value, Target) else str(value)


def _loaded(option: str, value: object) -> object:
    if not isinstance(value, Target):
        return value
    return looked_up(value) if option == "outputs" else loaded_value(option, value)
