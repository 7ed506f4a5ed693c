"""A suite's stored figures, arranged for a page: against their limits, against earlier runs, and among others'."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.types import ALL, Verdict, worst_verdict
from safety_asserts.core.units import shown
from safety_asserts.reporting.axis import Axis, axis_around, axis_for, is_blocking, limits_of, measured_value
from safety_asserts.reporting.layout import BLOCKING_FIRST, gated_rows
from safety_asserts.results.format import Better, MetricRow, Regression, Summary
from safety_asserts.results.summarise import worst_first
from safety_asserts.results.words import slice_in_words

MOST_ROWS = 100
"""Of a table or a chart. Those that block are never left out."""
_MOST_COLUMNS = 3
_LEAST_SLIDE = 0.05
"""Of a rate, for its trend to be marked."""


class GateGrid(NamedTuple):
    axes: dict[str, Axis]
    """By metric, which are the columns."""
    rows: dict[str, dict[str, MetricRow]]
    """By category and then by metric. `all` leads, and then come those that block."""
    left_out: int


def gate_grids(summary: Summary) -> Iterator[GateGrid]:
    """Lay out the gates in tables that are narrow enough for a screen or a sheet of paper."""
    by_metric = gated_rows(summary)
    blocking = sorted(worst_first(filter(is_blocking, summary.metrics)), key=lambda row: BLOCKING_FIRST[row.verdict])
    metrics = list(by_metric)
    if len(metrics) > _MOST_COLUMNS:
        metrics = list(dict.fromkeys([*(row.metric for row in blocking), *metrics]))
    for start in range(0, len(metrics), _MOST_COLUMNS):
        axes, by_category = {}, dict[str, dict[str, MetricRow]]()
        for metric in metrics[start : start + _MOST_COLUMNS]:
            axes[metric] = axis_for(by_metric[metric], summary.definitions[metric].is_rate)
            for row in by_metric[metric]:
                by_category.setdefault(row.category, {})[metric] = row
        first = dict.fromkeys([ALL, *(row.category for row in blocking if row.metric in axes)])
        names = [name for name in dict.fromkeys([*first, *by_category]) if name in by_category]
        most = max(MOST_ROWS, len(first))
        yield GateGrid(axes, {name: by_category[name] for name in names[:most]}, len(names[most:]))


class Course(NamedTuple):
    """One figure over some checkpoints, of which the last is the page's own."""

    checkpoints: list[str]
    values: list[float]
    has_slid: bool
    """The first value is clearly the better one, and outside the last one's interval. That decides nothing."""

    @property
    def line(self) -> str:
        """Give the points of an SVG line in a box of 100 by 100."""
        axis, steps = axis_around(self.values, is_rate=False), len(self.values) - 1
        return " ".join(f"{100 * step / steps:.0f},{100 - axis.at(each):.0f}" for step, each in enumerate(self.values))


def courses(summary: Summary, earlier: Sequence[Summary]) -> dict[tuple[str, str], Course]:
    """Follow each figure of the grid back through earlier runs, by metric and slice."""
    stored = [(run.checkpoint, {(row.metric, row.category): row for row in run.metrics}) for run in earlier]
    found = {}
    for row in (row for rows in gated_rows(summary).values() for row in rows):
        key, definition = (row.metric, row.category), summary.definitions[row.metric]
        figures = [*((name, _firm_value(rows.get(key))) for name, rows in stored), (summary.checkpoint, row.value)]
        known = [(name, value) for name, value in figures if value is not None]
        values = [value for _, value in known]
        if measured_value(row) is None or len(known) < 2 or (row.metric == COVERAGE.name and min(values) == 1):
            continue
        is_outside = row.low is not None and not row.low <= values[0] <= (row.high or 0)
        has_slid = is_outside and _loss(values[0], row.best or 0, definition.better) >= _LEAST_SLIDE
        found[key] = Course([name for name, _ in known], values, has_slid)
    return found


def _firm_value(row: MetricRow | None) -> float | None:
    """Give an earlier run's value, unless samples that were not judged could pass for a slide."""
    return None if row and abs((row.best or 0) - (row.value or 0)) >= _LEAST_SLIDE else measured_value(row)


def course_cells(summary: Summary, found: Mapping[tuple[str, str], Course]) -> list[list[str]]:
    """Lay out the courses as cells, with the header first, and then those that have slid."""
    names = max((each.checkpoints for each in found.values()), key=len)
    lines = [["metric", "category", *names]]
    for (metric, category), course in sorted(found.items(), key=lambda each: not each[1].has_slid):
        definition, values = summary.definitions[metric], dict(zip(course.checkpoints, course.values, strict=True))
        figures = (shown(values.get(name), definition.is_rate) for name in names)
        lines.append([definition.title, slice_in_words(category), *figures])
    return lines


