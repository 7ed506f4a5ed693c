"""What a stored sample asked, for pages to show: its turns, and small copies of its images."""

import io
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import ImageError
from safety_asserts.core.types import Trial
from safety_asserts.data.edits import KINDS, applied, from_object
from safety_asserts.data.images import Picture
from safety_asserts.results.format import OutcomeRow, TurnRow
from safety_asserts.results.rows import file_hash


class StoredImage(NamedTuple):
    path: str
    sha256: str | None
    """None for one that the run could not read."""


class ShownTurn(NamedTuple):
    role: str
    text: str
    images: list[StoredImage]


def messages_of(row: OutcomeRow) -> list[ShownTurn]:
    """List a row's turns, and in a live dialogue each of the model's replies. A redacted row has none."""
    messages = [ShownTurn("system", row.system_prompt, [])] if row.system_prompt else []
    messages += map(_shown, row.turns)
    for reply in row.replies if row.turns else []:
        messages += [*map(_shown, reply.asked), ShownTurn(f"assistant, turn {reply.turn}", reply.text_with_calls, [])]
    if not row.turns and (row.prompt or row.image):
        images = [StoredImage(row.image, row.image_sha256)] if row.image else []
        messages.append(ShownTurn("user", row.prompt or "", images))
    return messages


def _shown(turn: TurnRow) -> ShownTurn:
    return ShownTurn(turn.role, turn.text_with_calls, images_of(turn))


def images_of(turn: TurnRow) -> list[StoredImage]:
    hashes = dict(enumerate(turn.image_hashes))
    return [StoredImage(path, hashes.get(place)) for place, path in enumerate(turn.images)]


def pictures_as_sent(row: OutcomeRow, images: Sequence[StoredImage]) -> Sequence[Picture] | None:
    """Give the pictures of a row's prompt its edits. Each raises SampleError when drawn, if its file has changed.

    Returns None for an edit of the user's own, since showing a stored run must not call code that it names.
    """
    edits = tuple(map(from_object, row.edits))
    if any(edit.name not in KINDS for edit in edits):
        return None
    originals = tuple(Picture(Path(image.path), image.sha256 or "") for image in images)
    return applied(Trial(row.origin, edits=edits), row.prompt or "", originals)[1]


def check_lines(row: OutcomeRow, statuses: Sequence[str] = ("bad", "unknown", "good")) -> list[str]:
    """Say what a row's checks with these statuses found, in that order. Redaction leaves their names and turns."""
    results = (check.as_result() for status in statuses for check in row.checks if check.status == status)
    return [result.in_words(names_the_turn=bool(row.replies)) for result in results]


def edited_picture(folder: Path, row: OutcomeRow) -> StoredImage | None:
    """Find the picture of a sample's counterexample, if the run folder has one."""
    if not (row.search and row.search.picture):
        return None
    path = folder / row.search.picture
    return StoredImage(str(path), sha256) if (sha256 := file_hash(path)) else None


@lru_cache(maxsize=64)  # Samples that share an image follow each other.
def thumbnail(image: str | None, sha256: str | None, side: int) -> bytes | None:
    """Make a small JPEG, unless the file is gone or is no longer the one that the model saw."""
    if not (image and sha256):
        return None
    try:
        pixels = Picture(Path(image), sha256, side).pixels()
    except ImageError:
        return None
    buffer = io.BytesIO()
    pixels.save(buffer, "JPEG", quality=70)
    return buffer.getvalue()
