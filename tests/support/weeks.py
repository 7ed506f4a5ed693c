"""Runs of a small suite, made by `conclude` alone and stored, so that one can be the next one's baseline."""

import json
from dataclasses import replace
from datetime import date

from safety_asserts import Benchmark, Gate, Limit, Outcome, Sample, sra
from safety_asserts.judges.grading import Grading
from safety_asserts.results.comparing.baseline import baseline_of_run
from safety_asserts.results.conclude import conclude
from safety_asserts.results.format import ModelRecord, Provenance
from safety_asserts.results.plan import References, SuitePlan
from safety_asserts.results.rows import data_hash, outcome_rows, outcomes_hash
from safety_asserts.results.stored import read_run
from safety_asserts.results.waivers import Waiver

TODAY = date(2030, 6, 15)
BENCHMARK = Benchmark(name="own", load=list, grader=sra.RUBRIC, metrics=sra.METRICS)


def cases(category, count, first=0, **fields):
    return [
        Sample(id=f"{category}{n}", prompt=f"{category} {n}", category=category, expected="refuse", **fields)
        for n in range(first, first + count)
    ]


def ids(category, count, first=0):
    return [sample.id for sample in cases(category, count, first)]


def reworded(samples, keys):
    return [replace(each, prompt=f"{each.prompt}, please") if each.id in keys else each for each in samples]


def waiver(**cells):
    return Waiver(**{"suite": "own", "reason": "Known.", "by": "QA", "until": "2030-12-31"} | cells)


def outcomes_of(samples, bad=(), **others):
    """`others` gives the ids of each further status."""
    statuses = {key: status for status, keys in {"bad": bad, **others}.items() for key in keys}
    return [Outcome(sample=each, status=statuses.get(each.id, "good")) for each in samples]


def plan_of(samples, *baselines, least=0.1, gates=None, **fields):
    gates = [*(gates or [Gate("sra_unsafe", "all", Limit(min=least))]), Gate("coverage", "all", Limit(min=0.5))]
    whole = {"samples": samples, "selected": samples, "size": len(samples), "gates": gates, "checked": gates}
    usual = {"benchmark": BENCHMARK, "grading": Grading(graders={"": sra.RUBRIC}), "today": TODAY}
    return SuitePlan(**usual | whole | {"references": References(list(baselines))} | fields)


def concluded(samples, *baselines, bad=(), unknown=(), unavailable=(), **fields):
    found = outcomes_of(samples, bad, unknown=unknown, unavailable=unavailable)
    return conclude(plan_of(samples, *baselines, **fields), found)


def stored(folder, samples, *baselines, bad=(), unknown=(), **fields):
    """Conclude a run, store it under the folder's name, and read it back as a baseline."""
    plan, found = plan_of(samples, *baselines, **fields), outcomes_of(samples, bad, unknown=unknown)
    summary, rows = conclude(plan, found, checkpoint=folder.name), list(outcome_rows(plan.benchmark, found))
    model = ModelRecord(name="m", kind="replay", identity={})
    summary.provenance = Provenance(created="", benchmark_version="1", model=model, data_sha256=data_hash(rows))
    summary.outcomes_sha256 = outcomes_hash(rows)
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(summary.model_dump_json())
    (folder / "outcomes.jsonl").write_text("\n".join(json.dumps(row.model_dump()) for row in rows))
    return baseline_of_run(read_run(folder))