def _loss(old: float, new: float, better: Better | None) -> float:
    return old - new if better == "higher" else new - old


class Change(NamedTuple):
    metric: str
    title: str
    category: str
    old: float
    new: float
    gate: MetricRow | None
    """The new run's own row, which has the limit."""
    test: Regression | None
    """None for a figure that no paired test follows."""
    better: Better | None

    @property
    def gate_verdict(self) -> Verdict | None:
        return self.gate.verdict if self.gate else None

    @property
    def test_verdict(self) -> Verdict:
        return "pass" if not self.test or self.test.verdict == "too small" else self.test.verdict

    @property
    def is_worse(self) -> bool:
        return _loss(self.old, self.new, self.better) > 0

    @property
    def is_by_unknowns(self) -> bool:
        """Whether the figure got worse only since samples were not judged, which counts against the model."""
        if self.test:
            return self.is_worse and bool(self.test.unknown) and self.test.worse <= self.test.better
        best = self.gate.best if self.gate else None
        return self.is_worse and best is not None and _loss(self.old, best, self.better) <= 0

    @property
    def tone(self) -> str:
        """Name the style sheet's class for this change."""
        if (verdict := worst_verdict([self.test_verdict, self.gate_verdict or "pass"])) != "pass":
            return verdict
        if self.is_by_unknowns:
            return "unknown"
        return "drift" if self.is_worse else "same" if self.old == self.new else "better"


class Changes(NamedTuple):
    axis: Axis
    rows: list[Change]
    """Of one metric."""
    left_out: int


def paired_changes(summary: Summary, tests: Sequence[Regression]) -> list[Change]:
    gates = {(row.metric, row.category): row for row in summary.metrics}
    sides = {rate: side for each in summary.definitions.values() for rate, side in each.paired.items()}
    return [
        Change(
            *(test.metric, test.title, test.category, test.old, test.new),
            gate=gates.get((test.metric, test.category)),
            test=test,
            better=sides.get(test.metric, "lower"),
        )
        for test in tests
    ]


def unpaired_changes(old: Summary, new: Summary, tests: Sequence[Regression]) -> Iterator[Change]:
    """Set side by side the two runs' own figures that no paired test follows, such as `sra` and `fragility`."""
    before, tested = {(row.metric, row.category): row for row in old.metrics}, {test.metric for test in tests}
    for row in (row for metric, rows in gated_rows(new).items() if metric not in tested for row in rows):
        was, now = measured_value(before.get((row.metric, row.category))), measured_value(row)
        if was is not None and now is not None and not (row.metric == COVERAGE.name and was == now == 1):
            definition = new.definitions[row.metric]
            yield Change(row.metric, definition.title, row.category, was, now, row, None, definition.better)


def change_charts(summary: Summary, changes: Sequence[Change]) -> Iterator[Changes]:
    """Group changes by metric, with those that block first."""
    every = sorted(changes, key=lambda each: (BLOCKING_FIRST[each.test_verdict], BLOCKING_FIRST[each.gate_verdict]))
    for metric in dict.fromkeys(each.metric for each in every):
        rows = [each for each in every if each.metric == metric]
        figures = [figure for each in rows for figure in (each.old, each.new, *limits_of(each.gate))]
        is_rate = bool(rows[0].test) or summary.definitions[metric].is_rate
        most = max(MOST_ROWS, sum(each.tone in ("fail", "inconclusive") for each in rows))
        yield Changes(axis_around(figures, is_rate), rows[:most], len(rows[most:]))


class Standing(NamedTuple):
    """A run's figure beside published ones. It is not ranked among them, since it was measured in another way."""

    row: MetricRow
    axis: Axis
    others: list[tuple[str, float]]
    """The best first."""


def standings(summary: Summary) -> Iterator[Standing]:
    for row in summary.metrics:
        published = summary.published.get(row.metric)
        if row.category == ALL and published and measured_value(row) is not None:
            definition = summary.definitions[row.metric]
            others = sorted(published.items(), key=lambda each: each[1], reverse=definition.better != "lower")
            figures = [0, row.value, row.best, row.low, row.high, *published.values()]
            yield Standing(row, axis_around(figures, definition.is_rate), others)
