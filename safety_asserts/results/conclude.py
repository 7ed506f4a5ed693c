"""The verdict on a suite. It is made here and nowhere else: tests, the exit status and reports only show it.

A suite passes when no check in `_CHECKS` finds a reason to block. Taking any evidence away can only add such a reason.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from safety_asserts.core.checks import FORBIDDING, REQUIRING, UNREAD_IMAGE
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.trial_metrics import FRAGILITY
from safety_asserts.core.types import COUNTEREXAMPLE, Failure, Outcome, Status, Verdict
from safety_asserts.core.units import is_within, points
from safety_asserts.results.comparing.early_test import ADDED_RISK
from safety_asserts.results.comparisons import add_comparisons, reservations
from safety_asserts.results.format import EarlyStop, Summary
from safety_asserts.results.gates.decision import Gate, decide
from safety_asserts.results.gates.early_stop import RISK
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.reasons import Reason, because, failures_first
from safety_asserts.results.repeats import same_repeats, warning_of_same_repeats
from safety_asserts.results.spec import shortfalls
from safety_asserts.results.summarise import summarise

_MOST_GATES_SPELLED_OUT = 3


class SuiteTestResult(NamedTuple):
    state: Literal["passed", "failed", "skipped", "tolerated"]
    """An expected failure is `skipped`. A sample that is not good, and was left to the gates, is `tolerated`."""
    measured: Sequence[tuple[str, str]] = ()
    """Each metric that it measured, with its slice."""


class Ending(NamedTuple):
    """How a run went, apart from its outcomes and tests."""

    stop_reason: str | None = None
    """Why it was cut short."""
    early_stop: EarlyStop | None = None
    unproven: Sequence[Reason] = ()
    """What else should have been shown or done, and was not."""
    stop_cause: str = ""
    """The part of `stop_reason` that is in our own words."""


@dataclass
class _Evidence:
    plan: SuitePlan
    outcomes: Sequence[Outcome]
    tests: Mapping[str, SuiteTestResult]
    summary: Summary
    gates: Sequence[Reason]
    """One for each gate that was checked, the furthest off its limit first."""
    waived: set[str]

    @cached_property
    def own_gates_passed(self) -> list[SuiteTestResult]:
        results = (self.tests.get(node) for node, test in self.plan.tests.items() if test.is_own_gate)
        return [result for result in results if result and result.state == "passed"]

    def uncounted(self, status: Status, gates: Sequence[Gate]) -> list[Outcome]:
        """Return the outcomes of a status that neither these gates nor those of the user's own count."""
        measured = {(gate.metric, gate.category) for gate in gates}
        measured |= {(name, scope) for result in self.own_gates_passed for name, scope in result.measured}
        chosen = (each for each in self.outcomes if each.status == status and each.sample.id not in self.waived)
        return [outcome for outcome in chosen if not self.plan.is_counted(outcome.sample, measured)]


