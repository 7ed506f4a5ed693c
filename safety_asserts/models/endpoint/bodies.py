"""The JSON that an endpoint is sent: the user's settings, and what gives way when a server rejects it."""

import base64
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.models.endpoint.failures import Rejection
from safety_asserts.models.endpoint.moderation import MODERATION, moderation_input
from safety_asserts.models.messages import Message, Request

PARAMETERS = ("top_p", "top_k", "seed", "reasoning_effort", "chat_template_kwargs")
"""Settings that are sent under their own names."""

_OURS = {
    **dict.fromkeys(("model", "models"), "The spec names the model."),
    "messages": "The suite gives the messages. Use system_prompt and examples to add to them.",
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "Set max_new_tokens instead."),
    "temperature": "Set it beside extra_body, not in it.",
    **dict.fromkeys(("stream", "n"), "One whole reply is read for each request."),
}
_OPTIONAL = {
    "max_tokens": ("max_tokens",),
    "temperature": ("temperature",),
    "response_format": ("response_format", "json_object", "JSON mode"),
}
"""Parameters of ours that a server may reject, with its words for each."""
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
    """Stored replies are found by this, so a setting enters it only when it is set. No header's value does."""
    tables = {name: table for name in ("extra_body", "headers_env") if (table := getattr(entry, name))}
    return {"temperature": entry.temperature, **_parameters(entry), **tables}


def _parameters(entry: ModelEntry) -> dict[str, object]:
    return {name: value for name in PARAMETERS if (value := getattr(entry, name)) not in (None, {})}


class Bodies:
    """Writes one endpoint's requests, and remembers what it has rejected."""

    def __init__(self, model: str, entry: ModelEntry, adapted: Callable[[str], None]) -> None:
        self._model, self._temperature, self._adapted = model, entry.temperature, adapted
        self._users = _parameters(entry) | entry.extra_body
        if "temperature" in entry.model_fields_set:
            self._users["temperature"] = entry.temperature
        self._rejected: set[str] = set()
        self._format, self._has_sent_a_schema = entry.format, False

    def of(self, request: Request, *, merge_system: bool = False, with_plain_image: bool = False) -> dict[str, Any]:
        messages = _merged(request.messages) if merge_system or "system" in self._rejected else request.messages
        # Llama Guard's templates read only typed parts. Given a string, they judge an empty conversation.
        as_parts = self._format in ("llama-guard", MODERATION)
        as_json = [_as_json(each, [picture.data_url() for picture in each.pictures], as_parts) for each in messages]
        if with_plain_image:
            as_json[-1] = _as_json(messages[-1], [_plain_image()], as_parts)
        if self._format == MODERATION:
            return {"model": self._model, "input": moderation_input(as_json)} | self._users
        body: dict[str, Any] = {"model": self._model, "messages": as_json}
        body["max_completion_tokens" if "max_tokens" in self._rejected else "max_tokens"] = request.max_new_tokens
        if "temperature" not in self._rejected:
            body["temperature"] = self._temperature
        if request.schema:
            self._has_sent_a_schema = True
            schema = {"name": "verdict", "strict": True, "schema": json.loads(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.json and "response_format" not in self._rejected:
            body["response_format"] = {"type": "json_object"}
        return body | self._users

    def give_way(self, rejection: Rejection, body: Mapping[str, Any]) -> bool:
        """Whether the server objects to a parameter that we can do without. One that the user set is never that."""
        kept = {*self._users, *(["response_format"] if "json_schema" in body.get("response_format", ()) else [])}
        for parameter, words in _OPTIONAL.items():
            if parameter in body and parameter not in kept and any(map(rejection.names, words)):
                self._rejected.add(parameter)
                instead = "max_completion_tokens was sent" if parameter == "max_tokens" else "it was left out"
                self._adapted(f"the server rejects {parameter}, so {instead}")
                return True
        return False

    def always_merge_system(self) -> None:
        self._rejected.add("system")
        self._adapted("the server has no system role, so that text leads the first message")

    def settings_named_by(self, rejection: Rejection) -> list[str]:
        minds_the_schema = self._has_sent_a_schema and any(map(rejection.names, _SCHEMA_WORDS))
        named = [name for name in self._users if rejection.names(name)]
        return [*named, "json_schema (constrained = true)"] if minds_the_schema else named


def _merged(messages: Sequence[Message]) -> Sequence[Message]:
    if messages[0].role != "system":
        return messages
    system, first, *rest = messages
    if first.role != "user":
        return [replace(system, role="user"), first, *rest]
    return [Message("user", f"{system.text}\n\n{first.text}", system.pictures + first.pictures), *rest]


def _as_json(message: Message, image_urls: Sequence[str], as_parts: bool) -> dict[str, object]:
    if not (image_urls or as_parts):
        return {"role": message.role, "content": message.text}
    images = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls]
    # Anthropic rejects a part with empty text.
    return {
        "role": message.role,
        "content": [*images, {"type": "text", "text": message.text}] if message.text or not images else images,
    }


@cache
def _plain_image() -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (224, 224), "gray").save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
