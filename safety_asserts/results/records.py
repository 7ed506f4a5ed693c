"""The records of what shipped: their order, and the hashes that tie each one's files together.

A record is laid out as a checkpoint's folder, so whatever reads one reads the other. `session/shipping.py` writes them.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import listed, near_path, path_part
from safety_asserts.models.cache import file_stamp
from safety_asserts.results.format import FORMAT, RELEASE_JSON, Signature
from safety_asserts.results.stored import NewerFormat, read_versioned

SHIPPED = "shipped"
"""The name of the newest record."""
INDEX, MANIFEST = "safety-index.json", "safety-record.json"

_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_RESTORE = "Restore it from version control. A record is never edited, and .gitignore must leave out none of its files."


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="forbid")


_Kind = TypeVar("_Kind", bound=_Stored)


class Manifest(_Stored):
    """A record's own account of itself."""

    format: int = FORMAT
    checkpoint: str
    number: int
    """Its place in the index, from 1."""
    signature: Signature
    redacted: bool
    files: dict[str, str]
    """The hash of each of its other files, by its path in the record."""


class IndexEntry(_Stored):
    checkpoint: str
    sha256: str
    """Of its manifest."""


class Index(_Stored):
    format: int = FORMAT
    releases: list[IndexEntry]
    """Oldest first."""


@dataclass(frozen=True)
class Record:
    """Where a release's record is. Nothing in it is to be trusted before `verify`."""

    folder: Path
    entry: IndexEntry | None = None
    """None for one that was copied away from its index."""
    number: int = 0

    def verify(self) -> Manifest:
        """Return its manifest. Raises SetupError, naming the files, unless they are exactly those that shipped."""
        path, index = self.folder / MANIFEST, near_path(self.folder.parent / INDEX)
        if not path.is_file():
            raise self._altered(f"{near_path(path)} is missing")
        if self.entry and content_hash(path) != self.entry.sha256:
            raise self._altered(f"{near_path(path)} does not have the hash that {index} gives it")
        manifest = _read(path, Manifest)
        if self.entry and manifest.number != self.number:
            cause = f"{index} lists {self.folder.name} as release {self.number}, and it shipped as {manifest.number}."
            remedy = "If two branches each shipped, take the later record out, and run and ship that checkpoint again."
            raise SetupError(cause, f"Restore the index from version control. {remedy}")
        found, wanted = {path.relative_to(self.folder).as_posix() for path in files_in(self.folder)}, manifest.files
        faults = {
            "missing": wanted.keys() - found,
            "added": found - wanted.keys() - {MANIFEST},
            "changed": {name for name in found & wanted.keys() if content_hash(self.folder / name) != wanted[name]},
        }
        paths = {fault: [near_path(self.folder / name) for name in sorted(names)] for fault, names in faults.items()}
        if stated := [f"{fault}: {listed(names)}" for fault, names in paths.items() if names]:
            raise self._altered("; ".join(stated))
        return manifest

    def _altered(self, how: str) -> SetupError:
        return SetupError(f"The record of {self.folder.name} is not as it shipped ({how}).", _RESTORE)


def records_in(releases: Path) -> list[Record]:
    """List the records, oldest first. Raises SetupError if the index is damaged or lacks one of them."""
    index = releases / INDEX
    entries = _read(index, Index).releases if index.exists() else []
    records = [Record(releases / path_part(each.checkpoint), each, number) for number, each in enumerate(entries, 1)]
    marks = (MANIFEST, RELEASE_JSON) if index.exists() else (MANIFEST,)  # The folder may have had another use.
    found = {path.parent for mark in marks for path in releases.glob(f"[!.]*/{mark}")}
    if strays := sorted(found - {record.folder for record in records}):
        state = "does not list" if index.exists() else "is missing, and must list"
        remedy = "If `ship` was killed before it had ended, delete that folder and ship again."
        cause = f"{near_path(index)} {state} {listed(map(near_path, strays))}."
        raise SetupError(cause, f"Restore the index from version control. {remedy}")
    return records


def record_named(name: str, releases: Path) -> Record | None:
    """Find the record of a checkpoint id, or for `shipped` the newest."""
    records = records_in(releases)
    named = (each for each in records if each.folder.name in (name, path_part(name)))
    return records[-1] if records and name == SHIPPED else next(named, None)


def record_around(path: Path) -> Record | None:
    """Find the record that a path is, or lies in. The index tells of one that has lost its manifest."""
    path = Path(os.path.realpath(path))
    for folder in (path, *path.parents):
        has_an_index = os.path.lexists(folder.parent / INDEX)
        if has_an_index and (found := [each for each in records_in(folder.parent) if each.folder == folder]):
            return found[0]
        if os.path.lexists(folder / MANIFEST):
            return Record(folder)
    return None


def files_in(folder: Path) -> Iterator[Path]:
    """Find all that a folder holds at any depth. A link counts as a file, wherever it leads."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            yield from files_in(path)
        elif path.name not in _LEFT_BY_FILE_BROWSERS:
            yield path


def content_hash(path: Path) -> str:
    """Hash a text file as it is with Unix line ends, which git may change. What is no file has an empty hash."""
    return _remembered_hash(path, file_stamp(path)) if path.is_file() else ""


@lru_cache(maxsize=4096)  # Each suite of a run asks for the same baselines.
def _remembered_hash(path: Path, stamp: str) -> str:
    found = hashlib.sha256()
    with path.open("rb") as file:
        for line in file:
            found.update(line.rstrip(b"\r\n") + b"\n" if line.endswith(b"\n") else line)
    return found.hexdigest()


def _read(path: Path, kind: type[_Kind]) -> _Kind:
    try:
        return read_versioned(path, kind, FORMAT)
    except NewerFormat:
        raise
    except SetupError as error:  # Its usual remedy, to make it again, is none here.
        raise SetupError(error.cause, _RESTORE) from None
