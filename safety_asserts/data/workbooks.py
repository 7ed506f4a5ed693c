"""Reads an XLSX workbook as a person sees it, and refuses by cell whatever cannot be read."""

import io
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.decoding import MAX_ROWS, check_rows, check_unpacked_size, read_bytes
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.text import describe
from safety_asserts.data.cells import UNCOMPUTED, cell_text
from safety_asserts.data.workbook_parts import Cell, Drawing, Package, SheetParts

_ENDS_OF_FILLED_ROWS = (b"</v></c></row>", b"</is></c></row>")
LONGEST_CELL = 32_767

Grid = dict[int, list[str]]
"""The texts of each filled row, by its number."""
Attached = dict[int, dict[int, list[bytes | str]]]
"""Pictures and the addresses of links, by row and then by column."""


class SheetContent(NamedTuple):
    grid: Grid
    attached: Attached
    comments: dict[Cell, str]


class Workbook:
    def __init__(self, path: Path, heading_rows: int) -> None:
        import openpyxl

        self._path, data = path, io.BytesIO(read_bytes(path))
        self.grids: dict[str, Grid] = {}
        # openpyxl warns of the parts that it would drop on saving.
        with self._reading(), warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(data)
            _check_size(path, archive, heading_rows)
            self._package = Package(archive)
            for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some writers understate them, which would drop rows.
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                texts = ((number, list(map(_text, row))) for number, row in rows)
                self.grids[sheet.title] = {number: cells for number, cells in texts if any(cells)}

    def count_pictures(self, title: str) -> int:
        with self._reading():
            return sum(not each.is_shape for each in SheetParts(self._package, title).drawings)

    def content(self, title: str, header: int, width: int, unsent: Collection[int]) -> SheetContent:
        """Complete the rows below `header`. The `unsent` columns may hold objects that cannot be read."""
        with self._reading():
            parts = SheetParts(self._package, title)
            comments = parts.comments()
        grid = {number: cells for number, cells in self.grids[title].items() if number > header}
        for cell in parts.uncomputed | parts.picture_cells:
            if cell[0] > header:
                _put(grid, cell, "" if cell in parts.picture_cells else UNCOMPUTED)
        typed = sorted(number for number, cells in grid.items() if any(cells))
        # What ends above the first row of the table is a part of its title, such as a logo.
        drawings = [each for each in parts.drawings if max(each.cell[0], each.last_row) >= header]
        drawings = sorted((each for each in drawings if each.cell[1] not in unsent), key=lambda each: each.cell)
        heads = _merged_heads(parts.merged, header, typed, [each.cell for each in drawings], width)

        attached: Attached = defaultdict(lambda: defaultdict(list))
        for drawing in drawings:
            if drawing.picture is not None:
                row, column = heads.get(drawing.cell, drawing.cell)
                attached[row][column].append(drawing.picture)
        with_pictures = set(attached)
        for (top, column), (bottom, _), address in parts.links:
            for row in _between(typed, top, bottom):
                attached[row][column].append(address)
                if grid[row][column - 1 : column] == [UNCOMPUTED]:
                    _put(grid, (row, column), address)

        cases, shown = set(typed), set(with_pictures)
        for (row, column), (top, left) in heads.items():
            # A row that merged cells only make taller is no case of its own.
            if column == left and row != top and (row in cases or {row, top} <= with_pictures):
                cases.add(row)
                _put(grid, (row, column), "".join(grid.get(top, [])[left - 1 : left]))
                if shared := attached[top].get(left):
                    attached[row][column] = shared
                    shown.update([row] if any(isinstance(each, bytes) for each in shared) else [])
        self._check_drawings(drawings, heads, sorted(cases), shown, width)
        self._check_lengths(grid, unsent)
        return SheetContent({number: grid[number] for number in sorted(cases)}, attached, comments)

    def _check_drawings(
        self, drawings: Sequence[Drawing], heads: dict[Cell, Cell], cases: Sequence[int], shown: set[int], width: int
    ) -> None:
        """Refuse each object that cannot be sent, or whose case is unclear. The rows `shown` have a picture."""
        problems = Problems()
        for drawing in drawings:
            row, column = heads.get(drawing.cell, drawing.cell)
            where, is_in_a_case = self._where(drawing.cell), bool(_between(cases, row, row))
            if drawing.is_shape and not (is_in_a_case and (column <= width or row in shown)):
                continue  # A remark beside the table.
            if drawing.picture is None:
                problems.add(f"{where}: it has {drawing.what}, which cannot be sent.", drawing.remedy)
            elif not is_in_a_case:
                remedy = "Move its top left corner into the row of its case, or delete it."
                problems.add(f"{where}: it has a picture, but its row has no case.", remedy)
            elif bare := [each for each in _between(cases, row + 1, drawing.last_row) if each not in shown]:
                remedy = "Make it fit its own row. If the rows share it, merge the cells under it."
                problems.add(f"{where}: its picture also covers row {bare[0]}, which has none of its own.", remedy)
        problems.raise_all()

    def _check_lengths(self, grid: Grid, unsent: Collection[int]) -> None:
        for row, cells in grid.items():
            for column, text in enumerate(cells, 1):
                if len(text) == LONGEST_CELL and column not in unsent:
                    cause = f"{self._where((row, column))}: it was cut at {LONGEST_CELL:,} characters, Excel's limit."
                    raise SetupError(cause, "Export the table from its source as JSON Lines or Parquet.")

    def _where(self, cell: Cell) -> str:
        from openpyxl.utils.cell import get_column_letter

        return f"{self._path}, cell {get_column_letter(cell[1])}{cell[0]}"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except SetupError:
            raise
        except Exception as error:  # openpyxl lets through whatever zipfile and its XML parser raise.
            cause = f"{self._path} is not a readable workbook ({describe(error)})."
            raise SetupError(cause, "Save it again as XLSX.") from None


def _text(value: object) -> str:
    return cell_text(value).replace("_x000D_\n", "\n")  # Excel's spelling of a Windows line end.


def _put(grid: Grid, cell: Cell, text: str) -> None:
    cells = grid.setdefault(cell[0], [])
    cells += [""] * (cell[1] - len(cells))
    cells[cell[1] - 1] = text


def _between(rows: Sequence[int], first: int, last: int) -> Sequence[int]:
    return rows[bisect_left(rows, first) : bisect_right(rows, last)]


def _merged_heads(
    merged: Sequence[tuple[Cell, Cell]], header: int, typed: Sequence[int], drawn: Sequence[Cell], width: int
) -> dict[Cell, Cell]:
    """Map each merged cell of the rows in use to the top left cell of its range, which holds the value."""
    rows = sorted({*typed, *(row for row, _ in drawn)})
    width = max([width, *(column for _, column in drawn)])
    return {
        (row, column): (top, left)
        for (top, left), (bottom, right) in merged
        if top > header
        for row in _between(rows, top, bottom)
        for column in range(left, min(right, width) + 1)
    }


def _check_size(path: Path, archive: zipfile.ZipFile, heading_rows: int) -> None:
    """Measure the raw XML, since parsing a million rows takes most of a minute."""
    check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
    for member in archive.infolist():
        if member.filename.startswith("xl/worksheets/") and member.file_size > MAX_ROWS:
            check_rows(path, sum(map(archive.read(member).count, _ENDS_OF_FILLED_ROWS)) - heading_rows)
