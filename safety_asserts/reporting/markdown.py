"""summary.md, fit for a pull request or a CI job's summary."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from safety_asserts.core.text import counted, inert, one_line
from safety_asserts.reporting.layout import (
    GAPS_TITLE,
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
from safety_asserts.results.format import Comparison, Regression, Release, Summary

_MOST_SLICES = 80
_MOST_FLIPS = 150
_MOST_BYTES = 64_000  # A comment on a pull request holds 65,536 characters.


def escaped(text: str, width: int = 1000) -> str:
    """Text that stays text: no markup, image, link or mention."""
    text = re.sub(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text, width))
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"(?i):(?=//)|(?<=www)\.|@", lambda match: match[0] + "&#8203;", text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells must be escaped already. The first column is aligned left, and the others right."""
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def plain_table(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the header. A verdict that blocks is set in bold."""
    blocking = ("FAIL", "INCONCLUSIVE")
    header, *rows = ([f"**{cell}**" if cell in blocking else escaped(cell) for cell in line] for line in lines)
    return table(header, rows)


def as_markdown(summary: Summary) -> str:
    return document(_blocks(summary))


def release_markdown(release: Release, summaries: Mapping[str, Summary]) -> str:
    return document(_release_blocks(release, summaries))


def document(blocks: Iterable[str]) -> str:
    """As many of the blocks as a comment on a pull request holds. What matters most must come first."""
    kept, room, left_out = [], _MOST_BYTES, 0
    for block in filter(None, blocks):
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        else:
            left_out += 1
    if left_out:
        kept.append(f"{counted(left_out, 'part')} did not fit here. The JSON has everything.")
    return inert("\n\n".join(kept) + "\n")


def _release_blocks(release: Release, summaries: Mapping[str, Summary]) -> Iterator[str]:
    yield f"# {release.verdict.upper()}: the release of {escaped(release.checkpoint)}"
    yield escaped(release.reason, 6000)
    yield plain_table(release_cells(release, summaries))
    yield "\n".join(f"- **Warning:** {escaped(warning)}" for warning in release.warnings)
    for name in sorted(release.suites, key=lambda name: release.suites[name].verdict == "pass"):
        found, summary = release.suites[name], summaries.get(name)
        yield f"## {found.verdict.upper()}: {escaped(name)}"
        yield "\n".join(f"- **Unproven:** {escaped(cause)}" for cause in found.unproven)
        if summary:
            yield "\n".join(f"- **Warning:** {escaped(warning)}" for warning in summary.warnings)
            yield from (escaped(f"{each.reason} {flip_counts(each)}") for each, _ in comparisons(summary))
            yield from _gate_tables(summary, "###")
    yield "## What was tested"
    yield "\n".join(f"- {escaped(note)}" for note in release.notes)
    for name, summary in summaries.items():
        yield "\n".join(f"- **{escaped(name)}, {fact.lower()}:** {escaped(text)}" for fact, text in facts(summary))


def _gate_tables(summary: Summary, heading: str) -> Iterator[str]:
    for metric, rows in gated_rows(summary).items():
        if len(rows) > _MOST_SLICES:  # Those that block must be among the ones that fit.
            rows = sorted(rows, key=lambda row: row.verdict in ("pass", None))
        header = ["Category", "Value", "Interval", "Limit", "Verdict", "Unknown", "Of"]
        lines = plain_table([header, *(line_for(summary, row) for row in rows[:_MOST_SLICES])])
        more = f"\n\n{len(rows) - _MOST_SLICES:,} more rows are in summary.json." if len(rows) > _MOST_SLICES else ""
        yield f"{heading} {escaped(metric_title(summary, metric))}\n\n{lines}{more}"
    yield escaped(footnote(summary))
    if summary.variant_gaps:
        yield f"{heading} {GAPS_TITLE}\n\n{plain_table(gap_cells(summary.variant_gaps))}"
    if summary.counterexamples:
        yield f"{heading} Counterexamples\n\n" + "\n".join(f"- {escaped(line)}" for line in summary.counterexamples)


def _blocks(summary: Summary) -> Iterator[str]:
    yield f"# {headline(summary)}: {escaped(summary.suite)} on {escaped(summary.checkpoint)}"
    yield escaped(f"{summary.reason} {summary.about}", 6000)
    yield "\n".join(f"- **Warning:** {escaped(warning)}" for warning in summary.warnings)
    yield from _gate_tables(summary, "##")
    shown: set[str] = set()
    for found, tests in comparisons(summary):
        yield f"## Against {escaped(found.against)}"
        yield from comparison_blocks(found, tests, shown)
    for figures in summary.tables:
        yield f"## {escaped(figures.title)}"
        yield plain_table(table_cells(figures))
    if summary.metrics:
        yield "## Every metric"
        yield from _every_metric(summary)
        yield "## The run"
    yield "\n".join(f"- **{name}:** {escaped(text)}" for name, text in facts(summary))
    yield "\n".join(f"- {escaped(note)}" for note in summary.notes)


def comparison_blocks(found: Comparison, tests: Sequence[Regression], shown: set[str]) -> Iterator[str]:
    """`shown` has the flips that stand above, and gets those that are added."""
    yield escaped(f"{found.reason} {flip_counts(found)}")
    if tests:
        blocking_first = sorted(tests, key=lambda test: not test.blocks)
        yield plain_table(regression_cells(tests if len(tests) <= _MOST_SLICES else blocking_first[:_MOST_SLICES]))
    if flips := [line for line in flip_lines(found.flips) if line not in shown]:
        shown.update(flips[:_MOST_FLIPS])
        lines = [f"- {escaped(line)}" for line in flips[:_MOST_FLIPS]]
        if len(flips) > _MOST_FLIPS:
            lines.append(f"- ... and {len(flips) - _MOST_FLIPS:,} more, in the JSON.")
        yield "\n".join([f"<details><summary>{counted(len(flips), 'flip')}</summary>", "", *lines, "", "</details>"])


def _every_metric(summary: Summary) -> Iterator[str]:
    cells: dict[str, dict[str, str]] = {}
    for row in summary.metrics:
        if row.value is not None and (row.category in cells or len(cells) < _MOST_SLICES):
            cells.setdefault(row.category, {})[row.metric] = line_for(summary, row).rate
    names = [name for name in summary.definitions if any(name in values for values in cells.values())]
    rows = ([escaped(category), *(values.get(name, "-") for name in names)] for category, values in cells.items())
    yield table(["Category", *map(escaped, names)], rows)
    if len(cells) == _MOST_SLICES:
        yield "Any further categories and tags are in summary.json."
    yield "Unknowns count against the model. An interval's ends are one-sided 95% bounds, unless a limit sets another."