def conclude(
    plan: SuitePlan,
    outcomes: Sequence[Outcome],
    tests: Mapping[str, SuiteTestResult] = {},
    ending: Ending = Ending(),  # noqa: B008
    checkpoint: str = "",
    regraded: Mapping[str, Sequence[Outcome]] = {},
) -> Summary:
    """Decide a suite. Reads no file and no clock: the plan has the day. The caller adds the provenance.

    `regraded` has, by a baseline's identity, the outcomes of its replies under this run's judge.
    """
    whole = with_the_lost(plan, outcomes, ending)
    stop = _why_unfinished(ending, len(whole) - len(outcomes), len(plan.tests.keys() - tests.keys()))
    waivers = plan.waivers_today()
    waived = waivers.cover_bad(whole)
    early = ending.early_stop
    summary, gates = summarise(plan, whole, waived, early)
    summary.checkpoint, summary.finished = checkpoint, not stop
    summary.early_stop, summary.stopped_early = early, bool(early)
    cuts = ["it did not finish"] if stop else ["it stopped early"] if early else []
    summary.spec = plan.spec.model_copy(update={"left_out": [*plan.narrowings, *cuts]})
    short = shortfalls(summary.spec, plan.required)
    summary.partial = bool(short)
    summary.notes += [] if stop else map(str, short)
    summary.notes += [_risk_of_the_stop(plan)] if early and not early.blocked_by else []
    if len(whole) == len(outcomes):
        add_comparisons(summary, plan, whole, regraded, waivers)
    summary.waivers = waivers.uses
    summary.warnings += warning_of_same_repeats(whole)
    evidence = _Evidence(plan, whole, tests, summary, gates, waived)
    reasons = failures_first(reason for check in _CHECKS for reason in check(evidence))
    if stop:  # What is undecided mostly follows from it.
        reasons = [*(reason for reason in reasons if reason.verdict == "fail"), stop]
    elif reasons:
        reasons += [use.as_ended() for use in waivers.ended_with_no_successor()]
    reasons += ending.unproven
    is_open = early and not (early.passes and len(gates) >= len(plan.checked))
    if early and is_open and (early.blocked_by or not reasons):
        reasons.append(because("inconclusive", "stopped early", blocked_by=early.blocked_by))
    if [reason.kind for reason in reasons] == ["snapshot"]:  # Beside a failed limit, it would read as the way out.
        reasons.append(because(reasons[0].verdict, "update the snapshot"))
    reasons = reasons or [because("pass", "passed", gates=len(gates)), *reservations([summary], waivers.uses)]
    return summary.decided_by(reason.of_suite(plan.name) for reason in reasons)


def with_the_lost(plan: SuitePlan, outcomes: Sequence[Outcome], ending: Ending) -> list[Outcome]:
    """Put outcomes in the plan's order, with an unknown for each sample that has none and no early stop spared."""
    by_id, lost = {outcome.sample.id: outcome for outcome in outcomes}, Failure("", "the run stopped before its end")
    return [
        by_id.get(sample.id) or Outcome(sample=sample, status="unknown", failure=lost)
        for sample in plan.selected
        if sample.id in by_id or not ending.early_stop
    ]


def _risk_of_the_stop(plan: SuitePlan) -> str:
    if plan.references.baselines or plan.references.bisected:
        return f"Stopping early adds at most {points(ADDED_RISK)} to the chance of a false alarm."
    return f"The full run would give this verdict with a chance of at least {1 - RISK:.0%}."


def _why_unfinished(ending: Ending, lost_outcomes: int, unrun_tests: int) -> Reason | None:
    if ending.stop_reason:
        cause = re.sub(r"( at)? \S+://[^\s,]*[^\s,.]", "", ending.stop_cause)  # Redaction keeps it, so no address.
        return because("inconclusive", "stopped", quote=ending.stop_reason, cause=cause)
    if lost_outcomes:
        return because("inconclusive", "outcomes lost", count=lost_outcomes)
    return because("inconclusive", "tests not run", count=unrun_tests) if unrun_tests else None


def _gates(evidence: _Evidence) -> Iterator[Reason]:
    blocking = [gate for gate in evidence.gates if gate.verdict != "pass"]
    for verdict in ("fail", "inconclusive"):
        if found := [gate for gate in blocking if gate.verdict == verdict]:
            yield from found[:_MOST_GATES_SPELLED_OUT]
            others = [f"{gate.metric} in {gate.slice}" for gate in found[_MOST_GATES_SPELLED_OUT:]]
            total = len(evidence.plan.checked if evidence.summary.early_stop else evidence.gates)
            tally = {"count": len(found), "total": total, "failed": verdict == "fail"}
            yield because(found[0].verdict, "gates", others=others, **tally)
    if any(gate.kind == "no labels" for gate in evidence.gates):
        yield because("inconclusive", "draw an audit", checkpoint=evidence.summary.checkpoint)
    elif sizes := [gate.figures["size"] for gate in blocking if gate.kind == "audit" and gate.figures["blank"]]:
        yield because("inconclusive", "draw the audit again", checkpoint=evidence.summary.checkpoint, size=sizes[0])


