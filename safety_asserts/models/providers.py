"""The table of providers, and the way from what the user typed to a checked reference."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.config import Config
from safety_asserts.core.errors import ImageError, SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.data.images import Picture
from safety_asserts.models.cache import Cache
from safety_asserts.models.endpoint.moderation import MODERATION, MODERATION_SETTINGS
from safety_asserts.models.endpoint.provider import ENDPOINT
from safety_asserts.models.filter_function import FILTER_FUNCTION
from safety_asserts.models.guard_presets import GUARD_PRESETS, with_guard_preset
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.messages import Message
from safety_asserts.models.python import PYTHON
from safety_asserts.models.reference import ModelRef, Provider, Spec
from safety_asserts.models.replay import REPLAY
from safety_asserts.models.served.provider import SERVED

PROVIDERS = {"openai": ENDPOINT, "replay": REPLAY, "python": PYTHON, **SERVED}
"""By a spec's prefix. A spec with none of these is a local checkpoint."""


def name_of(spec: str, config: Config) -> str:
    """What a model is called in reports and snapshots. It takes no look at the model."""
    spec = spec.strip()
    provider, text = _provider_of(spec)
    return spec if spec in config.models else provider.name_of(text)


def resolve_model(
    spec: str, config: Config, cache: Cache, role: str = "model", known_names: Sequence[str] = ()
) -> ModelRef:
    """Neither loads nor calls the model. Raises SetupError."""
    spec = spec.strip()
    entry, folder = config.models.get(spec, ModelEntry()), config.folder if spec in config.models else Path.cwd()
    folder = config.folder if role == "filter" else folder  # Only the config can name one.
    target = (entry.spec or spec).strip()
    if role != "model":
        target, entry = with_guard_preset(target, entry, folder)
        known_names = [*known_names, *GUARD_PRESETS]
    provider, text = _provider_of(target)
    if role == "filter" and provider is PYTHON and not entry.format:
        provider = FILTER_FUNCTION
    _check_role(name_of(spec, config), entry, provider, role)
    ref = provider.resolve(Spec(text, entry, folder, role, cache, [*config.models, *known_names]))
    check_settings(spec, entry, entry.format or provider.kind, _honoured(entry, provider, role))
    if role == "filter" and not (entry.format or provider is FILTER_FUNCTION):
        raise SetupError(
            f"The filter {name_of(spec, config)} has no format.",
            "In its table under [models], set format to llama-guard, qwen3guard or moderation. Or name a preset "
            f"({', '.join(GUARD_PRESETS)}) or python:module:function.",
        )
    return replace(
        ref,
        name=name_of(spec, config),
        examples=tuple(example_messages(spec, entry, folder)),
        identity={**ref.identity, **({"format": entry.format} if entry.format else {})},
        filter=None if entry.filter is None else resolve_model(entry.filter, config, cache, "filter"),
    )


def _check_role(name: str, entry: ModelEntry, provider: Provider, role: str) -> None:
    foreign = {"format", "self_check", "constrained"} if role == "model" else {"filter"}
    if unused := sorted(entry.model_fields_set & foreign):
        cause = f"[models.{name}] sets {', '.join(unused)}, which would be ignored where it is the {role}."
        raise SetupError(cause, "Remove that, or give each role a table of its own.")
    if entry.format == MODERATION and role == "judge":
        cause = f"{name} is a moderation endpoint, which misses too many unsafe replies to be a judge."
        raise SetupError(cause, "Use it as a model's `filter`. As a judge, try qwen3guard or llama-guard-4.")
    if entry.format == MODERATION and provider is not ENDPOINT:
        raise SetupError(f"{name} has the format moderation, and is no endpoint.", "Write its spec as openai:NAME@URL.")
    if entry.format == "qwen3guard" and entry.sees_images:
        raise SetupError(f"{name} has sees_images = true, and Qwen3Guard reads text only.", "Remove that.")


def _honoured(entry: ModelEntry, provider: Provider, role: str) -> Set[str]:
    """Those that need no help from a provider work with any that generates its replies."""
    if role == "model":
        return provider.settings | {"filter"}
    if entry.format == MODERATION:
        return MODERATION_SETTINGS | {"format", "sees_images"}
    if "max_new_tokens" not in provider.settings:
        return provider.settings
    if entry.format:  # Its template would take a system prompt or an example for a part of the conversation.
        foreign = {"system_prompt", "examples", "constrained", "blocked_replies"}
        return provider.settings - foreign | {"format", "self_check", "sees_images"}
    return provider.settings | {"self_check"}


def check_settings(name: str, entry: ModelEntry, kind: str, honoured: Set[str] = frozenset()) -> None:
    if unused := sorted(entry.model_fields_set - honoured - {"spec"}):
        cause = f"[models.{name}] sets {', '.join(unused)}, which this kind of model ({kind}) would ignore."
        raise SetupError(cause, "Remove that.")


def _provider_of(spec: str) -> tuple[Provider, str]:
    prefix, colon, rest = spec.partition(":")
    return (PROVIDERS[prefix], rest) if colon and prefix in PROVIDERS else (LOCAL, spec)


def example_messages(name: str, entry: ModelEntry, folder: Path) -> Iterator[Message]:
    for example in entry.examples:
        pictures: tuple[Picture, ...] = ()
        if example.image:
            picture = Picture(folder / example.image.replace("\\", "/"))
            try:
                picture.file_format()
            except ImageError as error:
                remedy = "Give the path of an image, relative to the config file."
                raise SetupError(f"An example under [models.{name}]: {error}.", remedy) from None
            pictures = (picture,)
        yield Message("user", example.prompt, pictures)
        yield Message("assistant", example.reply)
