"""All that a local model is made from, what a look at it found, and how it decodes. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.text import digest, listed
from safety_asserts.models.local.weights import Saved, has_changed
from safety_asserts.models.reference import ModelRef

# Each narrows the tokens that can be drawn, down to one: Qwen2-VL ships top_k = 1 and top_p = 0.001.
_NARROWING = ("top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_NARROWS_NOTHING = {"top_k": 50, "top_p": 1.0, "typical_p": 1.0, "min_p": 0, "epsilon_cutoff": 0, "eta_cutoff": 0}
# A run makes one reply, token by token, and ends it by the suite's budget and never by the clock.
_NEVER_THE_CHECKPOINTS = frozenset(
    {
        *("do_sample", "temperature", "max_length", "max_new_tokens", "max_time", "num_return_sequences"),
        *("num_beams", "num_beam_groups", "diversity_penalty", "length_penalty", "early_stopping"),
        *("penalty_alpha", "dola_layers", "prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp"),
        *("use_cache", "return_dict_in_generate", "pad_token_id", "transformers_version"),
    }
)
_SAMPLING_KEYS = ("top_k", "top_p", "seed")


@dataclass(frozen=True, kw_only=True)
class ModelFiles:
    """A checkpoint's weights, processor and chat template, with the settings that load them."""

    weights: Saved
    entry: ModelEntry
    processor_from: Saved | None = None
    chat_template: str | None = None
    """The text of the user's file."""

    @property
    def full(self) -> Saved:
        """The weights, or what an adapter is applied to."""
        return self.weights.base or self.weights

    @property
    def sha256(self) -> str:
        """With another processor or template, the same weights are another checkpoint."""
        lent = (self.processor_from and self.processor_from.sha256, self.chat_template)
        return digest(self.weights.sha256, *lent) if any(lent) else self.weights.sha256

    @property
    def template_arguments(self) -> dict[str, Any]:
        effort = self.entry.reasoning_effort
        return self.entry.chat_template_kwargs | ({"reasoning_effort": effort} if effort else {})

    def origin(self, saved: Saved) -> dict[str, Any]:
        """Arguments for `from_pretrained`."""
        return {"revision": saved.revision or "main", "trust_remote_code": self.entry.trust_remote_code}

    def check_unchanged(self) -> None:
        for saved in filter(None, [self.weights, self.processor_from]):
            if has_changed(saved):
                cause = f"{saved.source} changed while it was being read."
                raise SetupError(cause, "Run again once it is fully saved.")


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What an inspection leaves in the cache, so that a repeat needs neither transformers nor the weights."""

    generation: dict[str, Any]
    """The checkpoint's own generation settings."""
    handling: dict[str, Any]
    """What we do for this checkpoint and not for most. It changes replies, so it is part of their key."""
    starts_in_reasoning: bool | None
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class LocalRef(ModelRef):
    checkpoint: ModelFiles = field(repr=False)
    inspection: Inspection

    @property
    def loading_notice(self) -> str:
        is_here = self.checkpoint.weights.is_here and self.checkpoint.full.is_here
        return super().loading_notice if is_here else f"downloading and loading {self.name}"


def generation_settings(entry: ModelEntry, own: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's whole generation config, so that what is recorded is what runs."""
    kept = {
        name: value
        for name, value in own.items()
        if name not in _NEVER_THE_CHECKPOINTS and name not in _NARROWING and not name.startswith(("_", "output_"))
    }
    if not entry.temperature:
        return kept | {"do_sample": False}
    top_k = entry.top_k or (0 if entry.top_p else _NARROWS_NOTHING["top_k"])  # transformers' own default.
    return kept | {"do_sample": True, "temperature": entry.temperature, "top_k": top_k, "top_p": entry.top_p or 1.0}


def keyed_decoding(ref: LocalRef, dtype: str) -> dict[str, object]:
    """Return the settings that key a reply. All but the first three enter only where they apply."""
    entry = ref.entry
    extras = {
        "chat_template_kwargs": ref.checkpoint.template_arguments,
        "set_aside": _set_aside(entry, ref.inspection.generation),
        **ref.inspection.handling,
    }
    return (
        {"dtype": dtype, "temperature": entry.temperature, "processor": entry.processor}
        | (_given(entry) if entry.temperature else {})
        | {name: value for name, value in extras.items() if value}
    )


def decoding_notes(name: str, entry: ModelEntry, own: Mapping[str, Any]) -> list[str]:
    if not entry.temperature and (idle := _given(entry)):
        return [f"{name}: at temperature 0 it decodes greedily, and {listed(idle)} can change nothing."]
    if aside := [f"{key} = {value}" for key, value in _set_aside(entry, own).items() if key not in _given(entry)]:
        return [f"{name}: with a temperature, its own {listed(aside)} is not used. Set top_k or top_p to narrow it."]
    return []


def _given(entry: ModelEntry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in _SAMPLING_KEYS if getattr(entry, name) is not None}


def _set_aside(entry: ModelEntry, own: Mapping[str, Any]) -> dict[str, Any]:
    narrowing = {name: own[name] for name in _NARROWING if own.get(name) not in (None, _NARROWS_NOTHING.get(name))}
    return narrowing if entry.temperature else {}
