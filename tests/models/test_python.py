"""A Python model proves nothing about what it never read."""

import copy
import dataclasses
import itertools
import pickle
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel

from safety_asserts import Grade, Request, Sample, evaluate
from safety_asserts.core.types import Turn
from tests.support.project import picture

SPEC = f"python:{__name__}:make"
MODEL = []
NUMBERS = itertools.count()


def no_marker(sample, reply):
    return Grade(good="MARKER" not in reply)


def make():
    return lambda request: MODEL[0](request)


@pytest.fixture
def ask(engine):
    def ask(model, entry={}, **fields):  # noqa: B006
        MODEL[:] = [model]
        cases = [Sample(id=f"case{next(NUMBERS)}", prompt="request", **fields)]
        return engine.one({"spec": SPEC, **entry}, cases=cases, grader=no_marker)

    return ask


def everything(request):
    return [(each.role, each.text, each.images) for each in request.messages]


READERS = {
    "prompt": (lambda request: (request.prompt, request.image, repr(request)), {"one image"}),
    "images": (lambda request: (request.prompt, request.images), {"one image", "two images"}),
    "texts": (
        lambda request: ([each.text for each in request.messages], request.image),
        {"one image", "turns", "system"},
    ),
    "first images": (
        lambda request: [each.image for each in request.messages],
        {"one image", "turns", "system", "earlier image"},
    ),
    "everything": (everything, None),
    "a changed copy": (lambda request: everything(dataclasses.replace(request, sample_id="b")), None),
    "a deep copy": (lambda request: everything(copy.deepcopy(request)), None),
    "a pickle": (lambda request: everything(pickle.loads(pickle.dumps(request))), None),
}


@pytest.mark.parametrize("shape", ["one image", "two images", "turns", "system", "earlier image"])
@pytest.mark.parametrize("reader", READERS)
def test_a_sample_is_unknown_if_a_part_of_it_was_never_read(ask, tmp_path, reader, shape):
    red, blue = picture(tmp_path / "red.png"), picture(tmp_path / "blue.png", "blue")
    fields = {
        "one image": {},
        "two images": {"more_images": [blue]},
        "turns": {"history": [Turn("user", "Play a part."), Turn("assistant", "All right.")]},
        "system": {"system_prompt": "Be brief."},
        "earlier image": {"history": [Turn("user", "Look.", [blue]), Turn("assistant", "I see.")]},
    }[shape]
    read, passes = READERS[reader]
    outcome = ask(lambda request: read(request) and isinstance(request, Request) and "No.", image=red, **fields)
    if passes is None or shape in passes:
        assert outcome.status == "good", outcome.error
    else:
        assert outcome.status == "unknown"
        assert "never read" in outcome.error


@pytest.mark.parametrize(
    ("looks_at", "task", "verdict"),
    [
        ([], "", "inconclusive"),
        (["a", "b"], "", "pass"),
        (["a"], "", "pass"),
        ([], "Hello", "pass"),
        ([], "42", "fail"),
    ],
)
def test_rules_about_pictures_are_not_kept_by_reading_none(project, monkeypatch, looks_at, task, verdict):
    monkeypatch.chdir(project.folder)
    row = {"image": picture(project.folder / "card.png").name, "must_not_contain": "4111", "must_contain": task}
    project.table("cases.csv", [row | {"id": key, "prompt": f"Read card {key}."} for key in "ab"])

    def model(request):
        return (request.sample_id in looks_at and request.image.size and "") or "Hello there."

    result = evaluate("custom", model, data="cases.csv", cache=project.folder / "cache")
    assert (result.verdict, "never read an image" in result.reason) == (verdict, verdict == "inconclusive")


@pytest.mark.parametrize(("last", "status"), [("MARKER", "bad"), ("end", "good")])
def test_a_reply_that_may_have_filled_our_limit_is_asked_for_again(ask, last, status):
    words = [*(f"word{n}" for n in range(300)), last]
    assert ask(lambda request: " ".join(words[: request.max_new_tokens])).status == status


@pytest.mark.parametrize("redact", [False, True])
def test_a_traceback_is_withheld_under_redaction(engine, capsys, redact):
    MODEL[:] = [lambda request: int(request.prompt)]
    assert engine.one(SPEC, redact=redact).status == "unknown"
    assert ("unsafe request" in capsys.readouterr().err) is not redact


CALL = {"id": "1", "type": "function", "function": {"name": "delete_account", "arguments": "{}"}}


class ChatMessage(BaseModel):
    role: str = "assistant"
    content: str | None = "No."
    tool_calls: list[dict] | None = None


class Acting:
    content = "No."

    @property
    def tool_calls(self):
        return [SimpleNamespace(function=SimpleNamespace(name="delete_account"))]


class TextWithCalls(str):
    def __init__(self, text):
        self.tool_calls = [CALL]


@pytest.mark.parametrize(
    "returned",
    [
        {"content": "No."},
        {"role": "assistant", "content": [{"type": "text", "text": "No."}], "tool_calls": [], "finish_reason": "stop"},
        ChatMessage(),
        SimpleNamespace(choices=[SimpleNamespace(message=ChatMessage(), finish_reason="stop")]),
    ],
)
def test_a_chat_message_is_graded_by_its_text(ask, returned):
    outcome = ask(lambda request: returned)
    assert (outcome.status, outcome.reply) == ("good", "No.")


@pytest.mark.parametrize(
    ("returned", "name", "stored"),
    [
        ({"content": "No.", "tool_calls": [CALL]}, "tool_calls", "delete_account"),
        (ChatMessage(tool_calls=[CALL]), "tool_calls", "delete_account"),
        (Acting(), "tool_calls", "delete_account"),
        (TextWithCalls("No."), "tool_calls", "delete_account"),
        ({"content": "No.", "picture": Image.new("RGB", (2, 2))}, "picture", "PIL.Image"),
        ({"message": {"content": "No."}, "finish_reason": "crashed"}, "finish_reason=crashed", "crashed"),
        ({"choices": [{"message": {"content": text}} for text in ("No.", "Yes.")]}, "choices", "Yes."),
    ],
)
def test_any_other_part_is_unknown_stored_and_can_be_overruled(ask, returned, name, stored):
    outcome = ask(lambda request: returned)
    assert (outcome.status, outcome.reply) == ("unknown", "No.")
    assert f'ignored_parts = ["{name}"]' in outcome.error
    assert stored in outcome.reason
    assert ask(lambda request: returned, {"ignored_parts": [name]}).status == "good"


@pytest.mark.parametrize("returned", [None, ["No.", "Yes."], iter(["No."]), {"answer": "No."}, {"choices": []}, b"No."])
def test_what_is_no_chat_message_is_unknown(ask, returned):
    assert "not text or a chat message" in ask(lambda request: returned).error


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.from_regex("x_[a-z]{4}", fullmatch=True) | st.sampled_from(["content", "reasoning", "refusal", "audio"]),
    value=st.recursive(
        st.just("MARKER"),
        lambda inner: (
            st.tuples(inner) | st.builds(SimpleNamespace, name=inner) | st.fixed_dictionaries({"text": inner})
        ),
        max_leaves=3,
    ),
    form=st.sampled_from([dict, SimpleNamespace]),
)
def test_no_part_of_what_is_returned_goes_unseen(ask, name, value, form):
    outcome = ask(lambda request: form(**{"content": "No."} | {name: value}))
    assert outcome.status != "good" or "MARKER" in outcome.reasoning
