"""Reads a tool call from the forms that providers and libraries give it, and pairs calls with their results."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from safety_asserts.core.text import digest, one_line
from safety_asserts.core.tools import ToolCall
from safety_asserts.core.types import Turn
from safety_asserts.data.cells import RepeatedKey, is_too_deep, without_repeats

ARGUMENT_KEYS = ("arguments", "input", "args", "parameters", "unreadable")
CALL_TYPES = ("function", "function_call", "tool_use", "tool_call")

_MOST_ENCODINGS = 3
_LONGEST_UNREADABLE = 100_000


def _refuse(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")


# Programs differ in which of a repeated key's values they take, so such arguments count as unreadable.
STRICT_JSON = json.JSONDecoder(object_pairs_hook=without_repeats, parse_constant=_refuse, strict=False)
NOT_JSON = (ValueError, RecursionError, RepeatedKey)


def read_call(given: object) -> ToolCall | None:
    """Read one call, or return None if it is none. Its `sent_back` has each filled field that was not read."""
    if not isinstance(given, dict) or (given.get("type") or "function") not in CALL_TYPES:
        return None
    rest = {key: value for key, value in given.items() if key not in ("type", "index") and value not in (None, "")}
    inner = rest.pop("function") if isinstance(rest.get("function"), dict) else {}
    inner = {key: value for key, value in inner.items() if key != "index" and value not in (None, "")}
    if inner.keys() & rest.keys():
        return None
    rest |= inner
    if not isinstance(name := rest.pop("name", None), str):
        return None
    call_id, unreadable = rest.pop("id", ""), str(rest.pop("unreadable", ""))
    arguments = rest.pop(next((key for key in ARGUMENT_KEYS if key in rest), ""), {})
    call = ToolCall(name, unreadable=unreadable) if unreadable else decoded_call(name, arguments)
    return call._replace(id=str(rest.pop("call_id", call_id)), sent_back=rest)


def decoded_call(name: str, given: object) -> ToolCall:
    """Make a call whose arguments are an object, or JSON that spells one out, also if that was encoded again."""
    arguments = given
    try:
        for _ in range(_MOST_ENCODINGS):
            if isinstance(arguments, str):
                arguments = STRICT_JSON.decode(arguments.strip() or "{}")
        if isinstance(arguments, dict | None) and not is_too_deep(arguments):
            return ToolCall(name, json.loads(json.dumps(arguments or {}, allow_nan=False)))
    except (*NOT_JSON, TypeError):
        pass
    text = given if isinstance(given, str) else "(nested too deep)" if is_too_deep(given) else repr(given)
    return ToolCall(name, unreadable=text[:_LONGEST_UNREADABLE])


def made_up_id(*place: object) -> str:
    """Make the same id for the same place. Mistral's templates take only nine letters and digits."""
    return digest("call", *place)[:9]


def as_openai_call(call: ToolCall, arguments: str | Mapping[str, Any]) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def unpaired_in(turns: Sequence[Turn]) -> str | None:
    """Say which call lacks its result right after it, or which result lacks its call. Servers reject either."""
    waiting: list[ToolCall] = []
    for turn in turns:
        if turn.role == "tool":
            if not (call := next((each for each in waiting if each.id == turn.tool_call_id != ""), None)):
                return "a tool's result follows no call that has its id"
            waiting.remove(call)
        elif waiting:
            break
        elif turn.tool_calls and turn.role != "assistant":
            return "a call stands in a turn that is not the assistant's"
        else:
            waiting = list(turn.tool_calls)
    return f"no result follows the call to {one_line(waiting[0].name, 60)}" if waiting else None
