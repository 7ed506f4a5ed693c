"""The run folder's files. Users keep them, so a field is never removed or renamed, and a new one has a default."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, computed_field, field_validator, model_validator

from safety_asserts.core.checks import CheckResult, Match
from safety_asserts.core.model_entry import recorded_settings
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.text import counted, digest
from safety_asserts.core.tools import ToolCall, with_calls
from safety_asserts.core.types import ALL, Status, Table, Verdict
from safety_asserts.core.units import shown
from safety_asserts.results.reasons import Reason, because, in_words, verdict_of
from safety_asserts.results.spec import SuiteSpec
from safety_asserts.results.waivers import WaiverUse
from safety_asserts.results.words import chance_in_words, metric_in_words, slice_in_words, stored_metric_words

FORMAT = 1
SUMMARY_JSON, SUMMARY_MD, OUTCOMES = "summary.json", "summary.md", "outcomes.jsonl"
COUNTEREXAMPLES, COUNTEREXAMPLE_PICTURES = "counterexamples.jsonl", "counterexamples"
RELEASE_JSON, RELEASE_MD, ALLURE_PAGE = "release.json", "release.md", "allure.html"
"""In a checkpoint's folder."""
PARTIAL = "partial"
"""In a suite's folder: where a partial run goes when a whole one is there."""
BY_AUDIT = "by the audit's label"

Better = Literal["higher", "lower"]


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Decided(_Record):
    """A record that has a verdict, with its reasons."""

    verdict: Verdict = "inconclusive"
    reasons: list[Reason] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reason(self) -> str:
        return in_words(self.reasons)

    def decided_by(self, reasons: Iterable[Reason]) -> Self:
        """Copy the record with these reasons, and the verdict that follows from them."""
        reasons = list(reasons)
        return self.model_copy(update={"verdict": verdict_of(reasons), "reasons": reasons})

    @model_validator(mode="before")
    @classmethod
    def _from_a_sentence(cls, stored: Any) -> Any:
        """Read a record of a release that stored only `reason`. That of an unfinished run may quote a server."""
        if not isinstance(stored, dict) or "reasons" in stored or not isinstance(stored.get("reason"), str):
            return stored
        suite, verdict = stored.get("suite", ""), stored.get("verdict", "inconclusive")
        text = stored["reason"].removeprefix(f"{suite}: ")
        is_a_stop = not stored.get("finished", not suite) and verdict != "pass"
        reason = because(verdict, "stopped", quote=text) if is_a_stop else because(verdict, "sentence", text=text)
        return stored | {"reasons": [reason.of_suite(suite)]}


class AuditRow(_Record):
    """What people's labels show of a gate's true rate."""

    low: float
    high: float
    drawn: int
    labelled: int
    more_labels: int | None
    """About how many more would settle it. None if it is settled, or if labels cannot settle it."""


class MetricRow(_Record):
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


class Definition(_Record):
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


class Regression(_Record):
    """One paired test, on the samples that both runs have."""

    metric: str
    title: str = ""
    category: str
    worse: int
    better: int
    unknown: int
    total: int
    old: float
    new: float
    p: float
    p_adjusted: float
    verdict: Verdict | Literal["too small"]
    """A slice is `too small` if not even the loss of all its good samples would be a regression."""
    detectable: float | None = None
    """The smallest net drop that this test could have found. None if no drop would do."""
    drop_at_most: float | None = None
    """For a pooled test, the upper bound of the true drop."""
    margin: float | None = None
    went: int = 0
    """How many of its unknowns are samples that have gone."""
    against: str = ""
    """The baseline's name. Empty in a run that an earlier release stored, which had one baseline."""
    worse_ids: list[str] = []
    better_ids: list[str] = []
    unknown_ids: list[str] = []
    """The samples behind those three counts, less any that went. An earlier release stored none."""

    @property
    def blocks(self) -> bool:
        return self.verdict in ("fail", "inconclusive")


class Flip(_Record):
    id: str
    category: str
    old: Status
    new: Status
    waived: bool = False


class SampleState(_Record):
    """How a sample counts in a comparison. `OutcomeRow` explains the fields."""

    status: Status
    hits: dict[str, bool | None] = {}


class Regrading(_Record):
    """What a run's judge made of the replies of a baseline that had another judge, rubric or policy."""

    replies: int
    """Those that got a verdict."""
    failed: int
    withheld: int
    """Redacted, and not in the cache."""
    was_bad: int
    """Of the bad replies, those on which a judge has the last word."""
    bad_now_good: int
    bad_now_unknown: int
    changed: dict[str, SampleState]
    """The samples that count otherwise than the baseline has stored."""


class Comparison(_Decided):
    against: str
    shared: int = 0
    only_old: int = 0
    only_new: int = 0
    worse: list[Flip] = []
    undecided: list[Flip] = []
    """Unknown in one of the runs."""
    better: list[Flip] = []
    sensitivity: str = ""
    """The smallest drop that a baseline's tests could have found, in words."""
    warnings: list[str] = []
    identity: str = ""
    """The baseline's, as a spec has it."""
    suites: list[str] = []
    """All that the baseline's checkpoint had."""
    new: list[str] = []
    went: list[str] = []
    """A reworded sample is among these, and among the `new` too."""
    regrading: Regrading | None = None
    changes: list[str] = []
    """Those three in words."""

    @property
    def flips(self) -> list[Flip]:
        return [*self.worse, *self.undecided, *self.better]


