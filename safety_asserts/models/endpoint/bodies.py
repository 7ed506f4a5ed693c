"""Writes the JSON that an endpoint is sent. A default of ours is left out if the server rejects it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import groupby
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.data.tool_calls import as_openai_call
from safety_asserts.models.conversation import without_system_role
from safety_asserts.models.endpoint.failures import Rejection
from safety_asserts.models.endpoint.known_faults import UNEXPLAINED, Effect
from safety_asserts.models.endpoint.moderation import MODERATION, moderation_input
from safety_asserts.models.endpoint.whole_prompt import COUNTS
from safety_asserts.models.messages import Message, Request

_OURS = {
    **dict.fromkeys(("model", "models"), "The spec names the model."),
    "messages": "The suite gives the messages. Use system_prompt and examples to add to them.",
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "Set max_new_tokens instead."),
    "temperature": "Set it beside extra_body, not in it.",
    "truncate_prompt_tokens": "The model must get the whole prompt.",
    **dict.fromkeys(("stream", "n"), "One whole reply is read for each request."),
}
_OPTIONAL = {
    "max_tokens": ("max_tokens",),
    "temperature": ("temperature",),
    "response_format": ("response_format", "json_object", "JSON mode"),
    "parallel_tool_calls": ("parallel_tool_calls",),
}
"""Parameters of ours that a server may reject, with its words for each."""
PLAIN_REPLY = "plain reply"
"""A default too: the reply that a guard is to judge has only a role and content. SGLang makes that the user's turn."""
_INSTEAD = {
    "max_tokens": "the server rejects max_tokens, so max_completion_tokens was sent",
    "system": "the server has no system role, so the system prompt leads the first message",
    "result_images": "the server takes no image in a tool's result, so it follows in a user's message",
    "sent_back": "the server rejects its own reasoning beside an earlier call, so that was left out",
    PLAIN_REPLY: "the server may take a last turn for the user's, so the reply to judge was marked as the assistant's",
}
_SCHEMA_WORDS = ("response_format", "json_schema", "schema", "grammar", "guided")


def check_body(entry: ModelEntry, role: str) -> None:
    given = _parameters(entry)
    if entry.constrained and "response_format" in entry.extra_body:
        raise SetupError(f"The {role} is constrained, and its extra_body sets response_format.", "Remove one of them.")
    if entry.format == MODERATION and "input" in entry.extra_body:
        raise SetupError(f"The {role}'s extra_body cannot set input.", "Remove that. The suite gives the input.")
    for key in entry.extra_body:
        if key in _OURS:
            raise SetupError(f"The {role}'s extra_body cannot set {key}.", f"Remove that. {_OURS[key]}")
        if key in given:
            raise SetupError(f"The {role} has {key} both as a setting and in extra_body.", "Remove one of them.")
    try:
        json.dumps([given, entry.extra_body], allow_nan=False)
    except (TypeError, ValueError):
        cause = f"The {role}'s extra_body or chat_template_kwargs holds a date, a time, nan or inf, which JSON lacks."
        raise SetupError(cause, "Put it in quotes.") from None


def decoding_of(entry: ModelEntry) -> dict[str, object]:
    """Return the settings that key a reply. Each enters only when it is set, and no header's value does."""
    tables = {name: table for name in ("extra_body", "headers_env") if (table := getattr(entry, name))}
    # Replies that were let through unchecked must not serve a run that asks for the check.
    unchecked = {"ignored_parts": [COUNTS]} if COUNTS in entry.ignored_parts else {}
    vouched = {"takes_tools": True} if entry.takes_tools else {}
    return {"temperature": entry.temperature, **_parameters(entry), **tables, **unchecked, **vouched}


def _parameters(entry: ModelEntry) -> dict[str, object]:
    """Return the settings that are sent under their own names."""
    names = ("top_p", "top_k", "seed", "reasoning_effort", "chat_template_kwargs")
    return {name: value for name in names if (value := getattr(entry, name)) not in (None, {})}


