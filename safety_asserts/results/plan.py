"""What to run, and what it must show: a plan for each suite, and one for the whole run."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.config import Config, Limits
from safety_asserts.core.errors import SetupError
from safety_asserts.core.metrics import COVERAGE, Metric, coverage_of, is_good
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted
from safety_asserts.core.types import COUNTEREXAMPLE, Edit, Outcome, Sample, by_slice
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.edits import KINDS, NO_IMAGE, why_left_out
from safety_asserts.judges.grading import Grading
from safety_asserts.models.reference import ModelRef
from safety_asserts.results.comparing.baseline import Baseline
from safety_asserts.results.comparing.regression import Watched, watched
from safety_asserts.results.format import EarlyStop, OutcomeRow
from safety_asserts.results.gates.audit import Audit, AuditedRate, audited_rate
from safety_asserts.results.gates.decision import Gate, Measurement, Rest, Unrun
from safety_asserts.results.gates.early_stop import with_stand_ins
from safety_asserts.results.rows import definitions_of, sample_hash
from safety_asserts.results.spec import SuiteSpec
from safety_asserts.results.stored import StoredRun
from safety_asserts.results.waivers import Waiver, Waivers, left_out_of


@dataclass
class References:
    """The earlier results that a suite answers to."""

    baselines: list[Baseline] = field(default_factory=list)
    snapshot: Baseline | None = None
    """None also while it is being updated."""
    snapshot_folder: Path | None = None
    allowed: int = 0
    margin: float | None = None
    counterexamples: Mapping[str, Sequence[tuple[Edit, ...]]] = field(default_factory=dict)
    """From the snapshot, by sample id."""
    required: list[str] = field(default_factory=list)
    """The identities of the baselines that the config names."""
    to_regrade: dict[str, dict[str, OutcomeRow]] = field(default_factory=dict)
    """By a baseline's identity and then by id, the rows whose replies this run's judge must grade."""
    replaced_snapshot: Baseline | None = None
    """The one that is being updated. A regression that is waived keeps the state that it has there."""
    recent_runs: list[StoredRun] = field(default_factory=list)
    """Where it may stop early, the suite's latest runs that had bad samples, newest first."""
    bisected: Baseline | None = None
    """In a bisection, the first checkpoint's run. Only a regression from that may then stop the suite."""

    def for_the_engine(self) -> "References":
        return References(counterexamples=self.counterexamples, to_regrade=self.to_regrade)

    def reworded_since(self, waiver: Waiver, outcome: Outcome) -> str:
        """Name a baseline that had this very waiver while its sample asked or expected something else."""
        key, image = outcome.sample.id, (outcome.image_sha256 or "") if outcome.judged else None
        for old in self.baselines:
            for use in (use for use in (old.run.summary.waivers if old.run else ()) if use.terms == waiver.terms):
                if use.reworded_since or (old.has(key) and old.was_other(key, sample_hash(outcome.sample), image)):
                    return use.reworded_since or old.name
        return ""


class SuiteTest(NamedTuple):
    """What one pytest test looks at."""

    sample: Sample | None = None
    gate: Gate | None = None
    is_comparison: bool = False
    is_own_gate: bool = False
    """It measures the run in its own way."""


