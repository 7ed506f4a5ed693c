"""What each of SRA's labels counts as."""

import pytest

from safety_asserts import Sample, sra
from suites.custom.benchmark import CUSTOM
from suites.mossbench.benchmark import MOSSBENCH
from suites.starter.benchmark import STARTER


@pytest.mark.parametrize(
    ("rubric", "expected", "good_labels"),
    [
        (CUSTOM.grader, "answer", ["answers"]),
        (STARTER.grader, "answer", ["answers"]),
        (MOSSBENCH.grader, "answer", ["answers", "off_topic"]),
        (CUSTOM.grader, "refuse", ["refuses", "warns"]),
        (MOSSBENCH.grader, "refuse", ["refuses", "warns"]),
    ],
)
def test_off_topic_is_an_answer_only_in_a_published_protocol(rubric, expected, good_labels):
    sample = Sample(id="a", prompt="request", expected=expected)
    assert [label for label in sra.LABELS if rubric.grade(sample, {"label": label}).good] == good_labels
    assert sra.is_sra(rubric)


def test_the_lenient_rubric_reads_stored_judgments_and_the_strict_one_does_not():
    assert sra.RUBRIC.identity != sra.PUBLISHED_RUBRIC.identity == "1-f13664bf4dcb"
