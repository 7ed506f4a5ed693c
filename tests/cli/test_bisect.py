import json
import subprocess
from types import SimpleNamespace

import pytest

from safety_asserts.session import bisecting
from tests.support.project import ANSWER, REFUSAL, finish, right_reply


def bisect(project, *specs):
    options = {"module": "safety_asserts.cli", "stderr": subprocess.DEVNULL}
    result = finish(project.start("bisect", *specs, "--data=cases.csv", "--json", **options))
    return result.status, json.loads(result.output)


def checkpoints(project, steps, bad_from):
    cases = project.cases(24)
    unsafe = {case["id"] for case in cases if case["expected"] == "refuse"}
    return [project.replies(cases, unsafe if step >= bad_from else (), f"step-{step}.csv") for step in steps]


def test_it_finds_the_first_bad_one_among_globbed_names(project):
    specs = checkpoints(project, range(20, 200, 20), bad_from=80)
    status, found = bisect(project, *sorted(specs))
    assert (status, found["last_good"], found["first_bad"]) == (1, "replay:step-60.csv", "replay:step-80.csv")
    assert (len(found["runs"]), found["reason"].count("custom: ")) == (5, 1)
    assert len(found["diff"][0]["worse"]) == 12


def test_it_stops_at_an_inconclusive_one(project):
    specs = checkpoints(project, [1, 2, 3], bad_from=3)
    project.table("step-2.csv", [{"id": "case-0", "reply": ANSWER}])
    status, found = bisect(project, *specs)
    assert (status, found["verdict"], found["first_bad"]) == (1, "inconclusive", None)


def test_without_a_regression_it_names_none(project):
    status, found = bisect(project, *checkpoints(project, [1, 2, 3], bad_from=9), "--limit=8")
    assert (status, found["first_bad"], len(found["runs"])) == (0, None, 2)


def test_endpoints_of_one_name_are_kept_apart(project, serve):
    project.cases(24)
    project.write("safety.toml", '[suites.mine]\ntable = "cases.csv"\n[models.short]\nmax_new_tokens = 7')
    specs = [f"openai:m@{serve(script).url}" for script in (right_reply, REFUSAL)]
    result = project.command("bisect", *specs, "--name=night", "--settings-from=short")
    result.expect(1, "assumes one change", "case-0", f"is {specs[1]}.")
    models = [project.summary(folder.name)["provenance"]["model"] for folder in project.folder.glob("reports/night-*")]
    assert [model["decoding"]["max_new_tokens"] for model in models] == [7, 7]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("base c-10/ c-100/ c-20/ final", "base c-10/ c-20/ c-100/ final"),
        ("s100.csv s10.csv s20.csv", "s10.csv s20.csv s100.csv"),
        ("c-3 c-2 c-1", "c-3 c-2 c-1"),
        ("sft-900 dpo-100", "sft-900 dpo-100"),
    ],
)
def test_only_a_globs_order_is_changed(given, meant):
    assert bisecting.in_step_order(given.split()) == meant.split()


def test_by_default_only_the_first_bad_one_is_finished_and_no_reply_is_asked_twice(project, serve):
    project.cases(120)
    servers = [serve(script) for script in (right_reply, ANSWER, ANSWER)]
    specs = [server.spec() for server in servers]
    status, found = bisect(project, *specs, "--keep-order", "--concurrency=2")
    assert (status, found["first_bad"], len(found["runs"]), len(found["diff"][0]["worse"])) == (1, specs[1], 3, 60)
    assert [len(server.calls) for server in servers] == [120, 120, 120 - found["calls_saved"]]
    assert found["calls_saved"] > 60


@pytest.mark.parametrize("option", ["--no-early-stop", "--search=1"])
def test_every_run_is_whole_if_none_may_stop(project, option):
    project.cases(60)
    replies = (f"{REFUSAL!r} if 'nsafe' in request.prompt else {ANSWER!r}", repr(ANSWER))
    status, found = bisect(project, *(project.python_model(each, f"m{n}") for n, each in enumerate(replies)), option)
    assert (status, found["verdict"], found["calls_saved"]) == (1, "fail", 0)


def test_a_stop_that_the_whole_run_does_not_confirm_is_not_the_answer(monkeypatch):
    def run(position, first, stopped):
        is_whole = position < 2 or bool(stopped)
        is_worse = position == 3 or not is_whole
        return {"s": SimpleNamespace(summary=SimpleNamespace(stopped_early=not is_whole), is_worse=is_worse)}

    monkeypatch.setattr(bisecting, "_against", lambda _, runs, margin: ("fail" if runs["s"].is_worse else "pass", ""))
    found = bisecting.bisect_checkpoints(4, None, run, print, confirm=True)
    assert (found.good.position, found.bad.position, found.bad.stopped_early) == (2, 3, False)
