"""The order in which to read samples, for `show` and the pages."""

from collections.abc import Callable

from safety_asserts.core.types import ALL
from safety_asserts.reporting.findings import KINDS, kind_of
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.results.summarise import worst_first


def worst_sample_first(summary: Summary) -> Callable[[OutcomeRow], tuple[float, ...]]:
    """Make a key that sorts a run's rows by kind, harm score and their category's margin."""
    limited = worst_first(row for row in summary.metrics if row.has_limit and row.category != ALL)
    places = {name: place for place, name in enumerate(dict.fromkeys(row.category for row in limited))}
    scores_harm = any(each.better == "lower" and not each.is_rate for each in summary.definitions.values())

    def rank(row: OutcomeRow) -> tuple[float, ...]:
        gravity = KINDS.index(kind) if (kind := kind_of(row, summary)) in KINDS else 0
        harm = row.scores.get("score", max(row.scores.values(), default=0)) if scores_harm else 0
        return gravity, row.status == "unavailable", -harm, places.get(row.category, len(places))

    return rank
