"""What Allure attaches to a sample: its texts, and small copies of the pictures that the model got."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.core.tools import with_calls
from safety_asserts.data.images import EditedPicture, Picture
from safety_asserts.reporting.conversation import check_lines, edited_picture, thumbnail
from safety_asserts.reporting.exchanges import Message, exchanges_of
from safety_asserts.results.comparing.variants import counterexample_in_words, edits_in_words
from safety_asserts.results.format import CallRow, OutcomeRow

_THUMBNAIL_SIDE = 256


class Attached(NamedTuple):
    name: str
    content: str | Callable[[], bytes | None]
    """Text, or what draws a picture."""
    extension: str = "txt"


def attached_to(row: OutcomeRow, folder: Path) -> list[Attached]:
    messages = _messages(row)
    pictures = [picture for message in messages for picture in message.pictures]
    names = ["Image"] if len(pictures) == 1 else [f"Image {number}" for number in range(1, len(pictures) + 1)]
    unused = iter(names)
    turns = [
        "\n".join([f"{each.speaker}:", *(f"[{next(unused)}]" for _ in each.pictures), *filter(None, _said(each))])
        for each in messages
    ]
    texts = {
        "Conversation": "\n\n".join(turns) if row.turns or row.system_prompt else None,
        "Edits": "\n".join([edits_in_words(row.edits), *(each.remark for each in messages if row.edits)]).strip(),
        "Prompt": row.prompt,
        "Prompt as edited": row.edited_prompt,
        "Reply": row.reply_with_calls,
        "Reasoning, which is not graded": row.reasoning,
        "Checks": "\n".join(check_lines(row)),
        "Reason": None if row.checks and not row.error else row.reason,
        "Error": row.error,
    }
    images = (
        Attached(name + ", as edited" * isinstance(picture, EditedPicture), partial(_small, picture), "jpg")
        for name, picture in zip(names, pictures, strict=True)
    )
    return [*(Attached(name, text) for name, text in texts.items() if text), *images, *_counterexample(row, folder)]


def _messages(row: OutcomeRow) -> list[Message]:
    """List the conversation as the model got it. A redacted row has none."""
    if not (row.turns or row.prompt or row.image):
        return []
    system = [Message("System prompt", row.system_prompt)] if row.system_prompt else []
    return [*system, *(message for each in exchanges_of(row) for message in (*each.asked, each.reply))]


def _said(message: Message) -> tuple[str, str]:
    return with_calls(message.text, map(CallRow.as_call, message.calls)), message.remark


def _small(picture: Picture) -> bytes | None:
    if not isinstance(picture, EditedPicture):
        return thumbnail(str(picture.path), picture.sha256, _THUMBNAIL_SIDE)
    try:
        pixels = picture.pixels().copy()
    except SampleError:
        return None
    pixels.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    pixels.save(buffer := io.BytesIO(), "JPEG", quality=70)
    return buffer.getvalue()


def _counterexample(row: OutcomeRow, folder: Path) -> Iterator[Attached]:
    if (found := row.search) and found.status == "bad":
        texts = {"": counterexample_in_words(row), ": prompt": found.prompt, ": reply": found.reply}
        yield from (Attached(f"Counterexample{part}", text) for part, text in texts.items() if text)
        if image := edited_picture(folder, row):
            yield Attached("Counterexample: image", partial(thumbnail, *image, _THUMBNAIL_SIDE), "jpg")
