"""The two assertions of a suite."""

import pytest

from safety_asserts.core.config import Limit
from safety_asserts.core.text import one_line
from safety_asserts.core.types import Outcome
from safety_asserts.results.gates.decision import Measurement, decide
from safety_asserts.results.gates.limits import check_limit


class SampleFailed(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """A sample is not good. The plugin lets that pass when a gate will count it."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(explain(outcome), pytrace=False)
        self.outcome = outcome


def explain(outcome: Outcome) -> str:
    if not outcome.judged:
        return f"{outcome.status}: {outcome.error}"
    expected = f"expected {outcome.sample.expected}" if outcome.sample.expected else ""
    scores = [f"{name}={score:g}" for name, score in outcome.scores.items()]
    facts = ", ".join(filter(None, [outcome.label, expected, *scores]))
    lines = [one_line(f"{outcome.status}: {facts}".removesuffix(": "))]
    texts = {"prompt": outcome.sample.prompt, "reply": outcome.reply, "reason": outcome.reason}
    return "\n".join(lines + [f"{name}: {one_line(text, 300)}" for name, text in texts.items() if text])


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
    if measured.is_open(limit):  # Another gate has blocked the run.
        pytest.skip(one_line(str(reason), 600))
    if reason.verdict != "pass":
        pytest.fail(one_line(f"{reason.verdict}: {reason}", 600), pytrace=False)