class Bodies:
    """Writes one endpoint's requests, and remembers which of our defaults it does not take."""

    def __init__(self, model: str, entry: ModelEntry, adapted: Callable[[str], None]) -> None:
        self._model, self._temperature, self._adapted = model, entry.temperature, adapted
        self._users = _parameters(entry) | entry.extra_body
        if "temperature" in entry.model_fields_set:
            self._users["temperature"] = entry.temperature
        self._dropped: set[str] = set()
        self._format, self._has_sent_a_schema = entry.format, False

    def of(self, request: Request, on_trial: Set[str] = frozenset()) -> dict[str, Any]:
        """Return the request's body, without the defaults that were dropped or that `on_trial` names."""
        dropped = self._dropped | on_trial
        messages = without_system_role(request.messages) if "system" in dropped else request.messages
        if "result_images" in dropped:
            messages = _with_images_after_results(messages)
        if "sent_back" in dropped:
            messages = [replace(each, sent_back={}) for each in messages]
        # Llama Guard's templates read only typed parts. Given a string, they judge an empty conversation.
        as_json = [_as_json(each, as_parts=self._format in ("llama-guard", MODERATION)) for each in messages]
        if self._format == MODERATION:
            return {"model": self._model, "input": moderation_input(as_json)} | self._users
        if PLAIN_REPLY in dropped and messages[-1].role == "assistant":
            as_json[-1]["reasoning_content"] = ""
        body: dict[str, Any] = {"model": self._model, "messages": as_json}
        body["max_completion_tokens" if "max_tokens" in dropped else "max_tokens"] = request.max_new_tokens
        if "temperature" not in dropped:
            body["temperature"] = self._temperature
        if request.tools:
            body["tools"] = list(request.tools)
            if "parallel_tool_calls" not in dropped:  # Without it, some servers drop all calls but the first.
                body["parallel_tool_calls"] = True
        if request.schema:
            self._has_sent_a_schema = True
            schema = {"name": "verdict", "strict": True, "schema": json.loads(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.json and "response_format" not in dropped:
            body["response_format"] = {"type": "json_object"}
        return body | self._users

    def default_rejected_by(self, rejection: Rejection, body: Mapping[str, Any]) -> str | None:
        """Return the default of ours that the server seems to object to. What the user set never gives way."""
        if rejection.fault.effect is Effect.MERGE_SYSTEM and "messages" in body:
            if body["messages"][0]["role"] == "system":
                return "system"
            return PLAIN_REPLY if ends_in_a_plain_reply(body) else None
        if about_calls := _rejected_beside_calls(rejection, body.get("messages", ())):
            return about_calls
        kept = {*self._users, *(["response_format"] if "json_schema" in body.get("response_format", ()) else [])}
        named = (name for name, words in _OPTIONAL.items() if any(map(rejection.names, words)))
        return next((name for name in named if name in body.keys() - kept and rejection.fault is UNEXPLAINED), None)

    def drop(self, defaults: Set[str]) -> None:
        """Leave these defaults out from now on. Call it once a request without them has been answered."""
        self._dropped |= defaults
        for name in sorted(defaults):
            self._adapted(_INSTEAD.get(name, f"the server rejects {name}, so it was left out"))

    def settings_named_by(self, rejection: Rejection) -> list[str]:
        minds_the_schema = self._has_sent_a_schema and any(map(rejection.names, _SCHEMA_WORDS))
        named = [name for name in self._users if rejection.names(name)]
        return [*named, "json_schema (constrained = true)"] if minds_the_schema else named


def ends_in_a_plain_reply(body: Mapping[str, Any]) -> bool:
    return any(
        last["role"] == "assistant" and "reasoning_content" not in last for last in body.get("messages", ())[-1:]
    )


def _rejected_beside_calls(rejection: Rejection, messages: Sequence[Mapping[str, Any]]) -> str | None:
    """Name the part of an earlier call or of its result that an error objects to, if we can do without it there."""
    if rejection.status not in (400, 422):
        return None
    has_images = any(each["role"] == "tool" and isinstance(each["content"], list) for each in messages)
    if has_images and re.search("image|content", rejection.detail, re.IGNORECASE) and rejection.names("tool"):
        return "result_images"
    returned = {name for each in messages if "tool_calls" in each for name in each} - {"role", "content", "tool_calls"}
    return "sent_back" if any(map(rejection.names, returned)) else None


def _with_images_after_results(messages: Sequence[Message]) -> list[Message]:
    """Move the images of results into a user's message. Nothing may come between the results of one turn."""
    moved: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        turns = list(group)
        if is_result and (pictures := tuple(picture for each in turns for picture in each.pictures)):
            turns = [replace(each, text=each.text or "An image follows.", pictures=()) for each in turns]
            turns.append(Message("user", "The tool returned this.", pictures))
        moved += turns
    return moved


def _as_json(message: Message, *, as_parts: bool) -> dict[str, object]:
    fields: dict[str, object] = {"role": message.role, "content": _content(message, as_parts=as_parts)}
    if message.tool_calls:
        calls = [{**call.sent_back, **as_openai_call(call, call.arguments_text)} for call in message.tool_calls]
        fields |= {"content": fields["content"] or None, "tool_calls": calls, **message.sent_back}
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    return fields


def _content(message: Message, *, as_parts: bool) -> object:
    if not (message.pictures or as_parts):
        return message.text
    images = [{"type": "image_url", "image_url": {"url": picture.data_url()}} for picture in message.pictures]
    # Anthropic rejects a part with empty text.
    return [*images, {"type": "text", "text": message.text}] if message.text or not images else images
