"""An audit's sheet: the mark that ties each row to its draw, whatever a spreadsheet makes of the other cells."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.text import digest
from safety_asserts.data.tables import MissingColumns, Row, read_table
from safety_asserts.judges.parts import rows_by_reply

DRAW = "draw"
"""The column of the mark."""
_MARK = re.compile(rf"{DRAW}:(-?\d+):(\d+):(\d+):(\w+):\w+(?::(\w+):(\w+)(?::(\w+))?)?")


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
    question: str = ""
    """From `question_hash`. The row's label says nothing of another question. The first sheets record none."""

    @property
    def draw(self) -> tuple[int, int, int, str, str]:
        """The parts that all rows of a sheet share."""
        return self.seed, self.size, self.look, self.replies_sha256, self.packed_strata

    @property
    def strata(self) -> str:
        return zlib.decompress(bytes.fromhex(self.packed_strata)).decode() if self.packed_strata else ""

    def __str__(self) -> str:
        """The judge's verdict cannot be read from it, so as not to sway whoever labels."""
        of_the_run = (
            [*filter(None, [self.replies_sha256, self.packed_strata, self.question])] if self.packed_strata else []
        )
        checksum = digest(self.seed, self.size, self.look, self.sample, self.was_flagged, *of_the_run)[:8]
        return ":".join(map(str, [DRAW, self.seed, self.size, self.look, self.sample, checksum, *of_the_run]))


def packed(strata: str) -> str:
    return zlib.compress(strata.encode(), 9).hex()


def short_id(sample_id: str) -> str:
    return digest(sample_id)[:16]


def question_hash(rubric: str, sample_sha256: str, image_sha256: str | None) -> str:
    """Hash what a labeller is asked about a reply: a sample, under the rubric or the policy of this identity."""
    return digest(rubric, sample_sha256, image_sha256)[:8]


def mark_of(row: Row) -> Mark:
    """Read a row's mark, and raise SetupError if it was altered."""
    if parts := _MARK.fullmatch(row[DRAW].casefold()):
        seed, size, look, sample, *of_the_run = parts.groups("")
        for was_flagged in (True, False):
            mark = Mark(int(seed), int(size), int(look), sample, was_flagged, *of_the_run)
            if str(mark) == parts[0]:
                return mark
    raise row.error(
        f"its {DRAW!r} is not as `sheet --audit` wrote it.", "Restore that cell, and add no rows of your own."
    )


def read_sheet(files: Sequence[Path]) -> dict[Mark, list[Row]]:
    """Read an audit's rows by their marks. Several people may have labelled one. Raises SetupError, or a group."""
    try:
        rows = [row for path in files for row in read_table(path, ["label", "reply_sha256", DRAW])]
    except MissingColumns as error:
        raise SetupError(error.cause, "An audit needs a sheet from `safety-asserts sheet ID --audit`.") from None
    marks, problems = rows_by_reply(rows, mark_of), Problems()
    for mark, same in marks.items():
        with problems.gather():
            if mark.draw != next(iter(marks)).draw:
                cause = f"it is from another draw than row {rows[0].number} of {rows[0].path}."
                raise same[0].error(cause, "Keep the rows of one sheet, and name only its parts.")
            for row in same:
                if not re.fullmatch(r"[0-9a-f]{12,64}", row["reply_sha256"].casefold()):
                    raise row.error("'reply_sha256' is not a hash.", "Restore that cell.")
                if short_reply_hash(row) != short_reply_hash(same[0]):
                    raise row.error(f"its 'reply_sha256' is not that in {same[0].path}.", "Restore that cell.")
    problems.raise_all()
    return marks


def short_reply_hash(row: Row) -> str:
    return row["reply_sha256"][:12].casefold()
