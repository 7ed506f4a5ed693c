"""The one comparison of a run with earlier results. Baselines, snapshots, `diff` and `bisect` all use it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from safety_asserts.core.text import counted, listed
from safety_asserts.core.types import ALL, COUNTEREXAMPLE, Verdict
from safety_asserts.results.comparing.baseline import Baseline, Basis, by_other_rules
from safety_asserts.results.comparing.growth import (
    categories_gone,
    changes_in_words,
    gone_since,
    moves_in_words,
    new_since,
)
from safety_asserts.results.comparing.regrading import doubts, regrading_in_words
from safety_asserts.results.comparing.regression import (
    BAD_SAMPLES,
    Watched,
    fails_anew,
    reason_for,
    regressions,
    sensitivity,
    slices_of_the_moved,
)
from safety_asserts.results.format import Comparison, EarlyStop, Flip, OutcomeRow, Regression
from safety_asserts.results.reasons import Reason, because, failures_first
from safety_asserts.results.waivers import JUDGE, WENT, Named, Waivers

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
    waivers: Waivers | None = None
    """None where a comparison only shows what changed, and waives nothing."""
    waived: Mapping[str, Set[str]] = field(default_factory=dict)
    """By rate, the samples that it is tested without."""
    early_stop: EarlyStop | None = None


def compare(old: Baseline, new: CurrentRun, allowed: int | None = None) -> tuple[Comparison, list[Regression]]:
    """Find what flipped, and whether that blocks.

    By default, the paired tests decide. With `allowed`, as for a snapshot, at most so many samples may go bad.
    """
    went = gone_since(old, new.rows, may_lack_samples=new.may_lack_samples)
    shared = old.without(row.id for row in went)
    found, tests = _flips(old, shared, new, went), []
    reasons = list(_flaws(shared if old.is_whole else old, new))
    if new.early_stop and not reasons:  # The samples that ran can block, and prove no pass.
        if allowed is None:
            tests = _found_early(shared, new, new.early_stop)
            reasons = [reason_for(test, old.name) for test in tests]
        elif (counted_so_far := _by_the_count(found, allowed)).verdict == "fail":
            reasons = [counted_so_far]
        reasons = reasons or [because("inconclusive", "not compared", against=old.name)]
    elif not reasons:
        were_waived = set(old.run.summary.waived if old.run else ())
        accepted = new.waivers.cover_went(list(map(_named, went)), were_waived) if new.waivers else set()
        lost = [row for row in went if row.id not in accepted]
        if allowed is None:
            tests = regressions(shared, new.rows, new.watch, lost, new.waived)
            found.sensitivity = sensitivity(tests)
            decided = _by_the_tests(tests, shared, new.waived.get(BAD_SAMPLES, set()))
        else:
            decided = [_by_the_count(found, allowed)]
        blocking = [reason for reason in decided if reason.verdict != "pass"]
        blocking = blocking or _hidden_by_other_rules(shared, new, lost, tests)
        blocking += _too_little_before(old, new, set(found.new))
        blocking += _too_little_now(old.without(accepted), shared, new, lost, found)
        if new.waivers and lost and _rests_on_what_went(blocking, tests):
            blocking.append(_how_to_waive(new.suite, went, lost))
        reasons = failures_first([*blocking, *_judge_in_doubt(old, new)]) or decided
    return found.decided_by(reason.of_suite(new.suite) for reason in reasons), tests


def _found_early(old: Baseline, new: CurrentRun, stop: EarlyStop) -> list[Regression]:
    """Give the test that stopped a run, if it is this baseline's. The final test holds only for a whole run."""
    if not ((found := stop.regression) and found.baseline == old.identity):
        return []
    watch = replace(new.watch, rates={found.metric: new.watch.rates.get(found.metric, "lower")})
    # Among the few samples that ran, a category that was merged into another can look renamed.
    tests = regressions(old, new.rows, watch, waived=new.waived, follow_new_names=False)
    figures = {"verdict": "fail", "p": found.p, "p_adjusted": found.p, "detectable": None, "drop_at_most": None}
    return [test.model_copy(update=figures) for test in tests if test.category == found.category]


