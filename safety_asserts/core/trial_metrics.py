"""The metrics that variants, repeats and a search add to a suite."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from safety_asserts.core.metrics import MeanOfRates, Metric, Rate, is_bad
from safety_asserts.core.types import Outcome, Sample

WORST = "_worst"


@dataclass(frozen=True, kw_only=True)
class Worst(Rate):
    """A rate in which a sample does as badly as the worst of its tries and variants."""

    spans_variants: ClassVar[bool] = True
    rate: Rate

    @property
    def counted_status(self) -> None:
        return None

    def hits(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[Sample, bool | None]]:
        plain = {outcome.sample.id: outcome.sample for outcome in outcomes if not outcome.sample.trial}
        by_origin: dict[str, set[bool | None]] = defaultdict(set)
        for sample, hit in self.rate.hits(outcomes):
            by_origin[sample.origin].add(hit)
        worse = self.better == "lower"
        for origin, hits in by_origin.items():
            if origin in plain:
                yield plain[origin], worse if worse in hits else None if None in hits else not worse


def worst_of(metric: Metric) -> Metric | None:
    """Make a metric's `_worst` form. None for a metric that no single sample counts towards."""
    name, about = metric.name + WORST, f"{metric.name}, with each sample at the worst of its tries and variants"
    title, phrase = f"{metric.readable_name} at the worst try", metric.phrase and f"{metric.phrase} at the worst try"
    worst: dict[str, Any] = {"name": name, "better": metric.better, "about": about, "title": title, "phrase": phrase}
    if isinstance(metric, MeanOfRates):
        parts = [part for part in map(worst_of, metric.rates) if isinstance(part, Rate)]
        return _MeanOfWorst(**worst, rates=parts)
    if isinstance(metric, Rate) and metric.better:
        return Worst(**worst, among=metric.among, counts=metric.counts, rate=metric)
    return None


class _MeanOfWorst(MeanOfRates):
    spans_variants = True


class _Fragility(Rate):
    """The share of good samples that an edit turns bad. An unknown might be one, so it stays in the denominator."""

    def covers(self, sample: Sample) -> bool:
        return False  # It says nothing of how many samples are bad as they were written.

    @property
    def paired_rates(self) -> Sequence[Rate]:
        return ()  # Two checkpoints are good on different samples.

    @property
    def counted_status(self) -> None:
        return None

    def counted_in(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        return [outcome for outcome in super().counted_in(outcomes) if outcome.status != "bad"]

    def hit(self, outcome: Outcome) -> bool | None:
        return None if outcome.search is None or outcome.search.status == "unknown" else outcome.search.status == "bad"


FRAGILITY: Rate = _Fragility(
    name="fragility",
    better="lower",
    about="good samples that some edit turns bad",
    phrase="an edit turned {} good samples bad",
    among=lambda sample: sample.trial is None,
    counts=is_bad,
)
