"""Charts, drawn without a display. Names from a data set are drawn as they are, never as mathematics."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from safety_asserts.core.text import one_line
from safety_asserts.core.types import Table
from safety_asserts.reporting.axis import (
    Axis,
    axis_around,
    axis_for,
    best_case,
    bounds_of,
    is_blocking,
    limits_of,
    measured_value,
)
from safety_asserts.results.format import MetricRow, Regression

Format = Literal["png", "svg"]

COLOURS = {"pass": "#2e7d4f", "fail": "#c62f2f", "inconclusive": "#b87800", None: "#5b6672"}
_CHANGES = {
    "better": COLOURS["pass"],
    "the same": COLOURS[None],
    "worse, within chance": "#d98a80",
    "* undecided": COLOURS["inconclusive"],
    "* regression": COLOURS["fail"],
}
_SERIES = ("#9db8d9", "#e3b777", "#28497a", "#7a9e7e", "#8d6a9f")
_STYLE = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bb",
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "svg.fonttype": "none",
    "svg.hashsalt": "fixed",
}
_MOST_ROWS = 60


def gate_chart(title: str, rows: Sequence[MetricRow], is_rate: bool) -> bytes:
    if len(rows) > _MOST_ROWS:  # Those that block must be among the ones that fit.
        rows = sorted(rows, key=lambda row: not is_blocking(row))[:_MOST_ROWS]

    def draw(axes: Axes) -> None:
        for place, row in enumerate(rows):
            if (value := measured_value(row)) is not None:
                axes.hlines(place, *interval_of(row), color=COLOURS[row.verdict], linewidth=2, alpha=0.6)
                axes.plot(value, place, "o", color=COLOURS[row.verdict], clip_on=False)
            if (best := best_case(row)) is not None:
                axes.plot([row.value or 0, best], [place, place], ":", color=COLOURS[row.verdict])
                axes.plot(best, place, "D", color="white", markeredgecolor=COLOURS[row.verdict], clip_on=False)
            for edge in limits_of(row):
                axes.plot([edge, edge], [place - 0.4, place + 0.4], color="black", clip_on=False)
        _name_rows(axes, [row.category for row in rows], axis_for(rows, is_rate))
        axes.set_title(one_line(title, 70))
        verdicts = {row.verdict: (COLOURS[row.verdict], "o") for row in rows if row.verdict}
        at_best = {"at best": ("white", "D")} if any(best_case(row) is not None for row in rows) else {}
        legend(axes, {"limit": ("black", "|"), **dict(sorted(verdicts.items())), **at_best})

    return drawn([draw], 1.4 + 0.3 * len(rows))


def table_chart(table: Table) -> bytes:
    names = list(table.rows)[:_MOST_ROWS]
    lines = [[value or 0 for value in table.rows[name]] for name in names]

    def bars(axes: Axes) -> None:
        height = 0.8 / len(table.columns)
        for index, column in enumerate(table.columns):
            places = [place - 0.4 + height * (index + 0.5) for place in range(len(names))]
            colour = _SERIES[index % len(_SERIES)]
            axes.barh(places, [line[index] for line in lines], height, color=colour, label=column)
        _name_rows(axes, names, axis_around([0, *(value for line in lines for value in line)], is_rate=True))
        axes.figure.legend(loc="outside lower center", ncols=len(table.columns), frameon=False)
        axes.set_title(table.title)

    def matrix(axes: Axes) -> None:
        shares = [[count / (sum(line) or 1) for count in line] for line in lines]
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for y, line in enumerate(lines):
            for x, count in enumerate(line):
                axes.text(x, y, f"{count:,.0f}", ha="center", va="center", color="white" if shares[y][x] > 0.5 else "k")
        axes.set_xticks(range(len(table.columns)), table.columns)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylabel(table.corner)
        axes.set_title(table.title)

    return drawn([bars if table.is_rate else matrix], 1.4 + len(names) * (0.35 if table.is_rate else 0.6))


def change_chart(tests: Sequence[Regression]) -> bytes:
    """Draw one metric's paired tests, as a line from the old rate to the new one in each category."""
    tests = sorted(tests, key=lambda test: not test.blocks)[:_MOST_ROWS]
    figures = [rate for test in tests for rate in (test.old, test.new)]

    def draw(axes: Axes) -> None:
        for place, test in enumerate(tests):
            colour = _CHANGES[_change_of(test)]
            axes.plot([test.old, test.new], [place, place], color=colour, linewidth=2.5)
            axes.plot(test.old, place, "o", color="white", markeredgecolor=colour, markersize=8, clip_on=False)
            axes.plot(test.new, place, "o", color=colour, markersize=8, clip_on=False)
            change = f"{(test.new - test.old) * 100:+.1f} pt" + (" *" if test.blocks else "")
            axes.text(1.03, place, change, color=colour, va="center", transform=axes.get_yaxis_transform())
        _name_rows(axes, [test.category for test in tests], axis_around(figures, is_rate=True))
        axes.set_title(tests[0].metric)
        changes = {name: (colour, "o") for name, colour in _CHANGES.items() if name in map(_change_of, tests)}
        legend(axes, {"old": ("white", "o")} | changes)

    return drawn([draw], 1.3 + 0.3 * len(tests))


def _change_of(test: Regression) -> str:
    if test.blocks:
        return "* regression" if test.verdict == "fail" else "* undecided"
    return "the same" if test.better == test.worse else "better" if test.better > test.worse else "worse, within chance"


def interval_of(row: MetricRow) -> tuple[float, float]:
    low, high = bounds_of(row)
    return (row.value or 0, row.value or 0) if low is None or high is None else (low, high)


def _name_rows(axes: Axes, names: Sequence[str], axis: Axis) -> None:
    axes.set_yticks(range(len(names)), [one_line(name, 36) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x")
    if axis.is_rate:
        axes.set_xlim(axis.low, axis.high)
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def legend(axes: Axes, marks: Mapping[str, tuple[str, str]]) -> None:
    """Add a legend under the figure. `marks` has the colour and the marker of each name."""
    handles = [
        Line2D([], [], color=colour, marker=marker, markeredgecolor="#333", markersize=8, linestyle="")
        for colour, marker in marks.values()
    ]
    axes.figure.legend(handles, list(marks), loc="outside lower center", ncols=len(marks), frameon=False)


def drawn(
    panels: Sequence[Callable[[Axes], None]],
    height: float,
    kind: Format = "png",
    *,
    width: float = 8.5,
    shares: Sequence[float] | None = None,
) -> bytes:
    """Draw one panel under the other. Sizes are in inches, and `shares` splits the height."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # The font lacks some scripts. The tables have those names.
        figure = Figure(figsize=(width, height), layout="constrained")
        column = figure.subplots(len(panels), squeeze=False, height_ratios=shares)[:, 0]
        for draw, axes in zip(panels, column, strict=True):
            draw(axes)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=100)
    return buffer.getvalue()
