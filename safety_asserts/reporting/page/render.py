"""A template as self-contained HTML, in which all text stays text and nothing is fetched."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from safety_asserts.core import text, units
from safety_asserts.reporting import layout
from safety_asserts.reporting.axis import bounds_of, limits_of, measured_value
from safety_asserts.reporting.conversation import ShownTurn, StoredImage, edited_picture, messages_of, thumbnail
from safety_asserts.reporting.page.figures import MOST_ROWS, changes, gate_grid
from safety_asserts.results.comparing.variants import edits_in_words

_MOST_MESSAGES = 12
_FIRST_MESSAGES = 3
_THUMBNAIL_SIDE = 400
_MOST_PICTURE_BYTES = 8_000_000
_FOLDER = Path(__file__).parent


def clipped(text: str, most: int = 3000) -> str:
    """Shorten a text in the middle, since a reply often refuses first and complies last."""
    if len(text) <= most * 1.1:
        return text
    head, tail = text[: most * 2 // 3], text[-(most // 3) :]
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters, which are in outcomes.jsonl ...]\n{tail}"


def shortened(messages: Sequence[ShownTurn]) -> Sequence[ShownTurn]:
    if (left_out := len(messages) - _MOST_MESSAGES) <= 1:
        return messages
    gap = ShownTurn("", f"[... {left_out:,} messages, which are in outcomes.jsonl ...]", [])
    return [*messages[:_FIRST_MESSAGES], gap, *messages[_FIRST_MESSAGES + left_out :]]


class Thumbnail(NamedTuple):
    base64: str = ""
    excuse: str = ""
    """Why there is none."""


class Pictures:
    """One page's thumbnails. The worst samples come first, so they are the ones that get theirs."""

    def __init__(self, room: int = _MOST_PICTURE_BYTES) -> None:
        self._room = room

    def of(self, image: StoredImage) -> Thumbnail:
        if not image.sha256:
            return Thumbnail(excuse="The run did not read this image.")
        if self._room <= 0:
            return Thumbnail(excuse="The image is left out, to keep this page small.")
        if not (jpeg := thumbnail(image.path, image.sha256, _THUMBNAIL_SIDE)):
            return Thumbnail(excuse="The image has moved or changed since the run.")
        encoded = base64.b64encode(jpeg).decode()
        self._room -= len(encoded)
        return Thumbnail(encoded)


def render(
    template: str,
    *,
    script_file: str = "page.js",
    is_redacted: bool = False,
    has_pictures: bool = True,
    **context: object,
) -> Iterator[str]:
    """Render a template. `is_redacted` only labels the page, and withholds nothing."""
    script = (_FOLDER / script_file).read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.filters.update(clipped=clipped, one_line=text.one_line, counted=text.counted, number="{:,}".format)
    pictures = Pictures() if has_pictures else Pictures(room=0)
    environment.globals.update(layout=layout, units=units, pictures=pictures, most_rows=MOST_ROWS, redact=is_redacted)
    for_charts = (bounds_of, limits_of, measured_value, changes, gate_grid)
    for_cards = (messages_of, shortened, edited_picture, edits_in_words)
    environment.globals.update({function.__name__: function for function in for_charts + for_cards})
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).generate(context, script=script, script_hash=script_hash)
