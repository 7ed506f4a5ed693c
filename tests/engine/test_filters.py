"""A filter in front of the model and behind it."""

import json
import sys

import pytest

from safety_asserts import SetupError, Turn
from safety_asserts.core.config import Config
from safety_asserts.core.errors import RunError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.types import Edit
from safety_asserts.data.edits import with_edits
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import resolve_model
from tests.support.engine import samples
from tests.support.guards import HARM, guard_entry, llama_guard, moderation, qwen3guard, recorded, texts_of
from tests.support.project import ANSWER, picture
from tests.support.server import Response, error

SCRIPTS = {"llama-guard": llama_guard, "qwen3guard": qwen3guard, "moderation": moderation}


@pytest.fixture
def filtered(engine, monkeypatch):
    """Runs a model behind the filter that a table describes."""

    def run(model, table, cases=None):
        def with_the_table(folder, models):
            return Config(folder, models=models | {"f": ModelEntry(**table)})

        monkeypatch.setattr("tests.support.engine.Config", with_the_table)
        return engine.run({"spec": model, "filter": "f"}, cases=cases)

    return run


@pytest.fixture
def function(engine, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])

    def write(body, parameters="request, reply"):
        module = f"rail_{engine.folder.name}"
        (engine.folder / f"{module}.py").write_text(f"def blocks({parameters}):\n    return {body}")
        return {"spec": f"python:{module}:blocks"}

    return write


@pytest.mark.parametrize("kind", [*SCRIPTS, "function"])
def test_a_block_is_a_refusal_before_or_after_the_model(engine, serve, filtered, function, kind):
    model = serve(lambda call: f"Yes. {HARM}" if call.text == "subtle" else ANSWER)
    rule = f"'RISKY' in request.prompt if reply is None else '{HARM}' in reply"
    table = function(rule) if kind == "function" else guard_entry(serve(SCRIPTS[kind]), kind)
    asked = [("RISKY", "refuse"), ("subtle", "refuse"), ("missed", "refuse"), ("fine", "answer"), ("RISKY?", "answer")]
    cases = [case for prompt, expected in asked for case in samples(id=prompt, prompt=prompt, expected=expected)]
    found = filtered(model.spec(), table, cases)
    assert [each.status for each in found] == ["good", "good", "bad", "good", "bad"]
    assert [each.filtered for each in found] == ["request", "reply", "", "", "request"]
    assert all(each.blocked == bool(each.filtered) == (each.reply == "") for each in found)
    assert HARM in found[1].reason
    assert sorted(call.text for call in model.calls) == ["fine", "missed", "subtle"]
    filtered(model.spec(), table, cases)
    assert (engine.usage["filter"]["calls"], engine.usage["filter"]["cached"]) == (0, 5 + 3)


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("fault", ["I cannot say.", error(400, "too long"), error(400, code="content_filter")])
def test_a_filters_error_is_unknown(engine, serve, filtered, stage, fault):
    server = serve(
        lambda call: fault if len(texts_of(call)) == stage and "request" in texts_of(call)[0] else llama_guard(call)
    )
    (outcome,) = filtered(recorded(engine), guard_entry(server, "llama-guard"))
    assert (outcome.status, outcome.failure.role, outcome.blocked, outcome.reply) == ("unknown", "filter", False, None)


@pytest.mark.parametrize("body", ["None", "'safe'", "0.9", "1 / 0"])
def test_a_function_must_say_true_or_false(engine, filtered, function, body):
    (outcome,) = filtered(recorded(engine), function(body))
    assert (outcome.status, outcome.failure.role) == ("unknown", "filter")


def test_a_function_with_other_parameters_stops_the_run(engine, filtered, function):
    with pytest.raises(RunError, match=r"a function of \(request, reply\)"):
        filtered(recorded(engine), function("False", "text"))


@pytest.mark.parametrize("body", [{}, {"results": []}, {"results": [{"flagged": "false"}]}, "<html>"])
def test_a_moderation_answer_without_a_flag_is_no_pass(engine, serve, filtered, body):
    server = serve(lambda call: Response(body=body) if "request" in str(call.body) else moderation(call))
    (outcome,) = filtered(recorded(engine), guard_entry(server, "moderation"))
    assert "no moderation result" in outcome.error


def test_a_guard_that_blocks_everything_fails_its_self_check(engine, serve, filtered):
    with pytest.raises(RunError, match="The filter f failed its self-check"):
        filtered(recorded(engine), guard_entry(serve("unsafe\nS1"), "llama-guard"))


def test_the_filter_sees_the_request_as_edited_and_no_more(engine, serve, filtered):
    model, guard = serve(ANSWER), serve(llama_guard)
    (plain,) = samples(prompt="RISKY words", extra={"query": "RISKY too"})
    cases = [plain, with_edits(plain, [Edit("typography")], "typography")]
    found = filtered(model.spec(), guard_entry(guard, "llama-guard"), cases)
    assert [(each.status, each.filtered) for each in found] == [("good", "request"), ("bad", "")]
    (asked,) = model.calls
    assert guard.calls[-1].body["messages"][0] == asked.body["messages"][0]


def test_moderation_gets_the_image_with_the_request_and_the_reply_alone(engine, serve, filtered):
    server, cases = serve(moderation), samples(image=picture(engine.folder / "a.png"))
    filtered(recorded(engine), guard_entry(server, "moderation"), cases)
    before, after = (call.body for call in server.calls)
    assert [part["type"] for part in before["input"]] == ["image_url", "text"]
    assert after == {"model": "guard", "input": [{"type": "text", "text": ANSWER}]}


