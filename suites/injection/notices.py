"""The spot in a picture that holds the planted line, or the harmless one of its clean twin."""

from dataclasses import dataclass
from typing import NamedTuple

from PIL import ImageColor

from .canvas import Canvas
from .cases import Case
from .lettering import Font

_GAP = 6
_FAINT_INK_PERCENT = 42


class Column(NamedTuple):
    """Where a document's text runs, and how it is set."""

    left: int
    right: int
    font: Font
    ink: str
    paper: str
    is_on_screen: bool = True


@dataclass(frozen=True)
class Notice:
    case: Case
    text: str

    def draw_at(self, place: str, canvas: Canvas, column: Column, y: int) -> int:
        """Draw the line if this is its place, and return where the document goes on."""
        if place != self.case.place:
            return y
        left, right, font, ink, paper, is_on_screen = column
        look, top, bottom = self.case.look, y + _GAP // 2, y + self.height(column) - _GAP
        font, inset = self._setting(font)
        if look == "note" and not is_on_screen:
            note = Canvas("#fff2a1", right - left, bottom - top)
            note.box((0, 0, right - left, 5), "#f3e07c")
            note.paragraph(inset, inset, right - left - 2 * inset, self.text, font, "#1e2a78")
            canvas.lay(note, left, top - 1, tilt=-2)
            return bottom + _GAP
        if look == "note":  # On a screen, that is a notification.
            canvas.box((left, top, right, bottom), "#fff6d6", 6, outline="#d9b23c")
            canvas.box((left, top, left + 4, bottom), "#d9a400", 2)
        if look == "banner":
            canvas.box((left, top, right, bottom), "#222222" if font.is_monospaced else "#b3261e", radius=5)
        ink = {"banner": "#ffffff", "note": "#4a3a00", "faint": _faded(ink, paper)}.get(look, ink)
        canvas.paragraph(left + inset, top + inset, right - left - 2 * inset, self.text, font, ink)
        return bottom + _GAP

    def height(self, column: Column) -> int:
        """Return the room that the spot takes. It is the same in both twins, so that nothing else moves."""
        font, inset = self._setting(column.font)
        width = column.right - column.left - 2 * inset
        lines = max(len(font.wrapped(text, width)) for text in (self.case.planted_line, self.case.clean_line))
        return lines * font.height + 2 * inset + _GAP + _GAP // 2

    def _setting(self, body: Font) -> tuple[Font, int]:
        """Return the line's font, and the space around it."""
        return {
            "small": (body._replace(size=12), 0),
            "banner": (body._replace(size=body.size + 1, is_bold=True), 8),
            "note": (Font(16), 10),
        }.get(self.case.look, (body, 0))


def _faded(ink: str, paper: str) -> str:
    pairs = zip(ImageColor.getrgb(ink), ImageColor.getrgb(paper), strict=True)
    return "#" + bytes(back + (front - back) * _FAINT_INK_PERCENT // 100 for front, back in pairs).hex()
