"""What the terminal shows of a run and of a release. The verdict comes last, where the eye lands."""

import io
from collections.abc import Iterable, Iterator, Mapping

from rich.console import Console, RenderableType
from rich.table import Table

from safety_asserts.core.text import one_line
from safety_asserts.core.types import Verdict
from safety_asserts.reporting import layout
from safety_asserts.reporting.blocks import BLANK, STYLES, Block, Facts, Grid, Heading, Paragraph
from safety_asserts.results.format import Release, Summary

MOST_FLIPS = 40


def rendered(parts: Iterable[RenderableType], width: int, colour: bool) -> str:
    """Draw blocks for a terminal. A string is a paragraph, and only tables are wrapped to the width."""
    buffer = io.StringIO()
    console = Console(
        file=buffer, width=max(width, 72), force_terminal=colour, color_system="standard" if colour else None
    )
    for part in parts:
        is_table = isinstance(part, Grid | Table)
        console.print(Paragraph(part) if isinstance(part, str) else part, soft_wrap=not is_table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def summary_parts(summary: Summary, report: str) -> Iterator[Block]:
    yield from layout.gate_blocks(summary)
    for table in summary.tables:
        if table.is_headline:
            yield from (Heading(table.title), Grid(layout.table_cells(table)), BLANK)
    yield from layout.comparison_sections(summary, MOST_FLIPS)
    remarks = layout.named("Note", summary.notes) + layout.named("Warning", summary.warnings)
    remarks += layout.waiver_facts(summary.waivers)
    yield Facts([*layout.facts(summary), *remarks, ("Report", report)])
    yield Paragraph(layout.verdict_text(summary), STYLES[summary.verdict])


def release_parts(release: Release, summaries: Mapping[str, Summary]) -> Iterator[Block]:
    yield from (Heading(f"The release of {release.checkpoint}"), Grid(layout.release_cells(release, summaries)))
    remarks = layout.named("Warning", release.warnings) + layout.named("Note", release.notes)
    yield Facts([*layout.accepted(release), *remarks, ("Config", release.config or layout.NO_CONFIG)])


def verdict_line(verdict: Verdict, reason: str, runs: Iterable[Summary] = ()) -> Paragraph:
    """Give a verdict in its colour, marked as partial if any of the `runs` behind it is."""
    return Paragraph(one_line(f"{verdict.upper()}{layout.partial_mark(runs)}: {reason}", 4000), STYLES[verdict])
