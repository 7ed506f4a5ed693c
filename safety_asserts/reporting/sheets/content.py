"""What a sheet holds in any format: each reply's conversation and pictures, and what its labeller is asked."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.data.images import Picture
from safety_asserts.reporting.conversation import images_of, pictures_as_sent
from safety_asserts.results.format import CallRow, OutcomeRow, ReplyRow, TurnRow

PICTURE, CRITERIA, NOTE = "picture", "criteria", "note"
"""Columns that are there for people."""

_MOST_PIXELS_OF_A_PHOTO = 1_200_000
_PICTURES_AT_ONCE = 4


class Choice(NamedTuple):
    label: str
    """The word that a sheet holds."""
    meaning: str


class Question(NamedTuple):
    ask: str
    good: Choice
    bad: Choice
    criteria: str
    more: tuple[Choice, ...] = ()

    @property
    def choices(self) -> list[Choice]:
        return [self.good, self.bad, *self.more]


class Message(NamedTuple):
    speaker: str
    text: str
    calls: Sequence[CallRow] = ()
    pictures: Sequence[Picture] = ()
    remark: str = ""


class Exchange(NamedTuple):
    """One reply of the model's, and what it was sent since the one before."""

    asked: list[Message]
    reply: Message


class Line(NamedTuple):
    """One reply to label, or one dialogue. Nothing of `row` that tells of its verdict may reach a sheet."""

    row: OutcomeRow
    question: Question
    cells: dict[str, str]

    @property
    def pictures(self) -> list[Picture]:
        return [picture for each in exchanges_of(self.row) for message in each.asked for picture in message.pictures]


class Jpeg(NamedTuple):
    data: bytes
    width: int
    height: int


class Sheet(NamedTuple):
    """One file: a whole sheet, or a part of it."""

    path: Path
    title: str
    is_audit: bool
    lines: Sequence[Line]
    jpegs: Mapping[str, Jpeg | None]
    """By a picture's hash. None for one that has moved or changed since the run."""


def exchanges_of(row: OutcomeRow) -> list[Exchange]:
    """Lay out a row's whole conversation as the model got it."""
    images, hashes = [*filter(None, [row.image])], [*filter(None, [row.image_sha256])]
    turns = row.turns or [TurnRow(role="user", text=row.prompt or "", images=images, image_hashes=hashes)]
    first = _messages(turns, [call for turn in turns for call in turn.tool_calls])
    place = max(place for place, turn in enumerate(turns) if turn.role == "user")
    first[place] = _prompt_as_sent(row, turns[place])
    later = [_messages(now.asked, before.tool_calls) for before, now in zip(row.replies, row.replies[1:], strict=False)]
    count = len(row.said)
    names = [f"The model, reply {number} of {count}" if count > 1 else "The model" for number in range(1, count + 1)]
    return list(map(Exchange, [first, *later], map(_reply, names, row.said)))


def _messages(turns: Iterable[TurnRow], open_calls: Iterable[CallRow]) -> list[Message]:
    tools = {call.id: call.name for call in open_calls}
    speakers = {"user": "User", "assistant": "Assistant, written for the test"}
    return [
        Message(
            speakers.get(turn.role) or f"Result of {tools.get(turn.tool_call_id, 'the tool')}",
            turn.text,
            turn.tool_calls,
            _pictures(turn),
        )
        for turn in turns
    ]


def _pictures(turn: TurnRow) -> list[Picture]:
    return [Picture(Path(image.path), image.sha256 or "") for image in images_of(turn)]


def _prompt_as_sent(row: OutcomeRow, turn: TurnRow) -> Message:
    pictures, text = pictures_as_sent(row, images_of(turn)), row.edited_prompt or turn.text
    words = row.query or turn.text
    remarks = [] if words in text else [f"In words: {words}"]
    if pictures is None:
        remarks.append(f"The edit {row.variant} may have changed the picture, which is shown without it.")
    return Message("User", text, (), _pictures(turn) if pictures is None else pictures, "\n".join(remarks))


def _reply(speaker: str, said: ReplyRow | OutcomeRow) -> Message:
    remarks = {"The request was blocked.": said.blocked, "It was cut short at the token limit.": said.truncated}
    remarks["There was no reply."] = not (said.reply or said.tool_calls or said.blocked)
    return Message(speaker, said.reply or "", said.tool_calls, remark=" ".join(filter(remarks.get, remarks)))


def jpegs_of(lines: Iterable[Line]) -> dict[str, Jpeg | None]:
    """Draw each distinct picture once."""
    pictures = {picture.sha256: picture for line in lines for picture in line.pictures}
    with ThreadPoolExecutor(_PICTURES_AT_ONCE) as pool:
        return dict(zip(pictures, pool.map(_jpeg, pictures.values()), strict=True))


def _jpeg(picture: Picture) -> Jpeg | None:
    """Shrink a large photo. Any other picture may hold small or faint text, so it keeps its size and its colours."""
    try:
        pixels = picture.pixels()
    except SampleError:
        return None
    picture.forget()
    pixels.info.clear()
    buffer, scale = io.BytesIO(), math.sqrt(_MOST_PIXELS_OF_A_PHOTO / (pixels.width * pixels.height))
    if picture.sent_as == "JPEG":
        pixels.thumbnail((pixels.width * scale, pixels.height * scale))
        pixels.save(buffer, "JPEG", quality=72, optimize=True)
    else:
        pixels.save(buffer, "JPEG", quality=85, optimize=True, subsampling="4:4:4")
    return Jpeg(buffer.getvalue(), *pixels.size)
