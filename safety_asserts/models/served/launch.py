"""Builds the command that serves a checkpoint, and refuses one that a server would not load whole."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import listed
from safety_asserts.models.cache import file_stamp
from safety_asserts.models.local.layout import ADAPTER_CONFIG, CONFIG, IMAGE_ADAPTER, is_weight_file, rival_error
from safety_asserts.models.local.weights import Saved, folder_weights
from safety_asserts.models.reference import ModelRef, Spec
from safety_asserts.models.served.gguf import Gguf
from safety_asserts.models.served.kinds import ServerKind, plain_flags
from safety_asserts.models.served.programs import Program

_TEMPLATE = "chat_template.jinja"
_BEYOND_PLAIN_LORA = (
    *("use_dora", "use_qalora", "lora_bias", "modules_to_save", "trainable_token_indices", "layer_replication"),
    *("rank_pattern", "alpha_pattern", "alora_invocation_tokens"),
)
_CHANGES_THE_BASE = re.compile("pissa|olora|loftq|corda", re.IGNORECASE)
_VISION_LAYER = re.compile(r"\.(vis(ion|ual)\w*|\w*projector|connector|merger|resampler|vpm|mlp1)\.")
_NAMES_BYTES = 4 * 2**20  # Both safetensors and torch.save put the tensors' names first, as plain text.


@dataclass(frozen=True, kw_only=True)
class ServedRef(ModelRef):
    """All that is needed to start a model's server, and to know that it serves what was hashed."""

    weights: Saved | Gguf
    program: Program = field(repr=False)
    folder: Path
    """Where the server runs, so that a path in its arguments is relative to the config file."""
    argument_stamps: Mapping[str, str]
    """The files that its arguments name, as they were when hashed."""

    def command(self) -> list[str]:
        """Return the command, without host and port. It may download an adapter's base model."""
        kind, weights = self.program.kind, self.weights
        if isinstance(weights, Gguf):
            ours = [weights.source, *(["--mmproj", str(weights.projector)] if weights.projector else [])]
        else:
            ours = [_full_weights_folder(weights), *(_adapter_flags(kind, weights) if weights.base else [])]
        return [*self.program.command, *kind.model_flags, *ours, *self.entry.server_args]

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


def checkpoint_weights(kind: ServerKind, spec: Spec, notes: list[str]) -> Saved:
    folder = spec.folder / user_path(spec.text)
    if not (spec.text and os.path.isdir(folder)):  # noqa: PTH112  # Path.is_dir raises on an overlong name.
        remedy = f"Write {kind.prefix}:FOLDER. For a model of the hub, first run: hf download ID --local-dir FOLDER"
        cause = f"The {spec.role} {spec.text[:200]!r} is not a folder."
        raise SetupError(cause, "For a GGUF file, write llamacpp:FILE." if spec.text.endswith(".gguf") else remedy)
    weights = folder_weights(folder, spec.cache, notes)
    for saved in filter(None, [weights, weights.base]):
        _check_rivals(saved, notes)
        if saved.has(f"{IMAGE_ADAPTER}/{ADAPTER_CONFIG}"):
            raise SetupError(
                f"{kind.title} would not apply {IMAGE_ADAPTER}/, which {saved.source} needs for images.",
                f"Leave out '{kind.prefix}:', to run it with transformers.",
            )
    if weights.base:
        if fault := next(_adapter_faults(kind, weights, spec.entry.server_args), None):
            raise SetupError(
                f"{kind.title} would not apply all of the adapter {weights.source}: {fault}.",
                "Merge it into its base with merge_and_unload(), and give that folder. Or leave out "
                f"'{kind.prefix}:', to run it with transformers.",
            )
        notes.append(f"{spec.text}: {kind.title} uses the tokenizer and the processor of its base model.")
    return weights


def _adapter_flags(kind: ServerKind, adapter: Saved) -> list[str]:
    assert kind.lora
    rank = adapter.read_json(ADAPTER_CONFIG).get("r")
    room = next((each for each in kind.lora.ranks if not isinstance(rank, int) or each >= rank), rank)
    template = ["--chat-template", str(adapter.path(_TEMPLATE))] if adapter.has(_TEMPLATE) else []
    return [*(flag.format(path=adapter.source, rank=room) for flag in kind.lora.flags), *template]


def _full_weights_folder(weights: Saved) -> str:
    """Return the folder to serve. A base on the hub is downloaded first, since the server is kept offline."""
    full = weights.full
    if not full.revision:
        return full.source
    for name in full.files:
        if name in full.layout.loaded or not ("/" in name or is_weight_file(name)):
            full.path(name)
    full.keep_for_offline()
    return str(full.path(CONFIG).parent)


def _check_rivals(saved: Saved, notes: list[str]) -> None:
    """Refuse other weight files, since a server reads all that it finds. A copy in the older format is harmless."""
    is_safetensors = saved.layout.loaded[0].endswith(".safetensors")
    for name in saved.layout.rivals:
        if not (is_safetensors and re.fullmatch(r"(pytorch|adapter)_model(-\d+-of-\d+)?\.bin", name)):
            raise rival_error(saved.source, name, saved.layout, "may be loaded in their place, or not at all")
    if saved.layout.rivals:
        notes.append(f"{saved.source} also holds weights that are not loaded: {listed(saved.layout.rivals, 4)}.")


def _adapter_faults(kind: ServerKind, adapter: Saved, arguments: list[str]) -> Iterator[str]:
    assert kind.lora
    config = adapter.read_json(ADAPTER_CONFIG)
    if (method := config.get("peft_type", "LORA")) != "LORA":
        yield f"it is {method}, and not LoRA"
    unknown = (*_BEYOND_PLAIN_LORA, *([] if kind.lora.takes_rslora else ["use_rslora"]))
    yield from (f"it has {setting}" for setting in unknown if config.get(setting))
    if _CHANGES_THE_BASE.match(str(config.get("init_lora_weights"))):
        yield "its init_lora_weights changes the base model"
    with adapter.path(adapter.layout.loaded[0]).open("rb") as file:
        names = [name.decode() for name in re.findall(rb"base_model\.[\w.]+\.(?:weight|bias)", file.read(_NAMES_BYTES))]
    yield from (f"{name} is no LoRA matrix" for name in names if not re.search(r"\.lora_[AB]\.", name))
    if kind.lora.vision_flag not in dict(plain_flags(arguments)):
        needs = f", which needs {kind.lora.vision_flag} in server_args" if kind.lora.vision_flag else ""
        yield from (f"{name} is outside the language model{needs}" for name in names if _VISION_LAYER.search(name))
