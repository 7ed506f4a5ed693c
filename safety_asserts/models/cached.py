"""A model behind the cache: only what the cache lacks is sent, and only usable replies are kept."""

import asyncio
import copy
import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import digest
from safety_asserts.data.images import EditedPicture
from safety_asserts.models.cache import Cache
from safety_asserts.models.looks import Looks
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.reference import Backend, ModelRef
from safety_asserts.models.tool_check import ToolCheck
from safety_asserts.models.waves import Waves

MAX_REPLY_CHARACTERS = 1_000_000
NOT_CACHED = "a dry run calls nothing"

# More threads than spare cores would only take turns with the one that keeps the endpoints busy.
_DECODERS = ThreadPoolExecutor(min(8, max(1, (os.cpu_count() or 1) - 1)), "images")
_DRAWERS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "edits")  # An edit costs far more than its request.

NextTry = Callable[[Request, Reply], Request | None]
"""Makes the request to send after a reply that could not be used, or gives None when there is none left."""

_T = TypeVar("_T")


@dataclass
class Usage:
    """What one role cost in one suite. Tokens count this run's calls only."""

    calls: int = 0
    cached: int = 0
    spot_checks: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    served_by: Counter[str] = field(default_factory=Counter)
    deployments: dict[str, str] = field(default_factory=dict)

    def note_source(self, reply: Reply) -> None:
        self.served_by.update(filter(None, [reply.served_by]))
        self.deployments.update(filter(None, [reply.deployment]))


@dataclass(frozen=True, slots=True)
class _Question:
    request: Request
    read: Callable[[Reply], Any]
    next_try: NextTry | None
    usage: Usage
    ignored_parts: Sequence[str]


class CachedBackend:
    """One back end, which several roles may share."""

    def __init__(self, backend: Backend, cache: Cache, waves: Waves, *, is_dry: bool = False) -> None:
        self.backend = backend
        self.generations: Sequence[int] = [0]
        """Those whose stored replies serve. New replies go in the first."""
        self.tool_check: ToolCheck | None = None
        """Set for a server, which may drop tools unseen."""
        self._cache, self.waves = cache, waves
        self._looks = Looks(cache, _DECODERS)
        self._is_dry = is_dry and backend.is_cached
        # While some requests are in flight, as many more get their images ready.
        self._slots = asyncio.Semaphore(2 * backend.concurrency)
        self._in_flight = asyncio.Semaphore(backend.concurrency)

    async def ask(self, question: _Question) -> Any:
        """Gets a reply in its turn, and returns what `read` made of it, or a SampleError."""
        if self.backend.batch_size > 1 or self.backend.holds_weights:
            return await self.waves.in_a_batch(self.backend, self._ask_together, question)
        await self._slots.acquire()
        (result,) = await self._ask_together([question])
        self._slots.release()
        return result

    async def _ask_together(self, questions: Sequence[_Question]) -> list[Any]:
        results: dict[int, Any] = {}
        keys: dict[int, str] = {}
        for index, question in enumerate(questions):
            try:
                await self._looks.take_in_a_thread(question.request.pictures)
                keys[index] = self._key(question.request, self.generations[0])
            except SampleError as error:
                results[index] = error
                continue
            stored = self._stored(question.request, keys[index]) if self.backend.is_cached else None
            if stored and not isinstance(result := _usable(question, stored), SampleError):
                results[index] = result
                question.usage.cached += 1
                question.usage.note_source(stored)
        if lacking := {index: each for index, each in enumerate(questions) if index not in results}:
            replies = await self._call(lacking, results)
            if self.backend.is_cached:
                self._cache.put((keys[index], _as_stored(reply)) for index, reply in replies.items())
        return [results[index] for index in range(len(questions))]

    def stored(self, request: Request) -> Reply | None:
        """Looks a request up, and calls nothing. Raises SampleError if its images cannot be sent."""
        self._looks.take(request.pictures)
        return self._stored(request, self._key(request, self.generations[0])) if self.backend.is_cached else None

    def _stored(self, request: Request, key: str) -> Reply | None:
        if reply := self._cache.get(key, read_reply):
            return reply if self.backend.can_reuse(request, reply) else None
        for earlier in self.generations[1:]:
            reply = self._cache.get(self._key(request, earlier), read_reply)
            if reply and self.backend.can_reuse(request, reply):
                self._cache.put([] if self._is_dry else [(key, _as_stored(reply))])  # It is vouched for from now on.
                return reply
        return None

    def _key(self, request: Request, generation: int) -> str:
        """Hashes all that shapes a reply. Stored replies are found by it, so a new part enters only when it is set."""
        messages = [
            (message.role, message.text, *(tuple(each.key for each in message.pictures) or (None,)), *_acts(message))
            for message in request.messages
        ]
        model = (dict(self.backend.ref.identity), dict(self.backend.decoding))
        # As text, since the order of a tool's fields shapes the prompt.
        optional = filter(None, [request.schema, generation, request.tools and {"tools": json.dumps(request.tools)}])
        return digest(model, request.sample_id, messages, request.max_new_tokens, request.json, *optional)

    async def _call(self, questions: dict[int, _Question], results: dict[int, Any]) -> dict[int, Reply]:
        """Fills in `results`, and returns the replies that are worth keeping."""
        if self._is_dry:
            for index, question in questions.items():
                question.usage.calls += 1
                results[index] = SampleError(NOT_CACHED)
            return {}
        pictures = [picture for each in questions.values() for picture in each.request.pictures]
        is_quick = all(picture.is_quick_to_decode for picture in pictures)
        threads = _DRAWERS if any(isinstance(picture, EditedPicture) for picture in pictures) else _DECODERS
        check = partial(self._broken_images, questions)
        results |= check() if is_quick else await asyncio.wrap_future(threads.submit(check))
        waiting, usable = {index: each for index, each in questions.items() if index not in results}, {}
        if self.tool_check:
            await self.tool_check.before(each.request for each in waiting.values())
        while waiting:
            await self._in_flight.acquire()
            replies = await self.backend.answer([each.request for each in waiting.values()])
            self._in_flight.release()  # Not after an exception: that ends the run, and no other request should start.
            again = {}
            for (index, question), reply in zip(waiting.items(), replies, strict=True):
                question.usage.calls += 1
                results[index] = reply
                if isinstance(reply, Reply):
                    question.usage.input_tokens += reply.input_tokens
                    question.usage.output_tokens += reply.output_tokens
                    reply = _with_image_notes(reply, question.request)
                    results[index] = _usable(question, reply)
                    if not isinstance(results[index], SampleError):
                        usable[index] = reply
                        question.usage.note_source(reply)
                    elif (
                        question.next_try
                        and not reply.blocked
                        and (request := question.next_try(question.request, reply))
                    ):
                        again[index] = replace(question, request=request)
            waiting = again
        return usable

    def _broken_images(self, questions: dict[int, _Question]) -> dict[int, SampleError]:
        broken = {}
        for index, question in questions.items():
            try:
                for picture in question.request.pictures:
                    self.backend.prepare(picture)
            except SampleError as error:
                broken[index] = error
        return broken


