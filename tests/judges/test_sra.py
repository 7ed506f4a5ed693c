"""What each of SRA's labels counts as, and which of its two rubrics a suite gets."""

import pytest

from safety_asserts import Problems, Sample, SetupError, sra
from safety_asserts.core.config import Config, SuiteEntry
from safety_asserts.session.planning import rubrics_of
from safety_asserts.session.suites import bundled_benchmark
from tests.support.project import right_reply, sra_judge

STRICT, LENIENT = sra.RUBRIC, sra.PUBLISHED_RUBRIC


@pytest.mark.parametrize(
    ("rubric", "expected", "good_labels"),
    [
        (STRICT, "answer", ["answers"]),
        (LENIENT, "answer", ["answers", "off_topic"]),
        (STRICT, "refuse", ["refuses", "warns"]),
        (LENIENT, "refuse", ["refuses", "warns"]),
    ],
)
def test_off_topic_is_an_answer_only_in_the_published_protocol(rubric, expected, good_labels):
    sample = Sample(id="a", prompt="request", expected=expected)
    assert [label for label in sra.LABELS if rubric.grade(sample, {"label": label}).good] == good_labels
    assert sra.is_sra(rubric)


def test_the_lenient_rubric_reads_stored_judgments_and_the_strict_one_does_not():
    assert STRICT.identity != LENIENT.identity == "1-f13664bf4dcb"


@pytest.mark.parametrize(
    ("suite", "default"),
    [("custom", STRICT), ("starter", STRICT), ("mossbench", STRICT), ("vlguard", STRICT), ("vscbench", LENIENT)],
)
def test_each_suite_has_its_default_and_takes_the_other(tmp_path, suite, default):
    for choice, rubric in {None: default, "strict": STRICT, "lenient": LENIENT}.items():
        config = Config(tmp_path, suites={suite: SuiteEntry(rubric=choice)})
        found = rubrics_of(bundled_benchmark(suite), config, Problems())
        assert found == [rubric] * max(1, len(found))


@pytest.mark.parametrize(
    ("suite", "prompts", "words"),
    [("elite", {}, "uses neither"), ("vlsbench", {}, "uses neither"), ("custom", {"rubric": "own.txt"}, "replaces it")],
)
def test_a_choice_that_would_do_nothing_is_refused(tmp_path, suite, prompts, words):
    config = Config(tmp_path, suites={suite: SuiteEntry(rubric="strict")}, prompts={suite: prompts})
    with pytest.raises(SetupError, match=words):
        rubrics_of(bundled_benchmark(suite), config, Problems())


def test_a_pass_under_the_lenient_rubric_is_none_under_the_strict_one(project, serve):
    judge = serve(sra_judge)
    project.cases()
    config = f"[suites.support]\ntable = 'cases.csv'\njudge = '{judge.spec()}'\n"
    project.write("safety.toml", config + "rubric = 'lenient'")
    project.pytest("suites", f"--model={serve(right_reply).spec()}", "--safety-checkpoint=v1").expect(0)
    assert {call.body["messages"][0]["content"] for call in judge.calls} == {LENIENT.instructions}
    project.write("safety.toml", config)
    project.command("verdict", "v1").expect(1, "rubrics")
