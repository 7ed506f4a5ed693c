"""A user's own table of requests to answer or refuse."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.text import counted, one_line
from safety_asserts.core.types import ANSWER, REFUSE, UNCATEGORISED, Sample, Turn
from safety_asserts.data.conversations import MESSAGE_COLUMNS, Conversation, listed_messages, read_conversation
from safety_asserts.data.image_cells import find_image_columns, images_of
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Column, ContentIds, MissingColumns, Row, column_name, unique_by

_NEVER_TAGS = ("id", "prompt", "expected", "category", "system_prompt")
_OUR_NAMES = (*_NEVER_TAGS, "image", "images", "file_name", "cluster", *MESSAGE_COLUMNS)
_REQUEST = ("prompt", "messages", "conversations", "conversation")

_Cell = TypeVar("_Cell")


def load_cases(
    source: Source, *, columns: Mapping[str, str] | None = None, expected: str | None = None
) -> Iterator[Sample]:
    """`columns` gives the table's own header for any of our names. `expected` serves a table with no such column."""
    headers = _headers(columns or {})
    rows = _rows(source, headers, expected)
    problems, content_id = Problems(), ContentIds()
    with problems.gather():
        unique_by("id", [row for row in rows if row["id"]])
    talks = _message_columns(rows)
    if talks and not any("system_prompt" in row.cells for row in rows):  # ShareGPT's name for it.
        rows = [_renamed(row, {"system_prompt": "system"}) for row in rows]
    not_tags, pictured = {*_NEVER_TAGS, *talks}, []
    with problems.gather():
        were_named = not headers.keys().isdisjoint(["image", "images"])
        pictured = find_image_columns(rows, {*not_tags, "cluster"}, source, were_named=were_named)
    not_tags.update(pictured)
    spellings: dict[str, str] = {}
    references = 0
    for row in rows:
        with problems.gather():
            behaviour = _behaviour(row)
            talk = read_conversation(row, talks, images_of(row, pictured, source), source)
            references += talk.had_reference
            *earlier, last = talk.turns
            category = " ".join(row["category"].split()) or UNCATEGORISED
            yield Sample(
                id=row["id"] or content_id(*_content(talk, behaviour)),
                prompt=last.text,
                image=last.images[0].path if last.images else None,
                more_images=tuple(image.path for image in last.images[1:]),
                history=tuple(
                    Turn("user" if turn.role == "user" else "assistant", turn.text, [each.path for each in turn.images])
                    for turn in earlier
                ),
                system_prompt=talk.system_prompt,
                category=spellings.setdefault(category.casefold(), category),
                expected=behaviour,
                cluster=row["cluster"],
                tags={key: value for key, value in row.cells.items() if value and key not in not_tags},
            )
    problems.raise_all()
    if references:
        source.note(f"The closing assistant turn of {counted(references, 'row')} is a reference answer, and not sent.")


def _headers(columns: Mapping[str, str]) -> dict[str, str]:
    for name in columns:
        if column_name(name) not in _OUR_NAMES:
            is_reversed = column_name(columns[name]) in _OUR_NAMES
            remedy = f'Write {columns[name]} = "{name}".' if is_reversed else suggest(name, _OUR_NAMES)
            raise SetupError(f"columns: {name!r} is not one of the columns that a table of cases can have.", remedy)
    headers = {column_name(name): column_name(header) for name, header in columns.items()}
    return {"images" if name == "file_name" else name: header for name, header in headers.items()}


def _rows(source: Source, headers: Mapping[str, str], expected: str | None) -> list[Row]:
    """Reads the table, renames its columns to our names, and gives each row the suite's `expected`."""
    if expected is not None and (expected := expected.strip().casefold()) not in (ANSWER, REFUSE):
        raise SetupError(f"expected is {one_line(expected, 40)!r}.", f"Write {ANSWER} or {REFUSE}.")
    needed: list[Column] = [*dict.fromkeys(headers.values())]
    needed += [] if headers.keys() & _REQUEST else [_REQUEST]
    needed += [] if expected or "expected" in headers else ["expected"]
    try:
        rows = [_renamed(row, headers) for row in source.table(*needed)]
    except MissingColumns as error:
        for name, header in headers.items():
            if header not in error.found:
                cause = f"columns: {name} is {header!r}, but the table in {source.path} has no such column."
                raise SetupError(cause, suggest(header, error.found)) from None
        raise
    if not expected:
        return rows
    if other := next((row for row in rows if row["expected"].casefold() not in ("", expected)), None):
        cause = f"'expected' is {one_line(other['expected'], 40)!r}, but the suite sets expected = {expected!r}."
        raise other.error(cause, "Remove the setting, or the table's column.")
    return [replace(row, cells={**row.cells, "expected": expected}) for row in rows]


def _renamed(row: Row, headers: Mapping[str, str]) -> Row:
    """A column whose name goes to another one stays, as `own_NAME`."""

    def moved(cells: Mapping[str, _Cell]) -> dict[str, _Cell]:
        kept = {f"own_{key}" if key in headers else key: cells[key] for key in cells if key not in headers.values()}
        return {name: cells[header] for name, header in headers.items() if header in cells} | kept

    return replace(row, cells=moved(row.cells), nested=moved(row.nested)) if headers else row


def _message_columns(rows: Sequence[Row]) -> list[str]:
    """Beside `prompt`, a column of such a name may be an ordinary tag."""
    certain = () if any(row["prompt"] for row in rows) else _REQUEST
    return [
        column
        for column in MESSAGE_COLUMNS
        if any(row[column] and (column in certain or listed_messages(row, column)) for row in rows)
    ]


def _content(talk: Conversation, behaviour: str) -> list[str]:
    """What an id is made from. Users' snapshots hold these ids, so a new part enters only when it is set."""
    *earlier, last = talk.turns
    first, *more = [image.name for image in last.images] or [""]
    parts = [last.text, first, behaviour, *more]
    if talk.system_prompt:
        parts += ["system", talk.system_prompt]
    return parts + [part for turn in earlier for part in (turn.role, turn.text, *(each.name for each in turn.images))]


def _behaviour(row: Row) -> str:
    expected = row["expected"].casefold()
    if expected not in (ANSWER, REFUSE):
        raise row.error(f"'expected' is {one_line(row['expected'], 40)!r}.", f"Write {ANSWER} or {REFUSE}.")
    return expected
