"""The history as a picture: a grid of every category, or one category's lines."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from safety_asserts.core.text import one_line
from safety_asserts.core.units import shown
from safety_asserts.reporting.axis import best_case, is_blocking, limits_of, measured_value
from safety_asserts.reporting.charts import COLOURS, Format, drawn, interval_of, legend
from safety_asserts.reporting.history.grid import CheckpointRuns, Series, series_of, suites_of
from safety_asserts.reporting.layout import is_waived
from safety_asserts.results.format import MetricRow, Summary
from safety_asserts.results.words import slice_in_words

_MOST_WITH_FIGURES = 14
_MOST_NAMES = 25
_MOST_ROWS = 80
_SUITE_COLOURS = ("#28497a", "#9db8d9", "#8d6a9f", "#1c232b", "#4aa3b5", "#d9a5cf", "#aab2bb")
_MARKERS = {"pass": "o", "fail": "X", "inconclusive": "s"}


def grid_plot(checkpoints: Sequence[CheckpointRuns], kind: Format) -> bytes:
    panels: list[Callable[[Axes], None]] = [partial(_overall, checkpoints)]
    heights = [2.0]
    for suite in suites_of(checkpoints):
        if series := series_of(checkpoints, suite):
            panels.append(partial(_grid, suite, series))
            heights.append(0.22 * min(len(series), _MOST_ROWS))
    width = 6 + min(8, 0.6 * len(checkpoints))
    return drawn(panels, sum(heights) + 0.65 * len(panels) + 1.2, kind, width=max(width, 9), shares=heights)


def category_plot(checkpoints: Sequence[CheckpointRuns], category: str, kind: Format) -> bytes:
    panels = [
        partial(_lines, checkpoints, suite, series)
        for suite in suites_of(checkpoints)
        for series in series_of(checkpoints, suite, category)
    ]
    return drawn(panels, 2.8 * len(panels), kind, width=8.5 if len(checkpoints) <= _MOST_WITH_FIGURES else 13)


def _overall(checkpoints: Sequence[CheckpointRuns], axes: Axes) -> None:
    """Draw a line for each suite, since their mean would move when one is missing."""
    for suite, colour in zip(suites_of(checkpoints), cycle(_SUITE_COLOURS), strict=False):
        runs = [each.summaries.get(suite) for each in checkpoints]
        shares, unknown = zip(*map(_bad_and_unknown, runs), strict=True)
        axes.plot(shares, color=colour, linewidth=1.5, label=one_line(suite, 30))
        if any(share > 0 for share in unknown):
            axes.plot(unknown, ".:", color=colour, linewidth=1.2, label=f"{one_line(suite, 18)}: not judged")
        for place, run in enumerate(runs):
            if run:
                axes.plot(place, shares[place], _MARKERS[run.verdict], color=COLOURS[run.verdict], markersize=5)
    axes.legend(loc="upper right", bbox_to_anchor=(-0.07, 1), frameon=False, fontsize=8)
    best = min(checkpoints, key=lambda each: each.standing)
    axes.set_title(f"Bad replies, of those judged. First in rank: {one_line(best.name, 30)}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(bottom=0)
    _name_checkpoints(axes, checkpoints)
    marks = {verdict: (COLOURS[verdict], marker) for verdict, marker in _MARKERS.items()}
    legend(axes, marks | {"no limit": (COLOURS[None], "s")})


def _bad_and_unknown(run: Summary | None) -> tuple[float, float]:
    """Give the share of a run's judged replies that are bad, and the share of its samples that were not judged."""
    if not (run and (total := run.samples.good + run.samples.bad + run.samples.unknown)):
        return math.nan, math.nan
    judged = total - run.samples.unknown
    return run.samples.bad / judged if judged else math.nan, run.samples.unknown / total


