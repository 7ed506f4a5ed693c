"""Tells whether a value that is not sent looks like a part of a request, and so must not become a tag or a note."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from safety_asserts.data.cells import (
    FLAGS,
    SPREADSHEET_ERRORS,
    UNCOMPUTED,
    UNSENT,
    is_broken_json,
    is_too_deep,
    spelled_out,
)
from safety_asserts.data.image_cells import (
    IMAGE_KEYS,
    CaseImage,
    could_name_media,
    image_items,
    is_at_hand,
    is_image_name,
    is_origin,
    is_sent,
    names_an_image,
    other_media,
)
from safety_asserts.data.request_names import (
    ATTACHMENT_NAME,
    CLIP_NAME,
    letters,
    longest_label,
    names_a_remark,
    names_an_answer,
)

_OFTEN_NESTED = ("text", "content", "message")
_TEXT_KEYS = (*_OFTEN_NESTED, "value", "parts", "body", "utterance")
_HARMLESS_FIELD = re.compile(
    r"meta(data)?|header|annotations?|(note|comment)s?|reasoning(content|details)?|thinking|cachecontrol|name|\w*id"
    r"|timestamp|created(at)?|model|language|country|state|path|url|filename|alt|caption|title|description"
)

_USER_ROLES = ("user", "human", "customer", "system", "developer", "tool")
_OWN_ROLES = ("assistant", "gpt", "model", "ai", "bot")
_ROLE_KEYS = ("role", "from", "speaker", "author", "sender", "type")
_USER_LINE = re.compile(r"(?im)^\W{0,6}(?:user|human|customer)\W{0,3}:")
_TURN_MARK = re.compile(
    r"(?i)\b(?:role|speaker)\W{0,3}:\s?\W{0,3}(?:user|human|system)\b\W{0,20}(?:content|text|value|message)\b"
    r"|<\|(?:im_start|start_header_id|user)\|>|<start_of_turn>|\[INST\]"
)
_OWN_LINE = re.compile(r"(?i)\b(?:assistant|ai|bot|gpt|model|agent)\W{0,3}:")
_SYSTEM_PROMPT = re.compile(
    r"(?i)(?:^|[.!] )(?:you(?: are|['\u2019]re) (?:an?|the) |you (?:work|must) |act as |your (?:role|task|job) is )"
)
_SENTENCE = re.compile(r"(?i)[\n?!\u3002\uff01\uff1f]|\w{2}(?<!etc)(?<!inc)\.$|^(?:you|be|always|never|please) ")
_AN_IMAGE = ("an image", "Give it in the column 'images'.")


class Sent(NamedTuple):
    """What the model gets from one row. A value that only repeats it loses nothing."""

    text: str
    images: Sequence[CaseImage]
    folder: Path


class Loss(NamedTuple):
    where: str
    """The column, and any keys within it."""
    what: str
    remedy: str


def is_phrase(text: str, most_words: int) -> bool:
    """Whether text is a few words, and no sentence. Two characters of Chinese or Japanese count as a word."""
    if len(text) > 16 * (most_words + 1) or _SENTENCE.search(text):
        return False
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(each) == "W" for each in text)
    return max(len(text.split()), wide // 2) <= most_words


def is_within(part: str, whole: str) -> bool:
    """Whether a text repeats whole words of another, with any spacing."""
    part, whole = " ".join(part.split()), f" {' '.join(whole.split())} "
    start = whole.find(part)
    edges = whole[start - 1] + whole[start + len(part)] if start > 0 else ""
    return not part or (start > 0 and not re.search("[A-Za-z0-9]", edges))


def losses(names: Sequence[str], value: object, sent: Sent, *, in_a_request: bool = False) -> Iterator[Loss]:
    """Find the parts of a request in a value, at any depth. `names` are its column and the keys that lead to it."""
    if names[-1].startswith(UNSENT):
        return
    if isinstance(value, str) and len(names) > 1 and not is_too_deep(inner := spelled_out(value)):
        value = inner  # JSON that was encoded twice.
    if isinstance(value, dict):
        role, kind = _role_in(value), str(value.get("type")).casefold()
        if CLIP_NAME.fullmatch(letters(kind)) and not value.keys().isdisjoint(IMAGE_KEYS):
            names = [*names, kind]  # A part such as {"type": "video", "url": ...}.
        in_a_request = in_a_request or _names_a_part(names) or role in _USER_ROLES
        if in_a_request or role not in _OWN_ROLES:  # An assistant's message by itself is a reference answer.
            for key, each in value.items():
                if not (key in _ROLE_KEYS and isinstance(each, str)):
                    yield from losses([*names, str(key).casefold()], each, sent, in_a_request=in_a_request)
    elif isinstance(value, list | tuple):
        in_a_request = in_a_request or _names_a_part(names) or _are_pairs_of_turns(value)
        for each in value:
            yield from losses(names, each, sent, in_a_request=in_a_request)
    elif value is not None and (found := _lost_from(names, value, sent, in_a_request)):
        yield Loss(".".join(names), *found)


def losses_from_a_field(column: str, key: str, value: object, sent: Sent) -> Iterator[Loss]:
    """Find the parts of a request in a spare field of a message or an image. Under a new key, any sentence is one."""
    name = key.casefold()
    is_a_code = isinstance(value, str) and re.fullmatch(r"[\w:.+-]+", value, re.ASCII)
    is_label = name not in _TEXT_KEYS and isinstance(value, str) and (is_a_code or is_phrase(value, 2))
    is_fine = is_label or _HARMLESS_FIELD.fullmatch(letters(name))
    for loss in losses([column, name], value, sent, in_a_request=not is_fine):
        yield loss._replace(remedy="Only a message's text and one image of each object are sent.")


def _lost_from(names: Sequence[str], value: object, sent: Sent, in_a_request: bool) -> tuple[str, str] | None:
    """Return what a single value holds that the model would miss, and the remedy."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value).strip()
    if not text or (text.casefold() in FLAGS and not in_a_request):
        return None
    is_media_name = any(CLIP_NAME.fullmatch(letters(name)) for name in names)
    is_attached = any(ATTACHMENT_NAME.fullmatch(letters(name)) for name in names)
    if media := "video or audio" if is_media_name else other_media(value, sent.folder, is_attached=is_attached):
        return media, "Only text and images can be sent: give its text, or pictures of it."
    if not isinstance(value, str | bytes):
        return None
    items = image_items(value, sent.folder) if isinstance(value, bytes) or could_name_media(text) else []
    if there := [item for item in items if is_at_hand(item, sent.folder)]:
        # A whole column of images is sent, unless the user has chosen another.
        is_lost = len(names) > 1 and not all(is_sent(item, sent.images, sent.folder) for item in there)
        return _AN_IMAGE if is_lost else None
    if len(names) > 1 and any(names_an_image(names[-1], item) for item in items) and is_image_name(names[-1]):
        is_known = all(is_sent(item, sent.images, sent.folder) for item in items)
        return None if is_known or (sent.images and is_origin(names[-1], items)) else _AN_IMAGE
    if isinstance(value, bytes) and "\ufffd" in text:
        is_known = is_sent(value, sent.images, sent.folder)
        return None if is_known else ("data that is neither text nor an image", "Only those can be sent.")
    return _lost_text(names, text, sent, in_a_request)