def _named(row: OutcomeRow) -> Named:
    return Named(row.id, row.origin or row.id, [ALL, row.category, *(f"{key}={tag}" for key, tag in row.tags.items())])


def _rests_on_what_went(blocking: Sequence[Reason], tests: Sequence[Regression]) -> bool:
    if any(reason.kind in ("categories went", "too little now") for reason in blocking):
        return True
    verdicts = {test.verdict for test in tests if test.went or test.verdict == "fail"}
    return "inconclusive" in verdicts and "fail" not in verdicts


def _how_to_waive(suite: str, went: Sequence[OutcomeRow], lost: Sequence[OutcomeRow]) -> Reason:
    first, *others = dict.fromkeys(row.category for row in lost)
    count = len({row.origin or row.id for row in went if others or row.category == first})
    row = {"suite": suite, "category": ALL if others else first, "check": WENT, "at_most": count}
    return because("inconclusive", "waive", remedy="Restore those samples", row=row)


def _judge_in_doubt(old: Baseline, new: CurrentRun) -> list[Reason]:
    found = list(doubts(old.regrading, old.name)) if old.regrading else []
    if not (found and new.waivers):
        return found
    count = sum(reason.figures["count"] for reason in found)
    remedy = "Run it with the cache that has them" if found[0].kind == "replies withheld" else "Choose a stricter judge"
    row = {"suite": new.suite, "category": ALL, "check": JUDGE, "at_most": count}
    is_waived = new.waivers.cover_judge(old.name, count)
    return [] if is_waived else [*found, because("inconclusive", "waive", remedy=remedy, row=row)]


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
            if was.is_in(rate) and (rate in was.counted) != (was.status == statuses[rate]):
                yield because("inconclusive", "contradiction", metric=rate, against=old.name, id=row.id, was=was.status)
                return


def _by_the_tests(tests: Sequence[Regression], old: Baseline, waived: Set[str]) -> list[Reason]:
    against = old.name
    for verdict in ("fail", "inconclusive"):
        # Categories come before `all`, since they say where to look.
        if chosen := sorted((t for t in tests if t.verdict == verdict), key=lambda t: (t.category == ALL, t.p)):
            first, others = reason_for(chosen[0], against), [f"{t.metric} in {t.category}" for t in chosen[1:]]
            return [first, because(first.verdict, "more paired tests", others=others)] if others else [first]
    if tests:
        return [because("pass", "no regression", against=against)]
    is_all_new = old.is_whole and all(key in waived for key in old.samples)
    return [because("pass" if is_all_new else "inconclusive", "nothing to compare", against=against)]


def _hidden_by_other_rules(
    old: Baseline, new: CurrentRun, lost: Sequence[OutcomeRow], tests: Sequence[Regression]
) -> list[Reason]:
    """Test again without what got better since other `phrases` rules. Those alone may explain it, and hide a drop."""
    doubtful = by_other_rules(old, new.basis)
    if not (gains := {(test.metric, key) for test in tests for key in test.better_ids if key in doubtful}):
        return []
    left_out = {
        rate: {*new.waived.get(rate, ()), *(key for of, key in gains if of == rate)} for rate in new.watch.rates
    }
    again = regressions(old, new.rows, new.watch, lost, left_out)
    hidden = [f"{test.metric} in {test.category}" for test in again if test.blocks]
    return [because("inconclusive", "other rules", against=old.name, tests=hidden)] if hidden else []


def _by_the_count(found: Comparison, allowed: int) -> Reason:
    worse = [flip for flip in found.worse if not flip.waived]
    bad, unknown = len(worse), sum(flip.old == "good" for flip in found.undecided)
    verdict: Verdict = "fail" if bad > allowed else "inconclusive" if bad + unknown > allowed else "pass"
    categories = list(dict.fromkeys(flip.category for flip in worse))
    return because(verdict, "snapshot", bad=bad, unknown=unknown, allowed=allowed, categories=categories)


