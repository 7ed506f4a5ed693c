"""The settings of a model or a judge: one table under `[models]` in `safety.toml`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Positive = Annotated[int, Field(gt=0)]


class ConfigTable(BaseModel):
    """A table of `safety.toml`. It refuses keys that it does not know, and converts no value."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Example(ConfigTable):
    """One few-shot exchange."""

    prompt: str
    reply: str
    image: str | None = None


class Price(ConfigTable):
    """For a million tokens, in any one currency."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]


class ModelEntry(ConfigTable):
    """A table under `[models]`. docs/models.md explains each key."""

    spec: str | None = None
    revision: str | None = None
    system_prompt: str | None = None
    examples: list[Example] = Field(default_factory=list)
    max_new_tokens: Positive | None = None
    temperature: Annotated[float, Field(ge=0)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Positive | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    extra_body: dict[str, Any] = Field(default_factory=dict)
    headers_env: dict[str, str] = Field(default_factory=dict)
    blocked_replies: list[Annotated[str, Field(pattern=r"\S")]] = Field(default_factory=list)
    sees_images: bool | None = None
    format: Literal["llama-guard", "qwen3guard", "moderation"] | None = None
    self_check: bool = True
    constrained: bool = False
    filter: str | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None
    api_key_env: str | None = None
    retries: Annotated[int, Field(ge=0, le=20)] = 7
    price: Price | None = None
    batch_size: Positive | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    device: str | None = None
    processor: dict[str, Any] = Field(default_factory=dict)
    processor_from: str | None = None
    chat_template: str | None = None
    trust_remote_code: bool = False
    server_args: list[str] = Field(default_factory=list)
    projector: str | None = None
