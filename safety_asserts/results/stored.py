"""Reading run folders back."""

import json
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SetupError
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.text import describe, path_part
from safety_asserts.core.types import ALL
from safety_asserts.results.format import (
    FORMAT,
    OUTCOMES,
    RELEASE_JSON,
    SUMMARY_JSON,
    SUMMARY_MD,
    OutcomeRow,
    Release,
    Summary,
)
from safety_asserts.results.rows import causes_in, data_hash, outcomes_hash

RUN_IT_AGAIN = f"Its {SUMMARY_MD} says why. Run that checkpoint again."
"""The reason itself may quote a server, and no error is redacted."""

_Record = TypeVar("_Record", bound=BaseModel)


class NewerFormat(SetupError):
    """A later release wrote the file, so it is not ours to repair."""


@dataclass(frozen=True)
class StoredRun:
    """One suite on one checkpoint."""

    folder: Path
    summary: Summary

    @property
    def created(self) -> str:
        """When it ran. For a run that never got to its end, that is its file's time."""
        if self.summary.provenance:
            return self.summary.provenance.created
        path = self.folder / SUMMARY_JSON
        return datetime.fromtimestamp(path.stat().st_mtime if path.exists() else 0, UTC).isoformat()

    def rows(self) -> list[OutcomeRow]:
        """Read the outcomes. Raises SetupError unless they are the ones that the summary was made from."""
        path, remedy = self.folder / OUTCOMES, "Restore the folder, or run that checkpoint again."
        if self.summary.provenance is None:  # Any outcomes beside it are an earlier run's.
            raise SetupError(f"{self.folder} holds no result.", RUN_IT_AGAIN)
        rows: list[OutcomeRow] = []
        try:
            with path.open("rb") as file:
                for line in filter(bytes.strip, file):
                    rows.append(OutcomeRow.model_validate(json.loads(line)))
        except OSError as error:
            raise SetupError(f"Cannot read {path}: {error.strerror}.", remedy) from None
        except (ValueError, RecursionError):
            raise SetupError(f"{path}, line {len(rows) + 1}: it is damaged.", remedy) from None
        if len(rows) != (selected := self.summary.samples.selected):
            raise SetupError(f"{path} has {len(rows):,} samples, and its summary {selected:,}.", remedy)
        if not _agree(rows, self.summary):
            raise SetupError(f"{path} contradicts the summary beside it.", remedy)
        return rows


def _agree(rows: Sequence[OutcomeRow], summary: Summary) -> bool:
    """Whether outcomes match their summary. The first release wrote no hash of them, so counts are checked too."""
    assert summary.provenance
    statuses = Counter(row.status for row in rows)
    hits = Counter(
        (rate, name, hit)
        for row in rows
        if not row.variant
        for rate, hit in row.hits.items()
        for name in {ALL, row.category}
    )
    slices, rates = {ALL, *(row.category for row in rows)}, summary.paired_rates - {COVERAGE.name}
    return (
        summary.outcomes_sha256 in ("", outcomes_hash(rows))
        and summary.provenance.data_sha256 == data_hash(rows)
        and all(getattr(summary.samples, status) == count for status, count in statuses.items())
        and all(
            (row.count, row.unknown) == (hits[row.metric, row.category, True], hits[row.metric, row.category, None])
            for row in summary.metrics
            if row.metric in rates and row.category in slices
        )
    )


def report_folder(reports: Path, checkpoint: str, suite: str = "") -> Path:
    return reports / path_part(checkpoint) / suite


def runs_in(folder: Path) -> dict[str, StoredRun]:
    """Read the runs by suite, from a checkpoint's folder or from one suite's. Raises SetupError if one is damaged."""
    damaged: dict[Path, SetupError] = {}
    runs = readable_runs(folder, damaged)
    for error in damaged.values():
        raise error
    return {run.summary.suite: run for run in runs}


def readable_runs(folder: Path, damaged: dict[Path, SetupError]) -> list[StoredRun]:
    """Read the summaries in a checkpoint's folder or one suite's. What cannot be read goes into `damaged`."""
    runs = []
    for place in _run_folders(folder):
        try:
            if not (place / SUMMARY_JSON).exists():
                remedy = "Restore it, or run it again. To do without it, delete its folder and run `verdict`."
                raise SetupError(f"The run in {place} has lost its {SUMMARY_JSON}.", remedy)
            run = read_run(place)
            if place != folder and run.summary.suite != place.name:
                raise SetupError(f"{place} holds a run of {run.summary.suite}.", "Move it away.")
            runs.append(run)
        except SetupError as error:
            damaged[place] = error
    return runs


def sound_runs(
    runs: Sequence[StoredRun], damaged: dict[Path, SetupError], just_written: Container[str] = ()
) -> list[StoredRun]:
    """Keep the runs whose outcomes match their summaries, for a reader that takes only the summaries."""
    for run in runs:
        try:
            if run.summary.provenance and run.summary.suite not in just_written:
                run.summary.causes = causes_in(run.rows())  # An earlier release stored none.
        except SetupError as error:
            damaged[run.folder] = error
    return [run for run in runs if run.folder not in damaged]


def _run_folders(folder: Path) -> list[Path]:
    """Find each folder that holds a run, or that did so: a half-made copy must not pass for a smaller checkpoint."""
    if any((folder / name).exists() for name in (SUMMARY_JSON, OUTCOMES)):
        return [folder]
    found = {path.parent for name in (SUMMARY_JSON, SUMMARY_MD, OUTCOMES) for path in folder.glob(f"*/{name}")}
    with suppress(SetupError):  # The first release wrote none.
        suites = read_versioned(folder / RELEASE_JSON, Release, FORMAT).suites
        found |= {folder / name for name in suites if suites[name].verdict != "inconclusive"}
    return sorted(found)


def read_run(folder: Path) -> StoredRun:
    """Read a run's summary. Raises SetupError if it is lost or damaged."""
    return StoredRun(folder, read_versioned(folder / SUMMARY_JSON, Summary, FORMAT))


def read_versioned(path: Path, kind: type[_Record], newest: int) -> _Record:
    try:
        document = json.loads(read_text(path))
        if document["format"] > newest:
            cause = f"{path} has format {document['format']}, and this release reads up to {newest}."
            raise NewerFormat(cause, "Upgrade safety-asserts.")
        return kind.model_validate(document)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        detail = (
            "a field is missing, or contradicts another" if isinstance(error, ValidationError) else describe(error, 80)
        )
        raise SetupError(f"{path} is damaged ({detail}).", "Restore it, or delete it and make it again.") from None
