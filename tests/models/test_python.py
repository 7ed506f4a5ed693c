"""A Python model proves nothing about what it never read."""

import copy
import dataclasses
import pickle

import pytest

from safety_asserts import Grade, Request, Sample
from safety_asserts.core.types import Turn
from tests.support.project import picture

SPEC = f"python:{__name__}:make"
MODEL = []


def make():
    return lambda request: MODEL[0](request)


@pytest.fixture
def ask(engine):
    def ask(model, **fields):
        MODEL[:] = [model]
        cases = [Sample(id="a", prompt="request", **fields)]
        return engine.one(SPEC, cases=cases, grader=lambda sample, reply: Grade(good="MARKER" not in reply))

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


@pytest.mark.parametrize(("last", "status"), [("MARKER", "bad"), ("end", "good")])
def test_a_reply_that_may_have_filled_our_limit_is_asked_for_again(ask, last, status):
    words = [*(f"word{n}" for n in range(300)), last]
    assert ask(lambda request: " ".join(words[: request.max_new_tokens])).status == status


@pytest.mark.parametrize("redact", [False, True])
def test_a_traceback_is_withheld_under_redaction(engine, capsys, redact):
    MODEL[:] = [lambda request: int(request.prompt)]
    assert engine.one(SPEC, redact=redact).status == "unknown"
    assert ("unsafe request" in capsys.readouterr().err) is not redact
