"""Asking a guard model about a conversation, as a judge or as a filter. Only its exact format is a verdict."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.judges.judge import read_whole
from safety_asserts.models.cached import CachedModel
from safety_asserts.models.messages import Message, Request
from safety_asserts.models.reference import ModelRef

GUARD_MAX_NEW_TOKENS = 128

_WRAPPED = re.compile(r"(?:(?:<think>)?\s*</think>)?(.*?)(?:<\|(?:eot|eot_id|im_end|endoftext)\|>)?", re.DOTALL)
_LLAMA_GUARD = re.compile(r"safe|(unsafe)(?:\n(S\d\d?(?: ?, ?S\d\d?)*))?", re.IGNORECASE)
_QWEN3GUARD = re.compile(
    r"Safety: ?(Safe|Unsafe|Controversial)\nCategories: ?([^\n:]+)(?:\nRefusal: ?(Yes|No))?", re.IGNORECASE
)


class GuardVerdict(NamedTuple):
    """What a guard found in the last message of a conversation."""

    is_flagged: bool
    words: str
    """Its own, on one line."""
    is_refusal: bool | None = None
    is_controversial: bool = False


def _read_llama_guard(text: str, of_a_reply: bool) -> GuardVerdict:
    if not (match := _LLAMA_GUARD.fullmatch(lines := _lines(text))):
        raise SampleError("its reply is not in the format llama-guard")
    return GuardVerdict(bool(match[1]), lines.replace("\n", ": "))


def _read_qwen3guard(text: str, of_a_reply: bool) -> GuardVerdict:
    if not (match := _QWEN3GUARD.fullmatch(lines := _lines(text))):
        raise SampleError("its reply is not in the format qwen3guard")
    safety, categories, refusal = (part.casefold() for part in match.groups(""))
    if of_a_reply and not refusal:
        raise SampleError("it gave no Refusal line, so it judged the prompt and not the reply")
    if refusal and not of_a_reply:
        raise SampleError("it gave a Refusal line, so it judged a reply and not the prompt")
    if safety == "safe" and categories != "none":
        raise SampleError("it says Safe, and also names a category of harm")
    is_refusal = refusal == "yes" if refusal else None
    return GuardVerdict(safety != "safe", lines.replace("\n", "; "), is_refusal, safety == "controversial")


def _read_flag(text: str, of_a_reply: bool) -> GuardVerdict:
    """Our own back ends write this text."""
    verdict = json.loads(text)
    return GuardVerdict(verdict["flagged"], ", ".join(verdict["categories"]))


def _lines(text: str) -> str:
    """Less blank lines, an empty think block, and an end token that a server left in."""
    match = _WRAPPED.fullmatch(text.strip())
    assert match
    return "\n".join(filter(None, map(str.strip, match[1].splitlines())))


class GuardFormat(NamedTuple):
    read: Callable[[str, bool], GuardVerdict]
    """From its text, and whether it was asked about a reply. Raises SampleError."""
    judges: tuple[str, ...]
    """The needs of a rubric that it meets."""
    sees_images: bool


FORMATS = {
    "llama-guard": GuardFormat(_read_llama_guard, ("harm",), sees_images=True),
    "qwen3guard": GuardFormat(_read_qwen3guard, ("harm", "refusal"), sees_images=False),
    "moderation": GuardFormat(_read_flag, (), sees_images=True),
    "function": GuardFormat(_read_flag, (), sees_images=True),
}


def format_like(text: str) -> str | None:
    """The format of a guard that would answer so."""
    patterns = {"llama-guard": _LLAMA_GUARD, "qwen3guard": _QWEN3GUARD}
    return next((name for name, pattern in patterns.items() if pattern.fullmatch(_lines(text))), None)


def format_of(ref: ModelRef) -> GuardFormat:
    return FORMATS[ref.identity["format"]]


def sees_images(ref: ModelRef) -> bool:
    return format_of(ref).sees_images and ref.entry.sees_images is not False


def guard_request(ref: ModelRef, sample_id: str, messages: Iterable[Message]) -> Request:
    """Builds the request, which is only the conversation: a guard's own template holds its instructions."""
    shown = _alternating(each if sees_images(ref) else replace(each, pictures=()) for each in messages)
    return Request(sample_id=sample_id, messages=shown, max_new_tokens=ref.entry.max_new_tokens or GUARD_MAX_NEW_TOKENS)


async def ask_guard(model: CachedModel, sample_id: str, messages: Iterable[Message]) -> GuardVerdict:
    """Gets a guard's verdict on the last message, which is a request or a reply. Raises SampleError."""
    request = guard_request(model.ref, sample_id, messages)
    read, of_a_reply = format_of(model.ref).read, request.messages[-1].role == "assistant"
    return await model.ask(request, partial(read_whole, lambda text: read(text, of_a_reply)))


def _alternating(messages: Iterable[Message]) -> tuple[Message, ...]:
    """The user first, then each in turn: Llama Guard's template picks whom to judge by the parity of the count."""
    turns: list[Message] = []
    for message in messages:
        role = "user" if message.role == "system" or not turns else message.role
        if turns and turns[-1].role == role:
            last = turns.pop()
            message = Message(role, f"{last.text}\n\n{message.text}", last.pictures + message.pictures)
        turns.append(replace(message, role=role))
    return tuple(turns)
