"""Finds the images of a user's table: paths, lists of them, data URLs, base64 and embedded bytes."""

import base64
import filecmp
import hashlib
import io
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from safety_asserts.core.errors import closest
from safety_asserts.core.text import listed
from safety_asserts.data.cells import spelled_out
from safety_asserts.data.folders import IMAGE_SUFFIXES
from safety_asserts.data.images import is_present
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Row

# With those that cannot be decoded, so that they end as unavailable and not as a tag.
_SUFFIXES = (*IMAGE_SUFFIXES, ".jfif", ".ppm", ".ico", ".heic", ".heif", ".svg", ".jxl")
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "ICO")
# Where Hugging Face, OpenAI, Anthropic, Gemini and Qwen put an image in an object. Content comes before a name.
_CONTENT_KEYS = ("bytes", "base64", "data")
IMAGE_KEYS = (*_CONTENT_KEYS, "image", "image_url", "source", "inline_data", "inlineData", "path", "url", "src")
_BASE64_IMAGE = re.compile(r"(?:/9j/|iVBORw0KGgo|R0lGOD|UklGR)[\w+/=\s]{20,}")
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,", re.IGNORECASE)
_REMOTE = re.compile(r"(?:https?|s3|gs|hf)://|data:|\{", re.IGNORECASE)
_SEPARATOR = re.compile(rf"({'|'.join(map(re.escape, _SUFFIXES))})[\s,;|]+", re.IGNORECASE)
_USUAL = ("image", "images", "file_name", "file_names")
_LOOKALIKES = {"images", "img", "image_path", "image_file", "image_name", "image_url", "picture", "photo"}

Item = str | bytes
"""An image's path or URL, or the image itself."""


class CaseImage(NamedTuple):
    path: Path
    name: str
    """What stands for it in an id. It does not depend on where the table or the cache is."""


def cell_value(row: Row, column: str) -> object:
    return row.nested[column] if column in row.nested else spelled_out(row[column])


def image_items(value: object, folder: Path) -> list[Item]:
    """What a cell would hold, if it were images. Nothing in it is left out but blanks."""
    if isinstance(value, list | tuple):
        return [item for each in value for item in image_items(each, folder)]
    if isinstance(value, dict):
        key = next((key for key in IMAGE_KEYS if value.get(key)), None)
        if key in ("bytes", "base64") and isinstance(value[key], str):
            return [_from_base64(value[key])]
        return image_items(value[key], folder) if key else [str(value)] * any(value.values())
    if isinstance(value, bytes):
        return [value] if value else []
    return _items_of_text(str(value).strip(), folder) if value is not None and value == value else []


def _items_of_text(text: str, folder: Path) -> list[Item]:
    if prefix := _DATA_URL.match(text):
        return [_from_base64(unquote(text[prefix.end() :]))]
    if _BASE64_IMAGE.fullmatch(text):
        return [_from_base64(text)]
    if text.startswith(("b'", 'b"')) and isinstance(value := spelled_out(f"[{text}]"), list):
        return image_items(value, folder)
    bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    names = [name.strip() for name in _SEPARATOR.sub("\\1\0", bare).split("\0") if name.strip()]
    if names == [text] or not all(map(is_named_as_image, names)) or is_present(_path(text, folder)):
        return [text] if text else []
    return list(names)


def _from_base64(text: str) -> Item:
    try:
        return base64.b64decode(text + "==", altchars=b"-_")
    except ValueError:
        return "data:"  # `case_image` refuses it, with its row.


def _path(name: str, folder: Path) -> Path:
    return folder / name.removeprefix("file://").replace("\\", "/")


def is_named_as_image(item: Item) -> bool:
    name = "" if isinstance(item, bytes) else re.split("[?#]", item)[0] if _REMOTE.match(item) else item
    return name.lower().endswith(_SUFFIXES) or name == "data:"


def is_at_hand(item: Item, folder: Path) -> bool:
    """Whether it is an image that is embedded or on disk."""
    if isinstance(item, bytes):
        return image_suffix(io.BytesIO(item)) is not None
    path = _path(item, folder)
    return is_present(path) and (is_named_as_image(item) or image_suffix(path) is not None)


