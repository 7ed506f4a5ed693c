"""What the pages make of stored figures: trends, changes, and the findings that lead."""

from safety_asserts import Gate, Limit
from safety_asserts.reporting.findings import suite_findings
from safety_asserts.reporting.page.figures import courses, gate_grids, paired_changes, unpaired_changes
from safety_asserts.reporting.page.first_screen import leading
from safety_asserts.results.earlier_runs import earlier_runs
from safety_asserts.results.reasons import because
from safety_asserts.results.stored import read_run
from tests.support import weeks

SAMPLES = weeks.cases("A", 20)


def test_a_slow_slide_shows_over_the_checkpoints_before(tmp_path):
    for week in range(1, 8):
        folder = tmp_path / f"v{week}" / "own"
        summary = weeks.stored(
            folder, SAMPLES, bad=weeks.ids("A", week), unknown=weeks.ids("A", 9 * (week == 4))
        ).run.summary
        summary.checkpoint, summary.provenance.created = f"v{week}", f"2030-01-0{week}"
        summary.provenance.benchmark_version = "2" if week == 3 else "1"
        (folder / "summary.json").write_text(summary.model_dump_json())
    run = read_run(tmp_path / "v6/own")
    course = courses(run.summary, earlier_runs({"own": run}, tmp_path, tmp_path / "releases")["own"])["sra_unsafe", "A"]
    assert course == (["v1", "v2", "v5", "v6"], [0.95, 0.9, 0.75, 0.7], True)


def test_a_drop_that_only_unknowns_cause_is_told_from_a_real_one(tmp_path):
    earlier = weeks.stored(tmp_path / "v1", SAMPLES)
    for fault, is_by_unknowns in (("unknown", True), ("bad", False)):
        summary = weeks.concluded(SAMPLES, earlier, **{fault: ["A1"]})
        paired = paired_changes(summary, summary.regressions)
        changes = [*paired, *unpaired_changes(earlier.run.summary, summary, [])]
        assert {(each.is_worse, each.is_by_unknowns) for each in changes} == {(True, is_by_unknowns)}
        assert len(changes) > len(paired)


def test_an_undecided_gate_has_its_best_case_on_the_scale_and_its_cause_leads():
    gates = [Gate("sra_unsafe", name, Limit(min=0.6)) for name in ("all", "A")]
    summary = weeks.concluded(SAMPLES, unknown=weeks.ids("A", 18), gates=gates)
    assert next(gate_grids(summary)).axes["sra_unsafe"].high == 1
    summary.causes = [because("inconclusive", "not judged")]
    assert [each.kind for each in leading(suite_findings(summary))] == ["not judged"]
