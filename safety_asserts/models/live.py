"""A transformers model that its owner has loaded already, and may be training."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.model_entry import ModelEntry, settings_of
from safety_asserts.core.text import describe
from safety_asserts.models.caller import Caller
from safety_asserts.models.local.chat import ChatEncoder
from safety_asserts.models.local.files import Inspection, LocalRef, ModelFiles, decoding_notes, generation_settings
from safety_asserts.models.local.generation import Generator
from safety_asserts.models.local.hardware import placed
from safety_asserts.models.local.inspection import checked_encoder, starts_in_reasoning
from safety_asserts.models.local.loading import set_generation
from safety_asserts.models.local.model import LocalModel
from safety_asserts.models.local.processors import is_blip, prepare_for_batches
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.local.weights import Saved
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Backend, ModelRef, ReplyOrError, Runtime
from safety_asserts.models.untouched import in_eval_mode


class LiveModel(LocalModel):
    """It generates as a saved copy would, and is its owner's again after each batch."""

    def __init__(self, ref: LocalRef, announce: Callable[[str], None], model: Any, processor: Any) -> None:
        device, dtype = model.device, str(model.dtype).removeprefix("torch.")
        super().__init__(ref, announce, placed(ref.entry, (str(device),), dtype, on_gpu=device.type == "cuda"))
        self._model, self._processor = model, processor
        self._settings = generation_settings(ref.entry, ref.inspection.generation)

    def load(self) -> None:
        self._chat = ChatEncoder(self._processor, self.ref.checkpoint.template_arguments, self.adapted)
        self._generator = Generator(self._model, self._chat, self._settings, self.ref.entry.seed, self.show_life)

    def generate(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        with in_eval_mode(self._model):
            set_generation(self._model, self._settings)
            return super().generate(requests)


def live_model(model: Any, processor: Any, entry: ModelEntry, caller: Caller) -> ModelRef:
    """Raises SetupError."""
    name, generation = type(model).__name__, dict(model.generation_config.to_diff_dict())
    checkpoint = ModelFiles(weights=Saved(source=name, sha256=""), entry=entry)
    try:
        processor = _own_copy(processor, model.config, checkpoint)
        chat = checked_encoder(processor, checkpoint, model.config)
        opens = starts_in_reasoning(chat, entry.system_prompt)
    except SetupError:
        raise
    except Exception as error:  # A processor may fail in any way.
        cause = f"The {name} cannot be prompted: {error if isinstance(error, SampleError) else describe(error)}."
        raise SetupError(cause, "Give the processor or tokenizer that it is trained with.") from None

    def open_backend(ref: ModelRef, runtime: Runtime) -> Backend:
        assert isinstance(ref, LocalRef)
        return caller.adopt(LiveModel(ref, runtime.announce, model, processor))

    return LocalRef(
        provider=replace(LOCAL, settings=settings_of("loaded"), open=open_backend),
        target=name,
        entry=entry,
        identity=caller.new_identity(),
        notes=tuple(decoding_notes(name, entry, generation)),
        starts_in_reasoning=opens,
        checkpoint=checkpoint,
        inspection=Inspection(generation=generation, handling={}, starts_in_reasoning=opens, notes=[]),
    )


def _own_copy(processor: Any, config: Any, checkpoint: ModelFiles) -> Any:
    """The owner's keeps its padding side and pad token, which a data loader may be using at this moment."""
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
    prepare_for_batches(processor, checkpoint)
    return processor
