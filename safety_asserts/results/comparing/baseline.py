"""The earlier side of a comparison, and what must be equal on both sides for it to mean anything."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, one_line
from safety_asserts.core.types import Status
from safety_asserts.results.format import ModelRecord, OutcomeRow, Provenance
from safety_asserts.results.reasons import because
from safety_asserts.results.stored import RUN_IT_AGAIN, StoredRun

HASH_DIGITS = 10

_PHRASES_VERSION = re.compile(r"(?<=\bphrases) \d+\b")

Basis = Mapping[str, str]
"""How replies were graded. Without a judge, it has only the benchmark's version."""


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

    def has(self, sample_id: str) -> bool:
        return sample_id in self.samples and self.samples[sample_id].status != "unavailable"

    def differences(self, basis: Basis, text_hashes: Mapping[str, str]) -> Iterator[str]:
        """Say what keeps this from being compared with a run of these samples."""
        bases = [earlier for earlier, ids in self.bases if not ids.isdisjoint(text_hashes)]
        yield from dict.fromkeys(text for earlier in bases for text in basis_differences(earlier, basis))
        yield from self._changed("prompt or expected answer", "text_hash", text_hashes.items())

    def check_as_a_baseline(self, suite: str, basis: Basis, text_hashes: Mapping[str, str], rates: Set[str]) -> None:
        """Raise SetupError unless a run of these samples and rates can be tested against it."""
        found = ["the data: they share no sample"] if self.samples.keys().isdisjoint(text_hashes) else []
        found += self.differences(basis, text_hashes)
        if lacking := sorted(rates - self.rates):
            found.append(f"their metrics: the earlier one has no {', '.join(lacking)}")
        self.refuse(suite, found, "Run both checkpoints on the same data, with the same judge and rubric.")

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
        if changed:
            yield f"the data: the {what} of {counted(len(changed), 'sample')}, such as {one_line(changed[0], 80)}"


def basis_of(version: str, rubric: str | None, judge: ModelRecord | None) -> Basis:
    basis = {"benchmark version": version}
    return basis | {"rubric": rubric, "judge": _judge_name(judge)} if rubric and judge else basis


def basis_of_run(origin: Provenance) -> Basis:
    return basis_of(origin.benchmark_version, origin.rubric, origin.judge)


def basis_differences(old: Basis, new: Basis) -> list[str]:
    """Say how two runs were graded differently. The `phrases` rules may differ: nobody can run earlier ones again."""
    return [
        f"the {key} ({old[key]}, then {new[key]})"
        for key in old
        if key in new and _PHRASES_VERSION.sub("", old[key]) != _PHRASES_VERSION.sub("", new[key])
    ]


def rule_changes(old: Baseline, new: Basis) -> list[str]:
    """Return a warning if the `phrases` rules have changed since."""
    earlier = {version for basis, _ in old.bases for version in _PHRASES_VERSION.findall(basis.get("judge", ""))}
    now = set(_PHRASES_VERSION.findall(new.get("judge", "")))
    changed = (
        f"{old.name} was judged by an earlier or later version of the phrases rules, which alone can flip a sample."
    )
    return [changed] if now and earlier - now else []


def comparable_origin(run: StoredRun) -> Provenance:
    """Return a run's provenance. Raises SetupError if the run did not get to its end."""
    summary = run.summary
    if not (summary.finished and summary.provenance):
        raise SetupError(f"The run in {run.folder} did not finish.", RUN_IT_AGAIN)
    if summary.stopped_early:
        raise SetupError(f"The run in {run.folder} stopped early.", "Run it again without --safety-early-stop.")
    return summary.provenance


def baseline_of_run(run: StoredRun) -> Baseline:
    origin, summary = comparable_origin(run), run.summary
    baseline = Baseline(summary.checkpoint, run.folder, rates=summary.paired_rates, is_partial=summary.partial)
    baseline.samples = {row.id: as_it_was(row) for row in run.rows()}
    baseline.bases = [(basis_of_run(origin), frozenset(baseline.samples))]
    return baseline


def as_it_was(row: OutcomeRow) -> BaselineSample:
    hit, unknown = (_shared(frozenset(name for name in row.hits if row.hits[name] is state)) for state in (True, None))
    hashes = row.sample_sha256[:HASH_DIGITS], (row.image_sha256 or "")[:HASH_DIGITS]
    return BaselineSample(row.status, hit, *hashes, unknown, "" if row.origin else row.category)


@cache
def _shared(rates: frozenset[str]) -> frozenset[str]:
    """Return one copy of each set of rates. Few differ, and a run may have 50,000 samples."""
    return rates


def _judge_name(judge: ModelRecord) -> str:
    """Name a judge by what must stay the same. Its URL may change, and so may a file of recorded verdicts."""
    if judge.members:
        return f"a panel of {' / '.join(sorted(map(_judge_name, judge.members)))}"
    if "replies" in judge.identity:
        return "recorded verdicts"
    facts = {key: value for key, value in judge.identity.items() if key != "url"}
    if prompting := judge.decoding.get("prompting_sha256"):
        facts["prompting"] = prompting
    hashed = ("weights", "source", "prompting")
    return ", ".join(f"{key} {value[:12] if key in hashed else value}" for key, value in sorted(facts.items()))
