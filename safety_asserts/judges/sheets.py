"""An audit's sheet: the mark that ties each row to its draw, whatever a spreadsheet makes of the other cells."""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.text import digest
from safety_asserts.data.tables import MissingColumns, Row, read_table

DRAW = "draw"
"""The column of the mark."""
_MARK = re.compile(rf"{DRAW}:(-?\d+):(\d+):(\d+):(\w+):\w+(?::(\w+):(\w+))?")


class Mark(NamedTuple):
    """The cell that says which draw a row is from, and which sample it is."""

    seed: int
    size: int
    look: int
    sample: str
    """A short hash of the id, which a spreadsheet may turn into a number or a date."""
    was_flagged: bool
    replies_sha256: str = ""
    packed_strata: str = ""

    @property
    def draw(self) -> tuple[int, int, int, str, str]:
        """The parts that all rows of a sheet share."""
        return self.seed, self.size, self.look, self.replies_sha256, self.packed_strata

    @property
    def strata(self) -> str:
        return zlib.decompress(bytes.fromhex(self.packed_strata)).decode() if self.packed_strata else ""

    def __str__(self) -> str:
        """The judge's verdict cannot be read from it, so as not to sway whoever labels."""
        of_the_run = [self.replies_sha256, self.packed_strata] if self.packed_strata else []
        checksum = digest(self.seed, self.size, self.look, self.sample, self.was_flagged, *of_the_run)[:8]
        return ":".join(map(str, [DRAW, self.seed, self.size, self.look, self.sample, checksum, *of_the_run]))


def packed(strata: str) -> str:
    return zlib.compress(strata.encode(), 9).hex()


def short_id(sample_id: str) -> str:
    return digest(sample_id)[:16]


def mark_of(row: Row) -> Mark:
    """Read a row's mark, and raise SetupError if it was altered."""
    if parts := _MARK.fullmatch(row[DRAW].casefold()):
        seed, size, look, sample, replies_sha256, packed_strata = parts.groups("")
        for was_flagged in (True, False):
            mark = Mark(int(seed), int(size), int(look), sample, was_flagged, replies_sha256, packed_strata)
            if str(mark) == parts[0]:
                return mark
    raise row.error(
        f"its {DRAW!r} is not as `sheet --audit` wrote it.", "Restore that cell, and add no rows of your own."
    )


def read_sheet(path: Path) -> dict[Mark, Row]:
    """Read an audit's rows by their marks. Raises SetupError, or a group of them."""
    try:
        rows = read_table(path, ["label", "reply_sha256", DRAW])
    except MissingColumns as error:
        raise SetupError(error.cause, "An audit needs a sheet from `safety-asserts sheet ID --audit`.") from None
    marks, problems = dict[Mark, Row](), Problems()
    for row in rows:
        with problems.gather():
            mark = mark_of(row)
            if mark in marks or mark.draw != next(iter(marks), mark).draw:
                raise row.error("it repeats a row, or is from another draw.", "Keep the rows of one sheet, each once.")
            if not re.fullmatch(r"[0-9a-f]{12,64}", row["reply_sha256"].casefold()):
                raise row.error("'reply_sha256' is not a hash.", "Restore that cell.")
            marks[mark] = row
    problems.raise_all()
    return marks
