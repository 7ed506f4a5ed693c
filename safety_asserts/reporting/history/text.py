"""The history in the terminal: figures while they fit its width, and then one character for each checkpoint."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from safety_asserts.core.text import listed, one_line
from safety_asserts.core.types import ALL
from safety_asserts.core.units import shown, shown_against
from safety_asserts.reporting.axis import axis_around, measured_value
from safety_asserts.reporting.blocks import BLANK, STYLES, Grid, Heading, Paragraph
from safety_asserts.reporting.history.grid import CheckpointRuns, Series, differences, series_of, suites_of
from safety_asserts.reporting.layout import (
    Line,
    gates_passed,
    headline,
    is_waived,
    line_for,
    shown_range,
    shown_verdict,
)
from safety_asserts.results.format import MetricRow

_MARKS = {"fail": "X", "inconclusive": "!"}
_BARS = "▁▂▃▄▅▆▇█"
_FIGURE_WIDTH = len("100.0% X")
_LIMIT_WIDTH = len("    >= 99.5%  ")
_MOST_NAME_WIDTH = 32
_MOST_WARNINGS = 5
_MOST_REASONS = 12


def grid_parts(checkpoints: Sequence[CheckpointRuns], width: int) -> Iterator[RenderableType]:
    for suite in suites_of(checkpoints):
        yield Heading(suite)
        if series := series_of(checkpoints, suite):
            yield from _grid(checkpoints, series, width)
        else:
            yield "  No run of it has figures."
        yield from (*_warnings(checkpoints, suite), BLANK)
    yield "X marks a failed gate, ! an undecided one, w a waived one, and - no figure. The limit is the latest run's.\n"
    yield Heading("Ranking: by suites passed, then gaps, gates that block, and samples that are bad or unknown")
    yield from (Grid(_ranking(checkpoints), names=3), BLANK)


def category_parts(checkpoints: Sequence[CheckpointRuns], category: str) -> Iterator[RenderableType]:
    for suite in suites_of(checkpoints):
        if not (series := series_of(checkpoints, suite, category)):
            continue
        lines = [["metric", "checkpoint", *Line._fields[1:]]]
        for each in series:
            pairs = [(checkpoint, row) for checkpoint, row in zip(checkpoints, each.rows, strict=True) if row]
            lines += [[each.metric, one.name, *line_for(one.summaries[suite], row)[1:]] for one, row in pairs]
        yield from (Heading(f"{suite}, in {category}"), Grid(lines, names=2))
        runs = [(each.name, each.summaries[suite]) for each in checkpoints if suite in each.summaries]
        if len(runs) <= _MOST_REASONS:
            yield from (f"  {name}: {headline(run)}. {run.reason}" for name, run in runs)
        yield from (*_warnings(checkpoints, suite), BLANK)


def _grid(checkpoints: Sequence[CheckpointRuns], series: Sequence[Series], width: int) -> Iterator[RenderableType]:
    """Show figures under the checkpoints' names, or else their numbers. If neither fits, show a character for each."""
    gated = {each.metric for each in series if any(row and row.has_limit for row in each.rows)}
    series = sorted(series, key=lambda each: each.metric not in gated)
    labels = [_label(each, each.metric in gated, min(_MOST_NAME_WIDTH, width // 3)) for each in series]
    room = width - max(cell_len(part) for label in labels for part in label) - _LIMIT_WIDTH
    numbers = [f"#{place + 1}" for place in range(len(checkpoints))]
    for names in ([one_line(each.name) for each in checkpoints], numbers):
        if sum(max(cell_len(name), _FIGURE_WIDTH) + 2 for name in names) <= room:
            header = [f"{name:>6}" for name in names]
            yield _table(labels, header, [[Text(each.limit), *_figures(each)] for each in series])
            return
    yield "  A character for each # of the ranking. A bar's height is the figure, within its row's range."
    size = max(10, (room - 25) // 10 * 10)
    for start in range(0, len(numbers), size):
        part = slice(start, start + size)
        header = ["".join(number.ljust(10) for number in numbers[part][::10]).rstrip(), "range", numbers[part][-1]]
        yield _table(labels, header, [[Text(each.limit), *_strip(each, part)] for each in series])


def _label(series: Series, is_gated: bool, width: int) -> tuple[str, str]:
    """Name a line's group, and the line within it."""
    if is_gated:
        return one_line(series.metric), f"  {one_line(series.category, width)}"
    name = series.metric if series.category == ALL else f"{series.metric} in {series.category}"
    return "ungated", f"  {one_line(name, width)}"


def _table(labels: Sequence[tuple[str, str]], header: Sequence[str], lines: Sequence[Sequence[Text]]) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), show_header=False)
    for place, ((group, name), cells) in enumerate(zip(labels, lines, strict=True)):
        if place == 0 or group != labels[place - 1][0]:
            table.add_row(*map(Text, [group, "limit", *header]), style="dim")
        table.add_row(Text(name), *cells)
    return table


def _figures(series: Series) -> Iterator[Text]:
    for row in series.rows:
        figure = shown_against(measured_value(row), row, series.definition.is_rate) if row else "-"
        verdict = (row and row.verdict) or ""
        yield Text(f"{figure:>6} {_mark(row) or ' '}", STYLES.get(verdict, ""))


def _mark(row: MetricRow | None) -> str | None:
    return "w" if row and is_waived(row) else _MARKS.get((row and row.verdict) or "")


def _strip(series: Series, part: slice) -> list[Text]:
    """Draw a character for each checkpoint in `part`, then the whole line's range and the part's last figure."""
    is_rate, values = series.definition.is_rate, series.values
    known = [value for value in values if value is not None]
    axis, strip = axis_around(known, is_rate), Text()
    for row, value in zip(series.rows[part], values[part], strict=True):
        bar = "-" if value is None else _BARS[round(axis.at(value) / 100 * (len(_BARS) - 1))]
        verdict = (row and row.verdict) or ""
        strip.append(_mark(row) or bar, STYLES.get(verdict, ""))
    span = shown_range(min(known), max(known), is_rate) if known else "-"
    return [strip, Text(span), Text(shown(values[part][-1], is_rate))]


def _ranking(checkpoints: Sequence[CheckpointRuns]) -> list[list[str]]:
    lines = [["rank", "#", "checkpoint", "verdict", "gates passed", "bad or unknown"]]
    standings = sorted(each.standing for each in checkpoints)
    for place, each in sorted(enumerate(checkpoints), key=lambda pair: pair[1].standing):
        rank = standings.index(each.standing) + 1  # Equals share a rank.
        name = f"{each.name} ({listed(each.gaps, 2)})" if each.gaps else each.name
        gates = gates_passed(each.summaries.values())
        lines.append([str(rank), f"#{place + 1}", name, shown_verdict(each.verdict), gates, shown(each.not_good, True)])
    return lines


def _warnings(checkpoints: Sequence[CheckpointRuns], suite: str) -> Iterator[Paragraph]:
    if stopped := [each.name for each in checkpoints if (run := each.summaries.get(suite)) and run.stopped_early]:
        yield Paragraph(f"  The figures of {listed(stopped)} are of the samples that ran before an early stop.")
    found = list(differences(checkpoints, suite))
    yield from (Paragraph(f"  Warning: {each}", "yellow") for each in found[:_MOST_WARNINGS])
    if others := found[_MOST_WARNINGS:]:
        yield Paragraph(f"  Warning: {len(others):,} more checkpoints differ from the next one.", "yellow")
