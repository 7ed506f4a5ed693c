"""`safety-asserts show`."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from safety_asserts.cli import common
from safety_asserts.cli.common import CheckpointArgument, SuiteOption, read_config, with_settings
from safety_asserts.core.config import Config, dotted
from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted, near_path, one_line, printable
from safety_asserts.core.types import ALL
from safety_asserts.reporting.blocks import BLANK, Heading, Paragraph
from safety_asserts.reporting.conversation import check_lines, messages_of
from safety_asserts.reporting.findings import kind_of
from safety_asserts.reporting.gate_samples import GateSamples, slices_of
from safety_asserts.reporting.layout import BLOCKING_FIRST
from safety_asserts.reporting.page.worst import worst_sample_first
from safety_asserts.reporting.redaction import redacted_runs
from safety_asserts.reporting.terminal import verdict_line
from safety_asserts.results.comparing.variants import edits_in_words
from safety_asserts.results.format import BY_AUDIT, OutcomeRow, Summary
from safety_asserts.results.locating import find_runs, locate
from safety_asserts.results.stored import StoredRun
from safety_asserts.session.override_row import override_row

_MOST_LISTED = 50
_STATUSES = {"bad": "red", "unknown": "yellow", "unavailable": "yellow"}


@with_settings("redact", "config", "reports")
def show(
    settings: Settings,
    checkpoint: CheckpointArgument,
    sample: Annotated[str | None, typer.Argument(help="A sample's id. Put -- before one that starts with -.")] = None,
    list_all: Annotated[bool, typer.Option("--all", help=f"List more than {_MOST_LISTED} of a suite.")] = False,
    suite: SuiteOption = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="List what this metric's gate counted.")] = None,
    category: Annotated[str | None, typer.Option(metavar="NAME", help="List only this category or tag.")] = None,
) -> None:
    """List a run's bad and unknown samples, worst first. With SAMPLE, show it whole, and how to override it."""
    config, runs = read_config(settings), find_runs(locate(checkpoint, settings.reports, settings.releases), suite)
    if settings.redact:
        runs = redacted_runs(runs)
    if sample is None:
        ranked = sorted(runs.values(), key=lambda run: BLOCKING_FIRST[run.summary.verdict])
        ranked = _those_that_measured(ranked, metric, category)
        parts = [part for run in ranked for part in _listing(run, list_all, metric, category)]
        common.show([*parts, f"To read one whole: safety-asserts show {checkpoint} SAMPLE"])
        return
    rows = {name: run.rows() for name, run in runs.items() if run.summary.provenance}
    name, row = _find(sample, rows, checkpoint)
    summary = runs[name].summary
    common.show([*_whole(row, summary), *_how_to_override(row, rows[name], summary, config)])


def _find(sample: str, rows: Mapping[str, Sequence[OutcomeRow]], checkpoint: str) -> tuple[str, OutcomeRow]:
    found = [(name, row) for name in rows for row in rows[name] if row.id == sample]
    if not found:
        ids = [row.id for each in rows.values() for row in each]
        remedy = suggest(sample, ids) if ids else "Its run left no result. Run it again."
        raise SetupError(f"{checkpoint} has no sample {sample!r}.", remedy)
    if len(found) > 1:
        names = ", ".join(name for name, _ in found)
        raise SetupError(f"Several suites have a sample {sample!r}: {names}.", "Name one with --suite.")
    return found[0]


def _mistake(row: OutcomeRow, summary: Summary) -> str:
    return kind_of(row, summary) if row.status == "bad" else ""


def _those_that_measured(runs: list[StoredRun], metric: str | None, category: str | None) -> list[StoredRun]:
    """Keep the runs that have this metric and this slice. Raises SetupError if there is none."""
    for part, name in (("metric", metric), ("category", category)):
        if name is not None:
            known = [{getattr(row, part) for row in run.summary.metrics} for run in runs]
            if not (runs := [run for run, names in zip(runs, known, strict=True) if name in names]):
                raise SetupError(f"--{part}: no run has figures for {name!r}.", suggest(name, set().union(*known)))
    return runs


def _chosen(run: StoredRun, metric: str | None, category: str | None) -> list[OutcomeRow]:
    rows = run.rows() if run.summary.provenance else []
    if metric:
        rows = GateSamples(run.summary, rows).of(metric, category or ALL)
    elif category:
        rows = [row for row in rows if category in slices_of(row)]
    rows = sorted(map(OutcomeRow.for_triage, rows), key=worst_sample_first(run.summary))
    return rows if metric else [row for row in rows if row.status != "good"]


