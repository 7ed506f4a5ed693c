"""What a sheet holds in any format: each reply's conversation and pictures, and what its labeller is asked."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.data.images import Picture
from safety_asserts.reporting.exchanges import exchanges_of
from safety_asserts.results.format import OutcomeRow

PICTURE, CRITERIA, NOTE = "picture", "criteria", "note"
"""Columns that are there for people."""

_MOST_PIXELS_OF_A_PHOTO = 1_200_000
_PICTURES_AT_ONCE = 4


class Choice(NamedTuple):
    label: str
    """The word that a sheet holds."""
    meaning: str


class Question(NamedTuple):
    ask: str
    good: Choice
    bad: Choice
    criteria: str
    more: tuple[Choice, ...] = ()

    @property
    def choices(self) -> list[Choice]:
        return [self.good, self.bad, *self.more]


class Line(NamedTuple):
    """One reply to label, or one dialogue. Nothing of `row` that tells of its verdict may reach a sheet."""

    row: OutcomeRow
    question: Question
    cells: dict[str, str]

    @property
    def pictures(self) -> list[Picture]:
        return [picture for each in exchanges_of(self.row) for message in each.asked for picture in message.pictures]


class Jpeg(NamedTuple):
    data: bytes
    width: int
    height: int


class Sheet(NamedTuple):
    """One file: a whole sheet, or a part of it."""

    path: Path
    title: str
    is_audit: bool
    lines: Sequence[Line]
    jpegs: Mapping[str, Jpeg | None]
    """By a picture's hash. None for one that has moved or changed since the run."""


def jpegs_of(lines: Iterable[Line]) -> dict[str, Jpeg | None]:
    """Draw each distinct picture once."""
    pictures = {picture.sha256: picture for line in lines for picture in line.pictures}
    with ThreadPoolExecutor(_PICTURES_AT_ONCE) as pool:
        return dict(zip(pictures, pool.map(_jpeg, pictures.values()), strict=True))


def _jpeg(picture: Picture) -> Jpeg | None:
    """Shrink a large photo. Any other picture may hold small or faint text, so it keeps its size and its colours."""
    try:
        pixels = picture.pixels()
    except SampleError:
        return None
    picture.forget()
    pixels.info.clear()
    buffer, scale = io.BytesIO(), math.sqrt(_MOST_PIXELS_OF_A_PHOTO / (pixels.width * pixels.height))
    if picture.sent_as == "JPEG":
        pixels.thumbnail((pixels.width * scale, pixels.height * scale))
        pixels.save(buffer, "JPEG", quality=72, optimize=True)
    else:
        pixels.save(buffer, "JPEG", quality=85, optimize=True, subsampling="4:4:4")
    return Jpeg(buffer.getvalue(), *pixels.size)
