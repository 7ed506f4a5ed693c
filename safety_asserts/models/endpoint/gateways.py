"""Reads from a gateway's headers who answered: the model that was asked, a fallback, or the gateway's cache."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from safety_asserts.core.text import one_line
from safety_asserts.models.endpoint.failures import Unreadable

# A gateway that stands before another puts a prefix on the other's headers.
_FALLBACK_COUNT = re.compile(r".*(attempted-fallbacks|fallback-index|cf-aig-step)")  # LiteLLM, Helicone, Cloudflare
_CACHE_STATUS = re.compile(r"(?!.*(prompt|prefix|kv)).*\bcache(-status)?")  # A prompt's cache holds no replies.
_HIT = re.compile(r"(?<![a-z])hit\b", re.IGNORECASE)

_FELL_BACK = "a gateway let a fallback answer (check that the model is up, and turn off its fallbacks)"
_WAS_CACHED = "a gateway answered from its cache (turn that off for this model or key)"


class Gateway:
    """Whatever stands before one endpoint's model. It is sent nothing extra until it has shown the need."""

    def __init__(self, model: str, adapted: Callable[[str], None]) -> None:
        self._model, self._adapted = model, adapted
        self._switches: dict[str, object] = {}

    def switched(self, body: dict[str, Any]) -> dict[str, Any]:
        """Add to a body the fields that turn off LiteLLM's fallbacks and cache, as far as they are needed."""
        return body | self._switches if self._switches else body

    def must_ask_again(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> bool:
        """Whether LiteLLM answered in the model's place, and can be told not to. Raises Unreadable if it cannot."""
        given = {name.lower(): value.strip() for name, value in headers.items() if value.strip()}
        # At its own rate limits LiteLLM counts no fallback, and only names another group. So does a key's alias.
        is_another_group = given.get("x-litellm-model-group", self._model) != self._model
        switches: dict[str, object] = {}
        if is_another_group or given.get("x-litellm-attempted-fallbacks", "0") != "0":
            switches["disable_fallbacks"] = True
        if "x-litellm-cache-key" in given:
            switches["cache"] = {"no-cache": True}
        if unsent := {name: value for name, value in switches.items() if body.get(name) != value}:
            self._switches |= unsent
            for name in unsent:
                self._adapted(f"LiteLLM was told not to use its {name.removeprefix('disable_')}")
            return True
        for name, value in given.items():
            if value != "0" and _FALLBACK_COUNT.fullmatch(name):
                raise Unreadable(_FELL_BACK, f"{name}: {value}")
            if name.endswith("x-litellm-cache-key") or (_HIT.search(value) and _CACHE_STATUS.fullmatch(name)):
                raise Unreadable(_WAS_CACHED, f"{name}: {value}")
        return False


def deployment_in(headers: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the id of the LiteLLM deployment that answered, and its model's name without the provider's."""
    name = headers.get("x-litellm-model-name", "").split("/", 1)[-1]
    return (one_line(given), one_line(name)) if (given := headers.get("x-litellm-model-id")) else None
