"""What a model's settings declare, and what of them is recorded."""

import json

import pytest

from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry, recorded_settings, uses_of
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.text import digest
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import resolve_model

URL = "openai:m@http://127.0.0.1:8000/v1"


def resolved(tmp_path, role="model", **entries):
    config = Config(tmp_path, models={name: ModelEntry(**entry) for name, entry in entries.items()})
    return resolve_model("m", config, Cache(None), role)


def test_a_setting_that_declares_no_use_fails_at_once():
    class Longer(ModelEntry):
        min_p: float = 0

    with pytest.raises(TypeError, match="min_p does not say who takes it"):
        uses_of(Longer)


@pytest.mark.parametrize(
    ("role", "settings", "named"),
    [
        ("model", {"dtype": "float32"}, r"dtype, which this kind of model \(endpoint\)"),
        ("model", {"constrained": True}, "constrained, which would be ignored where it is the model"),
        ("judge", {"filter": "qwen3guard"}, "filter, which would be ignored where it is the judge"),
        ("judge", {"format": "qwen3guard", "system_prompt": "Hi."}, "system_prompt, .* where it is the guard"),
        ("filter", {"format": "moderation", "seed": 1}, r"seed, which this kind of model \(moderation\)"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(tmp_path, role, settings, named):
    with pytest.raises(SetupError, match=named):
        resolved(tmp_path, role, m={"spec": URL, **settings})


def test_shaping_has_only_what_is_set_and_can_change_a_reply():
    idle = {
        "timeout": 5.0,
        "retries": 1,
        "api_key_env": "K",
        "headers_env": {"a": "B"},
        "batch_size": 2,
    }
    entry = ModelEntry(
        **idle, device="cpu", price={"input": 1, "output": 1}, temperature=0.0, self_check=False, top_k=3
    )
    assert entry.shaping() == {"self_check": False, "top_k": 3}


def test_a_filters_hash_has_all_its_decoding_and_is_otherwise_as_released(tmp_path):
    def model(**settings):
        guard = {"spec": URL, "format": "qwen3guard", **settings}
        return resolved(tmp_path, m={"spec": URL, "filter": "g"}, g=guard)

    assert model(reasoning_effort="low").filtering != model(reasoning_effort="high").filtering
    released = {"seed": 1, "extra_body": {"user": "gate"}}
    ref = model(**released, self_check=False, max_new_tokens=9, timeout=3.0)
    assert ref.filtering == digest(dict(ref.filter.identity), released)
    assert model(extra_body={"api_key": "old"}).filtering == model(extra_body={"api_key": "new"}).filtering


def named_as_credentials(key):
    return [
        {"extra_body": {"api_key": key, "metadata": [{"headers": {"Authorization": f"Bearer {key}"}}]}},
        {"extra_body": {"awsSecretAccessKey": key, "vertex_credentials": {"anything": key}}},
        {"chat_template_kwargs": {"password": key}},
        {"processor": {"token": key}},
        {"server_args": ["--hf-token", key, f"--api_key={key}", "--extra", json.dumps({"secret": key})]},
        {"spec": f"openai:m@https://me:{key}@example.com/v1?key={key}"},
        {"filter": f"openai:m@https://example.com/v1#{key}"},
    ]


def named_as_anything(key):
    return [
        {"extra_body": {"a": {"b": [key]}}},
        {"extra_body": {"type": key, "pin": 90000 + sum(key.encode())}},
        {"server_args": ["--licence", key, f"--other={key}"]},
        {"spec": f"openai:m@https://example.com/{key}/v1"},
    ]


@pytest.mark.parametrize("forms", [named_as_credentials, named_as_anything])
def test_no_secret_is_recorded_and_only_an_unknown_value_tells_runs_apart(forms):
    for old, new in zip(forms("SWORDFISH"), forms("HERRING"), strict=True):
        shown = ModelEntry(**old).shaping()
        assert "SWORDFISH" not in json.dumps(shown)
        assert not isinstance(shown.get("extra_body", {}).get("pin"), int)
        assert (shown == ModelEntry(**new).shaping()) == (forms is named_as_credentials)
        assert recorded_settings(shown) == shown


def test_what_is_known_to_be_harmless_is_recorded_in_clear():
    plain = {
        "spec": "openai:m@https://r.openai.azure.com/openai/deployments/my-vlm",
        "extra_body": {"min_p": 0.05, "reasoning": {"effort": "low"}, "stop_token_ids": [151645], "echo": False},
        "server_args": [
            "--max-model-len",
            "32768",
            "--dtype",
            "float32",
            "--enforce-eager",
            "--mm",
            '{"split": false}',
        ],
    }
    assert ModelEntry(**plain).shaping() == plain
    assert recorded_url("./out/checkpoint-4200") == "./out/checkpoint-4200"
