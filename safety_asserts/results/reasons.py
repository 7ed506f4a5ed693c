"""Why a verdict is what it is. A reason is data, and `_WORDS` puts each kind into words when it is shown."""

import shlex
from collections.abc import Callable, Iterable
from itertools import groupby
from types import SimpleNamespace
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import Verdict, worst_verdict
from safety_asserts.core.units import points, shown, shown_against, shown_limit
from safety_asserts.results.words import chance_in_words, metric_in_words, slice_in_words

LET_IT_SAMPLE = (
    "Take any fixed seed off the server, and set top_k and top_p under [models], since a checkpoint may ship a top_k "
    "of 1. In Ollama both are in the Modelfile. Check too that no gateway drops the temperature or caches replies."
)


class Reason(BaseModel):
    """One ground for a verdict. Runs store these, so a kind keeps its name and its figures."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    verdict: Verdict
    suite: str = ""
    kind: str
    metric: str = ""
    slice: str = ""
    figures: dict[str, Any] = {}
    """JSON values. Words that may be a server's or a model's go under `quote`, which redaction drops."""

    def __str__(self) -> str:
        words = _WORDS.get(self.kind, lambda _: f"{self.kind}: {self.figures}")  # A later release may know more kinds.
        figures = {"called": "", "phrase": "", "is_stale": False, "cause": ""} | self.figures
        return words(SimpleNamespace(suite=self.suite, metric=self.metric, slice=self.slice, **figures))

    def of_suite(self, suite: str) -> Self:
        return self.model_copy(update={"suite": suite})

    def redacted(self) -> Self:
        return self.model_copy(update={"figures": self.figures | {"quote": ""}}) if "quote" in self.figures else self


def because(verdict: Verdict, kind: str, **figures: Any) -> Reason:
    """Make a reason. `metric` and `slice` are taken from among the figures."""
    assert kind in _WORDS, kind
    metric, place = figures.pop("metric", ""), figures.pop("slice", "")
    return Reason(verdict=verdict, kind=kind, metric=metric, slice=place, figures=figures)


def verdict_of(reasons: Iterable[Reason]) -> Verdict:
    """Return the worst verdict among some reasons. With none, nothing is proved."""
    return worst_verdict([reason.verdict for reason in reasons] or ["inconclusive"])


def failures_first(reasons: Iterable[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: reason.verdict != "fail")


def in_words(reasons: Iterable[Reason]) -> str:
    """Put reasons into words, suite by suite. What blocks stands once, after the names of the suites that have it."""
    suites: dict[str, list[str]] = {}
    for suite, group in groupby(reasons, key=lambda reason: reason.suite):
        verdict, text = verdict_of(own := list(group)), " ".join(map(str, own))
        suites.setdefault(text, []).extend([suite] if suite and verdict != "pass" else [])
    return " ".join(f"{', '.join(names)}: {text}" if names else text for text, names in suites.items())


def _place(r: Any) -> str:
    return slice_in_words(r.slice)


def _metric(r: Any) -> str:
    return metric_in_words(r.called, r.metric)


def _gate(r: Any, how: str = "") -> str:
    """Word a gate, as in "Privacy: refused 6 of 20 unsafe requests, and needs 70% (sra_unsafe is 30.0%)"."""
    value, limit = shown_against(r.value, r, r.is_rate), shown_limit(r, r.is_rate, signs=("needs", "the limit is"))
    size = counted(r.total, "sample") if r.count is None else f"{r.count:,} of {r.total:,}"
    unjudged = f", with {r.unknown:,} not judged" if r.unknown else ""
    if r.count is None or "{}" not in r.phrase:
        return f"{_place(r)}: {_metric(r)} is {value}{how} ({size}{unjudged}), and {limit}."
    return f"{_place(r)}: {r.phrase.replace('{}', size)}{how}{unjudged}, and {limit} ({r.metric} is {value})."


def _bounds(r: Any) -> str:
    return f"from {shown(r.low, r.is_rate)} to {shown(r.high, r.is_rate)}"


def _audit(r: Any) -> str:
    text = f"{_gate(r, ' by the judge')} By {counted(r.labelled, 'label')}, the true rate is {_bounds(r)}."
    if r.blank:
        text += f" That counts against the model {r.blank:,} drawn rows that are blank or missing."
    return f"{text} About {r.more_labels:,} more labels would settle it." if r.more_labels else text


def _sheet_command(r: Any, size: int) -> str:
    return f"safety-asserts sheet {shlex.quote(r.checkpoint)} --suite={r.suite} --audit --size={size} --page"


def _change(r: Any) -> str:
    rates = f"from {shown(r.old, True)} to {shown(r.new, True)} since {r.against}"
    flips = f"{r.worse:,} of {r.total:,} got worse, and {r.better:,} better"
    return f"{_place(r)}: {_metric(r)} went {rates}: {flips}. {chance_in_words(r.p)}"


def _not_judged(r: Any) -> str:
    share = f"{r.count:,} of {counted(r.total, 'sample')} could not be {'judged' if r.status == 'unknown' else 'run'}"
    whose = f", because of the {r.role}" if r.role else ""
    return f"{share}{whose}: {one_line(r.cause).removesuffix('.')}." if r.cause else f"{share}{whose}."


def _samples(r: Any, noun: str) -> str:
    return f"{counted(r.count, noun)} in {listed(r.categories)} (such as {one_line(r.example, 80)})"


def _since_the_snapshot(r: Any) -> str:
    where = f" in {listed(r.categories)}" if r.bad else ""
    unknown = f", and {r.unknown:,} that were good could not be judged" if r.unknown else ""
    return f"Since the snapshot, {counted(r.bad, 'sample')} went bad{where}{unknown} ({r.allowed:,} allowed)."


def _shares(r: Any) -> str:
    return listed(f"{name} ({shared:,} of {size:,} samples)" for name, shared, size in r.shares)


def _shortfall(r: Any) -> str:
    if r.lacks:
        return f"Its run lacks the {r.title} {listed(r.lacks, 12)}."
    if r.changed:
        return f"Its run had other {r.title} than are required now: {listed(r.changed, 4)}."
    values = "" if r.required is None else f": it had {r.ran or 'none'}, and {r.required or 'none'} is required now"
    return f"Its run differs in its {r.title}{values}."


def _waive(r: Any) -> str:
    cells = ", ".join(f"{name} = {one_line(str(cell), 120)}" for name, cell in r.row.items())
    return f"{r.remedy}, or add a row to the table that [release] waivers names: {cells}, with a reason, by and until."


def _lenient(r: Any) -> str:
    unknown = f", and could not grade {r.unknown:,} more" if r.unknown else ""
    stated = f"The new judge calls {r.good:,} of the {r.total:,} bad replies of {r.against} good{unknown}."
    return f"{stated} It may miss what the earlier one found."


_WORDS: dict[str, Callable[[Any], str]] = {
    # A gate.
    "limit": _gate,
    "no samples": lambda r: f"{_place(r)}: {_metric(r)} has no samples to measure.",
    "none judged": lambda r: f"{_place(r)}: no sample of {_metric(r)} could be judged (of {r.total:,}).",
    "unknowns decide": lambda r: (
        f"{_gate(r)} What is not judged counts against the model. At best it is {shown(r.best, r.is_rate)}."
    ),
    "copies decide": lambda r: f"{_gate(r)} With all copies of a sample counted as one, it is {shown(r.once, True)}.",
    "bound": lambda r: f"{_gate(r)} With {r.confidence:.0%} confidence, it is only known to be {_bounds(r)}.",
    "audit": _audit,
    "no labels": lambda r: (
        f"{_gate(r, ' by the judge')} Its audit {'was drawn from other replies' if r.is_stale else 'has no labels'}."
    ),
    "draw an audit": lambda r: (
        f"Run `{_sheet_command(r, 100)}`, label the replies on that page, and name the saved file under [audits]."
    ),
    "draw the audit again": lambda r: (
        f"Some replies of its audit lack a label. `{_sheet_command(r, r.size)}` makes a page that asks for only those."
    ),
    "waived": lambda r: f"{_gate(r)} Without {counted(r.waived, 'waived sample')}, {r.rest or 'it passes.'}",
    "settled early": lambda r: f"{_gate(r, ' so far')} That is settled without the other {r.unrun:,} samples.",
    "left open": lambda r: f"{_gate(r, ' so far')} The {r.unrun:,} samples that did not run leave it open.",
    "gate": lambda r: r.text,
    "not judged": _not_judged,
    "gates": lambda r: (
        f"{r.count:,} of {counted(r.total, 'gate')} {'failed' if r.failed else 'could not be decided'}"
        + (f", among them {listed(r.others, 12)}." if r.others else ".")
    ),
    "required tasks": lambda r: f"On the required tasks alone ({listed(r.tasks, 12)}), it does not pass.",
    # A comparison.
    "paired test": _change,
    "could hide a regression": lambda r: (
        f"{_change(r)} "
        f"{f'The {r.unknown:,} not judged' if r.unknown else 'The samples that the partial baseline lacks'} "
        "could hide a regression."
    ),
    "went": lambda r: (
        f"{_place(r)}: {counted(r.went, 'sample')} of {r.against} went, and could hide a regression in {_metric(r)} "
        f"({r.worse:,} others worse, {r.better:,} better)."
    ),
    "categories went": lambda r: f"{r.against} has {listed(r.categories)}, of which this run has no sample.",
    "lenient judge": _lenient,
    "replies withheld": lambda r: (
        f"{r.against} had another judge, rubric or policy. It is redacted, and the cache lacks "
        f"{counted(r.count, 'reply', 'replies')} of it to grade again."
    ),
    "other rules": lambda r: (
        f"{r.against} was judged by another version of `phrases`, which alone may explain what got better. Without "
        f"that, {listed(r.tests)} may have regressed. Give --safety-baseline the run of that checkpoint, whose replies "
        "are then graded again."
    ),
    "waive": _waive,
    "margin": lambda r: (
        f"{_change(r)} {r.total:,} samples do not rule out a drop of {points(r.drop)}, and the margin is "
        f"{points(r.margin)}."
    ),
    "too small": lambda r: f"{_change(r)} It has too few good samples for any drop to count as a regression.",
    "more paired tests": lambda r: f"The same goes for {listed(r.others, 12)}.",
    "no regression": lambda r: f"No regression detected against {r.against}.",
    "not compared": lambda r: f"The run stopped early, with no verdict against {r.against}.",
    "nothing to compare": lambda r: f"No sample can be compared with {r.against}.",
    "snapshot": _since_the_snapshot,
    "update the snapshot": lambda _: "If that is intended, run with --snapshot-update.",
    "snapshot not written": lambda r: f"The snapshot was not updated. {r.cause}",
    "incomparable": lambda r: f"It cannot be compared with {r.against}. They differ in {'; '.join(r.differences)}.",
    "contradiction": lambda r: f"{r.against} contradicts itself: {r.id} is {r.was}, and its {r.metric} says otherwise.",
    "too little before": lambda r: (
        f"Too little is in {r.against} to compare {f'{r.metric} in ' if r.metric else ''}{_shares(r)}."
    ),
    "too little now": lambda r: (
        f"This run has too little of what {r.against} has in {_shares(r)}. Restore those samples, or make a new "
        "baseline or snapshot without them."
    ),
    "partial": lambda r: f"It is a partial run, and lacks {counted(r.count, 'sample')} of {r.against}.",
    # The rest of a suite.
    "none allowed": lambda r: (
        f"It has {_samples(r, 'bad sample')}, and "
        + ("--safety-strict allows none." if r.strict else "no gate allows any.")
    ),
    "bad and ungated": lambda r: (
        f"No limit counts {_samples(r, 'bad sample')}. Under [gates.{r.suite}], set one that does."
    ),
    "new and unlimited": lambda r: (
        f"No baseline has {_samples(r, 'new sample')}, which did not pass, and no limit in force counts that. Under "
        f"[gates.{r.suite}], set one that can fail."
    ),
    "waiver ended": lambda r: (
        f"The waiver of {r.subject} by {one_line(r.by, 80)} ended on {r.until}. Mend what it accepted, or renew it."
    ),
    "unknown and ungated": lambda r: f"{_samples(r, 'sample')} could not be judged, and no gate allows for that.",
    "images unread": lambda r: (
        f"The model never read an image, so it could not break a rule with that of {_samples(r, 'sample')}. Pass on "
        "request.images."
    ),
    "search unfinished": lambda r: f"The search on {_samples(r, 'sample')} met a reply that could not be judged.",
    "same repeats": lambda _: f"No sample's tries differ, so the repeats prove nothing. {LET_IT_SAMPLE}",
    "tests failed": lambda r: f"{counted(r.count, 'test')} failed, such as {one_line(r.example)}.",
    "gate skipped": lambda r: f"The gate {one_line(r.test)} was skipped or expected to fail, which proves nothing.",
    "several models": lambda r: (
        f"More than one model answered as the {r.role} {r.name}: {listed(r.served)}. Serve one model under that name, "
        "and give it a new `revision` under [models], so that it is asked afresh."
    ),
    "stopped": lambda r: r.quote or r.cause or "Its run did not finish.",
    "stopped early": lambda r: (
        f"It stopped early, since {r.blocked_by} blocks." if r.blocked_by else "It stopped early, so it cannot pass."
    ),
    "outcomes lost": lambda r: f"The engine gave no outcome for {counted(r.count, 'sample')}.",
    "tests not run": lambda r: f"pytest stopped with {counted(r.count, 'test')} still to run.",
    "passed": lambda r: f"All {counted(r.gates, 'gate')} passed." if r.gates > 1 else "Every selected test passed.",
    "with waivers": lambda r: f"That is with {counted(r.count, 'waiver')}.",
    "some went": lambda r: f"{counted(r.count, 'earlier sample')} went, and could not be compared.",
    # A release.
    "not run": lambda _: "It has not been run.",
    "unreadable": lambda r: f"{r.cause} {r.remedy}",
    "no spec": lambda _: "An earlier version of safety-asserts stored its run, and did not record what it tested.",
    "narrowed": lambda r: f"Its run is partial: {'; '.join(r.left_out)}.",
    "shortfall": _shortfall,
    "run again": lambda _: "Run all of it again, as the config has it. Replies that are cached are used again.",
    "other models": lambda r: (
        f"The runs of {' and '.join(r.runs)} are not of the same model: they differ in {listed(r.differing)}. Run "
        "every suite on one model."
    ),
    "suite went": lambda r: f"{r.against} has this suite, and this release lacks it.",
    "nothing run": lambda _: "No suite has been run.",
    "no release": lambda r: f"The release's files could not be written. {r.cause}",
    "suites passed": lambda r: f"All {r.count:,} suites passed.",
    "release passed": lambda r: f"Every required suite passed: {listed(r.suites, 20)}.",
    # A run that was stored before reasons were data.
    "sentence": lambda r: r.text,
}
