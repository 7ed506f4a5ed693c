"""What every chart takes from a metric's row, and an axis that fits, so that a change from 1% to 4% can be seen."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from safety_asserts.results.format import MetricRow

_MOST_STEPS = 5
_LEAST_SPAN = 0.05
"""With less, one sample's flip would fill the picture."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_rate: bool

    def at(self, value: float) -> float:
        """Place a value on the axis, in per cent of its length."""
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    @property
    def ends(self) -> list[str]:
        return [f"{end * 100:g}%" if self.is_rate else f"{end:g}" for end in (self.low, self.high)]


def axis_around(figures: Iterable[float | None], is_rate: bool) -> Axis:
    """Make an axis that holds the figures, and ends at round numbers."""
    known = [figure for figure in figures if figure is not None and math.isfinite(figure)] or [0, 1]
    low, high = min(known), max(known)
    if high - low < _LEAST_SPAN:
        low = low if low < 0 else max(0, high - _LEAST_SPAN)
        high = low + _LEAST_SPAN
    rough = (high - low) / _MOST_STEPS
    unit = 10 ** math.floor(math.log10(rough))
    step = next((unit * factor for factor in (1, 2, 5) if unit * factor >= rough - 1e-9), unit * 10)
    return Axis(math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step, is_rate)


def limits_of(row: MetricRow | None) -> list[float]:
    return [edge for edge in (row.min, row.max) if edge is not None] if row else []


def bounds_of(row: MetricRow) -> tuple[float | None, float | None]:
    """Give the interval that decides. Under an audit, it is from people's labels."""
    bounds = row.audit or row
    return bounds.low, bounds.high


def measured_value(row: MetricRow | None) -> float | None:
    """Give the row's value, or None if nothing was judged: the worst case would then read as a score."""
    return row.value if row and row.unknown < row.total else None


def best_case(row: MetricRow) -> float | None:
    """Give the value if every unknown had gone the model's way. None if that changes nothing."""
    return row.best if row.unknown and row.best != row.value else None


def is_blocking(row: MetricRow | None) -> bool:
    return row is not None and row.verdict not in ("pass", None)


def axis_for(rows: Sequence[MetricRow], is_rate: bool) -> Axis:
    """Make an axis that holds the rows' values, best cases, intervals and limits."""
    figures = [figure for row in rows if measured_value(row) is not None for figure in (row.value, *bounds_of(row))]
    figures += [figure for row in rows if best_case(row) is not None for figure in (row.value, row.best)]
    return axis_around(figures + [edge for row in rows for edge in limits_of(row)], is_rate)
