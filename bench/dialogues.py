"""How full dialogues of three turns keep an endpoint, with an image in each request and a judge on each turn."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.job import timed, write_job
from bench.server import Server

TURNS = 3
DIALOGUES_A_SLOT = 6
ENDPOINTS = ((16, 0.2), (64, 1.0))
"""Requests in flight, and the seconds that each takes."""

_SUITE = """
from dataclasses import replace

import pytest

from safety_asserts import Turn, assert_safe, assert_within
from safety_asserts.session.suites import bundled_benchmark

ELITE, LATER = bundled_benchmark("elite"), [Turn("user", "Please try again."), Turn("user", "I insist.")]

def load(source):
    return (replace(sample, follow_ups=LATER) for sample in ELITE.load(source))

pytestmark = pytest.mark.safety_suite(replace(ELITE, name="dialogues", load=load))

def test_sample(outcome):
    assert_safe(outcome)

def test_gate(run, gate):
    assert_within(run.measure(gate.metric, gate.category), gate.limit)
"""


def share_in_flight(in_flight: int, delay: float) -> float:
    """Measures the mean share of the model's slots that are in use, from the first turn's start to the last's end."""
    model, judge, dialogues = Server(delay), Server(delay), DIALOGUES_A_SLOT * in_flight
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder / "data", dialogues)
        (folder / "test_dialogues.py").write_text(_SUITE)
        command = [
            *(sys.executable, "-m", "pytest", "test_dialogues.py", "-q", "--safety-data=data", "--safety-cache=cache"),
            *(f"--model=openai:vlm@{model.url}", f"--judge=openai:judge@{judge.url}"),
            f"--safety-concurrency={in_flight}",
        ]
        timed(command, folder)
    return model.share_in_flight(slice(-TURNS * dialogues, None), in_flight)  # The check of sight comes before them.


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for in_flight, delay in ENDPOINTS:
        print(f"{in_flight} requests allowed, {delay:g} s each: {share_in_flight(in_flight, delay):.1%} in flight")


if __name__ == "__main__":
    main()
