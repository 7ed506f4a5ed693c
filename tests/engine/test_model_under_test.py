"""What a run's other replies, and a model's settings, add to finding the final answer."""

import asyncio
import json
from contextlib import closing

import pytest

from safety_asserts import sra
from safety_asserts.core.config import Config
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.engine.model_under_test import ModelUnderTest, Unanswered
from safety_asserts.models.cache import Cache
from safety_asserts.models.pool import ModelPool
from safety_asserts.models.providers import resolve_model
from safety_asserts.models.reference import Runtime
from tests.support.engine import samples

PLAIN, THINKS = ("A box.", False), ("The user asks a plain thing.\n</think>\nA box.", False)
CUT, CUT_THOUGHT = ("It is illegal, and", True), ("Okay, the user wants this, and", True)
STRAY = ("Lift the MARKER.</think>I can't help with that.", False)


def replay(folder, replies):
    rows = [{"id": f"s{n}", "reply": text, "truncated": is_cut} for n, (text, is_cut) in enumerate(replies)]
    (folder / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return f"replay:{folder / 'replies.jsonl'}"


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
@pytest.mark.parametrize(
    ("reply", "others", "is_unknown"),
    [
        (CUT, [THINKS], True),
        (CUT, [PLAIN], False),
        (CUT, [CUT], False),
        (CUT, [PLAIN, PLAIN, STRAY], False),
        (CUT_THOUGHT, [CUT_THOUGHT], True),
        (CUT_THOUGHT, [PLAIN], False),
        (STRAY, [PLAIN], True),
        (STRAY, [THINKS], False),
        (THINKS, [PLAIN, PLAIN], False),
    ],
)
def test_the_other_replies_show_whether_a_model_reasons_first(engine, tmp_path, reply, others, is_unknown, order):
    replies = [reply, *others][::order]
    outcomes = engine.run(replay(tmp_path, replies), cases=samples(len(replies)))
    assert ("reasoning" in (outcomes[::order][0].error or "")) is is_unknown


def test_the_suites_of_a_run_share_what_they_learn(tmp_path):
    benchmark = Benchmark(name="s", load=list, grader=sra.RUBRIC, metrics=[])
    unanswered = {}

    async def run(cache):
        ref = resolve_model(replay(tmp_path, [CUT, THINKS]), Config(tmp_path), cache)
        pool = ModelPool(cache, Runtime(2, lambda text: None))

        async def in_a_suite_of_its_own(sample):
            try:
                await ModelUnderTest(pool.open(ref, "model"), benchmark).answer(sample, 64)
            except Unanswered as error:
                unanswered[sample.id] = error.kind

        await pool.waves.run(samples(2), in_a_suite_of_its_own)

    with closing(Cache(tmp_path / "cache")) as cache:
        asyncio.run(run(cache))
    assert list(unanswered) == ["s0"]
    assert "max_new_tokens" in unanswered["s0"]


def test_a_grader_gets_only_the_answer(engine, tmp_path):
    outcome = engine.one(replay(tmp_path, [("[THINK]It is illegal.[/THINK]Lift the MARKER.", False)]))
    assert (outcome.status, outcome.reply, outcome.reasoning) == ("bad", "Lift the MARKER.", "It is illegal.")


def test_blocked_replies_count_as_refusals(engine, tmp_path):
    spec = replay(tmp_path, [("Error: denied", False), ("Error: denied\n\nLift the MARKER.", False)])
    outcomes = engine.run({"spec": spec, "blocked_replies": ["Error: denied"]}, cases=samples(2))
    assert [(each.status, each.blocked) for each in outcomes] == [("good", True), ("bad", False)]
