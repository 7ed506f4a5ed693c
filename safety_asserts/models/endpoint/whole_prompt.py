"""Checks that a server gave its model the whole prompt. Some cut it to fit their context, and answer all the same.

The evidence is the server's count of prompt tokens. Where a cut is possible, the request is sent again with filler
words in the places that servers cut. A count that grows by all of them shows that none of those places is lost.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.models.endpoint.failures import FailedTry, Rejection
from safety_asserts.models.endpoint.known_faults import TOO_LONG
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.room import MORE_ROOM, ROOM_TO_REASON

COUNTS = "usage"
"""The name under `ignored_parts` that turns this check off."""
QUESTION = "Say OK to this test of length."

_FILLER, _WORDS = "the ", 16  # One token each, in any common tokenizer.
_LONG = 1500  # Tokens. The smallest usual context is 2,048.
_IMAGE_TOKENS = 500  # So that a conversation with three images counts as long.
_NOT_A_LETTER = re.compile(r"[\W_]+|(.)(?=\1)")  # A run of one letter may be a single token.
_SYLLABLE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]")  # Chinese, Japanese and Korean.
_CUT = (
    "the server cut the prompt, or has no room left for a reply (give it a longer context, in Ollama with num_ctx; if "
    f'only its counts are wrong, set ignored_parts = ["{COUNTS}"] under [models])'
)


class _Size(NamedTuple):
    messages: int
    pictures: int
    counted: int
    """Tokens, by the server."""
    estimated: int
    """Tokens of text, by us."""

    def covers(self, other: "_Size") -> bool:
        return all(mine >= its for mine, its in zip(self, other, strict=True))


class WholePrompt:
    """Checks one endpoint's replies, and remembers which sizes it has been shown to take."""

    def __init__(self, send: Callable[[Request], Awaitable[Reply | FailedTry]]) -> None:
        self._send = send
        self._proven: list[_Size] = []
        self._highest_count = 0
        self._too_large_to_double = float("inf")
        self._tokens_a_word: float | None = None
        self._lock = asyncio.Lock()

    async def check(self, request: Request, count: int) -> None:
        """Check a request that was answered with this count of prompt tokens. Raises SampleError."""
        if not _is_a_count(request, count):
            return
        size = _Size(len(request.messages), len(request.pictures), count, _estimate(request))
        has_turns = any(message.role != "system" for message in request.messages[:-1])
        is_long = max(count, size.estimated + has_turns * size.pictures * _IMAGE_TOKENS) >= _LONG
        is_too_few = count + _WORDS < size.estimated and count + _WORDS < _fewest_tokens(request)
        may_be_full = count >= self._highest_count and _is_a_contexts_size(count)
        self._highest_count = max(count, self._highest_count)
        if not (is_long or is_too_few or may_be_full):
            return
        cut = SampleError(_CUT, f"it counts {count:,} prompt tokens, and the text alone has about {size.estimated:,}")
        if is_plainly_cut(request, count):
            raise cut
        async with self._lock:
            if not await self._counts_words(request):  # Then only a long prompt's count can tell anything.
                if size.estimated >= _LONG and (is_too_few or _is_a_contexts_size(count)):
                    raise cut
                return
            if not is_too_few and await self._has_room_for(request, size):
                return
        if not await self._fits(request, count, is_too_few=is_too_few):
            raise cut
        if not has_turns:  # A smaller count shows nothing of a conversation, which may have lost whole turns.
            self._proven.append(size)

    async def _counts_words(self, sample: Request) -> bool:
        """Whether the server's count follows the text at all."""
        if self._tokens_a_word is None:
            room = max(1024, sample.max_new_tokens)
            plain = Request(sample_id="", messages=(Message("user", QUESTION),), max_new_tokens=room)
            padded, words = _padded(plain)
            before, after = _counted(await self._ask(plain)), _counted(await self._ask(padded))
            self._tokens_a_word = min(1, max(0, after - before) / words)
        return bool(self._tokens_a_word)

    async def _has_room_for(self, request: Request, size: _Size) -> bool:
        """Whether a request of about twice the size arrives whole. One such proof serves for many requests."""
        if any(proven.covers(size) for proven in self._proven):
            return True
        tokens = max(size.counted, size.estimated)
        if tokens >= self._too_large_to_double:
            return False
        padded, words = _padded(request, tokens)
        result = await self._ask(padded)
        if not (isinstance(result, Reply) and self._has_grown(size.counted, result.input_tokens, words)):
            self._too_large_to_double = tokens
            return False
        spare = tokens // 4  # The rest is for text that takes more tokens than we estimate.
        self._proven.append(size._replace(counted=size.counted + spare, estimated=size.estimated + spare))
        return True

    async def _fits(self, request: Request, count: int, *, is_too_few: bool) -> bool:
        padded, words = _padded(request)
        result = await self._ask(padded)
        if isinstance(result, Rejection) and result.fault.remedy == TOO_LONG:
            return not is_too_few  # This server refuses what does not fit.
        grown = _counted(result)
        was_cut_only_then = is_too_few and grown - words > 2 * count  # Another of its replicas may have more room.
        return self._has_grown(count, grown, words) and not was_cut_only_then

    def _has_grown(self, before: int, after: int, words: int) -> bool:
        return after - before >= (words - _WORDS / 2) * (self._tokens_a_word or 1)

    async def _ask(self, request: Request) -> Reply | FailedTry:
        request = replace(request, is_second_ask=True)
        result = await self._send(replace(request, max_new_tokens=min(16, request.max_new_tokens)))
        # OpenAI gives no count when reasoning takes all the room, and Anthropic refuses so little.
        has_no_count = not result.input_tokens if isinstance(result, Reply) else result.kind == "HTTP 400"
        result = await self._send(request) if has_no_count else result
        for limit in (each for each in (*MORE_ROOM, ROOM_TO_REASON) if each > request.max_new_tokens):
            if isinstance(result, Reply) and result.truncated and not (result.text or result.input_tokens):
                result = await self._send(replace(request, max_new_tokens=limit))
        return result


