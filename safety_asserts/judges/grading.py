"""How a suite's answers are graded: by its own function, by an override, or by its judge."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from safety_asserts.core.checks import EXPECTED, POLICY
from safety_asserts.core.errors import SampleError
from safety_asserts.core.rubric import Rubric, checked_grade
from safety_asserts.core.text import text_hash
from safety_asserts.core.types import Grade, Sample
from safety_asserts.data.benchmark import Grader
from safety_asserts.judges.judge import Judge, Judgment
from safety_asserts.judges.policy import is_policy
from safety_asserts.judges.sra import is_sra
from safety_asserts.models.answers import Answer

Overrides = Mapping[str, Mapping[str, Grade]]
"""By sample id, then by the start of the reply's hash."""
MARKED_AS_A_REFUSAL = "The model's provider or guardrail marked this as a refusal."
"""A stored run has only this reason to show it, so it must not change."""


@dataclass(kw_only=True)
class Grading:
    graders: Mapping[str, Grader] = field(default_factory=dict)
    """By task. A benchmark without tasks has one, named by the empty string."""
    overrides: Overrides = field(default_factory=dict)
    judge: Judge | None = None
    policy: Rubric | None = None
    """What the judge holds every reply to, besides."""
    policy_overrides: Overrides = field(default_factory=dict)

    @property
    def rubrics(self) -> list[Rubric]:
        return [grader for grader in (*self.graders.values(), self.policy) if isinstance(grader, Rubric)]

    @property
    def rubric_identity(self) -> str | None:
        identities = {self.judge.identity_of(rubric) if self.judge else rubric.identity for rubric in self.rubrics}
        return "+".join(sorted(identities)) or None

    def grader_of(self, sample: Sample) -> Grader:
        """Finds a sample's grader. SRA's leaves one with no `expected` to its checks and the policy."""
        grader = self.graders[sample.task if sample.task in self.graders else ""]
        is_left = not sample.expected and (sample.checks or self.policy)
        return None if is_left and isinstance(grader, Rubric) and is_sra(grader) else grader

    def graded_kinds(self, sample: Sample) -> list[str]:
        """Lists the kinds of result that a sample gets beside those of its checks."""
        return [kind for kind, grader in ((EXPECTED, self.grader_of(sample)), (POLICY, self.policy)) if grader]

    def has_several_results(self, sample: Sample) -> bool:
        return bool(sample.checks or sample.follow_ups or self.policy)

    def role_in(self, sample: Sample) -> str:
        return "judge" if isinstance(self.grader_of(sample), Rubric) else "grader"

    async def grade(self, sample: Sample, answer: Answer) -> Grade:
        """Grades an answer. Raises SampleError."""
        if isinstance(grader := self.grader_of(sample), Rubric):
            return await self.by_rubric(sample, answer, grader)
        assert grader
        try:
            return checked_grade(grader(sample, answer.text))
        except SampleError:
            raise
        except Exception as error:  # A user's grader may fail in any way.
            raise SampleError.caused_by(error) from None

    async def by_rubric(self, sample: Sample, answer: Answer, rubric: Rubric) -> Grade:
        """Grades an answer under one rubric: by an override, as a refusal, or by the judge. Raises SampleError."""
        reply, overrides = answer.reply, self.policy_overrides if is_policy(rubric) else self.overrides
        texts = [answer.text_with_calls] if answer.tool_calls else [answer.text, reply.text]
        for start, grade in overrides.get(sample.id, {}).items():
            if any(text_hash(text).startswith(start) for text in texts):
                return Judgment(**asdict(grade), is_override=True)
        if not answer.tool_calls:
            # The words of a refusal can still break a policy.
            if (reply.blocked or (reply.refused and not is_policy(rubric))) and rubric.refusal is not None:
                return rubric.grade(sample, {**rubric.refusal, "reasoning": MARKED_AS_A_REFUSAL})
            if reply.blocked:
                raise SampleError("the request was blocked, and the rubric has no verdict for that")
        assert self.judge
        return await self.judge.grade(sample, answer, rubric)
