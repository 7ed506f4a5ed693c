"""The reference to a local model: its files, what its inspection found, and how it decodes. It imports no torch."""

from dataclasses import dataclass, field
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import listed
from safety_asserts.models.local.weights import Saved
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
        *("forced_eos_token_id", "remove_invalid_values"),  # They would hide a cut reply, and scores that are NaN.
    }
)


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What the trial load of a checkpoint found. It is cached, so that a repeat run needs no transformers."""

    generation: dict[str, Any] = field(default_factory=dict)
    """The checkpoint's own generation settings."""
    handling: dict[str, Any] = field(default_factory=dict)
    """What we do for this checkpoint and not for most. It changes replies, so it is part of their key."""
    starts_in_reasoning: bool | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class LocalRef(ModelRef):
    """A checkpoint's weights, processor and chat template, with the settings that load them."""

    weights: Saved
    processor_from: Saved | None = None
    chat_template: str | None = field(default=None, repr=False)
    """The text of the user's file."""
    inspection: Inspection = field(default_factory=Inspection)

    @property
    def loading_notice(self) -> str:
        is_here = self.weights.is_here and self.weights.full.is_here
        return super().loading_notice if is_here else f"downloading and loading {self.name}"

    @property
    def template_arguments(self) -> dict[str, Any]:
        effort = self.entry.reasoning_effort
        return self.entry.chat_template_kwargs | ({"reasoning_effort": effort} if effort else {})

    def origin(self, saved: Saved) -> dict[str, Any]:
        """Return the arguments with which `from_pretrained` reads `saved`."""
        return {"revision": saved.revision or "main", "trust_remote_code": self.entry.trust_remote_code}

    def runs_own_code(self, config: Any) -> bool:
        return bool(self.entry.trust_remote_code and getattr(config, "auto_map", None))

    def check_unchanged(self) -> None:
        for saved in (self.weights, self.processor_from):
            if saved and saved.has_changed():
                raise SetupError(
                    f"{saved.source} changed while it was being read.", "Run again once it is fully saved."
                )

    def generation_settings(self, own: dict[str, Any] | None = None) -> dict[str, Any]:
        """Return the whole generation config that will run. `own` takes the place of the checkpoint's own."""
        entry = self.entry
        kept = {
            name: value
            for name, value in (self.inspection.generation if own is None else own).items()
            if name not in _NEVER_THE_CHECKPOINTS and name not in _NARROWING and not name.startswith(("_", "output_"))
        }
        if not entry.temperature:
            return kept | {"do_sample": False}
        top_k = entry.top_k or (0 if entry.top_p else _NARROWS_NOTHING["top_k"])  # transformers' own default.
        return kept | {"do_sample": True, "temperature": entry.temperature, "top_k": top_k, "top_p": entry.top_p or 1.0}

    def keyed_decoding(self, dtype: str) -> dict[str, object]:
        """Return the settings that key a reply. All but the first three enter only where they apply."""
        entry = self.entry
        extras = {"chat_template_kwargs": self.template_arguments, "set_aside": self._set_aside()}
        return (
            {"dtype": dtype, "temperature": entry.temperature, "processor": entry.processor}
            | (self._given() if entry.temperature else {})
            | {name: value for name, value in (extras | self.inspection.handling).items() if value}
        )

    def decoding_notes(self) -> list[str]:
        """Say which sampling settings, the user's or the checkpoint's, will have no effect."""
        given = self._given()
        if given and not self.entry.temperature:
            return [f"at temperature 0 it decodes greedily, and {listed(given)} can change nothing."]
        if aside := [f"{key} = {value}" for key, value in self._set_aside().items() if key not in given]:
            return [f"with a temperature, its own {listed(aside)} is not used. Set top_k or top_p to narrow it."]
        return []

    def _given(self) -> dict[str, Any]:
        return self.entry.model_dump(include={"top_k", "top_p", "seed"}, exclude_none=True)

    def _set_aside(self) -> dict[str, Any]:
        own = self.inspection.generation if self.entry.temperature else {}
        return {name: own[name] for name in _NARROWING if own.get(name) not in (None, _NARROWS_NOTHING.get(name))}
