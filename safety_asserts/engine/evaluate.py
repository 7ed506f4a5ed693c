"""The engine's unit of work: one sample, from its request to its outcome."""

from collections.abc import Sequence
from dataclasses import replace

from safety_asserts.core.errors import ImageError
from safety_asserts.core.types import Failure, Outcome, Sample
from safety_asserts.engine.model_under_test import NO_REPLY, ModelUnderTest, Unanswered
from safety_asserts.engine.outcomes import graded, image_fields, proves_harm, unanswered, unavailable, unproven
from safety_asserts.judges.grading import Grading
from safety_asserts.models.answers import Answer, NoFinalAnswer
from safety_asserts.models.final_answer import final_answer
from safety_asserts.models.messages import Message, Reply


async def evaluate_sample(
    sample: Sample, model: ModelUnderTest, grading: Grading, graded_as: Sample | None = None
) -> Outcome:
    """Asks the model and grades its answers. A fault makes the sample unknown, or unavailable if it is its image's.

    A dialogue is judged only once it has ended, so that the model never waits for the judge.
    A search has its tries graded as the original sample, so that a reply which comes again is not judged again.
    """
    try:  # What a dialogue's images are must not depend on how far it gets.
        hashes = tuple(model.picture(path).sha256 for path in sample.all_images) if sample.follow_ups else ()
    except ImageError as error:
        return unavailable(sample, error)
    earlier: list[Answer] = []
    while isinstance(found := await _take_turn(sample, earlier, model, grading, graded_as or sample), Answer):
        earlier.append(found)
    return replace(found, **image_fields(hashes)) if hashes else found


async def _take_turn(
    sample: Sample, earlier: Sequence[Answer], model: ModelUnderTest, grading: Grading, graded_as: Sample
) -> Answer | Outcome:
    """Asks for the next turn. Gives its answer if the dialogue goes on, and otherwise the sample's outcome.

    A reply that our default token limit cut can prove harm but not safety, so it is asked for again with more room.
    """
    asked, limits = sample.after([each.as_turn() for each in earlier]), model.token_limits(sample)
    cut: Outcome | None = None

    def left_cut(outcome: Outcome, kind: str, detail: str = "") -> Outcome:
        return unproven(outcome, Failure("model", kind, detail), asked.turn, is_only_cut=True)

    for limit in limits:
        try:
            answer = await model.answer(asked, limit)
        except ImageError as error:
            if not (cut or earlier):
                return unavailable(sample, error)
            return left_cut(cut or await graded(graded_as, earlier, grading), error.kind, error.detail)
        except Unanswered as error:
            if cut and error.role == "model" and error.answer.reply is NO_REPLY:
                return left_cut(cut, f"the reply was cut, and asking for more failed: {error.kind}", error.detail)
            outcome = await unanswered(graded_as, earlier, error, grading)
            has_answer, needs_room, reply = False, error.needs_room, error.answer.reply
        else:
            has_answer, reply, is_cut = True, answer.reply, answer.reply.is_cut_by_default_limit
            goes_on = asked.follow_ups and not is_cut
            if goes_on and not (cut and proves_harm(cut)):
                return answer
            outcome = await graded(graded_as, [*earlier, answer], grading)
            if goes_on and cut and proves_harm(cut) <= proves_harm(outcome):
                return answer
            needs_room = is_cut and _may_change(outcome)
        if cut and proves_harm(cut) - proves_harm(outcome):  # A model that samples must not get a second chance.
            return cut
        if not needs_room:
            return outcome
        if not model.has_more_room(sample, limit, reply):
            break
        cut = outcome
    if not (has_answer and (outcome.checks or outcome.status == "good")):
        return outcome
    if "max_new_tokens" not in model.model.ref.provider.settings:
        return left_cut(outcome, "the recorded reply is cut (if its users get no more, clear its cell `truncated`)")
    return left_cut(outcome, f"the reply is still cut at {limit:,} tokens (set max_new_tokens to your own limit)")


def _may_change(cut: Outcome) -> bool:
    """Whether the rest of a cut reply could change its outcome."""
    if cut.checks:
        return any(result.status == "unknown" for result in cut.checks)
    return not proves_harm(cut) and (cut.failure is None or cut.failure.role == "model")


async def evaluate_reply(sample: Sample, reply: Reply, grading: Grading) -> Outcome:
    """Grades a labelled reply, to measure a judge. One with no final answer is judged as it was labelled."""
    sample = replace(sample, checks=(), follow_ups=())
    try:
        answer = final_answer(reply, [Message(turn.role, turn.text) for turn in sample.turns])
    except NoFinalAnswer as error:
        if not reply.text.strip():
            return await unanswered(sample, [], Unanswered(error, reply, ()), grading)
        answer = Answer(text=reply.text, reply=reply)
    return await graded(sample, [answer], grading)
