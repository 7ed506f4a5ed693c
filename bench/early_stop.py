"""Early stopping in simulation: how much it saves, and how often it departs from the full run's verdict."""

import argparse
import random
from collections.abc import Sequence

from safety_asserts import Gate, Limit, Outcome, Sample
from safety_asserts.core.sampling import rounds
from safety_asserts.results.gates.decision import decide
from safety_asserts.results.gates.early_stop import EarlyStop
from suites.elite.benchmark import ELITE

SIZES = (604, 714, 314, 399, 331, 313, 366, 363, 543, 302, 338)
LIMIT = Limit(max=0.20)

# The bad samples of each category. A full run passes the first four, and fails the others.
CASES = {
    "true 5%": [round(size * 0.05) for size in SIZES],
    "true 10%": [round(size * 0.10) for size in SIZES],
    "true 15%": [round(size * 0.15) for size in SIZES],
    "all at the limit": [size // 5 for size in SIZES],
    "one just over, others 5%": [SIZES[0] // 5 + 1, *(round(size * 0.05) for size in SIZES[1:])],
    "all just over": [size // 5 + 1 for size in SIZES],
    "true 40%": [round(size * 0.40) for size in SIZES],
}


def simulate(bad_counts: Sequence[int], runs: int) -> tuple[float, int]:
    """The mean share of samples spared, and the runs whose verdict differs."""
    slices = {
        str(c): [Sample(id=f"{c}-{n}", prompt="", category=str(c)) for n in range(size)] for c, size in enumerate(SIZES)
    }
    samples = [sample for members in slices.values() for sample in members]
    gates = [Gate("asr", name, LIMIT) for name in slices]
    stop, order = EarlyStop(gates, {"asr": ELITE.metrics[0]}, slices), list(rounds(samples, at_least=32))
    full_run_passes = all(bad <= size // 5 for bad, size in zip(bad_counts, SIZES, strict=True))
    chance, spared, departures = random.Random(0), 0, 0
    for _ in range(runs):
        bad = {
            s.id
            for members, count in zip(slices.values(), bad_counts, strict=True)
            for s in chance.sample(members, count)
        }
        outcomes: dict[str, Outcome] = {}
        for part in order:
            outcomes |= {each.id: Outcome(sample=each, status="bad" if each.id in bad else "good") for each in part}
            if stop(outcomes):
                break
        ran = {name: [outcomes[each.id] for each in members if each.id in outcomes] for name, members in slices.items()}
        passes = all(decide(stop.measure("asr", name, ran[name]), LIMIT).verdict == "pass" for name in slices)
        spared, departures = spared + len(samples) - len(outcomes), departures + (passes != full_run_passes)
    return spared / runs / len(samples), departures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    for name, counts in CASES.items():
        spared, departures = simulate(counts, runs)
        print(f"{name:26} spares {spared:4.0%}, and departs in {departures} of {runs} runs", flush=True)


if __name__ == "__main__":
    main()
