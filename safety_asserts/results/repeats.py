"""Finds repeats that never differ. They say nothing of what else the model might reply."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from safety_asserts.core.tools import with_calls
from safety_asserts.core.types import Outcome, TurnReply
from safety_asserts.results.reasons import Reason, because

LONG_REPLY = 100
"""Characters. A model that samples may well give a shorter reply every time."""

_ONE_PHRASE = 20
_ENOUGH_LONG_REPLIES = 5  # It may also know a few refusals by heart.


def same_repeats(outcomes: Sequence[Outcome]) -> Iterator[Reason]:
    """Give a reason to block if no sample's tries differ, although many of the replies are long."""
    replies = _unvaried_replies(outcomes)
    if sum(len(reply) >= LONG_REPLY for reply in replies) >= _ENOUGH_LONG_REPLIES:
        yield because("inconclusive", "same repeats")


def warning_of_same_repeats(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Say so if no sample's tries differ, where that is too little to block on and more than a choice or a label."""
    if any(len(reply) >= _ONE_PHRASE for reply in _unvaried_replies(outcomes)) and not any(same_repeats(outcomes)):
        yield "No sample's tries differ, so the repeats added no proof."


def _unvaried_replies(outcomes: Sequence[Outcome]) -> set[str]:
    """Return the distinct replies to samples that were tried more than once, or nothing if any of those vary."""
    repeated = {each.sample.origin for each in outcomes if each.sample.trial and each.sample.trial.repeat > 1}
    tries: dict[str, list[str]] = defaultdict(list)
    for each in outcomes if repeated else ():
        if each.sample.origin in repeated and not each.sample.variant and (each.reply or each.tool_calls):
            turns = each.replies or [TurnReply(each.reply, each.reasoning, each.tool_calls)]
            whole = (turn.reasoning + with_calls(turn.text or "", turn.tool_calls) for turn in turns)
            tries[each.sample.origin].append("".join(whole))
    said = [set(replies) for replies in tries.values() if len(replies) > 1]
    return set().union(*said) if all(len(replies) == 1 for replies in said) else set()
