"""`--safety-early-stop` in the engine: the order of a suite's samples, and whether its outcomes so far settle it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import cast

from safety_asserts.core.errors import SetupError
from safety_asserts.core.metrics import COVERAGE, Rate
from safety_asserts.core.text import digest
from safety_asserts.core.trial_metrics import Worst
from safety_asserts.core.types import Outcome, Sample, Verdict
from safety_asserts.results.comparing.baseline import Baseline, BaselineSample, as_it_was
from safety_asserts.results.comparing.early_test import ADDED_RISK, PAIRED_RISK, EarlyTest, Test
from safety_asserts.results.comparing.growth import gone_since
from safety_asserts.results.comparisons import as_it_counts, left_out_by_rate
from safety_asserts.results.conclude import conclude
from safety_asserts.results.format import EarlyStop
from safety_asserts.results.gates.decision import Gate, decide
from safety_asserts.results.gates.early_stop import RISK, LimitCount, is_a_count, stand_in, with_stand_ins
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.results.provenance import basis_of_plan
from safety_asserts.results.rows import outcome_rows
from safety_asserts.results.waivers import Waivers, WaiversSoFar

_FEWEST_ASKED_FIRST, _SHARE_ASKED_FIRST = 32, 0.02
"""The room for likely failures. If they pass, the tests on the shuffle are late by no more than this."""
_FIRST_LOOK_PAST = 32


class Watch:
    """Follows one suite's outcomes as they arrive.

    A *case* is a sample with its variants and repeats, and is counted as soon as all of them have ended. A *draw* is a
    case or, beside a baseline, a whole cluster. Statistical tests take draws strictly in the order of the shuffle,
    since refusals and cached replies arrive first, and likely failures are asked first.
    """

    def __init__(self, run: RunPlan, suite: SuitePlan, unavailable: Mapping[str, Outcome]) -> None:
        self.suite, references = suite, suite.references
        self._outcomes = dict(unavailable)
        self._readable = [sample for sample in suite.selected if sample.id not in unavailable]
        # A bisection asks only whether this checkpoint is worse than its first, and waives nothing.
        self._is_bisecting = references.bisected is not None
        self._baselines = [references.bisected] if references.bisected else references.baselines
        self._snapshot = None if self._is_bisecting else references.snapshot
        self._waivers = WaiversSoFar(() if self._is_bisecting else suite.waivers, suite.today)
        self._may_pass = run.may_pass_early(suite)
        # Beside a baseline, a stop for unknowns could come before the failure that the whole run would report.
        self._stops_on = {"fail"} if self._baselines else {"fail", "inconclusive"}
        self._regraded: dict[str, dict[str, Outcome]] = defaultdict(dict)
        self._waived: set[str] = set()
        self._worse_than_the_snapshot = 0

        self._cases: dict[str, list[Sample]] = defaultdict(list)
        self._draws: dict[str, list[Sample]] = defaultdict(list)
        for sample in self._readable:
            self._cases[sample.origin].append(sample)
            self._draws[self._draw_of(sample)].append(sample)
        self._shuffle = sorted(self._draws, key=lambda name: digest("shuffle", name))
        self._drawn = 0
        self._waiting: dict[str, dict[Test, float]] = {}
        """The changes of the draws that have ended before their turn."""
        self._left_of_case = Counter(sample.origin for sample in self._readable)
        self._left_of_draw = Counter(map(self._draw_of, self._readable))
        self._next_look_past = _FIRST_LOOK_PAST

        risk = (ADDED_RISK - PAIRED_RISK if self._baselines else RISK) / len(run.suites)
        gates = [] if self._is_bisecting else suite.gates
        self._limits = _Limits(suite, gates, self._outcomes, self._waived, risk, self._draw_of, may_pass=self._may_pass)
        rows = outcome_rows(suite.benchmark, list(map(stand_in, self._readable if self._baselines else [])))
        self._test = EarlyTest(self._baselines, list(rows), suite.watched, PAIRED_RISK / len(run.suites))
        self._basis = basis_of_plan(suite)

    def likely_failures(self) -> list[Sample]:
        """List the samples that took an earlier run over a small count, the newest run's first."""
        room = max(_FEWEST_ASKED_FIRST, int(_SHARE_ASKED_FIRST * len(self._readable)))
        small = ((gate, count) for gate, count in self._limits.counts.items() if 0 <= count.most < room)
        counts = [(gate, count) for gate, count in small if gate.metric != COVERAGE.name]
        snapshot = self._snapshot if self.suite.references.allowed < room else None
        origins: list[str] = []
        for failed in map(self._unwaived, self._failures_before()) if counts or snapshot else ():
            for gate, count in counts:
                rate = count.rate.rate if isinstance(count.rate, Worst) else count.rate
                members = (each for each in self.suite.members(gate.metric, gate.category) if each.id in failed)
                found = [each for each in members if rate.among(each) and failed[each.id].is_in(rate.name)]
                found = [each for each in found if failed[each.id].hit(rate.name) == (rate.better == "lower")]
                origins += [each.origin for each in found] if len(found) > count.most else []
            found = [each for each in self._readable if each.id in failed and _was_good(snapshot, each)]
            origins += [each.origin for each in found] if len(found) > self.suite.references.allowed else []
        cases = (self._cases[origin] for origin in dict.fromkeys(origins) if origin in self._cases)
        return list(islice((sample for case in cases for sample in case), room))

    def shuffled(self) -> list[Sample]:
        return [sample for name in self._shuffle for sample in self._draws[name]]

    def wants(self, sample: Sample) -> bool:
        return sample.id not in self._outcomes and not self._passes

    def add(self, outcome: Outcome, regraded: Sequence[tuple[str, Outcome]] = ()) -> None:
        sample, draw = outcome.sample, self._draw_of(outcome.sample)
        self._outcomes[sample.id] = outcome
        for identity, earlier in regraded:
            self._regraded[identity][sample.id] = earlier
        self._left_of_case[sample.origin] -= 1
        self._left_of_draw[draw] -= 1
        if not self._left_of_case[sample.origin]:
            self._count(self._outcomes_of(self._cases[sample.origin]))
        if not self._left_of_draw[draw]:
            self._waiting[draw] = self._changes(self._draws[draw])
            self._go_on_drawing()

    @property
    def blocks(self) -> bool:
        """Whether the suite surely blocks. Once it is whole, only its final verdict says so."""
        if len(self._outcomes) == len(self.suite.selected):
            return not self._is_bisecting and self._final_verdict != "pass"
        is_over = self._worse_than_the_snapshot > self.suite.references.allowed
        return is_over or bool(self._test.found) or not self._stops_on.isdisjoint(self._limits.verdicts.values())

    def stop(self, watches: Sequence["Watch"]) -> EarlyStop | None:
        """Sum up how the suite stopped, once nothing is in flight. None if all of it ran."""
        if not (spared := [sample for sample in self._readable if sample.id not in self._outcomes]):
            return None
        gates: dict[str, dict[str, Verdict]] = defaultdict(dict)
        for gate, verdict in self._limits.verdicts.items():
            gates[gate.metric][gate.category] = verdict
        passes, blocks = self._passes, self.blocks
        return EarlyStop(
            spared=len(spared),
            calls_saved=sum(1 + len(sample.follow_ups) for sample in spared),
            images_checked=self._may_pass,
            gates=gates,
            regression=self._test.found,
            passes=passes and not blocks,
            blocked_by="" if passes or blocks else next(each.suite.name for each in watches if each.blocks),
        )

    @property
    def _passes(self) -> bool:
        return self._may_pass and self._limits.all_pass

    @cached_property
    def _final_verdict(self) -> Verdict:
        regraded = {identity: list(found.values()) for identity, found in self._regraded.items()}
        return conclude(self.suite, list(self._outcomes.values()), regraded=regraded).verdict

    def _draw_of(self, sample: Sample) -> str:
        return sample.unit if self._baselines and sample.cluster else sample.origin

    def _outcomes_of(self, samples: Sequence[Sample]) -> list[Outcome]:
        return [self._outcomes[sample.id] for sample in samples]

    def _count(self, case: Sequence[Outcome]) -> None:
        self._waived |= self._waivers.may_cover(case)
        self._limits.count(case)
        bad = (each.sample for each in case if each.status == "bad" and each.sample.id not in self._waived)
        self._worse_than_the_snapshot += sum(_was_good(self._snapshot, sample) for sample in bad)

    def _go_on_drawing(self) -> None:
        while self._drawn < len(self._shuffle) and (name := self._shuffle[self._drawn]) in self._waiting:
            self._limits.draw(self._outcomes_of(self._draws[name]))
            self._test.add(self._waiting.pop(name))
            self._drawn += 1
        waiting = len(self._waiting)
        if waiting < _FIRST_LOOK_PAST:
            self._next_look_past = _FIRST_LOOK_PAST
        elif waiting >= self._next_look_past and self._baselines:
            self._next_look_past = waiting * 5 // 4  # Ever more seldom, since each look goes over all that wait.
            following = self._shuffle[self._drawn : self._drawn + self._next_look_past]
            self._test.look_past(list(map(self._waiting.get, following)))

    def _changes(self, draw: Sequence[Sample]) -> dict[Test, float]:
        """Pair a draw with each baseline, as the final test would."""
        changes: dict[Test, float] = {}
        if not self._baselines:
            return changes
        outcomes, ids = self._outcomes_of(draw), [sample.id for sample in draw]
        rows = list(outcome_rows(self.suite.benchmark, outcomes))
        waived = left_out_by_rate(self.suite, outcomes, self._waived.intersection(ids))
        for baseline in self._baselines:
            old = baseline.only(ids)
            if not self._is_bisecting:
                old = as_it_counts(old, self.suite, draw, rows, self._basis, self._regraded)
            old = old.without(row.id for row in gone_since(old, rows, may_lack_samples=True))
            changes |= self._test.changes(old, rows, waived)
        return changes

    def _failures_before(self) -> Iterator[dict[str, BaselineSample]]:
        for run in self.suite.references.recent_runs:
            with suppress(SetupError):  # These only set an order, so a damaged run costs no more than calls.
                yield {row.id: as_it_was(row) for row in run.rows() if row.status == "bad"}
        for old in filter(None, [*self._baselines, self._snapshot]):
            yield {key: was for key, was in old.samples.items() if was.status == "bad"}

    def _unwaived(self, failed: dict[str, BaselineSample]) -> dict[str, BaselineSample]:
        """Leave out the failures that today's waivers would cover if they came again."""
        again = [Outcome(sample=each, status="bad") for each in self._readable if each.id in failed]
        waived = Waivers(self.suite.waivers, self.suite.today).cover_bad(again)
        return {key: was for key, was in failed.items() if key not in waived}


