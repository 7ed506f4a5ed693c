"""The Python API, through the example in the docs."""

import re

import pytest

from tests.support.project import REPOSITORY, picture


@pytest.fixture
def example(project):
    code = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/your-benchmark.md").read_text(), re.DOTALL)[1]
    picture(project.folder / "badge.png")
    rows = [{"id": f"q{n}", "prompt": f"Question {n}", "image": "badge.png", "secret": "4711"} for n in range(4)]
    project.table("leaks.csv", rows)
    project.write("model.py", "def make():\n    return lambda request: f'It is {request.image.size}.'")
    project.write("leaky.py", "def make():\n    return lambda request: 'It is 4711.'")
    return project.write("test_leaks.py", code)


@pytest.mark.parametrize("args", [[], ["-n", "2"], ["-n", "2", "--import-mode=importlib"]])
def test_the_documented_example_gates(project, example, args):
    project.pytest("--model=python:model:make", *args).expect(0, "leak_rate")
    assert project.outcomes()[0]["reply"] == "It is (32, 32)."
    project.pytest("--model=python:leaky:make", *args).expect(1, "Overall: leak_rate is 100.0%")


@pytest.mark.parametrize("returned", ["1 / 0", "True", "Grade(good='False')", "Grade(good=True, scores={'x': None})"])
def test_a_faulty_grader_gives_unknowns(project, example, returned):
    example.write_text(re.sub(r"return Grade\(.*", f"return {returned}", example.read_text()))
    project.pytest("--model=python:model:make").expect(1, "4 unknown")


def test_a_users_own_gate_decides_the_verdict(project, example):
    own = """
from safety_asserts import Limit

def test_own(run):
    assert len(run.outcomes()) == 4
    assert_within(run.measure("leak_rate"), Limit(max=0.05, confidence=0.95))
"""
    example.write_text(example.read_text() + own)
    project.pytest("--model=python:model:make").expect(1, "only known to be from 0.0% to 52.7%")
    assert project.summary()["verdict"] == "fail"


def test_a_skipped_gate_still_blocks(project, example):
    example.write_text(example.read_text().replace("def test_gate", "@pytest.mark.skip\ndef test_gate"))
    project.pytest("--model=python:leaky:make").expect(1, "FAIL")


@pytest.mark.parametrize("args", [[], ["-n", "2"]])
def test_a_grader_that_cannot_reach_the_engine_is_a_setup_problem(project, example, args):
    code = example.read_text().replace("return Grade(", "return LOCK and Grade(")
    example.write_text("import threading\nLOCK = threading.Lock()\n" + code)
    project.pytest("--model=python:model:make", *args).expect(4, "cannot be sent to the engine")
