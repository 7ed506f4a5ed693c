"""`safety-asserts sheet`."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from safety_asserts.cli.common import CheckpointArgument, SuiteOption, given_path, read_config, with_settings
from safety_asserts.core.bundled import suite_names
from safety_asserts.core.config import Config, dotted
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted, printable
from safety_asserts.judges.parts import files_named
from safety_asserts.reporting.sheets.content import Sheet
from safety_asserts.reporting.sheets.tables import PICTURES_FOLDER
from safety_asserts.results.locating import find_run
from safety_asserts.session.sheet_files import WRITERS, free_name, in_words, split, write_parts
from safety_asserts.session.sheet_lines import audit_lines, sampled_lines
from safety_asserts.session.sheet_questions import questions_for

_OUTPUT = "A new file: .html for a page, .xlsx or .csv. Default: labels.csv or audit.csv, or a free name like it."


@with_settings("config", "reports")
def sheet(
    settings: Settings,
    checkpoint: CheckpointArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help=_OUTPUT, parser=given_path)
    ] = None,
    page: Annotated[bool, typer.Option("--page", help="Without -o, write a page in place of CSV.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Draw the labels that an audited gate needs.")] = False,
    size: Annotated[int, typer.Option(metavar="N", min=1, help="How many replies.")] = 100,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For another sample. Not for --audit.")] = None,
    parts: Annotated[int, typer.Option(metavar="N", min=1, max=100, help="Split it among this many people.")] = 1,
    by: Annotated[str | None, typer.Option(metavar="TAG", help="Split it by a tag, category or task.")] = None,
    suite: SuiteOption = None,
) -> None:
    """Write a sample of a run's replies for people to label, for judge-check or an audited gate."""
    config = read_config(settings)
    run, notes = find_run(checkpoint, settings.reports, settings.releases, suite), list[str]()
    if output and output.suffix.lower() not in ([".html"] if page else WRITERS):
        raise SetupError(
            f"{output} cannot be a {'page' if page else 'sheet'}.", "End its name in .html for a page, .xlsx or .csv."
        )
    summary = run.summary
    questions = questions_for(summary, config, notes, is_audit=audit)
    if audit:
        so_far = [path for path in files_named(config.audits.get(summary.suite, [])) if path.is_file()]
        lines = audit_lines(run, questions, size, so_far, notes)
        if seed is not None:
            notes.append("--seed is not used: an audit is seeded by its replies, so nobody can pick a draw.")
    else:
        lines = sampled_lines(run, questions, size, seed or 0)
    pieces = split(lines, by, parts)
    usual = Path("audit" if audit else "labels").with_suffix(".html" if page else ".csv")
    title = f"{'Audit of' if audit else 'Labels for'} {summary.checkpoint} on {summary.suite}"
    sheets = write_parts(pieces, output or free_name(usual, summary.checkpoint, pieces), title, notes, is_audit=audit)
    print(printable("\n".join([*map(_described, sheets), *notes, *_next_steps(sheets, summary.suite, config)])))


def _described(sheet: Sheet) -> str:
    kept = sum(bool(line.cells["label"]) for line in sheet.lines)
    count = counted(len(sheet.lines), "reply", "replies") + (f", of which {kept:,} keep their label" if kept else "")
    return f"{sheet.path} has {count}."


def _next_steps(sheets: Sequence[Sheet], suite: str, config: Config) -> Iterator[str]:
    first, paths = sheets[0], [sheet.path for sheet in sheets]
    if (suffix := first.path.suffix.lower()) == ".html":
        paths = [path.with_suffix(".csv") for path in paths]
        yield "Open a page in a browser, or send it to whoever labels. Put the CSV file that Save downloads beside it."
    else:
        yield from dict.fromkeys(in_words(line.question) for sheet in sheets for line in sheet.lines)
    if suffix == ".csv":
        where = f"Its pictures are in {first.path.parent / PICTURES_FOLDER}. " if any(first.jpegs.values()) else ""
        yield f"{where}A page is quicker to label: add --page, or -o FILE.html."
    if first.is_audit:
        names = [Path(os.path.relpath(path, config.folder)).as_posix() for path in paths]
        value = json.dumps(names if len(names) > 1 else names[0], ensure_ascii=False)
        yield f"Then put this in the config, and run the suite again:\n[audits]\n{dotted(suite)} = {value}"
    else:
        rubric = suite if suite in (*suite_names(), *config.suites) else "ITS_TEST_FILE.py"
        yield f"Then run:\nsafety-asserts judge-check {shlex.join(map(str, paths))} --judge=SPEC --rubric={rubric}"
