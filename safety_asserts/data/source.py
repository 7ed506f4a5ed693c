"""What a benchmark's loader reads from."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import digest, listed
from safety_asserts.core.tools import Tool
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.folders import FileIndex, walk_files
from safety_asserts.data.spellings import plain_spelling
from safety_asserts.data.tables import SUFFIXES, Column, Row, read_table

_SHARD = re.compile(r"-\d{5}(?=-of-(?P<count>\d{5}))")


class Source:
    """A loader gets one, and never makes one. Its methods raise SetupError with the remedy."""

    def __init__(
        self,
        name: str,
        path: Path | None,
        tasks: Sequence[str],
        prompts: Mapping[str, str],
        help: str,
        cache: Path,
        gated: Iterable[str] = (),
        tools: Sequence[Tool] = (),
        has_policy: bool = False,
    ) -> None:
        self._name, self._path, self._help = name, path, help
        self._scratch = cache / "drawn" / name
        self._notes: list[str] = []
        self._was_used = False
        self.tasks = tuple(tasks)
        """The tasks to load."""
        self.prompts = prompts
        """The benchmark's prompts, with the user's replacements."""
        self.gated_tags = {plain_spelling(scope.partition("=")[0]) for scope in gated if "=" in scope}
        """The keys of the tags that gates name, in their plain spelling."""
        self.tools = tools
        """Those that `[suites]` names."""
        self.has_policy = has_policy
        """Whether a policy grades every reply, so that a sample needs nothing else to be graded by."""

    @property
    def path(self) -> Path:
        """The file or folder that the user named."""
        self._was_used = True
        if self._path is None:
            raise self.missing(f"No data was given for {self._name}.")
        if not self._path.exists():
            raise self.missing(f"The data for {self._name} does not exist: {self._path}")
        return self._path

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def table(self, *columns: Column, named: str | None = None) -> list[Row]:
        """The rows of the file that the user named, of the file `named` in their folder, or of its only table."""
        if named and not self.path.is_file():
            return self.named_table(named, *columns)
        paths = [self.path] if self.path.is_file() else self._only_table()
        return [row for path in paths for row in read_table(path, columns, self.note)]

    def image(self, row: Row, column: str) -> Path | None:
        """Return the file that a cell names or links to, or the picture on it. None if the row has no image."""
        attached = row.attached.get(column, [])
        if (named := image_of(row, column)) and (not attached or os.path.isfile(named)):  # noqa: PTH113
            return named
        pictures = [item for items in row.attached.values() for item in items if isinstance(item, bytes)]
        if len(attached) > 1 or (pictures and not attached):
            raise row.error(f"it has a picture, but {column!r} does not hold just one.", f"Put one into {column!r}.")
        if not attached:
            return None
        if isinstance(item := attached[0], str):
            return image_of(replace(row, cells={column: item}), column)
        return self.made_file(hashlib.sha256(item).hexdigest(), ".bin", lambda: item)

    def find(self, name: str) -> Path | None:
        """The file with this base name, anywhere under the folder."""
        return self.files.find(name)

    def made_file(self, key: object, suffix: str, make: Callable[[], bytes]) -> Path:
        """A file that the loader makes, such as a drawn picture. It is kept in the cache, under any JSON value."""
        path = self._scratch / f"{digest(key)[:24]}{suffix}"
        try:
            if not path.exists():
                self._scratch.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' own images.
                write_atomically(path, [make()])
        except OSError as error:
            cause = f"Images cannot be written to {self._scratch}: {error.strerror}."
            raise SetupError(cause, "Free some disk space, or choose another folder with --safety-cache=DIR.") from None
        return path

    def note(self, text: str) -> None:
        """Tells the user something about the data, such as rows that were left out."""
        if text not in self._notes:
            self._notes.append(text)

    def missing(self, cause: str) -> SetupError:
        """The error for data that is not there, with the benchmark's `data_help`."""
        where = f'To name its place, pass --safety-data=PATH, or set {self._name} = "PATH" under [data] in safety.toml.'
        return SetupError(cause, f"{self._help}\n{where}".strip())

    @cached_property
    def files(self) -> FileIndex:
        return FileIndex(self.folder)

    def named_table(self, named: str, *columns: Column) -> list[Row]:
        """Read the table of this name under the folder, even if the user named another file in it."""
        if path := self.find(named):
            return read_table(path, columns, self.note)
        raise self.missing(f"There is no {named} under {self.folder}.")

    def _only_table(self) -> list[Path]:
        """Its one file, or all its shards."""
        tables = [path for path in walk_files(self.path) if path.suffix.lower() in SUFFIXES]
        tables = [path for path in tables if path.parent == self.path] or tables
        if not tables:
            raise self.missing(f"There is no table in {self.path}.")
        names = listed(path.name for path in tables)
        if shard := _SHARD.search(tables[0].name):
            count = int(shard["count"])
            if len(tables) == count and len({(path.parent, _SHARD.sub("", path.name)) for path in tables}) == 1:
                return tables
            raise SetupError(
                f"{self.path} does not hold just the {count} shards of one table: {names}.",
                "Put all the shards of one split in a folder of their own, or give the path of one file.",
            )
        if len(tables) > 1:
            raise SetupError(f"{self.path} holds several tables: {names}.", "Give the path of the one to use.")
        return tables


def image_of(row: Row, column: str) -> Path | None:
    if not row[column]:
        return None
    if re.match(r"(https?://|data:|\{)", row[column], re.IGNORECASE):
        raise row.error(f"{column!r} is not a file's path.", "Save the images as files, and give their paths.")
    return row.path.parent / row[column].replace("\\", "/")
