"""All that a local model is made from, and what a look at it found. Nothing here imports torch."""

from dataclasses import dataclass, field
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.text import digest
from safety_asserts.models.local.weights import Saved, has_changed
from safety_asserts.models.reference import ModelRef


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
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
class Findings:
    """What an inspection leaves in the cache, so that a repeat needs neither transformers nor the weights."""

    generation: dict[str, Any]
    """The checkpoint's own generation settings."""
    handling: dict[str, Any]
    """What we do for this checkpoint and not for most. It changes replies, so it is part of their key."""
    starts_in_reasoning: bool | None
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class LocalRef(ModelRef):
    checkpoint: Checkpoint = field(repr=False)
    findings: Findings

    @property
    def loading_notice(self) -> str:
        is_here = self.checkpoint.weights.is_here and self.checkpoint.full.is_here
        return super().loading_notice if is_here else f"downloading and loading {self.name}"
