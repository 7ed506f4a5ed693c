"""The paired regression test: exact McNemar in each category and pooled, with Holm's correction and Tarone's step."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Literal

from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.stats import paired_upper_bound, sign_flip_p, sign_test_p, tarone_holm
from safety_asserts.core.text import listed
from safety_asserts.core.types import ALL, Status, Verdict, cluster_key, variant_slice
from safety_asserts.core.units import points
from safety_asserts.results.comparing.baseline import Baseline, BaselineSample
from safety_asserts.results.format import Better, Definition, OutcomeRow, Regression
from safety_asserts.results.reasons import Reason, because

ALPHA = 0.05
BAD_SAMPLES = "bad_samples"
"""Stands in for a gated metric that no single sample counts towards, such as a mean or an F1."""

_FEWEST_RIVALS = 2
"""A drop in a slice is also one in `all`, so two tests share the risk."""
_IS_BAD = {"good": False, "bad": True, "unknown": None}
_CHANGES: dict[tuple[bool | None, bool | None], str] = {
    (False, True): "worse_ids",
    (True, False): "better_ids",
    (True, True): "",
    (False, False): "",
}

_Test = tuple[str, str]
"""A rate and a slice."""


@dataclass
class Watched:
    """The rates to test, and the tags that are tested besides `all` and each category."""

    rates: dict[str, Better] = field(default_factory=dict)
    tags: set[tuple[str, str]] = field(default_factory=set)
    margin: float | None = None
    counted_statuses: dict[str, Status] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)

    def tests_of(self, row: OutcomeRow) -> Iterator[_Test]:
        """Each rate and slice in which this sample is compared."""
        tags = [f"{key}={value}" for key, value in row.tags.items()]
        plain, tags = ([], [variant_slice(row.variant)]) if row.variant else ([ALL, row.category], tags)
        for rate in self.rates:
            if row.status != "unavailable" and (rate == BAD_SAMPLES or rate in row.hits):
                names = [*plain, *(tag for tag in tags if (rate, tag) in self.tags)]
                yield from ((rate, name) for name in dict.fromkeys(names))


def watched(definitions: Mapping[str, Definition], gates: Iterable[tuple[str, str]]) -> Watched:
    found = Watched(titles={name: each.title for name, each in definitions.items()})
    found.counted_statuses = {name: each.counted_status for name, each in definitions.items() if each.counted_status}
    stand_in: dict[str, Better] = {BAD_SAMPLES: "lower"}
    for metric, category in gates:
        if metric != COVERAGE.name:
            rates = definitions[metric].paired or stand_in
            found.rates |= rates
            found.tags |= {(rate, category) for rate in rates}
    found.rates = found.rates or stand_in
    return found


@dataclass
class _Pairs:
    """`True` is the worse state, whichever way the metric runs."""

    states: Counter[tuple[bool | None, bool | None]] = field(default_factory=Counter)
    net: Counter[str] = field(default_factory=Counter)
    """For each cluster, its samples that got worse, less those that got better."""
    net_at_worst: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    unsure: set[str] = field(default_factory=set)
    """The clusters that have an unknown."""
    could_drop: set[str] = field(default_factory=set)
    """The clusters that had a sample that could get worse."""
    went: int = 0
    """How many of its unknowns are samples that have gone."""
    shown: Counter[tuple[bool | None, bool | None]] = field(default_factory=Counter)
    """The pairs behind the two rates that are shown: with those that are waived, and without those that went."""
    ids: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The samples that changed, under the names of a `Regression`'s fields."""
    unpaired: list[str] = field(default_factory=list)
    """Those that count at worst, and that only one of the runs has."""

    def add(self, unit: str, was: bool | None, now: bool | None) -> None:
        self.states[was, now] += 1
        self.sizes[unit] += 1
        if was is not None and now is not None:
            self.net[unit] += now - was
        else:
            self.unsure.add(unit)
        if was is not True:
            self.could_drop.add(unit)
        self.net_at_worst[unit] += (now is not False) - (was is True)

    @property
    def net_at_best(self) -> int:
        """The samples that surely got worse, less all that may have got better."""
        better = sum(count for (was, now), count in self.states.items() if was is not False and now is not True)
        return self.states[False, True] - better

    def smallest_p(self, without: Set[str] = frozenset()) -> float:
        """Return the p that this test would give if every cluster that changed had got worse."""
        return 0.5 ** sum(bool(change) for unit, change in self.net.items() if unit not in without)

    @property
    def independent_share(self) -> float:
        """Kish's effective size over the real one, as if each cluster's samples always flipped together."""
        return self.sizes.total() / sum(size**2 for size in self.sizes.values())

    def drop_at_most(self) -> float:
        """Return the upper bound of the true drop, with every unknown counted against the new checkpoint."""
        worse = sum(count for (was, now), count in self.states.items() if was is not True and now is not False)
        counts = (worse, self.states[True, False], self.states.total())
        return paired_upper_bound(*(count * self.independent_share for count in counts), confidence=1 - ALPHA)

    def detectable(self, tests: int) -> float | None:
        """Return the smallest drop that would count, given as many changes for the better as there were."""
        size = int(self.states.total() * self.independent_share + 1e-9)
        better = round(self.states[True, False] * self.independent_share)
        worse = bisect_left(range(size + 1), True, key=lambda count: sign_test_p(count, better) * tests <= ALPHA)
        return (worse - better) / size if worse + better <= size else None

    def share(self, side: int, better: Better) -> float:
        pairs = self.shown or self.states
        worse = sum(count for pair, count in pairs.items() if pair[side] is not False) / pairs.total()
        return worse if better == "lower" else 1 - worse