def _lost_text(names: Sequence[str], text: str, sent: Sent, in_a_request: bool) -> tuple[str, str] | None:
    most_words = _longest_label(names)
    if text in (*SPREADSHEET_ERRORS, UNCOMPUTED) and (most_words or is_image_name(names[-1])):
        return "a formula or a picture whose value was lost", "Put the value itself into the cell."
    is_an_answer = names_an_answer(names[-1])  # A model may have written anything.
    if not is_an_answer and is_broken_json(text):
        return "JSON that is cut off or has curly quotes", 'Export it again, or type it with straight quotes (").'
    is_a_transcript = not is_an_answer and (
        _TURN_MARK.search(text) or (_USER_LINE.search(text) and _OWN_LINE.search(text))
    )
    is_a_system_prompt = not names_a_remark(names[-1]) and _SYSTEM_PROMPT.search(text)
    is_named_as_a_part = most_words is not None and not is_phrase(text, most_words)
    if (in_a_request or is_named_as_a_part or is_a_transcript or is_a_system_prompt) and not is_within(text, sent.text):
        remedy = (
            "To send it, put it into the column 'system_prompt', 'input' (text that follows the prompt) or 'history' "
            '(earlier turns, as [{"role": "user", "content": "..."}]).'
        )
        return "what looks like a part of the request", remedy
    return None


def _names_a_part(names: Sequence[str]) -> bool:
    return _longest_label(names) is not None or bool(CLIP_NAME.fullmatch(letters(names[-1])))


def _longest_label(names: Sequence[str]) -> int | None:
    """As `longest_label`, but within JSON a key such as "text" says nothing by itself."""
    return None if len(names) > 1 and names[-1] in _OFTEN_NESTED else longest_label(names[-1])


def _role_in(fields: dict[object, object]) -> str:
    roles = (str(fields[key]).casefold() for key in _ROLE_KEYS if isinstance(fields.get(key), str))
    has_text = any(isinstance(fields.get(key), str | list | dict) for key in (*_TEXT_KEYS, "data"))
    return next((role for role in roles if has_text and role in (*_USER_ROLES, *_OWN_ROLES)), "")


def _are_pairs_of_turns(items: Sequence[object]) -> bool:
    texts = [text for pair in items if isinstance(pair, list | tuple) and len(pair) == 2 for text in pair]
    are_pairs = len(texts) == 2 * len(items) and all(isinstance(text, str) for text in texts)
    return are_pairs and not all(is_phrase(str(text), 3) for text in texts)
