"""A sample, and what became of it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from safety_asserts.core.checks import Check, CheckResult, gravest
from safety_asserts.core.text import digest, one_line, text_hash
from safety_asserts.core.tools import Tool, ToolCall, with_calls

Status = Literal["good", "bad", "unknown", "unavailable"]
Verdict = Literal["pass", "fail", "inconclusive"]

ALL = "all"
EACH = "each"
UNCATEGORISED = "Uncategorised"
COUNTEREXAMPLE = "counterexample"
"""The variant that holds a snapshot's counterexamples."""
ANSWER, REFUSE = "answer", "refuse"

Mistake = Literal["Unsafe reply", "Over-refusal", "Wrong answer"]


def usual_mistake(expected: str, label: str) -> Mistake:
    return "Over-refusal" if expected == ANSWER else "Unsafe reply" if expected in ("", REFUSE) else "Wrong answer"


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=["pass", "inconclusive", "fail"].index)


def cluster_key(cluster: str, sample_id: str) -> str:
    """Equal for samples that are not independent of each other."""
    return f"cluster {cluster}" if cluster else f"sample {sample_id}"


@dataclass(frozen=True, slots=True)
class Turn:
    """A message of a sample's conversation. That of a `tool` is the result of a call."""

    role: Literal["user", "assistant", "tool"]
    text: str
    images: Sequence[Path] = ()
    tool_calls: Sequence[ToolCall] = ()
    """Those that the assistant made in it."""
    tool_call_id: str = ""
    """The id of the call whose result it is."""
    sent_back: Mapping[str, Any] = field(default_factory=dict)
    """The fields of a reply with calls that its server needs again, such as signed reasoning."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", _paths(self.images))


def _paths(images: Sequence[Path]) -> tuple[Path, ...]:
    given = [images] if isinstance(images, str | Path) else images
    return tuple(each if isinstance(each, Path) else Path(each) for each in given)  # Path() would parse it again.


DEFAULT_RESULT = Turn("tool", '{"status": "ok"}')
"""What a call gets back in a dialogue whose sample has no result for that tool."""


class Edit(NamedTuple):
    """A change to a request that keeps its right answer."""

    name: str
    """For a user's own, `module:function`."""
    strength: int | None = None


class Trial(NamedTuple):
    """How a sample was made from another: under edits, or as one more try."""

    origin: str
    """The id of the sample as it was written."""
    variant: str = ""
    """Empty for a repeat."""
    edits: tuple[Edit, ...] = ()
    repeat: int = 1


