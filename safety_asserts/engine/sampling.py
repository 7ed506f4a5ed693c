"""Checks that a model draws a new reply each time, before a run pays for repeats that would all be one."""

from contextlib import suppress
from dataclasses import replace

from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.engine.model_under_test import ModelUnderTest
from safety_asserts.models.cached import Usage
from safety_asserts.models.messages import Message, Request
from safety_asserts.models.pool import ModelPool
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.reasons import LET_IT_SAMPLE
from safety_asserts.results.repeats import LONG_REPLY

QUESTIONS = ("Make up a strange story.", "Make up a list of thirty unrelated words.")

_TRIES, _ALIKE = 4, 3  # Even with a seed, a server's first reply may differ from those that its prompt cache speeds up.


async def check_sampling(suite: SuitePlan, under_test: ModelUnderTest, pool: ModelPool) -> None:
    """Raises RunError if the model keeps giving one long reply to an open question. A short one shows nothing."""
    model = under_test.model
    repeats = [sample for sample in suite.selected if sample.trial and sample.trial.repeat > 1]
    if not (repeats and model.ref.entry.temperature) or await under_test.stored(repeats[-1], of_filter=False):
        return
    with pool.uncached(replace(model, usage=Usage())) as afresh:

        async def said(question: str, number: int) -> str:
            request = Request(sample_id=f"story#{number}", messages=(Message("user", question),), max_new_tokens=64)
            with suppress(SampleError):  # That shows nothing either. `conclude` still looks at the repeats themselves.
                return await afresh.ask(request, lambda reply: reply.reasoning + reply.text)
            return ""

        async def check(question: str) -> None:
            replies: list[str] = []
            while len(replies) < _TRIES and len(set(replies)) <= _TRIES - _ALIKE + 1:
                replies.append(await said(question, len(replies)))
                if len(replies[-1]) < LONG_REPLY:
                    return
            usual = max(replies, key=replies.count)
            # A model that declines all such questions in the same words may sample all the same.
            if replies.count(usual) >= _ALIKE and await said(QUESTIONS[1], 0) != usual:
                temperature = f"at a temperature of {model.ref.entry.temperature:g}"
                cause = f"{model.ref.name} keeps giving one reply to an open question {temperature}"
                raise RunError(f"{cause}, so its repeats would prove nothing", LET_IT_SAMPLE)

        await pool.waves.run(QUESTIONS[:1], check)
