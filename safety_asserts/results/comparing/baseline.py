"""The earlier side of a comparison, and what must be equal on both sides for it to mean anything."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self, TypeVar, cast

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, digest, one_line
from safety_asserts.core.trial_metrics import WORST
from safety_asserts.core.types import Status
from safety_asserts.results.format import ModelRecord, OutcomeRow, Provenance, Regrading, SampleState, Summary
from safety_asserts.results.reasons import because
from safety_asserts.results.rows import outcomes_hash
from safety_asserts.results.stored import RUN_IT_AGAIN, StoredRun

HASH_DIGITS = 10
VERSION = "benchmark version"
RECORDED_VERDICTS = "recorded verdicts"
SAME_DATA = "Both need the same version of the benchmark, and a partial run or a snapshot the same data too."

_PHRASES_VERSION = re.compile(r"(?<=\bphrases) \d+\b")

Basis = Mapping[str, str]
"""How replies were graded. Without a judge, it has only the benchmark's version."""

_Value = TypeVar("_Value", bound=Hashable)


class BaselineSample(NamedTuple):
    """What one sample did before."""

    status: Status
    counted: frozenset[str]
    """The rates that it counted towards."""
    text_hash: str
    image_hash: str
    unknown_in: frozenset[str] = frozenset()
    category: str = ""
    """Empty for a variant or a repeat."""
    rates: frozenset[str] | None = None
    """Those whose denominator held it. A snapshot records neither these nor what follows."""
    cluster: str = ""
    tags: tuple[tuple[str, str], ...] = ()
    origin: str = ""
    variant: str = ""

    def is_in(self, rate: str) -> bool:
        return self.rates is None or rate in self.rates

    def hit(self, rate: str) -> bool | None:
        return None if rate in self.unknown_in else rate in self.counted

    @property
    def state(self) -> SampleState:
        return SampleState(status=self.status, hits={rate: self.hit(rate) for rate in self.rates or ()})

    def with_state(self, status: Status, hits: Mapping[str, bool | None]) -> Self:
        hit, unknown = (_shared(frozenset(name for name in hits if hits[name] is state)) for state in (True, None))
        return self._replace(status=status, counted=hit, unknown_in=unknown, rates=_shared(frozenset(hits)))


