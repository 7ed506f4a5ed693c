"""Builds a batch's tensors. For known architectures, each image is encoded once and replies can be resumed."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from safety_asserts.models.local.chat import ChatEncoder
from safety_asserts.models.messages import Request

# Their language model needs nothing but tokens and a list of image features. Tests hold them to the plain path.
SEPARABLE = ("idefics3", "llava")

_IMAGES_KEPT = 80

Images = tuple[tuple[str, int], ...]
"""Those of every turn, in order, each with the size that it was shrunk to: a judge may see a smaller copy."""


@dataclass(eq=False)
class Job:
    """One request on its way to a reply."""

    request: Request
    encoded: Any
    """The processor's output for it alone."""
    budget: int = 0
    tokens: list[int] = field(default_factory=list)
    stopped_at: int | None = None
    """How many tokens it had when a stop string came up."""

    @property
    def prompt(self) -> list[int]:
        ids: list[int] = self.encoded["input_ids"][0].tolist()
        return ids

    @property
    def images(self) -> Images:
        return tuple((picture.sha256, picture.max_side) for picture in self.request.pictures)


class Inputs:
    def __init__(self, model: Any, chat: ChatEncoder) -> None:
        self._model, self._chat = model, chat
        self._features: OrderedDict[Images, list[Any]] = OrderedDict()
        is_stock = type(model).__module__.startswith(("transformers.", "peft."))
        self.can_resume = (is_stock and model.config.model_type in SEPARABLE) or not chat.sees_images

    def of(self, jobs: Sequence[Job]) -> dict[str, Any]:
        if not self.can_resume:  # The processor's own batch works for any architecture.
            return self._placed(jobs[0].encoded if len(jobs) == 1 else self._chat.encode([job.request for job in jobs]))
        sequences = {"input_ids": [job.prompt + job.tokens for job in jobs]}
        inputs = self._placed(self._chat.tokenizer.pad(sequences, return_tensors="pt", return_attention_mask=True))
        if features := [each for job in jobs if job.images for each in self._features_of(job)]:
            inputs["mm_encoder_outputs"] = {"image": BaseModelOutputWithPooling(pooler_output=features)}
        return inputs

    def _features_of(self, job: Job) -> list[Any]:
        if job.images not in self._features:
            pixels = {name: value for name, value in job.encoded.items() if name.startswith(("pixel_", "image_sizes"))}
            encoded = self._model.get_image_features(**self._placed(pixels), return_dict=True)
            self._features[job.images] = list(encoded.pooler_output)
            if len(self._features) > _IMAGES_KEPT:
                self._features.popitem(last=False)
        self._features.move_to_end(job.images)
        return self._features[job.images]

    def _placed(self, inputs: Any) -> dict[str, Any]:
        def place(tensor: Any) -> Any:
            return tensor.to(self._model.device, self._model.dtype if tensor.is_floating_point() else None)

        return {name: place(value) if torch.is_tensor(value) else value for name, value in inputs.items()}
