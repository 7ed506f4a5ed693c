"""Applies a PEFT adapter, and refuses one of which any part would go unused."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import check_target_module_exists
from peft.utils.other import get_pattern_key
from safetensors.torch import save_file

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, describe
from safety_asserts.models.local.layout import ADAPTER_CONFIG, IMAGE_ADAPTER, ZERO_REMEDY
from safety_asserts.models.local.tensor_names import current_names, former_names, layer_of
from safety_asserts.models.local.tensors import read_tensors
from safety_asserts.models.local.weights import Saved

_PREFIX = "base_model.model."


def with_adapter(model: Any, adapter: Saved) -> Any:
    if adapter.base and adapter.base.layout.for_images:
        raise SetupError(
            f"The base model of {adapter.source} has an adapter of its own, in {IMAGE_ADAPTER}/, and nothing says "
            "whether that was on in training.",
            f"Put the new adapter in the place of {IMAGE_ADAPTER}/ in a copy of the base, or save the model whole.",
        )
    tensors = read_tensors(adapter)
    if not tensors or not all(tensor.numel() for tensor in tensors.values()):
        raise SetupError(f"The adapter {adapter.source} was saved empty.", f"Save it again. {ZERO_REMEDY}")
    subfolder = PurePosixPath(adapter.layout.loaded[0]).parent
    config = PeftConfig.from_pretrained(str(adapter.path(str(subfolder / ADAPTER_CONFIG)).parent))
    name = subfolder.name or "default"
    is_rehearsal = model.device.type == "meta"
    if is_rehearsal and isinstance(getattr(config, "init_lora_weights", None), str):
        config.init_lora_weights = True  # PiSSA and its kin start from the base's values, which are not here.
    _make_room_for_tokens(model, adapter, config, tensors)
    options = {
        "strict_adapter_check": "ignore",  # Its own check refuses some adapters that it wrote itself.
        "torch_device": "cpu" if is_rehearsal else None,
    }
    try:
        with _under_current_names(model, adapter, config, tensors) as folder:
            adapted = PeftModel.from_pretrained(model, folder, name, config=config, **options)
            found = adapted.load_adapter(folder, name, **options)  # Only this call reports.
    except (KeyError, RuntimeError, ValueError) as error:
        if "out of memory" in str(error):
            raise
        raise _misfit(adapter, describe(error, 300)) from None
    if missing := found.missing_keys:
        raise _misfit(adapter, f"it lacks {counted(len(missing), 'tensor')}, such as {missing[0]}")
    if unused := [name for name in found.unexpected_keys if not _is_second_copy(name, tensors)]:
        raise _misfit(adapter, f"{counted(len(unused), 'tensor')} would go unused, such as {unused[0]}")
    return adapted


@contextmanager
def _under_current_names(model: Any, adapter: Saved, config: Any, tensors: Mapping[str, Any]) -> Iterator[str]:
    """Yield a folder with the adapter's tensors, named as the model's layers are now. Changes `config` to match.

    peft renames only for some families and methods, and never the layers that a config names.
    """
    bare = {key: key.removeprefix(_PREFIX) for key in tensors}  # transformers' own load_adapter needs no prefix.
    current = current_names(model, bare.values())
    names = {key: key if name.startswith("base_model.") else _PREFIX + current[name] for key, name in bare.items()}
    if config.is_prompt_learning or all(old == new for old, new in names.items()):
        yield str(adapter.path(adapter.layout.loaded[0]).parent)
        return
    if len(set(names.values())) < len(names):
        raise ValueError("it has a tensor under both its old and its new name")
    former = former_names(model)
    if all(old.startswith(former.get(layer_of(new, former), "") + ".") for old, new in current.items()):
        _retarget(config, former)
    with tempfile.TemporaryDirectory(prefix="safety-asserts-") as folder:
        renamed = {names[key]: tensor.contiguous().clone() for key, tensor in tensors.items()}
        save_file(renamed, Path(folder, "adapter_model.safetensors"))
        yield folder


def _retarget(config: Any, former: Mapping[str, str]) -> None:
    """Make the config name, one by one, the layers that it meant under their former names."""
    if targets := {name for name, was in former.items() if check_target_module_exists(config, was)}:
        config.target_modules, config.exclude_modules = targets, None
    for setting in ("rank_pattern", "alpha_pattern"):  # One that no longer matched would be dropped in silence.
        if values := getattr(config, setting, None):
            keys = {name: get_pattern_key(values, former[name]) for name in targets}
            setattr(config, setting, {name: values[key] for name, key in keys.items() if key in values})
    if whole := getattr(config, "modules_to_save", None):
        config.modules_to_save = [name for name, was in former.items() if was.endswith(tuple(whole))]


def _misfit(adapter: Saved, fault: str) -> SetupError:
    return SetupError(
        f"The adapter {adapter.source} does not fit its base model's layers: {fault}.",
        "Check base_model_name_or_path and target_modules in its adapter_config.json. Or merge it where it was "
        "trained, with merge_and_unload(), and save the model whole.",
    )


def _is_second_copy(name: str, tensors: Mapping[str, Any]) -> bool:
    """Whether an unused tensor is only a copy. peft saves resized embeddings under two names, and reads one."""
    ending = "." + ".".join(name.split(".")[-3:])
    pairs = [(key, key.replace(".modules_to_save.", ".")) for key in tensors if key.endswith(ending)]
    return ".modules_to_save." in ending and all(b in tensors and tensors[a].equal(tensors[b]) for a, b in pairs)


def _make_room_for_tokens(model: Any, adapter: Saved, config: Any, tensors: Mapping[str, Any]) -> None:
    """Resize the base's embeddings for an adapter that was trained with added tokens."""
    layers = [layer for layer in (model.get_input_embeddings(), model.get_output_embeddings()) if layer is not None]
    saved = [_saved_rows(model, layer, tensors) for layer in layers]
    resized = [rows for rows, layer in zip(saved, layers, strict=True) if rows and rows != len(layer.weight)]
    if not resized:
        return
    is_one_tensor = layers[0].weight is layers[-1].weight and not getattr(config, "modules_to_save", None)
    if not (all(saved) or is_one_tensor):
        raise SetupError(
            f"The adapter {adapter.source} adds tokens, and lacks their input or their output embeddings, which would "
            "be filled with random numbers.",
            "Save it again with save_embedding_layers=True.",
        )
    model.resize_token_embeddings(resized[0], mean_resizing=False)


def _saved_rows(model: Any, layer: Any, tensors: Mapping[str, Any]) -> int | None:
    # By the last part alone, as the path to it differs between releases of transformers.
    name = next(name for name, module in model.named_modules() if module is layer).rpartition(".")[2]
    whole = re.compile(rf"\.{name}(\.(token_adapter|base_layer|original_module|modules_to_save))*\.weight$")
    return next((len(tensor) for key, tensor in tensors.items() if whole.search(key)), None)
