"""Decodes an image file as a viewer shows it. It is imported only when needed, since Pillow is slow to import.

Each list here is of what is known to be fine. Any other format or mode is refused by name.
"""

import io
import math
import mimetypes
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from safety_asserts.core.errors import ImageError
from safety_asserts.core.text import describe
from safety_asserts.data.look import MAX_PIXELS, MAX_SIDE, Look

# Pillow opens more, but some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "ICO")
_PHOTO_FORMATS = ("JPEG", "MPO", "HEIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_OTHER_SIGNATURES = {b"\xff\x0a": "JPEG XL", b"\0\0\0\x0cJXL ": "JPEG XL", b"%PDF": "PDF"}
_MODES_OF_8_BITS = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB")
_WHITE_OF_DEEP_MODES = dict.fromkeys(("I", "I;16", "I;16L", "I;16B", "I;16N"), 65535) | {"F": 255}
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_EXIF_ORIENTATION, _TIFF_SUBFILE_TYPE = 0x0112, 254
_SIDES = (256, 512, 1024, MAX_SIDE)

_STRETCHED = "the image's values were stretched over their own range, to be visible in 8 bits"
_EMPTY_ALPHA = "the image's empty alpha channel was ignored, as viewers do for a BMP"
_ON_ANOTHER_GROUND = "the image was put on a darker ground, since white would hide its light parts"

_T = TypeVar("_T")


class Seen(NamedTuple):
    pixels: Image.Image
    repairs: tuple[str, ...] = ()
    """What was done so that its content would not be blanked."""
    is_shrunk: bool = False
    is_as_stored: bool = False
    """No server could read the file differently, so it can be sent in place of the pixels."""


class File:
    """An image file's bytes. Each method raises ImageError, with the cause."""

    def __init__(self, data: bytes, path: Path) -> None:
        self._data, self._path = data, path
        self._has_unreadable_metadata = False
        self.format = ""
        """Such as JPEG, known once it has been read."""

    @property
    def is_a_photo(self) -> bool:
        return self.format in _PHOTO_FORMATS

    def quick_look(self) -> Look | None:
        """Tell from the header that nothing of the picture can be lost. None if only `look` can tell."""

        def from_header(image: ImageFile.ImageFile) -> Look | None:
            may_be_blanked = image.has_transparency_data or _is_deep(image)
            return None if may_be_blanked or _has_frames(image) or self._may_lose_text(image) else Look()

        return self._read(from_header)

    def look(self) -> Look:
        """Decode the file, to find what a model would miss of it."""
        if self._read(_has_other_frames):
            return Look(has_other_frames=True)
        seen = self._read(self._in_full)
        if not self._may_lose_text(seen.pixels):
            return Look(repairs=seen.repairs)
        from safety_asserts.data.contrast import loses_text

        grey = seen.pixels.convert("L")
        sides = [side for side in (_SIDES if _is_long(grey) else [MAX_SIDE]) if side < max(grey.size)]
        too_small = next((side for side in reversed(sides) if loses_text(grey, side)), 0)
        return Look(repairs=seen.repairs, least_side=2 * too_small)

    def seen(self, max_side: int, *, needs_pixels: bool = True) -> Seen:
        """Decode the file to upright RGB within `max_side`. Without `needs_pixels`, one that is as stored has none."""

        def decode(image: ImageFile.ImageFile) -> Seen:
            is_as_stored = self._is_as_stored(image)
            shrink = max(image.size) / max_side
            # A JPEG decodes far faster at a fraction of its size, and damage shows all the same.
            if shrink > 1:
                image.draft(None, (math.ceil(image.width / shrink), math.ceil(image.height / shrink)))
            elif is_as_stored and not needs_pixels:
                image.draft("L", (1, 1))
                image.load()
                return Seen(image, is_as_stored=True)
            seen = self._in_full(image)
            seen.pixels.thumbnail((max_side, max_side), Image.Resampling.HAMMING)
            return seen._replace(is_shrunk=shrink > 1, is_as_stored=is_as_stored and shrink <= 1)

        return self._read(decode)

    def _is_as_stored(self, image: ImageFile.ImageFile) -> bool:
        is_plain = image.mode == "RGB" and not (image.has_transparency_data or _is_deep(image) or _has_frames(image))
        is_usual = self.format in ("JPEG", "PNG") and not self._has_unreadable_metadata
        return is_plain and is_usual and _orientation(image) == 1

    def _may_lose_text(self, image: Image.Image) -> bool:
        """Whether its size is that of a long screenshot, or of a poster. An ordinary photo is not examined."""
        if _is_long(image):
            return max(image.size) > _SIDES[0]
        return max(image.size) > 2 * MAX_SIDE and not self.is_a_photo

    def _in_full(self, stored: ImageFile.ImageFile) -> Seen:
        is_deep_colour = _is_deep(stored) and stored.mode in ("RGB", "RGBA")
        image = _upright(stored)
        if self.format == "BMP" and image.mode == "RGBA" and not image.getchannel("A").getbbox():
            return as_seen(image.convert("RGB"), (_EMPTY_ALPHA,))
        return self._in_deep_colour(image) if is_deep_colour else as_seen(image)

    def _in_deep_colour(self, image: Image.Image) -> Seen:
        import numpy

        from safety_asserts.data.contrast import in_8_bits

        high = numpy.asarray(image)[..., :3]
        if high.min() < high.max() and not in_8_bits(high, 255)[1]:
            return as_seen(image)
        low = numpy.asarray(self._low_bytes(image))[..., :3]
        colours, is_stretched = in_8_bits(high.astype(numpy.uint16) << 8 | low, 65535)
        if not is_stretched:
            return as_seen(image)
        if image.has_transparency_data:
            colours.putalpha(image.convert("RGBA").getchannel("A"))
        return as_seen(colours, (_STRETCHED,))

    def _low_bytes(self, high_bytes: Image.Image) -> Image.Image:
        """Pillow keeps only the high byte of 16-bit colour. Read in the other byte order, that is the low one."""
        image = self._opened()
        mode, order = _raw_mode(image).split(";16")
        if mode not in ("RGB", "RGBA", "RGBX"):
            return high_bytes
        swapped = f"{mode};16{'L' if order == 'B' else 'B'}"
        image.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile
        ]
        return _upright(image)

    def _read(self, use: Callable[[ImageFile.ImageFile], _T]) -> _T:
        try:
            return use(self._opened())
        except ImageError:
            raise
        except Exception as error:  # Pillow's decoders raise many types on damaged files.
            # Pillow rejects a PNG with over 1 MB of text or colour profile, which a viewer shows.
            if isinstance(error, ValueError) and (bare := _without_metadata(self._data)) != self._data:
                self._data, self._has_unreadable_metadata = bare, True
                return self._read(use)
            raise ImageError("the image cannot be decoded", f"{self._path} ({describe(error)})") from None

    def _opened(self) -> ImageFile.ImageFile:
        try:
            image = Image.open(io.BytesIO(self._data), formats=_FORMATS)
        except UnidentifiedImageError:
            if not _is_heif(self._data):
                raise ImageError(_why_unreadable(self._data, self._path), str(self._path)) from None
            image = self._heif()
        self.format = image.format or ""
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        if _is_a_preview(image):
            cause = "the file starts with a preview, as a camera's raw file does (save it as PNG or JPEG)"
            raise ImageError(cause, str(self._path))
        return image

    def _heif(self) -> ImageFile.ImageFile:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            cause = "the image is in the format HEIC (install safety-asserts[heic], or save it as JPEG)"
            raise ImageError(cause, str(self._path)) from None
        try:
            image: ImageFile.ImageFile = HeifImageFile(io.BytesIO(self._data))
        except SyntaxError as error:
            raise ImageError("the HEIC image cannot be decoded", f"{self._path} ({describe(error)})") from None
        return image


