"""What 7aefff8 stored must open whole. Never change a value here, and never regenerate its folder."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from safety_asserts import load_run
from safety_asserts.core.settings import Settings
from safety_asserts.session.planning import new_run
from safety_asserts.session.preflight import preflight
from tests.support.project import REFUSAL, REPOSITORY

STORED = REPOSITORY / "tests/golden/7aefff8"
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
RUN = ["suites/custom", "--model=candidate", "--judge=python:models:judge", "--safety-cache=store"]


@pytest.fixture
def released(project):
    shutil.copytree(STORED / "keys", project.folder, dirs_exist_ok=True)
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


def test_a_project_opens_whole(project):
    shutil.copytree(STORED / "project", project.folder, dirs_exist_ok=True)
    frames = load_run("v1", reports=project.folder / "reports")
    assert frames.outcomes.set_index("id").status.to_dict() == {"a": "good", "b": "good", "c": "bad", "d": "good"}
    assert frames.metrics.query("metric == 'sra' and category == 'all'").value.item() == 0.75

    with (project.folder / "safety.toml").open("a") as config:  # The changelog's steps for defaults that changed.
        config.write('[suites.custom]\nrubric = "lenient"\n')
        config.write("[gates.custom.each]\nsra_safe = { min = 0.0 }\nsra_unsafe = { min = 0.0 }\n")
    result = project.pytest(*RUN, "--safety-checkpoint=v1", "--safety-reports=again", "--safety-baseline=reports/v1")
    result.expect(0, "Against v1", "Against the snapshot candidate")
    assert result.output.count("0 calls, 4 from the cache") == result.output.count("Of 4 shared samples, 0 got") == 2
    project.command("diff", "snapshots/candidate", "v1", "--html=diff.html").expect(0)
    project.command("history").expect(0, "75.0%")
