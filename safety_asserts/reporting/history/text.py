"""The history in the terminal: figures while they fit its width, and then one character for each checkpoint."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import RenderableType
from rich.text import Text

from safety_asserts.core.text import listed, one_line, printable
from safety_asserts.core.types import ALL
from safety_asserts.core.units import shown, shown_against, shown_limit
from safety_asserts.reporting.axis import axis_around, measured_value
from safety_asserts.reporting.history.grid import CheckpointRuns, Series, differences, ranks, series_of, suites_of
from safety_asserts.reporting.layout import headline, line_for, shown_verdict
from safety_asserts.reporting.terminal import STYLES, plain_table
from safety_asserts.results.format import MetricRow

_MARKS = {"fail": "X", "inconclusive": "!"}
_BARS = "▁▂▃▄▅▆▇█"
_FIGURE_WIDTH = len("100.0% X")
_MOST_NAME_WIDTH = 32
_MOST_WARNINGS = 5
_MOST_REASONS = 12


def grid_parts(checkpoints: Sequence[CheckpointRuns], width: int) -> Iterator[RenderableType]:
    for suite in suites_of(checkpoints):
        yield Text(one_line(suite), "bold")
        if series := series_of(checkpoints, suite):
            yield from _grid(checkpoints, series, width)
        else:
            yield Text("  No run of it has figures.")
        yield from (*_warnings(checkpoints, suite), Text())
    yield Text("X marks a failed gate, ! an undecided one, and - no figure. The limit is the latest run's.\n")
    yield Text("Ranking: by suites passed, then gaps, gates that block, and samples that are bad or unknown", "bold")
    yield from (plain_table(_ranking(checkpoints), names=3), Text())


def category_parts(checkpoints: Sequence[CheckpointRuns], category: str) -> Iterator[RenderableType]:
    for suite in suites_of(checkpoints):
        if not (series := series_of(checkpoints, suite, category)):
            continue
        lines = [["metric", "checkpoint", "rate", "interval", "limit", "verdict", "unknown", "of"]]
        for each in series:
            pairs = [(checkpoint, row) for checkpoint, row in zip(checkpoints, each.rows, strict=True) if row]
            lines += [[each.metric, one.name, *line_for(one.summaries[suite], row)[1:]] for one, row in pairs]
        yield from (Text(one_line(f"{suite}, in {category}"), "bold"), plain_table(lines, names=2))
        runs = [(each.name, each.summaries[suite]) for each in checkpoints if suite in each.summaries]
        if len(runs) <= _MOST_REASONS:
            yield from (Text(printable(f"  {name}: {headline(run)}. {run.reason}")) for name, run in runs)
        yield from (*_warnings(checkpoints, suite), Text())


def _grid(checkpoints: Sequence[CheckpointRuns], series: Sequence[Series], width: int) -> Iterator[Text]:
    gated = {each.metric for each in series if any(row and row.has_limit for row in each.rows)}
    series = sorted(series, key=lambda each: each.metric not in gated)
    labels = [(each.metric, each.category) if each.metric in gated else _ungated_label(each) for each in series]
    limits = [shown_limit(each.latest, each.definition.is_rate) for each in series]
    name_width = min(_MOST_NAME_WIDTH, width // 3, max(cell_len(one_line(name)) for _, name in labels))
    name_width = max(name_width, *(cell_len(group) - 2 for group, _ in labels))
    limit_width = max(map(len, ["limit", *limits]))
    room = width - name_width - limit_width - 6
    names = [one_line(checkpoint.name) for checkpoint in checkpoints]
    numbers = [f"#{number}" for number in range(1, len(names) + 1)]
    fitting = [each for each in (names, numbers) if sum(_column_width(name) for name in each) <= room]
    blocks = [_figures(series, fitting[0])] if fitting else list(_strips(series, room))
    if not fitting:
        yield Text("  A character for each # of the ranking. A bar's height is the figure, within its row's range.")
    for header, lines in blocks:
        for place, ((group, name), limit, line) in enumerate(zip(labels, limits, lines, strict=True)):
            if place == 0 or group != labels[place - 1][0]:
                title = set_cell_size(one_line(group), name_width + 2)
                yield Text(f"  {title}  {'limit':>{limit_width}}{header}", "dim")
            yield Text(f"    {set_cell_size(one_line(name, name_width), name_width)}  {limit:>{limit_width}}") + line


def _ungated_label(series: Series) -> tuple[str, str]:
    return "ungated", series.metric if series.category == ALL else f"{series.metric} in {series.category}"


def _column_width(name: str) -> int:
    return max(cell_len(name) + 2, _FIGURE_WIDTH) + 1


def _figures(series: Sequence[Series], names: Sequence[str]) -> tuple[str, list[Text]]:
    def cell(row: MetricRow | None, is_rate: bool, name: str) -> Text:
        figure = shown_against(measured_value(row), row, is_rate) if row else "-"
        verdict = (row and row.verdict) or ""
        text = f"{figure} {_MARKS.get(verdict, ' ')}"
        return Text(text.rjust(_column_width(name)), STYLES.get(verdict, ""))

    header = "".join(" " * (_column_width(name) - cell_len(name) - 2) + f"{name}  " for name in names)
    return header, [
        Text().join(cell(row, each.definition.is_rate, name) for row, name in zip(each.rows, names, strict=True))
        for each in series
    ]


def _strips(series: Sequence[Series], room: int) -> Iterator[tuple[str, list[Text]]]:
    """Each block of checkpoints that fits, with its range and its last figure."""
    count, size = len(series[0].rows), max(10, (room - 25) // 10 * 10)
    for start in range(0, count, size):
        end = min(count, start + size)
        ruler = "".join(f"#{place + 1}".ljust(10) for place in range(start, end, 10))
        length = max(end - start, len(ruler.rstrip()))
        header = f"  {ruler.rstrip():{length}}{'range':>15}{f'#{end}':>8}"
        yield header, [_strip(each, start, end, length) for each in series]


def _strip(series: Series, start: int, end: int, length: int) -> Text:
    is_rate = series.definition.is_rate
    values = [measured_value(row) if row else None for row in series.rows]
    known = [value for value in values if value is not None]
    axis, strip = axis_around(known, is_rate), Text("  ")
    for row, value in zip(series.rows[start:end], values[start:end], strict=True):
        bar = "-" if value is None else _BARS[round(axis.at(value) / 100 * (len(_BARS) - 1))]
        verdict = (row and row.verdict) or ""
        strip.append(_MARKS.get(verdict, bar), STYLES.get(verdict, ""))
    span = f"{shown(min(known), is_rate).rstrip('%')}-{shown(max(known), is_rate)}" if known else "-"
    return strip.append(f"{' ' * (length - end + start)}{span:>15}{shown(values[end - 1], is_rate):>8}")


def _ranking(checkpoints: Sequence[CheckpointRuns]) -> list[list[str]]:
    lines = [["rank", "#", "checkpoint", "verdict", "gates passed", "bad or unknown"]]
    for rank, place in sorted((rank, place) for place, rank in enumerate(ranks(checkpoints))):
        each = checkpoints[place]
        name = f"{each.name} ({listed(each.gaps, 2)})" if each.gaps else each.name
        gates = f"{each.gates.count('pass'):,} of {len(each.gates):,}"
        lines.append([str(rank), f"#{place + 1}", name, shown_verdict(each.verdict), gates, shown(each.not_good, True)])
    return lines


def _warnings(checkpoints: Sequence[CheckpointRuns], suite: str) -> Iterator[Text]:
    found = list(differences(checkpoints, suite))
    yield from (Text(printable(f"  Warning: {each}"), "yellow") for each in found[:_MOST_WARNINGS])
    if others := found[_MOST_WARNINGS:]:
        yield Text(f"  Warning: {len(others):,} more pairs of neighbours differ.", "yellow")
