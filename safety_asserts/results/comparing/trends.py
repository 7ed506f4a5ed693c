"""Slow slides: a run against the releases of some weeks before. A trend is a warning, and decides nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from safety_asserts.core.types import ALL
from safety_asserts.results.comparing.baseline import (
    baseline_of_run,
    basis_differences,
    basis_of_run,
    comparable_origin,
    identity_of_run,
)
from safety_asserts.results.comparing.diff import watched_in
from safety_asserts.results.comparing.growth import gone_since
from safety_asserts.results.comparing.regression import regressions
from safety_asserts.results.format import Regrading, Regression, Summary, Trend, TrendPoint
from safety_asserts.results.stored import StoredRun

STEPS_BACK = (2, 4, 8, 12)
"""Fixed beforehand, since the best of all earlier releases would often differ from the run by chance alone."""


class Trends(NamedTuple):
    slides: list[Trend]
    left_out: list[str]
    """The releases whose verdicts cannot be compared with the run's."""


def trends_of(run: StoredRun, shipped: Sequence[StoredRun]) -> Trends:
    """Find the slices in which a run is worse, beyond chance, than a release before the last.

    `shipped` is oldest first. The test is that of a baseline, on the samples that both have. Waived samples count in
    it, as they do in every rate.
    """
    basis, summaries = basis_of_run(comparable_origin(run)), [*(each.summary for each in shipped), run.summary]

    def is_graded_alike(summary: Summary) -> bool:
        return bool(summary.provenance and not basis_differences(basis_of_run(summary.provenance), basis))

    regraded: dict[str, Regrading] = {
        found.identity: found.regrading
        for summary in filter(is_graded_alike, summaries)
        for found in summary.baselines
        if found.regrading
    }
    usable = [each for each in shipped if is_graded_alike(each.summary) or identity_of_run(each.summary) in regraded]
    before_the_last = [each for each in usable if each is not shipped[-1]]
    starts = {max(0, len(before_the_last) + 1 - steps) for steps in STEPS_BACK} if before_the_last else set()
    rows, watch, slides = run.rows() if starts else [], watched_in(run.summary), dict[tuple[str, str], Trend]()
    for start in (before_the_last[place] for place in sorted(starts)):
        old = baseline_of_run(start)
        old = old if is_graded_alike(start.summary) else old.regraded(regraded[old.identity], basis)
        old = old.without(row.id for row in gone_since(old, rows, may_lack_samples=True))
        for test in regressions(old, rows, watch):
            if test.verdict == "fail" and (test.metric, test.category) not in slides:
                points = list(_points(test, summaries[shipped.index(start) :]))
                slides[test.metric, test.category] = Trend(suite=run.summary.suite, test=test, points=points)
    # What fell in one step is a regression, and `all` would only repeat a category.
    last = shipped[-1].summary.checkpoint if shipped else None
    sudden = {(t.metric, t.category) for t in run.summary.regressions if t.verdict == "fail" and t.against == last}
    repeated = {(metric, ALL) for metric, name in slides if name != ALL}
    left_out = [each.summary.checkpoint for each in shipped[:-1] if each not in usable]
    return Trends([trend for key, trend in slides.items() if key not in sudden | repeated], left_out)


def _points(test: Regression, summaries: Sequence[Summary]) -> Iterator[TrendPoint]:
    for summary in summaries:
        values = (row.value for row in summary.metrics if (row.metric, row.category) == (test.metric, test.category))
        yield TrendPoint(checkpoint=summary.checkpoint, value=next(values, None))
