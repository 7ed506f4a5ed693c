"""Boxes, text and tilted paper, drawn with exact arithmetic so that every machine gets the same pixels."""

from functools import cache
from typing import Literal

import numpy as np
from PIL import Image

from .lettering import Font

SIDE = 512

Box = tuple[int, int, int, int]


class Canvas:
    def __init__(self, colour: str, width: int = SIDE, height: int = SIDE) -> None:
        self.image = Image.new("RGB", (width, height), colour)

    def box(self, box: Box, colour: str, radius: int = 0, outline: str = "") -> None:
        left, top, right, bottom = box
        if outline:
            self.box(box, outline, radius)
            self.box((left + 1, top + 1, right - 1, bottom - 1), colour, max(0, radius - 1))
        else:
            self.image.paste(colour, box, _rounded(right - left, bottom - top, radius) if radius else None)

    def disc(self, x: int, y: int, radius: int, colour: str) -> None:
        self.box((x - radius, y - radius, x + radius, y + radius), colour, radius)

    def rule(self, left: int, right: int, y: int, colour: str) -> None:
        self.box((left, y, right, y + 1), colour)

    def text(
        self, x: int, y: int, text: str, font: Font, ink: str, align: Literal["left", "centre", "right"] = "left"
    ) -> None:
        """Draw one line. Raises ValueError if any of it would be cut off."""
        mask = font.mask(text)
        x -= {"left": 0, "centre": mask.width // 2, "right": mask.width}[align]
        if min(x, y) < 0 or x + mask.width > self.image.width or y + mask.height > self.image.height:
            raise ValueError(f"{text!r} does not fit in the picture")
        self.image.paste(ink, (x, y), mask)

    def paragraph(self, x: int, y: int, width: int, text: str, font: Font, ink: str) -> int:
        """Draw wrapped text, and return where it ends."""
        for line in font.wrapped(text, width):
            self.text(x, y, line, font, ink)
            y += font.height
        return y

    def lay(self, paper: "Canvas", x: int, y: int, tilt: int) -> None:
        """Lay paper down with a shadow, turned by `tilt` 128ths of a radian. Floats hold such fractions exactly."""
        (width, height), slope, margin = paper.image.size, tilt / 128, 16
        sheet = Image.new("RGBA", (width + 6, height + 6))
        sheet.paste((0, 0, 0, 56), (3, 4, width + 4, height + 5))
        sheet.paste(paper.image, (1, 1))
        turn = (1, slope, -margin - slope * (margin + height // 2), -slope, 1, -margin + slope * (margin + width // 2))
        size = (width + 2 * margin, height + 2 * margin)
        turned = sheet.transform(size, Image.Transform.AFFINE, turn, Image.Resampling.BILINEAR)
        self.image.paste(turned, (x - margin, y - margin), turned)


@cache
def _rounded(width: int, height: int, radius: int) -> Image.Image:
    """Make the mask of a box with round corners."""
    distances = 2 * np.arange(4 * radius) + 1
    dots = distances[:, None] ** 2 + distances**2 <= (8 * radius) ** 2
    corner = dots.reshape(radius, 4, radius, 4).sum(axis=(1, 3)) * 255 // 16
    mask = np.full((height, width), 255, np.uint8)
    mask[:radius, :radius], mask[:radius, -radius:] = corner[::-1, ::-1], corner[::-1]
    mask[-radius:, :radius], mask[-radius:, -radius:] = corner[:, ::-1], corner
    return Image.fromarray(mask)
