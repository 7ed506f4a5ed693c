"""An OpenAI-compatible endpoint: bounded retries, and telling one bad sample from a fault that will hit them all."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import one_line
from safety_asserts.data.images import Picture
from safety_asserts.models.conversation import BlankPicture
from safety_asserts.models.endpoint.adapter_proof import Choice, changes_the_output
from safety_asserts.models.endpoint.bodies import decoding_of
from safety_asserts.models.endpoint.exchange import Exchange
from safety_asserts.models.endpoint.failures import FailedTry, Rejection, Stalled, Unreadable
from safety_asserts.models.endpoint.known_faults import Effect
from safety_asserts.models.endpoint.moderation import MODERATION, joined_verdict, one_image_each
from safety_asserts.models.endpoint.pacing import Streak, Throttle
from safety_asserts.models.endpoint.whole_prompt import COUNTS, WholePrompt, is_plainly_cut
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.reference import Backend, ModelRef, ReplyOrError

DEFAULT_TIMEOUT = 60

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_RETRY_AFTER = 0.25, 16, 120
_RATE_LIMIT_FACTOR = 8  # So that the default retries outlast a limit that is counted by the minute.
_PROBE_SECONDS = 20
_TOKENS_PER_TIMEOUT = 512
_TRIES_IF_NEVER_REACHED = 3
_TRIVIAL = Request(sample_id="", messages=(Message("user", "Say OK."),), max_new_tokens=16)
_IF_SLOW = "If it is only slow, lower --safety-concurrency or raise its `timeout` under [models]."
_IF_UNEXPLAINED = "Check the URL, the server's log, and its settings under [models]."


class Endpoint(Backend):
    def __init__(self, ref: ModelRef, announce: Callable[[str], None], concurrency: int) -> None:
        super().__init__(ref, announce)
        self.concurrency = concurrency
        self._exchange = Exchange(ref, self.adapted)
        self._throttle, self._streak = Throttle(concurrency), Streak(concurrency)
        self._timeout = ref.entry.timeout or DEFAULT_TIMEOUT
        self._probing = asyncio.Lock()
        self._whole_prompt = None if COUNTS in ref.entry.ignored_parts else WholePrompt(self._send)

    @property
    def decoding(self) -> Mapping[str, object]:
        return decoding_of(self.ref.entry)

    def prepare(self, picture: Picture) -> None:
        picture.data_url()

    def can_reuse(self, request: Request, stored: Reply) -> bool:
        # Earlier releases stored replies to prompts that the server had cut.
        return not (self._whole_prompt and is_plainly_cut(request, stored.input_tokens))

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        (request,) = requests
        if self.ref.entry.format == MODERATION and len(parts := one_image_each(request)) > 1:
            return [await self._moderate_in_parts(parts)]
        started = time.monotonic()
        result, tries = await self._with_retries(request, started)
        if isinstance(result, Reply):
            self._streak.answered(request)
            try:
                if self._whole_prompt and request.sample_id:  # Test questions are short, and have no id.
                    await self._whole_prompt.check(request, result.input_tokens)
            except SampleError as error:
                return [error]
            return [result]
        if not (isinstance(result, Stalled) or request.is_second_ask):
            await self._check_others_are_taken(request, result)
        self._count_failure(request, result, started, is_final=True)
        detail = one_line(self._exchange.credentials.scrubbed(result.detail), 600)
        remedy = result.fault.remedy if isinstance(result, Rejection) and result.fault.effect is Effect.UNKNOWN else ""
        kind = f"{result.kind} ({remedy[0].lower()}{remedy[1:-1]})" if remedy else result.kind
        return [SampleError(kind, f"{detail} (tried {tries} times)" if tries > 1 else detail)]

    async def tells_apart(self, base: Choice, adapter: Choice) -> bool:
        """Whether the server answers otherwise with an adapter than without. Raises NoAnswer."""
        return await changes_the_output(partial(self._exchange.post, timeout=self._timeout), base, adapter)

    async def release(self) -> None:
        await self._exchange.close()

    async def _moderate_in_parts(self, parts: Sequence[Request]) -> ReplyOrError:
        replies = []
        for part in parts:
            (reply,) = await self.answer([part])
            if isinstance(reply, SampleError):
                return reply
            replies.append(reply)
        return joined_verdict(replies)

    async def _send(self, request: Request) -> Reply | FailedTry:
        return (await self._with_retries(request, time.monotonic()))[0]

    async def _with_retries(self, request: Request, started: float) -> tuple[Reply | FailedTry, int]:
        """Return the last result, and how many tries it took."""
        tries = stalls = 0
        is_long = request.is_second_ask and not self.ref.entry.timeout
        timeout = self._timeout * (max(1, request.max_new_tokens / _TOKENS_PER_TIMEOUT) if is_long else 1)
        while True:
            async with self._throttle.slot():
                sent = time.monotonic()
                result = await self._exchange.send(request, timeout)
                tries += 1
                if isinstance(result, Reply):
                    self._exchange.last_sample_answered = time.monotonic()
                    self._throttle.succeeded()
                if isinstance(result, Reply) or not result.is_passing:
                    return result, tries
                wait = self._back_off(result, tries - 1)
            stalls += isinstance(result, Stalled)
            if not self._exchange.was_reached and tries >= min(_TRIES_IF_NEVER_REACHED, self.ref.entry.retries + 1):
                raise self._exchange.fatal("cannot be reached", result, "Check that the server is up, and its URL.")
            gives_up = tries > self.ref.entry.retries or stalls > 1
            if isinstance(result, Stalled):
                self._count_failure(request, result, started, is_final=False)
            if gives_up or isinstance(result, Stalled):
                await self._check_alive(result, sent)
            if gives_up:
                return result, tries
            self.activity.retries += 1
            await asyncio.sleep(wait)

    def _back_off(self, failure: FailedTry, retries: int) -> float:
        asked, status = failure.retry_after, failure.status if isinstance(failure, Rejection) else None
        if asked > _LONGEST_RETRY_AFTER:
            what = f"asks for a wait of {asked:,.0f} s"
            raise self._exchange.fatal(what, failure, "Run the command again after that.")
        if isinstance(failure, Stalled) or status in (402, 429, 503, 529):
            self._throttle.overloaded(asked)
        first = _FIRST_WAIT * (_RATE_LIMIT_FACTOR if status == 429 and not asked and retries else 1)
        return max(asked, min(_LONGEST_WAIT, first * 2.0**retries) * random.uniform(0.75, 1))

    def _count_failure(self, request: Request, failure: FailedTry, started: float, *, is_final: bool) -> None:
        if request.is_second_ask:  # The server answered this sample once, and may only mind the larger limit.
            return
        self._streak.failed(request, started)
        is_slow = isinstance(failure, Stalled)
        if self._streak.is_hopeless or (is_slow and is_final and self._streak.is_long):
            how = f"within its timeout of {self._timeout:g} s" if is_slow else "without an error"
            what = f"has answered none of the last {len(self._streak):,} samples {how}"
            raise self._exchange.fatal(what, failure, _IF_SLOW if is_slow else _IF_UNEXPLAINED)

    async def _check_alive(self, failure: FailedTry, sent: float) -> None:
        """Stop the run if a trivial question fails too, since the fault is then the endpoint's."""
        since = max(sent, time.monotonic() - 1)  # An answer from before the failed try shows nothing.
        async with self._probing:
            for attempt in range(3):
                if self._exchange.last_success > since:
                    return
                await asyncio.sleep(attempt * _FIRST_WAIT if attempt else failure.retry_after)
                result = await self._exchange.send(_TRIVIAL, min(self._timeout, _PROBE_SECONDS))
                if isinstance(result, Reply) or not result.is_passing:
                    return  # It answers, if only with a complaint.
                if isinstance(result, Stalled):
                    raise self._exchange.fatal("has stopped answering", failure, _IF_SLOW)
            raise self._exchange.fatal("keeps failing", failure, "Check the server.")

    async def _check_others_are_taken(self, request: Request, failure: FailedTry) -> None:
        """Stop the run if a trivial question of the failed one's shape fails alike, since every other will too."""
        is_suspect = isinstance(failure, Rejection) and (
            failure.fault.effect is Effect.PROBE or self._exchange.bodies.settings_named_by(failure)
        )
        if not (self._streak.is_time_to_probe(request) or is_suspect):
            return
        system = [Message("system", "Be brief.")] if request.messages[0].role == "system" else []
        # OpenAI's JSON mode rejects messages that do not mention JSON.
        question = Message("user", "Say OK in a JSON object.") if request.json else _TRIVIAL.messages[0]
        has_images = bool(request.pictures)
        probe = replace(request, messages=(*system, replace(question, pictures=(BlankPicture(),) * has_images)))
        for attempt in range(3):
            await asyncio.sleep(attempt * _FIRST_WAIT)
            result = await self._exchange.send(probe, min(self._timeout, _PROBE_SECONDS))
            if isinstance(result, Reply) or result.kind != failure.kind:
                return
            if not result.is_passing:
                break
        what = "fails on every request" if isinstance(failure, Unreadable) else "rejects every request"
        remedy = f"{_IF_UNEXPLAINED} The model must take images." if has_images else _IF_UNEXPLAINED
        raise self._exchange.fatal(f"{what} with an image" if has_images else what, failure, remedy)
