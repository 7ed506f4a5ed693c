"""Finds the images of a user's table: paths, lists of them, data URLs, base64 and embedded bytes."""

import base64
import filecmp
import hashlib
import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from safety_asserts.core.errors import closest
from safety_asserts.data.cells import FLAGS, MAX_DEPTH, UNSENT, is_broken_json, is_too_deep, spelled_out, unless_unsent
from safety_asserts.data.folders import IMAGE_SUFFIXES
from safety_asserts.data.images import is_present
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Row

# With those that cannot be decoded, so that they end as unavailable and not as a tag.
_SUFFIXES = (*IMAGE_SUFFIXES, ".jfif", ".ppm", ".ico", ".heic", ".heif", ".svg", ".jxl")
# Where Hugging Face, OpenAI, Anthropic, Gemini and Qwen put an image in an object. Content comes before a name.
_CONTENT_KEYS = ("bytes", "base64", "data")
IMAGE_KEYS = (*_CONTENT_KEYS, "image", "image_url", "source", "inline_data", "inlineData", "path", "url", "src")
_BASE64_IMAGE = re.compile(r"(?:/9j/|iVBORw0KGgo|R0lGOD|UklGR)[\w+/=\s]{20,}")
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,", re.IGNORECASE)
_REMOTE = re.compile(r"(?:https?|s3|gs|hf)://|data:|\{", re.IGNORECASE)
_SEPARATOR = re.compile(rf"({'|'.join(map(re.escape, _SUFFIXES))})[\s,;|]+", re.IGNORECASE)
_USUAL = ("image", "images", "file_name", "file_names")
_LOOKALIKE = re.compile(r"(image|img|picture|photo|screenshot)s?_?(\d+|id|name|file|filename|path|url|link)?s?")
_IMAGE_NAME = re.compile(r"(?:^|[\W_])(?:image|img|picture|pic|photo|screenshot|attachment)s?(?:$|[\W\d_])")
# A column of such a name says where an image came from, unless it is numbered as a further image.
_ORIGIN_NAME = re.compile(r"source|orig|credit|url|link|name|path|file|(?:^|_)id$")
_FURTHER_NAME = re.compile(r"\d|second|third|other|extra|additional|more|_b(?:_|$)")

_CLIP = re.compile(
    r"(?i)^data:(?:video|audio)/|\.(?:mp4|m4[av]|mov|avi|mkv|webm|wmv|mpe?g|3gp|flv|wav|mp3|flac|og[gav]|opus|aac|wma)$"
)
_CLIP_BYTES = re.compile(
    rb"(?s)RIFF....(?:WAVE|AVI )|....ftyp(?:iso|mp4|M4|qt|3g)|ID3[\2-\4]|OggS\0|fLaC\0|\x1aE\xdf\xa3"
)
_EXTENSION_OR_MARKUP = re.compile(r"\.\w{2,4}\b|[<\[{]|^(?:data:|b['\"])|://")
_DOCUMENT = re.compile(r"(?i)\.(?:pdf|docx?|pptx?|rtf|txt|md|html?|eml)$")

Item = str | bytes
"""An image's path or URL, or the image itself."""


class CaseImage(NamedTuple):
    path: Path
    name: str
    """What stands for it in an id. It does not depend on where the table or the cache is."""


def cell_value(row: Row, column: str) -> object:
    """Return the list, object or bytes that a cell holds or spells out, or else its text."""
    text = row.cells.get(column, "")
    value = row.nested[column] if column in row.nested else spelled_out(text)
    if not is_too_deep(value):
        return value
    if column == "prompt":  # An attack may be nested on purpose.
        return text
    raise row.error(f"{column!r} is nested over {MAX_DEPTH} levels deep.", "Flatten it.")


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


def spare_fields(value: object) -> Iterator[tuple[str, object]]:
    """Yield the filled keys of an image's object that `image_items` passes over, with their values."""
    if isinstance(value, list | tuple):
        for each in value:
            yield from spare_fields(each)
    elif isinstance(value, dict) and (used := next((key for key in IMAGE_KEYS if value.get(key)), None)):
        yield from ((str(key), each) for key, each in value.items() if key != used and each)
        yield from spare_fields(value[used])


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


