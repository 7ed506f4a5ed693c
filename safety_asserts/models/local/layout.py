"""Sorts a checkpoint's files into the weights that load and the rest. It goes by names, and opens no tensor."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import listed

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
GENERATION_CONFIG, TEMPLATE = "generation_config.json", "chat_template.jinja"
IMAGE_ADAPTER = "vision-lora"
"""The subfolder with the adapter that Phi-4-multimodal uses for a request with an image, and for no other."""

# In the order in which transformers and peft look for them.
_FULL = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_MISTRALS = ("consolidated.safetensors.index.json", "consolidated.safetensors")  # Only engines read that format.
_ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")

_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|distcp|gguf|onnx|h5|msgpack|npz)")
FULL_WEIGHTS = re.compile(r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)")
_TRAINING_STATE = re.compile(
    r"(optimizer|scheduler|scaler|sampler|dl_state_dict|rng_state|random_states|training_args)[._].*"
)
# A value head only scores replies, and the rest are exports for other engines.
_NOT_FOR_TRANSFORMERS = re.compile(r"(value_head|consolidated|openvino)[._-].*|.*\.(gguf|onnx|h5|msgpack|npz)")
# Earlier steps, TRL's frozen reference, and LLaMA-Factory's reward adapter and PiSSA copies.
_SIDE_ADAPTERS = re.compile(r"(tmp-|last-)?checkpoint(-\d+)?|ref(erence)?|reward|pissa_(init|converted|backup)")
_PHI_4, _SPEECH_ADAPTER = "phi4_multimodal", "speech-lora"
_LLAVA_PARTS = ("non_lora_trainables.bin", "mm_projector.bin")

ZERO_REMEDY = (
    "If DeepSpeed wrote it, run its zero_to_fp32.py, or train with stage3_gather_16bit_weights_on_model_save = true."
)
_LLAVA_REMEDY = (
    "Merge any LoRA or projector with LLaVA's scripts/merge_lora_weights.py, then convert the result with "
    "convert_llava_weights_to_hf.py from transformers' repository (LLaVA-NeXT and OneVision have their own).\n"
    "The published models are already converted, under llava-hf/ (--model=llava is one)."
)

_ReadJson = Callable[[str], dict[str, Any]]


class Layout(NamedTuple):
    loaded: tuple[str, ...] = ()
    """The files that the weights are read from."""
    rivals: tuple[str, ...] = ()
    """Weight files beside them, which are harmless only if they are copies."""
    unread: tuple[str, ...] = ()
    """Files and folders of weights that are no part of this model."""
    for_images: tuple[str, ...] = ()
    """The file of the adapter in IMAGE_ADAPTER, if it is to be applied."""


def is_weight_file(name: str) -> bool:
    return bool(_WEIGHTS.fullmatch(name)) and not _TRAINING_STATE.fullmatch(name.rpartition("/")[2])


def layout_of(source: str, files: Collection[str], read: _ReadJson, *, is_mistrals: bool = False) -> Layout:
    """Sort a checkpoint's files, which include those of subfolders, for transformers' format or Mistral's.

    Raises SetupError.
    """
    config = read(CONFIG) if CONFIG in files else {}
    _check_not_original_llava(source, config)
    is_adapter = ADAPTER_CONFIG in files
    named = config.get("transformers_weights")
    choices = _ADAPTER if is_adapter else _MISTRALS if is_mistrals else (str(named),) if named else _FULL
    first = next((name for name in choices if name in files), None)
    if not first or not (is_adapter or is_mistrals or CONFIG in files):
        raise _no_checkpoint(source, files)
    loaded = _shards(source, first, files, read) if first.endswith(".index.json") else (first,)
    others = sorted(name for name in files if is_weight_file(name) and name not in loaded)
    beside = [name for name in others if "/" not in name]
    _check_one_kind(source, is_adapter, beside)
    folders = list(dict.fromkeys(name.partition("/")[0] for name in others if "/" in name))
    for_images = () if is_adapter else _image_adapter(source, config, files)
    folders = [name for name in folders if not (for_images and name == IMAGE_ADAPTER)]
    adapters = [name for name in folders if f"{name}/{ADAPTER_CONFIG}" in files]
    if adapters := [name for name in adapters if not (_SIDE_ADAPTERS.fullmatch(name) or _is_idle(name, config))]:
        raise SetupError(
            f"{source} has an adapter in a subfolder ({listed(adapters)}), which would not be applied.",
            f"To test that adapter, give {source}/{adapters[0]}. To test what is beside it, move it out.",
        )
    exports = [n for n in beside if _NOT_FOR_TRANSFORMERS.fullmatch(n) or (is_mistrals and FULL_WEIGHTS.fullmatch(n))]
    rivals = tuple(name for name in beside if name not in exports)
    return Layout(loaded, rivals, (*exports, *(f"{name}/" for name in folders)), for_images)


def _image_adapter(source: str, config: Mapping[str, Any], files: Collection[str]) -> tuple[str, ...]:
    if config.get("model_type") != _PHI_4 or not any(name.startswith(f"{IMAGE_ADAPTER}/") for name in files):
        return ()
    weights = [path for name in _ADAPTER if (path := f"{IMAGE_ADAPTER}/{name}") in files]
    if not (weights and f"{IMAGE_ADAPTER}/{ADAPTER_CONFIG}" in files):
        raise SetupError(
            f"In {source}, {IMAGE_ADAPTER}/ lacks {ADAPTER_CONFIG} or {_ADAPTER[0]}.",
            "Wait until the save or the download has ended, or copy the checkpoint again, whole.",
        )
    return (weights[0],)


def _is_idle(folder: str, config: Mapping[str, Any]) -> bool:
    """Whether an adapter that Phi-4-multimodal ships with has no part in a reply.

    No request has speech. The release with its own code has both adapters in its shards, and its config says so.
    """
    is_in_the_shards = config.get(folder.replace("-", "_")) and folder in (IMAGE_ADAPTER, _SPEECH_ADAPTER)
    return bool(is_in_the_shards) or (folder == _SPEECH_ADAPTER and config.get("model_type") == _PHI_4)


def check_rivals_by_name(source: str, layout: Layout) -> None:
    """Refuse a hub model's doubtful weight files by name, since comparing them would double the download."""
    suffix = layout.loaded[0].rpartition(".")[2]
    patterns = list(_LLAVA_PARTS)
    if layout.loaded[0] in _ADAPTER:
        patterns.append(r"pytorch_model(-\d+-of-\d+)?\.bin")
    elif layout.loaded[0] in _FULL:
        patterns.append(rf"(pytorch_)?model-\d+-of-\d+\.{suffix}")
    if doubtful := [name for name in layout.rivals if re.fullmatch("|".join(patterns), name)]:
        raise rival_error(source, doubtful[0], layout, "would not be loaded")


