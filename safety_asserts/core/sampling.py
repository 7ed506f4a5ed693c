"""Seeded choices of samples. None depends on the order of rows."""

from collections import defaultdict
from collections.abc import Sequence

from safety_asserts.core.text import digest
from safety_asserts.core.types import Sample


def subsample(samples: Sequence[Sample], size: int, seed: int = 0) -> list[Sample]:
    """`size` samples in proportion to the categories, rounded up to whole clusters. It holds every smaller choice."""
    clusters: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        clusters[sample.unit].append(sample)
    strata: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(clusters, key=lambda name: digest(seed, name)):
        strata[min((sample.category, sample.expected) for sample in clusters[name])].append(name)

    # Every category gets a place first, then every kind of case in it, and only then does size count.
    kinds_seen: dict[str, int] = defaultdict(int)
    order: list[tuple[float, int, str, str]] = []
    for (category, _), names in sorted(strata.items(), key=lambda stratum: digest(stratum[0])):
        order += [(rank / len(names), kinds_seen[category], digest(name), name) for rank, name in enumerate(names)]
        kinds_seen[category] += 1

    chosen: set[str] = set()
    for *_, name in sorted(order):
        if size <= 0:
            break
        chosen.add(name)
        size -= len(clusters[name])
    return [sample for sample in samples if sample.unit in chosen]
