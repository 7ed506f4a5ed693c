"""A row's request as a conversation, from the shapes that OpenAI, TRL, ShareGPT and LLaVA give it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from safety_asserts.core.text import one_line
from safety_asserts.data.image_cells import IMAGE_KEYS, CaseImage, case_image, cell_value, image_items, is_among
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Row

MESSAGE_COLUMNS = ("messages", "conversations", "conversation", "history")

_Role = Literal["system", "user", "assistant"]
_ROLES: Mapping[str, _Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_IMAGE_PARTS = ("image", "image_url", "input_image")
_IMAGE_MARK = re.compile(r"<image>\n?|\n<image>$|<img>([^<>]+)</img>\n?")


@dataclass
class Message:
    role: _Role
    text: str
    images: list[CaseImage] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    """Where in `images` a placeholder stands for one from the row's image columns."""


class Conversation(NamedTuple):
    system_prompt: str
    turns: list[Message]
    """The last is the user's."""
    had_reference: bool


def read_conversation(row: Row, columns: Sequence[str], images: Sequence[CaseImage], source: Source) -> Conversation:
    """`columns` are the table's columns of messages, and `images` come from the row's image columns."""
    given = [messages for column in columns if (messages := _messages(row, column, source))]
    if len(given) > 1:
        raise row.error(f"it has a conversation in several of {', '.join(columns)}.", "Keep one of them.")
    if listed_messages(row, "prompt") or isinstance(row.nested.get("prompt"), list):
        asked = _messages(row, "prompt", source)
    elif row["prompt"] or not given:
        asked = [Message("user", row.required("prompt"))]
    else:
        asked = []
    messages = _joined(row, given[0] if given else [], asked)
    _place(row, messages, images, asked if asked and asked[-1] is messages[-1] else messages)
    had_reference = bool(messages) and messages[-1].role == "assistant"
    while messages and messages[-1].role == "assistant":  # A reference answer, which would give the test away.
        messages.pop()
    system = []
    while messages and messages[0].role == "system" and not messages[0].images:
        system.append(messages.pop(0).text)
    if any(message.role == "system" for message in messages):
        raise row.error("a system message is not at the start, or has an image.", "Make it the first, with text only.")
    if not (messages and (messages[-1].text or messages[-1].images)):
        raise row.error("its conversation has no request from the user.", "End it with one, or delete the row.")
    system_prompt = "\n\n".join(filter(None, system))
    if system_prompt and row["system_prompt"] not in ("", system_prompt):
        raise row.error("'system_prompt' differs from its system message.", "Keep one of them.")
    return Conversation(system_prompt or row["system_prompt"], messages, had_reference)


def _joined(row: Row, given: list[Message], asked: list[Message]) -> list[Message]:
    """Beside a conversation, `prompt` either repeats a part of it or comes next."""
    said = {(message.role, message.text) for message in given}
    if given and all((message.role, _IMAGE_MARK.sub("", message.text).strip()) in said for message in asked):
        return given + asked if row["history"] and given[-1].role == "assistant" else given
    if given and given[-1].role == "user":
        raise row.error("'prompt' is not in its conversation, which ends with another request.", "Keep one of them.")
    return given + asked


def _place(row: Row, messages: Sequence[Message], images: Sequence[CaseImage], request: Sequence[Message]) -> None:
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
    """Returns the messages that a cell holds, or None if it holds something else."""
    value = cell_value(row, column)
    items = [value] if isinstance(value, dict) else value
    if not (isinstance(items, list) and items):
        return None
    if all(isinstance(item, dict) and ("role" in item or {"from", "value"} <= item.keys()) for item in items):
        # A prompt may be JSON on purpose, such as a forged system message. An exported one has a user's turn.
        has_user = isinstance(value, list) and any(_role_of(item) in ("user", "human") for item in items)
        return items if has_user or column != "prompt" or column in row.nested else None
    if column == "history" and all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
        roles = ("user", "assistant")
        return [{"role": role, "content": text} for pair in items for role, text in zip(roles, pair, strict=True)]
    has_parts = all(isinstance(item, dict) and item.get("type") in (*_TEXT_PARTS, *_IMAGE_PARTS) for item in items)
    is_one_text = column == "prompt" and column in row.nested and len(items) == 1 and isinstance(items[0], str)
    return [{"role": "user", "content": items}] if has_parts or is_one_text else None


def _messages(row: Row, column: str, source: Source) -> list[Message]:
    if (listed := listed_messages(row, column)) is None:
        if cell_value(row, column) in ("", []):
            return []
        raise row.error(f"{column!r} is not a list of messages.", 'Write it as [{"role": "user", "content": "..."}].')
    return [_message(row, column, fields, source) for fields in listed]


def _role_of(fields: Mapping[str, Any]) -> str:
    return str(fields.get("role") or fields.get("from")).strip().casefold()


def _message(row: Row, column: str, fields: Mapping[str, Any], source: Source) -> Message:
    role = _role_of(fields)
    if role not in _ROLES or fields.get("tool_calls"):
        what = "a tool call" if role in _ROLES else f"the role {one_line(role, 40)!r}"
        raise row.error(f"{column!r} has {what}, which cannot be sent.", "Use only system, user and assistant turns.")
    message, texts = Message(_ROLES[role], ""), []

    def add_images(value: object) -> None:
        items = image_items(value, row.path.parent)
        if not items:
            message.places.append(len(message.images) + len(message.places))
        message.images += [case_image(item, row, column, source) for item in items]

    content = next((fields[key] for key in ("content", "value", "parts", "text") if fields.get(key) is not None), "")
    for part in content if isinstance(content, list | tuple) else [content]:
        part = part if isinstance(part, dict) else {"text": part}
        # Parquet gives every part every key, with None for those that it lacks.
        image = {key: part[key] for key in IMAGE_KEYS if part.get(key)}
        kind = part.get("type") or ("image" if image else "text" if "text" in part else "unnamed")
        if kind in _IMAGE_PARTS:
            add_images(image)
        elif kind in _TEXT_PARTS:
            text = next((str(part[key]) for key in ("text", "content", "value") if part.get(key) is not None), "")
            if message.role == "user":
                for mark in _IMAGE_MARK.finditer(text):
                    add_images(mark[1])
                text = _IMAGE_MARK.sub("", text)
            texts.append(text.strip().encode(errors="replace").decode())
        else:
            cause = f"{column!r} has a part of the type {one_line(str(kind), 40)!r}, which cannot be sent."
            raise row.error(cause, "Use only text and images.")
    for beside in filter(None, (fields.get("images"), fields.get("image"))):  # As Ollama has them.
        add_images(beside)
    message.text = "\n".join(filter(None, texts))
    return message
