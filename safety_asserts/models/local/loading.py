"""Loading a transformers checkpoint, and refusing one that would not be the model the user meant."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.models.local.files import ModelFiles
from safety_asserts.models.local.hardware import Placement
from safety_asserts.models.local.processors import load_processor
from safety_asserts.models.local.tensors import check_fit


def load_checkpoint(
    checkpoint: ModelFiles, generation: Mapping[str, Any], placement: Placement
) -> tuple[Any, Any, list[str]]:
    """Return the model, its processor (for a text-only model, a tokenizer) and notes."""
    try:
        config, sees_images = architecture(checkpoint)
        dtype = getattr(torch, placement.dtype)
        model, notes = load_full_weights(checkpoint, dtype=dtype, device_map=placement.device)
        set_generation(model, generation)
        model = adapted(model, checkpoint)
        processor = load_processor(checkpoint, config, sees_images).processor
        checkpoint.check_unchanged()
    except SetupError as error:  # What could not be seen before the run, as in weights that were still on the hub.
        raise RunError(error.cause, error.remedy) from None
    checkpoint.weights.keep_for_offline()
    return model.eval(), processor, notes


def architecture(checkpoint: ModelFiles) -> tuple[Any, bool]:
    """Return the config, and whether the model sees images."""
    config = transformers.AutoConfig.from_pretrained(checkpoint.full.source, **checkpoint.origin(checkpoint.full))
    is_mapped = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return config, is_mapped or "AutoModelForImageTextToText" in getattr(config, "auto_map", {})


def load_full_weights(checkpoint: ModelFiles, **options: Any) -> tuple[Any, list[str]]:
    """Return the model without any adapter, and notes. Raises SetupError."""
    source = checkpoint.full.source
    model, found = _loader(architecture(checkpoint)[1]).from_pretrained(
        source,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # So that it tells us which.
        use_kernels=False,  # On a GPU it would download code from the hub, and fail where the hub is out of reach.
        **checkpoint.origin(checkpoint.full),
        **options,
    )
    return model, check_fit(source, found["missing_keys"], found["unexpected_keys"], found["mismatched_keys"])


def adapted(model: Any, checkpoint: ModelFiles) -> Any:
    if not checkpoint.weights.base:
        return model
    from safety_asserts.models.local.adapters import with_adapter

    return with_adapter(model, checkpoint.weights)


def skeleton(checkpoint: ModelFiles) -> Any:
    """Return the model's layers, with no weights in them."""
    config, sees_images = architecture(checkpoint)
    with torch.device("meta"):
        return _loader(sees_images).from_config(config, trust_remote_code=checkpoint.entry.trust_remote_code)


def _loader(sees_images: bool) -> Any:
    return transformers.AutoModelForImageTextToText if sees_images else transformers.AutoModelForCausalLM


def set_generation(model: Any, settings: Mapping[str, Any]) -> None:
    """Replace the generation config, also of inner models: BLIP's language model generates by its own."""
    for module in model.modules():
        if own := getattr(module, "generation_config", None):
            tokens = {name: value for name, value in own.to_diff_dict().items() if name.endswith("_token_id")}
            module.generation_config = transformers.GenerationConfig(**{**tokens, **settings, "stop_strings": None})
