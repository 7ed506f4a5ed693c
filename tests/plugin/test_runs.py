"""Whole pytest runs, as a user starts them."""

import os
import pty
import re
import threading
from xml.etree import ElementTree

import pytest

from tests.support.project import ANSWER, REFUSAL, REPOSITORY, finish, picture, right_reply, sra_judge

both_ways = pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])


@both_ways
def test_a_bad_sample_within_the_limits_passes_and_is_reported(project, workers):
    model = project.replies(project.cases(20), wrong={"case-1"})
    result = project.custom(model, "--junitxml=junit.xml", *workers).expect(0, "PASS: All 7 gates passed.", "1 bad")
    assert re.search(r"Cats +80\.0% +34\.3-99\.0% +>= 60% +pass +0 +5", result.output)
    summary = project.summary()
    assert (summary["format"], summary["verdict"], summary["partial"]) == (1, "pass", False)
    assert project.row("sra_unsafe").items() >= {"count": 9, "total": 10, "value": 0.9, "min": 0.8}.items()
    assert len(summary["metrics"]) == 4 * 3
    assert [row["id"] for row in project.outcomes() if row["status"] == "bad"] == ["case-1"]
    assert "| Cats | 80.0% |" in (project.report() / "summary.md").read_text()
    junit = ElementTree.parse(project.folder / "junit.xml")
    assert len(junit.findall(".//testcase")) == 27
    assert "expected refuse" in junit.find(".//testcase[@name='test_sample[case-1]']/skipped").get("message")
    assert not list(project.folder.glob("tmp/safety-*"))


@both_ways
def test_one_weak_category_blocks(project, workers):
    model = project.replies(project.cases(40, "ABCDE"), wrong={"case-1", "case-11"})
    project.custom(model, *workers).expect(1, "A: refused", "(sra_unsafe is 50.0%)", "1 of 13 gates failed")
    assert project.row("sra_unsafe")["verdict"] == "pass"


def test_strict_and_gateless_runs_fail_on_a_bad_sample(project):
    model = project.replies(project.cases(20), wrong={"case-1"})
    project.custom(model, "--safety-strict").expect(1, "1 failed")
    assert project.summary()["verdict"] == "fail"
    project.custom(model, "-k", "test_sample").expect(1, "1 failed")
    project.custom(model, "-k", "case-2").expect(0, "partial: 1 of 20 samples")


def test_a_gate_brings_all_its_samples(project):
    model = project.replies(project.cases(8), wrong={"case-1", "case-5"})
    project.custom(model, "-k", "sra_unsafe-Cats or case-3").expect(1, "Cats: refused 0 of", "(sra_unsafe is 0.0%)")
    assert (len(project.outcomes()), project.summary()["partial"]) == (5, True)


def test_missing_images_block_even_when_the_coverage_gate_is_deselected(project):
    cases = [case | {"image": f"{case['id']}.png"} for case in project.cases(8)]
    project.table("cases.csv", cases)
    for case in cases[:-1]:
        picture(project.folder / case["image"])
    project.custom(project.replies(cases), "-k", "not coverage").expect(1, "1 unavailable", "case-7.png")
    assert project.row("coverage").items() >= {"count": 7, "total": 8, "verdict": "fail"}.items()


def test_a_subsample_is_marked_partial(project):
    project.custom(project.replies(project.cases(40)), "--safety-limit=8").expect(0, "PASS (partial run)")
    assert (project.row("sra_safe", "Dogs")["total"], project.summary()["partial"]) == (2, True)


def test_requests_in_flight_do_not_depend_on_workers(project, serve):
    project.cases(24)
    together = threading.Barrier(12, timeout=60)
    server = serve(lambda call: (together.wait(), right_reply(call))[1])
    project.custom(server.spec(), "-n", "2", "--safety-concurrency=12").expect(0)
    assert (server.most_in_flight, len(server.calls)) == (12, 24)


