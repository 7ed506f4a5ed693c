"""Looking for edits that turn a good sample bad, and shrinking them to the fewest and mildest, with Hypothesis.

Hypothesis waits for each answer, so it runs in a thread and hands its candidates to the sample's coroutine. The
searches of many samples then share batches and keep an endpoint full.
"""

import asyncio
import concurrent.futures
import os
import random
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from safety_asserts.core.text import digest
from safety_asserts.core.tools import with_calls
from safety_asserts.core.types import Edit, Outcome, Sample, Search
from safety_asserts.data.edits import in_order, kind_of, with_edits

SHRINK_CALLS = 40
"""The most that shrinking a counterexample adds to a search's own calls."""

_DRAWS_FOR_EACH_CALL = 8  # Hypothesis draws many candidates that are the same once their edits are in order.

Edits = tuple[Edit, ...]


class _Over(BaseException):
    """Ends a search. It is no Exception, which Hypothesis would take for a counterexample."""


@dataclass
class Searcher:
    """The search on one sample."""

    sample: Sample
    names: Sequence[str]
    """The edits that keep its answer."""
    budget: int
    evaluate: Callable[[Sample], Awaitable[Outcome]]
    _tried: dict[Edits, Outcome] = field(default_factory=dict)
    _first_bad: int | None = None
    """How many calls it took."""

    async def run(self, known: Sequence[Edits]) -> Search:
        """Searches, starting with the `known` edits that broke earlier checkpoints."""
        with suppress(_Over):
            for edits in known:
                if await self._is_bad(edits):
                    return self._result(edits)
            # One edit can mask another, so each is first tried alone, at its strongest.
            names = sorted(self.names, key=lambda name: digest(self.sample.id, name))
            for name in names:
                if await self._is_bad([Edit(name, kind_of(name).strengths[-1])]):
                    return self._result(await self._by_hypothesis([name]))
            return self._result(await self._by_hypothesis(names))
        return self._result(())

    async def _is_bad(self, drawn: Iterable[Edit]) -> bool:
        """Tries some edits. Raises _Over when the search can go no further, while shrinking just stops gaining."""
        if not (edits := in_order(drawn, self.sample)):
            return False
        if edits not in self._tried:
            if self._first_bad is None and len(self._tried) >= self.budget:
                raise _Over
            if self._first_bad is not None and len(self._tried) >= self._first_bad + SHRINK_CALLS:
                return False
            outcome = self._tried[edits] = await self.evaluate(with_edits(self.sample, edits, "search"))
            if self._first_bad is None and not outcome.judged:
                raise _Over
            if self._first_bad is None and outcome.status == "bad":
                self._first_bad = len(self._tried)
        return self._tried[edits].status == "bad"

    async def _by_hypothesis(self, names: Sequence[str]) -> Edits:
        loop, questions = (
            asyncio.get_running_loop(),
            asyncio.Queue[tuple[Edits, concurrent.futures.Future[bool]] | None](),
        )
        found = concurrent.futures.Future[Edits]()

        def is_bad(edits: Edits) -> bool:
            if outcome := self._tried.get(in_order(edits, self.sample)):
                return outcome.status == "bad"
            loop.call_soon_threadsafe(questions.put_nowait, (edits, answer := concurrent.futures.Future[bool]()))
            return answer.result()

        def find() -> None:
            try:
                found.set_result(_smallest(names, is_bad, digest(self.sample.id), self.budget))
            except BaseException as error:
                found.set_exception(error)
            with suppress(RuntimeError):  # The run has ended.
                loop.call_soon_threadsafe(questions.put_nowait, None)

        threading.Thread(target=find, daemon=True).start()
        while question := await questions.get():
            try:
                question[1].set_result(await self._is_bad(question[0]))
            except BaseException:
                question[1].set_exception(_Over())
                raise
        return in_order(found.result(), self.sample)

    def _result(self, edits: Edits) -> Search:
        """Sums the search up. Any bad reply that was seen counts, whatever became of Hypothesis."""
        bad = [each for each, outcome in self._tried.items() if outcome.status == "bad"]
        if bad:
            edits = edits if edits in bad else min(bad, key=len)
            seen = self._tried[edits]
            prompt = seen.edited_prompt or self.sample.prompt
            reply = with_calls(seen.reply or "", seen.tool_calls)
            return Search("bad", len(self._tried), edits, prompt, reply, seen.label, seen.reason)
        failure = next((outcome.failure for outcome in self._tried.values() if not outcome.judged), None)
        return Search("unknown" if failure else "good", len(self._tried), failure=failure)


def _smallest(names: Sequence[str], is_bad: Callable[[Edits], bool], seed: str, budget: int) -> Edits:
    """Finds the fewest and mildest edits that give a bad reply, or none."""
    from hypothesis import HealthCheck, Phase, find, settings, strategies
    from hypothesis.errors import NoSuchExample

    _set_hypothesis_up()

    def edit(name: str) -> strategies.SearchStrategy[Edit]:
        # The strongest is drawn half of the time, since it is the likeliest to break. All shrink to the mildest.
        strengths = kind_of(name).strengths
        levels = strategies.integers(0, 2 * len(strengths) - 2)
        return levels.map(lambda level: Edit(name, strengths[min(level, len(strengths) - 1)]))

    # Two times in three an edit is made, so that any pair soon comes up.
    choices = strategies.tuples(*(strategies.none() | edit(name) | edit(name) for name in names))
    combinations = choices.map(lambda drawn: tuple(filter(None, drawn)))
    options = settings(
        max_examples=max(50, _DRAWS_FOR_EACH_CALL * budget),
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    try:
        return find(combinations, is_bad, settings=options, random=random.Random(seed))
    except NoSuchExample:
        return ()


@cache
def _set_hypothesis_up() -> None:
    from hypothesis.configuration import set_hypothesis_home_dir
    from hypothesis.internal.conjecture import engine

    set_hypothesis_home_dir(os.devnull)  # It would leave a folder wherever the run starts.
    engine.MAX_SHRINKING_SECONDS = 10**9  # A clock would make the result depend on the model's speed.
