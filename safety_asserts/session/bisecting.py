"""Finding the first of some ordered checkpoints that is worse than the first one, by halving."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from safety_asserts.core.errors import SetupError
from safety_asserts.core.types import Verdict, worst_verdict
from safety_asserts.results.comparing.baseline import baseline_of_run
from safety_asserts.results.comparing.diff import SuiteDiff, diff
from safety_asserts.results.stored import StoredRun

ASSUMPTION = "Bisection assumes one change: once a checkpoint is worse than the first, every later one is too."

Runs = Mapping[str, StoredRun]
"""One checkpoint's, by suite."""


@dataclass(frozen=True)
class Probe:
    """One checkpoint that was run. It fails if it is worse than the first, whatever its own gates say."""

    position: int
    runs: Runs
    verdict: Verdict
    reason: str

    @property
    def checkpoint(self) -> str:
        return next(iter(self.runs.values())).summary.checkpoint


@dataclass
class Bisection:
    margin: float | None
    """The config's, so that a checkpoint is worse here exactly when `diff` says so."""
    probes: list[Probe] = field(default_factory=list)
    """In the order in which they ran."""
    good: Probe | None = None
    """The latest that is known to be no worse."""
    bad: Probe | None = None
    """The earliest that is known to be worse. It is the first bad one only if the verdict is `fail`."""

    @property
    def verdict(self) -> Verdict:
        return "inconclusive" if self.is_stopped else "fail" if self.bad else "pass"

    @property
    def is_stopped(self) -> bool:
        return self.probes[-1].verdict == "inconclusive"

    @property
    def calls_saved(self) -> int:
        return sum(run.summary.calls_saved for probe in self.probes for run in probe.runs.values())

    def boundary(self) -> list[SuiteDiff]:
        if self.is_stopped or not (self.good and self.bad):
            return []
        return _diffs(self.good.runs, self.bad.runs, self.margin)


def bisect_checkpoints(
    count: int, margin: float | None, run: Callable[[int, Runs], Runs], on_probe: Callable[[Probe], None]
) -> Bisection:
    """Runs the first, then the last, and then halves what lies between.

    `run` gets a position, and the first checkpoint's runs once there are any.
    """
    found = Bisection(margin)
    for position in _positions(count, found):
        runs = run(position, found.probes[0].runs if found.probes else {})
        probe = Probe(position, runs, *_against(found.probes[0].runs if found.probes else runs, runs, margin))
        found.probes.append(probe)
        on_probe(probe)
        if probe.verdict == "inconclusive":
            break
        if probe.verdict == "pass":
            found.good = probe
        else:
            found.bad = probe
    return found


def _positions(count: int, found: Bisection) -> Iterator[int]:
    yield from (0, count - 1)
    while found.good and found.bad and found.bad.position - found.good.position > 1:
        yield (found.good.position + found.bad.position) // 2


def _unusable(runs: Runs) -> str:
    """Says why these runs cannot be compared, if one did not finish or judged nothing."""
    summaries = (run.summary for run in _settled(runs).values())
    return " ".join(each.reason for each in summaries if not (each.finished and each.samples.good + each.samples.bad))


def _against(first: Runs, runs: Runs, margin: float | None) -> tuple[Verdict, str]:
    if cause := _unusable(runs):
        return "inconclusive", cause
    if runs is first:
        return "pass", "The others are compared with it."
    try:
        comparisons = {each.new.summary.suite: each.comparison for each in _diffs(first, runs, margin)}
    except SetupError as error:  # The data has changed meanwhile.
        return "inconclusive", f"{error.cause} {error.remedy}"
    verdict = worst_verdict(each.verdict for each in comparisons.values())
    return verdict, " ".join(f"{name}: {each.reason}" for name, each in comparisons.items() if each.verdict == verdict)


def _diffs(old: Runs, new: Runs, margin: float | None) -> list[SuiteDiff]:
    return [diff(baseline_of_run(old[name]), run, margin) for name, run in _settled(new).items()]


def _settled(runs: Runs) -> Runs:
    """Leaves out the suites that stopped only because another was worse."""
    return {name: run for name, run in runs.items() if not ((stop := run.summary.early_stop) and stop.blocked_by)}


def in_step_order(specs: Sequence[str]) -> list[str]:
    """Puts checkpoint-20 before checkpoint-100 where a shell glob has sorted them as text. Any other order stays."""
    ordered: list[str] = []
    for _, alike in groupby(specs, key=lambda spec: re.sub(r"[0-9]+", "0", spec.rstrip("/"))):
        given = list(alike)
        # Whether step-10.csv comes before step-100.csv depends on the locale.
        as_text = [sorted(given, key=lambda spec: [number + end for number in _numbers(spec)]) for end in ("", "~")]
        ordered += sorted(given, key=lambda spec: list(map(int, _numbers(spec)))) if given in as_text else given
    return ordered


def _numbers(spec: str) -> list[str]:
    return re.findall(r"[0-9]+", spec)
