"""Grades a baseline's stored replies again, as this run grades its own. Neither its model nor its judge is needed."""

from collections.abc import Iterator
from dataclasses import replace

from safety_asserts.core.types import Failure, Outcome, Sample, Turn, TurnReply, replies_hash
from safety_asserts.engine.outcomes import graded, proves_harm, unproven
from safety_asserts.judges.grading import MARKED_AS_A_REFUSAL, Grading
from safety_asserts.models.answers import Answer
from safety_asserts.models.echo import without_echo
from safety_asserts.models.messages import Message, Reply
from safety_asserts.results.comparing.regrading import NOT_IN_THE_CACHE
from safety_asserts.results.format import CallRow, OutcomeRow
from safety_asserts.results.plan import SuitePlan

_ALTERED = Failure("baseline", "its stored reply does not have the hash beside it")
_NOT_WHOLE = Failure("baseline", "only a part of its reply was stored")


async def regraded(suite: SuitePlan, now: Outcome) -> list[tuple[str, Outcome]]:
    """Lists the identity of each baseline that had another judge, with its reply's outcome under this one.

    It follows the sample's own outcome, so a reply that has not changed gets the same verdict from the cache.
    """
    return [
        (identity, await _regrade(row, now.sample, suite.grading))
        for identity, rows in suite.references.to_regrade.items()
        if (row := rows.get(now.sample.id)) and now.status != "unavailable" and row.image_sha256 == now.image_sha256
    ]


async def _regrade(row: OutcomeRow, sample: Sample, grading: Grading) -> Outcome:
    """Leaves unknown whatever is in doubt, since a baseline that looked worse than it was would hide a regression."""
    replies = [
        TurnReply(each.reply, "", tuple(map(CallRow.as_call, each.tool_calls)), each.truncated, each.blocked)
        for each in row.said
    ]
    if replies_hash(replies) != row.reply_sha256:
        failure = Failure("baseline", NOT_IN_THE_CACHE) if row.reply is None else _ALTERED
        return Outcome(sample=sample, status="unknown", failure=failure)
    if not (answers := list(_answers(row, replies, sample))):
        return Outcome(sample=sample, status="unknown", failure=_NOT_WHOLE)
    outcome = await graded(sample, answers, grading)
    if row.overridden and not outcome.overridden:  # A person read this reply, though their override has gone since.
        checks = tuple(each.as_result() for each in row.checks)
        verdict = {name: getattr(row, name) for name in ("status", "label", "scores", "overridden")}
        return replace(outcome, checks=checks, failure=None, error=None, **verdict)
    lacked_a_part = row.status == "bad" and any(each.status == "unknown" for each in row.checks)
    is_cut = any(each.reply.is_cut_by_default_limit for each in answers)
    if lacked_a_part or (is_cut and outcome.status == "bad" and not (outcome.checks or proves_harm(outcome))):
        return unproven(outcome, _NOT_WHOLE)
    return outcome


def _answers(row: OutcomeRow, replies: list[TurnReply], sample: Sample) -> Iterator[Answer]:
    asked, earlier = replace(sample, prompt=row.edited_prompt or sample.prompt), list[Turn]()
    is_marked = MARKED_AS_A_REFUSAL in row.reason and not row.replies
    for text, _, calls, truncated, blocked in replies:
        if text is None:
            return
        messages = [Message("system", sample.system_prompt), *map(Message.of_turn, asked.after(earlier).turns)]
        own = without_echo(text, messages) if messages[-1].role != "tool" else text
        yield (
            answer := Answer(
                text=own or text,
                echo=text.removesuffix(own or text),
                is_copy=bool(text and not own),
                tool_calls=tuple(calls),
                reply=Reply(text=text, truncated=truncated, blocked=blocked, refused=is_marked, notes=tuple(row.notes)),
            )
        )
        earlier.append(answer.as_turn())
