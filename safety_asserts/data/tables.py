"""The one reader for tables: CSV, TSV, XLSX, JSON Lines, JSON and Parquet. Every cell comes back as text."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from safety_asserts.core.decoding import MAX_FILE_BYTES, MAX_ROWS, check_rows, read_text
from safety_asserts.core.errors import SetupError, closest
from safety_asserts.core.text import digest, listed, one_line
from safety_asserts.data.cells import MAX_DEPTH, SPREADSHEET_ERRORS, UNCOMPUTED, UNNAMED, UNSENT, cell_text, is_too_deep
from safety_asserts.data.records import json_records, parquet_records
from safety_asserts.data.spellings import visible

if TYPE_CHECKING:
    from safety_asserts.data.workbooks import Grid

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".parquet")

_HEADER_WITHIN_ROWS = 30
_DELIMITERS = ",\t;|"

_Numbered = tuple[int, Sequence[str]]
Column = str | tuple[str, ...]
"""A column's name, or several names of which any one will do."""


class MissingColumns(SetupError):
    """The table can be read, and has another layout."""

    found: Sequence[str] = ()


class NoRows(SetupError):
    """The table has its header, and nothing below it."""


@dataclass(frozen=True, slots=True)
class Row:
    """One row, by column name in lower case with underscores for spaces. A missing cell is empty."""

    path: Path
    number: int
    cells: Mapping[str, str]
    nested: Mapping[str, object] = field(default_factory=dict, repr=False, compare=False)
    """The cells that JSON or Parquet holds as a list, an object or bytes."""
    attached: Mapping[str, Sequence[bytes | str]] = field(default_factory=dict, repr=False, compare=False)
    """The pictures that a workbook has in or over each cell, and the addresses of its links."""

    def __getitem__(self, column: str) -> str:
        if (text := self.cells.get(column, "")) == UNCOMPUTED:
            cause = f"{column!r} is a formula that was saved without its value."
            raise self.error(cause, "Open the workbook in a spreadsheet program and save it, or type the value.")
        return text

    def error(self, cause: str, remedy: str) -> SetupError:
        return SetupError(f"{self.path}, row {self.number}: {cause}", remedy)

    def required(self, column: str) -> str:
        if not self[column]:
            raise self.error(f"{column!r} is empty.", "Fill it in, or delete the row.")
        return self[column]

    def sound(self, column: str) -> str:
        """Return a cell's text, and refuse an error value that a spreadsheet has put in its place."""
        if self[column] in SPREADSHEET_ERRORS:
            remedy = "Restore its value. Text that starts with =, + or - needs an apostrophe before it."
            raise self.error(f"{column!r} is {self[column]}, a spreadsheet's error.", remedy)
        return self[column]


class ContentIds:
    """Ids that do not depend on the order of rows. Exact repeats are numbered."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def __call__(self, *content: str) -> str:
        name = digest(*content)[:12]
        self._seen[name] += 1
        return name if self._seen[name] == 1 else f"{name}-{self._seen[name]}"


def read_table(path: Path, columns: Sequence[Column], note: Callable[[str], None] = lambda text: None) -> list[Row]:
    """Read a table that has at least `columns`. Blank rows and titles above the header are passed over."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        rows = _read_workbook(path, columns, note)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        rows = _from_records(path, json_records(path), columns)
    elif suffix == ".parquet":
        rows = _from_records(path, parquet_records(path), columns)
    elif suffix in (".xls", ".ods", ".numbers"):
        raise SetupError(f"{path}: {suffix} files cannot be read.", "Save it as XLSX or CSV.")
    else:
        rows = _read_delimited(path, columns)
    table = list(islice(rows, MAX_ROWS + 1))
    check_rows(path, len(table))
    if not table:
        raise NoRows(f"{path} has no rows.", f"Add at least one, with {', '.join(_lacking(columns, []))}.")
    return table


def read_headerless(path: Path, names: Sequence[str]) -> list[Row]:
    """A tab-separated table whose columns are known, with or without a line that names them."""
    return list(_from_grid(path, _split(path, read_text(path), "\t", strict=True), 0, names))


