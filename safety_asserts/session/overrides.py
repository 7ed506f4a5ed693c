"""A committed table of corrected verdicts, each tied to the reply that it was made for."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.errors import Problems, SampleError
from safety_asserts.core.rubric import LABELS_FOR, Rubric
from safety_asserts.core.types import Grade, Sample
from safety_asserts.data.benchmark import Grader
from safety_asserts.data.tables import Row, read_table
from safety_asserts.judges.grading import Grading, Overrides
from safety_asserts.judges.labels import from_cell, grader_labelled, label_of, scale_of, word_of
from safety_asserts.judges.parts import LABELLER, PART
from safety_asserts.judges.policy import is_policy
from safety_asserts.judges.sheets import DRAW, mark_of, short_id
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.reporting.sheets.content import CRITERIA, NOTE, PICTURE
from safety_asserts.session.audits import ANOTHER_QUESTION, asked_the_same

_COLUMNS = ("id", "reply_sha256", "reason")
_ONLY_TO_READ = (
    "category",
    "prompt",
    "reply",
    "image",
    "expected",
    "tags",
    DRAW,
    LABELLER,
    PART,
    PICTURE,
    CRITERIA,
    NOTE,
)


def read_overrides(
    path: Path, samples: Sequence[Sample], grading: Grading, other_ids: Callable[[], Container[str] | None]
) -> tuple[Overrides, Overrides]:
    """Read the overrides of the suite's own rubric, and those of its policy.

    Besides `_COLUMNS`, a row has the rubric's own fields, from which every metric follows.
    A row must name a sample: one of these, or of the suite's `other_ids`, which are None if they cannot be told here.
    """
    by_id, alike, problems = {sample.id: sample for sample in samples}, defaultdict(list), Problems()
    for each in samples:
        alike[_as_saved(each.id)].append(each)
    own, of_the_policy = defaultdict[str, dict[str, Grade]](dict), defaultdict[str, dict[str, Grade]](dict)
    for row in _rows(path, samples, grading):
        with problems.gather():
            reply_hash, sample = row.required("reply_sha256").casefold(), by_id.get(key := row.required("id"))
            if not re.fullmatch(r"[0-9a-f]{12,64}", reply_hash):
                raise row.error(
                    "'reply_sha256' is not a hash.", "Copy it, or its first 12 digits, from outcomes.jsonl."
                )
            grader = grader_labelled(row, sample, grading) if sample else None
            found = of_the_policy if is_policy(grader) else own
            if sample is None:
                _check_stray(row, by_id, alike[_as_saved(key)], other_ids)
            elif any(other[:12] == reply_hash[:12] for other in found[key]):
                raise row.error("this reply has an override already.", "Keep one of them.")
            else:
                found[key][reply_hash] = _grade(row, sample, grader)
                if key == _as_saved(key) and (others := [each.id for each in alike[key] if each.id != key]):
                    cause = (
                        f"a spreadsheet saves both {key!r} and {others[0]!r} as {key}, so this row may be for either."
                    )
                    raise row.error(cause, "Give those samples ids that are no numbers, such as case-1.")
    problems.raise_all()
    return dict(own), dict(of_the_policy)


def _as_saved(key: str) -> str:
    """Return an id as a spreadsheet would save it, which takes 007 and 7.0 for the number 7."""
    with suppress(ValueError):
        return f"{float(key):.15g}"
    return key


def _check_stray(
    row: Row, ids: Container[str], alike: Sequence[Sample], other_ids: Callable[[], Container[str] | None]
) -> None:
    """Refuse a row that names no sample of this run, unless it is for a variant or a task that the run leaves out."""
    key, origin = row["id"], row["id"].rpartition("#")[0]
    if origin in ids or ((others := other_ids()) is not None and (key in others or origin in others)):
        return
    if alike or others is not None:
        mend = f"Write {alike[0].id!r}" if alike else "Correct it, or delete the row if its sample is gone"
        remedy = f"{mend}. A spreadsheet changes ids that look like numbers or dates, unless their column is text."
        raise row.error(f"no sample has the id {key!r}, so this override would be lost.", remedy)


def _rows(path: Path, samples: Sequence[Sample], grading: Grading) -> Iterator[Row]:
    """Read a table of overrides, or the labelled rows of a sheet, with each label in its rubric's words."""
    by_short_id = {short_id(sample.id): sample for sample in samples}
    for row in read_table(path, _COLUMNS[:2]):
        if "reply" not in row.cells or "label" not in row.cells or row["reason"]:
            yield row
        elif word_of(row):
            sample = by_short_id.get(mark_of(row).sample if row[DRAW] else short_id(from_cell(row["id"])))
            cells = {name: cell for name, cell in row.cells.items() if name not in _ONLY_TO_READ}
            cells |= {"id": sample.id if sample else row["id"], "reason": "it was labelled in a sheet."}
            rubric = grader_labelled(row, sample, grading) if sample else None
            if sample and not rubric:  # An audit also draws rows that only checks grade.
                continue
            if sample and row[DRAW] and not asked_the_same(row, sample, rubric):
                raise row.error(f"its sheet showed {ANOTHER_QUESTION}.", "Clear its label, or draw the sheet again.")
            needs = "harm" if is_policy(rubric) else isinstance(rubric, Rubric) and rubric.needs
            if isinstance(rubric, Rubric) and needs and row["label"].casefold() != OFF_TOPIC:
                cells["label"] = LABELS_FOR[needs][bool(label_of(row, scale_of(rubric)))]
            yield replace(row, cells=cells)


def _grade(row: Row, sample: Sample, grader: Grader) -> Grade:
    if not isinstance(grader, Rubric):
        raise row.error("no judge grades this sample, so there is no verdict to correct.", "Delete the row.")
    reason = f"Overridden: {row.required('reason')}"
    fields = {name: _value(cell) for name, cell in row.cells.items() if cell and name not in _COLUMNS}
    try:
        return replace(grader.grade(sample, {"reasoning": reason, **fields}), reason=reason)
    except SampleError as error:
        raise row.error(
            f"{error}.", "Give a column for each field of the verdict, as the judge would write it."
        ) from None


def _value(cell: str) -> object:
    """Read a cell as it would be in a judge's JSON, where false is not the text "false"."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    return cell