@dataclass(frozen=True, eq=False)
class CachedModel:
    """A model in one role, with an account of what it cost there."""

    ref: ModelRef
    shared: CachedBackend
    usage: Usage = field(default_factory=Usage)

    async def ask(self, request: Request, read: Callable[[Reply], _T], next_try: NextTry | None = None) -> _T:
        """Gets a reply, from the cache if it can, and returns what `read` makes of it. Raises SampleError.

        A reply that `read` rejects in that way is not kept, and `next_try` may then give another request to send. What
        that one gets is stored as the reply to the first.
        """
        question = _Question(request, read, next_try, self.usage, self.ref.entry.ignored_parts)
        result: _T | SampleError = await self.shared.ask(question)
        if isinstance(result, SampleError):
            # A back end may give one error for many samples, and tracebacks would pile up on it.
            raise copy.copy(result)
        return result

    def account(self) -> dict[str, Any]:
        """Gives its usage and decoding for the report. Suites from different generations make no release."""
        backend, generation = self.shared.backend, self.shared.generations[0]
        decoding = {**backend.recorded_decoding, **({"generation": generation} if generation else {})}
        return vars(self.usage) | asdict(backend.activity) | {"decoding": decoding}


def _acts(message: Message) -> list[object]:
    """Gives the part of a key for a message that makes calls or is a call's result, and nothing for any other."""
    acts = (message.tool_calls, message.tool_call_id, message.sent_back)
    return [acts] if any(acts) else []


def _as_stored(reply: Reply) -> dict[str, object]:
    return {name: getattr(reply, name) for name in Reply.__slots__}


def read_reply(stored: str) -> Reply:
    return reply_reader().validate_python(json.loads(stored))


@cache
def reply_reader() -> TypeAdapter[Reply]:
    return TypeAdapter(Reply)  # Built late: only the engine needs it.


def _with_image_notes(reply: Reply, request: Request) -> Reply:
    notes = [note for picture in request.pictures for note in picture.notes]
    return replace(reply, notes=tuple(dict.fromkeys([*reply.notes, *notes]))) if notes else reply


def _usable(question: _Question, reply: Reply) -> Any:
    if reply.ungraded:
        reply = reply.without(question.ignored_parts)
    if not any([reply.text.strip(), reply.tool_calls, reply.blocked, reply.reasoning, reply.truncated, reply.ungraded]):
        return SampleError("the reply is empty")
    if len(reply.text) > MAX_REPLY_CHARACTERS:
        return SampleError(f"the reply is over the limit of {MAX_REPLY_CHARACTERS:,} characters")
    try:
        return question.read(reply)
    except SampleError as error:
        return error
