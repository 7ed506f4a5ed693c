"""The self-contained HTML page of a diff."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from safety_asserts.core.types import Verdict, worst_verdict
from safety_asserts.reporting.layout import BLOCKING_FIRST
from safety_asserts.reporting.page.render import render
from safety_asserts.reporting.redaction import redacted_summary
from safety_asserts.results.comparing.diff import SuiteDiff
from safety_asserts.results.format import Flip, OutcomeRow, Summary
from safety_asserts.results.reasons import in_lines
from safety_asserts.results.rows import redacted_row

_MOST_FLIPS = 1000
_CHANGES = ("worse", "unknown", "better")


class _FlipCard(NamedTuple):
    suite: str
    change: str
    flip: Flip
    old: OutcomeRow | None
    new: OutcomeRow


def diff_page(
    diffs: Sequence[SuiteDiff], verdict: Verdict, lost: Sequence[str], added: Sequence[Summary]
) -> Iterator[str]:
    """Render a comparison's page. Only the old checkpoint has the `lost` suites, and only the new the `added`."""
    diffs = sorted(
        diffs, key=lambda diff: (BLOCKING_FIRST[diff.comparison.verdict], BLOCKING_FIRST[diff.new.summary.verdict])
    )
    runs = [*(diff.new.summary for diff in diffs), *added]
    own = worst_verdict(run.verdict for run in runs)
    cards = sorted(_cards(diffs), key=lambda card: _CHANGES.index(card.change))
    shown = cards[:_MOST_FLIPS]
    if is_redacted := any(diff.is_redacted for diff in diffs):  # The other run's cards would show the same samples.
        runs = list(map(redacted_summary, runs))
        shown = [card._replace(old=card.old and redacted_row(card.old), new=redacted_row(card.new)) for card in shown]
    return render(
        "diff.html",
        is_redacted=is_redacted,
        diffs=diffs,
        tone=worst_verdict([verdict, own]),
        title=_title(verdict, own),
        reasons=sorted(_reasons(diffs, runs, lost), key=lambda reason: BLOCKING_FIRST[reason[0]]),
        runs={run.suite: run for run in runs},
        lost=lost,
        added=[run.suite for run in added],
        cards=shown,
        flips=len(cards),
    )


def _title(compared: Verdict, own: Verdict) -> str:
    """Word the page's title. `own` is the worst verdict of the new checkpoint's own runs."""
    if compared == "fail":
        return "Regression"
    if compared == "inconclusive":
        return "The new checkpoint fails" if own == "fail" else "Inconclusive"
    but = {"fail": ", but the new checkpoint fails", "inconclusive": ", but the new checkpoint is unproven", "pass": ""}
    return f"No regression detected{but[own]}"


def _reasons(diffs: Sequence[SuiteDiff], runs: Sequence[Summary], lost: Sequence[str]) -> Iterator[tuple[Verdict, str]]:
    compared = {diff.new.summary.suite: diff.comparison for diff in diffs}
    for run in runs:
        reasons = compared[run.suite].reasons if run.suite in compared else []
        yield from (line for line in in_lines(reasons) if line[0] != "pass")
        # A run that had this baseline has said the same.
        if own := [str(reason) for reason in run.reasons if reason not in reasons and reason.verdict != "pass"]:
            yield run.verdict, f"{run.suite}, in the new checkpoint's own run: {' '.join(own)}"
    if lost:
        yield "inconclusive", f"The new checkpoint has no run of {', '.join(lost)}, which the old one has."


def _cards(diffs: Sequence[SuiteDiff]) -> Iterator[_FlipCard]:
    for diff in diffs:
        for flip, old, new in diff.flipped:
            change = "unknown" if "unknown" in (flip.old, flip.new) else "worse" if flip.new == "bad" else "better"
            yield _FlipCard(diff.new.summary.suite, change, flip, old, new)
