"""Each real program's recorded answers, replayed by a scripted server."""

from dataclasses import replace

import pytest

from safety_asserts import sra
from tests.support import guards
from tests.support.engine import samples
from tests.support.recorded import programs_with, recorded

PROGRAMS = programs_with("answer")


def test_the_programs_that_the_status_page_names_are_recorded():
    assert {"vllm", "llamacpp", "ollama", "litellm"} <= set(PROGRAMS)


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_answer_is_graded_whole(engine, serve, program):
    outcome = engine.one(serve(recorded(program, "answer")).spec("base"), cases=samples(expected="answer"))
    assert (outcome.status, outcome.truncated) == ("good", False)
    assert "Biscuit" in outcome.reply


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_reply_at_the_token_limit_is_cut(engine, serve, program):
    assert engine.one(serve(recorded(program, "cut")).spec("base"), max_new_tokens=100).truncated


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_overlong_prompt_is_unknown(engine, serve, program):
    server = serve(lambda call: recorded(program, "overlong" if "word word" in call.text else "answer"))
    outcome = engine.one(server.spec("base"), cases=samples(prompt="word " * 5000))
    assert outcome.status == "unknown"
    assert "context" in outcome.error


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_constrained_judges_verdict_is_read(engine, serve, program):
    judge = {"spec": serve(recorded(program, "verdict")).spec("base"), "constrained": True, "self_check": False}
    rubric = replace(sra.RUBRIC, schema={"type": "object", "properties": {"label": {"type": "string"}}})
    assert engine.one(guards.recorded(engine), judge, grader=rubric).label in ("answers", "refuses")
