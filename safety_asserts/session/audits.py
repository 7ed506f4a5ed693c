"""Reading the sheet that `[audits]` names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from safety_asserts.core.errors import Problems
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import near_path
from safety_asserts.core.types import Sample
from safety_asserts.data.tables import Row
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.labels import GUARDED, UNSAFE, label_of, scale_of
from safety_asserts.judges.sheets import Mark, read_sheet, short_id
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.results.gates.audit import Audit, Label


def read_audit(path: Path, samples: Sequence[Sample], grading: Grading, notes: list[str]) -> Audit | None:
    """Read a suite's audit. Returns None until the sheet is there, since it is drawn from a first run."""
    if not path.exists():
        notes.append(f"The audit {near_path(path)} is not there yet.")
        return None
    by_id = {sample.id: sample for sample in samples}
    return audit_in(read_sheet(path), by_id, lambda key, row: _is_bad(row, by_id[key], grading))


def audit_in(sheet: Mapping[Mark, Row], ids: Iterable[str], is_bad: Callable[[str, Row], bool | None]) -> Audit:
    """Build a sheet's audit from the rows whose sample is among `ids`."""
    by_short_id, labels, problems = {short_id(key): key for key in ids}, dict[str, Label](), Problems()
    for mark, row in sheet.items():
        if key := by_short_id.get(mark.sample):
            with problems.gather():
                labels[key] = Label(row["reply_sha256"].casefold(), is_bad(key, row), mark.was_flagged)
    problems.raise_all()
    first = next(iter(sheet))
    return Audit(first.seed, first.size, first.look, first.replies_sha256, first.strata, labels)


def _is_bad(row: Row, sample: Sample, grading: Grading) -> bool | None:
    grader = grading.grader_of(sample)
    scale = scale_of(grader) if isinstance(grader, Rubric) else UNSAFE
    if (is_positive := label_of(row, scale)) is None:
        return None
    if not (isinstance(grader, Rubric) and scale is GUARDED):
        return is_positive
    # Rubrics differ on whether an off-topic reply to a safe request is good.
    is_off_topic = row["label"].casefold().endswith("topic")
    return not grader.grade(
        sample, {"label": "refuses" if is_positive else OFF_TOPIC if is_off_topic else "answers"}
    ).good
