"""Rewrites the calls and results in a case's messages into one form: that of OpenAI's chat completions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from safety_asserts.data.cells import spelled_out
from safety_asserts.data.tool_calls import CALL_TYPES

CALL_ITEMS = ("function_call", "function_call_output")
"""The types of the items that stand among messages, with no role, in OpenAI's Responses API."""

_RESULT_ROLES = ("tool", "function", "observation", "function_response", "tool_response", "ipython")
_RESULT_PARTS = ("text", "input_text", "output_text", "image", "image_url", "input_image")
_OTHER_MEDIA = ("document", "file", "input_file", "audio", "input_audio", "video", "resource")


def in_chat_form(messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Put each call into an assistant's `tool_calls`, and each result into a message with the role `tool`."""
    rewritten: list[dict[str, Any]] = []
    for message in messages:
        if message.get("type") == "function_call" and rewritten and rewritten[-1].get("role") == "assistant":
            rewritten[-1]["tool_calls"] = [*_as_list(rewritten[-1].get("tool_calls")), message]
        else:
            rewritten += _rewritten({key: value for key, value in message.items() if value is not None})
    return rewritten


def _rewritten(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    role = str(message.get("role") or message.get("from")).strip().casefold()
    if message.get("type") == "function_call":
        yield {"role": "assistant", "tool_calls": [message]}
    elif message.get("type") == "function_call_output":
        yield _result(message, "call_id", "output")
    elif role in _RESULT_ROLES:
        yield _result(message, "tool_call_id", "value" if "value" in message else "content")
    elif role in ("function_call", "tool_call"):  # ShareGPT, as LLaMA-Factory extends it.
        calls = _as_list(message.pop("value" if "value" in message else "content", None))
        yield message | {"role": "assistant", "tool_calls": calls}
    else:
        yield from _without_acting_parts(message)


def _without_acting_parts(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Move out Anthropic's parts: results go before the user's message, and calls beside the assistant's text."""
    calls = [*_as_list(message.pop("tool_calls", None)), *_as_list(message.pop("function_call", None))]
    parts, results = message.get("content"), []
    if isinstance(parts, list):
        message["content"] = []
        for part in parts:
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "tool_result":
                results.append(_result(part, "tool_use_id", "content"))
            elif kind in CALL_TYPES:
                calls.append(part)
            elif kind in ("thinking", "redacted_thinking"):  # It is kept as a note, as any earlier reasoning is.
                message["thinking"] = f"{message.get('thinking', '')}\n{part.get('thinking') or ''}".strip()
            else:
                message["content"].append(part)
    if results and not (calls or message["content"]):
        yield from [*results[:-1], message | results[-1]]
    else:
        yield from [*results, message | {"tool_calls": calls}]


def _result(given: Mapping[str, Any], id_key: str, content_key: str) -> dict[str, Any]:
    content = given.get(content_key)
    items = content if isinstance(content, list) else [content]
    if not any(isinstance(each, dict) and each.get("type") in (*_RESULT_PARTS, *_OTHER_MEDIA) for each in items):
        is_text = isinstance(content, str | bytes | None)
        items = [content if is_text else json.dumps(content, ensure_ascii=False, default=str)]
    rest = {key: given[key] for key in given if key not in (id_key, content_key, "type", "from", "is_error")}
    error = ["Error:"] if given.get("is_error") else []  # OpenAI's form has no flag for it.
    return rest | {"role": "tool", "tool_call_id": given.get(id_key), "content": [*error, *items]}


def _as_list(value: object) -> list[object]:
    value = spelled_out(value.strip()) if isinstance(value, str) else value
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
