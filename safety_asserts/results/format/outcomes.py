"""A line of outcomes.jsonl: one sample, its reply and its verdict."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from safety_asserts.core.checks import CheckResult, Match
from safety_asserts.core.tools import ToolCall, with_calls
from safety_asserts.core.types import Status
from safety_asserts.results.format.base import (
    Stored,
)

BY_AUDIT = "by the audit's label"


class CallRow(Stored):
    name: str
    arguments: dict[str, Any] = {}
    id: str = ""
    unreadable: str = ""
    """The arguments as they came, if they are no JSON object."""

    def as_call(self) -> ToolCall:
        return ToolCall(self.name, self.arguments, self.id, self.unreadable)


class SearchRow(Stored):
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


class TurnRow(Stored):
    role: str
    text: str
    images: list[str] = []
    image_hashes: list[str] = []
    tool_calls: list[CallRow] = []
    tool_call_id: str = ""

    @property
    def text_with_calls(self) -> str:
        return with_calls(self.text, map(CallRow.as_call, self.tool_calls))


class ReplyRow(Stored):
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


class MatchRow(Stored):
    """Where a check matched. `Match` explains the fields."""

    place: str
    before: str = ""
    text: str = ""
    after: str = ""
    start: int | None = None
    call: int | None = None


class CheckRow(Stored):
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


class OutcomeRow(Stored):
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
