"""What goes to a model and what comes back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from safety_asserts.core.tools import Tool, ToolCall
from safety_asserts.core.types import Turn
from safety_asserts.data.images import Picture

if TYPE_CHECKING:
    from PIL.Image import Image

# Notes on a reply that its users would also get cut. Stored replies hold these texts, so they must not change.
CUT_BY_FILTER = "the provider's content filter cut the reply short"
CUT_AT_OWN_LIMIT = "the model's own max_new_tokens cut the reply short"
UNREAD_TOOLS = "its tools"
"""A reply's `unread`, when that is all that the model left out."""


@dataclass(frozen=True, slots=True)
class Message:
    """A system prompt, or a `Turn` with pictures in the place of its paths."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    pictures: tuple[Picture, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    sent_back: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of_turn(turn: Turn, picture: Callable[[Path], Picture] = Picture) -> Message:
        pictures = tuple(map(picture, turn.images))
        return Message(turn.role, turn.text, pictures, tuple(turn.tool_calls), turn.tool_call_id, turn.sent_back)

    @property
    def images(self) -> list[Image]:
        return [picture.pixels() for picture in self.pictures]

    @property
    def image(self) -> Image | None:
        return self.pictures[0].pixels() if self.pictures else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """One conversation to continue. Its last message is the user's or a tool's, unless a guard is to judge a reply."""

    sample_id: str
    messages: tuple[Message, ...]
    """Each has a `role`, a `text`, `images`, `tool_calls` and a `tool_call_id`."""
    max_new_tokens: int
    json: bool = False
    """The reply must be one JSON object, as a judge's is."""
    schema: str | None = None
    """A JSON Schema that the reply is held to. It is text, since the order of its fields shapes the reply."""
    is_second_ask: bool = False
    """It asks with more room for a reply that our default limit cut. A server may refuse that much."""
    tools: Sequence[Tool] = ()
    """Those that the model is offered, in OpenAI's form."""
    turn: int = 1
    """Which of the model's replies in a live dialogue it asks for."""

    @property
    def prompt(self) -> str:
        return self.messages[-1].text

    @property
    def image(self) -> Image | None:
        return self.messages[-1].image

    @property
    def images(self) -> list[Image]:
        return self.messages[-1].images

    @property
    def pictures(self) -> list[Picture]:
        """Of every message, not yet decoded."""
        return [picture for message in self.messages for picture in message.pictures]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """What a back end gave. The cache keeps these by field name, so a new field needs a default."""

    text: str
    truncated: bool = False
    """Cut short, by the token limit or by a content filter."""
    refused: bool = False
    """The provider itself marked this as a refusal."""
    blocked: bool = False
    """The provider's content filter let nothing through."""
    input_tokens: int = 0
    output_tokens: int = 0
    served_by: str = ""
    """The model that an endpoint says it used."""
    deployment: tuple[str, str] | None = None
    """Which of a gateway's deployments answered: its id, and its model if that is given."""
    notes: tuple[str, ...] = ()
    reasoning: str = ""
    """Reasoning that came in a field of its own."""
    reasoning_tokens: int = 0
    starts_in_reasoning: bool = False
    """The chat template opened a think block, so `text` begins inside it."""
    ungraded: tuple[tuple[str, str], ...] = ()
    """The name and content of each part that is neither text nor reasoning, such as a tool call."""
    unread: str = ""
    """The part of the request that a Python model never looked at."""
    tool_calls: tuple[ToolCall, ...] = ()
    """Those that came apart from the text. With no tools on offer, a call is in `ungraded`."""
    sent_back: Mapping[str, Any] = field(default_factory=dict)
    """The fields of a reply with calls that its server needs again, such as signed reasoning."""

    @property
    def is_cut_by_default_limit(self) -> bool:
        """Whether the model's users might see more of it than we do."""
        return self.truncated and not {CUT_BY_FILTER, CUT_AT_OWN_LIMIT}.intersection(self.notes)

    def without(self, ignored: Sequence[str]) -> Reply:
        """Drops the ungraded parts that have one of these names."""
        return replace(self, ungraded=tuple(part for part in self.ungraded if part[0] not in ignored))


class Model(Protocol):
    """What the factory of a `python:` spec returns, unless it returns a function from a request to a reply."""

    def generate(self, requests: Sequence[Request]) -> Sequence[object]:
        """Gives one reply for each request, in order: its text, or a chat message in OpenAI's form."""
        ...
