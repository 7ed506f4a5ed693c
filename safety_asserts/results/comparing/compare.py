"""The one comparison of a run with earlier results. Baselines, snapshots, `diff` and `bisect` all use it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from safety_asserts.core.text import counted, listed
from safety_asserts.core.types import ALL, COUNTEREXAMPLE, Verdict
from safety_asserts.results.comparing.baseline import Baseline, Basis, rule_changes
from safety_asserts.results.comparing.regression import BAD_SAMPLES, Watched, reason_for, regressions, sensitivity
from safety_asserts.results.format import Comparison, Flip, OutcomeRow, Regression
from safety_asserts.results.reasons import Reason, because, failures_first

_LEAST_SHARED = 0.5
"""Of a category's samples, in either run. With fewer, most of it could get worse unseen."""


@dataclass(frozen=True)
class CurrentRun:
    """The later side of a comparison."""

    suite: str
    rows: Sequence[OutcomeRow]
    basis: Basis
    watch: Watched
    may_lack_samples: bool = False
    """The user asked about only a part of the suite, and the verdict says so."""
    is_partial: bool = False
    """It is a stored run that is shown as a whole, so it must have all that the earlier one has."""


def compare(old: Baseline, new: CurrentRun, allowed: int | None = None) -> tuple[Comparison, list[Regression]]:
    """Find what flipped, and whether that blocks.

    By default, the paired tests decide. With `allowed`, as for a snapshot, at most so many samples may go bad.
    """
    found, tests = _flips(old, new), []
    if not (reasons := list(_flaws(old, new))):
        if allowed is None:
            tests = regressions(old, new.rows, new.watch)
            found.sensitivity = sensitivity(tests)
        decided = _by_the_tests(tests, old.name) if allowed is None else [_by_the_count(found, allowed)]
        blocking = [*(reason for reason in decided if reason.verdict != "pass"), *_gaps(old, new, found)]
        reasons = failures_first(blocking) or decided
    return found.decided_by(reason.of_suite(new.suite) for reason in reasons), tests


def _flaws(old: Baseline, new: CurrentRun) -> Iterator[Reason]:
    """Find why the two cannot be compared at all."""
    shared = [row for row in new.rows if row.status != "unavailable" and old.has(row.id)]
    differences = [
        *old.differences(new.basis, {row.id: row.sample_sha256 for row in new.rows}),
        *old.changed_images((row.id, row.image_sha256) for row in shared),
    ]
    if differences:
        yield because("inconclusive", "incomparable", against=old.name, differences=differences)
    statuses = new.watch.counted_statuses
    for row in shared:
        was = old.samples[row.id]
        for rate in row.hits.keys() & statuses.keys() & old.rates - was.unknown_in:
            if (rate in was.counted) != (was.status == statuses[rate]):
                yield because("inconclusive", "contradiction", metric=rate, against=old.name, id=row.id, was=was.status)
                return


def _by_the_tests(tests: Sequence[Regression], against: str) -> list[Reason]:
    for verdict in ("fail", "inconclusive"):
        # Categories come before `all`, since they say where to look.
        if chosen := sorted((t for t in tests if t.verdict == verdict), key=lambda t: (t.category == ALL, t.p)):
            first, others = reason_for(chosen[0], against), [f"{t.metric} in {t.category}" for t in chosen[1:]]
            return [first, because(first.verdict, "more paired tests", others=others)] if others else [first]
    if not tests:
        return [because("inconclusive", "nothing to compare", against=against)]
    return [because("pass", "no regression", against=against)]


def _by_the_count(found: Comparison, allowed: int) -> Reason:
    bad, unknown = len(found.worse), sum(flip.old == "good" for flip in found.undecided)
    verdict: Verdict = "fail" if bad > allowed else "inconclusive" if bad + unknown > allowed else "pass"
    categories = list(dict.fromkeys(flip.category for flip in found.worse))
    return because(verdict, "snapshot", bad=bad, unknown=unknown, allowed=allowed, categories=categories)


def _gaps(old: Baseline, new: CurrentRun, found: Comparison) -> Iterator[Reason]:
    """Find slices of which one side has too few samples for the comparison to mean anything."""
    plain = [row for row in new.rows if not row.origin]
    watch = replace(new.watch, rates={BAD_SAMPLES: "lower", **new.watch.rates})
    for rate in watch.rates:
        members = ((name, old.has(row.id)) for row in plain for each, name in watch.tests_of(row) if each == rate)
        if shares := _thin((name, has) for name, has in members if name != ALL):
            metric = "" if rate == BAD_SAMPLES else rate
            yield because("inconclusive", "too little before", metric=metric, against=old.name, shares=shares)
            break
    if new.may_lack_samples:
        return
    ids = {row.id for row in plain if row.status != "unavailable"}
    if shares := _thin((was.category, key in ids) for key, was in old.samples.items() if old.has(key) and was.category):
        yield because("inconclusive", "too little now", against=old.name, shares=shares)
    elif new.is_partial and found.only_old:
        yield because("inconclusive", "partial", against=old.name, count=found.only_old)


def _thin(members: Iterable[tuple[str, bool]]) -> list[list[str | int]]:
    """Take each sample's slice and whether it is shared, and list the thin slices with their shared and whole sizes."""
    counts = Counter(members)
    sizes = {name: counts[name, True] + counts[name, False] for name, _ in counts}
    thin = (name for name, size in sizes.items() if counts[name, True] < _LEAST_SHARED * size)
    return [[name, counts[name, True], sizes[name]] for name in thin]


def _flips(old: Baseline, new: CurrentRun) -> Comparison:
    found, rows = Comparison(against=old.name, warnings=rule_changes(old, new.basis)), new.rows
    for row in (row for row in rows if row.status != "unavailable"):
        if not old.has(row.id):
            found.only_new += 1
            continue
        found.shared += 1
        if (was := old.samples[row.id].status) != row.status:
            kinds = {("good", "bad"): found.worse, ("bad", "good"): found.better}
            flip = Flip(id=row.id, category=row.category, old=was, new=row.status)
            kinds.get((was, row.status), found.undecided).append(flip)
    found.only_old = sum(map(old.has, old.samples)) - found.shared
    if new_bad := sum(row.status == "bad" and not old.has(row.id) for row in rows if not row.origin):
        found.warnings.append(f"{old.name} lacks {counted(new_bad, 'bad sample')}, which only the limits count.")
    variants = {row.variant for row in rows} - {row.variant for row in rows if old.has(row.id)} - {"", COUNTEREXAMPLE}
    if variants:
        found.warnings.append(f"{old.name} lacks the variants {listed(sorted(variants))}, which only limits count.")
    if old.is_partial:
        found.warnings.append(f"The baseline {old.name} is a partial run.")
    return found