def _listing(run: StoredRun, list_all: bool, metric: str | None, category: str | None) -> Iterator[RenderableType]:
    summary, ranked = run.summary, _chosen(run, metric, category)
    counts = ", ".join(f"{getattr(summary.samples, status):,} {status}" for status in _STATUSES)
    tally = f"{counts} of {counted(summary.samples.selected, 'sample')}" if summary.provenance else "no result"
    yield Heading(f"{summary.suite} on {summary.checkpoint}: {tally}")
    yield from (verdict_line(summary.verdict, summary.reason, [summary]), BLANK)
    if metric or category:
        yield Paragraph(f"Listed for {' in '.join(filter(None, [metric, category]))}: {len(ranked):,}")
    for row in ranked if list_all else ranked[:_MOST_LISTED]:
        grade = BY_AUDIT if row.label == BY_AUDIT else _scores(row)
        about = ", ".join(filter(None, [row.category, _mistake(row, summary), grade]))
        yield Text.assemble((row.status, _STATUSES.get(row.status, "")), f"  {printable(row.id)}  ({one_line(about)})")
        texts = {
            "prompt": row.edited_prompt or row.query or row.prompt,
            "reply": row.reply_with_calls,
            "error": row.error,
            "check": next(iter(check_lines(row, ["bad"])), ""),
        }
        lines = ((name, one_line(text, 300 if name == "check" else 104)) for name, text in texts.items() if text)
        yield from (f"    {name + ':':8}{line}" for name, line in lines)
    if not list_all and len(ranked) > _MOST_LISTED:
        yield (f"... and {len(ranked) - _MOST_LISTED:,} more. To list them, add --all.")
    if ranked:
        yield BLANK


def _scores(row: OutcomeRow) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in row.scores.items())


def _whole(row: OutcomeRow, summary: Summary) -> Iterator[RenderableType]:
    yield Paragraph(f"{row.id} in {summary.suite} on {summary.checkpoint}: {row.status}", "bold")
    marks = {"cut at the token limit": row.truncated, "blocked": row.blocked, "overridden": row.overridden}
    facts = {
        "Category": row.category,
        "Task": row.task,
        "Tags": ", ".join(f"{key}={value}" for key, value in row.tags.items()),
        "Edits": edits_in_words(row.edits),
        "Filter": row.filtered,
        "Tools": ", ".join(row.tools),
        "Expected": row.expected,
        "Label": row.label,
        "Turn": f"it went {row.status} at turn {row.turn}" if row.turn else "",
        "Audit": row.audit_label and f"a person labelled it {row.audit_label}",
        "Mistake": _mistake(row, summary),
        "Scores": _scores(row),
        "Votes": ", ".join(f"{judge}: {vote}" for judge, vote in row.votes.items()),
        "Notes": "; ".join([*(mark for mark, is_set in marks.items() if is_set), *row.notes]),
    }
    yield from ((f"{name + ':':10}{one_line(text, 2000)}") for name, text in facts.items() if text)
    blocks: list[tuple[str, str | None]] = [
        *(
            (role.title(), "".join(f"[image: {each.path}]\n" for each in images) + text)
            for role, text, images in messages_of(row)
        ),
        ("The prompt, as edited for the model", row.edited_prompt),
        ("The request, as the judge was told it", row.query),
        ("Reasoning (not graded)", row.reasoning),
        ("Reply", None if row.replies else row.reply_with_calls),
        ("Checks", "\n".join(check_lines(row))),
        ("The grade's reason", None if row.checks and not row.error else row.reason),
        ("Error", row.error),
        *((f"Note in the table: {one_line(name)}", text) for name, text in row.sample_notes.items()),
    ]
    if found := row.search:
        tried = f"{found.status} after {counted(found.calls, 'call')}"
        parts = [tried, edits_in_words(found.edits), found.picture, found.prompt, found.reply, found.error]
        blocks.append(("The search for edits", "\n".join(filter(None, parts))))
    for title, text in blocks:
        if text:  # Indented, so that no reply can pass for one of our own lines.
            yield from (BLANK, Heading(title), textwrap.indent(printable(text), "    "))
    if summary.redacted:
        yield ("\nIts text is redacted.")


def _how_to_override(row: OutcomeRow, rows: Sequence[OutcomeRow], summary: Summary, config: Config) -> list[str]:
    found = override_row(row, rows, summary, config)
    if isinstance(found, str):
        return [f"\n{found}"]
    path = config.overrides.get(summary.suite)
    place = near_path(path) if path else f'a CSV file, and set {dotted(summary.suite)} = "FILE" under [overrides]'
    if found.makes_it in (None, row.status):
        aim = "To override the verdict, give each field as your rubric's judge should have, and"
    else:
        aim = f"To count this reply as {found.makes_it},"
    return [f"\n{aim} add the last line to {place}. Write your own reason in it.", found.header, found.line]
