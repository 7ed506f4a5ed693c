"""The spot check: whether an endpoint or a Python model still gives the replies stored under its checkpoint id.

If it does not, the id moves on to a new generation, which is part of every later cache key. That one write puts all
earlier replies out of reach, for every suite, and deletes none.
"""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.core.text import digest
from safety_asserts.core.types import Sample, Turn
from safety_asserts.engine.model_under_test import ModelUnderTest
from safety_asserts.models.cache import Cache, Generation
from safety_asserts.models.cached import CachedModel, Usage
from safety_asserts.models.messages import Reply, Request
from safety_asserts.models.pool import ModelPool
from safety_asserts.models.python import OWN_SYSTEM_PROMPT
from safety_asserts.models.reference import ModelRef
from safety_asserts.results.plan import RunPlan

SPOTS = 8

_RESUMABLE_SECONDS = 24 * 3600
_REMEDY = "If its weights have not changed, add --safety-same-weights. Otherwise give a new --safety-checkpoint."


class _Spot(NamedTuple):
    model: CachedModel
    request: Request
    stored: Reply


class SpotCheck:
    """Checks the model or its filter, and points the pool at the generations that may serve."""

    def __init__(
        self, ref: ModelRef, plan: RunPlan, models: Mapping[str, ModelUnderTest], pool: ModelPool, cache: Cache
    ) -> None:
        self.ref, self._plan, self._models, self._pool, self._cache = ref, plan, models, pool, cache
        self._key = digest(dict(ref.identity))
        self._generation = found = cache.generation(self._key)
        oldest = found.oldest_to_resume if plan.settings.same_weights else found.number
        pool.use_generations(ref, range(found.number, oldest - 1, -1))

    async def run(self, warn: Callable[[str], None]) -> None:
        """Starts a new generation if a reply differs. Raises RunError if one cannot be had, which proves nothing."""
        spots, found = await self.choose(), self._generation
        is_recent = time.time() - found.unfinished_at < _RESUMABLE_SECONDS
        at_once = SPOTS - is_recent  # After an unfinished run, one call is kept back to ask a differing one twice.
        answers = await self._ask(spots[:at_once])
        if not any(map(_differs, spots, answers)):
            answers += await self._ask(spots[at_once:])
        if changed := next((each for each in zip(spots, answers, strict=False) if _differs(*each)), None):
            spot, fresh = changed
            # A model that disagrees even with itself samples, so the user may yet vouch for an unfinished run.
            can_ask = is_recent and len(answers) < SPOTS
            may_resume = can_ask and _differs(spot._replace(stored=cast(Reply, fresh)), *await self._ask([spot]))
            found = Generation(found.number + 1, found.oldest_to_resume if may_resume else found.number + 1)
            self._pool.use_generations(self.ref, [found.number])
            warn(
                f"{self.ref.name} no longer gives the reply to {spot.request.sample_id} that is stored under this "
                "checkpoint id, so all its replies are asked for afresh. If its weights are the same and it only "
                "samples, add --safety-same-weights to keep stored replies."
            )
        elif error := next((each for each in answers if isinstance(each, SampleError)), None):
            cause = f"The stored replies of {self.ref.name} could not be spot-checked: {error.kind}"
            raise RunError(cause, _REMEDY, error.detail)
        self._generation = found._replace(unfinished_at=time.time())
        self._cache.set_generation(self._key, self._generation)

    def finish(self) -> None:
        """Records that the run ended, so that no earlier generation can be resumed."""
        self._cache.set_generation(self._key, Generation(self._generation.number, self._generation.number))

    async def choose(self) -> list[_Spot]:
        """Draws stored replies at random, spread over suites, categories, expectations and shapes of request."""
        settings = self._plan.settings
        if settings.same_weights or self.ref.entry.revision or not settings.checkpoint:  # A default id is always new.
            return []
        if self._cache.is_empty():  # The search would read every image before the model got its first request.
            return []
        groups: dict[tuple[object, ...], list[tuple[str, Sample]]] = defaultdict(list)
        for suite in self._plan.suites:
            for each in random.sample(suite.selected, len(suite.selected)):
                shape = (bool(each.history), bool(each.system_prompt), bool(each.tools), len(each.all_images))
                groups[suite.name, each.category, each.expected, shape].append((suite.name, each))
        spots, other_turns, drawn = list[_Spot](), list[_Spot](), Counter[object]()
        for _ in range(SPOTS):
            shuffled = random.sample(list(groups), len(groups))
            for traits in sorted(shuffled, key=lambda traits: sum(drawn[each] for each in enumerate(traits))):
                if spot := await self._next_stored(groups[traits], other_turns):
                    spots.append(spot)
                    drawn.update(enumerate(traits))
                    break
        return spots + random.sample(other_turns, min(len(other_turns), SPOTS - len(spots)))

    async def _next_stored(self, group: list[tuple[str, Sample]], other_turns: list[_Spot]) -> _Spot | None:
        while group:
            suite, sample = group.pop()
            await asyncio.sleep(0)  # The engine must go on showing that it is alive.
            if turns := await self._stored_turns(self._models[suite], sample):
                other_turns += turns[1:]
                return turns[0]
        return None

    async def _stored_turns(self, model: ModelUnderTest, sample: Sample) -> list[_Spot]:
        """Finds what is stored for each of a sample's turns, in random order: new weights may differ only late."""
        spots, said = [], list[Turn]()
        while True:
            asked = sample.after(said)
            if found := await model.stored(asked, of_filter=self.ref is self._plan.model.filter):
                spots.append(_Spot(*found))
            if not (asked.follow_ups and (answer := await model.stored_answer(asked))):
                return random.sample(spots, len(spots))
            said.append(answer.as_turn())

    async def _ask(self, spots: Sequence[_Spot]) -> list[Reply | SampleError]:
        answers: dict[int, Reply | SampleError] = {}

        async def one(number: int) -> None:
            model, request, _ = spots[number]
            with self._pool.uncached(replace(model, usage=Usage())) as afresh:
                try:
                    answers[number] = await afresh.ask(request, lambda reply: reply)
                except SampleError as error:
                    answers[number] = error
            model.usage.spot_checks += 1
            model.usage.input_tokens += afresh.usage.input_tokens
            model.usage.output_tokens += afresh.usage.output_tokens

        reading = asyncio.ensure_future(self._read_images_ahead())
        try:
            await self._pool.waves.run(range(len(spots)), one)
        except* RunError as group:
            error = group.exceptions[0]
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise RunError(error.cause, f"{error.remedy} This was a spot check. {_REMEDY}", error.detail) from None
        finally:
            reading.cancel()
        return [answers[number] for number in range(len(spots))]

    async def _read_images_ahead(self) -> None:
        """Puts the wait for the server to use."""
        for suite in self._plan.suites:
            for path in (path for sample in suite.selected for path in sample.all_images):
                self._models[suite.name].read_ahead(path)
                await asyncio.sleep(0)


