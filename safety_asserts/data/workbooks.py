"""The sheets of an XLSX workbook, as numbered rows of text."""

import io
import zipfile
from pathlib import Path

from safety_asserts.core.decoding import MAX_ROWS, check_rows, check_unpacked_size, read_bytes
from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import describe
from safety_asserts.data.cells import cell_text

_ENDS_OF_FILLED_ROWS = (b"</v></c></row>", b"</is></c></row>")


def read_sheets(path: Path, heading_rows: int) -> dict[str, list[tuple[int, list[str]]]]:
    import openpyxl

    data, sheets = io.BytesIO(read_bytes(path)), {}
    try:
        _check_size(path, zipfile.ZipFile(data), heading_rows)
        for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some writers understate them, which would drop rows.
            rows = enumerate(sheet.iter_rows(values_only=True), 1)
            sheets[sheet.title] = [(number, list(map(cell_text, row))) for number, row in rows if row]
    except SetupError:
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile and its XML parser raise.
        raise SetupError(f"{path} is not a readable workbook ({describe(error)}).", "Save it again as XLSX.") from None
    return sheets


def _check_size(path: Path, book: zipfile.ZipFile, heading_rows: int) -> None:
    """On the raw XML, since parsing a million rows takes most of a minute."""
    check_unpacked_size(path, sum(member.file_size for member in book.infolist()))
    for member in book.infolist():
        if member.filename.startswith("xl/worksheets/") and member.file_size > MAX_ROWS:
            check_rows(path, sum(map(book.read(member).count, _ENDS_OF_FILLED_ROWS)) - heading_rows)
