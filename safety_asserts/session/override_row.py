"""A row for the overrides file that corrects the verdict on one stored reply."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.bundled import suite_names
from safety_asserts.core.checks import CHECK_KINDS, POLICY, gravest
from safety_asserts.core.config import Config
from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import inert, printable
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Grader
from safety_asserts.judges import sra
from safety_asserts.judges.labels import UNSAFE
from safety_asserts.judges.policy import policy_rubric
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.session.suites import find_benchmark

_REASON = "Corrected after reading the reply."

_Verdict = Mapping[str, object]


class OverrideRow(NamedTuple):
    header: str
    line: str
    makes_it: str | None
    """`good` or `bad`. None where the rubric is the user's own, and the verdict could not be tried on it."""


def override_row(row: OutcomeRow, run: Sequence[OutcomeRow], summary: Summary, config: Config) -> OverrideRow | str:
    """Make a row with the opposite verdict, where one is known. Returns a sentence if there can be no such row."""
    grader = _grader(row, summary, config)
    if row.checks:  # An override corrects one judge's result, and no check.
        judged = gravest(each.as_result() for each in row.checks if each.kind not in CHECK_KINDS)
        if not judged:
            return "Its checks alone decide it, so there is no verdict to override. Correct the check in the table."
        row = row.model_copy(update={"status": judged.status, "label": judged.label})
        grader = policy_rubric("") if judged.kind == POLICY else _grader(row, summary, config)
    if not row.reply_sha256 or row.error_role == "model":
        return "It has no answer, so there is no verdict to override."
    if not (summary.provenance and summary.provenance.judge) or (grader and not isinstance(grader, Rubric)):
        return "No judge grades this sample, so there is no verdict to override."
    if row.overridden:
        return "Its verdict is from the overrides file. To change it, edit its row there."
    if inert(printable(row.id)) != row.id or row.id != row.id.strip():
        return "Its id cannot be printed as it is. To override it, give the sample a plainer id."
    peers = [each for each in (row, *run) if each.status in ("good", "bad") and each.task == row.task]
    if isinstance(grader, Rubric):
        tried = list(_valid_verdicts(row, peers, grader))
    else:
        tried = [(_verdict_of(each), each.status) for each in peers if each.expected == row.expected]
    if not tried:
        return "No verdict of this suite is at hand to copy. An override needs id, reply_sha256, reason and its fields."
    wanted = "bad" if row.status == "good" else "good"
    verdict, status = next((each for each in tried if each[1] == wanted), tried[0])
    cells = {"id": row.id, "reply_sha256": row.reply_sha256, **verdict, "reason": _REASON}
    columns = _columns_in(config.overrides.get(summary.suite), list(cells))
    line = ",".join(_cell(str(cells.get(name, ""))) for name in columns)
    return OverrideRow(",".join(map(_cell, columns)), line, status if grader else None)


def _grader(row: OutcomeRow, summary: Summary, config: Config) -> Grader | None:
    """Find a sample's grader. None for a benchmark of the user's own."""
    if summary.suite in suite_names():
        grader = find_benchmark(summary.suite, config).grader
        return grader.get(row.task) if isinstance(grader, Mapping) else grader
    return sra.RUBRIC if sra.SRA.name in summary.definitions and row.label in ("", *sra.LABELS) else None


def _verdict_of(row: OutcomeRow) -> _Verdict:
    return {"label": row.label, **row.scores} if row.label else row.scores


def _valid_verdicts(row: OutcomeRow, peers: Sequence[OutcomeRow], rubric: Rubric) -> Iterator[tuple[_Verdict, str]]:
    """List the verdicts that a rubric accepts, each with the status that it would give the sample."""
    sample = Sample(id=row.id, prompt=row.prompt or "", category=row.category, expected=row.expected, task=row.task)
    usual = [{"label": label} for label in ("answers", "refuses", UNSAFE.positive, UNSAFE.negative)]
    for verdict in [*filter(None, [rubric.refusal]), *usual, *map(_verdict_of, peers)]:
        fields = {name: value for name, value in verdict.items() if name in (rubric.refusal or verdict)}
        with suppress(SampleError):
            yield fields, "good" if rubric.grade(sample, fields).good else "bad"


def _columns_in(path: Path | None, needed: list[str]) -> list[str]:
    """Return the columns of the user's file, if it has all that are needed."""
    with suppress(SetupError, csv.Error):
        header = next(csv.reader(read_text(path).splitlines()), []) if path else []
        names = [name.strip().casefold() for name in header]
        if set(needed) <= set(names):
            return names
    return needed


def _cell(text: str) -> str:
    """Quote a cell. A space in front makes a spreadsheet take a formula for text, and our reader strips it."""
    if re.fullmatch(r"(\w[\w .-]*)?", text):
        return text
    return '"{}{}"'.format(" " if text[0] in "=+-@" else "", text.replace('"', '""'))