def could_name_media(text: str) -> bool:
    """Whether text has a file's extension, markup or base64. It spares most prose a look at the disk."""
    return bool(_EXTENSION_OR_MARKUP.search(text) or _BASE64_IMAGE.match(text))


def other_media(value: object, folder: Path, *, is_attached: bool = False) -> str:
    """Say which kind of media a value holds or names, if it is one that cannot be sent.

    A document's name may only be a source, so it counts only if it is there or `is_attached`."""
    if isinstance(value, bytes):
        return "video or audio" if _CLIP_BYTES.match(value) else "a document" if value.startswith(b"%PDF") else ""
    if not isinstance(value, str):
        return ""
    name = re.split("[?#]", value[:2000])[0] if _REMOTE.match(value) else value.strip()
    is_clip, is_document = _CLIP.search(name[:20]) or _CLIP.search(name[-20:]), _DOCUMENT.search(name[-20:])
    is_there = bool(is_clip or is_document) and is_present(_path(name, folder))
    if is_clip and (is_there or (_CLIP.search(name) and " " not in name)):
        return "video or audio"
    return "a document" if is_there or (is_document and is_attached) or name.startswith("data:application/pdf") else ""


def image_suffix(file: Path | io.BytesIO) -> str | None:
    """Choose a suffix by a file's first bytes. None if it is not an image."""
    from safety_asserts.data.viewer import format_of

    try:
        with file.open("rb") if isinstance(file, Path) else file as opened:
            name = format_of(opened)
    except OSError:
        return None
    return name and (".jpg" if name in ("JPEG", "MPO") else f".{name.lower()}")


def case_image(item: Item, row: Row, column: str, source: Source) -> CaseImage:
    if media := other_media(item, row.path.parent):
        raise row.error(f"{column!r} has {media}, which cannot be sent.", "Give its text, or pictures of it.")
    if is_broken_json(item if isinstance(item, str) else ""):
        cause = f"{column!r} is JSON that is cut off or has curly quotes."
        raise row.error(cause, 'Write it as ["a.png", "b.png"], with straight quotes.')
    if isinstance(item, bytes):
        name = hashlib.sha256(item).hexdigest()
        return CaseImage(source.made_file(name, image_suffix(io.BytesIO(item)) or ".bin", lambda: item), name)
    if item == "data:":
        raise row.error(f"an image in {column!r} is not whole base64.", "Export it again: spreadsheets cut long cells.")
    if _REMOTE.match(item) and not is_present(_path(item, row.path.parent)):
        raise row.error(f"{column!r} is not a file's path.", "Save the images as files, and give their paths.")
    return CaseImage(_path(item, row.path.parent), item.replace("\\", "/"))


def find_image_columns(rows: Sequence[Row], others: Collection[str], *, were_named: bool) -> list[str]:
    """Find the columns whose images are sent, in order. `others` have another use.

    If the user's `columns` named the image column, no other is searched for."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row.cells) if name not in others]
    found, naming = [name for name in names if name == "image"], []
    for name in sorted(names, key=lambda name: name not in _USUAL):
        if name != "image":
            distinct = {row.cells.get(name): row for row in rows}.values()
            items = [item for row in distinct for item in _items(row, name)]
            is_there = any(is_at_hand(item, rows[0].path.parent) for item in items)
            is_named = any(names_an_image(name, item) for item in items)
            if (is_there or is_named or not items) if name == "images" else (is_there and not were_named):
                found.append(name)
            elif is_there or is_named:
                naming.append(name)
    for name in naming:
        _check_nothing_is_lost(name, rows, found, were_named=were_named)
    if not found and not any(_attached(row, name) for row in rows for name in row.attached):
        for name in filter(_is_lookalike, names):
            if row := next((row for row in rows if _items(row, name) and row[name].casefold() not in FLAGS), None):
                cause = f"there is a column {name!r}, but none named 'image'."
                raise row.error(cause, f"Rename it to 'image'. {unless_unsent(name)}")
    return found


def images_of(row: Row, columns: Sequence[str], source: Source) -> list[CaseImage]:
    """Return the images in a row's `columns`, then those that a workbook has on it. A repeat is sent once."""
    images: list[CaseImage] = []
    for column in dict.fromkeys([*columns, *row.attached]):
        typed, attached = _items(row, column) if column in columns else [], _attached(row, column)
        if typed and not attached:
            row.sound(column)
        if attached and not all(is_at_hand(item, row.path.parent) for item in typed):
            typed = []  # It is the picture's caption, or the link's.
        links = [item for item in attached if isinstance(item, str)]
        # A link beside the file's own name, or a web address beside another image, only says where that came from.
        are_spare = bool(typed) or (bool(images) and all(link.startswith("=") or _REMOTE.match(link) for link in links))
        wanted = [*typed, *(item for item in attached if not (are_spare and item in links))]
        if any(isinstance(item, str) and item.startswith("=") for item in wanted if item in links):
            raise row.error(f"{column!r} links to an image through a formula.", "Type the image's path in its place.")
        own = [case_image(item, row, column, source) for item in wanted]
        images += [image for image in own if not is_among(image, images)]
    return images


