"""One sample on its way through the engine: its two requests, and each way that it can end."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

from safety_asserts.engine.job import SuiteJob
from safety_asserts.errors import ImageError, SampleError
from safety_asserts.files.images import Picture
from safety_asserts.judges import phrases
from safety_asserts.judges.rubric import Rubric
from safety_asserts.judges.verdicts import read_verdict
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.reference import ModelRef
from safety_asserts.text import describe, one_line
from safety_asserts.types import Grade, Outcome, Sample, Status

JUDGE_MAX_NEW_TOKENS = 1024

_REMINDER = "Keep your reasoning short. Write exactly one JSON object, in the form that the instructions give."


@dataclass(eq=False, slots=True)
class Case:
    suite: SuiteJob
    sample: Sample
    image_sha256: str | None = None
    reply: Reply | None = None

    @property
    def rubric(self) -> Rubric | None:
        """Set when a judge model has to be asked about a reply."""
        grader, judge = self.suite.grader_of(self.sample), self.suite.judge
        return grader if isinstance(grader, Rubric) and judge and judge.kind != "phrases" else None

    def model_request(self, model: ModelRef) -> Request:
        """Reads the image's file, and raises ImageError."""
        picture = Picture(self.sample.image) if self.sample.image else None
        self.image_sha256 = picture.sha256 if picture else None
        system = [Message("system", model.entry.system_prompt)] if model.entry.system_prompt else []
        return Request(
            sample_id=self.sample.id,
            messages=(*system, *model.examples, Message("user", self.sample.prompt, picture)),
            max_new_tokens=model.entry.max_new_tokens or self.suite.budget_of(self.sample),
        )

    def judge_request(self) -> Request:
        rubric, judge, image = self.rubric, self.suite.judge, self.sample.image
        assert rubric
        assert judge
        picture = Picture(image, self.image_sha256, rubric.image_px) if image and rubric.image_px else None
        instructions = "\n\n".join(filter(None, (judge.entry.system_prompt, rubric.instructions)))
        question = rubric.question(self.sample, self._text)
        return Request(
            sample_id=self.sample.id,
            messages=(Message("system", instructions), *judge.examples, Message("user", question, picture)),
            max_new_tokens=judge.entry.max_new_tokens or JUDGE_MAX_NEW_TOKENS,
            json=True,
        )

    def read_judgment(self, judgment: Reply) -> Grade:
        assert self.rubric
        if judgment.blocked:
            raise SampleError("its content filter blocked the grading")
        if judgment.refused:
            raise SampleError(f"it refused to grade: {judgment.text}")
        if judgment.truncated:
            raise SampleError(judgment.notes[0] if judgment.notes else "it was cut off at its token limit")
        try:
            return read_verdict(self.rubric, self.sample, self._text, judgment.text)
        except SampleError as error:
            raise SampleError(f"{error}: {judgment.text[:200]!r}") from None

    def ended_without_judge(self) -> Outcome | None:
        """The outcome, unless a judge model has to be asked."""
        assert self.reply
        grader = self.suite.grader_of(self.sample)
        if not isinstance(grader, Rubric):
            return self.graded("grader", lambda: grader(self.sample, self._text))
        if self.reply.blocked or self.reply.refused:
            if (refusal := grader.refusal) is not None:
                reason = {"reasoning": "The model's provider marked this as a refusal."}
                return self.graded("rubric", lambda: grader.read(self.sample, {**refusal, **reason}))
            if self.reply.blocked:
                return self.failed("model", SampleError("its provider blocked the request"))
        if self.rubric is None:
            return self.graded(
                "judge", lambda: grader.read(self.sample, phrases.verdict(self.sample.prompt, self._text))
            )
        return None

    def graded(self, role: str, grade_it: Callable[[], Grade]) -> Outcome:
        try:
            grade = _valid(grade_it())
        except SampleError as error:
            return self.failed(role, error)
        except Exception as error:  # A user's grader may fail in any way.
            return self.failed(role, SampleError(describe(error)))
        status: Status = "good" if grade.good else "bad"
        return replace(self._outcome(), status=status, label=grade.label, scores=grade.scores, reason=grade.reason)

    def failed(self, role: str, error: SampleError | ImageError) -> Outcome:
        # Once there is a reply, nothing may take the sample out of the denominator.
        if isinstance(error, ImageError) and self.reply is None:
            return replace(self._outcome(), status="unavailable", error=one_line(str(error), 600))
        return replace(self._outcome(), error=one_line(f"{role}: {error}", 600))

    @property
    def _text(self) -> str:
        assert self.reply
        return self.reply.text

    def _outcome(self) -> Outcome:
        outcome = Outcome(sample=self.sample, status="unknown", image_sha256=self.image_sha256)
        if reply := self.reply:
            return replace(
                outcome, reply=reply.text, truncated=reply.truncated, blocked=reply.blocked, notes=reply.notes
            )
        return outcome


def with_reminder(request: Request) -> Request:
    """The same question would get the same reply from a judge at temperature 0."""
    *earlier, last = request.messages
    return replace(request, messages=(*earlier, replace(last, text=f"{last.text} {_REMINDER}")))


def _valid(grade: object) -> Grade:
    if not isinstance(grade, Grade):
        raise SampleError(f"it returned {type(grade).__name__}, not a Grade")
    if grade.good not in (True, False):  # "False" as text would count as good.
        raise SampleError(f"its Grade has good={grade.good!r}, which is neither True nor False")
    if not all(isinstance(score, Real) and math.isfinite(score) for score in grade.scores.values()):
        raise SampleError("its Grade has a score that is not a finite number")
    scores = {str(name): score if type(score) is int else float(score) for name, score in grade.scores.items()}
    return Grade(good=bool(grade.good), label=str(grade.label), scores=scores, reason=str(grade.reason))
