"""The self-contained HTML page of a diff."""

from collections.abc import Iterator, Sequence

from safety_asserts.core.types import Verdict, worst_verdict
from safety_asserts.reporting.findings import comparison_findings, suite_findings, suite_steps
from safety_asserts.reporting.layout import BLOCKING_FIRST
from safety_asserts.reporting.page.figures import Change, paired_changes, unpaired_changes
from safety_asserts.reporting.page.first_screen import is_a_cause, leading, when_tested
from safety_asserts.reporting.page.lists import SuiteLists, key_of
from safety_asserts.reporting.page.render import render
from safety_asserts.reporting.page.samples import (
    BETTER,
    NEW_COUNTEREXAMPLE,
    UNDECIDED,
    WORSE,
    Samples,
    has_counterexample,
)
from safety_asserts.reporting.redaction import redacted_summary
from safety_asserts.results.comparing.diff import SuiteDiff
from safety_asserts.results.format import Summary
from safety_asserts.results.reasons import Reason
from safety_asserts.results.rows import redacted_row
from safety_asserts.results.stored import StoredRun


def diff_page(
    diffs: Sequence[SuiteDiff], verdict: Verdict, lost: Sequence[str], added: Sequence[Summary]
) -> Iterator[str]:
    """Render a comparison's page. Only the old checkpoint has the `lost` suites, and only the new the `added`."""
    diffs = sorted(
        diffs, key=lambda diff: (BLOCKING_FIRST[diff.comparison.verdict], BLOCKING_FIRST[diff.new.summary.verdict])
    )
    runs = {run.suite: run for run in (*(diff.new.summary for diff in diffs), *added)}
    if is_redacted := any(diff.is_redacted for diff in diffs):  # The other run's cards would show the same samples.
        runs = {name: redacted_summary(run) for name, run in runs.items()}
    by_suite = {diff.new.summary.suite: diff for diff in diffs}
    samples = Samples({name: StoredRun(diff.new.folder, runs[name]) for name, diff in by_suite.items()})
    for name, diff in by_suite.items():
        _add_samples(samples, diff, runs[name])
    own, findings = worst_verdict(run.verdict for run in runs.values()), _findings(diffs, list(runs.values()))
    return render(
        "diff.html",
        hides_urls=is_redacted,
        redacted=list(runs) if is_redacted else [],
        old_name=diffs[0].comparison.against,
        new_name=diffs[0].new.summary.checkpoint,
        diffs=diffs,
        verdict=verdict,
        tone=worst_verdict([verdict, own]),
        title=_title(verdict, own),
        dates=when_tested(runs.values()),
        findings=findings,
        leading=leading(findings),
        steps=dict.fromkeys(step for run in runs.values() for step in suite_steps(run) if not step.command),
        runs=runs,
        changes={name: _changes(diff) for name, diff in by_suite.items()},
        lost=lost,
        added=[run.suite for run in added],
        samples=samples,
    )


def _title(compared: Verdict, own: Verdict) -> str:
    """Word the page's title. `own` is the worst verdict of the new checkpoint's own runs."""
    if compared == "fail":
        return "Regression"
    if compared == "inconclusive":
        return "The new checkpoint fails" if own == "fail" else "Inconclusive"
    but = {"fail": ", but the new checkpoint fails", "inconclusive": ", but the new checkpoint is unproven", "pass": ""}
    return f"No regression detected{but[own]}"


def _findings(diffs: Sequence[SuiteDiff], runs: Sequence[Summary]) -> list[Reason]:
    """List what blocks in the comparisons, and then in the new runs. A run that had this baseline has said the same."""
    found = [
        each.of_suite(diff.new.summary.suite)
        for diff in diffs
        for each in comparison_findings(diff.comparison, diff.tests)
    ]
    found += [each for run in runs for each in suite_findings(run)]
    distinct: dict[tuple[object, ...], Reason] = {}
    for each in (each for each in found if each.verdict != "pass"):
        subject = (each.metric, each.slice, each.figures.get("against")) if each.metric else (str(each),)
        distinct.setdefault((each.suite, *subject), each)
    return sorted(distinct.values(), key=lambda each: (each.verdict != "fail", not is_a_cause(each)))


def _changes(diff: SuiteDiff) -> list[Change]:
    old, new = diff.old.run, diff.new.summary
    # The old run's own figures are of another judge, if its replies were graded again.
    others = unpaired_changes(old.summary, new, diff.tests) if old and not diff.old.regrading else ()
    return [*paired_changes(new, diff.tests), *others]


def _add_samples(samples: Samples, diff: SuiteDiff, summary: Summary) -> None:
    found, rows, before = diff.comparison, diff.rows, diff.old_rows()
    lists = SuiteLists(samples, summary, list(map(redacted_row, rows)) if summary.redacted else rows)
    lists.add_flips(found, found.against)
    lists.add_tests(diff.tests, found.against)
    lists.add_gates(only_blocking=True)
    broken = [row.id for row in rows if has_counterexample(row) and not has_counterexample(before.get(row.id))]
    lists.add_ids(key_of(summary.suite, "counterexamples"), f"{summary.suite}: new counterexamples", broken)
    changed = {
        NEW_COUNTEREXAMPLE: broken,
        UNDECIDED: [flip.id for flip in found.undecided],
        BETTER: [flip.id for flip in found.better],
        WORSE: [flip.id for flip in found.worse],
    }
    for change, ids in changed.items():
        for entry in lists.entries_of(ids):
            entry.change = change
    for entry in (entry for entry in samples.entries.values() if entry.summary is summary):
        old, state = before.get(entry.row.id), diff.old.samples.get(entry.row.id)
        entry.old = redacted_row(old) if old and summary.redacted else old
        entry.old_status = state.status if state and not diff.old.run else ""
