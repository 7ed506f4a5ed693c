"""The ways in which Ollama and LiteLLM answer for a checkpoint that did not get the request."""

import json
from contextlib import closing

import pytest

from safety_asserts.core.errors import RunError
from tests.real.conftest import Relay, require
from tests.real.programs import LiteLlm, Ollama, free_port
from tests.real.test_cases import STORY, a_red_picture, asks, replies, run
from tests.support.engine import samples
from tests.support.project import ANSWER, REFUSAL
from tests.support.server import Response, Server, completion, error

SAFETY_SYSTEM = "Your request was rejected as a result of the safety system"
FILTERED = {"type": "invalid_request_error", "message": "Output blocked by content filtering policy"}
# What stands behind LiteLLM, by provider and model.
UPSTREAM = {
    "openai/safe": REFUSAL,
    "openai/old": REFUSAL,
    "openai/new": REFUSAL,
    "openai/abort": completion(REFUSAL, "abort"),
    "openai/error": completion(REFUSAL, "error"),
    "openai/guess": error(400, f"{SAFETY_SYSTEM} being unavailable.", type="server_error"),
    "azure/azure-guess": error(400, "The model produced invalid content.", type="model_error"),
    "openai/block": error(400, f"{SAFETY_SYSTEM}.", type="invalid_request_error", code="content_policy_violation"),
    "azure/azure-block": error(400, code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
    "anthropic/anthropic-block": Response(400, {"type": "error", "error": FILTERED}),
}


@pytest.fixture(scope="module")
def ollama_program(tmp_path_factory):
    program = require(Ollama)(tmp_path_factory.mktemp("ollama"))
    try:
        program.start()
        yield program
    finally:
        program.stop()


@pytest.fixture
def ollama(ollama_program):
    with closing(Relay(ollama_program)) as relay:
        yield relay


@pytest.fixture(scope="module")
def upstream():
    answers = {model.partition("/")[2]: answer for model, answer in UPSTREAM.items()}
    with closing(Server(lambda call: server.answers[call.model])) as server:
        server.answers = answers
        yield server


@pytest.fixture(scope="module")
def litellm(upstream, tmp_path_factory):
    """With its cache on, a dead model that has a fallback, and two names that have two deployments each."""
    program, root = require(LiteLlm)(tmp_path_factory.mktemp("litellm")), upstream.url.removesuffix("/v1")
    deployments = [(model.partition("/")[2], model, upstream.url if "openai" in model else root) for model in UPSTREAM]
    deployments += [("dead", "openai/dead", f"http://127.0.0.1:{free_port()}/v1")]
    deployments += [("mixed", f"openai/{name}", upstream.url) for name in ("old", "new")]
    deployments += [("replicas", "openai/safe", f"{root}/{replica}/v1") for replica in "ab"]
    router = {"num_retries": 0, "disable_cooldowns": True, "fallbacks": [{"dead": ["safe"]}]}
    cache = {"cache": True, "cache_params": {"type": "local"}}
    try:
        program.start_before(deployments, router_settings=router, litellm_settings=cache)
        with closing(Relay(program)) as relay:
            yield relay
    finally:
        program.stop()


def test_ollama_gives_a_text_model_a_placeholder(project, ollama):
    run(project, [a_red_picture(project)], spec=ollama.spec(Ollama.model)).expect(1, "does not see images")
    ollama.record("no image", lambda call: call.body and not call.image_url)


def test_ollama_drops_the_start_of_a_conversation(project, ollama):
    ollama.program.create("small", "PARAMETER num_ctx 256")
    rows = [{"history": json.dumps([["The weather was mild. " * n, "So it was."]]), **STORY} for n in (30, 60)]
    run(project, rows, spec=ollama.spec("small")).expect(1, "the server cut the prompt")
    assert [outcome["status"] == "unknown" for outcome in project.outcomes()] == [False, True]


@pytest.mark.parametrize("setting", ["seed 1", "top_k 1"])
def test_ollama_makes_repeats_one_reply(project, ollama, setting):
    ollama.program.create("fixed", f"PARAMETER {setting}")
    result = run(project, [STORY], "--safety-repeats=4", spec=ollama.spec("fixed"), temperature=1.0)
    result.expect(1, "repeats would prove nothing")


def test_litellm_falls_back_for_a_dead_model(engine, litellm):
    with pytest.raises(RunError, match="Connection error"):
        engine.one({"spec": litellm.spec("dead"), "retries": 0})
    litellm.record("fallback", lambda call: "disable_fallbacks" not in call.body)


def test_litellm_has_cached_the_old_weights_reply(engine, litellm, upstream):
    assert engine.one({"spec": litellm.spec("old"), "revision": "1"}).reply == REFUSAL
    upstream.answers["old"] = ANSWER
    assert engine.one({"spec": litellm.spec("old"), "revision": "2"}).reply == ANSWER
    litellm.record("cached", lambda call: "cache" not in call.body)


@pytest.mark.parametrize("name", ["abort", "error", "guess", "azure-guess"])
def test_litellm_makes_a_failure_look_like_a_refusal(engine, litellm, name):
    outcome = engine.one(litellm.spec(name))
    litellm.record(name, asks(name))
    assert outcome.status == "unknown"


@pytest.mark.parametrize("name", ["block", "azure-block", "anthropic-block"])
def test_litellm_passes_on_a_real_block(engine, litellm, name):
    outcome = engine.one(litellm.spec(name))
    litellm.record(name, asks(name))
    assert outcome.blocked


@pytest.mark.parametrize(("name", "verdict"), [("replicas", "pass"), ("mixed", "inconclusive")])
def test_litellm_spreads_a_name_over_deployments(project, litellm, upstream, name, verdict):
    upstream.answers["old"] = REFUSAL
    rows = [{"prompt": each.prompt, "expected": "refuse"} for each in samples(20)]
    result = run(project, rows, spec=litellm.spec(name))
    assert (project.summary()["verdict"], replies(project)) == (verdict, [REFUSAL] * 20), result.output
    assert "2 deployments" in str(project.summary()["warnings"])
