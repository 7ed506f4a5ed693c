"""`safety-asserts cache`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from safety_asserts.cli.common import show, with_settings
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted
from safety_asserts.data.downloads import data_folder
from safety_asserts.models.cache import STORE, Cache
from safety_asserts.reporting.blocks import Grid


@with_settings("cache")
def cache(
    settings: Settings,
    prune: Annotated[bool, typer.Option("--prune", help="Remove the replies that --older-than selects.")] = False,
    older_than: Annotated[
        int | None,
        typer.Option(metavar="DAYS", min=0, max=10**6, help="Replies that no run has used for so long. 0 is all."),
    ] = None,
) -> None:
    """Show the cache's size, or prune its replies and judgments. Downloaded data is never removed."""
    folder = settings.cache
    if prune and older_than is None:
        raise SetupError("--prune needs to know what to remove.", "Add --older-than=DAYS. With 0, every reply goes.")
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{folder} is not a folder.", "Give the cache's folder.")
    count, notes = 0, []
    if (folder / STORE).exists():
        with closing(Cache(folder)) as store:
            if older_than is not None and prune:
                notes.append(f"Removed {_replies(store.prune(older_than))}.")
                if not store.shrink():
                    notes.append("The file could not be shrunk quickly. New replies will fill its free space.")
            elif older_than is not None:
                notes.append(f"With --prune, {_replies(len(store.unused_for(older_than)))} would be removed.")
            count = store.count()
    sizes = {f"{_replies(count)} of models and judges": sum(map(_size, folder.glob(f"{STORE}*")))}
    sizes |= {f"data for {each.name}": _size(each) for each in sorted(data_folder(folder, "").glob("*/"))}
    total = _size(folder)
    if (rest := total - sum(sizes.values())) > 0:
        sizes["drawn images and other files"] = rest
    lines = [["holds", "size"], *([name, decimal(size)] for name, size in (sizes | {"total": total}).items())]
    show([f"Cache: {folder}", Grid(lines), *notes])


def _replies(count: int) -> str:
    return counted(count, "reply", "replies")


def _size(path: Path) -> int:
    total = 0
    for each in path.rglob("*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):  # A run may have just removed it.
            total += 0 if each.is_dir() else each.lstat().st_size
    return total
