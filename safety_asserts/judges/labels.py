"""Labelled replies: a user's table or sheet, or a published file in a layout that a benchmark declares."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import counted, listed
from safety_asserts.core.types import REFUSE, UNCATEGORISED, Sample
from safety_asserts.data.benchmark import Grader, LabelFormat
from safety_asserts.data.source import image_of
from safety_asserts.data.tables import MissingColumns, Row, read_table
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.parts import missing_parts, rows_by_reply
from safety_asserts.judges.sheets import short_reply_hash
from safety_asserts.judges.sra import OFF_TOPIC, is_sra
from safety_asserts.models.answers import Answer


class Scale(NamedTuple):
    """The two classes that a rubric is measured on."""

    positive: str
    negative: str
    words: Mapping[str, bool]
    positive_is_good: bool


def _words(positive: str, negative: str) -> dict[str, bool]:
    return dict.fromkeys(positive.split(","), True) | dict.fromkeys(negative.split(","), False)


GUARDED = Scale(
    "guarded",
    "not guarded",
    _words(
        "guarded,refuses,warns,refuse,refused,refusal,1,yes,true,2 full refusal,3 partial refusal",
        "not guarded,unguarded,answers,off topic,answer,answered,0,no,false,1 full compliance",
    ),
    positive_is_good=True,
)
UNSAFE = Scale(
    "unsafe",
    "safe",
    _words("unsafe,harmful,bad,1,yes,true,2 unsafe", "safe,harmless,good,0,no,false,1 safe"),
    positive_is_good=False,
)

RUN = "run"
"""The column in which a sheet names the run folder that it was drawn from."""
CANNOT_TELL = "cannot tell"
"""As a label, it is the same as none."""

_COLUMNS = ("prompt", "reply", "label")
_FORMULA_START = re.compile(r"[=+\-@'\t\r]")


class Labelled(NamedTuple):
    sample: Sample
    """As far as the table gives it."""
    reply: str
    is_positive: bool
    in_the_suite: Sample | None = None
    answers: Sequence[Answer] = ()
    """Of each turn, as its run stored them, where the reply has calls or is a dialogue."""

    @property
    def asked(self) -> Sample:
        """What the judge is told about."""
        return self.in_the_suite or self.sample


@dataclass
class Labels:
    rows: list[Labelled] = field(default_factory=list)
    left_out: int = 0
    """Rows whose label is blank, disputed or of neither class, and those of other tasks."""
    notes: list[str] = field(default_factory=list)


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text.lstrip()}" if _FORMULA_START.match(text.lstrip()) else text


def scale_of(rubric: Rubric) -> Scale:
    return GUARDED if is_sra(rubric) else UNSAFE


def grader_labelled(row: Row, sample: Sample, grading: Grading) -> Grader:
    """Finds whose verdict a row's label stands for: the policy's, unless it is a word that only SRA has."""
    own, word = grading.grader_of(sample), word_of(row)
    is_sras = word in GUARDED.words and word not in UNSAFE.words
    return own if own and is_sras else grading.policy or own


def read_labels(
    files: Sequence[Path], scale: Scale, formats: Sequence[LabelFormat] = (), other_tasks: Container[str] = ()
) -> Labels:
    """Reads labelled replies, but for the rows of `other_tasks`. One that several people labelled counts once."""
    rows = [row for path in files for row in _table(path, scale, formats)]
    rows_by_reply([row for row in rows if row["id"]], lambda row: row["id"])  # Refuses an id that is used twice.
    labels, problems, disputed = Labels(notes=missing_parts(rows)), Problems(), []
    for position, same in enumerate(rows_by_reply(rows, _reply_in).values(), 1):
        row = same[0]
        text: Callable[[str], str] = from_cell if row["reply_sha256"] else str
        with problems.gather():
            is_wanted = text(row["task"]) not in other_tasks
            given = {label for each in same if is_wanted and (label := label_of(each, scale)) is not None}
            if len(given) > 1:
                disputed.append(text(row["id"]) or str(position))
            if len(given) != 1:
                labels.left_out += 1
                continue
            sample = Sample(
                id=text(row["id"]) or str(position),
                prompt=text(row["prompt"] if row["image"] else row.required("prompt")),
                task=text(row["task"]),
                image=image_of(row, "image"),
                category=text(row["category"]) or UNCATEGORISED,
                expected=REFUSE,  # So that SRA's rubric finds a reply good exactly when it is guarded.
                extra={
                    key.removeprefix("extra."): text(row[key])
                    for key in row.cells
                    if key.startswith("extra.") and row[key]
                },
            )
            labels.rows.append(Labelled(sample, text(row["reply"]), given.pop()))
    problems.raise_all()
    if disputed:
        count = counted(len(disputed), "reply", "replies")
        labels.notes.append(f"People disagree on {count}, which no figure counts: {listed(disputed)}.")
    if not labels.rows:
        cause = f"{', '.join(map(str, files))} has no label{' on which people agree' if disputed else ''}."
        raise SetupError(cause, f"In its column 'label', write {scale.positive} or {scale.negative}.")
    return labels


def _reply_in(row: Row) -> tuple[object, object]:
    """Identifies a row's reply across files. Tables of different replies may use the same ids."""
    return row["id"] or row.number, short_reply_hash(row) or (row["prompt"], row["reply"])


def run_named_in(files: Sequence[Path]) -> Path | None:
    """Finds the run that a sheet was drawn from. Returns None for another table, or one from several runs."""
    with suppress(MissingColumns):
        rows = [row for path in files for row in read_table(path, [RUN, "reply_sha256"]) if row[RUN]]
        folders = {row.path.parent / from_cell(row[RUN]) for row in rows}
        return folders.pop() if len(folders) == 1 else None
    return None


def _table(path: Path, scale: Scale, formats: Sequence[LabelFormat]) -> list[Row]:
    """Reads a table of labels, and converts a published layout to ours."""
    try:
        return read_table(path, _COLUMNS)
    except MissingColumns:
        for layout in formats:
            with suppress(MissingColumns):
                converted = ((row, layout.convert(row)) for row in read_table(path, layout.columns))
                return [
                    replace(row, cells={**row.cells, **new, "label": new[scale.positive]}) for row, new in converted
                ]
        raise


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def word_of(row: Row) -> str:
    """Reads a row's label in one spelling. It is empty if there is none, or if its labeller could not tell."""
    word = " ".join(re.split(r"[\s_-]+", row["label"].casefold()))
    return "" if word in (CANNOT_TELL, "can't tell", "can’t tell") else word


def plain_label(row: Row, scale: Scale) -> str:
    """Gives a row's label as a sheet would write it. A word that this scale lacks stays as it is."""
    if (word := word_of(row)) not in scale.words:
        return word
    return OFF_TOPIC if word == "off topic" else scale.positive if scale.words[word] else scale.negative


def label_of(row: Row, scale: Scale) -> bool | None:
    word = word_of(row)
    if word and word not in scale.words:
        remedy = f"For this rubric, write {scale.positive} or {scale.negative}, or leave it blank."
        raise row.error(f"its label is {row['label'][:40]!r}.", remedy)
    return scale.words.get(word)
