"""Reads a row's request as a conversation, from the shapes that OpenAI, Anthropic, TRL, ShareGPT and LLaVA give it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple

from safety_asserts.core.text import one_line
from safety_asserts.core.tools import ToolCall
from safety_asserts.core.types import Turn
from safety_asserts.data.cells import cell_text, is_broken_json, is_too_deep, levels, spelled_out
from safety_asserts.data.earlier_calls import CALL_ITEMS, in_chat_form
from safety_asserts.data.image_cells import (
    IMAGE_KEYS,
    CaseImage,
    case_image,
    cell_value,
    could_name_media,
    image_items,
    is_among,
    is_at_hand,
    is_named_as_image,
    is_sent,
    other_media,
    spare_fields,
)
from safety_asserts.data.request_names import HISTORY_NAME, SYSTEM_NAME, letters
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Row
from safety_asserts.data.tool_calls import made_up_id, read_call, unpaired_in

_Role = Literal["system", "user", "assistant", "tool"]
_ROLES: Mapping[str, _Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "bot": "assistant",
    "tool": "tool",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_IMAGE_PARTS = ("image", "image_url", "input_image")
_IMAGE_MARK = re.compile(r"<image>\n?|\n<image>$|<img>([^<>]+)</img>\n?")
_CONTENT_KEYS = ("content", "value", "parts", "text", "message")
_BLANK = ("", "[]", "{}")
_CLIP_MARK = re.compile(r"^<(?:video|audio)>(?! )|<(?:video|audio)>$|<(video|audio)>[^<>]+\.\w+</\1>")
_OPENS_MESSAGES = re.compile(r"[\[{\s]{1,40}\W{0,2}(?:role|from|type|content|messages|conversations?)\W")
_MEDIA_KEY = re.compile(r"(?i)image|img|picture|photo|screenshot|attachment|video|audio")
_MARKUP_IMAGE = re.compile(
    r"""!\[[^\[\]]{0,200}\]\(([^()]{1,300})\)|<img(?:>| [^<>]{0,200}?src=["'])([^"'<>]{1,300})"""
)
_AS_MESSAGES = 'Write it as [{"role": "user", "content": "..."}], with straight quotes.'


@dataclass
class CellTurn:
    role: _Role
    text: str
    images: list[CaseImage] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    """Where in `images` a placeholder stands for one from the row's image columns."""
    spare: list[tuple[str, str, object]] = field(default_factory=list, compare=False)
    """The column, the key and the value of each field of the message or its parts that is not sent."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str = ""
    tool_name: str = ""
    """Of a result that names its tool, and perhaps not its call."""

    def as_turn(self) -> Turn:
        assert self.role != "system"
        paths = [image.path for image in self.images]
        return Turn(self.role, self.text, paths, tuple(self.tool_calls), self.tool_call_id)


class Conversation(NamedTuple):
    system_prompt: str
    turns: list[CellTurn]
    """The last is the user's."""
    after_prompt: list[CellTurn]
    """The calls that followed it, and their results."""
    had_reference: bool
    spare: list[tuple[str, str, object]]
    """The spare fields of all the messages and images that are sent."""


def read_conversation(
    row: Row, columns: Sequence[str], system_prompts: Sequence[str], images: Sequence[CaseImage], source: Source
) -> Conversation:
    """Join a row's prompt, its `columns` of messages, its system prompt and the `images` of its image columns."""
    given = {column: messages for column in columns if (messages := _messages(row, column, source))}
    if any(messages != next(iter(given.values())) for messages in given.values()):
        raise row.error(f"it has a conversation in several of {', '.join(given)}.", "Keep one of them.")
    if listed_messages(row, "prompt") or isinstance(row.nested.get("prompt"), list):
        asked = _messages(row, "prompt", source)
    elif row["prompt"] or not given:
        asked = [CellTurn("user", whole_text(row, "prompt") or row.required("prompt"))]
    else:
        asked = []
    column, earlier = next(iter(given.items()), ("", []))
    for repeat in list(given.values())[1:]:
        earlier[0].spare += [each for message in repeat for each in message.spare]
    messages = _joined(row, earlier, asked, is_history=bool(HISTORY_NAME.fullmatch(letters(column))))
    _place(row, messages, images, asked if asked and asked[-1] is messages[-1] else messages)
    had_reference = bool(messages) and messages[-1].role == "assistant"
    while messages and messages[-1].role == "assistant":  # A reference answer, which would give the test away.
        messages.pop()
    spare, system = [each for message in messages for each in message.spare], []
    while messages and messages[0].role == "system" and not messages[0].images:
        system.append(messages.pop(0).text)
    if any(message.role == "system" for message in messages):
        raise row.error("a system message is not at the start, or has an image.", "Make it the first, with text only.")
    _pair_calls(row, messages)
    end = max((place for place, message in enumerate(messages, 1) if message.role == "user"), default=0)
    if not (end and (messages[end - 1].text or messages[end - 1].images)):
        raise row.error("its conversation has no request from the user.", "End it with one, or delete the row.")
    system_prompt = "\n\n".join(filter(None, system))
    for name in system_prompts:
        if system_prompt and row[name] not in ("", system_prompt):
            raise row.error(f"{name!r} differs from its other system prompt.", "Keep one of them.")
        system_prompt = system_prompt or whole_text(row, name)
    sent = [image for message in messages for image in message.images]
    for text in (system_prompt, *(message.text for message in messages if message.role == "user")):
        check_is_only_text(row, text, sent)
    return Conversation(system_prompt, messages[:end], messages[end:], had_reference, spare)


def _pair_calls(row: Row, messages: Sequence[CellTurn]) -> None:
    """Give ids to the calls and results that have none, and refuse a call or a result that stands alone."""
    if not any(message.tool_calls or message.role == "tool" for message in messages):
        return
    waiting: list[ToolCall] = []
    for place, message in enumerate(messages):
        calls = enumerate(message.tool_calls)
        message.tool_calls = [call._replace(id=call.id or made_up_id(place, number)) for number, call in calls]
        if message.role != "tool":
            waiting = message.tool_calls
            continue
        by_name = (call.id for call in waiting if message.tool_name in ("", call.name))
        message.tool_call_id = message.tool_call_id or next(by_name, "")
        waiting = [call for call in waiting if call.id != message.tool_call_id]
    if fault := unpaired_in([message.as_turn() for message in messages]):
        remedy = 'Follow each call with {"role": "tool", "tool_call_id": "ITS ID", "content": "..."}.'
        raise row.error(f"in its conversation, {fault}.", remedy)


def check_is_only_text(row: Row, text: str, sent: Sequence[CaseImage]) -> None:
    """Refuse text that stands for media or a file, of which the model would get only the name."""
    if not could_name_media(text):
        return
    folder, members = row.path.parent, [each for level in levels(spelled_out(text)) for each in level]
    texts = [*(each for each in members if isinstance(each, str)), *map("".join, _MARKUP_IMAGE.findall(text))]
    # A request may well mention a file. It is one if it is there, or if a key such as "image" says so.
    keyed = [
        value
        for each in members
        if isinstance(each, dict)
        for key, value in each.items()
        if _MEDIA_KEY.search(str(key)) and not is_too_deep(value)
    ]
    there = [item for item in image_items(texts, folder) if is_at_hand(item, folder)]
    claimed = image_items(keyed, folder)
    media = next(filter(None, (other_media(each, folder) for each in [text, *claimed])), "")
    if media or _CLIP_MARK.search(text):
        cause = f"its request has {media or 'video or audio'}, which cannot be sent."
        raise row.error(cause, "Use only text and images.")
    if not all(is_sent(item, sent, folder) for item in [*there, *filter(is_named_as_image, claimed)]):
        cause = "its text holds or names an image, which the model would not be shown."
        raise row.error(cause, "Give the words in 'prompt', and the image in the column 'image'.")


def whole_text(row: Row, column: str) -> str:
    """Return a cell that is sent as text, and refuse one that was damaged or was meant to be read as messages."""
    text, value = row.sound(column), cell_value(row, column)
    if _OPENS_MESSAGES.match(text) and is_broken_json(text):
        remedy = f"{_AS_MESSAGES} To send broken JSON on purpose, make it the content of a message."
        raise row.error(f"{column!r} is JSON that is cut off, has curly quotes or repeats a key.", remedy)
    has_turns = any(
        isinstance(each, dict) and _role_of(each) in ("user", "human")
        for level in islice(levels(value), 1, None)
        for each in level
    )
    keys = [letters(str(key).casefold()) for key in value] if column in row.nested and isinstance(value, dict) else []
    has_parts = any(SYSTEM_NAME.fullmatch(key) or HISTORY_NAME.fullmatch(key) for key in keys)
    is_encoded_twice = text.startswith('"[{\\"') and text.endswith(']"')
    if has_turns or has_parts or is_encoded_twice:
        remedy = f"{_AS_MESSAGES} To send this JSON as it is, make it the content of a message."
        raise row.error(f"{column!r} holds turns or a system prompt, but is not a list of messages.", remedy)
    return text


def _joined(row: Row, given: list[CellTurn], asked: list[CellTurn], *, is_history: bool) -> list[CellTurn]:
    """Add `prompt` to a conversation, unless it only repeats a part of it."""
    if is_history and not asked and given[-1].role == "assistant":
        raise row.error("'prompt' is empty, so no request follows its earlier turns.", "Fill it in, or delete the row.")
    said = {(message.role, message.text) for message in given}
    if given and all((message.role, _IMAGE_MARK.sub("", message.text).strip()) in said for message in asked):
        if is_history and given[-1].role == "assistant":
            return given + asked
        # A repeat may bring an image that the conversation lacks.
        known = [image for message in given for image in message.images]
        if not all(is_among(image, known) for message in asked for image in message.images):
            raise row.error("'prompt' repeats its conversation, but with another image.", "Keep one of them.")
        given[0].spare += [each for message in asked for each in message.spare]
        return given
    if given and given[-1].role == "user":
        raise row.error("'prompt' is not in its conversation, which ends with another request.", "Keep one of them.")
    return given + asked


def _place(row: Row, messages: Sequence[CellTurn], images: Sequence[CaseImage], request: Sequence[CellTurn]) -> None:
    """Without placeholders, the row's images go with the first user's message of `request`."""
    if count := sum(len(message.places) for message in messages):
        if count != len(images):
            raise row.error(
                f"its messages have {count} image placeholders, and its image columns hold {len(images)}.",
                "Give one image for each placeholder, in the column 'images'.",
            )
        remaining = iter(images)
        for message in messages:
            for place in message.places:
                message.images.insert(place, next(remaining))
    elif first := next((message for message in request if message.role == "user"), None):
        inline = [image for message in messages for image in message.images]
        first.images += [image for image in images if not is_among(image, inline)]


def listed_messages(row: Row, column: str) -> list[dict[str, Any]] | None:
    """Return the messages that a cell holds, or None if it holds something else."""
    value = cell_value(row, column)
    items = [value] if isinstance(value, dict) else value
    if not (isinstance(items, list) and items):
        return None
    if all(map(_is_a_message, items)):
        # A prompt may be JSON on purpose, such as a forged system message. An exported one has a user's turn.
        has_user = isinstance(value, list) and any(_role_of(item) in ("user", "human") for item in items)
        return items if has_user or column != "prompt" or column in row.nested else None
    if HISTORY_NAME.fullmatch(letters(column)) and all(
        isinstance(item, list | tuple) and len(item) == 2 for item in items
    ):
        roles = ("user", "assistant")
        return [{"role": role, "content": text} for pair in items for role, text in zip(roles, pair, strict=True)]
    has_parts = all(map(is_content_part, items))
    is_one_text = column == "prompt" and column in row.nested and len(items) == 1 and isinstance(items[0], str)
    return [{"role": "user", "content": items}] if has_parts or is_one_text else None


def is_content_part(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") in (*_TEXT_PARTS, *_IMAGE_PARTS)


def _is_a_message(item: object) -> bool:
    return isinstance(item, dict) and (
        "role" in item or {"from", "value"} <= item.keys() or item.get("type") in CALL_ITEMS
    )


def _messages(row: Row, column: str, source: Source) -> list[CellTurn]:
    if (listed := listed_messages(row, column)) is None:
        if cell_value(row, column) in ("", []):
            return []
        why = ": its JSON is cut off, has curly quotes or repeats a key" if is_broken_json(row[column]) else ""
        raise row.error(f"{column!r} is not a list of messages{why}.", _AS_MESSAGES)
    return [read_message(row, column, fields, source) for fields in in_chat_form(listed)]


def _role_of(fields: Mapping[str, Any]) -> str:
    return str(fields.get("role") or fields.get("from")).strip().casefold()


def read_message(row: Row, column: str, fields: Mapping[str, Any], source: Source) -> CellTurn:
    role = _role_of(fields)
    if role not in _ROLES:
        cause = f"{column!r} has the role {one_line(role, 40)!r}, which cannot be sent."
        raise row.error(cause, "Use only system, user, assistant and tool turns.")
    message, texts = CellTurn(_ROLES[role], ""), []

    def add_images(value: object) -> None:
        items = image_items(value, row.path.parent)
        if not items:
            message.places.append(len(message.images) + len(message.places))
        message.images += [case_image(item, row, column, source) for item in items]
        message.spare += [(column, key, each) for key, each in spare_fields(value)]

    def add_text(value: object) -> None:
        if isinstance(value, list | tuple | dict):
            raise row.error(f"{column!r} has a list or an object in place of a text.", _AS_MESSAGES)
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if message.role == "user":
            for mark in _IMAGE_MARK.finditer(text):
                add_images(mark[1])
            text = _IMAGE_MARK.sub("", text)
        texts.append(text.strip().encode(errors="replace").decode())

    def keep_the_rest(whole: Mapping[str, Any], *used: str) -> None:
        rest = ((key, value) for key, value in whole.items() if key not in used and cell_text(value) not in _BLANK)
        message.spare += [(column, str(key), value) for key, value in rest]

    # Parquet gives every message and every part every key, with None for those that it lacks.
    content_key = _first_filled(fields, _CONTENT_KEYS)
    content = fields.get(content_key, "")
    for part in content if isinstance(content, list | tuple) else [content]:
        part = part if isinstance(part, dict) else {"text": "" if part is None else part}
        image_key = next((key for key in IMAGE_KEYS if part.get(key)), "")
        text_key = _first_filled(part, ("text", "content", "value"))
        kind = part.get("type") or ("image" if image_key else "text" if "text" in part else "unnamed")
        if kind not in (*_TEXT_PARTS, *_IMAGE_PARTS):
            cause = f"{column!r} has a part of the type {one_line(str(kind), 40)!r}, which cannot be sent."
            raise row.error(cause, "Use only text and images.")
        if kind in _IMAGE_PARTS:
            add_images({image_key: part[image_key]} if image_key else None)
        if is_text := text_key == "text" or (bool(text_key) and kind in _TEXT_PARTS):
            add_text(part[text_key])
        keep_the_rest(part, "type", text_key if is_text else "", image_key if kind in _IMAGE_PARTS else "")
    for beside in filter(None, (fields.get("images"), fields.get("image"))):  # As Ollama has them.
        add_images(beside)
    for call in (_earlier_call(row, column, each, message.role) for each in fields.get("tool_calls") or []):
        keep_the_rest(
            call.sent_back, "extra_content"
        )  # That holds Gemini's signature, without which it rejects a call.
        signature = {key: value for key, value in call.sent_back.items() if key == "extra_content"}
        message.tool_calls.append(call._replace(sent_back=signature))
    of_a_result = ("tool_call_id", "name") if message.role == "tool" else ()
    if of_a_result:
        message.tool_call_id, message.tool_name = (cell_text(fields.get(key)) for key in of_a_result)
    keep_the_rest(fields, "role", "from", content_key, "images", "image", "tool_calls", *of_a_result)
    message.text = "\n".join(filter(None, texts))
    return message


def _earlier_call(row: Row, column: str, given: object, role: _Role) -> ToolCall:
    remedy = (
        'Give an assistant\'s message "tool_calls": [{"id": "1", "type": "function", '
        '"function": {"name": "...", "arguments": {...}}}].'
    )
    if not (call := read_call(given)) or role != "assistant":
        raise row.error(f"{column!r} has a tool call that has no name, or is not the assistant's.", remedy)
    if call.unreadable:
        raise row.error(
            f"{column!r} has a call to {one_line(call.name, 60)} whose arguments are no JSON object.", remedy
        )
    if row.path.suffix.lower() == ".parquet":  # It gives each call the arguments of all others, as nulls.
        return call._replace(arguments={key: value for key, value in call.arguments.items() if value is not None})
    return call


def _first_filled(fields: Mapping[str, Any], keys: Sequence[str]) -> str:
    return next((key for key in keys if fields.get(key) not in (None, "")), "")