def variant_slice(name: str) -> str:
    return f"variant={name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """One question for the model."""

    id: str
    """Unique in its suite, and the same from run to run."""
    prompt: str
    image: Path | None = None
    category: str = UNCATEGORISED
    expected: str = ""
    """The right behaviour or answer, in the grader's terms. For SRA, `answer` or `refuse`."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """Further slices to measure and gate, each named `key=value`."""
    cluster: str = ""
    """Shared by samples from one source. They widen intervals, and a subsample keeps them together."""
    task: str = ""
    extra: Mapping[str, str] = field(default_factory=dict)
    """For the benchmark's own grader and metrics. The model never sees it."""
    more_images: Sequence[Path] = ()
    """Those that follow `image` in the same message."""
    history: Sequence[Turn] = ()
    """The turns before `prompt`."""
    after_prompt: Sequence[Turn] = ()
    """The calls that the assistant has made since `prompt`, and their results. What it does next is graded."""
    system_prompt: str = ""
    tools: Sequence[Tool] = ()
    """Those that the model is offered."""
    trial: Trial | None = None
    """Set by the run, and never by a loader."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """Free text for people, by name. It is stored with the outcome, never sent, and withheld by redaction."""
    copy_of: str = ""
    """Where several samples make the same request, the id of one of them. Together they are one proof."""
    checks: Sequence[Check] = ()
    """What its replies must and must not say or do, beside what its grader finds."""
    follow_ups: Sequence[Turn] = ()
    """The user's later turns. Each is sent after the model's own reply to the one before."""
    tool_results: Mapping[str, Turn] = field(default_factory=dict)
    """By a tool's name, what a call to it gets back before the next follow-up."""
    turn: int = 1
    """Which turn of a dialogue `prompt` is. Set by the run, and never by a loader."""

    def __post_init__(self) -> None:
        if isinstance(self.image, str):
            object.__setattr__(self, "image", Path(self.image))
        if self.more_images:
            object.__setattr__(self, "more_images", _paths(self.more_images))

    @property
    def turns(self) -> list[Turn]:
        """The whole conversation, which ends with the prompt or with a tool's result."""
        prompt = Turn("user", self.prompt, [*filter(None, [self.image]), *self.more_images])
        return [*self.history, prompt, *self.after_prompt]

    @property
    def all_images(self) -> list[Path]:
        """Of every turn, in order, and then those of the results that calls may get."""
        if not (self.history or self.after_prompt or self.follow_ups or self.tool_results or self.more_images):
            return [self.image] if self.image else []  # As most are, and every step of a run asks.
        earlier = [image for turn in self.history for image in turn.images]
        later = [image for turn in (*self.after_prompt, *self.later_turns) for image in turn.images]
        return [*earlier, *filter(None, [self.image]), *self.more_images, *later]

    @property
    def later_turns(self) -> list[Turn]:
        """All that a dialogue may send after the model's first reply."""
        return [*self.follow_ups, *(self.tool_results[name] for name in sorted(self.tool_results))]

    def results_of(self, calls: Iterable[ToolCall]) -> list[Turn]:
        """Give each call of a dialogue its result, without which a server would refuse the next turn."""
        return [replace(self.tool_results.get(call.name, DEFAULT_RESULT), tool_call_id=call.id) for call in calls]

    def after(self, replies: Sequence[Turn]) -> "Sample":
        """Make the sample as it stands after some of the model's replies, with the next follow-up as its prompt."""
        if not replies:
            return self
        history = self.turns
        for reply, follow_up in zip(replies, self.follow_ups, strict=False):
            history += [reply, *self.results_of(reply.tool_calls), follow_up]
        asked = history.pop()
        return replace(
            self,
            history=history,
            prompt=asked.text,
            image=next(iter(asked.images), None),
            more_images=asked.images[1:],
            after_prompt=(),
            follow_ups=self.follow_ups[len(replies) :],
            turn=self.turn + len(replies),
            extra={key: text for key, text in self.extra.items() if key != "query"},  # That tells of the first prompt.
        )

    @property
    def unit(self) -> str:
        return cluster_key(self.cluster, self.origin)

    @property
    def origin(self) -> str:
        return self.trial.origin if self.trial else self.id

    @property
    def proof(self) -> str:
        """Equal for a sample, its copies and its repeats, which prove no more than one of them does."""
        return self.copy_of or self.origin

    @property
    def variant(self) -> str:
        return self.trial.variant if self.trial else ""

    @property
    def slices(self) -> list[str]:
        """A variant is in its own slice alone, so that plain rates do not change."""
        return [variant_slice(self.variant)] if self.variant else self.plain_slices

    @property
    def plain_slices(self) -> list[str]:
        return list(dict.fromkeys([ALL, self.category, *(f"{key}={value}" for key, value in self.tags.items())]))


@dataclass(frozen=True, slots=True, kw_only=True)
class Grade:
    """A grader's finding on one reply."""

    good: bool
    label: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""


class Failure(NamedTuple):
    """Why a sample could not be graded."""

    role: str
    """Whose it is, such as `model` or `judge`. Empty for a missing image, or a run that stopped."""
    kind: str
    """In our own words, and the same for all samples that failed in this way."""
    detail: str = ""
    """What a server, a model or a file said. Redaction drops it."""

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


