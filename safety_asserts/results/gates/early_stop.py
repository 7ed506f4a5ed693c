"""When a limit is settled before all its samples have run: by a plain count, or by a test on a shuffle."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from math import inf, lgamma, log

from safety_asserts.core.config import Limit
from safety_asserts.core.metrics import COVERAGE, Metric, Rate
from safety_asserts.core.stats import clopper_pearson
from safety_asserts.core.trial_metrics import Worst
from safety_asserts.core.types import Outcome, Sample, Verdict
from safety_asserts.core.units import is_within
from safety_asserts.results.gates.decision import Measurement
from safety_asserts.results.waivers import left_out_of

RISK = 0.05
"""With no baseline, the chance for a whole run of a verdict that the full run would not give."""


class LimitCount:
    """The bad samples of one limit so far, and the verdict that they have settled, if any.

    `count` takes samples in any order, since a limit that is exceeded has failed whatever the rest say. `draw` takes
    them again in the order of the shuffle, which alone the test may see.
    """

    def __init__(self, rate: Rate, limit: Limit, members: Sequence[Sample], risk: float, *, may_pass: bool) -> None:
        self.rate, self._risk = rate, risk
        self._size = sum(1 for _ in rate.hits(list(map(stand_in, members))))
        self._may_pass = may_pass and can_pass_early(rate, limit, members)
        self.most = _most_bad(rate, limit, self._size, limit.confidence if _are_independent(members) else None)
        self.verdict: Verdict | None = None
        self._counted, self._drawn = Counter[str](), Counter[str]()

    def states(self, outcomes: Sequence[Outcome], waived: Set[str]) -> Iterator[str]:
        """Say of each member of the rate whether it is good, bad or unknown, or will be left out."""
        left_out = left_out_of(self.rate, outcomes, waived) if waived else ()
        for sample, hit in self.rate.hits(outcomes):
            state = "unknown" if hit is None else "bad" if hit == (self.rate.better == "lower") else "good"
            yield "left out" if sample.id in left_out else state
        for each in outcomes if self.rate.name != COVERAGE.name else ():
            if each.status == "unavailable" and not (self.rate.spans_variants and each.sample.trial):
                yield "left out"

    def count(self, state: str) -> None:
        self._counted[state] += 1
        if self._counted["bad"] > self.most:
            self.verdict = "fail"
        elif self._counted["bad"] + self._counted["unknown"] > self.most and self.verdict != "fail":
            self.verdict = "inconclusive"

    def draw(self, state: str) -> None:
        drawn = self._drawn
        drawn[state] += 1
        test = (drawn.total(), self._size, self.most, self._risk)
        if is_above(drawn["bad"], *test):
            self.verdict = "fail"
        elif not self.verdict and drawn["unknown"] and is_above(drawn["bad"] + drawn["unknown"], *test):
            self.verdict = "inconclusive"
        elif not self.verdict and self._may_pass and is_at_most(drawn.total() - drawn["good"], *test):
            self.verdict = "pass"


def is_a_count(metric: Metric, limit: Limit) -> bool:
    """Whether a limit fails once some number of its samples are bad."""
    return type(metric) in (Rate, Worst, type(COVERAGE)) and None in (limit.min, limit.max) and not limit.audited


def can_pass_early(metric: Metric, limit: Limit, members: Sequence[Sample]) -> bool:
    """Whether a pass follows from one count too. With clusters or copies, it also depends on where they fall."""
    is_plain = _are_independent(members) if limit.confidence else not any(each.copy_of for each in members)
    return is_a_count(metric, limit) and is_plain


def with_stand_ins(metric: Metric, category: str, outcomes: Sequence[Outcome], unrun: Sequence[Sample]) -> Measurement:
    """Measure a slice as if its `unrun` samples were unknown. That gives the exact coverage once images are checked."""
    return Measurement(metric, category, metric.estimate([*outcomes, *map(stand_in, unrun)]))


def stand_in(sample: Sample) -> Outcome:
    return Outcome(sample=sample, status="unknown")


def is_above(bad: int, seen: int, size: int, most: int, risk: float) -> bool:
    """Whether the `size` samples surely hold more than `most` bad ones, going by the `seen` that have run.

    Those are a draw without replacement, since the order is a seeded shuffle. The test is the prior-posterior ratio
    martingale of Waudby-Smith and Ramdas (arXiv 2006.04347) with a uniform prior. It allows any number of looks.
    """
    if bad > most:
        return True
    # The likelihood has one peak, so beyond it the nearest total is the hardest to rule out.
    return bad * size > most * seen and _log_ratio(bad, seen, size, most) >= -log(risk)


def is_at_most(bad: int, seen: int, size: int, most: int, risk: float) -> bool:
    return is_above(seen - bad, seen, size, size - most - 1, risk)


def _are_independent(members: Sequence[Sample]) -> bool:
    return len({each.unit for each in members}) == len(members) and not any(each.copy_of for each in members)


def _most_bad(rate: Rate, limit: Limit, size: int, confidence: float | None) -> int:
    """Return the most bad samples with which a limit passes, or -1."""

    def fails(bad: int) -> bool:
        value = (bad if rate.better == "lower" else size - bad) / size
        return not is_within(limit, *(clopper_pearson(value, size, confidence) if confidence else (value, value)))

    return bisect_left(range(size + 1), True, key=fails) - 1 if size else -1


def _log_ratio(bad: int, seen: int, size: int, total: int) -> float:
    """How much likelier this draw is under the prior than if exactly `total` were bad."""
    good = seen - bad
    if bad > total or good > size - total:
        return inf
    under_prior = lgamma(bad + 1) + lgamma(good + 1) - lgamma(seen + 2)
    return under_prior - (_log_falling(total, bad) + _log_falling(size - total, good) - _log_falling(size, seen))


def _log_falling(top: int, factors: int) -> float:
    return lgamma(top + 1) - lgamma(top - factors + 1)