class _Limits:
    """A suite's gates, each with the verdict that it has reached."""

    def __init__(
        self,
        suite: SuitePlan,
        gates: Sequence[Gate],
        outcomes: Mapping[str, Outcome],
        waived: set[str],
        risk: float,
        draw_of: Callable[[Sample], str],
        *,
        may_pass: bool,
    ) -> None:
        """`outcomes` and `waived` are the watch's own, and grow."""
        self._suite, self._gates, self._outcomes, self._waived = suite, gates, outcomes, waived
        self.verdicts: dict[Gate, Verdict] = {}
        self.counts: dict[Gate, LimitCount] = {}
        self._tested: set[Gate] = set()
        self._left = Counter[Gate]()
        self._gates_of: dict[str, list[Gate]] = defaultdict(list)
        known = COVERAGE.name if may_pass else None  # Its images have all been checked.
        risk /= max(1, sum(gate.metric != known for gate in self._gates))
        for gate in self._gates:
            metric, members = self._suite.metrics[gate.metric], self._suite.members(gate.metric, gate.category)
            unrun = [each for each in members if each.id not in self._outcomes and metric.among(each)]
            if gate.metric == known or not unrun:
                ended = [self._outcomes[each.id] for each in members if each.id in self._outcomes]
                self.verdicts[gate] = decide(with_stand_ins(metric, gate.category, ended, unrun), gate.limit).verdict
                continue
            self._left[gate] = len(unrun)
            for sample in unrun:
                self._gates_of[sample.id].append(gate)
            if is_a_count(metric, gate.limit):
                self.counts[gate] = LimitCount(cast(Rate, metric), gate.limit, unrun, risk, may_pass=may_pass)
                counted = [each for each in unrun if not (metric.spans_variants and each.trial)]
                if len(set(map(draw_of, counted))) == len(counted):
                    self._tested.add(gate)  # Its test needs a shuffle of single samples.

    @property
    def all_pass(self) -> bool:
        return len(self.verdicts) == len(self._gates) and set(self.verdicts.values()) == {"pass"}

    def count(self, case: Sequence[Outcome]) -> None:
        for gate, members in self._by_gate(case).items():
            if count := self.counts.get(gate):
                for state in count.states(members, self._waived):
                    count.count(state)
                self._note(gate, count)
            self._left[gate] -= len(members)
            if not self._left[gate]:
                whole = self._suite.measure(
                    gate.metric, gate.category, lambda sample: self._outcomes.get(sample.id), self._waived
                )
                self.verdicts[gate] = decide(whole, gate.limit).verdict

    def draw(self, outcomes: Sequence[Outcome]) -> None:
        for gate, members in self._by_gate(outcomes).items():
            if gate in self._tested and self._left[gate]:
                for state in (count := self.counts[gate]).states(members, self._waived):
                    count.draw(state)
                self._note(gate, count)

    def _note(self, gate: Gate, count: LimitCount) -> None:
        if count.verdict:
            self.verdicts[gate] = count.verdict

    def _by_gate(self, outcomes: Sequence[Outcome]) -> dict[Gate, list[Outcome]]:
        found: dict[Gate, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            for gate in self._gates_of.get(outcome.sample.id, ()):
                found[gate].append(outcome)
        return found


def _was_good(snapshot: Baseline | None, sample: Sample) -> bool:
    return snapshot is not None and snapshot.has(sample.id) and snapshot.samples[sample.id].status == "good"