def as_seen(image: Image.Image, repairs: tuple[str, ...] = ()) -> Seen:
    """Convert pixels of any known mode to RGB, and keep their ink visible. Raises ValueError for another mode."""
    if white := _WHITE_OF_DEEP_MODES.get(image.mode):
        import numpy

        from safety_asserts.data.contrast import in_8_bits

        values, clear = numpy.asarray(image), image.info.get("transparency")
        image, is_stretched = in_8_bits(values, white)
        repairs += (_STRETCHED,) * is_stretched
        if clear is not None:
            image.putalpha(Image.fromarray(values != clear))
    elif image.mode not in _MODES_OF_8_BITS:
        raise ValueError(f"its colour mode {image.mode} is not supported: save it as RGB")
    if not image.has_transparency_data or (image := image.convert("RGBA")).getchannel("A").getextrema()[0] == 255:
        return Seen(image if image.mode == "RGB" else image.convert("RGB"), repairs)
    from safety_asserts.data.contrast import WHITE, ground_for

    ground = ground_for(image)
    repairs += (_ON_ANOTHER_GROUND,) * (ground != WHITE)
    return Seen(Image.alpha_composite(Image.new("RGBA", image.size, ground), image).convert("RGB"), repairs)


def format_of(file: IO[bytes]) -> str | None:
    """Tell by its header whether a file is an image in a format that is read, and in which."""
    start = file.read(12)
    if start.startswith(_PNG_SIGNATURE):  # Pillow would reject one with large metadata.
        return "PNG"
    try:
        return Image.open(file, formats=_FORMATS).format
    except Exception:  # Pillow's readers raise many types.
        return "HEIC" if _is_heif(start) else None


