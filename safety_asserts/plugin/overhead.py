"""Cuts pytest's own cost: the time before the model starts, and the memory that a suite of 50,000 tests takes."""

import gc
import sys
from collections.abc import Generator
from functools import partial
from importlib import import_module

import pytest

from safety_asserts.engine.launching import IdleEngine, collect_garbage_seldom

IDLE_ENGINE = pytest.StashKey[IdleEngine]()

_RUNS_NO_TEST = ("collectonly", "setupplan", "safety_dry_run", "help", "showfixtures")


def warm_up(config: pytest.Config) -> None:
    """Starts the engine and the slow imports, as soon as the command line names a model."""
    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    collect_garbage_seldom()
    if not (hasattr(config, "workerinput") or any(config.getoption(name, False) for name in _RUNS_NO_TEST)):
        engine = config.stash[IDLE_ENGINE] = IdleEngine()
        config.add_cleanup(engine.dismiss)
    _import_without_rewriting("safety_asserts.plugin.collector", config)


def _import_without_rewriting(module: str, config: pytest.Config) -> None:
    """Imports past pytest's rewriting of asserts, which is repeated in each run that cannot keep the bytecode."""
    hook: object = config.pluginmanager.rewrite_hook
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [finder for finder in sys.meta_path if finder is not hook])
        import_module(module)


class ReportTrimmer:
    """Drops the set-up and tear-down reports that passed, which the terminal keeps and never shows."""

    def __init__(self, terminal: pytest.TerminalReporter) -> None:
        self._terminal = terminal

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        yield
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
