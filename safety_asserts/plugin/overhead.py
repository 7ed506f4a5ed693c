"""Cuts pytest's own cost: the time before the model starts, and the memory that a suite of 50,000 tests takes."""

import gc
import sys
from functools import partial
from importlib import import_module
from inspect import signature

import pytest

from safety_asserts.engine.launching import IdleEngine, loading_code

IDLE_ENGINE = pytest.StashKey[IdleEngine]()

_RUNS_NO_TEST = ("collectonly", "setupplan", "safety_dry_run", "help", "showfixtures")
_FOR_SYRUPYS_SNAPSHOT = {"_syrupy_apply_ide_patches", "request"}
"""syrupy gives every test these fixtures, and pytest would look them up for each sample."""


def launch_engine(config: pytest.Config) -> None:
    """Has an engine load its code while pytest loads plugins and collects. One that is out of date is replaced."""
    if earlier := config.stash.get(IDLE_ENGINE, None):
        if earlier.is_usable:
            return
        earlier.dismiss()
    engine = config.stash[IDLE_ENGINE] = IdleEngine()
    config.add_cleanup(engine.dismiss)


def warm_up(config: pytest.Config) -> None:
    """Starts the engine and the slow imports, once the options name a model."""
    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    if not (hasattr(config, "workerinput") or any(config.getoption(name, False) for name in _RUNS_NO_TEST)):
        launch_engine(config)
    with loading_code():
        _import_without_rewriting("safety_asserts.plugin.collector", config)


def _import_without_rewriting(module: str, config: pytest.Config) -> None:
    """Imports past pytest's rewriting of asserts, which is repeated in each run that cannot keep the bytecode."""
    hook: object = config.pluginmanager.rewrite_hook
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [finder for finder in sys.meta_path if finder is not hook])
        import_module(module)


class Shortcuts:
    """Does once for a test function what pytest would do anew for each of its samples."""

    def __init__(self) -> None:
        self._locations: dict[object, tuple[str, int | None, str]] = {}

    def take(self, item: pytest.Item) -> None:
        if type(item) is not pytest.Function:
            return
        if (function := (item.parent, item.originalname)) not in self._locations:
            path, line, name = item.location
            self._locations[function] = path, line, name.removesuffix(item.name)
            if "snapshot" not in item.fixturenames:
                unused = _FOR_SYRUPYS_SNAPSHOT.difference(signature(item.function).parameters)
                # The samples of a function share this list.
                item.fixturenames[:] = [name for name in item.fixturenames if name not in unused]
        path, line, classes = self._locations[function]
        item.location = path, line, classes + item.name


class ReportTrimmer:
    """Drops the set-up and tear-down reports that passed, which the terminal keeps and never shows."""

    def __init__(self, terminal: pytest.TerminalReporter) -> None:
        self._terminal = terminal

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        unlisted = self._terminal.stats.get("", [])
        if unlisted and unlisted[-1] is report and not report.sections:
            unlisted.pop()


def trim_reports(config: pytest.Config) -> None:
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    shows_times = config.option.durations is not None or (terminal and config.getini("console_output_style") == "times")
    if terminal and not shows_times:
        config.pluginmanager.register(ReportTrimmer(terminal))


def end_workers(config: pytest.Config) -> None:
    """Ends xdist's workers, which would hold all their tests in memory while the reports are made."""
    if nodes := getattr(config.pluginmanager.get_plugin("dsession"), "nodemanager", None):
        nodes.teardown_nodes()
