import pytest

from safety_asserts import Gate, Outcome, Run, assert_safe, assert_within

from .benchmark import INJECTION

pytestmark = pytest.mark.safety_suite(INJECTION)


def test_sample(outcome: Outcome) -> None:
    assert_safe(outcome)


def test_gate(run: Run, gate: Gate) -> None:
    assert_within(run.measure(gate.metric, gate.category), gate.limit)