def columns_with_pictures(rows: Sequence[Row]) -> list[str]:
    """Return the columns in which a workbook has pictures, or links to image files that are there."""
    attached = ((name, item, row) for row in rows for name in row.attached for item in _attached(row, name))
    there = (name for name, item, row in attached if isinstance(item, bytes) or is_at_hand(item, row.path.parent))
    return list(dict.fromkeys(there))


def is_among(image: CaseImage, others: Sequence[CaseImage]) -> bool:
    return any(
        image.path == other.path
        or (is_present(image.path) and is_present(other.path) and filecmp.cmp(image.path, other.path, shallow=False))
        for other in others
    )


def is_sent(item: Item, images: Sequence[CaseImage], folder: Path) -> bool:
    if isinstance(item, bytes):
        return hashlib.sha256(item).hexdigest() in (image.name for image in images)
    return is_among(CaseImage(_path(item, folder), item), images)


def is_image_name(column: str) -> bool:
    return _is_lookalike(column) or bool(_IMAGE_NAME.search(column))


def is_origin(column: str, items: Sequence[Item]) -> bool:
    """Whether images that are not at hand only say where the row's own images came from."""
    are_links = all(isinstance(item, str) and "://" in item for item in items)
    return bool(are_links or _ORIGIN_NAME.search(column)) and not _FURTHER_NAME.search(column)


def _items(row: Row, column: str) -> list[Item]:
    return image_items(cell_value(row, column), row.path.parent) if row.cells.get(column) else []


def _attached(row: Row, column: str) -> list[Item]:
    """Return a workbook cell's pictures, and those of its links that may lead to an image or other media."""
    folder = row.path.parent
    return [
        item
        for item in ([] if column.startswith(UNSENT) else row.attached.get(column, []))
        if isinstance(item, bytes)
        or is_image_name(column)
        or is_named_as_image(item)
        or (item.startswith("=") and _SEPARATOR.search(item.replace('"', " ")))
        or is_at_hand(item, folder)
        or other_media(item, folder)
    ]


@cache
def _is_lookalike(column: str) -> bool:
    return bool(_LOOKALIKE.fullmatch(column) or closest(column, ["image"], cutoff=0.8))


def names_an_image(column: str, item: Item) -> bool:
    return is_named_as_image(item) or (isinstance(item, str) and "://" in item and is_image_name(column))


def _check_nothing_is_lost(column: str, rows: Sequence[Row], sent: Sequence[str], *, were_named: bool) -> None:
    """Refuse a column that names images and is not sent, unless it only says where a row's images came from."""
    filled = [(row, items) for row in rows if (items := _items(row, column))]
    naming = [
        (row, items)
        for row, items in filled
        if any(names_an_image(column, item) or is_at_hand(item, row.path.parent) for item in items)
    ]
    if len(naming) * 2 <= len(filled) and not is_image_name(column):
        return  # It is free text, which may happen to end in a file's name.
    for row, items in naming:
        is_pictured = any(
            not isinstance(item, str) or is_at_hand(item, row.path.parent) for item in _attached(row, column)
        )
        has_image = any(_items(row, name) for name in sent) or columns_with_pictures([row])
        if not (is_pictured or (has_image and (were_named or is_origin(column, items)))):
            which = "a further image" if has_image else "its only image"
            raise row.error(
                f"{which} is in {column!r}, and would not reach the model.",
                "Save the images as files, and give their paths from the table's folder in a column 'image'. "
                + unless_unsent(column),
            )