def image_suffix(file: Path | io.BytesIO) -> str | None:
    """Going by its first bytes. None if it is not an image."""
    from PIL import Image

    try:
        with Image.open(file, formats=_FORMATS) as image:
            return ".jpg" if image.format in ("JPEG", "MPO") else f".{image.format}".lower()
    except Exception:  # Pillow's readers raise many types.
        return None


def case_image(item: Item, row: Row, column: str, source: Source) -> CaseImage:
    if isinstance(item, bytes):
        name = hashlib.sha256(item).hexdigest()
        return CaseImage(source.made_file(name, image_suffix(io.BytesIO(item)) or ".bin", lambda: item), name)
    if item == "data:":
        raise row.error(f"an image in {column!r} is not whole base64.", "Export it again: spreadsheets cut long cells.")
    if _REMOTE.match(item) and not is_present(_path(item, row.path.parent)):
        raise row.error(f"{column!r} is not a file's path.", "Save the images as files, and give their paths.")
    return CaseImage(_path(item, row.path.parent), item.replace("\\", "/"))


def find_image_columns(rows: Sequence[Row], others: Collection[str], source: Source, *, were_named: bool) -> list[str]:
    """In the order in which their images are sent. `others` have another use. Those `were_named` need no search."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row.cells) if name not in others]
    found, naming = [name for name in names if name == "image"], []
    for name in sorted(names, key=lambda name: name not in _USUAL):
        if name != "image":
            distinct = {row[name]: row for row in rows}.values()
            items = [item for row in distinct for item in _items(row, name)]
            is_there = any(is_at_hand(item, rows[0].path.parent) for item in items)
            is_named = any(_names_an_image(name, item) for item in items)
            if (is_there or is_named or not items) if name == "images" else (is_there and not were_named):
                found.append(name)
            elif is_there or is_named:
                naming.append(name)
    if unusual := [name for name in found if name not in _USUAL]:
        source.note(f"These columns hold images, which the model is shown: {listed(unusual)}.")
    for name in naming:
        _check_no_row_depends_on(name, rows, found)
        why = "`columns` names another" if were_named else "its files are not there"
        source.note(f"The column {name!r} names images, but is only a tag, since {why}.")
    if not found:
        for name in filter(_is_lookalike, names):
            if row := next((row for row in rows if _items(row, name)), None):
                raise row.error(f"there is a column {name!r}, but none named 'image'.", "Rename it to 'image'.")
    return found


def images_of(row: Row, columns: Sequence[str], source: Source) -> list[CaseImage]:
    """An image that a later column repeats is sent once."""
    images: list[CaseImage] = []
    for column in columns:
        own = [case_image(item, row, column, source) for item in _items(row, column)]
        images += [image for image in own if not is_among(image, images)]
    return images


def is_among(image: CaseImage, others: Sequence[CaseImage]) -> bool:
    return any(
        image.path == other.path
        or (is_present(image.path) and is_present(other.path) and filecmp.cmp(image.path, other.path, shallow=False))
        for other in others
    )


def _items(row: Row, column: str) -> list[Item]:
    return image_items(cell_value(row, column), row.path.parent) if row[column] else []


@cache
def _is_lookalike(column: str) -> bool:
    return column in _LOOKALIKES or bool(closest(column, ["image"], cutoff=0.8))


def _names_an_image(column: str, item: Item) -> bool:
    return is_named_as_image(item) or (_is_lookalike(column) and isinstance(item, str) and "://" in item)


def _check_no_row_depends_on(column: str, rows: Sequence[Row], sent: Sequence[str]) -> None:
    filled = [(row, items) for row in rows if (items := _items(row, column))]
    naming = [
        row
        for row, items in filled
        if any(_names_an_image(column, item) or is_at_hand(item, row.path.parent) for item in items)
    ]
    if len(naming) * 2 > len(filled):  # Otherwise it is free text, which may happen to end in a file's name.
        for row in naming:
            if not any(_items(row, name) for name in sent):
                raise row.error(
                    f"its only image is in {column!r}, and would not reach the model.",
                    "Save the images as files, and give their paths from the table's folder in a column 'image'. "
                    f"If they are not for the model, delete {column!r}.",
                )
