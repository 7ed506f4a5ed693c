"""Files that show a verdict: pages, plots, release.json and release.md.

None replaces a file that we did not write, and none outlives its verdict. A page can be anywhere, so the folder of each
checkpoint that it shows keeps a note of it, through which a later run or verdict withdraws it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import digest, path_part
from safety_asserts.core.types import Verdict
from safety_asserts.core.writing import write_atomically
from safety_asserts.results.format import RELEASE_JSON, RELEASE_MD
from safety_asserts.results.records import record_around
from safety_asserts.results.rows import file_hash
from safety_asserts.results.stored import StoredRun, read_run

_WITHDRAWN = (
    "<!doctype html><title>WITHDRAWN by safety-asserts</title>\n"
    "<h1>WITHDRAWN</h1><p>A later run or verdict has outdated this page. Build it again with safety-asserts.</p>\n"
)
# How each of our files opens, in every release so far. A run's summary.json opens as release.json does.
_PAGE_OPENING = (
    r"""\s*<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*<meta http-equiv="Content-Security-"""
    r"""Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-"""
    r"""|.*<head><meta http-equiv="Content-Security-Policy" content="default-src data: blob: 'unsafe-inline' """
    r"|<!doctype html><title>WITHDRAWN by safety-asserts"
)
_OPENING_BY_NAME = {
    RELEASE_JSON: r'\{\s*("format": ?\d+,\s*"checkpoint": ?"[^\n]*",\s*"verdict":|"verdict": ?"\w+",\s*"reasons":)',
    RELEASE_MD: r"# (PASS|FAIL|INCONCLUSIVE): the release of ",
}
_AXIS_COLOUR = "aab2bb"


class _PageNote(BaseModel):
    """Paths start from the checkpoint's folder, so that a copy of a project never withdraws the original's pages."""

    page: str
    sha256: str | None
    verdict: Verdict | None
    """The release's, if the page shows it."""
    runs: dict[str, str]
    """The stamp of each run that the page shows, by its folder."""


def clear(path: Path) -> None:
    """Removes an earlier file of ours, to make way for a new one. Raises SetupError for anything else."""
    if record := record_around(path):
        cause = f"{path} is in the record of {record.folder.name}, which is never changed."
        raise SetupError(cause, "Name a file outside it.")
    if path.exists() and not _is_ours(path):
        cause = f"{path} is there already, and is no page, plot or verdict that safety-asserts wrote."
        raise SetupError(cause, "It was left as it is. Move it away, or choose another name.")
    _target(path).unlink(missing_ok=True)


def write_page(
    path: Path, parts: Iterable[str | bytes], runs: Iterable[StoredRun], verdict: Verdict | None = None
) -> None:
    """Writes a page or a plot that stands until one of these runs, or the release's `verdict`, changes."""
    clear(path)
    write_atomically(page := _target(path), parts)
    shown: dict[Path, dict[str, str]] = {}
    for run in runs:
        if (folder := _checkpoint_folder(run)) and may_write_to(folder):
            shown.setdefault(folder, {})[os.path.relpath(run.folder.resolve(), folder)] = _stamp(run)
    try:
        for folder, stamps in shown.items():
            note = _PageNote(page=os.path.relpath(page, folder), sha256=file_hash(page), verdict=verdict, runs=stamps)
            write_atomically(folder / f".page-{digest(note.page)[:12]}.json", [note.model_dump_json()])
    except OSError:
        page.unlink()  # Nothing could withdraw it.
        raise


def may_write_to(folder: Path) -> bool:
    """Whether a checkpoint's folder can take a verdict's files. A record never does."""
    return os.access(folder, os.W_OK) and not record_around(folder)


def withdraw_pages(folder: Path, verdict: Verdict | None) -> None:
    """Withdraws the pages of a checkpoint that show another run than it has now, or another verdict than this."""
    for path in folder.glob(".page-*.json"):
        with suppress(ValueError, FileNotFoundError):  # The note is damaged, or another process was first.
            note = _PageNote.model_validate_json(path.read_bytes())
            if note.verdict in (None, verdict) and _has_the_runs(folder, note):
                continue
            page = _target(folder / note.page)
            if _is_ours(page) and file_hash(page) == note.sha256:  # Or else the name has been used again.
                page.unlink()
                if page.suffix.lower() == ".html":
                    write_atomically(page, [_WITHDRAWN])
            path.unlink()


@contextmanager
def withdrawn_on_failure(folder: Path) -> Iterator[None]:
    """Withdraws a checkpoint's earlier verdict, with its pages, if the block fails to give a new one."""
    names = (RELEASE_JSON, RELEASE_MD) if may_write_to(folder) else ()
    try:
        yield
    except BaseException:
        with suppress(OSError):  # The first error says more.
            for path in filter(_is_ours, [folder / name for name in names]):
                path.unlink()
            withdraw_pages(folder, None)
        raise


def _target(path: Path) -> Path:
    """Follows links, so that no earlier page lives on behind one."""
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(2000).decode(errors="replace")
    if "matplotlib.org" in head:
        return _has_our_axis(path, is_svg=head.startswith("<?xml"))
    # An empty file, as from mktemp, has nothing to lose.
    return not head or bool(re.match(_OPENING_BY_NAME.get(path.name, _PAGE_OPENING), head, re.DOTALL))


def _has_our_axis(path: Path, *, is_svg: bool) -> bool:
    """Tells our plots from a user's own by the colour of their axes, since both are signed by Matplotlib."""
    from PIL import Image

    if is_svg:
        return f"stroke: #{_AXIS_COLOUR}".encode() in path.read_bytes()
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as picture:
        return bytes.fromhex(_AXIS_COLOUR) * 100 in picture.convert("RGB").tobytes()
    return False


def _checkpoint_folder(run: StoredRun) -> Path | None:
    """Finds the folder above a run. A suite's folder that was copied out on its own has none."""
    above, name = run.folder.resolve().parents[:2], path_part(run.summary.checkpoint)
    return next((folder for folder in above if folder.name == name or (folder / RELEASE_JSON).exists()), None)


def _has_the_runs(folder: Path, note: _PageNote) -> bool:
    try:
        return all(_stamp(read_run(folder / name)) == stamp for name, stamp in note.runs.items())
    except SetupError:
        return False


def _stamp(run: StoredRun) -> str:
    return digest(run.created, run.summary.verdict, run.summary.outcomes_sha256)
