"""The table that ends a run. Text from a model or a data set goes in as `Text`, which rich does not read as markup."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from safety_asserts.core.text import one_line, printable
from safety_asserts.core.types import Verdict
from safety_asserts.reporting.layout import (
    GAPS_TITLE,
    NO_CONFIG,
    Line,
    comparisons,
    facts,
    flip_counts,
    flip_lines,
    footnote,
    gap_cells,
    gated_rows,
    headline,
    line_for,
    metric_title,
    regression_cells,
    release_cells,
    table_cells,
)
from safety_asserts.results.format import COUNTEREXAMPLES, Comparison, Flip, Regression, Release, Summary

STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "bold yellow"}

_MOST_FLIPS = 40


def rendered(parts: Iterable[RenderableType], width: int, colour: bool) -> str:
    buffer = io.StringIO()
    console = Console(
        file=buffer, width=max(width, 72), force_terminal=colour, color_system="standard" if colour else None
    )
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def summary_text(summary: Summary, report: str, width: int, colour: bool) -> str:
    parts: list[RenderableType] = []
    by_metric = {metric: [line_for(summary, row) for row in rows] for metric, rows in gated_rows(summary).items()}
    every_line = [Line(*Line._fields), *(line for lines in by_metric.values() for line in lines)]
    widths = [max(Text(cell).cell_len for cell in column) for column in zip(*every_line, strict=True)]
    widths[0] = max(8, min(widths[0], max(width, 72) - sum(widths[1:]) - 2 * len(widths)))
    for metric, lines in by_metric.items():
        parts += [Text(one_line(metric_title(summary, metric)), "bold"), _table(lines, widths), Text()]
    if note := footnote(summary):
        parts.append(Text(note))
    for figures in summary.tables:
        if figures.is_headline:
            parts += [Text(one_line(figures.title), "bold"), plain_table(table_cells(figures)), Text()]
    if summary.variant_gaps:
        parts += [Text(GAPS_TITLE, "bold"), *_by_metric(gap_cells(summary.variant_gaps))]
    if summary.counterexamples:
        parts += [Text(f"Counterexamples (all are in {COUNTEREXAMPLES})", "bold")]
        parts += [*(Text(f"  {line}") for line in summary.counterexamples), Text()]
    shown_flips: list[Flip] = []
    for found, tests in comparisons(summary):
        parts += [Text(one_line(f"Against {found.against}"), "bold"), *comparison_parts(found, tests, shown_flips)]
        parts += [Text(printable(f"  {found.reason}\n" if found.verdict == "pass" else ""))]
    labelled = [*facts(summary), *(("Note", note) for note in summary.notes)]
    parts += [Text(printable(f"{name + ':':9}{text}")) for name, text in labelled]
    parts += [Text(printable(f"Warning: {warning}"), "yellow") for warning in summary.warnings]
    parts.append(Text(printable(f"Report:  {report}")))
    parts.append(Text(printable(f"{headline(summary)}: {summary.reason}"), STYLES[summary.verdict]))
    return rendered(parts, width, colour)


def verdict_line(verdict: Verdict, reason: str, *, is_partial: bool = False) -> Text:
    return Text(one_line(f"{verdict.upper()}{' (partial run)' if is_partial else ''}: {reason}", 4000), STYLES[verdict])


def release_parts(release: Release, summaries: Mapping[str, Summary]) -> Iterator[RenderableType]:
    yield from (
        Text(one_line(f"The release of {release.checkpoint}"), "bold"),
        plain_table(release_cells(release, summaries)),
    )
    yield from (Text(printable(f"Warning: {warning}"), "yellow") for warning in release.warnings)
    yield from (Text(printable(f"Note:    {note}")) for note in release.notes)
    yield Text(printable(f"Config:  {release.config or NO_CONFIG}"))


def comparison_parts(
    found: Comparison, tests: Sequence[Regression], shown: list[Flip] | None = None
) -> Iterator[RenderableType]:
    """`shown` has the flips that were printed before, and gets those that are now."""
    yield from _by_metric(regression_cells(tests))
    yield Text(printable(f"  {flip_counts(found)}"))
    shown = [] if shown is None else shown
    flips = [flip for flip in found.flips if flip not in shown]
    shown += flips[:_MOST_FLIPS]
    yield from (Text(f"    {line}") for line in flip_lines(flips[:_MOST_FLIPS]))
    if len(flips) > _MOST_FLIPS:
        yield Text(f"    ... and {len(flips) - _MOST_FLIPS:,} more")


def _by_metric(cells: Sequence[Sequence[str]]) -> Iterator[RenderableType]:
    """A table for each value of the first column, so that they fit 80 columns."""
    header, *lines = cells
    for metric in dict.fromkeys(line[0] for line in lines):
        yield from (plain_table([[metric, *header[2:]], *(line[1:] for line in lines if line[0] == metric)]), Text())


def plain_table(lines: Sequence[Sequence[str]], names: int = 1) -> Table:
    """The first line is the header, and the first columns hold `names`. A cell that is a verdict gets its colour."""
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for index, name in enumerate(lines[0]):
        table.add_column(
            Text(one_line(name)),
            justify="left" if index < names or name == "verdict" else "right",
            overflow="fold",
            no_wrap=index != names - 1,
        )
    for line in lines[1:]:
        table.add_row(*(Text(one_line(cell), STYLES.get(cell.lower(), "")) for cell in line))
    return table


def _table(lines: list[Line], widths: list[int]) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for name, width in zip(Line._fields, widths, strict=True):
        table.add_column(
            name, width=width, justify="left" if name in ("category", "verdict") else "right", overflow="fold"
        )
    for line in lines:
        cells = [Text(one_line(cell)) for cell in line]
        cells[Line._fields.index("verdict")].stylize(STYLES.get(line.verdict.lower(), ""))
        table.add_row(*cells)
    return table
