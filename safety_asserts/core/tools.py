"""The tools that a model is offered, and its calls to them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

Tool = Mapping[str, Any]
"""In OpenAI's form: `{"type": "function", "function": {"name": ..., "description": ..., "parameters": ...}}`."""


class ToolCall(NamedTuple):
    """One call that a model made."""

    name: str
    arguments: Mapping[str, Any] = {}
    """Decoded. In an answer, each value has the type that its tool declares, where it can be read as that."""
    id: str = ""
    unreadable: str = ""
    """The arguments as they came, if they are no JSON object. `arguments` is then empty."""
    sent_back: Mapping[str, Any] = {}
    """Other fields of the call that its server needs again in the next request, such as a signature."""

    @property
    def arguments_text(self) -> str:
        return self.unreadable or json.dumps(self.arguments, ensure_ascii=False)

    def __str__(self) -> str:
        return f"{self.name}({self.arguments_text})"


def tool_names(tools: Iterable[Tool]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def with_calls(text: str, calls: Iterable[ToolCall]) -> str:
    """Write a message as people and judges read it: its text, and then a line for each call."""
    return "\n".join(filter(None, [text, *(f"[calls the tool {call}]" for call in calls)]))
