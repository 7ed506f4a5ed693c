"""A suite's stored figures, arranged for a page: against their limits, against an earlier run, and among others'."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from safety_asserts.core.types import ALL, Verdict, worst_verdict
from safety_asserts.reporting.axis import Axis, axis_around, axis_for, is_blocking, limits_of, measured_value
from safety_asserts.reporting.layout import BLOCKING_FIRST, gated_rows
from safety_asserts.results.format import MetricRow, Regression, Summary
from safety_asserts.results.summarise import worst_first

MOST_ROWS = 100


class GateGrid(NamedTuple):
    axes: dict[str, Axis]
    """By metric, which are the columns."""
    rows: dict[str, dict[str, MetricRow]]
    """By category and then by metric. `all` leads, and then come those that block."""
    left_out: int


def gate_grid(summary: Summary) -> GateGrid:
    axes = {}
    by_category: dict[str, dict[str, MetricRow]] = {}
    for metric, rows in gated_rows(summary).items():
        axes[metric] = axis_for(rows, summary.definitions[metric].is_rate)
        for row in rows:
            by_category.setdefault(row.category, {})[metric] = row
    blocking = worst_first(filter(is_blocking, summary.metrics))
    blocking.sort(key=lambda row: BLOCKING_FIRST[row.verdict])
    order = dict.fromkeys([ALL, *(row.category for row in blocking), *by_category])
    names = [name for name in order if name in by_category]
    return GateGrid(axes, {name: by_category[name] for name in names[:MOST_ROWS]}, len(names[MOST_ROWS:]))


class Change(NamedTuple):
    test: Regression
    gate: MetricRow | None
    """The new run's own row, which has the limit."""

    @property
    def gate_verdict(self) -> Verdict | None:
        return self.gate.verdict if self.gate else None

    @property
    def tone(self) -> str:
        """Name the style sheet's class for this change."""
        own = "pass" if self.test.verdict == "too small" else self.test.verdict
        if (verdict := worst_verdict([own, self.gate_verdict or "pass"])) != "pass":
            return verdict
        net = self.test.better - self.test.worse
        return "better" if net > 0 else "drift" if net < 0 else "same"


class Changes(NamedTuple):
    metric: str
    axis: Axis
    rows: list[Change]
    left_out: int


def changes(summary: Summary, tests: Sequence[Regression]) -> list[Changes]:
    """Group the paired tests by metric, with those that block first."""
    gates = {(row.metric, row.category): row for row in summary.metrics}
    every = [Change(test, gates.get((test.metric, test.category))) for test in tests]
    every.sort(key=lambda each: (BLOCKING_FIRST[each.test.verdict], BLOCKING_FIRST[each.gate_verdict]))
    found = []
    for metric in dict.fromkeys(each.test.metric for each in every):
        rows = [each for each in every if each.test.metric == metric]
        figures = [figure for test, gate in rows for figure in (test.old, test.new, *limits_of(gate))]
        found.append(Changes(metric, axis_around(figures, is_rate=True), rows[:MOST_ROWS], len(rows[MOST_ROWS:])))
    return found


class Placed(NamedTuple):
    model: str
    value: float
    is_ours: bool = False


class Standing(NamedTuple):
    metric: str
    axis: Axis
    models: list[Placed]
    """The best first."""


def standings(summary: Summary) -> Iterator[Standing]:
    """Place the checkpoint among other models, for each published metric that it measured."""
    for row in summary.metrics:
        published, value = summary.published.get(row.metric), measured_value(row)
        if row.category == ALL and published and value is not None:
            definition = summary.definitions[row.metric]
            models = [*(Placed(*each) for each in published.items()), Placed(summary.checkpoint, value, is_ours=True)]
            models.sort(key=lambda each: each.value, reverse=definition.better != "lower")
            yield Standing(row.metric, axis_around([0, *(each.value for each in models)], definition.is_rate), models)
