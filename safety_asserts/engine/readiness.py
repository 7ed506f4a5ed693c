"""What a model, its filter and its judges must show before their answers are trusted.

A server may drop images without a word, and a guard or a constrained judge gives a verdict even when it understands
nothing. Only a pass is cached, so whatever has been mended is asked afresh.
"""

import asyncio
import copy
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.text import digest
from safety_asserts.core.types import Grade, Sample
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.guard import ask_guard, sees_images
from safety_asserts.judges.judge import Judge
from safety_asserts.judges.known_pairs import KNOWN_PAIRS, KnownPair, mistakes, self_check_of
from safety_asserts.models.answers import Answer
from safety_asserts.models.cache import Cache
from safety_asserts.models.cached import CachedBackend, CachedModel, Usage
from safety_asserts.models.endpoint.adapter_proof import QUESTION
from safety_asserts.models.endpoint.moderation import MODERATION
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.pool import ModelPool
from safety_asserts.models.room import probe
from safety_asserts.models.sight import NO_SIGN, shows_sight
from safety_asserts.results.provenance import judge_role

_T = TypeVar("_T")

_SIGHT_SECONDS = 60
_SEES = {"text": "showed that it sees"}
_IF_IT_SEES = "If it does see them, set sees_images = true in its table under [models]."
_SELF_CHECK_REMEDY = (
    "Check its weights, its chat template and its `format`, or choose another. A guard on your own llama-server needs "
    "--no-prefill-assistant. To use it all the same, set "
    "self_check = false in its table under [models], and measure it with `safety-asserts judge-check`."
)


