"""Turns benchmarks into parametrized tests, and the tests that stay selected into a run's plan."""

import sys
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path

import cloudpickle
import pytest
from filelock import FileLock

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.text import one_line
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.engine.process import pickled, writing_in
from safety_asserts.plugin import redaction
from safety_asserts.plugin.added_tests import comparison_tests, table_tests
from safety_asserts.plugin.allure_listener import LISTENER, ListenerSwitch
from safety_asserts.plugin.controller import Controller, keep_output_inert
from safety_asserts.plugin.fixtures import SuiteFixtures
from safety_asserts.plugin.locations import HANDED_OVER, IS_A_RELEASE, MARKER, SHARED_FOLDER
from safety_asserts.plugin.options import read_settings
from safety_asserts.plugin.selection import SUITE_ITEM, describe_item, is_any_gate, is_narrowed, is_own_gate, select
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.session.planning import new_run, plan_suite
from safety_asserts.session.session import Session
from safety_asserts.session.suites import is_plain_table, is_table, table_benchmark

_NOT_LOADED = "not-loaded"


class Collector:
    """Plans the suites while pytest collects. Each process that runs tests has one."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._settings = read_settings(config)
        self._run = new_run(self._settings)
        self._benchmarks: dict[str, Benchmark] = {}
        self._plans: dict[str, SuitePlan] = {}
        self._own_gates: dict[str, set[str]] = defaultdict(set)
        self._gate_homes: dict[SuitePlan, object] = {}
        self._with_fixtures: set[pytest.Collector] = set()
        self._fixtures = SuiteFixtures(folder)
        self._named: set[SuitePlan] = set()
        self._owns_the_run = False
        config.pluginmanager.register(self._fixtures)
        if self._settings.redact:
            config.pluginmanager.register(redaction)
        keep_output_inert(config)

    def add_fixtures(self, node: pytest.Collector) -> None:
        """Gives `outcome` and `run` to this node alone, since other tests may have their own use for the names."""
        if node not in self._with_fixtures:
            self._with_fixtures.add(node)
            pytest.register_fixture(name="outcome", func=self._fixtures.outcome, node=node)
            pytest.register_fixture(name="run", func=self._fixtures.run, node=node)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not (plan := self._plan_of(metafunc.definition)):
            return
        _send_by_value(metafunc.module.__name__)
        if is_own_gate(metafunc.fixturenames):
            self._own_gates[plan.name].add(metafunc.definition.nodeid)  # Also one that a node id then leaves out.
        if "outcome" in metafunc.fixturenames:
            ids = [_NOT_LOADED] if plan.problems else [sample.id for sample in plan.samples]
            metafunc.parametrize("outcome", ids, indirect=True, ids=[one_line(each, 120) for each in ids])
        if "gate" in metafunc.fixturenames:
            gates: list[object] = [*plan.gates] or [_NOT_LOADED]
            metafunc.parametrize("gate", gates, ids=[one_line(str(gate), 120) for gate in gates])
            self._gate_homes.setdefault(plan, metafunc.definition.parent)

    def more_to_collect(self, node: pytest.Collector) -> Iterator[pytest.Item | pytest.Collector]:
        """Adds what no suite file declares: comparisons beside the gates, and the config's tables."""
        for plan, home in self._gate_homes.items():
            if home is node and not plan.problems:
                yield from comparison_tests(plan, self._fixtures, node)
        marker = node.get_closest_marker(MARKER)
        if type(node) is pytest.Module and marker and marker.args and is_plain_table(marker.args[0]):
            yield from table_tests(node, self._run.config)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        self._describe(items)
        self._named = {own.plan for item in items if (own := item.stash.get(SUITE_ITEM, None))}
        gates = list(filter(is_any_gate, items))
        yield
        if not is_narrowed(self._config):  # A plugin that chooses tests from earlier runs has no say over gates.
            kept = set(items)
            items += [item for item in gates if item not in kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        run, settings, narrowed = self._run, self._settings, is_narrowed(self._config)
        run.suites = select(session.items, self._own_gates, narrowed=narrowed)
        run.known_suites = list(self._plans)
        run.has_every_suite = self._config.stash.get(IS_A_RELEASE, False) and not narrowed
        # A suite that did not load has no tests for -k to match, and must not be passed over for that.
        for plan in self._plans.values():
            if plan in run.suites or (settings.model and plan in self._named):
                run.problems += plan.problems
        if not (run.suites or (run.problems and settings.model)):
            return
        if self._config.option.collectonly or self._config.getoption("setupplan", False):
            self._fixtures.is_idle = True
            if run.problems:
                raise pytest.UsageError(Problems(run.problems).message())
            return
        self._fixtures.expect(run.suites)
        if self._config.pluginmanager.has_plugin(LISTENER):
            self._config.pluginmanager.register(ListenerSwitch(self._config.pluginmanager))
        for name in [name for name in sys.modules if name.rpartition(".")[2] == "conftest"]:
            _send_by_value(name)
        if not hasattr(self._config, "workerinput"):
            self._owns_the_run = True
        elif not self._config.workerinput.get(SHARED_FOLDER):
            raise pytest.UsageError("safety-asserts needs its workers on this machine: use -n, not a remote --tx.")
        else:
            self._hand_over(run)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        will_run = not session.testsfailed or self._config.option.continue_on_collection_errors
        if self._owns_the_run and will_run:
            controller = Controller(self._config, Session(self._run, self._folder, self._fixtures.journal))
            if self._settings.dry_run:
                controller.dry_run()
                return True
            controller.start()
        return None

    def _describe(self, items: list[pytest.Item]) -> None:
        """Ties each item to its suite."""
        by_id = {name: {sample.id: sample for sample in plan.samples} for name, plan in self._plans.items()}
        for item in items:
            if isinstance(item, pytest.Function) and SUITE_ITEM not in item.stash and (plan := self._plan_of(item)):
                own = item.stash[SUITE_ITEM] = describe_item(item, plan, by_id[plan.name])
                if own.test.sample:
                    item.extra_keyword_matches.add(own.test.sample.category)
                elif own.test.is_own_gate:
                    self._own_gates[plan.name].add(item.nodeid)

    def _hand_over(self, run: RunPlan) -> None:
        """Leaves the plan for xdist's controller, with the import path that it may need to read it."""
        path = self._folder / HANDED_OVER
        try:
            # One worker does it. A large plan takes much memory to pack.
            with writing_in(self._folder), FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_atomically(path, [pickled((sys.path, _packed(run)))])
        except SetupError as error:
            raise pytest.UsageError(Problems([error]).message()) from None

    def _as_configured(self, benchmark: Benchmark) -> Benchmark:
        config = self._run.config
        is_mapped = is_plain_table(benchmark) and is_table(benchmark.name, config)
        return table_benchmark(benchmark.name, config.suites[benchmark.name]) if is_mapped else benchmark

    def _plan_of(self, node: pytest.Item) -> SuitePlan | None:
        if not (marker := node.get_closest_marker(MARKER)):
            return None
        if len(marker.args) != 1 or not isinstance(benchmark := marker.args[0], Benchmark):
            pytest.fail(f"{node.nodeid}: write pytest.mark.{MARKER}(benchmark), with a Benchmark.", pytrace=False)
        if benchmark.name not in self._plans:
            self._benchmarks[benchmark.name] = benchmark
            self._plans[benchmark.name] = plan_suite(self._as_configured(benchmark), self._settings, self._run.config)
        if self._benchmarks[benchmark.name] is not benchmark:
            pytest.fail(f"{node.nodeid}: two benchmarks are named {benchmark.name!r}. Rename one.", pytrace=False)
        return self._plans[benchmark.name]


def _packed(run: RunPlan) -> bytes:
    try:
        return pickled(run)
    except SetupError as error:
        return pickled(RunPlan(settings=run.settings, config=run.config, problems=[*run.problems, error]))


def _send_by_value(module: str) -> None:
    """Has a test file or a conftest pickled whole, since other processes may not find it by pytest's name for it."""
    if module in sys.modules:
        cloudpickle.register_pickle_by_value(sys.modules[module])
