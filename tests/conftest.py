import gc
import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import typer.main
from hypothesis import HealthCheck, settings
from programs import export

from bench.cli.app import main
from bench.devices.emulator.device import Emulator
from bench.devices.selection import has_nvidia_gpu, open_device
from bench.measure import suite
from bench.paths import KERNELS

pytest_plugins = ["pytester"]

settings.register_profile(
    "kernels", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("kernels")

# Typer would build its parser again for each of the thousands of commands that the tests give.
typer.main.get_command = cache(typer.main.get_command)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests without a GPU")
    parser.addoption(
        "--stand-in",
        action="store_true",
        help="run GPU tests on the stand-in driver, as far as scripts/test-libraries does",
    )


def pytest_configure(config):
    # Builds of planted faults should not pile up in the user's own cache.
    os.environ["XDG_CACHE_HOME"] = str(config.cache.mkdir("builds"))
    # Where there is a driver, NVRTC would reuse its cache and leave out the report of ptxas.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    os.environ["COLUMNS"] = "80"
    if config.getoption("--stand-in"):
        import standin_libraries

        standin_libraries.install()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    # The rehearsal is by far the longest test. If it came last, the other processes would wait.
    items.sort(key=lambda item: item.path.name != "test_gpu_pass.py")
    for item in items:
        quick = item.get_closest_marker("slow_except")
        if quick and not re.fullmatch(quick.args[0], item.callspec.id):
            item.add_marker("slow")


def pytest_collection_finish():
    # The modules and the tests live to the end, so the collector need not go through them again.
    gc.freeze()


def pytest_runtest_setup(item):
    is_promised = any(map(item.config.getoption, ["--require-gpu", "--stand-in"]))
    if item.get_closest_marker("gpu") and not (is_promised or has_nvidia_gpu()):
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def _values_on_the_stand_in(request):
    if request.config.getoption("--stand-in"):
        request.getfixturevalue("stand_in")


@pytest.fixture
def stand_in(request):
    """The driver under the real libraries, whose kernels give values meanwhile."""
    if not request.config.getoption("--stand-in"):
        pytest.skip("needs --stand-in")
    from standin import installed_driver
    from standin_values import computing

    with computing():
        yield installed_driver()


@pytest.fixture(scope="session")
def gpu():
    return open_device("0")


@pytest.fixture(scope="session", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return Emulator() if request.param == "emulator" else request.getfixturevalue("gpu")


@pytest.fixture
def scripted():
    """Makes a real CUDA device over the stand-in driver."""
    if has_nvidia_gpu():
        pytest.skip("a process holds one libcuda, and this machine has the real one")
    from standin import scripted_device

    return scripted_device


@pytest.fixture
def scripted_cli(cli, scripted, monkeypatch):
    def invoke(script, *arguments):
        monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))
        return cli(*arguments)

    return invoke


@pytest.fixture(scope="session")
def finished_runs():
    return {}


@pytest.fixture
def shared_run(scripted_cli, finished_runs, tmp_path, tmp_path_factory):
    """Gives a test its own copy of a run on the stand-in, which is made only once.

    The copy is the folder `run`. A test that patches the code must make its run itself.
    """

    def copied(script, *options):
        if (key := repr((script, options))) not in finished_runs:
            outcome = scripted_cli(script, "run", *options, "--out", "run")
            assert outcome.code == 0, outcome.err
            kept = shutil.copytree(tmp_path / "run", tmp_path_factory.mktemp("shared") / "run")
            finished_runs[key] = outcome, kept
        outcome, kept = finished_runs[key]
        shutil.copytree(kept, tmp_path / "run", dirs_exist_ok=True)
        return outcome

    return copied


@pytest.fixture
def without_libraries(monkeypatch):
    """Hides what earlier tests have imported, since we call a library once it is imported."""
    for name in ("torch", "cupy"):
        monkeypatch.delitem(sys.modules, name, raising=False)


@pytest.fixture
def toy(scripted, without_libraries, monkeypatch):
    """The toy array library, with the stand-in as the GPU. `toy.script` sets its times."""
    from fakes import toy
    from standin import Script

    toy.script = Script()
    device = scripted(toy.script)
    monkeypatch.setattr("bench.devices.selection.has_nvidia_gpu", lambda: True)
    monkeypatch.setattr("bench.devices.selection._opened", {(0, KERNELS): device})
    monkeypatch.setattr("bench.user_code._LIBRARY_FOLDERS", {"site-packages", "fakes"})
    return toy


@pytest.fixture(params=["toy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return request.getfixturevalue("toy") if request.param == "toy" else __import__("cupy")


@pytest.fixture
def plant(tmp_path):
    """Returns a copy of kernels/ in which one piece of one file is replaced."""

    def planted(file, right, wrong):
        kernels = shutil.copytree(KERNELS, tmp_path / "kernels")
        (path,) = kernels.rglob(file)
        source = path.read_text()
        assert source.count(right) == 1
        path.write_text(source.replace(right, wrong))
        return kernels

    return planted


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a scratch folder. A traceback would fail the test."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["launchbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return Outcome(exit_info.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture
def explain(cli, tmp_path):
    """Explains a file, or simulated programs as Nsight Systems would have recorded them."""

    def explained(*sources, options=()):
        if not isinstance(sources[0], Path):
            (tmp_path / "profile.sqlite").unlink(missing_ok=True)
            sources = [export(tmp_path / "profile.sqlite", *sources)]
        outcome = cli("explain", sources[0], "--json", *options)
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return explained


@pytest.fixture(scope="session")
def corpus():
    if not (folder := os.environ.get("LAUNCHBENCH_CORPUS")):
        pytest.skip("LAUNCHBENCH_CORPUS names no folder of real profiler files")
    return Path(folder)


@pytest.fixture
def interrupted(cli, monkeypatch):
    """Runs a command with Ctrl-C pressed during its second case."""

    def invoke(*arguments):
        real, started = suite.run_case, []

        def run_case(*case):
            started.append(case)
            if len(started) == 2:
                raise KeyboardInterrupt
            return real(*case)

        with monkeypatch.context() as patch:
            patch.setattr(suite, "run_case", run_case)
            return cli(*arguments)

    return invoke
