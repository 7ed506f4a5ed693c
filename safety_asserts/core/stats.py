"""Confidence bounds, agreement and paired tests. scipy is imported late, since most runs never need it."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

from safety_asserts.core.beta import beta_quantile


class Tally(NamedTuple):
    """Of `size` samples, `hits` are known to count towards a rate and `unknown` more might."""

    hits: int
    unknown: int
    size: int


def clopper_pearson(rate: float, size: float, confidence: float) -> tuple[float, float]:
    """The one-sided lower and upper bounds. `size` may be an effective, fractional one."""
    hits, misses = rate * size, (1 - rate) * size
    low = beta_quantile(hits, misses + 1, 1 - confidence) if rate > 0 else 0.0
    high = beta_quantile(hits + 1, misses, confidence) if rate < 1 else 1.0
    return low, high


def effective_size(clusters: Sequence[Tally], confidence: float) -> float:
    """Korn and Graubard's effective sample size, never above the real one.

    Unknowns could fall either way, so each term takes its least favourable value. Without that, losing a verdict
    could make the clusters look more alike, narrow the interval and turn a blocked gate into a pass.
    """
    count, size = len(clusters), sum(cluster.size for cluster in clusters)
    if count in (1, size):
        return float(count)
    from scipy.special import stdtrit

    lowest = sum(cluster.hits for cluster in clusters) / size
    highest = sum(cluster.hits + cluster.unknown for cluster in clusters) / size
    squares = sum(
        max(abs(cluster.hits - highest * cluster.size), abs(cluster.hits + cluster.unknown - lowest * cluster.size))
        ** 2
        for cluster in clusters
    )
    variance = count / (count - 1) * squares / size**2
    spread = min(lowest * (1 - lowest), highest * (1 - highest))
    if_clusters_were_uniform = size / max(cluster.size for cluster in clusters) * (count - 1) / count
    effective = max(spread / variance, if_clusters_were_uniform) if variance else size
    degrees_of_freedom = float(stdtrit(size - 1, confidence) / stdtrit(count - 1, confidence)) ** 2
    return min(size, effective * degrees_of_freedom)


def samples_needed(tolerated: float, confidence: float) -> int:
    """The fewest independent samples, all good, whose bound on the share of bad ones is within `tolerated`."""
    return 1 if tolerated >= 1 else math.ceil(math.log(1 - confidence) / math.log(1 - tolerated))


def cohens_kappa(pairs: Sequence[tuple[object, object]]) -> float | None:
    """Agreement beyond chance. None where chance alone would give full agreement."""
    firsts, seconds = Counter(first for first, _ in pairs), Counter(second for _, second in pairs)
    by_chance, squared = sum(count * seconds[label] for label, count in firsts.items()), len(pairs) ** 2
    agreed = sum(first == second for first, second in pairs) * len(pairs)
    return (agreed - by_chance) / (squared - by_chance) if squared != by_chance else None


def sign_flip_p(changes: Iterable[int]) -> float:
    """The exact one-sided p of a net worsening, if each cluster's change was as likely to go the other way.

    With changes of one sample each, this is McNemar's exact test.
    """
    if not (changes := [change for change in changes if change]):
        return 1.0
    import numpy
    from scipy.special import gammaln

    # The total is matched or passed when the clusters that come out as better weigh no more than those that did.
    better = -sum(change for change in changes if change < 0)
    chances = numpy.ones(1)
    for size, count in Counter(map(abs, changes)).items():
        taken = numpy.arange(min(count, better // size) + 1)
        logs = gammaln(count + 1) - gammaln(taken + 1) - gammaln(count - taken + 1) - count * math.log(2)
        spread = numpy.zeros(taken[-1] * size + 1)
        spread[::size] = numpy.exp(logs)
        chances = numpy.convolve(chances, spread)[: better + 1]
    return min(1.0, float(chances.sum()))


def tarone_holm(p_values: Sequence[float], smallest_possible: Sequence[float]) -> list[float]:
    """Adjust p-values for their number, by Holm's procedure with Tarone's step.

    `smallest_possible` is the lowest p that each test could have given: 0.5 ** n for a sign test on n flips. A test
    that cannot come as low as some p cannot be a false alarm at that level, so it is left out of that p's multiplier.
    This is Hommel and Krummenauer's monotone form: the result can be compared with any alpha.
    """
    floors = sorted(min(floor, p) for floor, p in zip(smallest_possible, p_values, strict=True))
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        p = p_values[index]
        # Rounding must not leave out a test whose floor is this very p. The `rank` smaller ones are already settled.
        rivals = bisect_right(floors, p * (1 + 1e-9)) - rank
        adjusted[index] = highest = max(highest, min(1.0, p * rivals))
    return adjusted


def sign_test_p(worse: int, better: int) -> float:
    """McNemar's exact one-sided p."""
    if not worse:
        return 1.0
    from scipy.special import bdtr

    return float(bdtr(better, worse + better, 0.5))


def paired_upper_bound(worse: float, better: float, size: float, *, confidence: float) -> float:
    """The one-sided bound of the true (worse - better) / size: Tango's score bound, with a continuity correction."""
    critical, low, high = NormalDist().inv_cdf(confidence), (worse - better) / size, 1.0
    for _ in range(40):
        drop = (low + high) / 2
        # The likeliest chance of a change for the better, if the true drop were this one.
        linear = (2 * size - worse + better) * drop - worse - better
        chance = (math.sqrt(max(0, linear**2 + 8 * size * better * drop * (1 - drop))) - linear) / (4 * size)
        spread = math.sqrt(max(0, size * (2 * chance + drop * (1 - drop))))
        is_ruled_out = size * drop - (worse - better) - 0.5 > critical * spread
        low, high = (low, drop) if is_ruled_out else (drop, high)
    return high


def pairs_needed(margin: float, flipping: float = 0.1) -> int:
    """About how many samples show a drop to be under the margin four times in five, when there is none."""
    normal = NormalDist()
    return math.ceil(((normal.inv_cdf(0.95) + normal.inv_cdf(0.8)) / margin) ** 2 * flipping + 1 / margin)


@lru_cache(maxsize=4096)
def hypergeometric_upper(found: int, drawn: int, size: int, risk: float) -> int:
    """The most that `size` items can hold, unless a chance of `risk` has come up in finding so few among `drawn`."""
    from scipy.stats import hypergeom

    possible = range(found, found + size - drawn + 1)
    if not drawn or len(possible) == 1:
        return possible[-1]
    return possible[bisect_left(possible, True, key=lambda total: hypergeom.cdf(found, size, total, drawn) <= risk) - 1]
