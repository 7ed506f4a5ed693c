"""A gate is a limit on one metric in one slice. It passes only if it would with every unknown against the model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from safety_asserts.core.config import Limit
from safety_asserts.core.metrics import Estimate, Metric
from safety_asserts.core.types import Verdict
from safety_asserts.core.units import is_within, shown, shown_against
from safety_asserts.results.gates.audit import AuditedRate
from safety_asserts.results.reasons import Reason, because

INTERVAL_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Gate:
    metric: str
    category: str
    """`all`, a category, or a tag such as `source=web`."""
    limit: Limit

    def __repr__(self) -> str:
        return f"{self.metric}-{self.category}"


class Unrun(NamedTuple):
    """The samples of a measurement that an early stop spared."""

    size: int
    verdict: Verdict | None
    """The one that was settled without them."""


@dataclass(frozen=True, repr=False)
class Measurement:
    metric: Metric
    category: str
    estimate: Estimate
    unrun: Unrun | None = None
    audited: Callable[[], AuditedRate] | None = field(default=None, compare=False)
    """Found only for a limit that asks, since it needs the whole run."""
    rest: "Rest | None" = None

    @property
    def value(self) -> float | None:
        """With every unknown counted against the model. None if the slice is empty."""
        return self.estimate.value

    def interval(self, limit: Limit | None = None) -> tuple[float, float] | None:
        bounds = self.estimate.bounds
        return bounds((limit and limit.confidence) or INTERVAL_CONFIDENCE) if bounds else None

    @property
    def is_open(self) -> bool:
        """Whether the samples that have not run could well decide it either way."""
        return self.unrun is not None and self.unrun.verdict is None

    def __repr__(self) -> str:
        return f"<{self.metric.name} in {self.category}: {shown(self.value, self.metric.is_rate)}>"


class Rest(NamedTuple):
    """A measurement without its waived samples."""

    measured: Measurement
    waived: int
    is_all_good: bool


def decide(measured: Measurement, limit: Limit) -> Reason:
    """Decide a gate. The reason holds the verdict, and the figures that led to it, which count waived samples too."""
    whole = _decide(measured, limit)
    if whole.verdict == "pass" or whole.kind == "no labels" or not measured.rest:
        return whole
    rest = _decide(measured.rest.measured, limit)
    if rest.kind == "no samples" and not measured.rest.is_all_good:
        return whole
    verdict = "pass" if rest.kind == "no samples" else rest.verdict
    value = shown_against(measured.rest.measured.value, limit, measured.metric.is_rate)
    still = f"it is {value}, and {'still fails' if verdict == 'fail' else 'cannot be decided'}."
    figures = whole.figures | {"waived": measured.rest.waived, "rest": "" if verdict == "pass" else still}
    return because(verdict, "waived", metric=whole.metric, slice=whole.slice, **figures)


def _decide(measured: Measurement, limit: Limit) -> Reason:
    estimate = measured.estimate
    figures = {name: getattr(estimate, name) for name in ("value", "best", "count", "unknown", "total")}
    figures |= {"is_rate": measured.metric.is_rate, **limit.model_dump()}
    figures |= {"called": measured.metric.readable_name, "phrase": measured.metric.phrase}

    def found(verdict: Verdict, kind: str, **more: object) -> Reason:
        return because(verdict, kind, metric=measured.metric.name, slice=measured.category, **figures, **more)

    if measured.unrun:
        verdict = measured.unrun.verdict
        return found(verdict or "inconclusive", "settled early" if verdict else "left open", unrun=measured.unrun.size)
    if estimate.value is None or estimate.best is None:
        return found("inconclusive", "no samples")
    if estimate.unknown == estimate.total:
        return found("inconclusive", "none judged")
    once = estimate.without_copies
    padded = None if once is None or is_within(limit, once, once) else found("inconclusive", "copies decide", once=once)
    if limit.audited:
        audit = measured.audited() if measured.audited else None
        if not (audit and audit.labelled):
            return found("inconclusive", "no labels", is_stale=bool(audit and audit.is_stale))
        if padded and audit.verdict(limit) == "pass":
            return padded
        low, high = audit.bounds()
        labels = {"labelled": audit.labelled, "blank": audit.drawn - audit.labelled, "size": audit.sheet_size}
        return found(audit.verdict(limit), "audit", low=low, high=high, more_labels=audit.more_labels(limit), **labels)
    lowest, highest = sorted((estimate.value, estimate.best))
    if not is_within(limit, low=highest, high=lowest):
        return found("fail", "limit")
    if not is_within(limit, low=lowest, high=highest):
        return found("inconclusive", "unknowns decide")
    if limit.confidence:
        low, high = measured.interval(limit) or (0, 1)
        if not is_within(limit, low, high):
            return found("inconclusive", "bound", low=low, high=high)
    return padded or found("pass", "limit")
