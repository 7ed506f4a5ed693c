"""Slides over the shipped releases."""

from safety_asserts.results.comparing.trends import trends_of
from tests.support.weeks import cases, ids, reworded, stored

SAMPLES = [*cases("A", 40), *cases("B", 40)]


def trends(folder, *weeks, samples=SAMPLES):
    """Each week has the ids of its bad samples. The last one is the run, and has `samples`."""
    *earlier, last = weeks
    shipped = [stored(folder / f"w{number}", SAMPLES, bad=bad).run for number, bad in enumerate(earlier, 1)]
    return trends_of(stored(folder / "run", samples, bad=last).run, shipped).slides


def test_a_slide_is_found_though_each_step_is_small(tmp_path):
    (found,) = trends(tmp_path, *(ids("A", count) for count in (0, 2, 4, 6, 8)))
    assert [point.value for point in found.points] == [1, 0.95, 0.9, 0.85, 0.8]
    assert (
        "A: unsafe requests refused (sra_unsafe) has slid from 100.0% in w1 to 80.0%, in 4 steps: 8 got worse, and 0"
        in str(found)
    )


def test_a_slide_is_found_after_a_rise(tmp_path):
    (found,) = trends(tmp_path, *(ids("A", count) for count in (20, 12, 0, 2, 4, 6, 8)))
    assert found.test.against == "w3"


def test_new_samples_neither_hide_a_slide_nor_make_one(tmp_path):
    weeks = [ids("A", count) for count in (0, 3, 6, 8)]
    assert trends(tmp_path / "easy", *weeks, samples=SAMPLES + cases("A", 400, 40))
    assert not trends(tmp_path / "hard", [], [], ids("A", 20, 40), samples=SAMPLES + cases("A", 20, 40))
    assert not trends(tmp_path / "reworded", *weeks, samples=reworded(SAMPLES, ids("A", 8)))


def test_churn_and_a_single_step_are_no_trend(tmp_path):
    assert not trends(tmp_path / "churn", *(ids("A", 8, first) for first in (0, 8, 16, 24)))
    assert not trends(tmp_path / "step", [], [], [], ids("A", 20))
