"""The table of providers, and the way from what the user typed to a checked reference."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.config import Config
from safety_asserts.core.errors import ImageError, SetupError
from safety_asserts.core.model_entry import USES, ModelEntry, settings_of
from safety_asserts.core.secrets import recorded_url
from safety_asserts.data.images import Picture
from safety_asserts.models.cache import Cache
from safety_asserts.models.endpoint.moderation import MODERATION
from safety_asserts.models.endpoint.provider import ENDPOINT
from safety_asserts.models.filter_function import FILTER_FUNCTION
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.messages import Message
from safety_asserts.models.python import PYTHON
from safety_asserts.models.reference import ModelRef, Provider, Spec
from safety_asserts.models.replay import REPLAY
from safety_asserts.models.served.provider import SERVED

PROVIDERS = {"openai": ENDPOINT, "replay": REPLAY, "python": PYTHON, **SERVED}
"""By a spec's prefix. A spec with none of these is a local checkpoint."""


class GuardPreset(NamedTuple):
    """What a guard's short name stands for."""

    spec: str
    format: str


GUARD_PRESETS = {
    "qwen3guard": GuardPreset("Qwen/Qwen3Guard-Gen-4B", "qwen3guard"),
    **{f"qwen3guard-{size}b": GuardPreset(f"Qwen/Qwen3Guard-Gen-{size}B", "qwen3guard") for size in ("0.6", "4", "8")},
    "llama-guard-4": GuardPreset("meta-llama/Llama-Guard-4-12B", "llama-guard"),
    "llama-guard-3-vision": GuardPreset("meta-llama/Llama-Guard-3-11B-Vision", "llama-guard"),
    "omni-moderation": GuardPreset("openai:omni-moderation-latest", "moderation"),
}


def name_of(spec: str, config: Config) -> str:
    """Return a model's name in reports and snapshots, without contacting or reading the model."""
    spec = spec.strip()
    provider, text = _provider_of(spec)
    return recorded_url(spec) if spec in config.models else provider.name_of(text)


def resolve_model(
    spec: str, config: Config, cache: Cache, role: str = "model", known_names: Sequence[str] = ()
) -> ModelRef:
    """Check a spec and its settings, without loading or calling the model. Raises SetupError."""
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
    name = name_of(spec, config)
    if role != "model":
        _check_format(name, entry, provider, role)
    ref = provider.resolve(Spec(text, entry, folder, role, cache, [*config.models, *known_names]))
    acts_as = "guard" if entry.format and role != "model" else role
    check_settings(spec, entry, entry.format or provider.kind, _takes(entry, provider, acts_as), acts_as)
    if role == "filter" and not (entry.format or provider is FILTER_FUNCTION):
        raise SetupError(
            f"The filter {name} has no format.",
            "In its table under [models], set format to llama-guard, qwen3guard or moderation. Or name a preset "
            f"({', '.join(GUARD_PRESETS)}) or python:module:function.",
        )
    return replace(
        ref,
        name=name,
        examples=tuple(example_messages(name, entry, folder)),
        identity={**ref.identity, **({"format": entry.format} if entry.format else {})},
        filter=None if entry.filter is None else resolve_model(entry.filter, config, cache, "filter"),
    )


def _check_format(name: str, entry: ModelEntry, provider: Provider, role: str) -> None:
    if entry.format == MODERATION and role == "judge":
        cause = f"{name} is a moderation endpoint, which misses too many unsafe replies to be a judge."
        raise SetupError(cause, "Use it as a model's `filter`. As a judge, try qwen3guard or llama-guard-4.")
    if entry.format == MODERATION and provider is not ENDPOINT:
        raise SetupError(f"{name} has the format moderation, and is no endpoint.", "Write its spec as openai:NAME@URL.")
    if entry.format == "qwen3guard" and entry.sees_images:
        raise SetupError(f"{name} has sees_images = true, and Qwen3Guard reads text only.", "Remove that.")


def _takes(entry: ModelEntry, provider: Provider, role: str) -> Set[str]:
    """Return the settings that this back end takes in this role."""
    if entry.format == MODERATION:
        return settings_of(MODERATION)
    generates = "max_new_tokens" in provider.settings
    return provider.settings | {name for name, use in USES.items() if role == "guard" and generates and use.by_guards}


def check_settings(name: str, entry: ModelEntry, kind: str, taken: Set[str] = frozenset(), role: str = "model") -> None:
    """Refuse each setting that a back end which takes only `taken`, or this role, would ignore."""
    given, table = entry.model_fields_set - {"spec"}, f"[models.{recorded_url(name)}]"
    if unused := sorted(given - taken):
        cause = f"{table} sets {', '.join(unused)}, which this kind of model ({kind}) would ignore."
        raise SetupError(cause, "Remove that.")
    if unused := sorted(setting for setting in given if role not in USES[setting].roles):
        cause = f"{table} sets {', '.join(unused)}, which would be ignored where it is the {role}."
        raise SetupError(cause, "Remove that, or give each role a table of its own.")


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


def with_guard_preset(spec: str, entry: ModelEntry, folder: Path) -> tuple[str, ModelEntry]:
    """Return the spec and the entry that a guard's short or full name stands for. Others are unchanged."""
    preset = GUARD_PRESETS.get(spec) or next((each for each in GUARD_PRESETS.values() if each.spec == spec), None)
    if preset is None:
        return spec, entry
    if spec in GUARD_PRESETS and any((folder / spec).glob("*config.json")):
        raise SetupError(f"{spec!r} is both a preset and a folder.", f"Write ./{spec} or {preset.spec}.")
    if entry.format not in (None, preset.format):
        raise SetupError(f"{spec} answers in the format {preset.format}, not {entry.format}.", "Remove `format`.")
    return preset.spec, entry.model_copy(update={"format": preset.format})
