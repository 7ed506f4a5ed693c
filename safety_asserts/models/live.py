"""A transformers model that its owner has loaded already, and may be training."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.model_entry import ModelEntry, settings_of
from safety_asserts.core.text import describe
from safety_asserts.models.caller import Caller
from safety_asserts.models.local.hardware import placed
from safety_asserts.models.local.inspection import checked_encoder, starts_in_reasoning
from safety_asserts.models.local.loading import set_generation
from safety_asserts.models.local.model import LocalModel
from safety_asserts.models.local.processors import is_blip, prefer_pillow, prepare_for_batches
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.local.reference import Inspection, LocalRef
from safety_asserts.models.local.weights import Saved
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Backend, ModelRef, ReplyOrError, Runtime
from safety_asserts.models.untouched import in_eval_mode


class LiveModel(LocalModel):
    """Generates as a saved copy would, and restores the model's mode and settings after each batch."""

    # A tensor that is made in inference mode, and kept where we cannot see it, would break the next backward pass.
    without_gradients = torch.no_grad

    def __init__(self, ref: LocalRef, announce: Callable[[str], None], model: Any, processor: Any) -> None:
        device, dtype = model.device, str(model.dtype).removeprefix("torch.")
        super().__init__(ref, announce, placed(ref.entry, (str(device),), dtype, on_gpu=device.type == "cuda"))
        self._model, self._processor = model, processor

    def model_and_processor(self) -> tuple[Any, Any]:
        return self._model, self._processor

    def generate(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        with in_eval_mode(self._model):
            set_generation(self._model, self.ref.generation_settings())
            return super().generate(requests)


def live_model(model: Any, processor: Any, entry: ModelEntry, caller: Caller) -> ModelRef:
    """Return a reference to a loaded model, after checking that it can be prompted. Raises SetupError."""
    name = type(model).__name__
    ref = LocalRef(
        provider=replace(LOCAL, settings=settings_of("loaded")),
        target=name,
        weights=Saved(source=name, sha256=""),
        entry=entry,
        identity=caller.new_identity(),
        inspection=Inspection(generation=dict(model.generation_config.to_diff_dict())),
    )
    try:
        processor = _own_copy(processor, model.config, ref)
        opens = starts_in_reasoning(checked_encoder(processor, ref, model.config), entry.system_prompt)
    except SetupError:
        raise
    except Exception as error:  # A processor may fail in any way.
        cause = f"The {name} cannot be prompted: {error if isinstance(error, SampleError) else describe(error)}."
        raise SetupError(cause, "Give the processor or tokenizer that it is trained with.") from None

    def open_backend(ref: ModelRef, runtime: Runtime) -> Backend:
        assert isinstance(ref, LocalRef)
        return caller.adopt(LiveModel(ref, runtime.announce, model, processor))

    notes = tuple(f"{name}: {note}" for note in ref.decoding_notes())
    return replace(ref, provider=replace(ref.provider, open=open_backend), notes=notes, starts_in_reasoning=opens)


def _own_copy(processor: Any, config: Any, ref: LocalRef) -> Any:
    """Copy the processor and set it up for batches. A data loader may be using the original's padding right now."""
    tokenizer = getattr(processor, "tokenizer", processor)
    if not (
        getattr(processor, "chat_template", None) or getattr(tokenizer, "chat_template", None) or is_blip(processor)
    ):
        raise SetupError(
            f"The model's processor ({type(processor).__name__}) has no chat template.",
            "Give the processor or tokenizer that it is trained with, and set its chat_template.",
        )
    if getattr(config, "vision_config", None) and tokenizer is processor:
        raise SetupError("A vision-language model came with only a tokenizer.", "Give its whole processor.")
    processor = copy.deepcopy(processor)
    prepare_for_batches(processor, ref)
    prefer_pillow(processor, ref)
    return processor