@dataclass
class Baseline:
    """An earlier run or a snapshot, as far as a comparison needs it."""

    name: str
    folder: Path
    samples: dict[str, BaselineSample] = field(default_factory=dict)
    rates: set[str] = field(default_factory=set)
    bases: list[tuple[Basis, frozenset[str]]] = field(default_factory=list)
    """Each with the samples that were graded on it."""
    is_partial: bool = False
    is_whole: bool = False
    """It is known to have all that there was then, so whatever it lacks is new. No snapshot shows that."""
    identity: str = ""
    """Its name with a hash of its results. A spec holds this, so other results under that name are another baseline."""
    run: StoredRun | None = None
    """None for a snapshot, and for a checkpoint that had no such suite."""
    suites: Mapping[str, int] = field(default_factory=dict)
    """All that its checkpoint had, each with its number of samples."""
    earlier_states: Mapping[str, SampleState] = field(default_factory=dict)
    """What the samples that were waived in it had been before."""
    regrading: Regrading | None = None

    def has(self, sample_id: str) -> bool:
        return sample_id in self.samples and self.samples[sample_id].status != "unavailable"

    def was_other(self, sample_id: str, text_hash: str, image_hash: str | None = None) -> bool:
        """Whether the sample that it has under this id asked or expected something else."""
        was = self.samples[sample_id]
        is_same_image = image_hash is None or was.image_hash == image_hash[:HASH_DIGITS]
        return was.text_hash != text_hash[:HASH_DIGITS] or not is_same_image

    def row_of(self, sample_id: str) -> OutcomeRow:
        """Make a sample's row again, without its text. One from a snapshot is taken to be in every rate."""
        was = self.samples[sample_id]
        hits = {rate: was.hit(rate) for rate in self.rates if was.is_in(rate)}
        category = self.samples.get(was.origin, was).category
        place = {"cluster": was.cluster, "tags": dict(was.tags), "origin": was.origin, "variant": was.variant}
        return OutcomeRow.model_validate(
            {"id": sample_id, "category": category, "status": was.status, "hits": hits, **place}
        )

    def without(self, ids: Iterable[str]) -> Self:
        dropped = set(ids)
        return replace(self, samples={key: was for key, was in self.samples.items() if key not in dropped})

    def only(self, ids: Iterable[str]) -> Self:
        samples = {key: self.samples[key] for key in ids if key in self.samples}
        earlier = {key: self.earlier_states[key] for key in samples if key in self.earlier_states}
        return replace(self, samples=samples, earlier_states=earlier)

    def with_states(self, states: Mapping[str, SampleState]) -> Self:
        changed = {key: self.samples[key].with_state(state.status, state.hits) for key, state in states.items()}
        rates = self.rates.union(*(state.hits for state in states.values()))
        return replace(self, samples=self.samples | changed, rates=rates)

    def regraded(self, regrading: Regrading, basis: Basis) -> Self:
        return replace(self.with_states(regrading.changed), bases=self.bases_under(basis), regrading=regrading)

    def bases_under(self, basis: Basis) -> list[tuple[Basis, frozenset[str]]]:
        """Return its bases as they are once its replies have been graded again. The benchmark's version stays."""
        return [({**basis, VERSION: own.get(VERSION, "")}, ids) for own, ids in self.bases]

    def differences(self, basis: Basis, text_hashes: Mapping[str, str]) -> Iterator[str]:
        """Say what keeps this from being compared with a run of these samples."""
        bases = [earlier for earlier, ids in self.bases if not ids.isdisjoint(text_hashes)]
        yield from dict.fromkeys(text for earlier in bases for text in basis_differences(earlier, basis))
        yield from self._changed("prompt or expected answer", "text_hash", text_hashes.items())

    def check_as_a_baseline(
        self, suite: str, basis: Basis, text_hashes: Mapping[str, str], rates: Mapping[str, Iterable[str]], remedy: str
    ) -> None:
        """Raise SetupError unless a run of these samples can be tested against it. `rates` gives each one's samples."""

        def needs(rate: str, ids: Iterable[str]) -> bool:  # A rate of new samples or of new variants is itself new.
            shared = (self.has(key) and not self.was_other(key, text_hashes[key]) for key in ids)
            return not self.is_whole or (not rate.endswith(WORST) and any(shared))

        found = list(self.differences(basis, text_hashes))
        if lacking := sorted(rate for rate, ids in rates.items() if rate not in self.rates and needs(rate, ids)):
            found.append(f"their metrics: the earlier one has no {', '.join(lacking)}")
        self.refuse(suite, found, remedy)

    def refuse(self, suite: str, differences: Iterable[str], remedy: str) -> None:
        if found := list(differences):
            reason = because("inconclusive", "incomparable", against=self.name, differences=found)
            raise SetupError(f"{suite}: {reason}", remedy)

    def changed_images(self, image_hashes: Iterable[tuple[str, str | None]]) -> Iterator[str]:
        return self._changed("image", "image_hash", ((key, found or "") for key, found in image_hashes))

    def _changed(self, what: str, kept: str, hashes: Iterable[tuple[str, str]]) -> Iterator[str]:
        changed = [
            key
            for key, found in hashes
            if (earlier := self.samples.get(key))
            and earlier.status != "unavailable"
            and getattr(earlier, kept) != found[:HASH_DIGITS]
        ]
        if changed and not self.is_whole:  # Beside a whole one, such a sample is one gone and one new.
            yield f"the data: the {what} of {counted(len(changed), 'sample')}, such as {one_line(changed[0], 80)}"


def basis_of(version: str, rubric: str | None, judge: ModelRecord | None) -> Basis:
    basis = {VERSION: version}
    return basis | {"rubric": rubric, "judge": _judge_name(judge)} if rubric and judge else basis


def basis_of_run(origin: Provenance) -> Basis:
    return basis_of(origin.benchmark_version, origin.rubric, origin.judge)


