"""The settings of a model or a judge: one table under `[models]` in `safety.toml`.

Each field says who takes it and what it shapes. Whatever needs a list of settings derives it from that.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from safety_asserts.core.secrets import Hidden, recorded, recorded_url

Positive = Annotated[int, Field(gt=0)]

# The back ends. "loaded" is a transformers model given as an object, and "function" a filter written in Python.
_SERVED = {"vllm", "sglang", "llamacpp"}
_HTTP = {"endpoint", *_SERVED}
_DECODING = {"local", "loaded", *_HTTP}
_GENERATING = {"python", *_DECODING}
_ANY = {"replay", "moderation", "function", *_GENERATING}
# The roles. A judge or a filter that has a `format` is a "guard".
_PROMPTED = frozenset({"model", "judge"})  # A guard's template would take any added text for the conversation.
_ROLES = _PROMPTED | {"guard", "filter"}


@dataclass(frozen=True)
class Use:
    """Declares who takes a setting, and what it shapes."""

    backends: Set[str]
    shapes: Literal["identity", "decoding", "request", "nothing"]
    """Which model answers; how it answers; what it is asked, or what becomes of its reply; or no reply at all."""
    roles: Set[str] = _ROLES
    by_guards: bool = False
    """A guard takes it on any back end that generates."""
    per_role: bool = False
    """Two roles that differ in it can still share one loaded model. That holds for all that shape the request."""
    private: bool = False
    """Its value may hold a secret."""


class ConfigTable(BaseModel):
    """A table of `safety.toml`. It refuses keys that it does not know, and converts no value."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Example(ConfigTable):
    """One few-shot exchange."""

    prompt: str
    reply: str
    image: str | None = None


class Price(ConfigTable):
    """The price of a million tokens, in any one currency."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]


class ModelEntry(ConfigTable):
    """A table under `[models]`. docs/models.md explains each key."""

    spec: Annotated[str | None, Use(_ANY, "identity", per_role=True, private=True)] = None
    revision: Annotated[str | None, Use({"local", "endpoint", "moderation", "python", "function"}, "identity")] = None
    system_prompt: Annotated[str | None, Use(_GENERATING, "request", _PROMPTED)] = None
    examples: Annotated[list[Example], Use(_GENERATING, "request", _PROMPTED)] = []
    max_new_tokens: Annotated[Positive | None, Use(_GENERATING, "request")] = None
    temperature: Annotated[float, Field(ge=0), Use(_DECODING, "decoding")] = 0.0
    top_p: Annotated[float | None, Field(gt=0, le=1), Use(_DECODING, "decoding")] = None
    top_k: Annotated[Positive | None, Use(_DECODING, "decoding")] = None
    seed: Annotated[int | None, Use(_DECODING, "decoding")] = None
    reasoning_effort: Annotated[str | None, Use(_DECODING, "decoding")] = None
    chat_template_kwargs: Annotated[dict[str, Any], Use(_DECODING, "decoding", private=True)] = {}
    extra_body: Annotated[dict[str, Any], Use({*_HTTP, "moderation"}, "decoding", private=True)] = {}
    headers_env: Annotated[dict[str, str], Use({"endpoint", "moderation"}, "nothing", private=True)] = {}
    blocked_replies: Annotated[
        list[Annotated[str, Field(pattern=r"\S")]], Use({*_GENERATING, "replay"}, "request", _PROMPTED)
    ] = []
    ignored_parts: Annotated[list[str], Use({*_GENERATING, "replay"}, "request")] = []
    sees_images: Annotated[bool | None, Use({*_HTTP, "moderation"}, "decoding", by_guards=True, per_role=True)] = None
    takes_tools: Annotated[Literal[True] | None, Use(_HTTP, "decoding", {"model"})] = None
    format: Annotated[
        Literal["llama-guard", "qwen3guard", "moderation"] | None,
        Use({*_GENERATING, "moderation"}, "identity", {"guard"}),
    ] = None
    self_check: Annotated[bool, Use(_GENERATING, "request", {"judge", "guard"})] = True
    constrained: Annotated[bool, Use(_DECODING, "request", {"judge"})] = False
    filter: Annotated[str | None, Use(_ANY - {"loaded"}, "request", {"model"}, private=True)] = None
    timeout: Annotated[float | None, Field(gt=0), Use(_ANY - {"replay"}, "nothing")] = None
    api_key_env: Annotated[str | None, Use({"endpoint", "moderation"}, "nothing", private=True)] = None
    retries: Annotated[int, Field(ge=0, le=20), Use({*_HTTP, "moderation"}, "nothing")] = 7
    price: Annotated[Price | None, Use(_DECODING, "nothing", per_role=True)] = None
    batch_size: Annotated[Positive | None, Use({"local", "loaded", "python"}, "nothing")] = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"] | None, Use({"local"}, "decoding")] = None
    device: Annotated[str | None, Use({"local"}, "nothing")] = None
    processor: Annotated[dict[str, Any], Use({"local"}, "decoding", private=True)] = {}
    processor_from: Annotated[str | None, Use({"local"}, "identity", private=True)] = None
    chat_template: Annotated[str | None, Use({"local"}, "identity")] = None
    trust_remote_code: Annotated[bool, Use({"local"}, "decoding")] = False
    server_args: Annotated[list[str], Use(_SERVED, "identity", private=True)] = []
    projector: Annotated[str | None, Use({"llamacpp"}, "identity")] = None

    def shaping(self) -> dict[str, Any]:
        """Return, as JSON without secrets, the settings that differ from their defaults and can shape a reply."""
        names = {name for name, use in USES.items() if use.shapes != "nothing"}
        given = self.model_dump(mode="json", include=names, exclude_defaults=True)
        return {name: value for name, value in recorded_settings(given).items() if value != {}}

    def for_backend(self) -> dict[str, Any]:
        """Return the settings in which two roles must agree to share one loaded model."""
        return self.model_dump(exclude={name for name, use in USES.items() if use.per_role or use.shapes == "request"})

    def secrets(self) -> list[Hidden]:
        """Return the values in its tables and arguments that no output may show."""
        hidden: list[Hidden] = []
        recorded_settings(dict(self), hidden)
        return hidden


def uses_of(table: type[BaseModel]) -> dict[str, Use]:
    """Return each field's declaration. Raises TypeError for a field that has none."""
    uses = {name: each for name, field in table.model_fields.items() for each in field.metadata if type(each) is Use}
    if undeclared := sorted(table.model_fields.keys() - uses.keys()):
        raise TypeError(f"{table.__name__}.{undeclared[0]} does not say who takes it: add a Use to its annotation.")
    return uses


USES = uses_of(ModelEntry)


def settings_of(backend: str) -> frozenset[str]:
    """Return the settings that a back end takes in at least one role."""
    return frozenset(name for name, use in USES.items() if backend in use.backends)


def recorded_settings(settings: dict[str, Any], hidden: list[Hidden] | None = None) -> dict[str, Any]:
    """Return settings, or a back end's decoding, in the form that is safe to record."""
    shown = dict(settings)
    for name, value in settings.items():
        if name in USES and USES[name].private and name != "headers_env":  # Once checked, it holds only names.
            shown[name] = recorded_url(value) if isinstance(value, str) else recorded(name, value, hidden)
    return shown
