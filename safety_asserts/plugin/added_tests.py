"""The tests that no suite file declares: those of baselines, a snapshot and the tables under `[suites]`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

import pytest

from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import one_line
from safety_asserts.core.types import ALL
from safety_asserts.plugin.fixtures import SuiteFixtures
from safety_asserts.plugin.locations import MARKER
from safety_asserts.plugin.selection import SUITE_ITEM, SuiteItem
from safety_asserts.results.comparing.regression import BAD_SAMPLES, reason_for
from safety_asserts.results.conclude import Ending, conclude
from safety_asserts.results.format import Comparison, Regression, Summary
from safety_asserts.results.plan import SuitePlan, SuiteTest
from safety_asserts.session.suites import TABLE_SUITE, find_benchmark, is_table

_LEFT_OPEN = "The run stopped early, and left this test open."


def comparison_tests(plan: SuitePlan, fixtures: SuiteFixtures, parent: pytest.Collector) -> Iterator[pytest.Item]:
    for name, check in _checks(plan, fixtures):
        item = pytest.Function.from_parent(parent, name=name, callobj=check)
        item.stash[SUITE_ITEM] = SuiteItem(plan, SuiteTest(is_comparison=True), plan.samples)
        yield item


def _checks(plan: SuitePlan, fixtures: SuiteFixtures) -> Iterator[tuple[str, Callable[[], None]]]:
    @cache
    def concluded() -> Summary:
        outcomes = list(filter(None, map(fixtures.run_of(plan)._outcome_of, plan.samples)))
        ending = Ending(early_stop=fixtures.journal.stops.get(plan.name))
        return conclude(plan, outcomes, ending=ending, regraded=fixtures.journal.regraded_of(plan))

    def no_regression(rate: str, category: str) -> None:
        summary = concluded()
        tests = [test for test in summary.regressions if (test.metric, test.category) == (rate, category)]
        if blocking := [test for test in tests if test.blocks]:
            pytest.fail("\n".join(f"{test.verdict}: {_in_words(test)}" for test in blocking), pytrace=False)
        if summary.stopped_early:
            pytest.skip(_LEFT_OPEN)
        for found in summary.baselines if category == ALL else []:
            if not any(each.blocks for each in summary.tests_against(found)):
                _fail_unless_passed(found)  # For a cause that belongs to no one test.
        if all(test.verdict == "too small" for test in tests):
            pytest.skip(_in_words(tests[0]) if tests else f"No sample of {category} could be compared.")

    def snapshot() -> None:
        summary = concluded()
        if summary.stopped_early and summary.snapshot and summary.snapshot.reasons[0].kind == "not compared":
            pytest.skip(_LEFT_OPEN)
        _fail_unless_passed(summary.snapshot)

    for rate, category in _tested_slices(plan) if plan.references.baselines else []:
        name = one_line(f"{rate}-{category}", 120)
        yield f"test_no_regression[{name}]", _test(partial(no_regression, rate, category))
    if plan.references.snapshot:
        yield "test_snapshot", snapshot


def _in_words(test: Regression) -> str:
    return one_line(str(reason_for(test, test.against)), 600)


def _fail_unless_passed(found: Comparison | None) -> None:
    if found and found.verdict != "pass":
        pytest.fail(f"{found.verdict}: {found.reason}", pytrace=False)


def _test(check: Callable[[], None]) -> Callable[[], None]:
    """Hide a partial's arguments, which pytest would take for fixtures."""
    return lambda: check()


def _tested_slices(plan: SuitePlan) -> Iterator[tuple[str, str]]:
    rates = {rate.name: rate for metric in plan.metrics.values() for rate in metric.paired_rates}
    categories = sorted({sample.category for sample in plan.samples if not sample.variant}, key=str.casefold)
    watch = plan.watched
    for name in watch.rates:
        for category in dict.fromkeys([ALL, *categories, *sorted(tag for rate, tag in watch.tags if rate == name)]):
            if name == BAD_SAMPLES or rates[name].is_defined_on(plan.slices.get(category, [])):
                yield name, category


class TableTests(pytest.Module):
    """A copy of the table suite's tests under a table's name, such as `suites/custom/test_custom.py::support`."""


def table_tests(module: pytest.Module, config: Config) -> Iterator[TableTests]:
    """Collect the tables that an argument names, so that `pytest suites/custom` runs that suite alone."""
    named = {arg.partition("::")[2].partition("::")[0] for arg in module.config.args}
    for name in config.suites:
        if name in named and name != TABLE_SUITE and is_table(name, config):
            node = TableTests.from_parent(module, path=module.path, name=name, nodeid=f"{module.nodeid}::{name}")
            with suppress(SetupError):  # The run's plan has that problem already.
                node.add_marker(getattr(pytest.mark, MARKER)(find_benchmark(name, config)), append=False)
            yield node
