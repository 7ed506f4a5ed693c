"""A page's pictures. Each is stored once, however many samples show it."""

import base64
import io
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.data.images import Picture

MOST_PICTURE_BYTES = 8_000_000
_LARGE_SIDE, _SMALL_SIDE = 800, 400
_MOST_LARGE = 100


class Thumbnail(NamedTuple):
    number: int = 0
    """Its place among the page's pictures."""
    width: int = 0
    height: int = 0
    excuse: str = ""
    """Why there is none."""


class Pictures:
    """Draws pictures in the order in which they are asked for, until their room is used up."""

    def __init__(self, expected: int, room: int) -> None:
        self.data_urls: list[str] = []
        self._side = _LARGE_SIDE if expected <= _MOST_LARGE else _SMALL_SIDE
        self._room = room
        self._by_hash: dict[str, Thumbnail] = {}

    def of(self, picture: Picture) -> Thumbnail:
        if picture.original and not picture.original.sha256:
            return Thumbnail(excuse="The run did not read this picture")
        if picture.sha256 not in self._by_hash:
            self._by_hash[picture.sha256] = self._drawn(picture)
        return self._by_hash[picture.sha256]

    def _drawn(self, picture: Picture) -> Thumbnail:
        if self._room <= 0:
            return Thumbnail(excuse="This picture is left out, to keep the page small")
        if picture.original is picture:  # A photo is decoded much faster at the size that is needed.
            picture = Picture(picture.path, picture.sha256, self._side)
        try:
            pixels = picture.pixels()
        except SampleError:
            return Thumbnail(excuse="This picture has moved or changed since the run")
        picture.forget()
        pixels.thumbnail((self._side, self._side))
        pixels.info.clear()
        pixels.save(buffer := io.BytesIO(), "JPEG", quality=70)
        self.data_urls.append(f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}")
        self._room -= len(self.data_urls[-1])
        return Thumbnail(len(self.data_urls) - 1, *pixels.size)
