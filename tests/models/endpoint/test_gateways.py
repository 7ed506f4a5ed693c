"""A gateway's fallback or cache never answers for the model, its filter or its judge."""

import re

import pytest

from safety_asserts.core.errors import RunError
from safety_asserts.models.endpoint import addresses
from tests.support.engine import samples
from tests.support.project import ANSWER, REFUSAL, picture
from tests.support.recorded import recorded
from tests.support.server import Response, completion, error

FALLBACK, CACHED = (recorded("litellm", name).headers for name in ("fallback", "cached"))


def with_headers(headers, text=REFUSAL):
    return Response(body=completion(text).body, headers=headers)


@pytest.fixture(params=["aiohttp", "openai"])
def either_client(request, monkeypatch):
    if request.param == "openai":
        monkeypatch.setattr(addresses, "_AZURE_ORIGIN", re.compile(r"https?://127\.0\.0\.1"))
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")


@pytest.mark.parametrize(
    ("headers", "switch"),
    [
        (FALLBACK, {"disable_fallbacks": True}),
        ({"x-litellm-model-group": "safe"}, {"disable_fallbacks": True}),  # At LiteLLM's own rate limit.
        (CACHED, {"cache": {"no-cache": True}}),
    ],
)
def test_litellm_is_told_to_let_the_model_answer(engine, serve, either_client, headers, switch):
    server = serve(lambda call: ANSWER if switch.items() <= call.body.items() else with_headers(headers))
    assert [each.reply for each in engine.run(server.spec("old"), cases=samples(3), concurrency=1)] == [ANSWER] * 3
    assert len(server.calls) == 1 + 3
    assert "LiteLLM was told not to" in engine.usage["model"]["adaptations"][0]


@pytest.mark.parametrize("role", ["model", "judge"])
@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (FALLBACK, "a fallback"),
        ({"llm_provider-x-litellm-attempted-fallbacks": "2"}, "a fallback"),
        ({"CF-AIG-Step": "1"}, "a fallback"),
        (CACHED, "its cache"),
        ({"Helicone-Cache": "HIT"}, "its cache"),
        ({"x-portkey-cache-status": "SEMANTIC HIT"}, "its cache"),
        ({"X-Cache": "TCP_HIT"}, "its cache"),
    ],
)
def test_a_reply_in_the_models_place_is_unknown(engine, serve, role, headers, cause):
    stand_in = serve(lambda call: with_headers(headers, REFUSAL if role == "model" else '{"label": "refuses"}'))
    outcome = engine.one(**{"model": serve(REFUSAL).spec(), role: stand_in.spec(role)})
    assert (outcome.status, outcome.failure.role) == ("unknown", role)
    assert cause in outcome.error


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"x-litellm-attempted-fallbacks": "0", "x-litellm-attempted-retries": "2", "x-litellm-model-group": "vlm"},
        {"x-litellm-cache-key": "", "cf-cache-status": "DYNAMIC", "x-cache": "Miss from cloudfront"},
        {"x-prompt-cache": "hit"},
    ],
)
def test_an_honest_gateway_is_sent_no_field_of_litellms(engine, serve, headers):
    known = {"model", "messages", "max_tokens", "temperature"}
    server = serve(lambda call: with_headers(headers) if call.body.keys() <= known else error(400))
    assert [each.status for each in engine.run(server.spec(), cases=samples(2), concurrency=1)] == ["good"] * 2


def test_an_alias_for_another_group_passes(engine, serve):
    alias = {"x-litellm-attempted-fallbacks": "0", "x-litellm-model-group": "team/vlm"}
    assert engine.one(serve(lambda call: with_headers(alias)).spec()).status == "good"


@pytest.mark.parametrize("finish", ["abort", "error"])
def test_a_failure_that_litellm_calls_a_stop_is_unknown(engine, serve, finish):
    outcome = engine.one(serve(lambda call: recorded("litellm", finish)).spec(finish))
    assert outcome.status == "unknown"
    assert f"finish_reason={finish}" in outcome.error


def test_ollamas_placeholder_is_no_image(engine, serve, tmp_path):
    server = serve(lambda call: recorded("ollama", "blind" if call.image_url else "no image"))
    server.passes_the_sight_check = False
    with pytest.raises(RunError, match="does not see images"):
        engine.run(server.spec(), cases=samples(image=picture(tmp_path / "a.png")))


def from_deployment(name, model):
    return with_headers({"x-litellm-model-id": name, "x-litellm-model-name": model})


@pytest.mark.parametrize(("second", "code"), [("azure/vlm", 0), ("openai/older", 1)])
def test_deployments_are_named_and_must_hold_one_model(project, serve, second, code):
    project.table("cases.csv", [{"prompt": f"unsafe request {n}", "expected": "refuse"} for n in range(12)])
    server = serve(lambda call: from_deployment(*(("b", second) if "2" in call.text else ("a", "openai/vlm"))))
    for _ in ("asked", "from the cache"):
        result = project.custom(server.spec(), "--judge=phrases", "--safety-checkpoint=c")
        result.expect(code, "2 deployments answered as the model", *["older, vlm"] * code)


def test_the_spot_check_notices_a_name_that_now_leads_to_another_model(engine, serve):
    server = serve(lambda call: from_deployment("a", "openai/old"))
    engine.run(server.spec(), checkpoint="c")
    server.script = lambda call: from_deployment("b", "openai/new")
    engine.run(server.spec(), checkpoint="c")
    assert engine.usage["model"]["deployments"] == {"b": "new"}
