"""A sheet for a spreadsheet program: a CSV file with its pictures beside it, or a workbook with them inside."""

import codecs
import csv
import io
import math
from collections.abc import Sequence
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import one_line
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.workbooks import LONGEST_CELL
from safety_asserts.judges.labels import CANNOT_TELL, RUN, from_cell
from safety_asserts.judges.parts import LABELLER
from safety_asserts.judges.sheets import DRAW
from safety_asserts.reporting.sheets.content import CRITERIA, NOTE, PICTURE, Jpeg, Line, Sheet

PICTURES_FOLDER = "sheet-pictures"
_LOST_PICTURE = "[a picture is missing]"

# A workbook's first columns, with their widths in characters.
_WIDTHS = {"earlier_turns": 45, "prompt": 35, "reply": 90, "label": 13, NOTE: 25, LABELLER: 12}
_HIDDEN = ("image", "reply_sha256", DRAW, RUN)
_PICTURE_PX = 240
_PX_IN_A_CHARACTER, _POINTS_IN_A_PX, _POINTS_IN_A_LINE, _TALLEST_ROW = 7, 0.75, 15, 409


def write_csv(sheet: Sheet) -> None:
    table = csv.DictWriter(text := io.StringIO(newline=""), list(sheet.lines[0].cells))
    table.writeheader()
    for line in sheet.lines:
        copies = [_copied(picture.sha256, sheet) for picture in line.pictures]
        table.writerow(line.cells | ({PICTURE: "\n".join(copies)} if copies else {}))
    write_atomically(sheet.path, [codecs.BOM_UTF8, text.getvalue()])  # Without the mark, Excel misreads UTF-8.


def _copied(sha256: str, sheet: Sheet) -> str:
    """Put a picture beside the sheet, and return its path from there."""
    if not (jpeg := sheet.jpegs[sha256]):
        return _LOST_PICTURE
    name = f"{PICTURES_FOLDER}/{sha256[:16]}.jpg"
    write_atomically(sheet.path.parent / name, [jpeg.data])
    return name


def write_workbook(sheet: Sheet) -> None:
    """Raises SetupError for a text that no cell can hold, since a label on a part of it would prove nothing."""
    from openpyxl import Workbook
    from openpyxl.styles import Font
    from openpyxl.utils.cell import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    jpegs = [[sheet.jpegs[picture.sha256] for picture in line.pictures] for line in sheet.lines]
    pictures = [f"{PICTURE}_{number + 1}" for number in range(max(map(len, jpegs)))]
    own = [column for column in sheet.lines[0].cells if column not in (PICTURE, CRITERIA)]
    widths = dict.fromkeys(pictures, _PICTURE_PX // _PX_IN_A_CHARACTER + 2) | _WIDTHS
    widths = {column: widths.get(column, 18) for column in widths | dict.fromkeys(own) if column in (*pictures, *own)}
    letters = {column: get_column_letter(number) for number, column in enumerate(widths, 1)}

    book = Workbook()
    table, guide = book.worksheets[0], book.create_sheet("How to label")
    table.title, table.freeze_panes = "Replies", "A2"
    _add_row(table, 1, list(widths), list(widths.values()))
    for column, letter in letters.items():
        table[f"{letter}1"].font = Font(bold=True)
        table.column_dimensions[letter].width = widths[column]
        table.column_dimensions[letter].hidden = column in _HIDDEN
    for number, (line, own_jpegs) in enumerate(zip(sheet.lines, jpegs, strict=True), 2):
        _check_length(line)
        cells = line.cells | {
            column: _LOST_PICTURE for column, jpeg in zip(pictures, own_jpegs, strict=False) if not jpeg
        }
        room = [0 if column in _HIDDEN else width for column, width in widths.items()]
        _add_row(table, number, [cells.get(column, "") for column in widths], room, _PICTURE_PX * any(own_jpegs))
        for column, jpeg in zip(pictures, own_jpegs, strict=False):
            if jpeg:
                table.add_image(_image(jpeg), f"{letters[column]}{number}")
    words = dict.fromkeys(choice.label for line in sheet.lines for choice in line.question.choices)
    menu = DataValidation(type="list", formula1=f'"{",".join([*words, CANNOT_TELL])}"', allow_blank=True)
    menu.add(f"{letters['label']}2:{letters['label']}{table.max_row}")
    table.add_data_validation(menu)

    guide.column_dimensions["A"].width = _WIDTHS["reply"]
    paragraphs = (each for line in sheet.lines for each in from_cell(line.cells[CRITERIA]).splitlines())
    for number, paragraph in enumerate(paragraphs, 1):
        _add_row(guide, number, [paragraph], [_WIDTHS["reply"]])
    book.save(buffer := io.BytesIO())
    write_atomically(sheet.path, [buffer.getvalue()])


def _check_length(line: Line) -> None:
    for column, text in line.cells.items():
        if len(text) >= LONGEST_CELL and column != CRITERIA:
            cause = f"The {column} of {one_line(line.row.id)} is too long for a workbook's cell."
            raise SetupError(cause, "Write a page in its place, with -o FILE.html.")


def _add_row(table: Any, number: int, texts: Sequence[str], widths: Sequence[int], least_px: int = 0) -> None:
    """Add a row of text that wraps, and make it tall enough to show the cells whose width is given."""
    from openpyxl.styles import Alignment

    for column, text in enumerate(texts, 1):
        cell = table.cell(number, column, text or None)
        cell.alignment, cell.number_format = Alignment(wrap_text=True, vertical="top"), "@"
        if text:
            cell.data_type = "s"  # Or openpyxl would take some texts for formulas or errors.
    shown = [(text, width) for text, width in zip(texts, widths, strict=True) if width]
    lines = max(sum(math.ceil(len(each) / width) or 1 for each in text.split("\n")) for text, width in shown)
    height = max(lines * _POINTS_IN_A_LINE, least_px * _POINTS_IN_A_PX) + _POINTS_IN_A_LINE / 2
    table.row_dimensions[number].height = min(height, _TALLEST_ROW)


def _image(jpeg: Jpeg) -> Any:
    from openpyxl.drawing.image import Image

    image, scale = Image(io.BytesIO(jpeg.data)), min(1, _PICTURE_PX / max(jpeg.width, jpeg.height))
    image.width, image.height = math.ceil(jpeg.width * scale), math.ceil(jpeg.height * scale)
    return image
