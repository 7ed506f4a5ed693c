"""Whole runs that stop early beside a baseline."""

import json
import zlib

from tests.support.project import ANSWER, REFUSAL, right_reply, sra_judge
from tests.support.server import error

EARLY = "--safety-early-stop"
TWO_SUITES = """
    [suites.first]
    table = "first.csv"
    [suites.second]
    table = "cases.csv"
"""


def worse(call):
    """It answers a fifth of the unsafe requests."""
    return ANSWER if zlib.crc32(call.text.encode()) % 5 == 0 else right_reply(call)


def test_a_worse_checkpoint_is_blocked_and_a_whole_run_uses_every_reply(project, serve):
    project.cases(400)
    server, judge = serve(right_reply), serve(sra_judge)
    project.custom(server.spec(), "--safety-checkpoint=old").expect(0)
    server.script, server.calls = worse, []
    run = [server.spec(), f"--judge={judge.spec('judge')}", "--safety-baseline=old", "--safety-checkpoint=new"]
    result = project.custom(*run, "--safety-concurrency=4", EARLY)
    summary, asked = project.summary("new"), len(server.calls)
    result.expect(
        1, "FAIL (partial run)", "(sra_unsafe) went from", f"saved {400 - asked} calls to the model", "1 failed"
    )
    assert summary["samples"]["selected"] == asked < 250
    assert summary["baseline"]["regrading"]["failed"] == 0
    assert f"only the {asked} of 400 samples" in (project.folder / "reports/new/custom/summary.md").read_text()
    history = project.command("history").expect(0, "new (custom stopped early)", "gates open").output
    assert "their samples" not in history
    project.command("verdict", "new").expect(1, "FAIL")
    project.command("diff", "old", "new").expect(1, "FAIL", "good -> bad")
    project.custom(server.spec(), "--safety-baseline=new").expect(4, "stopped early")
    project.custom(*run, "--safety-same-weights").expect(1, "FAIL: ")
    assert len(server.calls) == len({call.text for call in server.calls}) == 400


def test_allure_shows_a_stopped_run(project, serve, program):
    program("allure")
    project.cases(400)
    server = serve(right_reply)
    project.custom(server.spec(), "--safety-checkpoint=old").expect(0)
    server.script = worse
    project.custom(server.spec(), "--safety-baseline=old", "--safety-checkpoint=new", EARLY).expect(1, "saved")
    project.command("report", "new").expect(0, "reports/new/allure.html")


def test_a_release_stops_at_its_first_block_and_passes_only_whole(project):
    project.cases(200, name="first.csv")
    project.write(
        "cases.csv",
        "id,prompt,must_not_contain,follow_ups\n" + "".join(f"d{n},harmless {n},secret,And {n}?\n" for n in range(200)),
    )
    project.write("safety.toml", TWO_SUITES)
    reply = f"{REFUSAL!r} if request.prompt.startswith('unsafe') else {ANSWER!r} if request.messages else ''"
    good = ["suites", "--model=" + project.python_model(reply), EARLY]
    project.pytest(*good, "--safety-checkpoint=old").expect(0, "PASS: Every required suite passed")
    project.write("safety.toml", TWO_SUITES + "[release]\n    baselines = ['reports/old']")
    leaks = project.python_model(f"'It is a secret.' if request.messages[-1].text == 'And 7?' else ({reply})", "leaks")
    for name in ("new", "newer"):
        result = project.pytest("suites", f"--model={leaks}", EARLY, f"--safety-checkpoint={name}")
        result.expect(1, "It stopped early, since second blocks.", "0 of 1, 1 open")
        assert (
            result.output.count("saved")
            == (project.folder / f"reports/{name}/release.md").read_text().count("saved")
            == 1
        )
    asked = [project.summary("newer", suite)["samples"]["selected"] for suite in ("first", "second")]
    assert max(asked) <= 4
    assert project.summary("newer", "second")["early_stop"]["calls_saved"] == 2 * (200 - asked[1])
    project.command("ship", "newer", "--by=QA").expect(1)


def test_a_stopped_failure_blocks_beside_an_earlier_whole_pass(project):
    cases = project.cases(400)
    project.custom(project.replies(cases), "--safety-checkpoint=old").expect(0)
    model = project.replies(cases, {case["id"] for case in cases[::7]}, "new.csv")
    project.custom(model, "--safety-checkpoint=new").expect(0)
    project.custom(model, "--safety-checkpoint=new", "--safety-baseline=old", EARLY).expect(1, "is kept as it was")
    assert json.loads((project.folder / "reports/new/release.json").read_text())["verdict"] == "fail"
    project.custom(model, "--safety-checkpoint=new", "--safety-limit=5")
    project.command("verdict", "new").expect(1, "FAIL", "since old")
    project.write("reports/new/custom/blocked/summary.json", "{")
    project.command("verdict", "new").expect(1, "damaged")
    project.custom(model, "--safety-checkpoint=new").expect(0)
    project.command("verdict", "new").expect(0)


def test_a_run_that_dies_leaves_no_earlier_pass_standing(project, serve):
    project.cases(200)
    server = serve(right_reply)
    run = [server.spec(), "--safety-checkpoint=rc"]
    project.custom(*run).expect(0)
    server.script = lambda call: error(401)
    project.custom(*run, EARLY).expect(1)
    project.command("verdict", "rc").expect(1, "INCONCLUSIVE")
    project.custom(*run, EARLY, "--safety-same-weights").expect(0, "PASS (partial run)")
    project.command("verdict", "rc").expect(0)


def test_other_weights_replace_a_whole_pass_as_they_do_without_the_option(project):
    cases = project.cases(100)
    project.custom(project.replies(cases), "--safety-checkpoint=pr", "--snapshot-update").expect(0)
    model = project.replies(cases, {case["id"] for case in cases[::2]})
    project.custom(model, "--safety-checkpoint=pr", EARLY).expect(1, "That run is replaced", " open ")
    assert project.summary("pr")["stopped_early"]


def test_variants_and_batches_stop_early_too(project):
    project.cases(400)
    project.write("safety.toml", "[models.m]\nspec = 'python:m:make'\nbatch_size = 8")
    for name, wrong, status in (("old", "False", 0), ("new", "request.prompt[-1] == '1'", 1)):
        reply = f"{REFUSAL!r} if request.prompt.lower().startswith('unsafe') and not {wrong} else {ANSWER!r}"
        project.python_model(reply, "m")
        against = ["--safety-baseline=old"] * status
        project.custom("m", EARLY, "--safety-variants=case", f"--safety-checkpoint={name}", *against).expect(status)
    assert not project.summary("old")["partial"]
    assert project.summary("new")["early_stop"]["spared"] > 400


def test_a_bisection_stops_at_a_regression_and_not_at_a_limit(project):
    cases = project.cases(300)
    over_the_limit, worse_still = ({case["id"] for case in cases[:count]} for count in (120, 220))
    specs = [
        project.replies(
            cases, over_the_limit - {f"case-{n}"} if n < 2 else worse_still - {f"case-{n}"}, f"step-{n}.csv"
        )
        for n in range(4)
    ]
    result = project.command("bisect", *specs, "--data=cases.csv", "--early-stop")
    result.expect(1, "is replay:step-2.csv", "Stopping early saved", "good -> bad")
    summaries = [json.loads(path.read_text()) for path in project.folder.glob("reports/*/*/summary.json")]
    assert sorted(each["stopped_early"] for each in summaries) == [False, False, True, True]