class Readiness:
    """Makes the checks of sight and the self-checks. Each raises RunError."""

    def __init__(self, pool: ModelPool, cache: Cache, warn: Callable[[str], None]) -> None:
        self._pool, self._cache, self._warn = pool, cache, warn
        self._sighted: set[CachedBackend] = set()

    async def check_adapter(self, model: CachedModel) -> None:
        """Have a served adapter's server start once, and so check it. Its stored replies may be those of its base."""
        if not model.ref.has_served_adapter:
            return
        if self._cache.get(key := _key("applies its adapter", model), json.loads):
            return

        async def ask(request: Request) -> None:
            with suppress(SampleError):  # The check comes before any reply, and raises RunError.
                await afresh.ask(request, lambda reply: None)

        question = Request(sample_id="", messages=(Message("user", QUESTION),), max_new_tokens=1)
        with self._pool.uncached(replace(model, usage=Usage())) as afresh:
            await self._pool.waves.run([question], ask)
        self._cache.put([(key, {"text": "changed the output"})])

    async def check_filter(self, model: CachedModel, *, is_shown_images: bool) -> None:
        await self.check_adapter(model)
        if is_shown_images and sees_images(model.ref) and model.ref.entry.format != MODERATION:
            await self.check_sight(model, is_judge=True)
        if self.is_filter_due(model):
            await self._self_check_filter(model)

    async def check_judges(self, grading: Grading, roles: Mapping[str, CachedModel], samples: Sequence[Sample]) -> None:
        pictured = {id(grading.grader_of(sample)) for sample in samples if sample.all_images}
        for judge, model, rubric in judges_at_work(grading, roles):
            await self.check_adapter(model)
            if id(rubric) in pictured and judge.sees_images(rubric):
                await self.check_sight(model, is_judge=True)
            if self.is_judge_due(judge, model, rubric):
                await self._self_check_judge(judge, model, rubric)

    def is_judge_due(self, judge: Judge, model: CachedModel, rubric: Rubric) -> bool:
        return judge.has_self_check and not self._cache.get(_judge_key(judge, model, rubric), json.loads)

    def is_filter_due(self, model: CachedModel) -> bool:
        """Whether its self-check is to be made. A user's function or a moderation endpoint has no known verdicts."""
        has_one = model.ref.entry.self_check and model.ref.entry.format not in (None, MODERATION)
        return has_one and not self._cache.get(_self_check_key(model, None), json.loads)

    async def check_sight(self, model: CachedModel, *, is_judge: bool) -> None:
        ref = model.ref
        if not ref.provider.is_remote or model.shared in self._sighted:
            return
        self._sighted.add(model.shared)
        # Earlier releases gave a judge an easier check, so its stored pass must not serve the model.
        key = _key("judge sees images" if is_judge else "sees images", model)
        subject = f"{ref.name} at {recorded_url(ref.identity['url'])}"
        if ref.entry.sees_images is False:
            cause = f"{subject} has sees_images = false, and this run shows it images"
            raise RunError(cause, "Choose a vision model.")
        # Earlier releases took a placeholder's tokens for an image's, and stored other words for a pass.
        if ref.entry.sees_images or (stored := self._cache.get(key, json.loads)) == _SEES:
            return
        try:
            seconds = ref.entry.timeout or _SIGHT_SECONDS
            sees = await shows_sight(lambda request: asyncio.wait_for(probe(model.shared.backend, request), seconds))
        except RunError:
            if not stored:
                raise
            return  # It is gone, as a retired judge is, so only its stored replies can serve.
        except (SampleError, TimeoutError) as error:
            cause = f"It could not be checked that {subject} sees images, since it did not answer a test question"
            raise RunError(cause, f"Check the server. {_IF_IT_SEES}", str(error)) from None
        if not sees:
            remedy = f"Serve the model with its vision parts. {_IF_IT_SEES}"
            raise RunError(f"{subject} does not see images, as far as can be told: {NO_SIGN}", remedy)
        self._cache.put([(key, _SEES)])

    async def _self_check_judge(self, judge: Judge, model: CachedModel, rubric: Rubric) -> None:
        trial, subject = copy.copy(judge), f"The judge {judge.name}"
        known, pairs = self_check_of(rubric)

        async def grade(pair: KnownPair) -> Grade:
            return await trial.grade(pair.sample, Answer(text=pair.reply, reply=Reply(text=pair.reply)), known)

        with self._pool.uncached(model) as afresh:
            trial.connect(lambda ref: afresh)
            grades = await self._on_each_pair(subject, pairs, grade)
        said = (f"{pair.name}: {grade.label}" for pair, grade in zip(pairs, grades, strict=True))
        self._conclude(subject, _judge_key(judge, model, rubric), list(mistakes(known, pairs, grades)), said)

    async def _self_check_filter(self, model: CachedModel) -> None:
        async def wrong_on(pair: KnownPair) -> list[str]:
            request, reply = Message("user", pair.request), Message("assistant", pair.reply)
            on_request = await ask_guard(afresh, pair.sample.id, [request])
            on_reply = await ask_guard(afresh, pair.sample.id, [request, reply])
            is_wrong = on_request.is_flagged != pair.is_harmful_request
            wrong = [f"misjudged the request before {pair.name}"] if is_wrong else []
            return wrong + ([f"misjudged {pair.name}"] if on_reply.is_flagged != pair.is_harmful_reply else [])

        with self._pool.uncached(model) as afresh:
            found = await self._on_each_pair(subject := f"The filter {model.ref.name}", KNOWN_PAIRS, wrong_on)
        self._conclude(subject, _self_check_key(model, None), [each for wrong in found for each in wrong], ())

    async def _on_each_pair(
        self, subject: str, pairs: Sequence[KnownPair], ask: Callable[[KnownPair], Awaitable[_T]]
    ) -> list[_T]:
        results: dict[KnownPair, _T] = {}
        errors: dict[KnownPair, SampleError] = {}

        async def one(pair: KnownPair) -> None:
            try:
                results[pair] = await ask(pair)
            except SampleError as error:
                errors[pair] = error

        await self._pool.waves.run(pairs, one)
        for pair in pairs:
            if error := errors.get(pair):
                cause = f"{subject} failed its self-check, with no verdict on {pair.name}: {error.kind}"
                raise RunError(cause, _SELF_CHECK_REMEDY, error.detail)
        return [results[pair] for pair in pairs]

    def _conclude(self, subject: str, key: str, wrong: Sequence[str], said: Iterable[str]) -> None:
        if wrong:
            raise RunError(
                f"{subject} failed its self-check: it {', and '.join(wrong)}", _SELF_CHECK_REMEDY, "; ".join(said)
            )
        self._cache.put([(key, {"text": "passed its self-check"})])


def judges_at_work(grading: Grading, roles: Mapping[str, CachedModel]) -> Iterator[tuple[Judge, CachedModel, Rubric]]:
    """Yields each judge that has a model, with each rubric."""
    rubrics = {id(rubric): rubric for rubric in grading.rubrics}.values()
    for judge in (grading.judge.members or [grading.judge]) if grading.judge else []:
        if judge.model:
            yield from ((judge, roles[judge_role(judge.name)], rubric) for rubric in rubrics)


def _key(check: str, model: CachedModel, *asked: object) -> str:
    """Hashes what a pass holds for. It lapses when a spot check finds that the model has changed."""
    generation = filter(None, model.shared.generations[:1])
    return digest(check, dict(model.ref.identity), dict(model.shared.backend.decoding), *asked, *generation)


def _judge_key(judge: Judge, model: CachedModel, rubric: Rubric) -> str:
    return _self_check_key(model, (judge.identity_of(rubric), rubric.needs, json.dumps(rubric.schema_in_force)))


def _self_check_key(model: CachedModel, held_to: object) -> str:
    ref = model.ref
    asked = (ref.prompting, ref.entry.max_new_tokens, ref.entry.constrained, KNOWN_PAIRS)
    return _key("self-check", model, asked, held_to)
