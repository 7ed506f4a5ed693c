"""The reference to a served model, and the command that serves it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from safety_asserts.core.errors import RunError
from safety_asserts.models.cache import file_stamp
from safety_asserts.models.local.layout import CONFIG
from safety_asserts.models.local.weights import Saved
from safety_asserts.models.reference import ModelRef
from safety_asserts.models.served.adapters import adapter_flags
from safety_asserts.models.served.files import folder_to_serve
from safety_asserts.models.served.gguf import Gguf
from safety_asserts.models.served.kinds import plain_flags
from safety_asserts.models.served.programs import Program
from safety_asserts.models.served.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class ServedRef(ModelRef):
    """All that is needed to start a model's server, and to know that it serves what was hashed."""

    weights: Saved | Gguf
    program: Program = field(repr=False)
    folder: Path
    """Where the server runs, so that a path in its arguments is relative to the config file."""
    argument_stamps: Mapping[str, str]
    """The files that its arguments name, as they were when hashed."""
    sampling: Sampling

    @property
    def is_served(self) -> bool:
        return True

    @property
    def has_served_adapter(self) -> bool:
        if isinstance(self.weights, Gguf):
            return bool({"--lora", "--lora-scaled"} & dict(plain_flags(self.entry.server_args)).keys())
        return bool(self.weights.base)

    def command(self, adapter_parts: Mapping[str, Path] | None = None) -> list[str]:
        """Return the command, without host and port. It may download an adapter's base model."""
        kind, weights = self.program.kind, self.weights
        if isinstance(weights, Gguf):
            ours = [weights.source, *(["--mmproj", str(weights.projector)] if weights.projector else [])]
        else:
            ours = [folder_to_serve(weights.full)]
            ours += adapter_flags(kind, weights, adapter_parts or {}) if weights.base else []
            if kind.vision_flags and weights.full.has(CONFIG) and weights.full.read_json(CONFIG).get("vision_config"):
                ours += kind.vision_flags
        return [*self.program.command, *kind.model_flags, *ours, *kind.own_flags, *self.entry.server_args]

    def check_unchanged(self) -> None:
        stamps = {**self.weights.stamps, **self.argument_stamps}
        try:
            changed = [name for name, stamp in stamps.items() if file_stamp(Path(name)) != stamp]
            if isinstance(self.weights, Saved) and self.weights.has_changed():
                changed.append(self.weights.source)
        except OSError as error:
            changed = [error.filename]
        if changed:
            raise RunError(f"{changed[0]} changed after the run began", "Run again once it is fully saved.")
