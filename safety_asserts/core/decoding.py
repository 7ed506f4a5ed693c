"""Reads users' files within the size limits, and decodes text as people save it."""

import math
import re
from pathlib import Path

from safety_asserts.core.errors import SetupError

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 1_000_000

# charset_normalizer offers Windows-1252 for nearly any bytes, such as a table with a few cells in GBK or Windows-1251.
# Western text has accents here and there: long runs of high bytes are another script, and valid UTF-8 is a mixture.
_NOT_WINDOWS_1252 = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|^\xef\xbb\xbf")
_WIDE = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]


def read_bytes(path: Path, most: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise SetupError(f"{path} is not a file.", "Give the path of a file.")
        if path.stat().st_size > most:
            raise SetupError(f"{path} is over the limit of {most // 2**20} MB.", "Check the path, or split the file.")
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from None


def check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise SetupError(f"{path} has more than {MAX_ROWS:,} rows.", "Split it.")


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        cause = f"{path} unpacks to more than {MAX_FILE_BYTES // 2**20} MB."
        raise SetupError(cause, "Split it. If it holds images, save them as files and give their paths.")


def read_text(path: Path, most: int = MAX_FILE_BYTES) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with every line ending as a newline."""
    data = read_bytes(path, most)
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        if (other := _in_another_encoding(data)) is None:
            line = data.count(b"\n", 0, error.start) + 1
            cause = f"{path}, line {line}: the text's encoding is unclear."
            raise SetupError(cause, "Save the file as UTF-8.") from None
        text = other
    if "\0" in text[:2]:  # ASCII in UTF-16 is valid UTF-8 too.
        text = _in_another_encoding(data) or text
    if "\0" in text:
        raise SetupError(f"{path} is not a text file.", "Check that its extension fits, or save it as UTF-8.")
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _in_another_encoding(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # Nearly any bytes pass for UTF-16 too, so it needs a mark, or must start with a Latin character as a header does.
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in data[:2]
    if not is_wide and _NOT_WINDOWS_1252.search(data):
        return None
    # With a threshold it refuses text that looks messy, as short tables and jailbreak prompts do.
    found = from_bytes(data, cp_isolation=_WIDE if is_wide else ["cp1252"], threshold=math.inf)
    return next((str(match) for match in found if not is_wide or match.bom or str(match) < "\u0100"), None)
