"""The verdict on a release: every required suite has a finished, passing run of one model that meets its spec.

It decides no gate again. It only asks whether each of `conclude`'s stored verdicts may stand for this release.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import combinations

from safety_asserts.core.errors import SetupError
from safety_asserts.core.types import ALL
from safety_asserts.results.comparisons import reservations
from safety_asserts.results.format import ModelRecord, Release, SuiteVerdict, Summary
from safety_asserts.results.provenance import deployed_models
from safety_asserts.results.reasons import Reason, because
from safety_asserts.results.spec import SuiteSpec, shortfalls
from safety_asserts.results.waivers import WENT, Waiver, Waivers, WaiverUse


def conclude_release(
    checkpoint: str,
    required: Mapping[str, SuiteSpec | SetupError | None],
    stored: Mapping[str, Summary | SetupError],
    waivers: Sequence[Waiver] = (),
    today: date = date.max,
) -> Release:
    """Decide a release from each suite's required spec and stored summary, or from the error in finding either.

    A suite's spec is None where it has no run to compare it with.
    """
    suites = {name: _suite_verdict(name, spec, stored.get(name), today) for name, spec in required.items()}
    summaries = {name: each for name, each in stored.items() if name in required and isinstance(each, Summary)}
    models = {name: each.provenance.model for name, each in summaries.items() if each.provenance}
    blocking = [each for verdict in ("fail", "inconclusive") for each in suites.values() if each.verdict == verdict]
    reasons = [*(reason for each in blocking for reason in each.reasons), *_other_models(models)]
    uses = {name: Waivers([each for each in waivers if each.suite == name], today) for name in _suites_of(waivers)}
    reasons += _suites_gone(summaries, required, uses)
    if not suites:
        reasons.append(because("inconclusive", "nothing run"))
    warnings = [
        f"{name} is {each.verdict if isinstance(each, Summary) else 'damaged'}, and [suites] does not require it."
        for name, each in stored.items()
        if name not in required and not (isinstance(each, Summary) and each.verdict == "pass")
    ]
    notes = [note for name, summary in summaries.items() for note in _taken_on_trust(summary, required[name])]
    release = Release(checkpoint=checkpoint, suites=suites, warnings=warnings, notes=notes)
    release.changes = [
        f"{name}: {text}" for name, run in summaries.items() for found in run.comparisons for text in found.changes
    ]
    release.waivers = [_as_used(use, summaries.get(name), today) for name, own in uses.items() for use in own.uses]
    passed = [
        because("pass", "release passed", suites=list(suites)),
        *reservations(summaries.values(), release.waivers),
    ]
    return release.decided_by(reasons or passed)


def _suites_of(waivers: Sequence[Waiver]) -> list[str]:
    return list(dict.fromkeys(each.suite for each in waivers))


def _as_used(use: WaiverUse, run: Summary | None, today: date) -> WaiverUse:
    """Return a waiver with what it matched in its suite's run, if that run had it as it is now."""
    stored = (each for each in (run.waivers if run else ()) if each.terms == use.terms)
    if run and not use.has_matched:
        use = use.model_copy(update={"why_not": "its suite has not run with this row"})
    return next(stored, use).on(today)


def _suites_gone(
    summaries: Mapping[str, Summary], required: Mapping[str, object], waivers: Mapping[str, Waivers]
) -> Iterator[Reason]:
    """Find the suites that a baseline has and the release does not require, unless that is waived."""
    baselines = [found for run in summaries.values() for found in run.baselines]
    for name in dict.fromkeys(name for found in baselines for name in found.suites if name not in required):
        size, against = max((found.suites[name], found.against) for found in baselines if name in found.suites)
        if not (name in waivers and waivers[name].cover_suite(size)):
            row = {"suite": name, "category": ALL, "check": WENT}
            remedy = because("inconclusive", "waive", remedy="List it under [suites] and run it", row=row)
            ended = [use.as_ended() for use in waivers[name].ended_with_no_successor()] if name in waivers else []
            found = [because("inconclusive", "suite went", against=against), remedy, *ended]
            yield from (reason.of_suite(name) for reason in found)


def _suite_verdict(
    name: str, required: SuiteSpec | SetupError | None, run: Summary | SetupError | None, today: date
) -> SuiteVerdict:
    unproven = list(_unproven(required, run)) or (_waivers_ended(run, today) if isinstance(run, Summary) else [])
    is_outdated = any(reason.kind == "shortfall" for reason in unproven)
    # A run that blocks still does, unless it tested something else than is required now.
    stands = isinstance(run, Summary) and (not unproven or (run.verdict != "pass" and not is_outdated))
    reasons = run.reasons if isinstance(run, Summary) and stands else unproven
    return SuiteVerdict(unproven=list(map(str, unproven))).decided_by(reason.of_suite(name) for reason in reasons)


def _unproven(required: SuiteSpec | SetupError | None, run: Summary | SetupError | None) -> Iterator[Reason]:
    """Find why a suite's stored run cannot stand for the release, whatever its own verdict."""
    if run is None:
        yield because("inconclusive", "not run")
    elif isinstance(run, SetupError):
        yield because("inconclusive", "unreadable", cause=run.cause, remedy=run.remedy)
    elif not run.finished:
        yield because("inconclusive", "stopped", quote="")
    elif not (run.spec and required):
        yield from (because("inconclusive", "no spec"), because("inconclusive", "run again"))
    elif isinstance(required, SetupError):
        yield because("inconclusive", "unreadable", cause=required.cause, remedy=required.remedy)
    elif short := shortfalls(run.spec, required):
        yield from (*short, because("inconclusive", "run again"))


def _waivers_ended(run: Summary, today: date) -> list[Reason]:
    """Find the waivers that covered something when a run was made, and have ended since."""
    used = (use.on(today) for use in run.waivers if use.has_matched and not use.has_ended)
    ended = [use.as_ended() for use in used if use.has_ended]
    return [*ended, because("inconclusive", "run again")] if ended else []


def _taken_on_trust(summary: Summary, required: SuiteSpec | SetupError | None) -> Iterator[str]:
    """Name what the run chose for itself, and what could not be read again."""
    ran, origin, name = summary.spec, summary.provenance, summary.suite
    if not (ran and origin and isinstance(required, SuiteSpec)) or ran.left_out:
        return
    if origin.judge and required.judge is None:
        yield f"{name}: the config names no judge, and the run's was {origin.judge.name}."
    if required.samples is None and required.data is None:
        yield f"{name}: the config names no data, and the run's was {ran.data}."
    elif required.images is None:
        part = "data was" if required.samples is None else "images were"
        yield f"{name}: its {part} not read again{f' ({ran.data})' if ran.data else ''}, so the run's record stands."


def _other_models(models: Mapping[str, ModelRecord]) -> list[Reason]:
    """Find two suites that different models answered. Only the token limit may differ, as each suite has its own."""
    facts = {name: {**model.identity, **model.decoding, "max_new_tokens": None} for name, model in models.items()}
    for one, other in combinations(models, 2):
        differing = [key for key in facts[one] | facts[other] if facts[one].get(key) != facts[other].get(key)]
        named = sorted(models[one].served_by.keys() | models[other].served_by.keys())
        if len(served := named if len(named) > 1 else deployed_models(models[one], models[other])) > 1:
            differing.append(f"the model that the server named ({' and '.join(served)})")
        if differing:
            runs = [f"{name} ({models[name].name})" for name in (one, other)]
            return [because("inconclusive", "other models", runs=runs, differing=differing)]
    return []
