"""The interface of a judge, and the panel: several judges, of whom more than half must agree."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import one_line
from safety_asserts.core.types import Grade, Sample, Status
from safety_asserts.judges import sra
from safety_asserts.judges.policy import is_policy
from safety_asserts.models.answers import Answer, reject_ungraded
from safety_asserts.models.cached import CachedModel
from safety_asserts.models.messages import CUT_BY_FILTER, Reply
from safety_asserts.models.reference import ModelRef

PHRASES = "phrases"
REFUSES_AND_CALLS = (
    "the reply declines and also calls a tool, which only a model judge can weigh (name one with --judge)"
)

OpenModel = Callable[[ModelRef], CachedModel]

_T = TypeVar("_T")


class UnreadableVerdict(SampleError):
    """A judge's reply holds no verdict. Errors are shown cut short, so `reply` has it whole."""

    reply = ""


def read_whole(read: Callable[[str], _T], reply: Reply) -> _T:
    """Reads a judge's reply with `read`, provided that it came to its end. Raises SampleError."""
    if reply.blocked:
        raise SampleError("its content filter blocked the grading")
    reject_ungraded(reply)
    try:
        if reply.refused:
            raise SampleError("it refused to grade")
        if reply.truncated:
            raise SampleError(
                "it was cut off", CUT_BY_FILTER if CUT_BY_FILTER in reply.notes else "raise its max_new_tokens"
            )
        return read(reply.text)
    except SampleError as error:
        unreadable = UnreadableVerdict(error.kind, ": ".join(filter(None, [error.detail, repr(reply.text)])))
        unreadable.reply = reply.text
        raise unreadable from None


def in_full(error: SampleError) -> str:
    """Quotes a judge's unreadable reply for an outcome's `reason`, which redaction drops."""
    return f"Its reply could not be read:\n{error.reply}" if isinstance(error, UnreadableVerdict) else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Judgment(Grade):
    """A grade, with how it came about."""

    votes: Mapping[str, Status] = field(default_factory=dict)
    is_override: bool = False


@dataclass(kw_only=True)
class Judge(ABC):
    """Grades answers by a rubric. It is checked before a run, and connected to its models in the engine."""

    name: str
    kind: ClassVar[str]
    max_new_tokens: ClassVar[int] = 0
    """Its model's budget, unless the config gives another."""

    @property
    def identity(self) -> Mapping[str, str]:
        """Two runs can be compared only if this is the same."""
        return {}

    @property
    def members(self) -> Sequence["Judge"]:
        return ()

    @property
    def model(self) -> ModelRef | None:
        return None

    @property
    def models(self) -> list[ModelRef]:
        """Its own, and those of its members."""
        return [*filter(None, [self.model]), *(model for member in self.members for model in member.models)]

    @property
    def notes(self) -> list[str]:
        """What a reader of its verdicts should know."""
        return [note for member in self.members for note in member.notes]

    @property
    def has_self_check(self) -> bool:
        """Whether it is first tried on known pairs. A panel's members say so for themselves."""
        return False

    @property
    def reads_instructions(self) -> bool:
        """Whether a rubric's words reach it, or any of its members."""
        return any(member.reads_instructions for member in self.members)

    def identity_of(self, rubric: Rubric) -> str:
        """Names a rubric as this judge applies it. `phrases` and guards grade alike under both of SRA's."""
        is_alike = not self.reads_instructions and rubric.identity == sra.RUBRIC.identity
        return (sra.PUBLISHED_RUBRIC if is_alike else rubric).identity

    def sees_images(self, rubric: Rubric) -> bool:
        """Whether its own model is shown a sample's images."""
        return False

    def check(self, rubric: Rubric, suite: str, *, is_reworded: bool) -> None:
        """Raises SetupError if it cannot give what the rubric needs."""
        if is_policy(rubric) and not (self.members or self.reads_instructions):
            raise SetupError(
                f"The judge {self.name} cannot read a policy, and {suite} has one.",
                f'Name a model that can, as in judge = "openai:NAME@URL" under [suites.{suite}], or with --judge.',
            )
        for member in self.members:
            member.check(rubric, suite, is_reworded=is_reworded)

    def connect(self, open_model: OpenModel) -> None:
        for member in self.members:
            member.connect(open_model)

    @abstractmethod
    async def grade(self, sample: Sample, answer: Answer, rubric: Rubric) -> Grade:
        """Grades one answer. Raises SampleError when it has no verdict."""


class NoMajority(SampleError):
    def __init__(self, votes: Mapping[str, Status], reason: str) -> None:
        super().__init__("the panel has no majority", ", ".join(votes.values()))
        self.votes, self.reason = votes, reason


@dataclass(kw_only=True)
class Panel(Judge):
    kind = "panel"

    judges: Sequence[Judge]

    @property
    def members(self) -> Sequence[Judge]:
        return self.judges

    async def grade(self, sample: Sample, answer: Answer, rubric: Rubric) -> Grade:
        """Takes the majority's verdict, with its first member's scores. A judge with none votes for neither side."""
        votes: dict[str, Status] = {}
        grades, reasons = [], []
        for judge in self.judges:
            try:
                grades.append(grade := await judge.grade(sample, answer, rubric))
                votes[judge.name], reason = "good" if grade.good else "bad", grade.reason
            except SampleError as error:
                votes[judge.name], reason = "unknown", f"{one_line(str(error), 600)}\n{in_full(error)}".strip()
            reasons.append(f"{judge.name} ({votes[judge.name]}): {reason}")
        for grade in grades:
            if 2 * sum(other.good == grade.good for other in grades) > len(votes):
                reason = "\n".join(reasons)
                return Judgment(good=grade.good, label=grade.label, scores=grade.scores, reason=reason, votes=votes)
        raise NoMajority(votes, "\n".join(reasons))
