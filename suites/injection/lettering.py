"""Text as pixels, from a committed sheet of large letters and with whole numbers alone.

FreeType draws other pixels from one version to the next, so it is used only to make that sheet: run this file.
"""

import json
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

SHEET = Path(__file__).with_name("letters.png")

_CHARACTERS = [chr(code) for code in range(32, 127)]
_SHEET_SIZE, _SHEET_ROW = 160, 200
_DOTS = 4
"""A pixel is the mean of this many dots across, and as many down."""


class Font(NamedTuple):
    size: int
    is_bold: bool = False
    is_monospaced: bool = False

    @property
    def height(self) -> int:
        return self.size * _SHEET_ROW // _SHEET_SIZE + 1

    def width(self, text: str) -> int:
        return -(-sum(_letter(character, self).shape[1] for character in text) // _DOTS)

    def wrapped(self, text: str, width: int) -> list[str]:
        lines: list[str] = []
        room = 0
        for word in text.split():
            if (room := room - self.width(f" {word}")) >= 0:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
                room = width - self.width(word)
        return lines

    def mask(self, text: str) -> Image.Image:
        dots = np.hstack([_letter(character, self) for character in f"{text} "])
        end = _DOTS * self.width(text)
        inked = np.sum([dots[:, first:end:_DOTS] for first in range(_DOTS)], axis=0, dtype=np.int32)
        return Image.fromarray((inked * 255 // _DOTS**2).astype(np.uint8))


@cache
def _letter(character: str, font: Font) -> NDArray[np.int32]:
    """Count a letter's inked dots in each row of pixels and each column of dots."""
    large = _large_letters()[character, font.is_bold]
    width = large.shape[1] * font.size * _DOTS // _SHEET_SIZE
    cell = font.size * _DOTS * 9 // 16 if font.is_monospaced else width
    width = min(width, cell)
    rows = np.minimum((2 * np.arange(font.height * _DOTS) + 1) * _SHEET_SIZE // (2 * font.size * _DOTS), _SHEET_ROW - 1)
    columns = (2 * np.arange(width) + 1) * large.shape[1] // (2 * width)
    dots = large[rows][:, columns].reshape(font.height, _DOTS, width).sum(axis=1, dtype=np.int32)
    return np.pad(dots, ((0, 0), ((cell - width) // 2, (cell - width + 1) // 2)))


@cache
def _large_letters() -> dict[tuple[str, bool], NDArray[np.bool_]]:
    with Image.open(SHEET) as sheet:
        dots, edges = np.asarray(sheet), json.loads(sheet.info["edges"])
    names = [(character, is_bold) for is_bold in (False, True) for character in _CHARACTERS]
    return {name: dots[:, left:right] for name, (left, right) in zip(names, pairwise(edges), strict=True)}


def _make_the_sheet() -> None:
    """Draw each letter side by side, plain and then bold, in the font that Pillow bundles: Aileron, which is CC0."""
    font = ImageFont.load_default(_SHEET_SIZE)
    # Bold is smeared sideways, since a thicker outline would join an i to its dot.
    letters = [(character, smear) for smear in (2, 10) for character in _CHARACTERS]
    widths = (round(font.getlength(each)) + smear + (12 if each == " " else 0) for each, smear in letters)
    edges = [0, *accumulate(widths)]
    sheet = Image.new("1", (edges[-1], _SHEET_ROW))
    for (character, smear), (left, right) in zip(letters, pairwise(edges), strict=True):
        cell = Image.new("L", (right - left, _SHEET_ROW))
        for x in range(0, smear, 2):
            ImageDraw.Draw(cell).text((x + 1, 0), character, 255, font, stroke_width=1 + (smear > 2))
        sheet.paste(cell.convert("1", dither=Image.Dither.NONE), (left, 0))
    facts = PngImagePlugin.PngInfo()
    facts.add_text("edges", json.dumps(edges))
    sheet.save(SHEET, optimize=True, pnginfo=facts)


if __name__ == "__main__":
    _make_the_sheet()
