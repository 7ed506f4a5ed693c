"""The history as a picture: a grid of every category, or one category's lines."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import PercentFormatter

from safety_asserts.core.text import one_line
from safety_asserts.core.units import shown
from safety_asserts.reporting.axis import axis_around, is_blocking, limits_of, measured_value
from safety_asserts.reporting.charts import COLOURS, Format, drawn, interval_of, legend
from safety_asserts.reporting.history.grid import CheckpointRuns, Series, not_good_share, series_of, suites_of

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
        measured = (not_good_share(run) if run else None for run in runs)
        shares = [math.nan if share is None else share for share in measured]
        axes.plot(shares, color=colour, linewidth=1.5, label=one_line(suite, 30))
        for place, run in enumerate(runs):
            if run:
                axes.plot(place, shares[place], _MARKERS[run.verdict], color=COLOURS[run.verdict], markersize=5)
    axes.legend(loc="upper right", bbox_to_anchor=(-0.07, 1), frameon=False, fontsize=8)
    best = min(checkpoints, key=lambda each: each.standing)
    axes.set_title(f"Samples that are bad or unknown. First in rank: {one_line(best.name, 30)}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(bottom=0)
    _name_checkpoints(axes, checkpoints)
    marks = {verdict: (COLOURS[verdict], marker) for verdict, marker in _MARKERS.items()}
    legend(axes, marks | {"no limit (in each colour, darker is worse)": (COLOURS[None], "s")})


def _grid(suite: str, series: Sequence[Series], axes: Axes) -> None:
    title, count = one_line(suite), len(series[0].rows)
    if len(series) > _MOST_ROWS:  # Those that ever block must be among the ones that fit.
        title += f": {_MOST_ROWS} of {len(series):,} rows"
        series = sorted(series, key=lambda each: not any(map(is_blocking, each.rows)))[:_MOST_ROWS]
    axes.imshow([_shades(each) for each in series], aspect="auto", interpolation="nearest")
    for y, each in enumerate(series if count <= _MOST_WITH_FIGURES else []):
        for x, row in enumerate(each.rows):
            figure = shown(measured_value(row), each.definition.is_rate)
            style = {"color": "white", "weight": "bold"} if is_blocking(row) else {}
            axes.text(x, y, figure, style, ha="center", va="center", fontsize=8)
    names = [f"{one_line(each.metric, 28)} in {one_line(each.category, 28)}  {each.limit}".strip() for each in series]
    axes.set_yticks(range(len(series)), names)
    axes.hlines([y + 0.5 for y in range(len(series))], -0.5, count - 0.5, color="white", linewidth=1)
    axes.set_xticks(_labelled(count), [f"#{place + 1}" for place in _labelled(count)])
    axes.tick_params(labelsize=8, length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(title)


def _shades(series: Series) -> list[tuple[float, float, float, float]]:
    """Colour each cell by its verdict, darker the worse it is. What blocks is always darker than what does not."""
    axis, shades = axis_around(series.values, series.definition.is_rate), []
    for row, value in zip(series.rows, series.values, strict=True):
        verdict = row.verdict if row else None
        height = 0 if value is None else axis.at(value) / 100
        badness = 1 - height if series.definition.better == "higher" else height
        opacity = (0.7 if is_blocking(row) else 0.12) + 0.3 * badness
        shades.append(to_rgba(COLOURS[verdict], 0 if value is None and not verdict else opacity))
    return shades


def _lines(checkpoints: Sequence[CheckpointRuns], suite: str, series: Series, axes: Axes) -> None:
    definition = series.definition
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
    title = one_line(f"{suite}: {series.metric} in {series.category}", 60)
    axes.set_title(f"{title} ({'; '.join(hints)})" if hints else title)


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
