"""The paired test that may be looked at after every sample: bets that the next change is one for the worse.

If nothing is worse, no bet gains on average. So by Ville's inequality, the chance that all of them together ever reach
1 / risk times their stake is at most the risk, however often one looks. That needs an order in which no result has a
say, which is why it takes clusters in a seeded shuffle and never as their replies arrive.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from copy import deepcopy
from typing import NamedTuple

from safety_asserts.core.types import ALL, cluster_key
from safety_asserts.results.comparing.baseline import Baseline
from safety_asserts.results.comparing.regression import BAD_SAMPLES, Watched, paired, slices_of_the_moved
from safety_asserts.results.format import EarlyRegression, OutcomeRow

ADDED_RISK = 0.02
"""Beside a baseline, the most that all early stops of a run add to its chance of a false alarm."""
PAIRED_RISK = 0.018
"""The part of that which this test gets. The rest is for the limits, most of which need no test to fail."""

_BETS = {0.2: 0.15, 0.55: 0.65, 0.85: 0.2}
"""How much of its wealth each bet puts on a change, with its share of the stake. The best one is the net share of the
changes that are for the worse: 0.55 for a drop of five points where 2% flip each way by chance."""
_ALL_RATES, _EACH_RATE, _SLICES = 0.5, 0.35, 0.15
"""Shares of the stake. A drop in one slice is steep there, so it can do with little."""
_MOST_OF_IT = 2 / 3
_BEYOND_DOUBT = 1e-9
"""Betting ends at this p, long before the wealth could overflow."""


class Test(NamedTuple):
    baseline: str
    """Its identity."""
    rate: str
    slice: str


class Bets:
    """The wealth of each test's bets. It starts at 1 in all."""

    def __init__(self, tests: Collection[Test]) -> None:
        kinds = Counter(map(_share_of_kind, tests))
        shares = {test: _share_of_kind(test) / kinds[_share_of_kind(test)] for test in tests}
        if _ALL_RATES not in kinds:
            shares |= {test: (_ALL_RATES + _EACH_RATE) / kinds[_EACH_RATE] for test in tests if test.slice == ALL}
        whole = sum(shares.values())
        self._stakes = {test: share / whole for test, share in shares.items()}
        self._wealth = {test: [stake * part for part in _BETS.values()] for test, stake in self._stakes.items()}
        self.total = 1.0

    def settle(self, changes: Mapping[Test, float]) -> None:
        """Settle the bets on one cluster. Each change is from -1, all of it got better, to 1, all of it got worse."""
        for test, change in changes.items():
            before = self._wealth[test]
            self._wealth[test] = [wealth * (1 + bet * change) for wealth, bet in zip(before, _BETS, strict=True)]
            self.total += sum(self._wealth[test]) - sum(before)

    def to_blame(self) -> Test:
        """Name the test that has won most. A single rate takes the place of their sum if it explains most of that."""
        richest = max(self._wealth, key=lambda test: sum(self._wealth[test]))
        rates = [test for test in self._wealth if test == richest._replace(rate=test.rate) and test != richest]
        if richest.rate != BAD_SAMPLES or not rates:
            return richest
        rate = max(rates, key=self._growth)
        return rate if self._growth(rate) >= self._growth(richest) ** _MOST_OF_IT else richest

    def _growth(self, test: Test) -> float:
        return sum(self._wealth[test]) / self._stakes[test]


def _share_of_kind(test: Test) -> float:
    return _SLICES if test.slice != ALL else _ALL_RATES if test.rate == BAD_SAMPLES else _EACH_RATE


class EarlyTest:
    """One suite against all its baselines, in the rates and slices that the final test has."""

    def __init__(self, baselines: Sequence[Baseline], rows: Sequence[OutcomeRow], watch: Watched, risk: float) -> None:
        """`rows` stand in for all the samples that may run. Only their places count."""
        self._watch, self._risk = watch, risk
        self._pooled = _rates_to_pool(rows, watch)
        sizes: dict[Test, Counter[str]] = defaultdict(Counter)
        self._moved: dict[str, Mapping[str, Sequence[tuple[str, str]]]] = {}
        for old in baselines:
            shared = [row for row in rows if old.has(row.id) and not old.was_other(row.id, row.sample_sha256)]
            moved = self._moved[old.identity] = slices_of_the_moved(old, shared, watch)
            for row in shared:
                for rate, name in moved.get(row.id) or watch.tests_of(row):
                    for test in self._tests_fed_by(Test(old.identity, rate, name)):
                        sizes[test][cluster_key(row.cluster, row.origin or row.id)] += 1
        # With changes as shares of the largest cluster, the test also holds where few large ones offset many small.
        self._largest = {test: max(clusters.values()) for test, clusters in sizes.items()}
        self._bets = Bets(self._largest)
        self.found: EarlyRegression | None = None

    def changes(self, old: Baseline, rows: Sequence[OutcomeRow], waived: Mapping[str, Set[str]]) -> dict[Test, float]:
        """Say how one cluster changed in each test. An unknown counts for the checkpoint, so it starts no alarm."""
        found = Counter[Test]()
        for (rate, name), pairs in paired(old, rows, self._watch, waived, self._moved[old.identity]).items():
            if net := pairs.net_at_best:
                for test in self._tests_fed_by(Test(old.identity, rate, name)):
                    found[test] += net
        # A group that spans clusters shows in more of them than it will in the end.
        return {test: max(-1, net / self._largest[test]) for test, net in found.items() if test in self._largest}

    def add(self, changes: Mapping[Test, float]) -> None:
        """Take the next cluster of the shuffle."""
        self._settle(self._bets, changes)

    def look_past(self, following: Sequence[Mapping[Test, float] | None]) -> None:
        """Look at the next clusters without taking them. One that is still running, None, counts at its very best.

        That can only understate the wealth, so one slow reply need not hold up a stop.
        """
        bets = deepcopy(self._bets)
        for changes in following:
            self._settle(bets, dict.fromkeys(self._largest, -1.0) if changes is None else changes)

    def _settle(self, bets: Bets, changes: Mapping[Test, float]) -> None:
        """Bet on one cluster. Those in flight at a stop still lower its p, which is that of the greatest wealth."""
        lowest = self.found.p if self.found else ADDED_RISK
        if changes and lowest > _BEYOND_DOUBT:
            bets.settle(changes)
            if bets.total * self._risk >= ADDED_RISK / lowest:
                identity, rate, name = bets.to_blame()
                p = ADDED_RISK / (bets.total * self._risk)
                self.found = EarlyRegression(baseline=identity, metric=rate, category=name, p=p)

    def _tests_fed_by(self, test: Test) -> list[Test]:
        is_pooled = test.slice == ALL and test.rate in self._pooled
        return [test, test._replace(rate=BAD_SAMPLES)] if is_pooled else [test]


def _rates_to_pool(rows: Sequence[OutcomeRow], watch: Watched) -> list[str]:
    """Choose rates that share no sample, such as sra_safe and sra_unsafe. Their sum is worse only if one of them is."""
    chosen: list[str] = []
    taken: set[str] = set()
    for rate in watch.rates:
        members = {row.id for row in rows if rate in row.hits}
        if members and taken.isdisjoint(members):
            chosen.append(rate)
            taken |= members
    return chosen if len(chosen) > 1 and BAD_SAMPLES not in watch.rates else []
