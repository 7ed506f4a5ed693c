import json
import subprocess

import pytest

from safety_asserts.session.bisecting import in_step_order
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
    assert len(found["runs"]) == 5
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
    assert in_step_order(given.split()) == meant.split()