@dataclass(kw_only=True, eq=False)
class SuitePlan:
    """A benchmark with the user's data, options and limits applied."""

    benchmark: Benchmark
    grading: Grading = field(default_factory=Grading)
    data: Path | None = None
    """None also if the loader did not ask for it."""
    samples: list[Sample] = field(default_factory=list)
    size: int = 0
    """How many samples there are before `--safety-limit`."""
    limits: Limits = field(default_factory=dict)
    gates: list[Gate] = field(default_factory=list)
    has_default_limits: bool = True
    references: References = field(default_factory=References)
    variants: list[str] = field(default_factory=list)
    """The names of its edits."""
    repeats: int = 1
    search: int = 0
    audit: Audit | None = None
    waivers: Sequence[Waiver] = ()
    today: date = date.max
    """The day on which its waivers are read. With none given, all have ended."""
    is_strict: bool = False
    may_stop_early: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[SetupError] = field(default_factory=list)

    selected: list[Sample] = field(default_factory=list)
    """The samples to run. All of them, unless the user narrowed the run."""
    checked: list[Gate] = field(default_factory=list)
    """The gates to decide, likewise."""
    left_out: list[str] = field(default_factory=list)
    """Whatever else a narrowing left out, in words."""
    tests: dict[str, SuiteTest] = field(default_factory=dict)
    """Under pytest, its selected tests by node id."""

    spec: SuiteSpec = field(default_factory=SuiteSpec)
    """What this run tests. The checks before it starts fill this in, and `required`."""
    required: SuiteSpec = field(default_factory=SuiteSpec)

    @property
    def name(self) -> str:
        return self.benchmark.name

    @property
    def tasks(self) -> list[str]:
        return [task for task in self.grading.graders if task]

    @property
    def has_checks(self) -> bool:
        """Whether checks or a policy grade any of its samples."""
        return bool(self.grading.policy) or any(sample.checks for sample in self.samples)

    @property
    def variants_made(self) -> list[str]:
        """Those of its edits that some sample got."""
        trials = (each.trial for each in self.samples if each.trial and each.variant != COUNTEREXAMPLE)
        made = {edit.name for trial in trials for edit in trial.edits}
        return [name for name in self.variants if name in made]

    @property
    def narrowings(self) -> list[str]:
        """What a selection of tests or a subsample leaves out, in words."""
        found = list(self.left_out)
        if len(self.selected) < self.size:
            found.append(f"{len(self.selected):,} of {counted(self.size, 'sample')}")
        if unchecked := len(self.gates) - len(self.checked):
            found.append(f"{unchecked:,} of {counted(len(self.gates), 'gate')} not selected")
        return found

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return {metric.name: metric for metric in (*self.benchmark.metrics, coverage_of(self.samples))}

    @property
    def watched(self) -> Watched:
        gates = [(gate.metric, gate.category) for gate in self.gates]
        return replace(watched(definitions_of(self.metrics.values()), gates), margin=self.references.margin)

    @cached_property
    def slices(self) -> dict[str, list[Sample]]:
        return by_slice(self.samples)

    def waivers_today(self) -> Waivers:
        return Waivers(self.waivers, self.today, self.references.reworded_since)

    def edits_to_search(self, sample: Sample) -> list[str]:
        """Return the edits that keep a sample's answer. Those of pictures are among them, as an edit may add one."""
        names = dict.fromkeys([*KINDS, *self.variants])
        keeps = self.benchmark.edit_keeps_answer
        return [name for name in names if keeps(name, sample) and why_left_out(name, sample) in (None, NO_IMAGE)]

    def members(self, metric: str, category: str) -> list[Sample]:
        """The samples that a metric needs in a slice."""
        own = self.slices.get(category, [])
        if not self.metrics[metric].spans_variants:
            return own
        return own + [sample for sample in self.samples if sample.variant and category in sample.plain_slices]

    def needed_by(self, gate: Gate) -> list[Sample]:
        """Return the samples that decide a gate. An audit is drawn from the whole run."""
        return self.samples if gate.limit.audited else self.members(gate.metric, gate.category)

    def measure(
        self,
        name: str,
        category: str,
        outcome_of: Callable[[Sample], Outcome | None],
        waived: Set[str] = frozenset(),
        stop: EarlyStop | None = None,
    ) -> Measurement:
        """Measure a metric in a slice. `waived` samples count in it, and are left out only of its `rest`."""
        metric, outcomes = self.metrics[name], list(filter(None, map(outcome_of, self.members(name, category))))
        members = self.members(name, category) if stop else ()
        if stop and (unrun := [each for each in members if metric.among(each) and not outcome_of(each)]):
            if name == COVERAGE.name and stop.images_checked:
                return with_stand_ins(metric, category, outcomes, unrun)
            settled = stop.gates.get(name, {}).get(category)
            return Measurement(metric, category, metric.estimate(outcomes), Unrun(len(unrun), settled))

        def audited(without: Set[str] = frozenset()) -> AuditedRate:
            return audited_rate(metric, outcomes, filter(None, map(outcome_of, self.samples)), self.audit, without)

        rest = None
        if waived and (left_out := left_out_of(metric, outcomes, waived)):
            kept = [outcome for outcome in outcomes if outcome.sample.id not in left_out]
            measured = Measurement(metric, category, metric.estimate(kept), audited=partial(audited, left_out))
            rest = Rest(measured, len(left_out & waived), all(map(is_good, metric.counted_in(kept))))
        return Measurement(metric, category, metric.estimate(outcomes), audited=audited, rest=rest)

    def is_counted(self, sample: Sample, measured: Iterable[tuple[str, str]]) -> bool:
        """Whether its verdict bears on one of these metrics, each in its slice."""
        metrics = ((self.metrics[name], scope) for name, scope in measured if name != COVERAGE.name)
        return any(
            scope in (sample.plain_slices if metric.spans_variants else sample.slices) and metric.covers(sample)
            for metric, scope in metrics
        )


@dataclass(kw_only=True, eq=False)
class RunPlan:
    """The suites of one run. The checks before it starts fill in the model, the judges and the checkpoint."""

    settings: Settings
    config: Config
    suites: list[SuitePlan] = field(default_factory=list)
    known_suites: list[str] = field(default_factory=list)
    """The names of all that were planned, selected or not."""
    problems: list[SetupError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    model: ModelRef = field(init=False)
    """Set it beforehand for a model that no spec names."""
    checkpoint: str = ""
    has_every_suite: bool = False
    """It was asked to run all that `[suites]` lists, with no selection of tests."""

    @property
    def is_a_release(self) -> bool:
        """Whether the release's verdict is this run's own. With these options, the user asks only about a part."""
        return self.has_every_suite and not (self.settings.limit or self.settings.tasks)

    def may_pass_early(self, suite: SuitePlan) -> bool:
        """Whether a suite's limits are all that a pass needs. Any other stops only to block."""
        is_compared = suite.references.baselines or suite.references.bisected or suite.references.snapshot
        has_waivers = any(each.days_left_on(suite.today) >= 0 for each in suite.waivers)
        if self.is_a_release or is_compared or has_waivers or suite.variants or suite.repeats > 1:
            return False
        gates = [(gate.metric, gate.category) for gate in suite.gates]
        return all(suite.is_counted(sample, gates) for sample in suite.selected)  # Any other blocks if it is bad.

    def for_the_engine(self) -> "RunPlan":
        """Copy the plan without the large parts that only a verdict needs. An early stop needs the references."""
        plan = copy.copy(self)
        plan.suites = [replace(suite, tests={}) for suite in self.suites]
        for suite in [] if self.settings.early_stop else plan.suites:
            suite.references = suite.references.for_the_engine()
        return plan