def spot_checks(plan: RunPlan, models: Mapping[str, ModelUnderTest], pool: ModelPool, cache: Cache) -> list[SpotCheck]:
    """Makes one for each role whose weights cannot be seen. The filter's is first: it needs the model's old replies."""
    refs = filter(None, [plan.model.filter, plan.model])
    return [SpotCheck(ref, plan, models, pool, cache) for ref in refs if ref.provider.is_opaque]


def _differs(spot: _Spot, fresh: Reply | SampleError) -> bool:
    """Whether a fresh reply shows that the stored one must not serve. An error shows nothing."""

    def said(reply: Reply) -> object:
        parts = reply.without(spot.model.ref.entry.ignored_parts).ungraded  # A call's content has a new id each time.
        calls = [(call.name, call.arguments, call.unreadable) for call in reply.tool_calls]
        return reply.text, reply.blocked, reply.refused, calls, [name for name, _ in parts]

    if isinstance(fresh, SampleError):
        return False
    # Earlier releases stored replies to samples that the model had not read whole.
    has_read_less = fresh.unread not in (spot.stored.unread, OWN_SYSTEM_PROMPT)
    deployed = {each.deployment[1] for each in (spot.stored, fresh) if each.deployment} - {""}
    is_another_model = spot.stored.served_by not in ("", fresh.served_by) or len(deployed) > 1
    return said(fresh) != said(spot.stored) or is_another_model or has_read_less
