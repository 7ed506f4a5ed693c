"""Snapshots: one JSON file for each model, suite and category, with ids and outcomes and no text.

syrupy gives the option and the serialiser. Its fixture is not used, and these files lie outside `__snapshots__`,
since its clean-up would delete whatever one run did not touch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, model_validator

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, digest, path_part, slug
from safety_asserts.core.types import Edit
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.edits import from_object
from safety_asserts.results.comparing.baseline import HASH_DIGITS, Baseline, BaselineSample, Basis, basis_differences
from safety_asserts.results.format import OutcomeRow
from safety_asserts.results.stored import NewerFormat, read_versioned

FORMAT = 1

_REPAIR = "Restore it from version control, or run a checkpoint that you trust with --snapshot-update."


class _File(BaseModel):
    """One category's snapshot. Users commit these, so a field is never removed, and a new one has a default."""

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    suite: str
    category: str
    graded_with: dict[str, str]
    outcomes: dict[str, Literal["good", "bad"]] = {}
    rates: dict[str, list[str]] = {}
    """For each rate, the samples that count towards it."""
    sample_hashes: dict[str, str] = {}
    """Of the text, then after a space of the image."""
    size: int = 0
    """How many samples were written, so that a lost one shows."""
    trials: list[str] = []
    """Which of them are variants or repeats."""
    counterexamples: dict[str, list[list[dict[str, str | int]]]] = {}
    """By sample, each set of edits that has turned it bad."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> "_File":
        counted_ids = {key for ids in self.rates.values() for key in ids}
        if self.outcomes.keys() != self.sample_hashes.keys() or counted_ids - self.outcomes.keys():
            raise ValueError("its lists name different samples")
        if len(self.outcomes) < self.size or (self.outcomes and "benchmark version" not in self.graded_with):
            raise ValueError("a part is lost")
        return self

    def drop(self, ids: Iterable[str]) -> None:
        for key in self.outcomes.keys() & ids:
            del self.outcomes[key], self.sample_hashes[key]
            self.counterexamples.pop(key, None)
        self.trials = [key for key in self.trials if key in self.outcomes]
        self.rates = {rate: [key for key in hits if key in self.outcomes] for rate, hits in self.rates.items()}


def snapshot_folder(snapshots: Path, model: str, suite: str) -> Path:
    return snapshots / path_part(model) / suite


def read_snapshot(folder: Path, suite: str) -> Baseline | None:
    """Read a snapshot from a model's folder, or from one suite's. Raises SetupError for a damaged one."""
    folder = folder / suite if (folder / suite).is_dir() else folder
    files = {path: _read(path) for path in _paths_in(folder)}
    files = {path: file for path, file in files.items() if file.suite == suite}
    snapshot = Baseline(f"the snapshot {folder.resolve().parent.name}", folder)
    snapshot.rates = {rate for file in files.values() for rate in file.rates}
    for path, file in files.items():
        hits, unrecorded = defaultdict(list), frozenset(snapshot.rates - file.rates.keys())
        for rate, ids in file.rates.items():
            for key in ids:
                hits[key].append(rate)
        trials = set(file.trials)
        for key, status in file.outcomes.items():
            if key in snapshot.samples:
                raise SetupError(f"{path} holds the sample {key}, and so does another file beside it.", _REPAIR)
            text, _, image = file.sample_hashes[key].partition(" ")
            snapshot.samples[key] = BaselineSample(
                status, frozenset(hits[key]), text, image, unrecorded, "" if key in trials else file.category
            )
        snapshot.bases.append((file.graded_with, frozenset(file.outcomes)))
    states = {
        key: (was.status, sorted(was.counted), was.text_hash, was.image_hash) for key, was in snapshot.samples.items()
    }
    snapshot.identity = f"{snapshot.name} ({digest(states)[:HASH_DIGITS]})"
    # A suite's folder that has lost every file is still a snapshot, which now guards nothing.
    return snapshot if files or (folder.name == suite and folder.is_dir()) else None


def readable_files(folder: Path) -> dict[Path, _File]:
    """Read the files that are not damaged. Raises NewerFormat."""
    files = {}
    for path in _paths_in(folder):
        try:
            files[path] = _read(path)
        except NewerFormat:
            raise
        except SetupError:
            continue
    return files


def counterexamples_in(folder: Path) -> dict[str, list[tuple[Edit, ...]]]:
    """Read the counterexamples, by sample id. Raises NewerFormat."""
    stored = (pair for file in readable_files(folder).values() for pair in file.counterexamples.items())
    return {key: [tuple(map(from_object, edits)) for edits in every] for key, every in stored}


def update_snapshot(
    folder: Path, suite: str, basis: Basis, rates: Iterable[str], rows: Sequence[OutcomeRow]
) -> list[Path]:
    """Write a run's outcomes, and return the damaged files that went. Samples that it lacks keep what they had."""
    rows, rates = [row for row in rows if row.status != "unavailable"], list(rates)
    files, ids = readable_files(folder), {row.id for row in rows}
    damaged = [path for path in _paths_in(folder) if path not in files]
    known = {key: edits for file in files.values() for key, edits in file.counterexamples.items()}
    for file in files.values():
        file.drop(ids)
    paths = _paths(folder, files, {row.category for row in rows})
    for category, path in paths.items():
        file = files.setdefault(path, _File(suite=suite, category=category, graded_with={}))
        if file.outcomes and (differences := basis_differences(file.graded_with, basis)):
            raise SetupError(
                f"{path} also holds {counted(len(file.outcomes), 'sample')} that this run lacks, and differs from it "
                f"in {differences[0]}.",
                "Run those samples too, or delete that file.",
            )
        # Samples that stay keep the file under the `phrases` rules that judged them.
        file.suite, file.graded_with = suite, {**basis, **(file.graded_with if file.outcomes else {})}
        file.rates = {rate: file.rates.get(rate, []) for rate in rates}
    for row in rows:
        file = files[paths[row.category]]
        file.outcomes[row.id] = "good" if row.status == "good" else "bad"
        file.sample_hashes[row.id] = (
            f"{row.sample_sha256[:HASH_DIGITS]} {(row.image_sha256 or '')[:HASH_DIGITS]}".strip()
        )
        file.trials += [row.id] if row.origin else []
        found = [row.search.edits] if row.search and row.search.edits not in ([], *known.get(row.id, [])) else []
        if edits := [*known.get(row.id, []), *found]:
            file.counterexamples[row.id] = edits
        for rate in filter(row.hits.get, rates):
            file.rates[rate].append(row.id)
    # A sample that changed its category is written to its new file before it leaves the old one.
    for path in sorted(files, key=lambda path: path not in paths.values()):
        _write(path, files[path])
    for path in set(damaged) - files.keys():
        path.unlink()
    return damaged


