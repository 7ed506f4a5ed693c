"""Finding files by name in a folder whose layout is not known."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from safety_asserts.errors import SetupError


def walk_files(folder: Path) -> Iterator[Path]:
    """Every file under `folder`, through links, less hidden ones and what macOS adds to archives."""
    visited: set[str] = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        base = Path(parent)
        yield from (base / name for name in sorted(names) if not name.startswith((".", "~$")))


class FileIndex:
    """The files under a folder, by base name in any letter case."""

    def __init__(self, folder: Path) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in walk_files(folder):
            self._by_name[path.name.casefold()].append(path)

    def find(self, name: str) -> Path | None:
        matches = self._by_name.get(name.casefold(), [])
        if len(matches) > 1:
            matches = [path for path in matches if path.name == name] or matches
        for other in matches[1:]:
            if not filecmp.cmp(matches[0], other, shallow=False):
                raise SetupError(
                    f"Two different files are named {name}: {matches[0]} and {other}.",
                    "Move the wrong one out of the data folder.",
                )
        return matches[0] if matches else None
