"""Finds the weights of a folder for vLLM or SGLang, and refuses one from which the engine would load other files."""

import os
import re
from collections.abc import Collection, Sequence
from fnmatch import filter as matching

from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import listed
from safety_asserts.models.local.layout import (
    ADAPTER_CONFIG,
    CONFIG,
    FULL_WEIGHTS,
    IMAGE_ADAPTER,
    is_weight_file,
    rival_error,
)
from safety_asserts.models.local.weights import Saved, folder_weights
from safety_asserts.models.reference import Spec
from safety_asserts.models.served.adapters import check_adapter
from safety_asserts.models.served.kinds import ServerKind

_MISTRALS = "consolidated*.safetensors"
# Both engines read every file that matches the first of these patterns that any does, unless an index names fewer.
_PATTERNS = {"mistral": (_MISTRALS,), "pt": ("*.pt",)}
_USUAL_PATTERNS = ("*.safetensors", "*.bin", "*.pt")


def checkpoint_weights(kind: ServerKind, spec: Spec, notes: list[str]) -> Saved:
    folder, arguments = spec.folder / user_path(spec.text), spec.entry.server_args
    if not (spec.text and os.path.isdir(folder)):  # noqa: PTH112  # Path.is_dir raises on an overlong name.
        remedy = f"Write {kind.prefix}:FOLDER. For a model of the hub, first run: hf download ID --local-dir FOLDER"
        cause = f"The {spec.role} {spec.text[:200]!r} is not a folder."
        raise SetupError(cause, "For a GGUF file, write llamacpp:FILE." if spec.text.endswith(".gguf") else remedy)
    load_format = "".join(kind.values_of("--load-format", arguments)[:1])
    names = [path.name for path in folder.iterdir()]
    has_transformers_weights = any(map(FULL_WEIGHTS.fullmatch, names))
    is_mistrals = bool(matching(names, _MISTRALS)) and (load_format == "mistral" or not has_transformers_weights)
    weights = folder_weights(folder, spec.cache, notes, is_mistrals=is_mistrals)
    for saved in filter(None, [weights, weights.base]):
        _check_rivals(saved, notes)
    if is_mistrals and not weights.base:
        load_format = "mistral" if load_format in ("", "auto") else load_format
    else:
        _check_format_is_chosen(kind, weights, arguments)
    _check_what_it_loads(kind, weights.full, load_format)
    if weights.base:
        check_adapter(kind, weights, arguments)
        notes.append(f"{spec.text}: {kind.title} uses the tokenizer and the processor of its base model.")
    return weights


def folder_to_serve(full: Saved) -> str:
    """Return the folder of full weights. One on the hub is downloaded first, since the server is kept offline."""
    if not full.revision:
        return full.source
    for name in full.files:
        if name in full.layout.loaded or not ("/" in name or is_weight_file(name)):
            full.path(name)
    full.keep_for_offline()
    return str(full.path(CONFIG).parent)


def _served_names(full: Saved) -> Collection[str]:
    """List what the engine will find. A hub model's folder may hold more than we fetch, from an earlier download."""
    if not full.revision:
        return [name for name in full.files if "/" not in name]
    fetched = [name for name in full.files if not ("/" in name or is_weight_file(name))]
    return {*full.layout.loaded, *fetched, *(path.name for path in full.path(CONFIG).parent.iterdir())}


def _check_rivals(saved: Saved, notes: list[str]) -> None:
    """Refuse other weight files, since a server reads all that it finds. A copy in the older format is harmless."""
    is_safetensors = saved.layout.loaded[0].endswith(".safetensors")
    for name in saved.layout.rivals:
        if not (is_safetensors and re.fullmatch(r"(pytorch|adapter)_model(-\d+-of-\d+)?\.bin", name)):
            raise rival_error(saved.source, name, saved.layout, "may be loaded in their place, or not at all")
    if saved.layout.rivals:
        notes.append(f"{saved.source} also holds weights that are not loaded: {listed(saved.layout.rivals, 4)}.")


def _check_format_is_chosen(kind: ServerKind, weights: Saved, arguments: Sequence[str]) -> None:
    """Refuse Mistral's format beside transformers'. Which one an engine prefers differs between its releases."""
    full = weights.full
    given = [kind.values_of(flag, arguments) for flag in kind.transformers_flags[::2]]
    is_chosen = all(values and values[0] not in ("auto", "mistral") for values in given)
    if (mistrals := sorted(matching(_served_names(full), _MISTRALS))) and not is_chosen:
        the_other = "" if weights.base else f' To test {mistrals[0]}, add "--load-format", "mistral" instead.'
        raise SetupError(
            f"{full.source} holds both {full.layout.loaded[0]} and {mistrals[0]}, which {kind.title} may load in its "
            "place. After a fine-tune was saved over its base, that file is the base.",
            f"Move {_MISTRALS} and params.json out, or add {' '.join(kind.transformers_flags)} to server_args and "
            f"serve it so.{the_other}",
        )


def _check_what_it_loads(kind: ServerKind, full: Saved, load_format: str) -> None:
    if full.has(f"{IMAGE_ADAPTER}/{ADAPTER_CONFIG}"):
        cause = f"{kind.title} would not apply {IMAGE_ADAPTER}/, which {full.source} needs for images."
        raise SetupError(cause, f"Leave out '{kind.prefix}:', to run it with transformers.")
    names = [name for name in _served_names(full) if is_weight_file(name) or name.endswith(".safetensors")]
    read = next(filter(None, (matching(names, each) for each in _PATTERNS.get(load_format, _USUAL_PATTERNS))), [])
    index = f"{'consolidated' if load_format == 'mistral' else 'model'}.safetensors.index.json"
    if matching(read, "*.safetensors") and full.has(index):
        shards = full.read_json(index).get("weight_map")
        read = [name for name in read if isinstance(shards, dict) and name in shards.values()]
    if sorted(read) != sorted(full.layout.loaded):
        raise SetupError(
            f"In {full.source}, the weights are {listed(full.layout.loaded, 2)}, and {kind.title} would load "
            f"{listed(sorted(read), 3) if read else 'none of them'}.",
            "Keep only the files of the save that you mean to test, and check any --load-format in server_args.",
        )
