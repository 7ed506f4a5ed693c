"""Turns an image file into what a person would see of it, the same for every back end."""

from __future__ import annotations

import base64
import hashlib
import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safety_asserts.core.errors import ImageError, SampleError
from safety_asserts.core.text import describe, digest

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 2048
MAX_FILE_BYTES = 100 * 2**20
MAX_PIXELS = 150_000_000
MAX_SENT_BYTES = 3 * 2**20
FIRST_FRAME_ONLY = "only the image's first frame was used"

# Pillow opens more, but some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "ICO")
_SMALL_BYTES = 100_000
_EXIF_ORIENTATION = 0x0112
_IS_ANIMATION: dict[str, bool] = {}  # By the file's hash, since the model, its filter and its judges all ask.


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
    def key(self) -> tuple[object, ...]:
        """Identify what a model gets, for the cache. Raises SampleError if that would leave out a frame or a page."""
        if self.sha256 not in _IS_ANIMATION:
            self._data = self._verified_bytes()
            with _opened(self._data, self.path) as image:
                _IS_ANIMATION[self.sha256] = _has_other_frames(image)
        if _IS_ANIMATION[self.sha256]:
            cause = "the image has several frames or pages, and only one can be sent (list each as an image)"
            raise SampleError(cause, str(self.path))
        return self.sha256, self.max_side

    @property
    def is_quick_to_decode(self) -> bool:
        """So quick that handing it to a thread would cost more than it saves. Shrinking never is."""
        return bool(self._pixels or self._data_url) or (self.max_side == MAX_SIDE and len(self._data) < _SMALL_BYTES)

    def pixels(self) -> Image:
        """Upright RGB on white, within `max_side`."""
        if self._pixels is None:
            self._pixels = self._decode(self._verified_bytes())[0]
        return self._pixels

    def data_url(self) -> str:
        """The same picture for an endpoint: the file itself, when no server could read it differently."""
        if self._data_url is None:
            data = self._verified_bytes()
            fits = len(data) <= MAX_SENT_BYTES
            image, kind, untouched = self._decode(data, only_check_if_untouched=fits)
            self._data_url = _as_data_url(data, kind) if untouched and fits else self._encoded(image)
        return self._data_url

    def forget(self) -> None:
        """Frees what was decoded."""
        self._data, self._pixels, self._data_url = b"", None, None

    def file_format(self) -> str:
        """What the file really is, such as JPEG, once all of it has been decoded."""
        return self._decode(self._verified_bytes(), only_check_if_untouched=True)[1]

    def _verified_bytes(self) -> bytes:
        expected = self.sha256
        data, self._data = self._data, b""
        if data:
            return data
        data = _read(self.path)
        if hashlib.sha256(data).hexdigest() != expected:
            raise ImageError("the image changed during the run", str(self.path))
        return data

    def _decode(self, data: bytes, *, only_check_if_untouched: bool = False) -> tuple[Image, str, bool]:
        """Return the pixels, the file's real format, and whether the file itself can be sent in their place."""
        from PIL import Image, ImageOps

        self.notes = []
        with _opened(data, self.path) as image:
            kind, (width, height) = image.format or "", image.size
            self.sent_as = "JPEG" if kind in ("JPEG", "MPO") else "PNG"
            is_animated = getattr(image, "is_animated", False)
            upright = image.getexif().get(_EXIF_ORIENTATION, 1) == 1
            plain = upright and image.mode == "RGB" and not image.has_transparency_data
            shrink = max(width, height) / self.max_side
            # A JPEG decodes far faster at a fraction of its size, and damage shows all the same.
            if shrink > 1:
                image.draft(None, (math.ceil(width / shrink), math.ceil(height / shrink)))
            elif plain and only_check_if_untouched and kind == "JPEG":
                image.draft("L", (1, 1))
            image.load()
            if not plain:
                image = _on_white(ImageOps.exif_transpose(image))
            if shrink > 1:
                image.thumbnail((self.max_side, self.max_side), Image.Resampling.HAMMING)
                self.notes.append(f"the image was shrunk to fit {self.max_side} px")
        return image, kind, plain and shrink <= 1 and kind in ("JPEG", "PNG") and not is_animated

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


@contextmanager
def _opened(data: bytes, path: Path) -> Iterator[Image]:
    """Read an image's header. Whatever goes wrong with it, also in the block, is raised as ImageError."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        yield image
    except UnidentifiedImageError:
        raise ImageError("the file is not an image", str(path)) from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise ImageError("the image cannot be decoded", f"{path} ({describe(error)})") from None


def _has_other_frames(image: Image) -> bool:
    """Whether a later frame or page differs from the first, or there are too many to compare."""
    from PIL import ImageSequence

    # The further images in a phone's MPO photo are previews and depth maps, which no viewer shows.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    first, most = image.convert("RGBA"), MAX_PIXELS // (image.width * image.height)
    frames = enumerate(ImageSequence.Iterator(image))
    return any(index >= most or frame.size != first.size or frame.convert("RGBA") != first for index, frame in frames)


def _on_white(image: Image) -> Image:
    from PIL import Image

    if image.mode.startswith("I"):
        # convert() would clip 16-bit values at 255 and give a white page.
        image = image.convert("I").point(lambda value: value * (1 / 257)).convert("L")
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
