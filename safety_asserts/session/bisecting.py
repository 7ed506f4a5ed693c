"""Finding the first of some ordered checkpoints that is worse than the first one, by halving."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from safety_asserts.core.errors import SetupError
from safety_asserts.core.types import Verdict, worst_verdict
from safety_asserts.results.comparing.baseline import baseline_of_run
from safety_asserts.results.comparing.diff import SuiteDiff, diff
from safety_asserts.results.reasons import in_words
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

    @property
    def stopped_early(self) -> bool:
        return any(run.summary.stopped_early for run in self.runs.values())


@dataclass
class Bisection:
    margin: float | None
    """The config's, so that a checkpoint is worse here exactly when `diff` says so."""
    probes: list[Probe] = field(default_factory=list)
    """In the order in which they last ran."""

    @property
    def good(self) -> Probe | None:
        """The latest that is known to be no worse."""
        return max(self._with("pass"), key=lambda probe: probe.position, default=None)

    @property
    def bad(self) -> Probe | None:
        """The earliest that is known to be worse. It is the first bad one only if the verdict is `fail`."""
        return min(self._with("fail"), key=lambda probe: probe.position, default=None)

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

    def _with(self, verdict: Verdict) -> list[Probe]:
        return [probe for probe in self.probes if probe.verdict == verdict]


def bisect_checkpoints(
    count: int,
    margin: float | None,
    run: Callable[[int, Runs, Probe | None], Runs],
    on_probe: Callable[[Probe], None],
    *,
    confirm: bool,
) -> Bisection:
    """Runs the first, then the last, and then halves what lies between.

    `run` gets a position, the first checkpoint's runs once there are any, and the probe that it is to finish, if any.
    With `confirm`, a first bad one that stopped early is finished, so that the answer rests on whole runs.
    """
    found = Bisection(margin)
    for position, stopped in _probes_to_run(count, found, confirm):
        first = found.probes[0].runs if found.probes else {}
        runs = run(position, first, stopped)
        probe = Probe(position, runs, *_against(first or runs, runs, margin))
        found.probes = [*(each for each in found.probes if each is not stopped), probe]
        on_probe(probe)
        if probe.verdict == "inconclusive":
            break
    return found


def _probes_to_run(count: int, found: Bisection, confirm: bool) -> Iterator[tuple[int, Probe | None]]:
    yield from ((0, None), (count - 1, None))
    while (good := found.good) and (bad := found.bad):
        if bad.position - good.position > 1:
            yield (good.position + bad.position) // 2, None
        elif confirm and bad.stopped_early:
            yield bad.position, bad
        else:
            return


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
        comparisons = [each.comparison for each in _diffs(first, runs, margin)]
    except SetupError as error:  # The data has changed meanwhile.
        return "inconclusive", f"{error.cause} {error.remedy}"
    verdict = worst_verdict(each.verdict for each in comparisons)
    return verdict, in_words(reason for each in comparisons if each.verdict == verdict for reason in each.reasons)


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
