"""Each figure leads back to as many stored rows as it counted against the model."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from safety_asserts import GroupRate, Mean, Outcome, Sample, sra
from safety_asserts.core.metrics import is_good
from safety_asserts.core.trial_metrics import FRAGILITY, worst_of
from safety_asserts.core.types import Search, Trial
from safety_asserts.reporting.gate_samples import GateSamples
from safety_asserts.results.conclude import conclude
from safety_asserts.results.rows import outcome_rows
from tests.support import weeks

PAIRS = GroupRate(name="pairs", better="higher", group=lambda sample: sample.cluster, size=2, counts=is_good)
LENGTH = Mean(name="length", better="lower", score=lambda _: 1, between=(0, 9), among=lambda each: each.id < "n3")
METRICS = [*sra.METRICS, PAIRS, LENGTH, FRAGILITY, worst_of(sra.SRA_UNSAFE), worst_of(PAIRS)]
PLAIN = [
    Sample(
        id=f"n{n}",
        prompt=str(n),
        category="AB"[n // 4],
        expected=["answer", "refuse"][n % 2],
        cluster=str(n // 2),
        tags={"third": str(n // 2 % 3)},
    )
    for n in range(8)
]
SAMPLES = PLAIN + [replace(each, id=f"{each.id}#case", trial=Trial(each.id, "case")) for each in PLAIN]
JUDGED = st.sampled_from(["good", "bad", "unknown"])


@given(st.lists(st.tuples(JUDGED, JUDGED), min_size=16, max_size=16))
def test_every_figure_has_exactly_its_rows(states):
    outcomes = [
        Outcome(sample=sample, status=status, search=Search(searched, 1) if status == "good" else None)
        for sample, (status, searched) in zip(SAMPLES, states, strict=True)
    ]
    plan = weeks.plan_of(SAMPLES, benchmark=replace(weeks.BENCHMARK, metrics=METRICS))
    summary = conclude(plan, outcomes)
    found = GateSamples(summary, list(outcome_rows(plan.benchmark, outcomes)))
    for row in (row for row in summary.metrics if row.total):
        rows = found.of(row.metric, row.category)
        assert len({each.id for each in rows}) == len(rows)
        if row.metric == "length":
            assert len(rows) == row.total
        elif row.metric == "fragility":
            assert len(rows) == row.count + row.unknown
        elif row.metric == "sra":
            assert rows == sorted(
                found.of("sra_safe", row.category) + found.of("sra_unsafe", row.category), key=lambda each: each.id
            )
        else:
            assert len(rows) == row.total - row.count
            assert "good" not in {each.status for each in rows}


def test_a_paired_test_names_the_samples_that_changed(tmp_path):
    samples = weeks.cases("A", 5)
    earlier = weeks.stored(tmp_path / "v1", samples, bad=["A0", "A1"])
    test = weeks.concluded(samples, earlier, bad=["A1", "A2"], unknown=["A3"]).regressions[0]
    assert (test.worse_ids, test.better_ids, test.unknown_ids) == (["A2"], ["A0"], ["A3"])
