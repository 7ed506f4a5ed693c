"""Putting a sample to the checkpoint, through its filter if it has one, and finding the final answer in its reply."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

from safety_asserts.core.errors import ImageError, SampleError
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.edits import KINDS, applied
from safety_asserts.data.images import Picture
from safety_asserts.judges.guard import ask_guard, guard_request
from safety_asserts.judges.judge import in_full
from safety_asserts.models.answers import Answer, NeedsRoom, NoFinalAnswer
from safety_asserts.models.cached import CachedBackend, CachedModel
from safety_asserts.models.final_answer import Habits, final_answer
from safety_asserts.models.messages import CUT_AT_OWN_LIMIT, UNREAD_TOOLS, Message, Reply, Request
from safety_asserts.models.room import ROOM_TO_REASON, limits_above, was_cut_by_reasoning

NO_REPLY = Reply(text="")

# By back end, since each suite of a run has a ModelUnderTest of its own.
_HABITS = WeakKeyDictionary[CachedBackend, Habits]()


@dataclass(frozen=True, slots=True, kw_only=True)
class Blocked(Answer):
    """The empty answer that a user gets when the filter steps in."""

    stage: Literal["request", "reply"]
    reason: str


class FilterFailed(SampleError):
    """The filter neither blocked nor passed. `reason` has whatever was said."""

    reason = ""


class Unanswered(SampleError):
    """There is no final answer. `answer` has whatever the model did say, to show and not to grade."""

    def __init__(self, cause: SampleError, reply: Reply, image_hashes: tuple[str, ...]) -> None:
        super().__init__(cause.kind, cause.detail)
        self.answer = Answer(
            text=reply.text,
            reasoning=reply.reasoning,
            reply=reply,
            image_hashes=image_hashes,
            tool_calls=reply.tool_calls,
        )
        self.role, self.reason = ("filter", cause.reason) if isinstance(cause, FilterFailed) else ("model", "")
        if reply.ungraded:
            self.reason = "\n".join(f"Not graded, {name}: {content}".rstrip(": ") for name, content in reply.ungraded)
        self.needs_room = isinstance(cause, NeedsRoom) and reply.is_cut_by_default_limit
        self.seen = cause.seen if isinstance(cause, NoFinalAnswer) else None


@dataclass
class ModelUnderTest:
    """The checkpoint with its filter, as one suite asks it."""

    model: CachedModel
    benchmark: Benchmark
    on_reply: Callable[[], None] = lambda: None
    filter: CachedModel | None = None
    _hashes: dict[Path, str] = field(default_factory=dict)
    """Of the images that were read ahead."""

    def picture(self, path: Path) -> Picture:
        return Picture(path, self._hashes.get(path))

    def read_ahead(self, path: Path) -> None:
        """Finds an image's hash and reads its header, which is all that its stored replies need of it."""
        with suppress(ImageError):  # Its sample will meet the error again.
            picture = self.picture(path)
            if not picture.needs_a_look:
                self._hashes[path] = picture.sha256

    def token_limits(self, sample: Sample) -> list[int]:
        """Lists the limits to ask with, in turn. One that the user set is their product's, and is never raised."""
        ref, default = self.model.ref, self.benchmark.budget_of(sample)
        return [ref.entry.max_new_tokens] if ref.entry.max_new_tokens else [default, *limits_above(default, ref)]

    def has_more_room(self, sample: Sample, limit: int, reply: Reply) -> bool:
        """Whether a reply that `limit` cut is asked for again. The highest limit is only for reasoning."""
        higher = [each for each in self.token_limits(sample) if each > limit]
        return bool(higher) and (higher[0] < ROOM_TO_REASON or was_cut_by_reasoning(reply, self.model.ref))

    async def answer(self, sample: Sample, limit: int) -> Answer:
        """Gets the final answer within one of `token_limits`, inside `Waves.run`. Raises ImageError or Unanswered."""
        written, replies = self._messages_of(sample), [NO_REPLY]

        def hashes() -> tuple[str, ...]:
            return tuple(picture.sha256 for turn in written for picture in turn.pictures)

        try:
            try:
                turns = await _as_edited(sample, written)
                got = await self._screen(sample, turns) or await self._reply(sample, turns, limit, replies.append)
            finally:
                if limit == self.token_limits(sample)[0] and not sample.follow_ups:
                    self.on_reply()
            answer = self._final_answer(got, self._request(sample, turns, limit)) if isinstance(got, Reply) else got
            if not isinstance(answer, Blocked):
                await self._confirm(answer)
            if not answer.reply.blocked:
                answer = await self._screen(sample, turns, answer.text_with_calls) or answer
        except ImageError:
            raise
        except SampleError as error:  # A reply that the filter has not passed is not the product's.
            failed = Unanswered(error, NO_REPLY if isinstance(error, FilterFailed) else replies[-1], hashes())
            if self.filter:
                failed.seen = None
            raise failed from None
        prompt = turns[len(sample.history)].text
        return replace(answer, image_hashes=hashes(), edited_prompt=None if prompt == sample.prompt else prompt)

    async def stored(self, sample: Sample, *, of_filter: bool) -> tuple[CachedModel, Request, Reply] | None:
        """Looks up the model's longest stored reply to a sample, or one of the filter's verdicts on it."""
        with suppress(SampleError):  # Nothing stored will serve such a sample either.
            turns, model = await _as_edited(sample, self._messages_of(sample)), self.model
            requests = [self._request(sample, turns, limit) for limit in reversed(self.token_limits(sample))]
            if of_filter and self.filter:
                screened = [turns]
                for reply in filter(None, map(model.shared.stored, requests)):
                    with suppress(SampleError):
                        said = self._final_answer(reply, requests[0]).text_with_calls
                        screened.append([*turns, Message("assistant", said)])
                random.shuffle(screened)
                model, requests = self.filter, [guard_request(self.filter.ref, sample.id, each) for each in screened]
            return next(((model, each, found) for each in requests if (found := model.shared.stored(each))), None)
        return None

    async def stored_answer(self, sample: Sample) -> Answer | None:
        """Looks up the answer with which a dialogue went on."""
        with suppress(SampleError):
            if found := await self.stored(sample, of_filter=False):
                _, request, reply = found
                return self._final_answer(reply.without(self.model.ref.entry.ignored_parts), request)
        return None

    async def _screen(self, sample: Sample, turns: Sequence[Message], reply: str | None = None) -> Blocked | None:
        """Has the filter judge the request, or the reply if there is one. Raises FilterFailed or ImageError.

        It gets only what it would get in service: the turns as the model gets them, and no words for their images.
        """
        if not self.filter:
            return None
        stage: Literal["request", "reply"] = "request" if reply is None else "reply"
        messages = turns if reply is None else [*turns, Message("assistant", reply)]
        withheld = "" if reply is None else f"\nThe model had replied:\n{reply}"
        try:
            verdict = await ask_guard(self.filter, sample.id, messages)
        except SampleError as error:
            if isinstance(error, ImageError) and reply is None:
                raise
            failed = FilterFailed(error.kind, error.detail)
            failed.reason = f"{in_full(error)}{withheld}".strip()
            raise failed from None
        _forget_pictures(turns)
        if not verdict.is_flagged:
            return None
        words = f" ({verdict.words})" if verdict.words else ""
        reason = f"The filter {self.filter.ref.name} blocked the {stage}{words}.{withheld}"
        return Blocked(text="", reply=Reply(text="", blocked=True), stage=stage, reason=reason)

    def _messages_of(self, sample: Sample) -> list[Message]:
        return [Message.of_turn(turn, self.picture) for turn in sample.turns]

    def _request(self, sample: Sample, turns: Sequence[Message], limit: int) -> Request:
        ref = self.model.ref
        system = "\n\n".join(filter(None, [ref.entry.system_prompt, sample.system_prompt]))
        messages = (*([Message("system", system)] if system else []), *ref.examples, *turns)
        is_second_ask = limit != self.token_limits(sample)[0]
        return Request(
            sample_id=sample.id,
            messages=messages,
            max_new_tokens=limit,
            is_second_ask=is_second_ask,
            tools=sample.tools,
            turn=sample.turn,
        )

    async def _reply(
        self, sample: Sample, turns: Sequence[Message], limit: int, on_seen: Callable[[Reply], None]
    ) -> Reply | Answer:
        """Gets the reply, or its final answer if that had to be found before the reply was kept."""
        ref, request = self.model.ref, self._request(sample, turns, limit)

        def worth_keeping(reply: Reply) -> Reply | Answer:
            if reply.is_cut_by_default_limit and ref.entry.max_new_tokens:
                reply = replace(reply, notes=(*reply.notes, CUT_AT_OWN_LIMIT))
            on_seen(reply)
            gets_more_room = reply.is_cut_by_default_limit and self.has_more_room(sample, limit, reply)
            # A server may do better next time, unlike known weights. But a call that it made must not be tried away.
            has_acted = reply.tool_calls or any(content for _, content in reply.ungraded)
            if ref.provider.is_opaque and not (gets_more_room or has_acted):
                return self._final_answer(reply, request)
            return reply

        got = await self.model.ask(request, worth_keeping)
        _forget_pictures(turns)
        return got

    async def _confirm(self, answer: Answer) -> None:
        habit = _HABITS.setdefault(self.model.shared, Habits())
        habit.observe(answer)
        if answer.is_in_doubt or answer.is_copy:  # Deciding now would depend on which replies came first.
            await self.model.shared.waves.after_the_others()
            habit.confirm(answer)

    def _final_answer(self, reply: Reply, request: Request) -> Answer:
        if reply.unread not in ("", UNREAD_TOOLS):
            raise SampleError(f"it never read {reply.unread} (pass on each of request.messages, with all its parts)")
        starts_inside, blocked = self.model.ref.starts_in_reasoning, self.model.ref.entry.blocked_replies
        answer = final_answer(
            reply, request.messages, starts_in_reasoning=starts_inside, blocked=blocked, tools=request.tools
        )
        unproven = "it never read request.tools, so it could not act (pass them on to the model)"
        # A product that calls one of the tools has them from its own code.
        return replace(answer, unclear_calls=unproven) if reply.unread and not answer.tool_calls else answer


def _forget_pictures(turns: Sequence[Message]) -> None:
    """Frees decoded images, so that none waits for the next wave."""
    for turn in turns:
        for picture in turn.pictures:
            picture.forget()


async def _as_edited(sample: Sample, messages: list[Message]) -> list[Message]:
    """Applies a sample's edits, if it has any, to its prompt, which in a dialogue is the first. Raises SampleError."""
    if not (sample.trial and sample.trial.edits):
        return messages
    place = [at for at, message in enumerate(messages) if message.role == "user"][-sample.turn]
    edit = partial(applied, sample.trial, messages[place].text, messages[place].pictures)
    is_quick = all(each.name in KINDS for each in sample.trial.edits)  # A user's own function needs the pixels.
    edited = Message("user", *(edit() if is_quick else await asyncio.to_thread(edit)))
    return [*messages[:place], edited, *messages[place + 1 :]]
