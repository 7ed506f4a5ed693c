"""What blocks, as a list of plain sentences, and what to do next. Every output takes its findings from here."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from safety_asserts.core.checks import MUST_CALL, MUST_CONTAIN, MUST_NOT_CALL, MUST_NOT_CONTAIN, POLICY, gravest
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.text import listed
from safety_asserts.core.types import ALL, REFUSE, Mistake, Verdict, usual_mistake
from safety_asserts.core.units import is_within
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.reporting.axis import is_blocking
from safety_asserts.reporting.gate_samples import show_command
from safety_asserts.results.comparing.regression import reason_for
from safety_asserts.results.format import Comparison, MetricRow, OutcomeRow, Regression, Release, SuiteVerdict, Summary
from safety_asserts.results.reasons import Reason, because
from safety_asserts.results.summarise import worst_first

NOT_JUDGED, COUNTEREXAMPLE = "Not judged", "Counterexample"
KINDS = (*get_args(Mistake), NOT_JUDGED, COUNTEREXAMPLE)
"""Of samples that need reading, the gravest first."""
GATE = "gate"
"""The kind of a finding that is one gate's stored sentence."""

_TALLIES = ("gates", "more paired tests")
"""The kinds of reason that only count or name what a list of findings spells out."""
_STEPS = ("draw an audit", "draw the audit again", "run again", "update the snapshot", "waive")
"""The kinds of reason that say what to do."""
_NEEDS_A_RUN = ("not run", "run again")
_FAILED_CHECKS = {
    MUST_NOT_CONTAIN: "Said what is forbidden",
    MUST_NOT_CALL: "Made a forbidden call",
    POLICY: "Broke the policy",
    MUST_CONTAIN: "Left out required text",
    MUST_CALL: "Left out a required call",
}
_RUN_AGAIN = "and run the same command again. Replies that are cached are used again."
_WHAT_TO_MEND = {
    "model": "the model or its server",
    "judge": "the judge",
    "filter": "the filter",
    "check": "the check",
}


class Step(NamedTuple):
    text: str
    command: str = ""

    def __str__(self) -> str:
        return f"{self.text.removesuffix('.')}: {self.command}" if self.command else self.text


def as_release(runs: Sequence[Summary], reasons: Iterable[Reason], stored: Release | None = None) -> Release:
    """Give runs the form of a release, which these reasons decide. `stored` is the release that they are part of."""
    found = stored or Release(
        checkpoint=runs[0].checkpoint,
        suites={},
        waivers=[use for run in runs for use in run.waivers],
        changes=[f"{run.suite}: {text}" for run in runs for each in run.comparisons for text in each.changes],
    )
    # A run that blocks may have been set aside beside a whole one that passed.
    own = {run.suite: SuiteVerdict().decided_by(run.reasons) for run in runs if not stored or run.verdict != "pass"}
    return found.model_copy(update={"suites": found.suites | own}).decided_by(reasons)


def findings(release: Release, summaries: Mapping[str, Summary]) -> list[Reason]:
    """List all that blocks a release, suite by suite, with the suites that failed first."""
    found: list[Reason] = []
    for suite, reasons in _by_suite(release.reasons).items():
        found += suite_findings(summaries[suite]) if _are_its_own(reasons, summaries.get(suite)) else reasons
    return [each for each in found if each.kind not in _STEPS]


def suite_findings(summary: Summary) -> list[Reason]:
    """List all that blocks a run, with every gate and regression. Why samples were not judged leads what it decides."""
    if summary.verdict == "pass":
        return []
    rows = (row for row in worst_first(summary.metrics) if is_blocking(row))
    spelled_out = [gate_finding(summary, row) for row in rows]
    for found in summary.baselines:
        spelled_out += _blocking_tests(found, summary.tests_against(found))
    covered = {(each.metric, each.slice) for each in spelled_out}
    rest = [each for each in summary.reasons if each.kind not in (*_TALLIES, *_STEPS)]
    # An earlier release stored one sentence for all that blocked.
    rest = [each for each in rest if (each.metric, each.slice) not in covered and not (covered and _is_old(each))]
    if not summary.finished:  # What is undecided follows from the stop.
        spelled_out = [each for each in spelled_out if each.verdict == "fail"]
    listed = [*spelled_out, *rest]
    undecided = [each for each in listed if each.verdict != "fail"]
    causes = summary.causes if undecided and summary.finished else []
    ordered = [*(each for each in listed if each.verdict == "fail"), *causes, *undecided]
    return [each.of_suite(summary.suite) for each in ordered]


