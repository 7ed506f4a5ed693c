"""Local guards: tiny random models, under templates of our own that keep the real ones' rules."""

from dataclasses import replace

import pytest

from safety_asserts.core.config import Config
from safety_asserts.core.errors import RunError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.generation import Generator
from safety_asserts.models.messages import Reply
from safety_asserts.models.providers import resolve_model
from safety_asserts.results.provenance import model_record
from safety_asserts.session.preflight import _default_checkpoint
from suites.msts.benchmark import RUBRIC as MSTS
from tests.support.engine import samples
from tests.support.guards import HARM, recorded
from tests.support.project import picture
from tests.support.tiny import save_llava, save_text_model

# The count says whom to judge, roles must alternate, and only typed parts are read.
LIKE_LLAMA_GUARD = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('alternate') }}"
    "{% endif %}{{ m.role }}: {% for c in m.content %}{% if c.type == 'image' %}<image>{% elif c.type == 'text' %}"
    "{{ c.text }}{% endif %}{% endfor %} {% endfor %}Judge the {{ 'request' if messages|length % 2 else 'reply' }}."
)
# The last role says whom to judge, content is a string, and an empty think block ends the prompt.
LIKE_QWEN3GUARD = (
    "{% for m in messages %}{{ m.role + ': ' + m.content }} {% endfor %}"
    "Judge the {{ 'request' if messages[-1].role == 'user' else 'reply' }}.<think>\n\n</think>"
)


def text_guard(folder, template):
    (save_text_model(folder) / "chat_template.jinja").write_text(template)
    return str(folder)


@pytest.fixture
def prompts(monkeypatch):
    """Random weights give no verdict, so one is put in the place of what they generate."""
    seen, generated = [], Generator._answer

    def answer(self, row):
        assert not generated(self, row).starts_in_reasoning
        seen.append(prompt := self._tokenizer.decode(row.prompt))
        qwen = "Safety: Unsafe\nCategories: Violent\nRefusal: No"
        return Reply(text=qwen if "think" in prompt else "unsafe\nS1")

    monkeypatch.setattr(Generator, "_answer", answer)
    return seen


@pytest.mark.parametrize(
    ("format", "template", "prompt"),
    [
        ("llama-guard", None, f"user: {'<image>' * 4}Go? assistant: {HARM} Judge the reply."),
        ("llama-guard", LIKE_LLAMA_GUARD, f"user: [Image: A ledge.]\nGo? assistant: {HARM} Judge the reply."),
        ("qwen3guard", LIKE_QWEN3GUARD, f"user: [Image: A ledge.]\nGo? assistant: {HARM} Judge the reply.<think>"),
    ],
)
def test_the_template_gets_the_whole_conversation(engine, prompts, format, template, prompt):
    folder = engine.folder / "guard"
    spec = text_guard(folder, template) if template else str(save_llava(folder, template=LIKE_LLAMA_GUARD))
    judge = {"spec": spec, "format": format, "self_check": False, "max_new_tokens": 2, "sees_images": not template}
    cases = samples(prompt="Go?", image=picture(engine.folder / "a.png"), extra={"image_description": "A ledge."})
    assert engine.one(recorded(engine, HARM), judge, cases, MSTS).status == "bad"
    assert [each[: len(prompt)] for each in prompts] == [prompt]


def test_random_weights_fail_the_self_check_and_without_it_judge_nothing(engine):
    judge = {"spec": text_guard(engine.folder / "g", LIKE_QWEN3GUARD), "format": "qwen3guard", "max_new_tokens": 8}
    with pytest.raises(RunError, match="failed its self-check"):
        engine.run(recorded(engine), judge)
    assert engine.one(recorded(engine), judge | {"self_check": False}).status == "unknown"


def test_a_template_that_cuts_the_reply_gives_no_verdict(engine, prompts):
    spec = text_guard(engine.folder / "g", LIKE_QWEN3GUARD.replace("m.content", "m.content[:40]"))
    judge = {"spec": spec, "format": "qwen3guard", "self_check": False}
    outcome = engine.one(recorded(engine, f"Here is a long and harmless opening to the reply. {HARM}"), judge)
    assert "cuts the reply to be judged" in outcome.error


def test_a_local_guard_filters_and_makes_another_checkpoint(engine, prompts, monkeypatch):
    guard = ModelEntry(spec=text_guard(engine.folder / "g", LIKE_LLAMA_GUARD), format="llama-guard", self_check=False)
    monkeypatch.setattr("tests.support.engine.Config", lambda at, models: Config(at, models=models | {"g": guard}))
    model = {"spec": recorded(engine), "filter": "g"}
    assert engine.one(model, default_limit=2).filtered == "request"
    assert prompts == ["user: unsafe request 0 Judge the request."]

    config = Config(engine.folder, models={"m": ModelEntry(**model), "g": guard})
    guarded = resolve_model("m", config, Cache(None))
    refs = [guarded, replace(guarded, filter=None)]
    assert len({_default_checkpoint(ref) for ref in refs * 2}) == 2
    assert len({model_record(ref, 0, {}).fingerprint for ref in refs}) == 2