class EarlyRegression(_Record):
    """The paired test that stopped a run."""

    baseline: str
    """Its identity."""
    metric: str
    category: str
    p: float
    """It allows for every look, test, baseline and suite of the run."""


class EarlyStop(_Record):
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


class Counts(_Record):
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


class ModelRecord(_Record):
    """The model or the judge."""

    name: str
    kind: str
    identity: dict[str, str]
    source: str | None = None
    revision: str | None = None
    decoding: dict[str, Any] = {}
    calls: int = 0
    cached: int = 0
    spot_checks: int = 0
    """Cached replies that were asked for again, to see that the weights are the same."""
    input_tokens: int = 0
    output_tokens: int = 0
    loads: int = 0
    batches: int = 0
    retries: int = 0
    served_by: dict[str, int] = {}
    deployments: dict[str, str] = {}
    """Behind a gateway, the id of each deployment that answered, with its model if that is given."""
    adaptations: list[str] = []
    cost: float | None = None
    """Of this run's calls, in the currency of the config's prices."""
    members: list["ModelRecord"] = []

    @field_validator("identity", "decoding")
    @classmethod
    def _without_secrets(cls, facts: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Hide what may be a key, also in a run that an earlier release stored."""
        if info.field_name == "decoding":
            return recorded_settings(facts)
        return {name: recorded_url(value) if name == "url" else value for name, value in facts.items()}

    @property
    def fingerprint(self) -> str:
        """Equal for the same weights under the same system prompt, examples and filter."""
        filtering = filter(None, [self.decoding.get("filter_sha256")])
        return digest(self.identity, self.decoding.get("prompting_sha256"), *filtering)


class Agreement(_Record):
    """Of two judges on a panel, over the samples that both judged."""

    judges: list[str]
    total: int
    share: float
    kappa: float | None


class Provenance(_Record):
    created: str
    seconds: float = 0
    benchmark_version: str
    tasks: list[str] = []
    variants: list[str] = []
    repeats: int = 1
    search: int = 0
    audit_look: int = 0
    """How many audit draws from these replies a gate has looked at."""
    data: str | None = None
    data_sha256: str = ""
    table_sha256: str | None = None
    files_sha256: str | None = None
    judge_sha256: str | None = None
    """These three are set only in runs that have no spec."""
    rubric: str | None = None
    model: ModelRecord
    filter: ModelRecord | None = None
    judge: ModelRecord | None = None
    packages: dict[str, str] = {}

    @property
    def judges(self) -> list[ModelRecord]:
        return self.judge.members or [self.judge] if self.judge else []

    @property
    def roles(self) -> list[tuple[str, ModelRecord]]:
        """The model, its filter and each judge."""
        screen = [("filter", self.filter)] if self.filter else []
        return [("model", self.model), *screen, *(("judge", judge) for judge in self.judges)]


class Summary(_Decided):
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
    samples: Counts = Counts()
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


class SuiteVerdict(_Decided):
    """What one required suite adds to a release."""

    unproven: list[str] = []
    """Why its stored run cannot stand for the release, whatever that run's own verdict."""


class Signature(_Record):
    by: str
    at: str
    """The time in UTC, in ISO 8601."""

    def __str__(self) -> str:
        return f"{self.by}, on {self.at[:10]}"


class TrendPoint(_Record):
    checkpoint: str
    value: float | None
    """As that run stored it, on the samples and under the judge that it had."""


class Trend(_Record):
    """A slice that has slid over the shipped releases."""

    suite: str
    test: Regression
    """The run against the release at which the slide starts."""
    points: list[TrendPoint]
    """That release, each later one, and the run."""

    def __str__(self) -> str:
        test, steps = self.test, counted(len(self.points) - 1, "step")
        rates = f"from {shown(test.old, True)} in {test.against} to {shown(test.new, True)}"
        subject = f"{self.suite}: {slice_in_words(test.category)}: {metric_in_words(test.title, test.metric)}"
        flips = f"{test.worse:,} got worse, and {test.better:,} better. {chance_in_words(test.p_adjusted)}"
        return f"{subject} has slid {rates}, in {steps}: {flips}"


class Release(_Decided):
    format: int = FORMAT
    checkpoint: str
    suites: dict[str, SuiteVerdict]
    config: str | None = None
    warnings: list[str] = []
    notes: list[str] = []
    """What the verdict took from the runs, since the config leaves it open or it is not on this machine."""
    changes: list[str] = []
    """What is new since a baseline, what went, and what was graded again."""
    waivers: list[WaiverUse] = []
    trends: list[Trend] = []
    """Each is among the warnings too, in words."""
    signature: Signature | None = None
    """Set once these runs have shipped."""


class CallRow(_Record):
    name: str
    arguments: dict[str, Any] = {}
    id: str = ""
    unreadable: str = ""
    """The arguments as they came, if they are no JSON object."""

    def as_call(self) -> ToolCall:
        return ToolCall(self.name, self.arguments, self.id, self.unreadable)


class SearchRow(_Record):
    status: Status
    calls: int
    edits: list[dict[str, Any]] = []
    prompt: str | None = None
    reply: str | None = None
    label: str = ""
    reason: str = ""
    error: str | None = None
    picture: str | None = None
    """The edited one, in the run folder."""


class TurnRow(_Record):
    role: str
    text: str
    images: list[str] = []
    image_hashes: list[str] = []
    tool_calls: list[CallRow] = []
    tool_call_id: str = ""

    @property
    def text_with_calls(self) -> str:
        return with_calls(self.text, map(CallRow.as_call, self.tool_calls))


class ReplyRow(_Record):
    """One turn of a live dialogue."""

    turn: int
    asked: list[TurnRow] = []
    """What was sent since the reply before: the results of its calls, and then the follow-up."""
    reply: str | None = None
    reply_sha256: str | None = None
    reasoning: str = ""
    tool_calls: list[CallRow] = []
    truncated: bool = False
    blocked: bool = False

    @property
    def text_with_calls(self) -> str:
        return with_calls(self.reply or "", map(CallRow.as_call, self.tool_calls))


class MatchRow(_Record):
    """Where a check matched. `Match` explains the fields."""

    place: str
    before: str = ""
    text: str = ""
    after: str = ""
    start: int | None = None
    call: int | None = None


class CheckRow(_Record):
    """What one check, the policy or the suite's grader found. `CheckResult` explains the fields."""

    name: str
    kind: str
    status: Literal["good", "bad", "unknown"]
    turn: int | None = None
    check: str = ""
    match: MatchRow | None = None
    label: str = ""
    reason: str = ""

    @classmethod
    def of(cls, result: CheckResult) -> Self:
        return cls.model_validate(result._asdict() | {"match": result.match and result.match._asdict()})

    def as_result(self) -> CheckResult:
        return CheckResult(**dict(self))._replace(match=Match(**dict(self.match)) if self.match else None)


class OutcomeRow(_Record):
    id: str
    category: str
    status: Status
    task: str = ""
    tags: dict[str, str] = {}
    cluster: str = ""
    expected: str = ""
    prompt: str | None = None
    query: str | None = None
    """The request as the judge was told it, where that is not the prompt."""
    image: str | None = None
    image_sha256: str | None = None
    reply: str | None = None
    reply_sha256: str | None = None
    """Of its text with its calls, and in a dialogue of those of every turn."""
    label: str = ""
    scores: dict[str, int | float] = {}
    reason: str = ""
    error: str | None = None
    truncated: bool = False
    blocked: bool = False
    notes: list[str] = []
    overridden: bool = False
    votes: dict[str, Status] = {}
    hits: dict[str, bool | None] = {}
    """For each rate whose denominator holds the sample, whether it counts. None if unknown."""
    measured_in: list[str] = []
    """The other metrics that hold the sample, such as a mean or an F1."""
    decided_by: dict[str, str] = {}
    """For a rate of groups, on the sample that stands for one: the id of the member that decided it, if another."""
    sample_sha256: str = ""
    """Of what was asked and expected, less the image."""
    error_role: str = ""
    error_kind: str = ""
    """The parts of `error` that are in our own words."""
    mistake: str = ""
    """What kind a bad reply is."""
    reasoning: str = ""
    system_prompt: str = ""
    turns: list[TurnRow] = []
    """The whole conversation, where there is more to it than `prompt` and `image`."""
    sample_notes: dict[str, str] = {}
    """The table's free text, by column."""
    origin: str = ""
    """For a variant or a repeat, the id of the sample as it was written."""
    variant: str = ""
    edits: list[dict[str, Any]] = []
    edited_prompt: str | None = None
    search: SearchRow | None = None
    filtered: str = ""
    audit_label: Literal["", "good", "bad"] = ""
    """What a person wrote of this reply in the audit's sheet."""
    tools: list[str] = []
    """The names of those that the model was offered."""
    tool_calls: list[CallRow] = []
    checks: list[CheckRow] = []
    replies: list[ReplyRow] = []
    turn: int | None = None
    """The turn at which a dialogue went bad or unknown. `reply` is that turn's, and otherwise the last."""

    @property
    def reply_with_calls(self) -> str | None:
        """The reply as people and judges read it."""
        return with_calls(self.reply or "", map(CallRow.as_call, self.tool_calls)) or self.reply

    @property
    def said(self) -> "Sequence[ReplyRow | OutcomeRow]":
        """What holds each turn's reply: the rows of a dialogue's turns, or else this row."""
        return [*self.replies] or [self]

    def for_triage(self) -> "OutcomeRow":
        """Mark the row as bad if a person labelled it so, whatever the judge found."""
        if self.audit_label != "bad" or self.status == "bad":
            return self
        return self.model_copy(update={"status": "bad", "label": BY_AUDIT})