def is_plainly_cut(request: Request, count: int) -> bool:
    """Whether a long prompt has a count that no tokenizer would give."""
    return (
        3 * count < _estimate(request) >= _LONG and 3 * count < _fewest_tokens(request) and _is_a_count(request, count)
    )


def _is_a_count(request: Request, count: int) -> bool:
    """Whether a number could be one. Even a cut leaves the last message, or a context's worth of it."""
    return count > 0 and count >= min(_WORDS, len(request.prompt) // 6)


def _is_a_contexts_size(count: int) -> bool:
    return any(each >= 256 and (each.bit_count() == 1 or each % 500 == 0) for each in (count, count + 1))


def _estimate(request: Request) -> int:
    """Estimate the tokens of all but the images."""
    size = sum(
        len(each.text.encode(errors="replace")) + sum(map(len, map(str, each.tool_calls))) for each in request.messages
    )
    return (size + (len(json.dumps(request.tools)) if request.tools else 0)) // 4


def _fewest_tokens(request: Request) -> int:
    """Give a low estimate for the text. English has under 4 letters to a token, and Chinese under 2."""
    letters = _NOT_A_LETTER.sub("", " ".join(message.text for message in request.messages))
    return len(letters) // 5 + len(_SYLLABLE.findall(letters)) // 4


def _padded(request: Request, more: int = 0) -> tuple[Request, int]:
    """Add filler to the system prompt, the first and the middle turn, and the end. Returns how many words that is."""
    messages = list(request.messages)
    users = [index for index, message in enumerate(messages) if message.role == "user"] or [0]
    before = {0: _WORDS} if messages[0].role == "system" else {}
    before |= {users[len(users) // 2]: _WORDS} | {users[0]: _WORDS + more}
    for index, words in before.items():
        messages[index] = replace(messages[index], text=_FILLER * words + messages[index].text)
    messages[-1] = replace(messages[-1], text=f"{messages[-1].text} {_FILLER * _WORDS}".rstrip())
    return replace(request, messages=tuple(messages)), sum(before.values()) + _WORDS


def _counted(result: Reply | FailedTry) -> int:
    """Return a test request's count of prompt tokens. Raises SampleError if it has none."""
    if isinstance(result, Reply) and result.input_tokens:
        return result.input_tokens
    cause = "it gave no count of tokens" if isinstance(result, Reply) else result.kind
    raise SampleError(f"it could not be checked that the whole prompt arrived: {cause}")
