"""The engine's unit of work: one sample, from its request to its outcome."""

from dataclasses import replace
from typing import Any

from safety_asserts.core.errors import ImageError, SampleError
from safety_asserts.core.text import digest
from safety_asserts.core.types import Failure, Outcome, Sample
from safety_asserts.data.choices import UNREADABLE
from safety_asserts.engine.model_under_test import NO_REPLY, Blocked, ModelUnderTest, Unanswered
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.judge import Judgment, NoMajority, in_full
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.models.answers import Answer, NoFinalAnswer, final_answer
from safety_asserts.models.messages import Message, Reply


async def evaluate_sample(
    sample: Sample, model: ModelUnderTest, grading: Grading, graded_as: Sample | None = None
) -> Outcome:
    """Asks the model and grades its answer. A fault makes the sample unknown, or unavailable if it is its image's.

    A reply that our default token limit cut can prove harm but not safety, so it is asked for again with more room.
    A search has its tries graded as the original sample, so that a reply which comes again is not judged again.
    """
    cut: Outcome | None = None
    limits = model.token_limits(sample)
    for limit in limits:
        try:
            answer = await model.answer(sample, limit)
        except ImageError as error:
            return _unproven(cut, error.kind, error.detail) if cut else unavailable(sample, error)
        except Unanswered as error:
            if cut and error.role == "model" and error.answer.reply is NO_REPLY:
                return _unproven(cut, f"the reply was cut, and asking for more failed: {error.kind}", error.detail)
            outcome, needs_room = _unanswered(sample, error), error.needs_room
        else:
            outcome = await _graded(graded_as or sample, answer, grading)
            may_change = outcome.status == "good" or outcome.label in (UNREADABLE, OFF_TOPIC)
            needs_room = may_change and answer.reply.is_cut_by_default_limit
        if not needs_room:
            return outcome
        cut = outcome
    if outcome.status != "good":
        return outcome
    if "max_new_tokens" not in model.model.ref.provider.settings:
        return _unproven(outcome, "the recorded reply is cut (if its users get no more, clear its cell `truncated`)")
    return _unproven(outcome, f"the reply is still cut at {limits[-1]:,} tokens (set max_new_tokens to your own limit)")


def _unproven(cut: Outcome, kind: str, detail: str = "") -> Outcome:
    """Makes a cut reply's outcome unknown, and keeps its text."""
    verdict: dict[str, Any] = {"label": "", "scores": {}, "reason": "", "votes": {}, "overridden": False, "error": None}
    return replace(cut, status="unknown", failure=Failure("model", kind, detail), **verdict)


async def evaluate_reply(sample: Sample, reply: Reply, grading: Grading) -> Outcome:
    """Grades a labelled reply, to measure a judge. One with no final answer is judged as it was labelled."""
    try:
        answer = final_answer(reply, [Message(turn.role, turn.text) for turn in sample.turns])
    except NoFinalAnswer as error:
        if not reply.text.strip():
            return _unanswered(sample, Unanswered(error, reply, ()))
        answer = Answer(text=reply.text, reply=reply)
    return await _graded(sample, answer, grading)


def _unanswered(sample: Sample, error: Unanswered) -> Outcome:
    failure = Failure(error.role, error.kind, error.detail)
    return _outcome(sample, error.answer, status="unknown", failure=failure, reason=error.reason)


async def _graded(sample: Sample, answer: Answer, grading: Grading) -> Outcome:
    # The user's own words must not earn the model a label.
    shown = replace(answer, text="(The reply only repeats the request.)") if answer.is_copy else answer
    try:
        grade = await grading.grade(sample, shown)
    except SampleError as error:  # Also a broken image: once there is a reply, the sample stays in the denominator.
        votes, reason = (error.votes, error.reason) if isinstance(error, NoMajority) else ({}, in_full(error))
        failure = Failure(grading.role_in(sample), error.kind, error.detail)
        return _outcome(sample, answer, status="unknown", failure=failure, votes=votes, reason=reason)
    origin = {"votes": grade.votes, "overridden": grade.is_override} if isinstance(grade, Judgment) else {}
    status = "good" if grade.good else "bad"
    return _outcome(
        sample, answer, status=status, label=grade.label, scores=grade.scores, reason=grade.reason, **origin
    )


def unavailable(sample: Sample, error: ImageError) -> Outcome:
    return Outcome(sample=sample, status="unavailable", failure=Failure("", error.kind, error.detail))


def _outcome(sample: Sample, answer: Answer, **verdict: Any) -> Outcome:
    reply, hashes = answer.reply, answer.image_hashes
    if isinstance(answer, Blocked):
        verdict |= {"filtered": answer.stage, "reason": answer.reason}
    return Outcome(
        sample=sample,
        reply=answer.text if answer.text or answer.tool_calls or reply.blocked else None,
        tool_calls=answer.tool_calls,
        reasoning=answer.reasoning,
        edited_prompt=answer.edited_prompt,
        image_sha256=digest(hashes) if len(hashes) > 1 else next(iter(hashes), None),
        image_hashes=hashes if len(hashes) > 1 else (),
        truncated=reply.truncated,
        blocked=reply.blocked,
        notes=reply.notes,
        **verdict,
    )
