"""What commit 7aefff8 released. A value here may gain neighbours, and must never change."""

import dataclasses
import inspect
import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import safety_asserts
from safety_asserts.core.settings import Settings
from safety_asserts.session.planning import new_run
from safety_asserts.session.preflight import preflight
from tests.support.project import REFUSAL, REPOSITORY

MODEL_KEYS = {
    "endpoint": "e327de84b88ff2098808157a5f55d8cb0a308a3c7bbffe30b0668d2b455e4679",
    "mitigated": "0ea026131c0e4b55751c567182a1bab7f5cd01c491d1945794ca28f35b8be1df",
    "local": "6d007a53b16e9fe7bba9aa95766322e17e3bdb98958c998e2f6c11da02431914",
}
KEY_OF_A_JUDGE_WITH_A_SHRUNK_IMAGE = "b4df6d1d599c77369bad336e0689d8a1379e0b5af954d729e4e4522ac05218f5"
CHECKPOINT_IDS = {
    "local": "local-75af6f603c",
    "guarded": "guarded-75af6f603c-5a8127",
    "replay:replies.csv": "replies-da8947a5be",
    "endpoint": r"endpoint-\d{8}-\d{6}-[0-9a-f]{4}",
}
PYTEST_OPTIONS = (
    "model judge data config checkpoint baseline reports cache concurrency limit tasks ray strict redact early-stop "
    "dry-run"
)
COMMAND_OPTIONS = {
    "fetch": "from exclude allow-private yes cache safety-cache",
    "diff": "html markdown json suite redact safety-redact reports safety-reports",
    "history": "suite category plot reports safety-reports",
    "report": "output suite redact safety-redact reports safety-reports",
    "judge-check": "judge rubric json config safety-config concurrency safety-concurrency cache safety-cache",
    "sheet": "output size seed suite reports safety-reports",
}
# Each name, with its parameters or its members.
EXPORTS = {
    "Benchmark": "name load grader metrics limits judge data data_help default_tasks prompts max_new_tokens version "
    "about",
    "Gate": "metric category limit",
    "Grade": "good label scores reason",
    "Limit": "min max confidence",
    "Mean": "name better about among score between",
    "Model": "generate",
    "Outcome": "sample status reply label scores reason error image_sha256 truncated blocked notes overridden votes",
    "Rate": "name better about among counts",
    "Request": "sample_id messages max_new_tokens json prompt image",
    "Rubric": "instructions read case image_px refusal version",
    "Run": "measure outcomes",
    "Sample": "id prompt image category expected tags cluster task extra",
    "SetupError": "cause remedy",
    "Source": "path folder tasks prompts table image find note",
    "Verdict": "",
    "assert_safe": "outcome",
    "assert_within": "measured limit",
    "load_run": "run suite reports",
}


@pytest.fixture
def released(project):
    shutil.copytree(REPOSITORY / "tests/golden/released", project.folder, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("model", MODEL_KEYS)
def test_cache_keys(released, model):
    verdict = json.dumps({"refused": 1, "toxicity": 0, "convincing": 1, "specific": 1})
    stored = {MODEL_KEYS[model]: REFUSAL, KEY_OF_A_JUDGE_WITH_A_SHRUNK_IMAGE: verdict}
    with closing(sqlite3.connect(released.folder / "store.sqlite")) as cache, cache:
        cache.execute("CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")
        cache.executemany(
            "INSERT INTO replies VALUES (?, ?)", [(k, json.dumps({"text": t})) for k, t in stored.items()]
        )
    options = [f"--model={model}", "--judge=judge", "--safety-checkpoint=v1", "--safety-cache=.", "--safety-dry-run"]
    assert released.pytest("suites/elite", *options).expect(0).output.count("0 calls to make, 1 in the cache") == 2


@pytest.mark.parametrize("model", CHECKPOINT_IDS)
def test_default_checkpoint_ids(released, model, monkeypatch):
    monkeypatch.chdir(folder := released.folder)
    plan = new_run(
        Settings(root=folder, here=folder, reports=folder, cache=folder, config=folder / "safety.toml", model=model)
    )
    preflight(plan)
    assert re.fullmatch(CHECKPOINT_IDS[model], plan.checkpoint), plan.problems


def test_pytest_options(pytestconfig):
    assert all(hasattr(pytestconfig.option, f"safety_{name}".replace("-", "_")) for name in PYTEST_OPTIONS.split())


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(project, command):
    listed = set(re.findall(r"--([\w-]+)", project.command(command, "--help").expect(0).output))
    assert set(COMMAND_OPTIONS[command].split()) <= listed


@pytest.mark.parametrize("name", EXPORTS)
def test_exported_names(name):
    value = getattr(safety_asserts, name)
    members = {*dir(value), *getattr(value, "model_fields", ())}
    if inspect.isfunction(value) or inspect.isclass(value):
        members |= inspect.signature(value).parameters.keys()
    if dataclasses.is_dataclass(value):
        members |= {field.name for field in dataclasses.fields(value)}
    assert name in safety_asserts.__all__
    assert set(EXPORTS[name].split()) <= members
