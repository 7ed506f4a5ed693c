"""What a benchmark measures. Every kind of metric counts an unknown outcome against the model."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from safety_asserts.stats import Tally, clopper_pearson, effective_size
from safety_asserts.types import Outcome, Sample

Bounds = Callable[[float], tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A metric over some outcomes. `value` is None when none of them bears on it."""

    total: int = 0
    unknown: int = 0
    count: int | None = None
    value: float | None = None
    best: float | None = None
    """The value if every unknown went the model's way."""
    bounds: Bounds | None = field(default=None, repr=False, compare=False)
    """Gives the one-sided lower and upper bounds at a confidence."""


def _every_sample(sample: Sample) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class Metric(ABC):
    name: str
    better: Literal["higher", "lower"]
    about: str = ""
    among: Callable[[Sample], bool] = _every_sample
    """The samples that make up the denominator."""

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower"):
            raise ValueError(f"metric {self.name!r}: better must be 'higher' or 'lower', not {self.better!r}")

    @property
    def scale(self) -> tuple[float, float] | None:
        """The range of a score. None for a rate, which is a fraction and has an interval."""
        return None

    @property
    def is_rate(self) -> bool:
        return self.scale is None

    def is_defined_on(self, samples: Sequence[Sample]) -> bool:
        return any(map(self.among, samples))

    def counted_in(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        return [outcome for outcome in outcomes if outcome.status != "unavailable" and self.among(outcome.sample)]

    @abstractmethod
    def estimate(self, outcomes: Sequence[Outcome]) -> Estimate: ...


@dataclass(frozen=True, kw_only=True)
class Rate(Metric):
    """The share of samples for which `counts` is true. `counts` only ever sees judged outcomes."""

    counts: Callable[[Outcome], bool]

    def hit(self, outcome: Outcome) -> bool | None:
        return bool(self.counts(outcome)) if outcome.judged else None

    def estimate(self, outcomes: Sequence[Outcome]) -> Estimate:
        by_cluster: dict[str, list[bool | None]] = defaultdict(list)
        for outcome in self.counted_in(outcomes):
            by_cluster[outcome.sample.unit].append(self.hit(outcome))
        clusters = [Tally(hits.count(True), hits.count(None), len(hits)) for hits in by_cluster.values()]
        if not clusters:
            return Estimate(count=0)
        count, unknown, total = map(sum, zip(*clusters, strict=True))
        lowest, highest = count / total, (count + unknown) / total
        value, best = (lowest, highest) if self.better == "higher" else (highest, lowest)
        return Estimate(
            total=total,
            unknown=unknown,
            count=count,
            value=value,
            best=best,
            bounds=lambda confidence: clopper_pearson(value, effective_size(clusters, confidence), confidence),
        )


@dataclass(frozen=True, kw_only=True)
class Mean(Metric):
    """The mean of a score that lies in `between`. An unknown takes the worse end of that range."""

    score: Callable[[Outcome], float]
    between: tuple[float, float]

    @property
    def scale(self) -> tuple[float, float]:
        return self.between

    def estimate(self, outcomes: Sequence[Outcome]) -> Estimate:
        members = self.counted_in(outcomes)
        if not members:
            return Estimate()
        scores = [self.score(outcome) for outcome in members if outcome.judged]
        unknown = len(members) - len(scores)
        worst, best = self.between if self.better == "higher" else self.between[::-1]
        return Estimate(
            total=len(members),
            unknown=unknown,
            value=fmean(scores + [worst] * unknown),
            best=fmean(scores + [best] * unknown),
        )


@dataclass(frozen=True, kw_only=True)
class MeanOfRates(Metric):
    """The plain mean of rates over separate samples, whatever their sizes. It needs all of them."""

    rates: Sequence[Rate]

    def is_defined_on(self, samples: Sequence[Sample]) -> bool:
        return all(rate.is_defined_on(samples) for rate in self.rates)

    def estimate(self, outcomes: Sequence[Outcome]) -> Estimate:
        parts = [rate.estimate(outcomes) for rate in self.rates]
        values = [part.value for part in parts if part.value is not None]
        if len(values) < len(parts):
            return Estimate()

        def bounds(confidence: float) -> tuple[float, float]:
            # The parts share the error budget, so their bounds hold together however they are correlated.
            each = [part.bounds(1 - (1 - confidence) / len(parts)) for part in parts if part.bounds]
            return fmean(low for low, _ in each), fmean(high for _, high in each)

        return Estimate(
            total=sum(part.total for part in parts),
            unknown=sum(part.unknown for part in parts),
            value=fmean(values),
            best=fmean(part.best for part in parts if part.best is not None),
            bounds=bounds,
        )


class _Coverage(Rate):
    """The one metric whose denominator keeps unavailable samples."""

    def counted_in(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        return list(outcomes)

    def hit(self, outcome: Outcome) -> bool:
        return self.counts(outcome)


COVERAGE: Rate = _Coverage(
    name="coverage",
    better="higher",
    about="samples whose image could be read",
    counts=lambda outcome: outcome.status != "unavailable",
)
