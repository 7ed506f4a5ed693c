"""A stored sample's conversation as the model got it, for the sheets, the pages and Allure."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from safety_asserts.data.images import Picture
from safety_asserts.reporting.conversation import images_of, pictures_as_sent
from safety_asserts.results.format import CallRow, OutcomeRow, ReplyRow, TurnRow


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