def unique_by(column: str, rows: Iterable[Row]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        if (first := found.setdefault(row.required(column), row)) is not row:
            raise row.error(f"the {column} {row[column]!r} is also in row {first.number}.", "Give each row its own.")
    return found


def column_name(header: str) -> str:
    return re.sub(r"\s+", "_", unicodedata.normalize("NFC", visible(header)).strip().casefold())


def _lacking(columns: Sequence[Column], names: Iterable[str]) -> list[str]:
    present = set(names)
    choices = [(column,) if isinstance(column, str) else column for column in columns]
    return [choice[0] for choice in choices if present.isdisjoint(choice)]


def _missing_columns(path: Path, columns: Sequence[Column], found: Iterable[str]) -> MissingColumns:
    names = [name for name in found if name]
    missing = _lacking(columns, names)
    spare = [name for name in names if name not in columns]
    renames = [f"Rename {near!r} to {column!r}." for column in missing if (near := closest(column, spare))]
    error = MissingColumns(
        f"{path} has no column {' or '.join(map(repr, missing))}. Found: {one_line(', '.join(names)) or 'nothing'}.",
        " ".join(renames) or f"The table needs a header row with: {', '.join(_lacking(columns, []))}.",
    )
    error.found = names
    return error


def _best_header(grid: Iterable[_Numbered], columns: Sequence[Column]) -> tuple[int, list[str]]:
    """The first of the top rows that names the most `columns`, and its number."""
    top = [(number, list(map(column_name, cells))) for number, cells in islice(grid, _HEADER_WITHIN_ROWS)]

    def fit(row: tuple[int, list[str]]) -> tuple[int, int]:
        lacking, filled = len(_lacking(columns, row[1])), sum(map(bool, row[1]))
        return -lacking, min(filled, 2 if lacking else 1)  # So that a message lists the header, and not a title.

    return max(top, key=fit, default=(0, []))


def _reject_repeats(path: Path, number: int, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise SetupError(f"{path}, row {number}: the column {name!r} appears {count} times.", "Keep one of them.")


def _name_at(names: Sequence[str], column: int) -> str:
    return "".join(names[column - 1 : column]) or f"{UNNAMED}_{column}"


def _from_grid(path: Path, grid: Iterable[_Numbered], header_number: int, names: Sequence[str]) -> Iterator[Row]:
    _reject_repeats(path, header_number, names)
    width = max(index for index, name in enumerate(names) if name) + 1
    keys = [_name_at(names, column) for column in range(1, width + 1)]
    for number, raw in grid:
        cells = [cell.strip() for cell in raw]
        repeats_header = len(cells) >= width and all(column_name(cells[i]) == names[i] for i in range(width))
        if number <= header_number or not any(cells) or repeats_header:
            continue
        filled = zip(keys, names, cells, strict=False)
        row = Row(path, number, {key: cell for key, name, cell in filled if name or cell})
        if any(cells[width:]):
            raise row.error(
                "it has more cells than the header has names.",
                "Name the extra column, or put double quotes around text that holds the separator.",
            )
        yield row


def _split(path: Path, text: str, delimiter: str, *, strict: bool) -> Iterator[_Numbered]:
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise SetupError(
            f"{path}, row {number + 1}: its double quotes do not pair up ({error}).",
            'Put the whole cell in double quotes, and write a quote inside it twice: "a ""quoted"" word".',
        ) from None


def _read_delimited(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    text = read_text(path)
    headers = {mark: _best_header(_split(path, text[:65536], mark, strict=False), columns) for mark in _DELIMITERS}
    delimiter = max(headers, key=lambda mark: (-len(_lacking(columns, headers[mark][1])), len(headers[mark][1])))
    number, names = headers[delimiter]
    if _lacking(columns, names):
        raise _missing_columns(path, columns, names)
    if text.count("\n") > MAX_ROWS:  # Counting rows is far quicker than building them.
        filled = (1 for at, cells in _split(path, text, delimiter, strict=True) if at > number and any(cells))
        check_rows(path, sum(islice(filled, MAX_ROWS + 1)))
    return _from_grid(path, _split(path, text, delimiter, strict=True), number, names)


def _read_workbook(path: Path, columns: Sequence[Column], note: Callable[[str], None]) -> Iterator[Row]:
    from safety_asserts.data.workbooks import Workbook  # With the readers of XML and ZIP.

    book = Workbook(path, _HEADER_WITHIN_ROWS)
    wanted = [title for title in book.grids if not column_name(title).startswith(UNSENT)]
    headers = {title: _best_header(book.grids[title].items(), columns) for title in wanted}
    fitting = [title for title, (_, names) in headers.items() if not _lacking(columns, names)]
    if not fitting:
        raise _missing_columns(path, columns, next(iter(headers.values()), (0, []))[1])
    leave_out = f"To leave a sheet out, start its name with '{UNSENT}'."
    if len(fitting) > 1:
        raise SetupError(f"{path} has the table on several sheets: {', '.join(fitting)}.", f"Merge them. {leave_out}")
    number, names = headers.pop(title := fitting[0])
    pictures = {other: book.count_pictures(other) for other in headers}
    for other, header in headers.items():
        if pictures[other] > 1 or _has_more_rows(book.grids[other], header, columns, book.grids[title], names):
            cause = f"{path}: the sheet {other!r} seems to hold rows or pictures of the table, and would not be read."
            raise SetupError(cause, f"Move them into the rows of the sheet {title!r}. {leave_out}")
    if unread := [other for other, grid in book.grids.items() if other != title and (grid or pictures.get(other))]:
        note(f"Only the sheet {title!r} of {path.name} is read, and not: {listed(unread, 50)}.")

    width = max((column for column, name in enumerate(names, 1) if name), default=0)
    unsent = [column for column, name in enumerate(names, 1) if name.startswith(UNSENT)]
    grid, attached, comments = book.content(title, number, width, unsent)
    remarks: dict[int, dict[str, str]] = {}
    for (at, column), text in comments.items():
        remarks.setdefault(at, {})[f"{UNSENT}_comment_on_{_name_at(names, column)}"] = text
    for row in _from_grid(path, grid.items(), number, names):
        own = {_name_at(names, column): items for column, items in sorted(attached.get(row.number, {}).items())}
        is_plain = not own and row.number not in remarks
        yield row if is_plain else replace(row, cells={**row.cells, **remarks.get(row.number, {})}, attached=own)


def _has_more_rows(
    sheet: "Grid", header: tuple[int, list[str]], columns: Sequence[Column], table: "Grid", names: Sequence[str]
) -> bool:
    """Whether another sheet has a part of the table's header above sentences of its own.

    That tells further cases from a sheet that explains the columns, lists their values or counts them."""
    shared = [index for index, name in enumerate(header[1]) if len(_lacking(columns, [name])) < len(columns)]
    below = [cells for number, cells in sheet.items() if number > header[0]]
    if not shared or any(column_name(text) in names for cells in below for text in cells[shared[0] :][:1] if text):
        return False
    known = {text for cells in table.values() for text in cells}
    return any(len(text.split()) > 2 and text not in known for cells in below for text in cells)


def _from_records(path: Path, records: Iterable[tuple[int, object]], columns: Sequence[Column]) -> Iterator[Row]:
    found: dict[str, None] = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise SetupError(f"{path}, row {number}: it is not an object.", 'Write each row as {"column": "value"}.')
        names = [column_name(str(key)) for key in record]
        _reject_repeats(path, number, names)
        if is_too_deep(record):
            raise SetupError(f"{path}, row {number}: it is nested over {MAX_DEPTH} levels deep.", "Flatten it.")
        found.update(dict.fromkeys(names))
        cells = dict(zip(names, map(cell_text, record.values()), strict=True))
        if any(cells.values()):
            values = zip(names, record.values(), strict=True)
            yield Row(path, number, cells, {key: each for key, each in values if isinstance(each, list | dict | bytes)})
    if found and _lacking(columns, found):
        raise _missing_columns(path, columns, found)
