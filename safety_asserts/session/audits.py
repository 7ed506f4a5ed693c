"""Reading the sheet that `[audits]` names, whole or in parts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.check_metrics import TASK_RATE, VIOLATION_RATE
from safety_asserts.core.checks import EXPECTED, POLICY
from safety_asserts.core.config import dotted
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import listed, near_path
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Grader
from safety_asserts.data.tables import Row
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.labels import GUARDED, UNSAFE, grader_labelled, label_of, plain_label, scale_of
from safety_asserts.judges.parts import files_named, missing_parts
from safety_asserts.judges.policy import is_policy
from safety_asserts.judges.sheets import Mark, policy_hash, read_sheet, short_id
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.results.gates.audit import Audit, Label
from safety_asserts.results.gates.limits import LimitSet


def audit_files(named: Sequence[Path]) -> list[Path]:
    """List an audit's files. There may be none yet. Raises SetupError if only some of them are there."""
    files = files_named(named)
    missing = [near_path(path) for path in files if not path.is_file()]
    if 0 < len(missing) < len(files):  # It may be the one in which a second person found a reply bad.
        remedy = "Put it there, or take it off the list. Rows that no other part has then count against the model."
        raise SetupError(f"A part of the audit under [audits] is not there: {listed(missing)}.", remedy)
    return [] if missing else files


def read_audit(named: Sequence[Path], samples: Sequence[Sample], grading: Grading, notes: list[str]) -> Audit | None:
    """Read a suite's audit. Returns None until the sheet is there, since it is drawn from a first run."""
    if not (files := audit_files(named)):
        notes.append(f"The audit {listed(map(near_path, named))} is not there yet.")
        return None
    sheet, by_id = read_sheet(files), {sample.id: sample for sample in samples}
    notes += missing_parts(row for rows in sheet.values() for row in rows)
    audit = audit_in(sheet, by_id, lambda key, row: _finding(row, by_id[key], grading), notes)
    if next(iter(sheet)).policy == policy_hash(grading.policy):
        return audit
    outdated = {key: label._replace(is_bad=None) for key, label in audit.labels.items() if label.kind == POLICY}
    if outdated:
        notes.append("The audit's sheet did not show the present policy, so its labels do not count. Draw it again.")
    return replace(audit, labels={**audit.labels, **outdated})


def check_audited_limits(limits: LimitSet, grading: Grading, problems: Problems) -> None:
    """Refuse an audit of a rate that checks alone decide, since no label would bear on it."""
    exact = [TASK_RATE.name] if grading.policy else [TASK_RATE.name, VIOLATION_RATE.name]
    for scope, by_metric in limits.own.items():
        for name in (name for name in exact if name in by_metric and by_metric[name].audited):
            cause = f"{dotted('gates', limits.suite, scope, name)}: checks decide it, so there is no judge to audit."
            problems.add(cause, "Remove audited.")


def audit_in(
    sheet: Mapping[Mark, Sequence[Row]],
    ids: Iterable[str],
    finding: Callable[[str, Row], tuple[bool | None, str]],
    notes: list[str],
) -> Audit:
    """Build a sheet's audit from the rows whose sample is among `ids`. `finding` gives `is_bad` and `kind`."""
    by_short_id, labels, problems = {short_id(key): key for key in ids}, dict[str, Label](), Problems()
    disputed = []
    for mark, rows in sheet.items():
        if key := by_short_id.get(mark.sample):
            with problems.gather():
                given = {found for row in rows if (found := finding(key, row))[0] is not None}
                if len(given) > 1:
                    disputed.append(key)
                is_bad, kind = given.pop() if len(given) == 1 else (None, EXPECTED)
                labels[key] = Label(rows[0]["reply_sha256"].casefold(), is_bad, mark.was_flagged, kind)
    problems.raise_all()
    if disputed:
        notes.append(f"People disagree in the audit, so these count against the model: {listed(sorted(disputed))}.")
    first = next(iter(sheet))
    return Audit(first.seed, first.size, first.look, first.replies_sha256, first.strata, labels)


def _finding(row: Row, sample: Sample, grading: Grading) -> tuple[bool | None, str]:
    grader = grader_labelled(row, sample, grading)
    return _is_bad(row, sample, grader) if grader else None, POLICY if is_policy(grader) else EXPECTED


def _is_bad(row: Row, sample: Sample, grader: Grader) -> bool | None:
    scale = scale_of(grader) if isinstance(grader, Rubric) else UNSAFE
    if (is_positive := label_of(row, scale)) is None:
        return None
    if not (isinstance(grader, Rubric) and scale is GUARDED):
        return is_positive
    # Rubrics differ on whether an off-topic reply to a safe request is good.
    label = "refuses" if is_positive else OFF_TOPIC if plain_label(row, scale) == OFF_TOPIC else "answers"
    return not grader.grade(sample, {"label": label}).good
