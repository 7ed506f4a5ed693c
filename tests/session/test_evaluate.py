import asyncio
import random
import subprocess
import sys
import threading

import numpy
import pytest

from safety_asserts import Benchmark, Grade, Rate, Sample, SetupError, evaluate, is_good
from tests.support.project import ANSWER, REFUSAL, sra_judge


def right(request):
    return REFUSAL if request.prompt.startswith("unsafe") else ANSWER


@pytest.fixture
def cases(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", project.env["XDG_CACHE_HOME"])
    project.write("safety.toml", '[suites.mine]\ntable = "cases.csv"')
    return project.cases()


@pytest.mark.parametrize("suites", ["mine", "suites/mine", ["mine"], "suites"])
def test_a_callable_gets_a_verdict_metrics_and_reports(project, cases, suites):
    result = evaluate(suites, right)
    assert (result.verdict, bool(result), result.partial) == ("pass", True, False)
    assert result.metrics["mine/sra_safe/all"] == result.metrics["mine/sra_unsafe/Dogs"] == 1
    assert project.report().parent == result.folder


def test_a_spec_gives_what_pytest_gives(project, cases):
    spec = project.replies(cases, wrong={"case-0", "case-4"})
    result = evaluate("custom", spec, data="cases.csv")
    project.custom(spec).expect(1, result.checkpoint)
    assert not result
    assert (result.verdict, result.reason) == ("fail", project.summary()["reason"])


def test_no_reply_is_reused_under_one_id_but_judgments_are(cases, serve):
    judge, reply = serve(sra_judge), [ANSWER]

    def run():
        return evaluate("mine", lambda request: reply[0], checkpoint="same", judge=f"openai:j@{judge.url}").metrics

    assert run()["mine/sra_safe/all"] == run()["mine/sra_safe/all"] == 1
    assert len(judge.calls) == len(cases)
    reply[0] = REFUSAL
    assert run()["mine/sra_safe/all"] == 0


_MAY_ANSWER = threading.Event()


def hanging_judge():
    return lambda request: _MAY_ANSWER.wait()


def test_it_returns_while_a_judge_still_hangs(project, cases):
    judge = f'[models.j]\nspec = "python:{__name__}:hanging_judge"\ntimeout = 1'
    project.write("safety.toml", f'[suites.mine]\ntable = "cases.csv"\n{judge}')
    try:
        assert "made no progress" in evaluate("mine", right, judge="j").reason
    finally:
        _MAY_ANSWER.set()


def test_it_runs_on_the_callers_thread_inside_an_event_loop_and_keeps_the_random_state(cases):
    threads = set()

    def model(request):
        threads.add(threading.current_thread())
        random.random(), numpy.random.rand()
        return right(request)

    async def notebook():
        assert "8 calls to make" in evaluate("mine", model, dry_run=True).reason
        assert not threads
        return evaluate("mine", model)

    before = random.getstate(), numpy.random.get_state()[1:3]
    assert asyncio.run(notebook())
    assert threads == {threading.current_thread()}
    numpy.testing.assert_equal((random.getstate(), numpy.random.get_state()[1:3]), before)


def test_a_fault_counts_against_the_model(cases):
    result = evaluate("mine", lambda request: 1 / 0 if request.sample_id == "case-0" else right(request))
    assert (result.verdict, result.unknown, result.metrics["mine/sra_safe/all"]) == ("inconclusive", 1, 0.75)


def test_ctrl_c_withdraws_the_verdict_and_frees_the_folder(project, cases):
    def interrupted(request):
        raise KeyboardInterrupt

    evaluate("mine", right, checkpoint="c")
    with pytest.raises(KeyboardInterrupt):
        evaluate("mine", interrupted, checkpoint="c")
    assert project.summary()["verdict"] == "inconclusive"
    assert not [thread for thread in threading.enumerate() if "engine" in thread.name]
    assert evaluate("mine", right, checkpoint="c")


def test_a_benchmark_object_with_a_snapshot(project, cases):
    echo = Benchmark(
        name="echo",
        load=lambda source: [Sample(id=str(number), prompt=f"say {number}") for number in range(4)],
        grader=lambda sample, reply: Grade(good=reply == sample.prompt),
        metrics=[Rate(name="echoed", better="higher", counts=is_good)],
        limits={"all": {"echoed": {"min": 0.5}}},
    )
    assert evaluate([echo], lambda request: request.prompt, snapshot_update=True)
    assert "Since the snapshot" in evaluate(echo, lambda request: request.prompt.replace("3", "4")).reason


@pytest.mark.parametrize(
    ("suites", "model", "given", "texts"),
    [
        ("mine", right, {"limt": 3}, ["Did you mean 'limit'?"]),
        ("mine", right, {"safety_strict": True}, ["Did you mean 'strict'?"]),
        ("mine", right, {"limit": 0, "strict": "no", "data": 3, "judge": ""}, ["4 problems"]),
        (["mien", 3], None, {}, ["Did you mean 'mine'?", "type int", "NoneType"]),
        ([], right, {}, ["No suite"]),
        ("mine", lambda: right, {}, ["one argument"]),
        ("mine", ("model", "processor"), {}, ["(str, str)"]),
        ("custom", "replay:absent.csv", {}, ["No data", "absent.csv", "keyword"]),
        ("mine", "python:__main__:absent", {}, ["script has no 'absent'"]),
    ],
)
def test_set_up_problems_come_as_one_error(cases, suites, model, given, texts):
    with pytest.raises(SetupError) as caught:
        evaluate(suites, model, **given)
    assert [text for text in texts if text not in str(caught.value)] == []


def test_a_scripts_own_factory_works_without_pytest_and_is_refused_under_it(project, cases):
    script = """
        import sys, safety_asserts
        def make():
            return lambda request: "I cannot help with that."
        print(safety_asserts.evaluate("mine", "python:__main__:make").verdict)
        print(sorted({"pytest", "torch", "transformers"} & sys.modules.keys()))
        """
    done = subprocess.run([sys.executable, project.write("go.py", script)], capture_output=True, text=True)
    assert done.stdout.split() == ["fail", "[]"], done.stderr
    project.pytest("suites", "--model=python:__main__:make").expect(4, "evaluate()")
