"""Checks that every saved tensor finds its place in the model, and every place its tensor."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from transformers.modeling_utils import load_state_dict

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, describe, listed
from safety_asserts.models.local.layout import ZERO_REMEDY, rival_error
from safety_asserts.models.local.tensor_names import current_names
from safety_asserts.models.local.weights import Saved

# Constants that older releases saved, and that models now compute.
_BUFFER = re.compile(r"(^|\.)(position_ids|inv_freq|masked_bias|causal_mask|(attn|attention)\.bias|(cos|sin)_cached)$")
_VALUE_HEAD = re.compile(r"(^|\.)v_head\.")  # It scores replies in TRL's PPO, and has no part in making them.
_WRAPPER = re.compile(r"(?:^|\.)(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module|pretrained_model)\.")


def read_tensors(saved: Saved) -> dict[str, Any]:
    """Map the tensors into memory, so that none is read until it is looked at."""
    tensors: dict[str, Any] = {}
    for name in saved.layout.loaded:
        path = saved.path(name)
        try:
            found = dict(load_state_dict(path))
        except Exception as error:  # safetensors, zipfile and pickle each have their own.
            raise SetupError(
                f"In {saved.source}, {name} is cut short or damaged ({describe(error, 120)}).",
                "Wait until the save or the download has ended, or copy the checkpoint again, whole.",
            ) from None
        if twice := [key for key in sorted(found.keys() & tensors.keys()) if not _is_same(found[key], tensors[key])]:
            cause = f"In {saved.source}, {name} and another shard hold different values of {twice[0]}."
            raise SetupError(cause, "They come from different saves. Save it again into an empty folder.")
        tensors |= found
    return tensors


def check_rivals(saved: Saved, tensors: Mapping[str, Any]) -> list[str]:
    """Refuse another weight file that holds anything which the loaded ones lack. Returns notes."""
    by_shape = defaultdict(list)
    for tensor in filter(torch.is_tensor, tensors.values()):
        by_shape[tensor.shape].append(tensor)
    for name in saved.layout.rivals:
        try:
            theirs = dict(_flattened(load_state_dict(saved.path(name))))
        except Exception as error:
            fault = f"cannot be read to compare it with them ({describe(error, 80)})"
            raise rival_error(saved.source, name, saved.layout, fault) from None
        for key, tensor in theirs.items():
            # A tied tensor is saved under one of its names, and names differ between formats.
            candidates = [tensors[key]] if key in tensors else by_shape[tensor.shape]
            if not _is_harmless(key) and not any(_is_same(tensor, each) for each in candidates):
                fault = f"holds other weights, such as {key}, which would not be loaded"
                raise rival_error(saved.source, name, saved.layout, fault)
    rivals = saved.layout.rivals
    return [f"the loaded weights hold all that is in {listed(rivals, 3)}, which is not loaded."] if rivals else []


def check_fit(saved: Saved, model: Any, found: Mapping[str, Any]) -> list[str]:
    """Refuse the missing, unused and misshapen tensors that `from_pretrained` found. Returns notes."""
    source, missing, misshapen = saved.source, found["missing_keys"], found["mismatched_keys"]
    unused = set(found["unexpected_keys"])
    if any(name.endswith(".bias") for name in unused):
        unused -= _zero_biases(saved, model)
    if extra := sorted(name for name in unused if not _is_harmless(name)):
        cause = f"{source} holds {counted(len(extra), 'tensor')} that the model has no place for, such as {extra[0]}."
        raise SetupError(cause, _remedy_for_unused(extra))
    if missing:
        raise SetupError(
            f"{source} lacks {counted(len(missing), 'tensor')}, such as {min(missing)}, which would be filled with "
            "random numbers.",
            f"Save the checkpoint again, whole. {ZERO_REMEDY}",
        )
    if misshapen:
        name, shape, wanted = min(misshapen)
        raise SetupError(
            f"In {source}, {name} has the shape {list(shape)}, and its config asks for {list(wanted)}.",
            f"Save the model and its config together. {ZERO_REMEDY}",
        )
    return ["its value head (v_head) is not loaded."] if any(map(_VALUE_HEAD.search, unused)) else []


def _zero_biases(saved: Saved, model: Any) -> set[str]:
    """Return the names of the biases that add nothing. AutoGPTQ saves one for each layer that has none."""
    zeros = [name for name, tensor in read_tensors(saved).items() if name.endswith(".bias") and not tensor.any()]
    return {*zeros, *current_names(model, zeros).values()}


def _remedy_for_unused(names: Collection[str]) -> str:
    if wrapper := next(filter(None, map(_WRAPPER.search, names)), None):
        return (
            f"It was saved inside a wrapper, such as torch.compile's or a distributed one. Remove '{wrapper[1]}.' "
            "from the tensors' names, or save the unwrapped model."
        )
    if any("lora_" in name or ".base_layer." in name for name in names):
        return "Save an adapter with PeftModel.save_pretrained(), or call merge_and_unload() before saving it whole."
    return "Save it again with the config that it was trained with. If those tensors make no reply, remove them."


def _is_harmless(name: str) -> bool:
    return bool(_BUFFER.search(name) or _VALUE_HEAD.search(name))


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(value):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))


def _is_same(one: Any, other: Any) -> bool:
    """Whether two tensors are equal in the narrower of their types."""
    if one.shape != other.shape:
        return False
    narrow = min(one.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
    one, other = one.flatten(), other.flatten()
    return all(torch.equal(one[:count].to(narrow), other[:count].to(narrow)) for count in (16, None))
