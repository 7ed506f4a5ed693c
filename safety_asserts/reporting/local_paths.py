"""Takes this machine's folders out of what is committed or published. Prompts and replies stay as they are."""

import os
import re
from collections.abc import Set
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from safety_asserts.results.format import OutcomeRow, Release, Summary, TurnRow
from safety_asserts.results.spec import SuiteSpec

_Record = TypeVar("_Record", bound=BaseModel)

_START = r"(?:(?<![\w/\\.~)\]<*])|(?<=file://))"
_FOLDERS = r"(?:/|[A-Za-z]:[\\/]|\\\\)(?:[^\s/\\]+(?: [^\s/\\]+){0,2}?[\\/])+"


def without_folders(text: str, project: Path | None = None) -> str:
    """Shorten each absolute path in a text: to its part within the project, or else to `.../NAME`."""
    if project:
        text = re.sub(_START + re.escape(f"{project}{os.sep}"), "", text)
    return re.sub(_START + _FOLDERS, ".../", text)


def portable_spec(spec: SuiteSpec) -> SuiteSpec:
    """Shorten the two paths that a spec may have, in the same way on any machine."""
    paths = {"data": spec.data, "judge": spec.judge}
    return spec.model_copy(update={name: path and without_folders(path) for name, path in paths.items()})


def portable_summary(summary: Summary, project: Path, ids: Set[str]) -> Summary:
    """Shorten the paths in all of a summary but what a comparison goes by: ids, slices and the judges' identities."""
    names = {*ids, summary.checkpoint, *(row.category for row in summary.metrics)}
    found = _portable(summary, project, names)
    found.spec, found.waivers = summary.spec and portable_spec(summary.spec), summary.waivers
    if found.provenance and summary.provenance:
        for judge, original in zip(found.provenance.judges, summary.provenance.judges, strict=True):
            judge.identity = original.identity
    return found


def portable_release(release: Release, project: Path) -> Release:
    return _portable(release, project, {release.checkpoint}).model_copy(update={"waivers": release.waivers})


def portable_row(row: OutcomeRow, project: Path) -> OutcomeRow:
    """Shorten the paths in a row's images, errors, notes and judges' names."""

    def short(turns: list[TurnRow]) -> list[TurnRow]:
        return [turn.model_copy(update={"images": portable(turn.images, project)}) for turn in turns]

    changes = portable({"image": row.image, "error": row.error, "notes": row.notes, "votes": row.votes}, project)
    changes["turns"] = short(row.turns)
    changes["replies"] = [each.model_copy(update={"asked": short(each.asked)}) for each in row.replies]
    if row.search:
        changes["search"] = row.search.model_copy(update={"error": portable(row.search.error, project)})
    return row.model_copy(update=changes)


def portable(value: Any, project: Path, kept: Set[str] = frozenset()) -> Any:
    """Shorten the paths in every text of a JSON value, but for the texts that are `kept`."""
    if isinstance(value, dict):
        return {portable(key, project, kept): portable(each, project, kept) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [portable(each, project, kept) for each in value]
    return without_folders(value, project) if isinstance(value, str) and value not in kept else value


def _portable(record: _Record, project: Path, kept: Set[str]) -> _Record:
    return type(record).model_validate(portable(record.model_dump(), project, kept))