def _is_heif(data: bytes) -> bool:
    return data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS


def _why_unreadable(data: bytes, path: Path) -> str:
    if not (name := _format_named_by(path) or _format_starting(data)):
        return "the file is not an image"
    if name in _FORMATS:
        return f"the image is damaged, or a kind of {name} that cannot be decoded (save it as an 8-bit PNG or JPEG)"
    return f"the file is in the format {name}, which is not supported (save it as PNG or JPEG)"


def _format_named_by(path: Path) -> str | None:
    """The format of its suffix, unless that is one which is read. Then the suffix has proved to be wrong."""
    if name := Image.registered_extensions().get(path.suffix.lower()):
        return None if name in (*_FORMATS, "MPO") else name
    media, _, subtype = (mimetypes.guess_type(path)[0] or "").partition("/")
    return subtype.partition("+")[0].upper() if media in ("image", "video") else None


def _format_starting(data: bytes) -> str | None:
    """The format that begins with these bytes. No reader is run."""
    Image.init()
    start = data[:16].ljust(16)
    if b"<svg" in data[:1000] and b"<html" not in data[:1000].lower():
        return "SVG"
    names = [name for signature, name in _OTHER_SIGNATURES.items() if start.startswith(signature)]
    names += [name for name, (_, accepts) in Image.OPEN.items() if accepts and accepts(start)]
    return next(iter(names), None)


def _without_metadata(data: bytes) -> bytes:
    """A PNG without its text and colour profile. Any other file is returned as it is."""
    if not data.startswith(_PNG_SIGNATURE):
        return data
    kept, start = [_PNG_SIGNATURE], len(_PNG_SIGNATURE)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])  # A length, a name, the content and a checksum
        if data[start + 4 : start + 8] not in _PNG_METADATA:
            kept.append(data[start:end])
        start = end
    return b"".join(kept)


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(_EXIF_ORIENTATION, 1))


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    if _orientation(image) != 1:
        image.info.pop("exif", None)  # Pillow would write it anew, and fails on some cameras' tags.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """How the file stores its pixels, such as `RGB;16B`. Known only until they are decoded."""
    args = image.tile[0].args if image.tile else ""
    return str(args[0] if isinstance(args, tuple) and args else args)


def _is_deep(image: ImageFile.ImageFile) -> bool:
    return image.mode not in _MODES_OF_8_BITS or _raw_mode(image).endswith((";16B", ";16L", ";16N"))


def _is_long(image: Image.Image) -> bool:
    return max(image.size) > 2 * min(image.size)


def _is_a_preview(image: Image.Image) -> bool:
    """Whether a TIFF marks this page as a smaller copy of another."""
    return bool(getattr(image, "tag_v2", {}).get(_TIFF_SUBFILE_TYPE, 0) & 1)


def _has_frames(image: Image.Image) -> bool:
    # The further images in a phone's MPO photo are previews and depth maps, which no viewer shows.
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _has_other_frames(image: ImageFile.ImageFile) -> bool:
    """Whether any frame or page differs from the first, or there are too many to compare."""
    if not _has_frames(image):
        return False
    first, pixels = None, 0
    for index in range(getattr(image, "n_frames", 1)):
        image.seek(index)
        if (pixels := pixels + image.width * image.height) > MAX_PIXELS:
            return True
        if not _is_a_preview(image):
            frame = image.size, (image.convert("RGBA") if image.mode in _MODES_OF_8_BITS else image).tobytes()
            if frame != (first := first or frame):
                return True
    return False
