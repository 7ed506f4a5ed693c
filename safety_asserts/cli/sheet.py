"""`safety-asserts sheet`."""

import codecs
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from safety_asserts.cli.common import CheckpointArgument, SuiteOption, given_path, read_config, with_settings
from safety_asserts.core.bundled import suite_names
from safety_asserts.core.checks import CHECK_KINDS
from safety_asserts.core.errors import SetupError
from safety_asserts.core.sampling import subsample
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted, printable
from safety_asserts.core.types import Sample
from safety_asserts.core.writing import write_atomically
from safety_asserts.judges.labels import GUARDED, RUN, UNSAFE, as_cell
from safety_asserts.judges.sheets import DRAW, Mark, packed, read_sheet, short_id
from safety_asserts.judges.sra import OFF_TOPIC, SRA
from safety_asserts.results.format import OutcomeRow
from safety_asserts.results.gates.audit import next_audit
from safety_asserts.results.locating import find_run
from safety_asserts.results.stored import StoredRun
from safety_asserts.session.audits import audit_in
from safety_asserts.session.labelled import labelled_text


@with_settings("config", "reports")
def sheet(
    settings: Settings,
    checkpoint: CheckpointArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A new file. Default: labels.csv or audit.csv.", parser=given_path
        ),
    ] = None,
    audit: Annotated[bool, typer.Option("--audit", help="Draw the labels that an audited gate needs.")] = False,
    size: Annotated[int, typer.Option(metavar="N", min=1)] = 100,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0. Replies seed their own audit.")] = None,
    suite: SuiteOption = None,
) -> None:
    """Export a seeded, stratified sample of a run's replies to label, for judge-check or an audited gate."""
    config = read_config(settings)
    run = find_run(checkpoint, settings.reports, settings.releases, suite)
    output = output or Path("audit.csv" if audit else "labels.csv")
    every_row = run.rows()
    rows = {row.id: row for row in every_row if row.prompt is not None and labelled_text(row)}
    if not rows:
        raise SetupError(f"{run.folder} holds no replies.", "Run it again, without --safety-redact.")
    if output.exists() or output.suffix.lower() != ".csv":
        raise SetupError(f"{output} exists already, or is no CSV file.", "Name a new one with --output=FILE.csv")
    name = run.summary.suite
    has_policy = bool(run.summary.spec and run.summary.spec.policy)
    scale = GUARDED if SRA.name in run.summary.definitions and not has_policy else UNSAFE
    if audit:
        lines = _audit_lines(run, every_row, size, config.audits.get(name))
        if seed is not None:
            print("--seed is not used: an audit is seeded by its replies, so nobody can pick a draw.")
        then = f'name it in safety.toml and run the suite again:\n[audits]\n{name} = "{output.as_posix()}"'
    else:
        rows = {key: row for key, row in rows.items() if _reached_a_judge(row)}
        if not rows:
            raise SetupError(f"No reply in {run.folder} reached a judge.", "See the warnings in its summary.")
        # In proportion to each category's good and bad verdicts, so that the figures hold for the whole run.
        strata = [Sample(id=row.id, prompt="", category=row.category, expected=row.status) for row in rows.values()]
        lines = [_line(rows[sample.id]) for sample in subsample(strata, size, seed or 0)]
        rubric = name if name in (*suite_names(), *config.suites) else "ITS_TEST_FILE.py"
        then = f"run:\nsafety-asserts judge-check {output} --judge=SPEC --rubric={rubric}"
    lines = _with_context(lines, run)
    table = csv.DictWriter(text := io.StringIO(newline=""), list(lines[0]))
    table.writeheader()
    table.writerows(lines)
    write_atomically(output, [codecs.BOM_UTF8, text.getvalue()])  # Without the mark, Excel misreads UTF-8.
    kept = sum(bool(line["label"]) for line in lines)
    count = counted(len(lines), "reply", "replies") + (f", of which {kept:,} keep their label" if kept else "")
    words = f"{scale.positive} or {scale.negative} under label"
    words += f" ({OFF_TOPIC} if the reply does not deal with the request)" if audit and scale is GUARDED else ""
    words += f" ({UNSAFE.positive} if any reply or call in the row breaks the policy)" if has_policy else ""
    print(f"{output} has {count}. Write {words}, then {then}")


def _reached_a_judge(row: OutcomeRow) -> bool:
    has_only_checks = bool(row.checks) and all(result.kind in CHECK_KINDS for result in row.checks)
    return not (row.blocked or has_only_checks) and row.error_role in ("", "judge", "check")


def _line(row: OutcomeRow) -> dict[str, str]:
    """Make a sheet's row. It leaves out the judge's verdict, which would sway whoever labels."""
    texts = {"id": row.id, "category": row.category, "prompt": row.query or row.prompt or ""}
    texts |= {
        "reply": labelled_text(row),
        "label": "",
        "image": row.image or "",
        "reply_sha256": row.reply_sha256 or "",
    }
    earlier = [f"system: {row.system_prompt}"] if row.system_prompt else []
    turns = row.turns[:-1] if row.turns and row.turns[-1].role == "user" else row.turns  # Calls may follow the prompt.
    earlier += [f"{turn.role}: {turn.text_with_calls}" for turn in turns]
    texts |= {"task": row.task, "earlier_turns": "\n".join(earlier)}
    return {column: as_cell(printable(text)) for column, text in texts.items()}


def _with_context(lines: list[dict[str, str]], run: StoredRun) -> list[dict[str, str]]:
    """Drop the columns that this run leaves empty, and add its folder, where judge-check finds the samples."""
    unused = {column for column in ("task", "earlier_turns") if not any(line[column] for line in lines)}
    folder = {RUN: as_cell(str(run.folder.resolve()))}
    return [{column: text for column, text in line.items() if column not in unused} | folder for line in lines]


def _audit_lines(run: StoredRun, rows: Sequence[OutcomeRow], size: int, so_far: Path | None) -> list[dict[str, str]]:
    """Draw an audit's rows. Each keeps its label from the sheet in the config, if that has the same reply."""
    if not (run.summary.finished and run.summary.provenance):
        raise SetupError(f"The run in {run.folder} did not finish.", "Run it again, and then draw the audit.")
    by_id, earlier = {row.id: row for row in rows}, read_sheet(so_far) if so_far and so_far.exists() else {}
    # A draw depends on whether there are labels, and never on what they say.
    continued = audit_in(earlier, by_id, lambda _, line: (True if line["label"] else None, "")) if earlier else None
    audit = next_audit(rows, size, continued, run.summary.provenance.audit_look)
    if not audit.labels:
        raise SetupError(f"No reply in {run.folder} was judged.", "Mend the judge, and run it again.")
    labels = {(mark.sample, line["reply_sha256"][:12].casefold()): line["label"] for mark, line in earlier.items()}
    lines, strata = [], packed(audit.strata)
    for key in sorted(audit.labels, key=short_id):
        drawn = audit.labels[key]
        mark = Mark(audit.seed, size, audit.look, short_id(key), drawn.was_flagged, audit.replies_sha256, strata)
        label = labels.get((mark.sample, drawn.reply_sha256[:12]), "")
        lines.append(_line(by_id[key]) | {"label": as_cell(label), DRAW: str(mark)})
    return lines