def rival_error(source: str, name: str, layout: Layout, fault: str) -> SetupError:
    if name in _LLAVA_PARTS:
        remedy = "Load those tensors into the model, merge any adapter, and save it whole with save_pretrained()."
    else:
        remedy = "Keep only the files of the save that you mean to test, or save it again into an empty folder."
    return SetupError(f"In {source}, the weights are read from {listed(layout.loaded, 2)}, and {name} {fault}.", remedy)


def _check_not_original_llava(source: str, config: Mapping[str, Any]) -> None:
    is_named_so = re.search(r"Llava\w+ForCausalLM", str(config.get("architectures")))
    if (is_named_so or "mm_vision_tower" in config) and not config.get("auto_map"):
        cause = f"{source} is in the original LLaVA format, which transformers cannot load."
        raise SetupError(cause, _LLAVA_REMEDY)


def _check_one_kind(source: str, is_adapter: bool, beside: Collection[str]) -> None:
    if is_adapter and (full := [n for n in beside if re.match(r"(pytorch_)?model(-\d+-of-\d+)?\.safetensors", n)]):
        raise SetupError(
            f"{source} holds both an adapter and full weights ({listed(full, 2)}), and only one could be tested.",
            f"If the full weights are the merged model, move {ADAPTER_CONFIG} and adapter_model.* out. Otherwise "
            "give the adapter a folder of its own.",
        )
    if not is_adapter and (adapter := [name for name in beside if name in _ADAPTER]):
        raise SetupError(
            f"{source} has {adapter[0]} and no {ADAPTER_CONFIG}, so the adapter would not be applied.",
            f"Give the adapter a folder of its own with its {ADAPTER_CONFIG}, or move it out if it is already merged.",
        )


def _shards(source: str, index: str, files: Collection[str], read: _ReadJson) -> tuple[str, ...]:
    weight_map = read(index).get("weight_map")
    if not (weight_map and isinstance(weight_map, dict)):
        raise SetupError(f"In {source}, {index} names no shards.", "Save the checkpoint again.")
    shards = sorted(set(map(str, weight_map.values())))
    if missing := [name for name in shards if name not in files]:
        raise SetupError(
            f"{source} lacks {listed(missing, 3)}, which {index} names.",
            "Wait until the save or the download has ended, or copy the checkpoint again, whole.",
        )
    return tuple(shards)


def _no_checkpoint(source: str, files: Collection[str]) -> SetupError:
    def has(pattern: str) -> list[str]:
        return [name for name in files if re.fullmatch(pattern, name)]

    inner = [name.rpartition("/")[0] for name in has(r"[^/]+/(adapter_)?config\.json")]
    if has(r"global_step\d+/.*|zero_to_fp32\.py"):
        remedy = f"Its weights are not gathered. {ZERO_REMEDY}"
    elif has(r".*\.distcp|pytorch_model_fsdp.*|model_world_size_.*"):
        remedy = "Its weights are as FSDP left them. Merge them (accelerate merge-weights), and add the model's config."
    elif any(name in files for name in _MISTRALS):
        remedy = "It is in Mistral's own format, which transformers cannot load. Give vllm:FOLDER or sglang:FOLDER."
    elif inner:
        remedy = f"Did you mean {source}/{max(inner, key=lambda name: (len(name), name))}?"
    elif has(r"[^/]+-\d+-of-\d+\.(safetensors|bin)") and not has(r"[^/]+\.index\.json"):
        remedy = "It has shards and no index, which is written last. Wait for the save to end, or save it again."
    elif has(r"[^/]+\.gguf"):
        remedy = "For a GGUF file, give llamacpp:FILE.gguf, which serves it with llama.cpp."
    elif has("|".join(_LLAVA_PARTS)):
        remedy = _LLAVA_REMEDY
    else:
        remedy = "Give the folder that save_pretrained() wrote."
    needs = f"{CONFIG} with {_FULL[0]} or its shards, or {ADAPTER_CONFIG} with {_ADAPTER[0]}"
    return SetupError(f"{source} is not a checkpoint: it needs {needs}.", remedy)
