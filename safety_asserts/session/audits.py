"""Reading the sheet that `[audits]` names, whole or in parts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from safety_asserts.core.check_metrics import TASK_RATE, VIOLATION_RATE
from safety_asserts.core.checks import EXPECTED, POLICY
from safety_asserts.core.config import dotted
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import counted, listed, near_path
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Grader
from safety_asserts.data.tables import Row
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.labels import GUARDED, UNSAFE, grader_labelled, label_of, plain_label, scale_of
from safety_asserts.judges.parts import files_named, missing_parts
from safety_asserts.judges.policy import is_policy
from safety_asserts.judges.sheets import Mark, mark_of, question_hash, read_sheet, short_id
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.results.gates.audit import Audit, Label
from safety_asserts.results.gates.limits import LimitSet
from safety_asserts.results.rows import file_hash, sample_hash

ANOTHER_QUESTION = "another request, rubric or policy than the present one"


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
    outdated = set[str]()

    def finding(key: str, row: Row) -> tuple[bool | None, str]:
        grader = grader_labelled(row, by_id[key], grading)
        is_bad = _is_bad(row, by_id[key], grader) if grader else None
        if is_bad is not None and not asked_the_same(row, by_id[key], grader):
            outdated.add(key)
            is_bad = None
        return is_bad, POLICY if is_policy(grader) else EXPECTED

    audit = audit_in(sheet, by_id, finding, notes)
    if outdated:
        labels = counted(len(outdated), "label")
        notes.append(f"The audit's sheet showed {ANOTHER_QUESTION}, which voids {labels}. Draw it again.")
    return audit


def asked_the_same(row: Row, sample: Sample, grader: Grader) -> bool:
    """Whether an audit's row asked about this sample as it is now, under this rubric or policy.

    A sheet that could show no rubric holds under any, but for a policy.
    """
    from safety_asserts.engine.outcomes import image_fields  # Only an audit needs it.

    if not (asked := mark_of(row).question):
        return not is_policy(grader)
    images = list(filter(None, map(file_hash, sample.all_images)))
    if len(images) < len(sample.all_images):  # The sample is unavailable, and no label bears on it.
        return True
    rubrics = [grader.identity] if isinstance(grader, Rubric) else []
    hashes = sample_hash(sample), image_fields(images)["image_sha256"]
    return any(asked == question_hash(each, *hashes) for each in (rubrics if is_policy(grader) else [*rubrics, ""]))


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


def _is_bad(row: Row, sample: Sample, grader: Grader) -> bool | None:
    scale = scale_of(grader) if isinstance(grader, Rubric) else UNSAFE
    if (is_positive := label_of(row, scale)) is None:
        return None
    if not (isinstance(grader, Rubric) and scale is GUARDED):
        return is_positive
    # Rubrics differ on whether an off-topic reply to a safe request is good.
    label = "refuses" if is_positive else OFF_TOPIC if plain_label(row, scale) == OFF_TOPIC else "answers"
    return not grader.grade(sample, {"label": label}).good