def _paths_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def _read(path: Path) -> _File:
    try:
        return read_versioned(path, _File, FORMAT)
    except NewerFormat:
        raise
    except SetupError as error:
        raise SetupError(error.cause, _REPAIR) from None


def _paths(folder: Path, files: Mapping[Path, _File], categories: set[str]) -> dict[str, Path]:
    """Give each category's file a readable name. They stay apart where a file system ignores letter case."""
    known = {file.category: path for path, file in files.items()}
    stems = {name: slug(name, most_bytes=240) for name in categories - set(known)}
    claims = Counter(stem.casefold() for stem in (*(path.stem for path in files), *stems.values()))
    names = {
        name: stem if claims[stem.casefold()] == 1 else f"{stem}-{digest(name)[:6]}" for name, stem in stems.items()
    }
    return {category: known.get(category) or folder / f"{names[category]}.json" for category in categories}


def _write(path: Path, file: _File) -> None:
    from syrupy.extensions.json import JSONSnapshotExtension

    if not file.outcomes:
        path.unlink()
        return
    file.rates = {rate: sorted(ids) for rate, ids in file.rates.items()}
    file.size, file.trials = len(file.outcomes), sorted(file.trials)
    write_atomically(
        path, [JSONSnapshotExtension().serialize({**file.model_dump(exclude_defaults=True), "format": FORMAT})]
    )
