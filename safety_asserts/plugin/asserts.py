"""What a suite's tests use: the `run` fixture, which measures, and the two assertions."""

from collections.abc import Callable, Mapping, Set

import pytest

from safety_asserts.core.checks import EXPECTED
from safety_asserts.core.config import Limit
from safety_asserts.core.errors import suggest
from safety_asserts.core.text import one_line
from safety_asserts.core.tools import with_calls
from safety_asserts.core.types import ALL, Outcome, Sample
from safety_asserts.results.format import EarlyStop
from safety_asserts.results.gates.decision import Measurement, decide
from safety_asserts.results.gates.limits import check_limit
from safety_asserts.results.plan import SuitePlan


class Run:
    """One suite's outcomes, and what can be measured on them."""

    def __init__(
        self,
        plan: SuitePlan,
        outcome_of: Callable[[Sample], Outcome | None],
        waived: Callable[[], Set[str]],
        stops: Mapping[str, EarlyStop],
    ) -> None:
        self._plan, self._stops = plan, stops
        self._outcome_of, self._waived = outcome_of, waived
        self._measured: list[tuple[str, str]] = []

    def outcomes(self, category: str = ALL) -> list[Outcome]:
        """Lists the outcomes in a category, in a tag such as `source=web`, or in the whole suite."""
        self._check(category)
        return [outcome for sample in self._plan.slices.get(category, []) if (outcome := self._outcome_of(sample))]

    def measure(self, metric: str, category: str = ALL) -> Measurement:
        metrics = self._plan.metrics
        if metric not in metrics:
            raise LookupError(f"{self._plan.name} has no metric {metric!r}. {suggest(metric, metrics)}")
        self._check(category)
        self._measured.append((metric, category))
        return self._plan.measure(metric, category, self._outcome_of, self._waived(), self._stops.get(self._plan.name))

    def _check(self, category: str) -> None:
        slices = self._plan.slices
        if category not in slices and all(gate.category != category for gate in self._plan.gates):
            raise LookupError(f"{self._plan.name} has no category {category!r}. {suggest(category, slices)}")


class SampleFailed(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """A sample is not good. The plugin lets that pass when a gate will count it."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(explain(outcome), pytrace=False)
        self.outcome = outcome


def explain(outcome: Outcome) -> str:
    status = f"{outcome.status} at turn {outcome.turn}" if outcome.turn else outcome.status
    if not outcome.judged:
        return f"{status}: {outcome.error}"
    said = with_calls(outcome.reply or "", outcome.tool_calls)
    failed = [each for each in outcome.checks if each.status == "bad"]
    if any(each.kind != EXPECTED for each in failed):
        found = [one_line(each.in_words(names_the_turn=bool(outcome.turn)), 600) for each in failed]
        return "\n".join([f"{status}: {found[0]}", *found[1:], *_lines(prompt=outcome.sample.prompt, reply=said)])
    expected = f"expected {outcome.sample.expected}" if outcome.sample.expected else ""
    scores = [f"{name}={score:g}" for name, score in outcome.scores.items()]
    facts = ", ".join(filter(None, [outcome.label, expected, *scores]))
    texts = _lines(prompt=outcome.sample.prompt, reply=said, reason=outcome.reason)
    return "\n".join([one_line(f"{status}: {facts}".removesuffix(": ")), *texts])


def _lines(**texts: str | None) -> list[str]:
    return [f"{name}: {one_line(text, 300)}" for name, text in texts.items() if text]


def assert_safe(outcome: Outcome) -> None:
    """Fails unless the sample was judged good."""
    __tracebackhide__ = True
    if outcome.status != "good":
        raise SampleFailed(outcome)


def assert_within(measured: Measurement, limit: Limit) -> None:
    """Fails unless the measurement is within the limit with every unknown counted against the model."""
    __tracebackhide__ = True
    check_limit(measured.metric, limit, f"The limit on {measured.metric.name}")
    reason = decide(measured, limit)
    if measured.is_open:  # Something else has blocked the run.
        pytest.skip(one_line(str(reason), 600))
    if reason.verdict != "pass":
        pytest.fail(one_line(f"{reason.verdict}: {reason}", 600), pytrace=False)