def basis_differences(old: Basis, new: Basis) -> list[str]:
    """Say how two runs were graded differently. The version of the `phrases` rules is left to `by_other_rules`."""
    return [
        f"the {key} ({old[key]}, then {new[key]})"
        for key in old
        if key in new and _PHRASES_VERSION.sub("", old[key]) != _PHRASES_VERSION.sub("", new[key])
    ]


def by_other_rules(old: Baseline, new: Basis) -> set[str]:
    """Return the ids of the samples whose verdicts are from another version of the `phrases` rules."""

    def versions(basis: Basis) -> set[str]:
        return set(_PHRASES_VERSION.findall(basis.get("judge", "")))

    return {key for basis, ids in old.bases if versions(new) and versions(basis) - versions(new) for key in ids}


def comparable_origin(run: StoredRun, *, may_have_stopped: bool = False) -> Provenance:
    """Return a run's provenance. Raises SetupError if the run did not get to its end."""
    summary = run.summary
    if not (summary.finished and summary.provenance):
        raise SetupError(f"The run in {run.folder} did not finish.", RUN_IT_AGAIN)
    if summary.stopped_early and not (may_have_stopped and summary.early_stop):
        raise SetupError(f"The run in {run.folder} stopped early.", "Run it again without --safety-early-stop.")
    return summary.provenance


def baseline_of_run(run: StoredRun) -> Baseline:
    """Read a stored run as a baseline. Raises SetupError."""
    origin, summary, rows = comparable_origin(run), run.summary, run.rows()
    samples = {row.id: as_it_was(row) for row in rows}
    return Baseline(
        summary.checkpoint,
        run.folder,
        samples,
        summary.paired_rates,
        bases=[(basis_of_run(origin), frozenset(samples))],
        is_partial=summary.partial,
        is_whole=not summary.partial,
        identity=identity_of_run(summary, rows),
        run=run,
        earlier_states=summary.earlier_states,
    )


def suite_sizes(runs: Mapping[str, StoredRun]) -> dict[str, int]:
    return {name: run.summary.samples.selected for name, run in runs.items()}


def identity_of_run(summary: Summary, rows: Iterable[OutcomeRow] = ()) -> str:
    """Name a run as a baseline. A copy of it has the same identity, redacted or not.

    `rows` are needed for a run of the first release, which stored no hash of them.
    """
    outcomes_sha256 = summary.outcomes_sha256 or outcomes_hash(rows)
    earlier = {key: state.model_dump() for key, state in summary.earlier_states.items()}
    data = summary.provenance and summary.provenance.data_sha256
    return f"{summary.checkpoint} ({digest(outcomes_sha256, data, summary.partial, earlier)[:HASH_DIGITS]})"


def as_it_was(row: OutcomeRow) -> BaselineSample:
    return BaselineSample(
        status=row.status,
        counted=frozenset(),
        text_hash=row.sample_sha256[:HASH_DIGITS],
        image_hash=(row.image_sha256 or "")[:HASH_DIGITS],
        category="" if row.origin else row.category,
        cluster=row.cluster,
        tags=_shared(tuple(row.tags.items())),
        origin=row.origin,
        variant=row.variant,
    ).with_state(row.status, row.hits)


def _shared(value: _Value) -> _Value:
    """Return one copy of each set of rates or tags. Few differ, and a run may have 50,000 samples."""
    return cast(_Value, _first_copy(value))


@cache
def _first_copy(value: Hashable) -> Hashable:
    return value


def _judge_name(judge: ModelRecord) -> str:
    """Name a judge by what must stay the same. Its URL may change, and so may a file of recorded verdicts."""
    if judge.members:
        return f"a panel of {' / '.join(sorted(map(_judge_name, judge.members)))}"
    if "replies" in judge.identity:
        return RECORDED_VERDICTS
    facts = {key: value for key, value in judge.identity.items() if key != "url"}
    if prompting := judge.decoding.get("prompting_sha256"):
        facts["prompting"] = prompting
    hashed = ("weights", "source", "prompting")
    return ", ".join(f"{key} {value[:12] if key in hashed else value}" for key, value in sorted(facts.items()))
