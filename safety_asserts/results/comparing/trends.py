"""Slow slides: a run against the releases of some weeks before. A trend is a warning, and decides nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from safety_asserts.core.types import ALL
from safety_asserts.results.comparing.baseline import (
    Basis,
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

    `shipped` is oldest first. The test is that of a baseline, on the samples that both have and no waiver covers.
    """
    basis, summaries = basis_of_run(comparable_origin(run)), [*(each.summary for each in shipped), run.summary]
    regradings = _regradings(summaries, basis)
    usable = [each for each in shipped if identity_of_run(each.summary) in regradings]
    left_out = [each.summary.checkpoint for each in shipped[:-1] if each not in usable]
    if not (starts := [each for each in usable if each is not shipped[-1]]):
        return Trends([], left_out)
    rows, watch = run.rows(), watched_in(run.summary)

    def drops_since(start: StoredRun) -> dict[tuple[str, str], Regression]:
        old = baseline_of_run(start)
        old = old.regraded(regrading, basis) if (regrading := regradings[old.identity]) else old
        old = old.without(row.id for row in gone_since(old, rows, may_lack_samples=True))
        tests = regressions(old, rows, watch, waived=dict.fromkeys(watch.rates, frozenset(run.summary.waived)))
        return {(test.metric, test.category): test for test in tests if test.verdict == "fail"}

    slides: dict[tuple[str, str], Trend] = {}
    for place in sorted({max(0, len(starts) + 1 - steps) for steps in STEPS_BACK}):
        since = summaries[shipped.index(starts[place]) :]
        for key, test in drops_since(starts[place]).items():
            slides.setdefault(key, Trend(suite=run.summary.suite, test=test, points=list(_points(test, since))))
    # What fell in the last step is a regression, and `all` would only repeat a category.
    sudden = drops_since(shipped[-1]) if slides and shipped[-1] in usable else {}
    repeated = {(metric, ALL) for metric, name in slides if name != ALL}
    return Trends([trend for key, trend in slides.items() if key not in sudden and key not in repeated], left_out)


def _regradings(summaries: Sequence[Summary], basis: Basis) -> dict[str, Regrading | None]:
    """Find, by their identities, the runs that have verdicts on this basis: their own, or from being a baseline."""
    alike = [
        each for each in summaries if each.provenance and not basis_differences(basis_of_run(each.provenance), basis)
    ]
    regraded = {found.identity: found.regrading for each in alike for found in each.baselines if found.regrading}
    return {**regraded, **dict.fromkeys(map(identity_of_run, alike))}


def _points(test: Regression, summaries: Sequence[Summary]) -> Iterator[TrendPoint]:
    for summary in summaries:
        values = (row.value for row in summary.metrics if (row.metric, row.category) == (test.metric, test.category))
        yield TrendPoint(checkpoint=summary.checkpoint, value=next(values, None))