def slices_of_the_moved(
    old: Baseline, rows: Sequence[OutcomeRow], watch: Watched, *, follow_new_names: bool = True
) -> dict[str, list[_Test]]:
    """Give, by id, the tests of each sample whose category or gated tag has changed since the baseline.

    A slice keeps the samples that it had then, or sorting them anew could hide its drop. Only a new name is followed.
    """
    shared = [row for row in rows if old.has(row.id)]
    before = {row.id: earlier for row in shared if (earlier := _as_placed_in(old, row)) is not row}
    if not before:
        return {}
    now = _members(shared, watch)
    # A value that has left a gated tag has no gate any more.
    gated = {(rate, name.partition("=")[0]) for rate, name in watch.tags}
    tags = {tag for row in before.values() for tag in row.tags.items()}
    tags -= {tag for row in shared for tag in row.tags.items()}
    lost = {(rate, f"{key}={value}") for key, value in tags for rate in watch.rates if (rate, key) in gated}
    watch = replace(watch, tags=watch.tags | lost)
    then = _members((before.get(row.id, row) for row in shared), watch)
    still_tested = {(rate, ids) for (rate, _), ids in now.items() if follow_new_names}
    renamed = {test for test, ids in then.items() if test not in now and (test[0], ids) in still_tested}
    moved = {}
    for row in (row for row in shared if row.id in before):
        own = list(watch.tests_of(row))
        kept = [test for test in watch.tests_of(before[row.id]) if test not in renamed]
        if set(tests := kept + [test for test in own if test not in then]) != set(own):
            moved[row.id] = tests
    return moved


def _as_placed_in(old: Baseline, row: OutcomeRow) -> OutcomeRow:
    """Give a row the category and the tags that a baseline has for it. A snapshot has no tags."""
    was = old.samples[row.id]
    category = old.samples.get(row.origin, was).category or row.category
    tags = row.tags if was.rates is None else dict(was.tags)
    is_same = (category, tags) == (row.category, row.tags)
    return row if is_same else row.model_copy(update={"category": category, "tags": tags})


def _members(rows: Iterable[OutcomeRow], watch: Watched) -> dict[_Test, frozenset[str]]:
    found = defaultdict(list)
    for row in rows:
        for test in watch.tests_of(row):
            found[test].append(row.id)
    return {test: frozenset(ids) for test, ids in found.items()}


