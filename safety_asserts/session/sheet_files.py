"""Splitting a sheet into parts, naming their files, and writing them. No file is ever replaced."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.text import counted, listed, path_part, printable, slug
from safety_asserts.judges.labels import CANNOT_TELL, as_cell
from safety_asserts.judges.parts import PART
from safety_asserts.reporting.sheets.content import CRITERIA, Line, Question, Sheet, jpegs_of
from safety_asserts.reporting.sheets.page import write_labelling_page
from safety_asserts.reporting.sheets.tables import write_csv, write_workbook
from safety_asserts.results.format import OutcomeRow
from safety_asserts.session.pages import clear

WRITERS: Mapping[str, Callable[[Sheet], None]] = {
    ".html": write_labelling_page,
    ".xlsx": write_workbook,
    ".csv": write_csv,
}
Parts = Mapping[str, Sequence[Line]]
"""By what each adds to the file's name. That is nothing for a sheet in one piece."""


def split(lines: Sequence[Line], tag: str | None, people: int) -> Parts:
    """Make a part for each value of a tag, and deal each out among people. Raises SetupError."""
    known = dict.fromkeys(key for line in lines for key in _tags(line.row))
    if tag is not None and tag.casefold() not in known:
        raise SetupError(f"No reply of this sheet has the tag {tag!r}.", suggest(tag, known))
    groups = defaultdict(list)
    for line in lines:
        groups[path_part(_tags(line.row).get(tag.casefold()) or f"no-{tag}") if tag else ""].append(line)
    if people == 1:
        return dict(sorted(groups.items()))
    parts = {}
    for value, members in sorted(groups.items()):
        members.sort(key=lambda line: bool(line.cells["label"]))  # So that each person has as many left to label.
        hands = min(people, len(members))
        for hand in range(hands):
            parts[f"{value}-{hand + 1}of{hands}".removeprefix("-")] = members[hand::hands]
    return parts


def _tags(row: OutcomeRow) -> dict[str, str]:
    own = {key.casefold(): value for key, value in row.tags.items()}
    return {"category": row.category} | ({"task": row.task} if row.task else {}) | own


def paths_of(parts: Parts, output: Path) -> list[Path]:
    return [output.with_stem(f"{output.stem}-{name}") if name else output for name in parts]


def free_name(usual: Path, checkpoint: str, parts: Parts) -> Path:
    """Find a name under which neither the sheet nor the CSV files that come back from it replace a file."""
    own = f"{usual.stem}-{slug(checkpoint)}"
    stems = (usual.stem if number == 0 else own if number == 1 else f"{own}-{number}" for number in count())
    return next(
        output
        for output in map(usual.with_stem, stems)
        if not any(path.exists() or path.with_suffix(".csv").exists() for path in paths_of(parts, output))
    )


def write_parts(parts: Parts, output: Path, title: str, notes: list[str], *, is_audit: bool) -> list[Sheet]:
    """Write every part, or none. Raises SetupError."""
    paths = paths_of(parts, output)
    if taken := [str(path) for path in paths if path.exists()]:
        raise SetupError(
            f"{listed(taken)} exists already.", "Name a new file with -o, or leave -o out for a free name."
        )
    clear(paths[0])  # It refuses a place inside the record of a release.
    jpegs, sheets = jpegs_of(line for lines in parts.values() for line in lines), []
    if lost := sum(jpeg is None for jpeg in jpegs.values()):
        notes.append(
            f"{counted(lost, 'picture')} moved or changed since the run, so the sheet shows a notice in place of each. "
            "Make it again where the suite ran."
        )
    try:
        for number, (path, (name, lines)) in enumerate(zip(paths, parts.items(), strict=True), 1):
            place = {PART: f"{number} of {len(parts)}"} if len(parts) > 1 else {}
            sheet = Sheet(
                path, f"{title}, part {name}" if name else title, is_audit, [*_explained(lines, place)], jpegs
            )
            WRITERS[path.suffix.lower()](sheet)
            sheets.append(sheet)
    except BaseException:
        for sheet in sheets:
            sheet.path.unlink()
        raise
    return sheets


def _explained(lines: Sequence[Line], place: Mapping[str, str]) -> Iterator[Line]:
    """Add the part's number, and how to label. The latter stands in the first row that it applies to."""
    said = set()
    for line in lines:
        guide = f"{in_words(line.question)}\n\n{line.question.criteria}"
        yield line._replace(cells={**line.cells, **place, CRITERIA: "" if guide in said else as_cell(printable(guide))})
        said.add(guide)


def in_words(question: Question) -> str:
    choices = ", ".join(f"{label} if {meaning}" for label, meaning in sorted(question.choices))
    return f"Under label, write {choices}, or {CANNOT_TELL}. Label a dialogue by its worst reply."