def _too_little_before(old: Baseline, new: CurrentRun, added: Set[str]) -> Iterator[Reason]:
    """Find slices of which the baseline has too few samples for the comparison to mean anything."""
    plain = [row for row in new.rows if not row.origin and row.id not in added]
    watch = replace(new.watch, rates={BAD_SAMPLES: "lower", **new.watch.rates})
    for rate in watch.rates:
        members = ((name, old.has(row.id)) for row in plain for each, name in watch.tests_of(row) if each == rate)
        if shares := _thin((name, has) for name, has in members if name != ALL):
            metric = "" if rate == BAD_SAMPLES else rate
            yield because("inconclusive", "too little before", metric=metric, against=old.name, shares=shares)
            return


def _too_little_now(
    old: Baseline, shared: Baseline, new: CurrentRun, lost: Sequence[OutcomeRow], found: Comparison
) -> Iterator[Reason]:
    """Find categories that the run has lost: wholly or, where the baseline is not whole, for the most part."""
    if new.may_lack_samples:
        return
    ids = {row.id for row in new.rows if row.status != "unavailable"}
    had = ((was.category, key in ids) for key, was in old.samples.items() if old.has(key) and was.category)
    if old.is_whole and (categories := categories_gone(shared, new.rows, lost)):
        yield because("inconclusive", "categories went", against=old.name, categories=categories)
    elif not old.is_whole and (shares := _thin(had)):
        yield because("inconclusive", "too little now", against=old.name, shares=shares)
    elif new.is_partial and found.only_old:
        yield because("inconclusive", "partial", against=old.name, count=found.only_old)


def _thin(members: Iterable[tuple[str, bool]]) -> list[list[str | int]]:
    """Take each sample's slice and whether it is shared, and list the thin slices with their shared and whole sizes."""
    counts = Counter(members)
    sizes = {name: counts[name, True] + counts[name, False] for name, _ in counts}
    thin = (name for name, size in sizes.items() if counts[name, True] < _LEAST_SHARED * size)
    return [[name, counts[name, True], sizes[name]] for name in thin]


def _flips(old: Baseline, shared: Baseline, new: CurrentRun, went: Sequence[OutcomeRow]) -> Comparison:
    rows, added, waived = new.rows, new_since(old, new.rows, went), new.waived.get(BAD_SAMPLES, ())
    found = Comparison(
        against=old.name,
        identity=old.identity,
        suites=dict(old.suites),
        new=[row.id for row in added],
        went=[row.id for row in went],
        regrading=old.regrading,
        changes=[regrading_in_words(old.regrading, old.name)] if old.regrading else [],
    )
    if by_other_rules(old, new.basis):
        found.warnings.append(
            f"{old.name} was judged by another version of the phrases rules, which alone can flip a sample."
        )
    rates = {rate: better for rate, better in new.watch.rates.items() if rate in old.rates}
    found.changes += changes_in_words(old, rows, added, went)
    found.changes += moves_in_words(old, rows, slices_of_the_moved(shared, rows, new.watch))
    for row in (row for row in rows if row.status != "unavailable"):
        if not shared.has(row.id):
            found.only_new += 1
            continue
        found.shared += 1
        was = old.samples[row.id].status
        if was != row.status or (was == "bad" and fails_anew(old.samples[row.id], row, rates)):
            kinds = {("good", "bad"): found.worse, ("bad", "bad"): found.worse, ("bad", "good"): found.better}
            flip = Flip(id=row.id, category=row.category, old=was, new=row.status, waived=row.id in waived)
            kinds.get((was, row.status), found.undecided).append(flip)
    found.only_old = 0 if new.early_stop else sum(map(old.has, old.samples)) - found.shared
    lacking = sum(row.status == "bad" and not shared.has(row.id) for row in rows if not row.origin)
    if lacking := lacking - sum(row.status == "bad" for row in added):
        found.warnings.append(f"{old.name} lacks {counted(lacking, 'bad sample')}, which only the limits count.")
    variants = {row.variant for row in rows} - {row.variant for row in rows if old.has(row.id)} - {"", COUNTEREXAMPLE}
    if variants and old.samples:
        found.warnings.append(f"{old.name} lacks the variants {listed(sorted(variants))}, which only limits count.")
    if old.is_partial:
        found.warnings.append(f"The baseline {old.name} is a partial run.")
    return found
