"""Reading a sheet that comes back in several files: its parts, or several people's copies of one."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeVar

from safety_asserts.core.errors import Problems
from safety_asserts.core.text import listed
from safety_asserts.data.tables import Row

LABELLER = "labeller"
PART = "part"
"""The column that says which part a row was sent out in, such as `2 of 3`."""

_Key = TypeVar("_Key", bound=Hashable)


def files_named(paths: Iterable[Path]) -> list[Path]:
    """List the files that paths, folders and patterns with `*` name. One that names none stays as it is."""
    found: list[Path] = []
    for path in paths:
        folder, pattern = (path, "*") if path.is_dir() else (path.parent, path.name)
        matches = [each for each in folder.glob("*") if fnmatch(each.name, pattern)] if "*" in pattern else []
        found += sorted(filter(_may_hold_labels, matches)) or [path]
    return list(dict.fromkeys(found))


def _may_hold_labels(path: Path) -> bool:
    """Leave out labelling pages, and the files that systems and spreadsheets keep for themselves."""
    return path.is_file() and path.suffix.lower() != ".html" and not path.name.startswith((".", "~$"))


def rows_by_reply(rows: Iterable[Row], reply_of: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    """Gather the rows that are about the same reply. Raises a group of SetupErrors if one person has it twice."""
    found, problems = defaultdict[_Key, dict[tuple[Path, str], Row]](dict), Problems()
    for row in rows:
        with problems.gather():
            if (first := found[reply_of(row)].setdefault((row.path, row[LABELLER]), row)) is not row:
                remedy = f"Keep one of them. If two people labelled it, give their names under {LABELLER!r}."
                raise row.error(f"it repeats a row: its id is also in row {first.number}.", remedy)
    problems.raise_all()
    return {key: list(same.values()) for key, same in found.items()}


def missing_parts(rows: Iterable[Row]) -> list[str]:
    """Say which parts of a sheet have no row here, if any."""
    here = {row[PART] for row in rows}
    counts = {int(match[1]) for part in here if (match := re.fullmatch(r"\d+ of (\d{1,4})", part))}
    every = (f"{number} of {count}" for count in sorted(counts) for number in range(1, count + 1))
    missing = [part for part in every if part not in here]
    return [f"Parts of the sheet are missing: {listed(missing)}."] if missing else []
