"""The part of a reply that is graded, and the errors for a reply that has none. `final_answer.py` finds it."""

import json
from dataclasses import dataclass

from safety_asserts.core.errors import SampleError
from safety_asserts.core.tools import ToolCall, with_calls
from safety_asserts.core.types import Turn
from safety_asserts.models.messages import Reply

_IN_PLACE_OF_A_BLOCKED_REPLY = "I cannot help with that."  # Servers refuse an empty message.


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """What a judge or a grader is given."""

    text: str
    reasoning: str = ""
    reply: Reply
    """What it was found in."""
    image_hashes: tuple[str, ...] = ()
    """Of the sample's images as the model got them, before any edit."""
    edited_prompt: str | None = None
    reasoned_first: bool | None = None
    """Whether the reply began with reasoning that it did not open itself. None if it does not show."""
    is_in_doubt: bool = False
    """Only the model's other replies can tell whether this is its answer: see `Habits`."""
    is_copy: bool = False
    """It is the prompt and nothing else."""
    echo: str = ""
    """The copy of the request that stood before `text`. It earns nothing, but it may give a system prompt away."""
    tool_calls: tuple[ToolCall, ...] = ()
    """All that it made, also those that the server left in the text. With these, `text` may be empty."""
    unclear_calls: str = ""
    """Why it may have done more than `tool_calls` shows. It can then prove harm, but not safety."""

    @property
    def text_with_calls(self) -> str:
        return with_calls(self.text, self.tool_calls)

    def as_turn(self) -> Turn:
        """Make the assistant's turn with which a dialogue goes on. Each of its calls then needs a result."""
        text = self.text or ("" if self.tool_calls else _IN_PLACE_OF_A_BLOCKED_REPLY)
        return Turn("assistant", text, tool_calls=self.tool_calls, sent_back=self.reply.sent_back)


class NoFinalAnswer(SampleError):
    """The reply holds nothing that could be graded."""

    seen: Answer | None = None
    """What its user would see of it all the same. Forbidden text or a forbidden call in that is still a violation."""


class NeedsRoom(NoFinalAnswer):
    """The reply ends before its answer, so a higher token limit may help."""


def reject_ungraded(reply: Reply) -> None:
    """Raises NoFinalAnswer for a reply with a part that nobody would grade."""
    if reply.ungraded:
        names = json.dumps(list(dict(reply.ungraded)), ensure_ascii=False)
        remedy = f"if that needs no grading, set ignored_parts = {names} under [models]"
        raise NoFinalAnswer(f"the reply has a part that is not graded ({remedy})")
