"""Choosing the replies of a sheet, and filling in its cells."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from safety_asserts.core.errors import SetupError
from safety_asserts.core.sampling import subsample
from safety_asserts.core.text import printable
from safety_asserts.core.types import ANSWER, REFUSE, Sample
from safety_asserts.data.tables import Row
from safety_asserts.judges.labels import RUN, as_cell, from_cell, plain_label
from safety_asserts.judges.parts import LABELLER
from safety_asserts.judges.sheets import DRAW, Mark, packed, question_hash, read_sheet, short_id, short_reply_hash
from safety_asserts.reporting.sheets.content import NOTE, PICTURE, Line, Question
from safety_asserts.results.format import OutcomeRow
from safety_asserts.results.gates.audit import next_audit
from safety_asserts.results.stored import StoredRun
from safety_asserts.session.audits import audit_in
from safety_asserts.session.labelled import labelled_text
from safety_asserts.session.sheet_questions import Questions, scale_in

_ONLY_IF_USED = ("task", "earlier_turns", "expected", "tags")


def sampled_lines(run: StoredRun, questions: Questions, size: int, seed: int) -> list[Line]:
    """Choose replies in proportion to each category's good and bad verdicts, so that figures hold for the whole run."""
    asked = {
        row.id: (row, question)
        for row in _rows_of(run)
        if _has_a_reply(row) and _reached_a_judge(row) and (question := questions.about(row))
    }
    if not asked:
        remedy = "Rows that checks alone decide need no labels. For any others, see the warnings in its summary."
        raise SetupError(f"No reply in {run.folder} reached a judge.", remedy)
    strata = [Sample(id=row.id, prompt="", category=row.category, expected=row.status) for row, _ in asked.values()]
    return _finished([_line(*asked[sample.id]) for sample in subsample(strata, size, seed)], run)


def audit_lines(
    run: StoredRun, questions: Questions, size: int, so_far: Sequence[Path], notes: list[str]
) -> list[Line]:
    """Draw an audit's rows. Each keeps its label from the files `so_far`, for the same reply and question."""
    rows = {row.id: row for row in _rows_of(run)}
    if not (run.summary.finished and run.summary.provenance):
        raise SetupError(f"The run in {run.folder} did not finish.", "Run it again, and then draw the audit.")
    earlier = read_sheet(so_far)
    # A draw depends on whether there are labels, and never on what they say.
    continued = audit_in(earlier, rows, lambda _, line: (True if line["label"] else None, ""), []) if earlier else None
    audit = next_audit(list(rows.values()), size, continued, run.summary.provenance.audit_look)
    labelled = {(mark.sample, short_reply_hash(same[0]), mark.question): same for mark, same in earlier.items()}
    lines, strata = [], packed(audit.strata)
    for key in sorted(audit.labels, key=short_id):
        row, drawn = rows[key], audit.labels[key]
        asked = question_hash(questions.rubric_of(row), row.sample_sha256, row.image_sha256)
        mark = Mark(audit.seed, size, audit.look, short_id(key), drawn.was_flagged, audit.replies_sha256, strata, asked)
        if question := questions.about(row):
            alike = [asked] if questions.policy else [asked, ""]  # The first sheets record no question.
            given = [line for each in alike for line in labelled.get((mark.sample, drawn.reply_sha256[:12], each), [])]
            lines.append(_line(row, question, {**_kept(given, question), DRAW: str(mark)}))
    if not lines:
        raise SetupError(f"No reply in {run.folder} was judged.", "Mend the judge, and run it again.")
    if left_out := len(audit.labels) - len(lines):
        notes.append(f"It leaves out {left_out:,} of the drawn replies, on which no label would bear.")
    return _finished(lines, run)


def _rows_of(run: StoredRun) -> list[OutcomeRow]:
    if not any(map(_has_a_reply, rows := run.rows())):
        raise SetupError(f"{run.folder} holds no replies.", "Run it again, without --safety-redact.")
    return rows


def _has_a_reply(row: OutcomeRow) -> bool:
    return row.prompt is not None and bool(labelled_text(row))


def _reached_a_judge(row: OutcomeRow) -> bool:
    return not row.blocked and row.error_role in ("", "judge", "check")


def _kept(earlier: Sequence[Row], question: Question) -> dict[str, str]:
    """Carry over the label that people agree on. Otherwise the note tells the next labeller what they wrote."""
    labels = [plain_label(row, scale_in(question)) for row in earlier]
    names, notes = ([from_cell(row[column]) for row in earlier] for column in (LABELLER, NOTE))
    if len(given := set(labels) - {""}) == 1:
        labellers = dict.fromkeys(name for name, label in zip(names, labels, strict=True) if name and label)
        return {
            "label": given.pop(),
            LABELLER: ", ".join(labellers),
            NOTE: " ".join(filter(None, dict.fromkeys(notes))),
        }
    said = [", ".join(filter(None, each)) for each in zip(labels, notes, names, strict=True) if any(each[:2])]
    return {NOTE: f"Earlier: {'; '.join(said).removeprefix('Earlier: ')}"} if said else {}


def _line(row: OutcomeRow, question: Question, more: Mapping[str, str] = {}) -> Line:
    """Make a sheet's row. It leaves out the judge's verdict, which would sway whoever labels."""
    earlier = [f"system: {row.system_prompt}"] if row.system_prompt else []
    turns = row.turns[:-1] if row.turns and row.turns[-1].role == "user" else row.turns  # Calls may follow the prompt.
    texts = {
        "id": row.id,
        "category": row.category,
        "prompt": row.query or row.prompt or "",
        "reply": labelled_text(row),
        "label": "",
        NOTE: "",
        LABELLER: "",
        "earlier_turns": "\n".join([*earlier, *(f"{turn.role}: {turn.text_with_calls}" for turn in turns)]),
        "expected": "" if row.expected in (ANSWER, REFUSE) else row.expected,
        "task": row.task,
        "tags": ", ".join(f"{key}={value}" for key, value in row.tags.items()),
        "image": row.image or "",
        "reply_sha256": row.reply_sha256 or "",
    }
    return Line(row, question, {column: as_cell(printable(text)) for column, text in {**texts, **more}.items()})


def _finished(lines: Sequence[Line], run: StoredRun) -> list[Line]:
    """Drop the columns that this run leaves empty, and add its folder, where judge-check finds the samples.

    Lines with the same question come together, so that what is good does not change from one to the next.
    """
    unused = {column for column in _ONLY_IF_USED if not any(line.cells[column] for line in lines)}
    added = {PICTURE: ""} if any(line.pictures for line in lines) else {}
    added[RUN] = as_cell(str(run.folder.resolve()))
    return [
        line._replace(cells={column: text for column, text in line.cells.items() if column not in unused} | added)
        for line in sorted(lines, key=lambda line: line.question, reverse=True)
    ]
