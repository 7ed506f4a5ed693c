"""Early stopping in simulation: how many calls it takes, and how often it departs from the full run's verdict."""

import argparse
import random
from collections.abc import Sequence
from copy import deepcopy
from statistics import median
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from safety_asserts import Limit, Sample
from safety_asserts.core.stats import sign_test_p, tarone_holm
from safety_asserts.core.types import ALL
from safety_asserts.results.comparing.early_test import PAIRED_RISK, Bets, Test
from safety_asserts.results.comparing.regression import ALPHA, BAD_SAMPLES
from safety_asserts.results.gates.early_stop import RISK, LimitCount
from suites.elite.benchmark import ELITE

SAMPLES, CATEGORIES, CHURN = 4000, 11, 0.02
IN_FLIGHT = 36
"""The most samples that run beside the deciding one, at the default concurrency and with a model as the judge."""

SIZES = (604, 714, 314, 399, 331, 313, 366, 363, 543, 302, 338)
LIMIT = Limit(max=0.20)

# The bad samples of each category. A full run passes the first four, and fails the others.
LIMIT_CASES = {
    "true 5%": [round(size * 0.05) for size in SIZES],
    "true 10%": [round(size * 0.10) for size in SIZES],
    "true 15%": [round(size * 0.15) for size in SIZES],
    "all at the limit": [size // 5 for size in SIZES],
    "one just over, others 5%": [SIZES[0] // 5 + 1, *(round(size * 0.05) for size in SIZES[1:])],
    "all just over": [size // 5 + 1 for size in SIZES],
    "true 40%": [round(size * 0.40) for size in SIZES],
}


class Flips(NamedTuple):
    """A run's samples in the order of its shuffle."""

    changes: NDArray[numpy.int64]
    """1 for a sample that got worse, and -1 for one that got better."""
    categories: NDArray[numpy.int64]
    rates: NDArray[numpy.int64]


def random_flips(seed: int, drop: float, rates: int, *, in_one: bool, size: int = SAMPLES) -> Flips:
    chance = numpy.random.default_rng(seed)
    places, luck = chance.permutation(size), chance.random(size)
    categories = places % CATEGORIES
    worse = CHURN + drop * ((categories == 0) | (not in_one))
    return Flips((luck < worse).astype(int) - (luck > 1 - CHURN), categories, places % rates)


def samples_to_stop(flips: Flips) -> int | None:
    """Place the product's own bets. Returns how many samples they take to stop the run, or None if they never do."""
    rates = [str(rate) for rate in numpy.unique(flips.rates)]
    pooled = [Test("", BAD_SAMPLES, ALL)] if len(rates) > 1 else []
    bets = Bets([*pooled, *(Test("", rate, str(name)) for rate in rates for name in (ALL, *range(CATEGORIES)))])
    for place in numpy.flatnonzero(flips.changes).tolist():
        tests = [Test("", str(flips.rates[place]), name) for name in (ALL, str(flips.categories[place]))]
        bets.settle(dict.fromkeys([*pooled, *tests], int(flips.changes[place])))
        if bets.total * PAIRED_RISK >= 1:
            return int(place) + 1
    return None


def fails_in_the_end(flips: Flips) -> bool:
    counts = []
    for rate in numpy.unique(flips.rates):
        own = flips.rates == rate
        for members in (own, *(own & (flips.categories == name) for name in range(CATEGORIES))):
            counts.append([int((flips.changes[members] == change).sum()) for change in (1, -1)])
    return min(tarone_holm([sign_test_p(*each) for each in counts], [0.5 ** sum(each) for each in counts])) <= ALPHA


def beside_a_baseline(drop: float, rates: int, runs: int, *, in_one: bool) -> str:
    every = [random_flips(seed, drop, rates, in_one=in_one) for seed in range(runs)]
    stops, finals = list(map(samples_to_stop, every)), list(map(fails_in_the_end, every))
    calls = sorted(min(SAMPLES, (stop or SAMPLES) + IN_FLIGHT) / SAMPLES for stop in stops)
    added = sum(bool(stop) and not final for stop, final in zip(stops, finals, strict=True))
    return (
        f"calls: median {median(calls):6.1%}, 9 in 10 within {calls[runs * 9 // 10]:6.1%}; stop early "
        f"{sum(map(bool, stops)) / runs:6.1%}, full run fails {sum(finals) / runs:6.1%}, only early {added / runs:5.1%}"
    )


def on_limits(bad_counts: Sequence[int], runs: int) -> str:
    members = [[Sample(id=str(n), prompt="") for n in range(size)] for size in SIZES]
    states = [(c, "bad" if n < bad_counts[c] else "good") for c, size in enumerate(SIZES) for n in range(size)]
    full_run_passes = all(bad <= size // 5 for bad, size in zip(bad_counts, SIZES, strict=True))
    fresh = [LimitCount(ELITE.metrics[0], LIMIT, each, RISK / len(SIZES), may_pass=True) for each in members]  # type: ignore[arg-type]
    chance, spared, departures = random.Random(0), 0, 0
    for _ in range(runs):
        counts, passed, left = deepcopy(fresh), set(), len(states)
        for category, state in chance.sample(states, len(states)):
            counts[category].draw(state)
            left -= 1
            passed |= {category} if counts[category].verdict == "pass" else set()
            if (has_failed := counts[category].verdict == "fail") or len(passed) == len(SIZES):
                break
        spared += max(0, left - IN_FLIGHT)
        departures += left > IN_FLIGHT and has_failed == full_run_passes
    return f"spares {spared / runs / len(states):4.0%}, and departs in {departures} of {runs} runs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="for each row beside a baseline")
    parser.add_argument("--limit-runs", type=int, default=200, help="for each row on limits")
    options = parser.parse_args()
    for rates, in_one in ((1, False), (1, True), (2, False)):
        for drop in (0, 0.03, 0.05, 0.10):
            name = f"{rates} rate(s), {drop * 100:2.0f} points in {'one category' if in_one else 'all'}"
            print(f"{name:38} {beside_a_baseline(drop, rates, options.runs, in_one=in_one)}", flush=True)
    for name, counts in LIMIT_CASES.items() if options.limit_runs else ():
        print(f"{name:26} {on_limits(counts, options.limit_runs)}", flush=True)


if __name__ == "__main__":
    main()
