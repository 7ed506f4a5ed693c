"""A test's side of the engine: the `outcome` and `run` fixtures, and bad samples that are left to the gates."""

from collections.abc import Generator, Sequence
from functools import cached_property, partial
from pathlib import Path

import pytest

from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.types import Outcome, Sample, Status
from safety_asserts.engine.journal import JournalReader
from safety_asserts.plugin.asserts import Run, SampleFailed
from safety_asserts.plugin.overhead import Shortcuts
from safety_asserts.plugin.selection import SUITE_ITEM, SuiteItem
from safety_asserts.results.plan import SuitePlan, SuiteTest

STOPPED = "safety-asserts: the run stopped"

_WAS_LEFT_WAITING = pytest.StashKey[bool]()
_RUN = pytest.StashKey[Run]()


class SuiteFixtures:
    def __init__(self, folder: Path) -> None:
        self.journal = JournalReader(folder)
        self.is_idle = False
        self._item: pytest.Item | None = None
        """The test that is running. To ask for `request` would add a twentieth to the cost of each sample's test."""
        self._gate_tests: dict[SuitePlan, list[SuiteTest]] = {}
        self._waived: dict[SuitePlan, set[str]] = {}
        self._shortcuts = Shortcuts()

    def expect(self, suites: Sequence[SuitePlan]) -> None:
        for plan in suites:
            tests = () if plan.is_strict else plan.tests.values()
            self._gate_tests[plan] = [test for test in tests if test.gate or test.is_own_gate]

    def outcome(self) -> Outcome:
        """How this test's sample ended."""
        plan, test, _ = _suite_item(self._item)
        assert test.sample
        outcome = self._outcome_of(plan, test.sample, keep=False)
        return outcome or pytest.skip("The verdict was settled without this sample.")

    def run(self, request: pytest.FixtureRequest) -> Run:
        """The suite's outcomes, to measure."""
        run = request.node.stash[_RUN] = self.run_of(_suite_item(request.node).plan)
        return run

    def run_of(self, plan: SuitePlan) -> Run:
        return Run(plan, partial(self._outcome_of, plan), partial(self._waived_in, plan), self.journal.stops)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Waits before any test's clock starts, so that a time-out does not blame it for the model's load."""
        if (own := item.stash.get(SUITE_ITEM, None)) and not self.is_idle:
            item.stash[_WAS_LEFT_WAITING] = not all(self._wait(own.plan, sample) for sample in own.samples)
            self._shortcuts.take(item)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item
        if item.stash.get(_WAS_LEFT_WAITING, False):
            if self._has_a_suite_finished:  # Its tests must still run, wherever they stand. The verdict fails this one.
                pytest.skip(STOPPED)
            item.session.shouldfail = STOPPED
            if self.journal.was_halted:
                pytest.skip(str(self.journal.stop_reason))
            pytest.fail(self.journal.stop_reason or "The engine gave no outcome for a sample.", pytrace=False)
        own = item.stash.get(SUITE_ITEM, None)
        if isinstance(item, pytest.Function) and own and own.test.sample and not self.is_idle:
            item.funcargs["outcome"] = self.outcome()  # To set it up as a fixture would add a tenth to the test's cost.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Turns a failure that a gate will count into a skip. It is the outermost hook, so Allure sees the failure."""
        report = yield
        if run := item.stash.get(_RUN, None):
            report.safety_measured = list(dict.fromkeys(run._measured))  # type: ignore[attr-defined]
        failure, own = call.excinfo and call.excinfo.value, item.stash.get(SUITE_ITEM, None)
        if not (isinstance(failure, SampleFailed) and own and own.test.sample and report.failed):
            return report
        plan, sample = own.plan, own.test.sample
        if self._is_left_to_the_gates(plan, sample, failure.outcome.status) or sample.id in self._waived_in(plan):
            report.outcome = "skipped"
            report.wasxfail = str(failure)
            report.safety_status = failure.outcome.status  # type: ignore[attr-defined]
        return report

    @cached_property
    def _has_a_suite_finished(self) -> bool:
        return bool(self.journal.finished_before_the_stop(list(self._gate_tests)))

    def _is_left_to_the_gates(self, plan: SuitePlan, sample: Sample, status: Status) -> bool:
        """Tells whether a gate will count the sample. This only sets how its test is shown: `conclude` decides."""
        tests = self._gate_tests.get(plan, [])
        if any(test.is_own_gate for test in tests) or (tests and status == "unavailable"):
            return True
        gates = [(test.gate.metric, test.gate.category) for test in tests if test.gate]
        return (
            plan.is_counted(sample, gates) if status == "unknown" else any(name != COVERAGE.name for name, _ in gates)
        )

    def _waived_in(self, plan: SuitePlan) -> set[str]:
        """Finds the bad samples that are waived. A category's waiver depends on all its outcomes, so this waits."""
        if plan.waivers and plan not in self._waived:
            done = (sample for sample in plan.selected if self._wait(plan, sample))
            outcomes = filter(None, (self.journal.outcome(plan.name, sample, keep=False) for sample in done))
            self._waived[plan] = plan.waivers_today().cover_bad(outcomes)
        return self._waived.get(plan, set())

    def _wait(self, plan: SuitePlan, sample: Sample) -> bool:
        journal = self.journal
        return journal.has(plan.name, sample) or journal.wait_until(partial(journal.has, plan.name, sample))

    def _outcome_of(self, plan: SuitePlan, sample: Sample, *, keep: bool = True) -> Outcome | None:
        """Waits for a sample's outcome. Gives None if an early stop spared it."""
        self._wait(plan, sample)
        outcome = self.journal.outcome(plan.name, sample, keep=keep)
        if outcome is None and plan.name not in self.journal.stops:
            cause = self.journal.stop_reason or "A test with `gate` may only measure that gate's category."
            pytest.fail(f"The sample {sample.id} was not run. {cause}", pytrace=False)
        return outcome


def _suite_item(item: pytest.Item | None) -> SuiteItem:
    if item is None or SUITE_ITEM not in item.stash:
        pytest.fail("This fixture is for tests marked with pytest.mark.safety_suite(benchmark).", pytrace=False)
    return item.stash[SUITE_ITEM]