def _grid(suite: str, series: Sequence[Series], axes: Axes) -> None:
    title, count = one_line(suite), len(series[0].rows)
    if len(series) > _MOST_ROWS:  # Those that ever block must be among the ones that fit.
        title += f": {_MOST_ROWS} of {len(series):,} rows"
        series = sorted(series, key=lambda each: not any(map(is_blocking, each.rows)))[:_MOST_ROWS]
    if any(row and best_case(row) is not None for each in series for row in each.rows):
        title += " (dotted: some were not judged)"
    if count <= _MOST_WITH_FIGURES and any(row and is_waived(row) for each in series for row in each.rows):
        title += " (w: waived)"
    axes.imshow([list(map(_shade, each.rows)) for each in series], aspect="auto", interpolation="nearest")
    for y, each in enumerate(series):
        for x, row in enumerate(each.rows):
            if row and best_case(row) is not None:
                axes.add_patch(Rectangle((x - 0.47, y - 0.36), 0.94, 0.72, fill=False, linestyle=":", linewidth=1))
            if count <= _MOST_WITH_FIGURES:
                style = {"color": "white", "weight": "bold"} if is_blocking(row) else {}
                axes.text(x, y, _figure(row, each.definition.is_rate), style, ha="center", va="center", fontsize=8)
    axes.set_yticks(range(len(series)), list(map(_row_name, series)))
    axes.hlines([y + 0.5 for y in range(len(series))], -0.5, count - 0.5, color="white", linewidth=1)
    axes.set_xticks(_labelled(count), [f"#{place + 1}" for place in _labelled(count)])
    axes.tick_params(labelsize=8, length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(title)


def _shade(row: MetricRow | None) -> tuple[float, float, float, float]:
    """Colour a cell by its verdict alone, since rows have different scales and limits."""
    verdict = row.verdict if row else None
    return to_rgba(
        COLOURS[verdict], 0.9 if is_blocking(row) else 0.2 if verdict or measured_value(row) is not None else 0
    )


def _figure(row: MetricRow | None, is_rate: bool) -> str:
    if row and (best := best_case(row)) is not None:
        low, high = (shown(end, is_rate, digits=0) for end in sorted((row.value or 0, best)))
        return f"{low.rstrip('%')}-{high}"
    return shown(measured_value(row), is_rate) + (" w" if row and is_waived(row) else "")


def _row_name(series: Series) -> str:
    hint = series.limit or series.definition.direction
    return f"{one_line(series.category, 28)}: {one_line(series.definition.title, 56)}  {hint}".strip()


def _lines(checkpoints: Sequence[CheckpointRuns], suite: str, series: Series, axes: Axes) -> None:
    definition = series.definition
    for place, row in enumerate(series.rows):
        if row and (best := best_case(row)) is not None:
            axes.plot([place, place], [row.value or 0, best], ":", color=COLOURS[row.verdict])
            axes.plot(place, best, "D", color="white", markeredgecolor=COLOURS[row.verdict], markersize=5)
    known = {place: row for place, row in enumerate(series.rows) if row and measured_value(row) is not None}
    axes.plot(list(known), [row.value or 0 for row in known.values()], color="#aab2bb", linewidth=1)
    for place, row in known.items():
        value = row.value or 0
        axes.vlines(place, *interval_of(row), color=COLOURS[row.verdict], linewidth=2, alpha=0.5)
        axes.plot(place, value, "o", color=COLOURS[row.verdict], markersize=5)
        if len(checkpoints) <= _MOST_WITH_FIGURES:
            axes.annotate(shown(value, definition.is_rate), (place, value), (7, 4), "data", "offset points")
        for edge in limits_of(row):
            axes.plot([place - 0.5, place + 0.5], [edge, edge], "k--", linewidth=1)
    _name_checkpoints(axes, checkpoints)
    if definition.is_rate:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    hints = [f"{definition.better} is better"] if definition.better else []
    hints += ["the limit is in black"] if any(row.has_limit for row in known.values()) else []
    if any(row and best_case(row) is not None for row in series.rows):
        hints.append("a diamond is the figure if all that were not judged were good")
    title = one_line(f"{suite}, {slice_in_words(series.category)}: {definition.title}", 80)
    axes.set_title(title)
    axes.set_xlabel("; ".join(hints), fontsize=8)


def _labelled(count: int) -> range:
    return range(0, count, math.ceil(count / _MOST_NAMES))


def _name_checkpoints(axes: Axes, checkpoints: Sequence[CheckpointRuns]) -> None:
    places = _labelled(len(checkpoints))
    names = [one_line(checkpoints[place].name) for place in places]
    # Checkpoints of one training run differ at the end of their names.
    names = [name if len(name) <= 24 else f"{name[:8]}...{name[-13:]}" for name in names]
    labels = [f"#{place + 1} {name}" for place, name in zip(places, names, strict=True)]
    axes.set_xticks(places, labels, rotation=30, ha="right", fontsize=8)
    axes.set_xlim(-0.5, len(checkpoints) - 0.5)
    axes.grid(axis="y")