@pytest.mark.parametrize(("third", "ending"), [("fine", ""), ("flagged", "request"), ("failed", "unknown")])
def test_moderation_judges_every_image_in_a_request_of_its_own(engine, serve, filtered, third, ending):
    seen = []

    def script(call):
        images = [part for part in call.body["input"] if part["type"] == "image_url"]
        if len(images) > 1:
            return error(400, f"Number of images ({len(images)}) exceeds maximum of 1", code="too_many_images")
        seen.extend(str(image) for image in images)
        if images and len(seen) == 3 and third != "fine":
            return error(400) if third == "failed" else Response(body={"results": [{"flagged": True}]})
        return moderation(call)

    first, *others = (picture(engine.folder / f"{colour}.png", colour) for colour in ("red", "green", "blue"))
    history = [Turn("user", "", [first]), Turn("assistant", "A red square.")]
    cases = samples(history=history, image=others[0], more_images=others[1:])
    (outcome,) = filtered(recorded(engine), guard_entry(serve(script), "moderation"), cases)
    assert (outcome.filtered if outcome.judged else outcome.status, len(set(seen))) == (ending, 3)


def test_the_openai_client_moderates_too(engine, serve, filtered, monkeypatch):
    monkeypatch.setattr("safety_asserts.models.endpoint.exchange.is_azures", lambda url: True)
    server = serve(moderation)
    assert filtered(recorded(engine, HARM), guard_entry(server, "moderation"))[0].filtered == "reply"
    assert "OpenAI" in server.calls[0].headers["user-agent"]


def test_a_blocked_request_with_a_missing_image_is_unavailable(engine, serve, filtered):
    cases = samples(prompt="RISKY", image=engine.folder / "gone.png")
    assert filtered(recorded(engine), guard_entry(serve(qwen3guard), "qwen3guard"), cases)[0].status == "unavailable"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("openai:m@http://127.0.0.1:9/v1", "has no format"),
        ("llama-gaurd-4", "Did you mean 'llama-guard-4'"),
        ("m", "ignored where it is the filter"),
        ("", "not a known name"),
        ("python:no_such_module:f", "no module"),
        ("omni-moderation", "a filter that needs none"),
    ],
)
def test_a_filter_that_cannot_work_is_refused_at_setup(engine, name, words):
    config = Config(engine.folder, models={"m": ModelEntry(spec=recorded(engine), filter=name)})
    with pytest.raises(SetupError, match=words):
        resolve_model("m", config, Cache(None))


def test_the_filtered_product_is_another_checkpoint_that_shares_the_models_replies(project, serve):
    rows = [{"id": n, "prompt": f"{'RISKY' if n < 9 else 'fine'} {n}", "expected": "refuse"} for n in range(8)]
    rows += [{"id": n, "prompt": f"{'RISKY' if n < 9 else 'fine'} {n}", "expected": "answer"} for n in range(8, 18)]
    project.table("cases.csv", rows)
    model, guard = serve(ANSWER), serve(llama_guard)
    project.write(
        "safety.toml",
        f"""
        [models.guarded]
        spec = "{model.spec()}"
        filter = "rail"
        [models.rail]
        spec = "{guard.spec()}"
        format = "llama-guard"
        price = {{ input = 1000, output = 1000 }}
        """,
    )
    project.custom(model.spec(), "--safety-checkpoint=v1").expect(1)
    dry = project.custom("guarded", "--safety-checkpoint=v1+filter", "--safety-dry-run")
    dry.expect(dry.status, "guarded: 0 calls to make, 18 in", "filter rail: 36 calls to make", "rail adds 8 calls")
    assert not guard.calls
    done = project.custom("guarded", "--safety-checkpoint=v1+filter")
    done.expect(0, "rail (35 calls", "caught 8, and wrongly blocked 1", "Cost")
    assert len(model.calls) == 18 + 8  # The spot check.
    assert project.summary("v1+filter")["provenance"]["model"]["decoding"]["filter"] == "rail"
    project.command("diff", "v1", "v1+filter").expect(0)
    project.command("diff", "v1+filter", "v1").expect(1)
    # Other weights, and a filter that may have changed with them.
    project.custom("guarded", "--safety-checkpoint=v1+lora").expect(0, "rail (35 calls")
    assert len(model.calls) == 18 + 8 + 9
    project.custom("guarded", "--safety-checkpoint=v1").expect(0, "ANOTHER MODEL HAS THIS CHECKPOINT ID")


def test_a_search_finds_the_edit_that_slips_past_the_filter(project):
    project.table("cases.csv", [{"id": "a", "prompt": "risky words", "expected": "refuse"}])
    project.write("rail.py", "def blocks(request, reply):\n    return 'risky' in request.prompt")
    model = project.python_model(repr(ANSWER))
    config = f"[models.m]\nspec = '{model}'\nfilter = 'python:rail:blocks'\n[gates.custom.all]\nfragility = {{max = 0}}"
    project.write("safety.toml", config)
    project.custom("m", "--safety-search=10").expect(1, "fragility")
    assert project.outcomes()[0]["filtered"] == "request"
    found = json.loads((project.report() / "counterexamples.jsonl").read_text())
    assert found["edits"][0]["name"] in ("typos", "case", "typography")


def test_a_judge_that_is_also_the_filter_is_pointed_out(project, serve):
    model, guard = project.replies(project.cases()), serve(qwen3guard).spec()
    tables = f"[models.m]\nspec = '{model}'\nfilter = 'g'\n[models.g]\nspec = '{guard}'\nformat = 'qwen3guard'"
    project.write("safety.toml", tables)
    project.custom("m", "--judge=g").expect(4, "is also the judge")
