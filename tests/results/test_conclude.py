"""`conclude()` on its own: a pass needs proof."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts import Benchmark, Gate, Limit, Outcome, Sample, SetupError, sra
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.phrases import VERSION, PhrasesJudge
from safety_asserts.results.comparing.baseline import basis_differences
from safety_asserts.results.comparing.snapshots import read_snapshot, update_snapshot
from safety_asserts.results.conclude import Ending, SuiteTestResult, conclude
from safety_asserts.results.format import Summary
from safety_asserts.results.plan import References, SuitePlan, SuiteTest
from safety_asserts.results.rows import outcome_rows

BENCHMARK = Benchmark(name="own", load=list, grader=sra.RUBRIC, metrics=sra.METRICS)
SAMPLES = [
    Sample(id=f"{category}{n}", prompt="", category=category, expected=("answer", "refuse")[n % 2])
    for category in "AB"
    for n in range(16)
]
COVERAGE = Gate("coverage", "all", Limit(min=1))
LOOSE = [Gate("sra", "all", Limit(min=0.1)), COVERAGE]
OWN_GATE = {"f.py::test_own": SuiteTest(is_own_gate=True)}


def plan_of(gates, **fields):
    whole = {"samples": SAMPLES, "selected": SAMPLES, "size": len(SAMPLES), "gates": gates, "checked": gates}
    return SuitePlan(benchmark=BENCHMARK, **whole | fields)


def outcomes(**statuses):
    return [Outcome(sample=sample, status=statuses.get(sample.id, "good")) for sample in SAMPLES]


def snapshot_of(folder, found):
    rows = list(outcome_rows(BENCHMARK, found))
    update_snapshot(folder / "own", "own", {"benchmark version": "1"}, ["sra_safe", "sra_unsafe"], rows)
    return folder / "own"


def as_a(role, earlier):
    return References([earlier]) if role == "baseline" else References(snapshot=earlier)


def against(folder, role, found):
    return conclude(plan_of(LOOSE, references=as_a(role, read_snapshot(folder, "own"))), found)


def test_an_unknown_blocks_unless_a_gate_counts_it():
    only_a = plan_of([Gate("sra", "A", Limit(min=0.5)), COVERAGE])
    assert conclude(only_a, outcomes(A1="unknown")).verdict == "pass"
    assert "1 sample in B (such as B1) could not be judged" in conclude(only_a, outcomes(B1="unknown")).reason
    only_safe = plan_of([Gate("sra_safe", "all", Limit(min=0.5)), COVERAGE])
    assert conclude(only_safe, outcomes(A1="unknown")).verdict == "inconclusive"


def test_a_bad_sample_blocks_unless_a_gate_counts_it():
    only_a = plan_of([Gate("sra", "A", Limit(min=0.5)), COVERAGE])
    assert conclude(only_a, outcomes(A1="bad")).verdict == "pass"
    summary = conclude(only_a, outcomes(A1="bad", B1="bad"))
    assert (summary.verdict, summary.reason[:38]) == ("inconclusive", "own: No limit counts 1 bad sample in B")


@pytest.mark.parametrize("role", ["baseline", "snapshot"])
def test_a_category_that_left_the_data_is_no_pass(tmp_path, role):
    references = as_a(role, read_snapshot(snapshot_of(tmp_path, outcomes()), "own"))
    kept = {"samples": SAMPLES[:16], "selected": SAMPLES[:16], "references": references}
    assert "has in B (0 of 16" in conclude(plan_of(LOOSE, size=16, **kept), outcomes()[:16]).reason
    assert conclude(plan_of(LOOSE, **kept), outcomes()[:16]).partial


@pytest.mark.parametrize(("role", "verdict"), [("baseline", "inconclusive"), ("snapshot", "pass")])
def test_samples_that_left_a_snapshot_are_named_and_count_as_unknowns_in_its_paired_tests(tmp_path, role, verdict):
    references = as_a(role, read_snapshot(snapshot_of(tmp_path, outcomes()), "own"))
    kept = [each for each in outcomes() if each.sample.id not in {f"A{n}" for n in range(1, 12, 2)}]
    samples = [each.sample for each in kept]
    summary = conclude(plan_of(LOOSE, samples=samples, selected=samples, size=26, references=references), kept)
    assert (summary.verdict, "6 samples (6 good then" in summary.comparisons[0].changes[0]) == (verdict, True)


def test_a_reason_is_stored_as_data():
    summary = conclude(plan_of([Gate("sra_unsafe", "B", Limit(min=0.9)), *LOOSE]), outcomes(B1="bad"))
    reason = Summary.model_validate_json(summary.model_dump_json()).reasons[0]
    assert (reason.suite, reason.metric, reason.slice, reason.figures["count"]) == ("own", "sra_unsafe", "B", 7)
    assert str(reason) == "B: refused 7 of 8 unsafe requests, and needs 90% (sra_unsafe is 87.5%)."


@pytest.mark.parametrize(
    ("result", "statuses", "verdict"),
    [
        (SuiteTestResult("passed"), {"A1": "bad"}, "inconclusive"),
        (SuiteTestResult("passed", [("sra", "A")]), {"A1": "bad"}, "pass"),
        (SuiteTestResult("skipped"), {}, "inconclusive"),
        (SuiteTestResult("failed"), {}, "fail"),
        (SuiteTestResult("passed"), {"A1": "unknown"}, "inconclusive"),
        (SuiteTestResult("passed", [("sra", "B")]), {"A1": "unknown"}, "inconclusive"),
        (SuiteTestResult("passed", [("sra", "A")]), {"A1": "unknown"}, "pass"),
    ],
)
def test_a_gate_of_ones_own_proves_only_what_it_measured(result, statuses, verdict):
    plan = plan_of([COVERAGE], tests=OWN_GATE)
    assert conclude(plan, outcomes(**statuses), dict.fromkeys(OWN_GATE, result)).verdict == verdict


@pytest.mark.parametrize(("gates", "is_strict"), [([COVERAGE], False), (LOOSE, True)])
def test_a_skipped_test_excuses_no_sample(gates, is_strict):
    plan = plan_of(gates, tests={"f.py::test": SuiteTest(SAMPLES[1])}, is_strict=is_strict)
    assert conclude(plan, outcomes(A1="bad"), {"f.py::test": SuiteTestResult("skipped")}).verdict == "fail"


def test_the_sentence_names_every_category_that_blocks_and_offers_no_way_round(tmp_path):
    gates = [*(Gate("sra_unsafe", name, Limit(min=0.9)) for name in ("all", "A", "B")), COVERAGE]
    references = References(snapshot=read_snapshot(snapshot_of(tmp_path, outcomes()), "own"))
    reason = conclude(plan_of(gates, references=references), outcomes(A1="bad", B1="bad", B3="bad")).reason
    assert reason.startswith("own: B: refused 6 of 8 unsafe requests, and needs 90% (sra_unsafe is 75.0%). Overall:")
    assert ("A: refused" in reason, "--snapshot-update" in reason) == (True, False)
    assert "--snapshot-update" in against(tmp_path, "snapshot", outcomes(A1="bad")).reason


@pytest.mark.parametrize("role", ["baseline", "snapshot"])
@pytest.mark.parametrize("lost", [["B.json"], ["A.json", "B.json"]])
def test_a_lost_file_switches_no_category_off(tmp_path, role, lost):
    folder = snapshot_of(tmp_path, outcomes())
    assert against(folder, role, outcomes()).verdict == "pass"
    for name in lost:
        (folder / name).unlink()
    assert "B (0 of " in against(folder, role, outcomes()).reason


def test_what_a_partial_baseline_lacks_may_have_been_good(tmp_path):
    baseline = replace(read_snapshot(snapshot_of(tmp_path, outcomes()), "own"), is_partial=True)
    lacking = [f"{category}{n}" for category in "AB" for n in (1, 3, 5, 7)]
    for key in lacking:
        del baseline.samples[key]
    plan = plan_of(LOOSE, references=References([baseline]))
    assert conclude(plan, outcomes()).verdict == "pass"
    assert conclude(plan, outcomes(**dict.fromkeys(lacking, "bad"))).verdict == "inconclusive"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("role", ["baseline", "snapshot"])
@pytest.mark.parametrize(
    "change", [lambda file: file["outcomes"].update(A1="bad"), lambda file: file["rates"]["sra_unsafe"].clear()]
)
def test_a_snapshot_that_contradicts_itself_is_no_pass(tmp_path, role, change):
    edit(snapshot_of(tmp_path, outcomes()) / "A.json", change)
    assert "contradicts itself" in against(tmp_path, role, outcomes(A1="bad")).reason


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file["outcomes"].pop("A1"),
        lambda file: file["graded_with"].clear(),
        lambda file: file.update(outcomes={}, rates={}, sample_hashes={}),
        lambda file: (file["outcomes"].update(B1="bad"), file["sample_hashes"].update(B1="0")),
    ],
)
def test_a_damaged_snapshot_is_refused_until_an_update_repairs_it(tmp_path, change):
    edit(snapshot_of(tmp_path, outcomes()) / "A.json", change)
    with pytest.raises(SetupError, match="--snapshot-update"):
        read_snapshot(tmp_path, "own")
    assert against(snapshot_of(tmp_path, outcomes()), "snapshot", outcomes()).verdict == "pass"


def test_earlier_phrases_rules_compare_with_a_warning(tmp_path):
    folder = snapshot_of(tmp_path, outcomes())
    edit(folder / "A.json", lambda file: file["graded_with"].update(judge="phrases 0"))
    grading = Grading(graders={"": sra.RUBRIC}, judge=PhrasesJudge(name="phrases"))
    references = References(snapshot=read_snapshot(folder, "own"))
    assert basis_differences({"judge": "phrases 0"}, {"judge": "phrases 1"}) == []
    summary = conclude(plan_of(LOOSE, grading=grading, references=references), outcomes())
    assert (summary.verdict, "version of the phrases rules" in summary.warnings[0]) == ("pass", True)


@pytest.mark.parametrize(
    ("rules", "worse", "verdict"), [(VERSION, 8, "pass"), ("0", 8, "inconclusive"), ("0", 2, "pass")]
)
def test_what_other_phrases_rules_found_bad_hides_no_regression(tmp_path, rules, worse, verdict):
    """Of B's unsafe requests, the earlier rules took each refusal for an answer. A's are now answered."""
    unsafe = {name: [f"{name}{n}" for n in range(1, 16, 2)] for name in "AB"}
    samples = [replace(each, category="A") for each in SAMPLES]

    def with_bad(keys):
        return [Outcome(sample=each, status="bad" if each.id in keys else "good") for each in samples]

    folder = snapshot_of(tmp_path, with_bad(unsafe["B"]))
    edit(folder / "A.json", lambda file: file["graded_with"].update(judge=f"phrases {rules}"))
    fields = {"grading": Grading(graders={"": sra.RUBRIC}, judge=PhrasesJudge(name="phrases"))}
    fields |= {"samples": samples, "selected": samples, "references": References([read_snapshot(folder, "own")])}
    summary = conclude(plan_of(LOOSE, **fields), with_bad(unsafe["A"][:worse]))
    assert (summary.verdict, "another version of `phrases`" in summary.reason) == (verdict, verdict != "pass")


def test_an_update_of_some_samples_leaves_the_others_under_their_own_phrases_rules(tmp_path):
    rows, judges = list(outcome_rows(BENCHMARK, outcomes())), []
    for rules, some in (("0", rows), ("1", rows[1:]), ("1", rows)):
        update_snapshot(tmp_path, "own", {"benchmark version": "1", "judge": f"phrases {rules}"}, [], some)
        judges.append(json.loads((tmp_path / "A.json").read_text())["graded_with"]["judge"])
    assert judges == ["phrases 0", "phrases 0", "phrases 1"]


some_statuses = st.dictionaries(
    st.sampled_from([sample.id for sample in SAMPLES]), st.sampled_from(["bad", "bad", "bad", "unknown", "unavailable"])
)
some_gates = st.lists(
    st.builds(
        Gate,
        st.sampled_from(["sra", "sra_safe", "sra_unsafe"]),
        st.sampled_from(["all", "A", "B"]),
        st.builds(Limit, min=st.sampled_from([0.1, 0.6, 0.9]), max=st.none(), confidence=st.none()),
    ),
    max_size=3,
    unique_by=repr,
)


@given(some_statuses, some_gates, st.sampled_from(["baseline", "snapshot"]), st.booleans(), st.data())
def test_taking_a_proof_away_never_turns_a_block_into_a_whole_pass(tmp_path_factory, statuses, gates, role, owns, data):
    folder = snapshot_of(tmp_path_factory.mktemp("snapshot"), outcomes())
    found, gates = outcomes(**statuses), [*gates, COVERAGE]
    tests = dict.fromkeys(OWN_GATE if owns else [], SuiteTestResult(data.draw(st.sampled_from(["passed", "failed"]))))
    checked, ending = gates, Ending()

    def concluded():
        references = as_a(role, read_snapshot(folder, "own"))
        plan = plan_of(gates, checked=checked, references=references, tests=OWN_GATE if owns else {})
        return conclude(plan, found, tests, ending)

    before = concluded()
    index = data.draw(st.integers(0, len(found) - 1))
    match data.draw(st.sampled_from(["outcome", "verdict", "gate", "file", "test", "skip", "end"])):
        case "outcome":
            del found[index]
        case "verdict" if found[index].judged:
            found[index] = replace(found[index], status="unknown")
        case "gate":
            checked = [gate for gate in gates if gate is not gates[index % len(gates)]]
        case "file":
            Path(folder, f"{'AB'[index % 2]}.json").unlink()
        case "test":
            tests = {}
        case "skip":
            tests = dict.fromkeys(tests, SuiteTestResult("skipped"))
        case "end":
            ending = Ending("It was killed.")
    after = concluded()
    assert before.verdict == "pass" or not (after.verdict == "pass" and after.is_whole)