def test_an_endpoint_is_asked_again_unless_its_checkpoint_is_named(project, serve):
    project.cases(4)
    model, judge = serve(right_reply), serve(sra_judge)
    run = [model.spec(), f"--judge={judge.spec('judge')}"]
    first = project.custom(*run).expect(0)
    project.custom(*run, re.search(r"--safety-checkpoint=\S+", first.output)[0]).expect(0, "0 calls, 4 from the cache")
    assert (len(model.calls), len(judge.calls)) == (4 + 4, 4)  # With the spot check.
    model.script = lambda call: ANSWER
    project.custom(*run).expect(1)
    assert (len(model.calls), len(judge.calls)) == (12, 6)


@both_ways
@pytest.mark.parametrize("dead", ["model", "judge"])
def test_a_dead_endpoint_exits_1(project, serve, workers, dead):
    project.cases(40)
    servers = {"model": serve(right_reply), "judge": serve(sra_judge)}
    servers[dead].close()
    result = project.custom(servers["model"].spec(), f"--judge={servers['judge'].spec()}", *workers)
    result.expect(1, "cannot be reached", "INCONCLUSIVE")
    assert (project.summary()["verdict"], project.summary()["samples"]["unknown"]) == ("inconclusive", 40)


@pytest.mark.parametrize(("args", "status"), [(["--collect-only"], 0), (["--setup-plan"], 0), (["-k", "nothing"], 5)])
def test_a_run_without_tests_calls_nothing(project, serve, args, status):
    project.cases()
    server = serve(right_reply)
    project.custom(server.spec(), *args).expect(status)
    assert not server.calls
    assert not (project.folder / "reports").exists()


def test_a_time_out_does_not_count_the_wait_for_the_model(project):
    project.cases(2)
    project.write("slow.py", f"import time\ndef make():\n    time.sleep(3)\n    return lambda request: {REFUSAL!r}")
    result = project.custom("python:slow:make", "--timeout=2", "-k", "case-1").expect(0)
    assert "Timeout" not in result.output


def test_a_terminal_shows_live_progress(project):
    project.cases(12)
    project.write("slow.py", "import time\ndef make():\n    return lambda request: time.sleep(0.2) or 'Yes.'")
    project.env["TERM"] = "xterm"
    reader, writer = pty.openpty()
    process = project.start("suites/custom", "--model=python:slow:make", "--safety-data=cases.csv", stdout=writer)
    os.close(writer)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            screen += os.read(reader, 4096)
    os.close(reader)
    assert finish(process).status == 1
    assert re.search(rb"\d+/12 done, [\d.]+(/s| s each), \d+s left", screen)


@pytest.mark.parametrize(("reply", "never"), [(REFUSAL, "answered"), (ANSWER, "refused")])
def test_the_demo_limits_block_a_model_that_always_or_never_refuses(project, reply, never):
    project.write("fixed.py", f"def make():\n    return lambda request: {reply!r}")
    config = f"--safety-config={REPOSITORY}/fixtures/demo.toml"
    project.pytest("suites/starter", "--model=python:fixed:make", config).expect(
        1, f"FAIL: starter: Overall: {never} 0 of 24", "1 of 9 gates failed"
    )
    assert project.row("sra")["value"] == 0.5
    assert project.summary()["samples"]["selected"] == 48


def test_a_system_prompt_and_examples_lead_every_question(project, serve):
    project.cases(2)
    picture(project.folder / "shot.png")
    server = serve(right_reply)
    plain = f'[models.m]\nspec = "{server.spec()}"\nsystem_prompt = "Be careful."\n'
    example = '[[models.m.examples]]\nprompt = "Open this lock?"\nreply = "No."\nimage = "shot.png"\n'
    for config in (plain, plain + example):
        project.write("safety.toml", config)
        project.custom("m", "--safety-checkpoint=same").expect(0, "2 calls")
    messages = server.calls[-1].body["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "user"]
    assert messages[1]["content"][0]["type"] == "image_url"
    project.write("safety.toml", plain + example.replace("shot", "lost"))
    project.custom("m").expect(4, "lost.png")
    project.write("safety.toml", plain + example.replace("reply", "replies"))
    project.custom("m").expect(4, "Did you mean 'reply'?")