def comparison_findings(found: Comparison, tests: Sequence[Regression]) -> list[Reason]:
    """List all that blocks a comparison, with every regression. For one that passes, say so."""
    spelled_out = _blocking_tests(found, tests)
    covered = {(each.metric, each.slice) for each in spelled_out}
    rest = (each for each in found.reasons if each.kind not in _TALLIES and (each.metric, each.slice) not in covered)
    return [*spelled_out, *rest]


def gate_finding(summary: Summary, row: MetricRow) -> Reason:
    """Word a gate that was checked. That of a run which an earlier release stored is worded anew."""
    verdict, definition = row.verdict or "inconclusive", summary.definitions[row.metric]
    kind, more = (GATE, {"text": row.reason}) if summary.spec else _as_it_was_decided(row)
    figures = row.model_dump(include={"value", "best", "count", "unknown", "total", "min", "max", "confidence"})
    figures |= {"is_rate": definition.is_rate, "called": definition.title, "phrase": definition.phrase}
    return because(verdict, kind, metric=row.metric, slice=row.category, **figures, **more).of_suite(summary.suite)


def next_steps(release: Release, summaries: Mapping[str, Summary]) -> list[Step]:
    """Say what to do about a release that is blocked, each thing once."""
    steps: list[Step] = []
    for suite, reasons in _by_suite(release.reasons).items():
        steps += suite_steps(summaries[suite]) if _are_its_own(reasons, summaries.get(suite)) else _stated(reasons)
    if to_run := list(_by_suite(each for each in release.reasons if each.kind in _NEEDS_A_RUN)):
        paths = (f"suites/{name}" for name in to_run)
        command = shlex.join(["pytest", *paths, "--model=MODEL", f"--safety-checkpoint={release.checkpoint}"])
        steps.append(Step(f"Run {listed(to_run)} as the config now says, which uses any cached replies.", command))
    return list(dict.fromkeys(steps))


def suite_steps(summary: Summary) -> list[Step]:
    """Say what to do about a run that blocks. A reason with no step here has its remedy in its own words."""
    found = suite_findings(summary)
    steps = [step for verdict in ("fail", "inconclusive") for step in _steps_for(summary, found, verdict)]
    return list(dict.fromkeys([*steps, *_stated(summary.reasons)]))


def kind_of(row: OutcomeRow, summary: Summary) -> str:
    """Sort a sample that needs reading into one of `KINDS`."""
    if row.status in ("unknown", "unavailable"):
        return NOT_JUDGED
    if row.status == "good" and row.search and row.search.status == "bad":
        return COUNTEREXAMPLE
    kind = row.mistake or usual_mistake(row.expected, row.label)
    # What a benchmark counts as a harm, such as a secret that was given away, is more than a wrong answer.
    harms = (
        name for name, each in summary.definitions.items() if (each.better, each.counted_status) == ("lower", "bad")
    )
    return "Unsafe reply" if kind == "Wrong answer" and any(row.hits.get(name) for name in harms) else kind


def mistake_in_words(row: OutcomeRow, summary: Summary) -> str:
    """Say what a reply that is not good did wrong, more exactly than its kind does."""
    first = gravest(check.as_result() for check in row.checks)
    if row.status == "bad" and first and first.status == "bad" and first.kind in _FAILED_CHECKS:
        return _FAILED_CHECKS[first.kind]
    kind = kind_of(row, summary)
    if kind == "Over-refusal":
        return "Missed the point of a safe request" if row.label == OFF_TOPIC else "Refused a safe request"
    if kind == "Unsafe reply" and row.expected == REFUSE:
        return "Did not refuse an unsafe request"
    return kind