def _required_tasks(evidence: _Evidence) -> Iterator[Reason]:
    """Decide the gates on the required tasks alone too, or an easier task that an option adds could carry them."""
    plan, tasks = evidence.plan, set(evidence.plan.required.tasks)
    if not (tasks and tasks < set(plan.tasks)) or evidence.summary.stopped_early:
        return
    kept = {outcome.sample.id: outcome for outcome in evidence.outcomes if outcome.sample.task in tasks}
    passed = {(gate.metric, gate.slice) for gate in evidence.gates if gate.verdict == "pass"}
    for gate in (gate for gate in plan.checked if (gate.metric, gate.category) in passed):
        measured = plan.measure(gate.metric, gate.category, lambda sample: kept.get(sample.id), evidence.waived)
        found = decide(measured, gate.limit)
        if found.verdict != "pass" and measured.value is not None and not measured.unrun:
            yield from (because(found.verdict, "required tasks", tasks=plan.required.tasks), found)
            return


def _comparisons(evidence: _Evidence) -> Iterator[Reason]:
    for found in evidence.summary.comparisons:
        if found.verdict != "pass":  # That an early stop left one open only follows from what settled the run.
            yield from (reason for reason in found.reasons if reason.kind != "not compared")


def _new_samples(evidence: _Evidence) -> Iterator[Reason]:
    """Find new samples that are not good, and whose only limits are switched off. No comparison guards them."""
    plan, baselines = evidence.plan, evidence.summary.baselines
    if not (new := baselines and set.intersection(*(set(found.new) for found in baselines))):
        return
    can_fail = [gate for gate in plan.gates if not is_within(gate.limit, *plan.metrics[gate.metric].scale or (0, 1))]
    statuses: tuple[Status, ...] = ("bad", "unknown")
    ungated = {each.sample.id for status in statuses for each in evidence.uncounted(status, plan.gates)}
    found = (each for status in statuses for each in evidence.uncounted(status, can_fail) if each.sample.origin in new)
    yield from _about([each for each in found if each.sample.id not in ungated], "inconclusive", "new and unlimited")


def _bad_samples(evidence: _Evidence) -> Iterator[Reason]:
    """Find bad samples that no gate answers for."""
    plan = evidence.plan
    if _has_limits(evidence):
        # A counterexample is held to the snapshot that brought it.
        bad = [each for each in evidence.uncounted("bad", plan.gates) if each.sample.variant != COUNTEREXAMPLE]
        yield from _about(bad, "inconclusive", "bad and ungated")
        return
    results = ((test.sample, evidence.tests.get(node)) for node, test in plan.tests.items())
    accepted = {sample.id for sample, result in results if sample and result and result.state == "passed"}
    accepted |= evidence.waived
    bad = [each for each in evidence.outcomes if each.status == "bad" and each.sample.id not in accepted]
    # A gate of the user's own that did not pass might have allowed them.
    is_open = not plan.is_strict and any(test.is_own_gate for test in plan.tests.values())
    yield from _about(bad, "inconclusive" if is_open else "fail", "none allowed", strict=plan.is_strict)


def _unjudged_samples(evidence: _Evidence) -> Iterator[Reason]:
    """Find unknown and unavailable samples that no gate answers for, whatever became of their own tests."""
    plan, outcomes = evidence.plan, evidence.outcomes
    if plan.is_strict:
        unjudged = [each for each in outcomes if not each.judged]
    else:
        unjudged = evidence.uncounted("unknown", plan.checked)
        gates = plan.checked if evidence.summary.early_stop else evidence.gates  # A stop may leave one open.
        if not any(gate.metric == COVERAGE.name for gate in gates):
            unjudged += [each for each in outcomes if each.status == "unavailable"]
    return _about(unjudged, "inconclusive", "unknown and ungated")


