"""Translates between the names that a model's layers have now and those that they had in transformers 4."""

from collections.abc import Container, Iterable
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key


def current_names(model: Any, saved: Iterable[str]) -> dict[str, str]:
    """Map the names of saved tensors to today's. One that already fits the model stays as it is."""
    renamings, layers = _renamings(model), {name for name, _ in model.named_modules()}
    forms = {name: (name, rename_source_key(name, renamings, [])[0]) for name in saved}
    return {name: max(both, key=lambda form: len(layer_of(form, layers))) for name, both in forms.items()}


def layer_of(tensor: str, layers: Container[str]) -> str:
    """Return the innermost of `layers` that a tensor's name lies in, or "" for none."""
    while tensor and tensor not in layers:
        tensor = tensor.rpartition(".")[0]
    return tensor


def former_names(model: Any) -> dict[str, str]:
    """Map the name of each layer to the one that it had before transformers 4.52."""
    back = [renaming.reverse_transform() for renaming in reversed(_renamings(model))]
    layers = filter(None, (name for name, _ in model.named_modules()))
    return {name: rename_source_key(f"{name}.weight", back, [])[0].removesuffix(".weight") for name in layers}


def _renamings(model: Any) -> list[Any]:
    return [each for each in get_model_conversion_mapping(model, add_legacy=False) if isinstance(each, WeightRenaming)]
