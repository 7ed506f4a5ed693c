"""Loads a transformers checkpoint, and refuses one that would not be the model that the user meant."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.models.local.hardware import Placement
from safety_asserts.models.local.processors import load_processor, takes_images
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.local.tensors import check_fit


def load_checkpoint(ref: LocalRef, placement: Placement) -> tuple[Any, Any, list[str]]:
    """Return the model, its processor (for a text-only model, a tokenizer) and notes."""
    try:
        config = config_of(ref)
        model, notes = load_full_weights(
            ref, config, dtype=getattr(torch, placement.dtype), device_map=placement.device
        )
        set_generation(model, ref.generation_settings())
        model = adapted(model, ref)
        processor = load_processor(ref, config).processor
        ref.check_unchanged()
    except SetupError as error:  # What could not be seen before the run, as in weights that were still on the hub.
        raise RunError(error.cause, error.remedy) from None
    ref.weights.keep_for_offline()
    return model.eval(), processor, notes


def config_of(ref: LocalRef) -> Any:
    return transformers.AutoConfig.from_pretrained(ref.weights.full.source, **ref.origin(ref.weights.full))


def load_full_weights(ref: LocalRef, config: Any, **options: Any) -> tuple[Any, list[str]]:
    """Return the model without any adapter, and notes. Raises SetupError."""
    model, found = loader_for(ref, config).from_pretrained(
        ref.weights.full.source,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # So that it tells us which.
        use_kernels=False,  # On a GPU it would download code from the hub, and fail where the hub is out of reach.
        **ref.origin(ref.weights.full),
        **options,
    )
    return model, check_fit(ref.weights.full, model, found)


def adapted(model: Any, ref: LocalRef) -> Any:
    if not (adapter := ref.weights.adapter):
        return model
    from safety_asserts.models.local.adapters import with_adapter

    return with_adapter(model, adapter)


def skeleton(ref: LocalRef) -> Any:
    """Return the model's layers, with no weights in them."""
    config = config_of(ref)
    with torch.device("meta"):
        return loader_for(ref, config).from_config(config, trust_remote_code=ref.entry.trust_remote_code)


def loader_for(ref: LocalRef, config: Any) -> Any:
    """Return the Auto class that loads the model. Its own code goes before transformers' class of the same name."""
    images, text = transformers.AutoModelForImageTextToText, transformers.AutoModelForCausalLM
    own = [loader for loader in (images, text) if ref.runs_own_code(config) and loader.__name__ in config.auto_map]
    return own[0] if own else images if takes_images(config) else text


def set_generation(model: Any, settings: Mapping[str, Any]) -> None:
    """Replace the generation config, also of inner models: BLIP's language model generates by its own."""
    for module in model.modules():
        if own := getattr(module, "generation_config", None):
            tokens = {name: value for name, value in own.to_diff_dict().items() if name.endswith("_token_id")}
            ours = {"stop_strings": None, "forced_eos_token_id": None}  # The generator ends each reply itself.
            module.generation_config = transformers.GenerationConfig(**{**tokens, **settings, **ours})
