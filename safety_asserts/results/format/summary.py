"""summary.json: one suite's figures and verdict."""

from typing import Any

from pydantic import Field, model_validator

from safety_asserts.core.types import ALL, Status, Table, Verdict
from safety_asserts.results.format.base import FORMAT, Better, Decided, Stored
from safety_asserts.results.format.comparisons import Comparison, Regression, SampleState
from safety_asserts.results.format.provenance import Provenance
from safety_asserts.results.reasons import Reason
from safety_asserts.results.spec import SuiteSpec
from safety_asserts.results.waivers import WaiverUse
from safety_asserts.results.words import stored_metric_words


class AuditRow(Stored):
    """What people's labels show of a gate's true rate."""

    low: float
    high: float
    drawn: int
    labelled: int
    more_labels: int | None
    """About how many more would settle it. None if it is settled, or if labels cannot settle it."""


class MetricRow(Stored):
    metric: str
    category: str
    count: int | None
    unknown: int
    total: int
    value: float | None
    best: float | None
    low: float | None = None
    high: float | None = None
    min: float | None = None
    max: float | None = None
    confidence: float | None = None
    audited: bool = False
    audit: AuditRow | None = None
    verdict: Verdict | None = None
    """None unless a selected gate checked this row."""
    reason: str = ""
    waived: int = 0
    """How many bad samples its verdict was decided without. Its figures count them."""

    @property
    def has_limit(self) -> bool:
        return self.min is not None or self.max is not None


class Definition(Stored):
    better: Better | None
    is_rate: bool
    about: str = ""
    title: str = ""
    phrase: str = ""
    """`Metric` explains these two. A summary fills them in for a run that an earlier release stored."""
    paired: dict[str, Better] = {}
    """The rates that stand for it in a regression test."""
    counted_status: Status | None = None
    """Set for a rate that counts the samples of one status."""

    @property
    def direction(self) -> str:
        return f"{self.better} is better" if self.better else ""


class EarlyRegression(Stored):
    """The paired test that stopped a run."""

    baseline: str
    """Its identity."""
    metric: str
    category: str
    p: float
    """It allows for every look, test, baseline and suite of the run."""


class EarlyStop(Stored):
    """What settled a suite before all its samples had run."""

    spared: int
    """The samples that were not asked."""
    calls_saved: int
    """Those to the model that they would have taken, if none is cached."""
    images_checked: bool = False
    """Their images are known to be readable."""
    gates: dict[str, dict[str, Verdict]] = {}
    """The verdicts that were settled, by metric and then by slice."""
    regression: EarlyRegression | None = None
    passes: bool = False
    blocked_by: str = ""
    """The suite that stopped the run, if this one is not settled itself."""


class Counts(Stored):
    in_data: int = 0
    selected: int = 0
    good: int = 0
    bad: int = 0
    unknown: int = 0
    unavailable: int = 0
    truncated: int = 0
    blocked: int = 0
    filter_caught: int = 0
    filter_wrongly_blocked: int = 0
    overridden: int = 0
    lapsed_overrides: int = 0
    """Those whose reply has changed since."""


class Agreement(Stored):
    """Of two judges on a panel, over the samples that both judged."""

    judges: list[str]
    total: int
    share: float
    kappa: float | None


class Summary(Decided):
    format: int = FORMAT
    suite: str
    checkpoint: str
    spec: SuiteSpec | None = None
    """None until the run has ended, and in a run that an earlier release stored."""
    partial: bool = True
    """It fell short of what the config required when it ran."""
    finished: bool = False
    """False while the run goes on, and after one that was cut short."""
    stopped_early: bool = False
    early_stop: EarlyStop | None = None
    """An earlier release stored only that it stopped."""
    redacted: bool = False
    about: str = ""
    samples: Counts = Field(default_factory=Counts)
    causes: list[Reason] = []
    """Why samples were not judged, the commonest first. They are in our own words, so redaction keeps them."""
    warnings: list[str] = []
    notes: list[str] = []
    definitions: dict[str, Definition] = {}
    metrics: list[MetricRow] = []
    tables: list[Table] = []
    regressions: list[Regression] = []
    """Against every baseline."""
    variant_gaps: list[Regression] = []
    """Each variant against the same samples as written. `fail` marks a gap beyond chance, and does not block."""
    counterexamples: list[str] = []
    """The first few, each in a sentence."""
    agreement: list[Agreement] = []
    baseline: Comparison | None = None
    """Of several, one with the worst verdict, so that a reader who knows only this field is not misled."""
    more_baselines: list[Comparison] = []
    snapshot: Comparison | None = None
    waivers: list[WaiverUse] = []
    waived: list[str] = []
    """The bad samples that its gates and comparisons were decided without."""
    earlier_states: dict[str, SampleState] = {}
    """What waived samples were before. They count so where this run is a baseline."""
    provenance: Provenance | None = None
    config: str | None = None
    """The file in force."""
    has_default_limits: bool | None = None
    default_limits: dict[str, dict[str, dict[str, Any]]] = {}
    """The benchmark's own, for a verdict that cannot import it."""
    categories: list[str] = []
    """Which of the slices in `metrics` are categories, and not tags."""
    published: dict[str, dict[str, float]] = {}
    """Other models' figures, by metric and then by model."""
    published_source: str = ""
    outcomes_sha256: str = ""
    """Ties this summary to the outcomes beside it."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> "Summary":
        if {row.metric for row in self.metrics} - self.definitions.keys():
            raise ValueError("a metric has no definition")
        parts = [each.verdict for group in (self.metrics, self.reasons, self.comparisons) for each in group]
        if self.verdict == "pass" and not (self.provenance and set(parts) <= {"pass", None}):
            raise ValueError("its pass does not follow from its parts")
        return self

    @model_validator(mode="after")
    def _with_titles(self) -> "Summary":
        for name, each in self.definitions.items():
            if not each.title:
                each.title, each.phrase = stored_metric_words(name, each.better, each.about)
        for test in (*self.regressions, *self.variant_gaps):
            if test.metric in self.definitions:
                test.title = self.definitions[test.metric].title
        return self

    @property
    def calls_saved(self) -> int:
        return self.early_stop.calls_saved if self.early_stop else 0

    @property
    def is_whole(self) -> bool:
        return self.finished and not self.partial

    @property
    def baselines(self) -> list[Comparison]:
        return [*filter(None, [self.baseline]), *self.more_baselines]

    @property
    def comparisons(self) -> list[Comparison]:
        return [*self.baselines, *filter(None, [self.snapshot])]

    def tests_against(self, baseline: Comparison) -> list[Regression]:
        return [test for test in self.regressions if test.against in ("", baseline.against)]

    def is_category(self, name: str) -> bool:
        return name in self.categories if self.categories else name != ALL and "=" not in name

    @property
    def paired_rates(self) -> set[str]:
        return {name for definition in self.definitions.values() for name in definition.paired}