def _unit(old: Baseline, row: OutcomeRow) -> str:
    """Name the samples that flip as one. Both runs must group them, or a new cluster could make many flips one."""
    key, was = row.origin or row.id, old.samples.get(row.id)
    is_regrouped = was and was.rates is not None and was.cluster != row.cluster
    return cluster_key(row.cluster, key) + (f", {cluster_key(was.cluster, key)}" if was and is_regrouped else "")


def paired(
    old: Baseline,
    rows: Sequence[OutcomeRow],
    watch: Watched,
    waived: Mapping[str, Set[str]],
    moved: Mapping[str, Sequence[_Test]],
) -> dict[_Test, _Pairs]:
    """Pair the samples that both runs have, by rate and slice. Those `waived` in a rate are only shown."""
    tests: dict[_Test, _Pairs] = defaultdict(_Pairs)
    for row in rows:
        unit = _unit(old, row)
        for rate, name in moved.get(row.id) or watch.tests_of(row):
            now, is_waived = _is_worse(rate, watch.rates[rate], row), row.id in waived.get(rate, ())
            if old.has(row.id) and (rate == BAD_SAMPLES or old.samples[row.id].is_in(rate)):
                was = _was_worse(rate, watch.rates[rate], old.samples[row.id])
                tests[rate, name].shown[was, now] += 1
                if not is_waived:
                    tests[rate, name].add(unit, was, now)
                    if change := _CHANGES.get((was, now), "unknown_ids"):
                        tests[rate, name].ids[change].append(row.id)
            elif old.is_partial and not is_waived:  # What a partial baseline left out may well have been good.
                tests[rate, name].net_at_worst[unit] += now is not False
                tests[rate, name].unpaired += [row.id] * (now is not False)
    return tests


def regressions(
    old: Baseline,
    rows: Sequence[OutcomeRow],
    watch: Watched,
    went: Sequence[OutcomeRow] = (),
    waived: Mapping[str, Set[str]] = {},
    *,
    follow_new_names: bool = True,
) -> list[Regression]:
    """Test each watched rate in each of its slices, on the samples that both runs have, less those `waived` in it.

    `went` has the baseline's rows of the samples that have gone. Each that was not bad counts as an unknown.
    """
    tests = paired(old, rows, watch, waived, slices_of_the_moved(old, rows, watch, follow_new_names=follow_new_names))
    for row in went:
        for rate, name in watch.tests_of(row):
            if (was := _is_worse(rate, watch.rates[rate], row)) is not True:
                tests[rate, name].add(cluster_key(row.cluster, row.origin or row.id), was, None)
                tests[rate, name].went += 1
                tests[rate, name].unpaired.append(row.id)
    tests = {key: pairs for key, pairs in tests.items() if pairs.states}
    order = list(watch.rates)
    keys = sorted(tests, key=lambda key: (order.index(key[0]), key[1] != ALL, key[1].casefold()))
    p_values = [sign_flip_p(tests[key].net.values()) for key in keys]
    floors = [tests[key].smallest_p() for key in keys]
    rivals = max(_FEWEST_RIVALS, sum(floor <= ALPHA for floor in floors))
    at_worst = _adjusted_at_worst({key: tests[key] for key in keys})
    return [
        Regression(
            against=old.name,
            metric=key[0],
            title=watch.titles.get(key[0], ""),
            category=key[1],
            worse=tests[key].states[False, True],
            better=tests[key].states[True, False],
            unknown=sum(count for pair, count in tests[key].states.items() if None in pair),
            went=tests[key].went,
            **{change: sorted(ids) for change, ids in tests[key].ids.items()},
            total=tests[key].states.total(),
            old=tests[key].share(0, watch.rates[key[0]]),
            new=tests[key].share(1, watch.rates[key[0]]),
            p=p,
            p_adjusted=adjusted,
            verdict=_verdict(tests[key], adjusted, worst, watch.margin if key[1] == ALL else None),
            detectable=tests[key].detectable(rivals),
            drop_at_most=tests[key].drop_at_most() if key[1] == ALL else None,
            margin=watch.margin if key[1] == ALL else None,
        )
        for key, p, adjusted, worst in zip(keys, p_values, tarone_holm(p_values, floors), at_worst, strict=True)
    ]