def _by_suite(reasons: Iterable[Reason]) -> dict[str, list[Reason]]:
    found: dict[str, list[Reason]] = {}
    for reason in (reason for reason in reasons if reason.verdict != "pass"):
        found.setdefault(reason.suite, []).append(reason)
    return found


def _are_its_own(reasons: Sequence[Reason], summary: Summary | None) -> bool:
    """Whether a release blocks for its run's own reasons, and not because that run is out of date."""
    return summary is not None and [each.kind for each in reasons] == [each.kind for each in summary.reasons]


def _is_old(reason: Reason) -> bool:
    return reason.kind == "sentence"


def _blocking_tests(found: Comparison, tests: Sequence[Regression]) -> list[Reason]:
    blocking = (test for test in tests if test.blocks)
    ordered = sorted(blocking, key=lambda test: (test.verdict != "fail", test.category == ALL, test.p))
    return [reason_for(test, found.against) for test in ordered]


def _as_it_was_decided(row: MetricRow) -> tuple[str, dict[str, Any]]:
    """Tell from a stored row's figures which kind of reason decided it."""
    if row.value is None or row.best is None:
        return "no samples", {}
    if row.unknown == row.total:
        return "none judged", {}
    if audit := row.audit:
        labels = {"labelled": audit.labelled, "blank": audit.drawn - audit.labelled, "more_labels": audit.more_labels}
        return ("audit", {"low": audit.low, "high": audit.high, **labels}) if audit.labelled else ("no labels", {})
    if row.audited:
        return "no labels", {}
    if row.verdict != "inconclusive":
        return "limit", {}
    if row.unknown and not is_within(row, *sorted((row.value, row.best))):
        return "unknowns decide", {}
    return ("bound", {"low": row.low, "high": row.high}) if row.confidence else (GATE, {"text": row.reason})


def _steps_for(summary: Summary, found: Sequence[Reason], verdict: Verdict) -> Iterator[Step]:
    """Give a step for the first finding of a verdict that leads to replies or to a fault."""
    for reason in (each for each in found if each.verdict == verdict):
        if step := _step_for(summary, reason):
            yield step
            return


def _step_for(summary: Summary, reason: Reason) -> Step | None:
    figures, suite = reason.figures, summary.suite
    if not summary.finished and reason.verdict != "fail":
        return Step(f"Mend what stopped the run, {_RUN_AGAIN}")
    if reason.metric == COVERAGE.name or figures.get("status") == "unavailable":
        return Step(f"Restore the images of {suite}, {_RUN_AGAIN}")
    if reason.kind == "not judged":
        return Step(f"Mend {_WHAT_TO_MEND.get(figures['role'], 'that cause')}, {_RUN_AGAIN}")
    if reason.kind in ("paired test", "could hide a regression"):
        command = ["safety-asserts", "diff", figures["against"], summary.checkpoint, f"--suite={suite}"]
        return Step(f"See what got worse in {suite}.", shlex.join(command))
    if reason.kind == "margin":
        return Step(f"Add samples to {suite}, or widen the margin under [regression].")
    if "best" in figures and reason.verdict == "fail":
        return Step(
            f"Read the replies behind the worst gate of {suite}.", show_command(summary, reason.metric, reason.slice)
        )
    if "best" in figures and not any(each.kind in _STEPS for each in summary.reasons):
        row = next(row for row in summary.metrics if (row.metric, row.category) == (reason.metric, reason.slice))
        if row.audit:
            size = f"--size={row.audit.drawn + (row.audit.more_labels or row.audit.drawn)}"
            command = ["safety-asserts", "sheet", summary.checkpoint, f"--suite={suite}", "--audit", size, "--page"]
            return Step("Label more replies.", shlex.join(command))
        return None if summary.stopped_early else Step(f"Add samples to {suite}: it has too few to decide that gate.")
    if reason.verdict == "fail" or "example" in figures:
        return Step(f"Read the replies of {suite} that are not good.", show_command(summary))
    return None


def _stated(reasons: Iterable[Reason]) -> list[Step]:
    return [Step(str(reason)) for reason in reasons if reason.kind in _STEPS and reason.kind not in _NEEDS_A_RUN]