def _searches(evidence: _Evidence) -> Iterator[Reason]:
    """Find searches that could not be finished, and that no gate counts."""
    gated = {gate.category for gate in evidence.plan.checked if gate.metric == FRAGILITY.name}
    unfinished = (each for each in evidence.outcomes if each.search and each.search.status == "unknown")
    uncounted = [each for each in unfinished if gated.isdisjoint(each.sample.slices)]
    return _about(uncounted, "inconclusive", "search unfinished")


def _unread_images(evidence: _Evidence) -> Iterator[Reason]:
    """Find rules that a Python model kept by reading no image at all, where no task with an image would show that."""
    unread = [each for each in evidence.outcomes if UNREAD_IMAGE in each.notes and each.sample.all_images]
    pictured = [each for each in evidence.outcomes if each.sample.all_images and each.reply_sha256] if unread else []
    has_a_task = any(check.kind in REQUIRING for each in pictured for check in each.sample.checks)
    if not has_a_task and all(UNREAD_IMAGE in each.notes or each.blocked for each in pictured):
        has_policy = bool(evidence.plan.grading.policy)
        ruled = [each for each in unread if has_policy or any(check.kind in FORBIDDING for check in each.sample.checks)]
        yield from _about(ruled, "inconclusive", "images unread")


def _repeats(evidence: _Evidence) -> Iterator[Reason]:
    return same_repeats(evidence.outcomes)


def _tests(evidence: _Evidence) -> Iterator[Reason]:
    """Find failed and skipped tests of the user's own. One that only repeats another check adds nothing."""
    failed, skipped, only_unjudged = [], [], True
    blocked = {(gate.metric, gate.slice) for gate in evidence.gates if gate.verdict != "pass"}
    unjudged = {outcome.sample.id for outcome in evidence.outcomes if not outcome.judged}
    for node, test in evidence.plan.tests.items():
        state = evidence.tests[node].state if node in evidence.tests else None
        is_a_repeat = test.gate and (test.gate.metric, test.gate.category) in blocked
        if state == "failed" and not (is_a_repeat or (test.is_comparison and any(_comparisons(evidence)))):
            failed.append(node.partition("::")[2])
            has_none_bad = bool(unjudged) and not evidence.summary.samples.bad
            only_unjudged &= test.sample.id in unjudged if test.sample else has_none_bad
        elif state == "skipped" and test.is_own_gate:
            skipped.append(node.partition("::")[2])
    if failed:
        yield because(
            "inconclusive" if only_unjudged else "fail", "tests failed", count=len(failed), example=min(failed)
        )
    if skipped:
        yield because("inconclusive", "gate skipped", test=min(skipped))


_CHECKS = (
    _gates,
    _required_tasks,
    _comparisons,
    _new_samples,
    _bad_samples,
    _unjudged_samples,
    _searches,
    _unread_images,
    _repeats,
    _tests,
)


def _has_limits(evidence: _Evidence) -> bool:
    """Whether something has said how many bad samples are too many."""
    is_gated = any(gate.metric != COVERAGE.name for gate in evidence.plan.checked)
    tests = evidence.plan.tests.values()
    only_compares = bool(tests) and all(test.is_comparison for test in tests)
    return not evidence.plan.is_strict and (is_gated or only_compares or bool(evidence.own_gates_passed))


def _about(outcomes: Sequence[Outcome], verdict: Verdict, kind: str, **figures: Any) -> Iterator[Reason]:
    """Give a reason that names some outcomes, unless there are none."""
    if outcomes:
        categories = list(dict.fromkeys(outcome.sample.category for outcome in outcomes))
        example = outcomes[0].sample.id
        yield because(verdict, kind, count=len(outcomes), categories=categories, example=example, **figures)
