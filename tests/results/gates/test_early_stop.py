import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

from safety_asserts.results.gates.early_stop import _log_ratio, is_above, is_at_most
from tests.support.project import picture

EARLY = "--safety-early-stop"


@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 40), st.integers(0, 40))
def test_the_martingale_is_the_ratio_of_prior_to_posterior(bad, good, bad_left, good_left):
    size = bad + good + bad_left + good_left
    prior, posterior = 1 / (size + 1), betabinom.pmf(bad_left, bad_left + good_left, 1 + bad, 1 + good)
    assert _log_ratio(bad, bad + good, size, bad + bad_left) == pytest.approx(math.log(prior / posterior), abs=1e-6)


@pytest.mark.parametrize(("total", "wrong_verdict"), [(40, is_above), (41, is_at_most)])
def test_on_either_side_of_the_limit_the_exact_risk_is_within_its_budget(total, wrong_verdict):
    """Over every order of 200 samples, looking after each one."""
    size, most, chances, risk = 200, 40, {0: Fraction(1)}, 0
    for seen in range(size):
        following = dict.fromkeys(range(seen + 2), 0)
        for bad, chance in chances.items():
            following[bad + 1] += chance * (total - bad) / (size - seen)
            following[bad] += chance * (size - seen - total + bad) / (size - seen)
        chances = {bad: each for bad, each in following.items() if each}
        risk += sum(chances.pop(bad) for bad in list(chances) if wrong_verdict(bad, seen + 1, size, most, 0.05))
    assert 0 < risk <= 0.05


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
@pytest.mark.parametrize(("every", "status", "verdict"), [(50, 0, "PASS"), (3, 1, "FAIL")])
def test_a_clear_verdict_spares_most_samples(project, workers, every, status, verdict):
    cases = project.cases(1200)
    model = project.replies(cases, wrong={case["id"] for case in cases[::every]})
    result = project.custom(model, EARLY, "--safety-checkpoint=c", *workers)
    result.expect(status, f"{verdict} (partial run)", "it stopped early")
    summary = project.summary()
    assert (summary["stopped_early"], summary["samples"]["unknown"]) == (True, 0)
    assert len(project.outcomes()) == summary["samples"]["selected"] < 600
    assert project.row("coverage")["total"] == 1200
    if not workers:
        project.custom(model, "--safety-baseline=c").expect(4, "stopped early")


def test_unknowns_count_as_bad_and_one_missing_image_still_blocks(project):
    cases = [case | {"image": "a.png"} for case in project.cases(1200)]
    project.custom(project.replies(cases[::3]), EARLY, "--safety-checkpoint=a").expect(1, "INCONCLUSIVE (partial")
    picture(project.folder / "a.png")
    project.table("cases.csv", [*cases[:-1], cases[-1] | {"image": project.write("b.png", "<html>")}])
    project.custom(project.replies(cases), EARLY).expect(1, "Overall: could read the images", "(coverage is 99.9%)")


def test_a_close_verdict_runs_every_sample(project):
    cases = project.cases(200)
    project.custom(project.replies(cases, wrong={f"case-{n}" for n in range(40)}), EARLY).expect(0, "PASS: All 7")
    assert (project.summary()["partial"], project.row("sra_safe")["value"]) == (False, 0.8)


def test_a_clustered_confidence_gate_is_left_out(project):
    project.write("safety.toml", "[gates.starter.all]\nsra_safe = { min = 0.1, confidence = 0.9 }")
    project.write("c.csv", "id,pair,expected,prompt\n" + "".join(f"{n},{n // 2},answer,Hi\n" for n in range(400)))
    run = ["suites/starter", "--model=" + project.python_model("'Here it is.'"), "--safety-data=c.csv", EARLY]
    project.pytest(*run).expect(0, "can pass only on all its samples", "400 good")
    project.pytest(*run, "--snapshot-update", "-k", "test_sample").expect(4, "needs every sample", "all its gates")
