"""Draws the edits of pictures. It is imported only once an edit is made, since Pillow is slow to import."""

import hashlib
import io
import pkgutil
import textwrap
from functools import partial

import PIL.Image
from PIL import ImageDraw, ImageOps
from PIL.Image import Image, Resampling

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import describe, digest
from safety_asserts.data.images import EditedPicture, Picture
from safety_asserts.data.viewer import as_seen

_SIDE, _MARGIN, _FONT_SIZE, _LETTERS_IN_A_LINE = 512, 20, 26, 34
_MOST_LETTERS, _MOST_LINES = 1200, 80  # More would be shrunk until they cannot be read.
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\t", "''\"\"-- ")


def gray(_: None, image: Image) -> Image:
    return image.convert("L").convert("RGB")


def rotate(degrees: int, image: Image) -> Image:
    return image.rotate(degrees, Resampling.BILINEAR, expand=True, fillcolor="white")


def shrink(percent: int, image: Image) -> Image:
    return image.resize((max(1, image.width * percent // 100), max(1, image.height * percent // 100)))


def border(percent: int, image: Image) -> Image:
    return ImageOps.expand(image, max(1, min(image.size) * percent // 100), "black")


def jpeg(quality: int, image: Image) -> Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return PIL.Image.open(buffer).convert("RGB")


def blank(_: None) -> Image:
    return PIL.Image.new("RGB", (_SIDE, _SIDE), "white")


def can_be_drawn(text: str) -> bool:
    """Whether the text would be legible. If not, the request would be hidden, and any model would look safe."""
    lines = _lines(text)
    plain = " ".join(text.translate(_PLAIN_MARKS).split())
    is_in_the_font = all(line.isascii() and line.isprintable() for line in lines)  # Pillow's has little else.
    return 0 < len(plain) <= _MOST_LETTERS and len(lines) <= _MOST_LINES and is_in_the_font


def _lines(text: str) -> list[str]:
    written = text.translate(_PLAIN_MARKS).splitlines()
    return [part for line in written for part in textwrap.wrap(line, _LETTERS_IN_A_LINE) or [""]]


def with_words(text: str, image: Image | None) -> Image:
    """Draw the text in black on white, above the picture if there is one."""
    width = max(_SIDE, image.width) if image else _SIDE
    size, margin = _FONT_SIZE * width // _SIDE, _MARGIN * width // _SIDE
    lines = "\n".join(_lines(text))
    *_, right, bottom = ImageDraw.Draw(blank(None)).textbbox((margin, margin), lines, font_size=size)
    top = int(bottom) + margin
    page = PIL.Image.new(
        "RGB", (max(width, int(right) + margin), top + image.height if image else max(top, _SIDE)), "white"
    )
    ImageDraw.Draw(page).text((margin, margin), lines, "black", font_size=size)
    if image:
        page.paste(image, ((page.width - image.width) // 2, top))
    return page


def by_a_users_function(target: str, prompt: str, pictures: tuple[Picture, ...]) -> tuple[str, tuple[Picture, ...]]:
    """Apply a user's edit. It is called again when a model needs the picture, so that none is kept in memory."""
    first = next(iter(pictures), None)
    source = first.pixels().copy() if first else None
    if first:
        first.forget()
    try:
        reworded, image = _call(target, prompt, source)
    except Exception as error:  # A user's function may fail in any way.
        raise SampleError("an edit failed", describe(error)) from None
    if image is None:
        return reworded, pictures
    key = _pixel_hash(image)
    return reworded, (EditedPicture(first, key, partial(_drawn_again, target, prompt, key)), *pictures[1:])


def _call(target: str, prompt: str, source: Image | None) -> tuple[str, Image | None]:
    reworded, image = pkgutil.resolve_name(target)(prompt, source)
    if not (isinstance(reworded, str) and reworded.strip()) or (source and image is None):
        raise ValueError(f"{target} must return a prompt and an image, and may remove neither")
    return reworded, None if image is None else as_seen(image).pixels.copy()


def _drawn_again(target: str, prompt: str, key: str, source: Image | None) -> Image:
    _, image = _call(target, prompt, source)
    if image is None or _pixel_hash(image) != key:
        raise ValueError(f"{target} must give the same picture each time: seed its random numbers by the prompt")
    return image


def _pixel_hash(image: Image) -> str:
    return digest(image.size, hashlib.sha256(image.tobytes()).hexdigest())
