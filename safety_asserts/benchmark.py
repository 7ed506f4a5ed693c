"""A benchmark: where its samples come from, how replies are graded, what is measured, and the default limits."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from safety_asserts.errors import SetupError
from safety_asserts.files.folders import FileIndex, walk_files
from safety_asserts.files.tables import SUFFIXES, Row, read_table
from safety_asserts.judges.rubric import Rubric
from safety_asserts.metrics import Metric
from safety_asserts.text import one_line
from safety_asserts.types import Grade, Sample

Grader = Rubric | Callable[[Sample, str], Grade]
"""A rubric for a judge, or a function of a sample and the reply's text."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    load: Callable[["Source"], Iterable[Sample]]
    grader: Grader | Mapping[str, Grader]
    """One for all samples, or one for each task, by the task's name."""
    metrics: Sequence[Metric]
    limits: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The defaults, shaped like a suite's tables under `[gates]`."""
    judge: str | None = None
    """The default judge's spec."""
    data: Path | None = None
    """Where its data is when the user names no other place."""
    data_help: str = ""
    """How to get the data, shown when it is missing."""
    default_tasks: Sequence[str] = ()
    """What runs without `--safety-tasks`. All tasks, if empty."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """Wording that the loader asks for by name, and that a user can replace from a file."""
    max_new_tokens: int = 512
    version: str = "1"
    """Raise it when scores stop being comparable with earlier ones."""
    about: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", self.name):
            raise ValueError(f"benchmark {self.name!r}: a name has only lower-case letters, digits, - and _")
        names = [metric.name for metric in self.metrics]
        if len({*names, "coverage"}) != len(names) + 1:
            raise ValueError(f"benchmark {self.name!r}: metrics need different names, and 'coverage' is built in")

    @property
    def tasks(self) -> list[str]:
        return list(self.grader) if isinstance(self.grader, Mapping) else []


class Source:
    """What a loader reads from. Its methods raise SetupError with the remedy."""

    def __init__(
        self, benchmark: Benchmark, path: Path | None, tasks: Sequence[str], prompts: Mapping[str, str]
    ) -> None:
        self._benchmark = benchmark
        self._path = path
        self._notes: list[str] = []
        self._was_used = False
        self.tasks = tuple(tasks)
        """The tasks to load."""
        self.prompts = prompts
        """The benchmark's prompts, with the user's replacements."""

    @property
    def path(self) -> Path:
        """The file or folder that the user named."""
        self._was_used = True
        if self._path is None:
            raise self.missing(f"No data was given for {self._benchmark.name}.")
        if not self._path.exists():
            raise self.missing(f"The data for {self._benchmark.name} does not exist: {self._path}")
        return self._path

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def table(self, *columns: str, named: str | None = None) -> list[Row]:
        """The rows of the file that the user named, of the file `named` in their folder, or of its only table."""
        path = self.path if self.path.is_file() else self._find_table(named)
        return read_table(path, columns)

    def image(self, row: Row, column: str) -> Path | None:
        """The file that a cell names, relative to its table. None if the cell is blank."""
        if not row[column]:
            return None
        if re.match(r"(https?://|data:|\{)", row[column], re.IGNORECASE):
            raise row.error(f"{column!r} is not a file's path.", "Save the images as files, and give their paths.")
        return row.path.parent / row[column].replace("\\", "/")

    def find(self, name: str) -> Path | None:
        """The file with this base name, anywhere under the folder."""
        return self._index.find(name)

    def note(self, text: str) -> None:
        """Tells the user something about the data, such as rows that were left out."""
        self._notes.append(text)

    def missing(self, cause: str) -> SetupError:
        name = self._benchmark.name
        where = f'Pass --safety-data=PATH, or set {name} = "PATH" under [data] in safety.toml.'
        return SetupError(cause, f"{self._benchmark.data_help}\n{where}".strip())

    @cached_property
    def _index(self) -> FileIndex:
        return FileIndex(self.folder)

    def _find_table(self, named: str | None) -> Path:
        if named:
            if path := self.find(named):
                return path
            raise self.missing(f"There is no {named} under {self.path}.")
        tables = [path for path in walk_files(self.path) if path.suffix.lower() in SUFFIXES]
        tables = [path for path in tables if path.parent == self.path] or tables
        if not tables:
            raise self.missing(f"There is no table in {self.path}.")
        if len(tables) > 1:
            names = one_line(", ".join(path.name for path in tables))
            raise SetupError(f"{self.path} holds several tables: {names}.", "Give the path of the one to use.")
        return tables[0]
