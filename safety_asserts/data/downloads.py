"""How a benchmark says where its data can be had. `safety-asserts fetch` acts on it, and a test run never does."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from safety_asserts.data.tables import Row

__all__ = ["Download", "DriveArchive", "HubDataset", "Link", "LinkedImages", "PinnedFile", "on_github"]


def data_folder(cache: Path, suite: str) -> Path:
    return cache / "data" / suite


def on_github(repository: str, commit: str, path: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"


@dataclass(frozen=True)
class PinnedFile:
    url: str
    sha256: str | None = None
    """None where the URL's commit is the only pin that we have."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class HubDataset:
    """Its images may be loose files, in archives, or embedded in Parquet or Arrow tables."""

    repository: str
    files: Sequence[str] = ()
    """Patterns for the files that are needed. All are fetched if there is none, or if none matches."""
    name_column: str | None = None
    """Where an image is embedded in a table, the column that has the name by which the loader looks for it."""


@dataclass(frozen=True)
class DriveArchive:
    file_id: str


class Link(NamedTuple):
    url: str
    stem: str
    """The file's name, less its extension."""
    categories: Sequence[str]


@dataclass(frozen=True)
class LinkedImages:
    """Images that a table's rows point to."""

    table: str
    columns: Sequence[str]
    links: Callable[[Sequence[Row]], Iterable[Link]]
    folder: str = "images"


@dataclass(frozen=True, kw_only=True)
class Download:
    terms: str
    files: Sequence[PinnedFile] = ()
    archive: HubDataset | DriveArchive | None = None
    images: Sequence[LinkedImages] = ()
