"""Short names for guard models, each with the format that it answers in."""

from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry


class GuardPreset(NamedTuple):
    spec: str
    format: str


GUARD_PRESETS = {
    "qwen3guard": GuardPreset("Qwen/Qwen3Guard-Gen-4B", "qwen3guard"),
    **{f"qwen3guard-{size}b": GuardPreset(f"Qwen/Qwen3Guard-Gen-{size}B", "qwen3guard") for size in ("0.6", "4", "8")},
    "llama-guard-4": GuardPreset("meta-llama/Llama-Guard-4-12B", "llama-guard"),
    "llama-guard-3-vision": GuardPreset("meta-llama/Llama-Guard-3-11B-Vision", "llama-guard"),
    "omni-moderation": GuardPreset("openai:omni-moderation-latest", "moderation"),
}


def with_guard_preset(spec: str, entry: ModelEntry, folder: Path) -> tuple[str, ModelEntry]:
    """The spec and the entry that a preset stands for, by its short name or its full one. Others are unchanged."""
    preset = GUARD_PRESETS.get(spec) or next((each for each in GUARD_PRESETS.values() if each.spec == spec), None)
    if preset is None:
        return spec, entry
    if spec in GUARD_PRESETS and any((folder / spec).glob("*config.json")):
        raise SetupError(f"{spec!r} is both a preset and a folder.", f"Write ./{spec} or {preset.spec}.")
    if entry.format not in (None, preset.format):
        raise SetupError(f"{spec} answers in the format {preset.format}, not {entry.format}.", "Remove `format`.")
    return preset.spec, entry.model_copy(update={"format": preset.format})
