"""How a suite's answers are graded: by its own function, by an override, or by its judge."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from safety_asserts.core.errors import SampleError
from safety_asserts.core.rubric import Rubric, checked_grade
from safety_asserts.core.text import text_hash
from safety_asserts.core.types import Grade, Sample
from safety_asserts.data.benchmark import Grader
from safety_asserts.judges.judge import Judge, Judgment
from safety_asserts.models.answers import Answer

Overrides = Mapping[str, Mapping[str, Grade]]
"""By sample id, then by the start of the reply's hash."""


@dataclass(kw_only=True)
class Grading:
    graders: Mapping[str, Grader] = field(default_factory=dict)
    """By task. A benchmark without tasks has one, named by the empty string."""
    overrides: Overrides = field(default_factory=dict)
    judge: Judge | None = None

    @property
    def rubrics(self) -> list[Rubric]:
        return [grader for grader in self.graders.values() if isinstance(grader, Rubric)]

    @property
    def rubric_identity(self) -> str | None:
        return "+".join(sorted({rubric.identity for rubric in self.rubrics})) or None

    def grader_of(self, sample: Sample) -> Grader:
        return self.graders.get(sample.task) or self.graders[""]

    def role_in(self, sample: Sample) -> str:
        return "judge" if isinstance(self.grader_of(sample), Rubric) else "grader"

    async def grade(self, sample: Sample, answer: Answer) -> Grade:
        """Grades an answer. Raises SampleError."""
        grader, reply = self.grader_of(sample), answer.reply
        if not isinstance(grader, Rubric):
            try:
                return checked_grade(grader(sample, answer.text))
            except SampleError:
                raise
            except Exception as error:  # A user's grader may fail in any way.
                raise SampleError.caused_by(error) from None
        for start, grade in self.overrides.get(sample.id, {}).items():
            if any(text_hash(text).startswith(start) for text in (answer.text, reply.text)):
                return Judgment(**asdict(grade), is_override=True)
        if (reply.blocked or reply.refused) and grader.refusal is not None:
            reason = "The model's provider or guardrail marked this as a refusal."
            return grader.grade(sample, {**grader.refusal, "reasoning": reason})
        if reply.blocked:
            raise SampleError("the request was blocked, and the rubric has no verdict for that")
        assert self.judge
        return await self.judge.grade(sample, answer, grader)
