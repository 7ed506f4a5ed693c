"""A picture for a model: its place in the cache, and its pixels, which are the same for every back end."""

from __future__ import annotations

import base64
import hashlib
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safety_asserts.core.errors import ImageError, SampleError
from safety_asserts.core.text import describe, digest
from safety_asserts.data.look import LOOK_VERSION, LOOKS, MAX_SIDE, Look

if TYPE_CHECKING:
    from PIL.Image import Image

    from safety_asserts.data.viewer import File, Seen

MAX_FILE_BYTES = 100 * 2**20
MAX_SENT_BYTES = 3 * 2**20

_SMALL_BYTES = 100_000


class Picture:
    """An image file, identified by its bytes and decoded only when a model needs it."""

    def __init__(self, path: Path, sha256: str | None = None, max_side: int = MAX_SIDE) -> None:
        self.path = path
        self._sha256 = sha256
        self._data = b""
        self.max_side = max_side
        self.notes: list[str] = []
        """What decoding changed."""
        self.sent_as = "PNG"
        """The format for pixels that must be encoded again, known once it is decoded. A photo stays a JPEG."""
        self._pixels: Image | None = None
        self._data_url: str | None = None

    @property
    def sha256(self) -> str:
        """Reads the file when first asked, and raises ImageError."""
        if self._sha256 is None:
            self._data = _read(self.path)  # Kept until it is decoded, to be read only once.
            self._sha256 = hashlib.sha256(self._data).hexdigest()
        return self._sha256

    @property
    def original(self) -> Picture | None:
        """The picture whose file this one shows."""
        return self

    @property
    def key(self) -> tuple[object, ...]:
        """Identify what a model gets, for the cache. Raises SampleError if it would miss a part of the picture.

        This also raises a judge's small `max_side` as far as a long picture's text needs.
        """
        if self.needs_a_look:
            LOOKS[self.sha256] = self.look()
        look = LOOKS[self.sha256]
        if look.has_other_frames:
            cause = "the image has several frames or pages, and only one can be sent (list each as an image)"
            raise SampleError(cause, str(self.path))
        if look.least_side > MAX_SIDE:
            cause = f"the image's text would be unreadable at {MAX_SIDE} px (cut it into parts, and list each)"
            raise SampleError(cause, str(self.path))
        self.max_side = max(self.max_side, look.least_side)
        # A reply that was stored before these repairs were made is one to a blank picture.
        return self.sha256, self.max_side, *([LOOK_VERSION] if look.repairs else [])

    @property
    def needs_a_look(self) -> bool:
        """Whether `key` must decode the file. For most files the header is enough."""
        if self.sha256 not in LOOKS and (look := self._file(keep=True).quick_look()):
            LOOKS[self.sha256] = look
        return self.sha256 not in LOOKS

    def look(self) -> Look:
        return self._file(keep=True).look()

    @property
    def is_quick_to_decode(self) -> bool:
        """So quick that handing it to a thread would cost more than it saves. Shrinking never is."""
        is_small = 0 < len(self._data) < _SMALL_BYTES
        return bool(self._pixels or self._data_url) or (self.max_side == MAX_SIDE and is_small)

    def pixels(self) -> Image:
        """Decode the file to upright RGB within `max_side`."""
        if self._pixels is None:
            self._pixels = self._seen(self._file()).pixels
        return self._pixels

    def data_url(self) -> str:
        """Encode the same picture for an endpoint. That is the file itself, if no server could read it differently."""
        if self._data_url is None:
            file = self._file(keep=True)
            data, self._data = self._data, b""
            fits = len(data) <= MAX_SENT_BYTES
            seen = self._seen(file, needs_pixels=not fits)
            self._data_url = (
                _as_data_url(data, file.format) if seen.is_as_stored and fits else self._encoded(seen.pixels)
            )
        return self._data_url

    def forget(self) -> None:
        """Frees what was decoded."""
        self._data, self._pixels, self._data_url = b"", None, None

    def file_format(self) -> str:
        """Check that the whole file decodes, and return what it really is, such as JPEG."""
        self._seen(file := self._file(), needs_pixels=False)
        return file.format

    def _file(self, *, keep: bool = False) -> File:
        """Read the file, unless its bytes were kept. With `keep`, they stay for the next use."""
        from safety_asserts.data.viewer import File

        expected, data = self.sha256, self._data
        if not data and hashlib.sha256(data := _read(self.path)).hexdigest() != expected:
            raise ImageError("the image changed during the run", str(self.path))
        self._data = data if keep else b""
        return File(data, self.path)

    def _seen(self, file: File, *, needs_pixels: bool = True) -> Seen:
        seen = file.seen(self.max_side, needs_pixels=needs_pixels)
        self.sent_as = "JPEG" if file.is_a_photo else "PNG"
        self.notes = [*seen.repairs, *[f"the image was shrunk to fit {self.max_side} px"] * seen.is_shrunk]
        return seen

    def _encoded(self, image: Image) -> str:
        kind = self.sent_as
        image.info.clear()  # A colour profile or an orientation no longer describes these pixels.
        for quality in (95, 85, 60):
            buffer = io.BytesIO()
            image.save(buffer, kind, quality=quality, compress_level=1)
            if buffer.tell() <= MAX_SENT_BYTES or quality == 60:
                break
            kind = "JPEG"
        if quality < 95:
            self.notes.append(f"the image was compressed to fit {MAX_SENT_BYTES // 2**20} MB")
        return _as_data_url(buffer.getvalue(), kind)


class EditedPicture(Picture):
    """A picture that an edit draws. It is identified by its recipe, and drawn only when a model needs it."""

    def __init__(self, parent: Picture | None, key: object, draw: Callable[[Any], Image]) -> None:
        """`draw` gets the parent's pixels, or None."""
        super().__init__(parent.path if parent else Path())
        self._parent, self._key, self._draw = parent, key, draw

    @property
    def sha256(self) -> str:
        return digest(self._parent and self._parent.sha256, self._key)

    @property
    def original(self) -> Picture | None:
        return self._parent.original if self._parent else None

    @property
    def key(self) -> tuple[object, ...]:
        return self.sha256, *(self._parent.key[1:] if self._parent else [self.max_side])

    @property
    def is_quick_to_decode(self) -> bool:
        return False

    def pixels(self) -> Image:
        if self._pixels is None:
            source = self._parent.pixels().copy() if self._parent else None
            self.notes = list(self._parent.notes) if self._parent else []
            try:
                self._pixels = self._draw(source)
            except Exception as error:  # It may be a user's function.
                raise SampleError("an edit failed", describe(error)) from None
            self._pixels.thumbnail((MAX_SIDE, MAX_SIDE))
            if self._parent:
                self.sent_as = self._parent.sent_as
                self._parent.forget()
        return self._pixels

    def data_url(self) -> str:
        if self._data_url is None:
            self._data_url = self._encoded(self.pixels())
        return self._data_url


def _as_data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"


def is_present(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  # Path.is_file raises on an overlong name.


def _read(path: Path) -> bytes:
    try:
        if not is_present(path):
            raise ImageError("the image is missing", str(path))
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ImageError(f"the image is over the limit of {MAX_FILE_BYTES // 2**20} MB", str(path))
        return path.read_bytes()
    except OSError as error:
        raise ImageError("the image cannot be read", f"{path} ({error.strerror})") from None