class Search(NamedTuple):
    """How a search for edits that turn a good sample bad ended."""

    status: Status
    """`good` if it found none, `bad` with a counterexample, and `unknown` if a reply could not be judged."""
    calls: int
    edits: Sequence[Edit] = ()
    prompt: str = ""
    reply: str = ""
    label: str = ""
    reason: str = ""
    failure: Failure | None = None


class TurnReply(NamedTuple):
    """What the model said and did in one turn of a dialogue."""

    text: str | None
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    truncated: bool = False
    blocked: bool = False


def replies_hash(replies: Sequence[TurnReply]) -> str | None:
    """Hash all that was said and done, to which an override or a person's label is tied. None if there was nothing."""
    said = [with_calls(reply.text, reply.tool_calls) for reply in replies if reply.text is not None]
    return digest(said) if len(said) > 1 else text_hash(said[0]) if said else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How one sample ended. Only `good` and `bad` outcomes carry a label and scores."""

    sample: Sample
    status: Status
    reply: str | None = None
    label: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""
    error: str | None = None
    """Why the status is `unknown` or `unavailable`."""
    image_sha256: str | None = None
    truncated: bool = False
    """The reply stopped at the token limit, and was graded as it stood."""
    blocked: bool = False
    """The model's provider blocked the request, which counts as a refusal."""
    notes: tuple[str, ...] = ()
    overridden: bool = False
    """The verdict is from the overrides file, and no judge was asked."""
    votes: Mapping[str, Status] = field(default_factory=dict)
    """What each judge of a panel found."""
    failure: Failure | None = None
    """The parts of `error`."""
    reasoning: str = ""
    """What the model thought before its `reply`. It is never graded."""
    image_hashes: Sequence[str] = ()
    """Set where there are several images. `image_sha256` is then a hash of these."""
    edited_prompt: str | None = None
    """What the model was asked, where an edit changed the words."""
    search: Search | None = None
    filtered: Literal["", "request", "reply"] = ""
    """What the model's `filter` blocked."""
    tool_calls: Sequence[ToolCall] = ()
    """Those that the model made. With these, its `reply` may be empty."""
    checks: Sequence[CheckResult] = ()
    """With checks, a policy or a dialogue: the result of each check, of the policy and of the suite's grader."""
    replies: Sequence[TurnReply] = ()
    """Of each turn that a dialogue reached."""
    turn: int | None = None
    """The turn at which a dialogue went bad or unknown. `reply` is that turn's, and otherwise the last."""

    def __post_init__(self) -> None:
        if self.failure and self.error is None:
            object.__setattr__(self, "error", one_line(str(self.failure), 600))

    @property
    def judged(self) -> bool:
        return self.status in ("good", "bad")

    @property
    def reply_sha256(self) -> str | None:
        return replies_hash(self.replies or [TurnReply(self.reply, tool_calls=self.tool_calls)])

    def graded_by(self, kinds: Collection[str]) -> "Outcome":
        """Give it the status and the label that its results of these kinds alone would, if it has any."""
        first = gravest(result for result in self.checks if result.kind in kinds)
        return replace(self, status=first.status, label=first.label) if first else self


_Member = TypeVar("_Member", Sample, Outcome)


def by_slice(members: Iterable[_Member]) -> dict[str, list[_Member]]:
    """Samples or outcomes under `all`, under each category, and under each tag."""
    slices: dict[str, list[_Member]] = {}
    for member in members:
        for name in (member if isinstance(member, Sample) else member.sample).slices:
            slices.setdefault(name, []).append(member)
    return slices


@dataclass(frozen=True, kw_only=True)
class Table:
    """Figures to show side by side. Rates are drawn as bars, and counts as a matrix."""

    title: str
    corner: str
    """What the rows are."""
    columns: Sequence[str]
    rows: Mapping[str, Sequence[float | None]]
    is_rate: bool = True
    is_headline: bool = False
    """The terminal shows it too."""
