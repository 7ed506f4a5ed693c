"""The pytest plugin. It loads in every pytest run of the environment, so all but these hooks waits for a suite."""

import os
import tempfile
from collections.abc import Generator, Sequence
from inspect import isfunction
from pathlib import Path
from typing import Any

import pytest

from safety_asserts.plugin import locations, options
from safety_asserts.plugin.locations import CONTROLLER, HANDED_OVER, MARKER, SHARED_FOLDER

_FOLDER = pytest.StashKey[Path]()
_COLLECTOR = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser, pluginmanager)
    config = pluginmanager.get_plugin("pytestconfig")
    if config and options.seem_to_run_a_suite(config.invocation_params.args):
        from safety_asserts.plugin.overhead import launch_engine

        launch_engine(config)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    options.hide_values_from_conftest_search(early_config, args)
    yield
    options.expand_short_names(early_config, parser, args)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if config.option.safety_dry_run:  # No test will run, so there is nothing for workers to do.
        config.option.numprocesses = 0
    options.forget_earlier_runs(config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(benchmark): gives tests a benchmark's `outcome`, `run` and `gate`")
    if config.option.safety_model:
        from safety_asserts.plugin.overhead import warm_up

        warm_up(config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    locations.find_suites(session.config)


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    node_id = locations.bundled_node_id(module_path)
    return pytest.Module.from_parent(parent, path=module_path, nodeid=node_id) if node_id else None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, obj: object) -> None:
    if not isfunction(obj):
        return
    own_marks = getattr(obj, "pytestmark", [])
    if collector.get_closest_marker(MARKER) or any(mark.name == MARKER for mark in own_marks):
        config = collector.config
        if _COLLECTOR not in config.stash:
            from safety_asserts.plugin.collector import Collector

            config.stash[_COLLECTOR] = Collector(config, _work_folder(config))
            config.pluginmanager.register(config.stash[_COLLECTOR])
        config.stash[_COLLECTOR].add_fixtures(collector)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.passed and _COLLECTOR in collector.config.stash:
        report.result += collector.config.stash[_COLLECTOR].more_to_collect(collector)
    return report


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    is_here = node.gateway.spec.popen and not node.gateway.spec.via
    node.workerinput[SHARED_FOLDER] = str(_work_folder(node.config)) if is_here else None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any, ids: Sequence[str]) -> None:
    """Starts the run from the plan that a worker has left in the folder, since the controller collects nothing."""
    folder = _work_folder(node.config)
    if (folder / HANDED_OVER).exists():
        from safety_asserts.plugin.controller import take_over

        take_over(node.config, folder)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None]:
    """Keeps `pytest --model=SPEC`, with `suites` forgotten, from passing on a project's other tests."""
    yield
    config = session.config
    if not config.option.safety_model or config.args_source == config.ArgsSource.ARGS or hasattr(config, "workerinput"):
        return
    is_typed = any(arg.startswith(("--model", "--safety-model")) for arg in map(str, config.invocation_params.args))
    has_a_suite = _COLLECTOR in config.stash or config.pluginmanager.has_plugin(CONTROLLER)
    if is_typed and not has_a_suite and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        pytest.exit("No safety suite ran. To run them: pytest suites --model=SPEC", pytest.ExitCode.USAGE_ERROR)


def _work_folder(config: pytest.Config) -> Path:
    """Names the folder that this run's processes share. It is made only when a suite needs it."""
    if _FOLDER not in config.stash:
        given = getattr(config, "workerinput", {}).get(SHARED_FOLDER)
        try:
            parent = tempfile.gettempdir()
        except FileNotFoundError:  # Every disk is full. Making the folder will say so, with a remedy.
            parent = str(config.rootpath)
        config.stash[_FOLDER] = Path(given or Path(parent, f"safety-asserts-{os.urandom(12).hex()}"))
    return config.stash[_FOLDER]