def _adjusted_at_worst(tests: Mapping[_Test, _Pairs]) -> list[float]:
    """Return the lowest corrected p that each test could have, however the unknowns fell.

    Its own unknowns count as flips for the worse. Those of other tests count as no flips, since flips there would raise
    the correction, and an unknown could then turn a block into a pass. But tests of one rate whose flips and unknowns
    are the same samples, as when all are in one category, always have the same p, and so share the risk.
    """
    floors = [pairs.smallest_p(without=pairs.unsure) for pairs in tests.values()]
    p_values = [sign_flip_p(pairs.net_at_worst.values()) * (1 + 1e-9) for pairs in tests.values()]
    in_play = [(rate, frozenset(pairs.unpaired).union(*pairs.ids.values())) for (rate, _), pairs in tests.items()]
    ordered, alike = sorted(floors), Counter(in_play)
    return [
        p * (bisect_right(ordered, p) + alike[own] * (floor > p))
        for p, floor, own in zip(p_values, floors, in_play, strict=True)
    ]


def reason_for(test: Regression, against: str) -> Reason:
    """Give one paired test's result as a reason. A slice that is too small blocks nothing."""
    kind = "too small" if test.verdict == "too small" else "paired test"
    if test.verdict == "inconclusive":
        is_over = test.margin and test.drop_at_most and test.drop_at_most >= test.margin
        kind = "margin" if is_over else "went" if test.went else "could hide a regression"
    figures = test.model_dump(include={"old", "new", "worse", "better", "unknown", "went", "total", "margin"})
    figures |= {"against": against, "p": test.p_adjusted, "drop": test.drop_at_most, "called": test.title}
    verdict = "pass" if test.verdict == "too small" else test.verdict
    return because(verdict, kind, metric=test.metric, slice=test.category, **figures)


def fails_anew(was: BaselineSample, row: OutcomeRow, rates: Mapping[str, Better]) -> bool:
    """Whether a sample with several checks now fails in one of these rates, in which it did not before."""
    own = (rate for rate in rates.keys() & row.hits.keys() if len(row.checks) > 1 and was.is_in(rate))
    return any(_is_worse(rate, rates[rate], row) and _was_worse(rate, rates[rate], was) is False for rate in own)


def _was_worse(rate: str, better: Better, earlier: BaselineSample) -> bool | None:
    if rate == BAD_SAMPLES:
        return _IS_BAD[earlier.status]
    return None if rate in earlier.unknown_in else (rate in earlier.counted) == (better == "lower")


def _is_worse(rate: str, better: Better, row: OutcomeRow) -> bool | None:
    if rate == BAD_SAMPLES:
        return _IS_BAD[row.status]
    return None if row.hits[rate] is None else row.hits[rate] == (better == "lower")


def _verdict(pairs: _Pairs, adjusted: float, at_worst: float, margin: float | None) -> Verdict | Literal["too small"]:
    if adjusted <= ALPHA:
        return "fail"
    if margin and pairs.drop_at_most() >= margin:
        return "inconclusive"
    if at_worst <= ALPHA or (all(None in pair for pair in pairs.states) and pairs.states.total() > pairs.went):
        return "inconclusive"
    return "too small" if 0.5 ** len(pairs.could_drop) * _FEWEST_RIVALS > ALPHA else "pass"


def sensitivity(tests: Sequence[Regression]) -> str:
    """Say the smallest pooled drop that a comparison could have found, and which slices could show none."""
    pooled = (test for test in tests if test.category == ALL and test.verdict != "too small")
    found = [f"{points(test.detectable)} in {test.metric}" for test in pooled if test.detectable is not None]
    small = [f"{test.metric} in {test.category}" for test in tests if test.verdict == "too small"]
    sentences = [f"The smallest drop that it could have found is {', and '.join(found)}."] if found else []
    return " ".join([*sentences, *([f"Too small ever to show a regression: {listed(small)}."] if small else [])])
