"""Says which requests can share a batch, and builds its tensors.

For known architectures, each image is encoded once and replies can be resumed.
"""

import json
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from safety_asserts.core.errors import RunError
from safety_asserts.models.conversation import BlankPicture
from safety_asserts.models.local.chat import ChatEncoder
from safety_asserts.models.local.layout import IMAGE_ADAPTER
from safety_asserts.models.local.processors import is_stock, takes_images
from safety_asserts.models.messages import Message, Request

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
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.is_stock = is_stock(inner)
        is_separable = (self.is_stock and model.config.model_type in SEPARABLE) or not chat.sees_images
        self._has_soft_prompt = any(config.is_prompt_learning for config in getattr(model, "peft_config", {}).values())
        self.can_resume = is_separable and not self._has_soft_prompt
        self._is_registered = takes_images(model.config)
        self._is_known_to_see = False

    def groups(self, jobs: Iterable[Job]) -> list[list[Job]]:
        """Sort jobs, in their order, into groups that can share a batch."""
        groups = defaultdict(list)
        for job in jobs:
            # Some processors cannot mix images with plain text, and some models switch layers on for images.
            kind = self.can_resume or bool(job.images)
            # Padding would come between a soft prompt and the prompt.
            length = self._has_soft_prompt and len(job.prompt)
            tools = self.can_resume or json.dumps(job.request.tools)  # A processor gives a whole batch the same ones.
            # Phi-4-multimodal sees a picture differently when another in its batch is padded.
            alone = job if job.images and not self._is_registered else None
            groups[kind, length, tools, alone].append(job)
        return list(groups.values())

    @contextmanager
    def prepared_for(self, batch: Sequence[Job]) -> Iterator[None]:
        """Set the model up for a batch of one group. Raises RunError if its images would make no difference."""
        if batch[0].images and not self._is_known_to_see:
            self._check_sight()
        if not batch[0].images and getattr(self._model, "active_adapter", None) == IMAGE_ADAPTER:
            with self._model.disable_adapter():
                yield
        else:
            yield

    def of(self, jobs: Sequence[Job]) -> dict[str, Any]:
        if not self.can_resume:  # The processor's own batch works for any architecture.
            return self._placed(jobs[0].encoded if len(jobs) == 1 else self._chat.encode([job.request for job in jobs]))
        sequences = {"input_ids": [job.prompt + job.tokens for job in jobs]}
        inputs = self._placed(self._chat.tokenizer.pad(sequences, return_tensors="pt", return_attention_mask=True))
        if features := [each for job in jobs if job.images for each in self._features_of(job)]:
            inputs["mm_encoder_outputs"] = {"image": BaseModelOutputWithPooling(pooler_output=features)}
        return inputs

    def _check_sight(self) -> None:
        """Prove that a picture changes the model's scores. Dead weights or a class's own code may lose it."""
        scores: list[Any] = []

        def keep(tokens: Any, step: Any) -> Any:
            scores.append(step.clone())
            return step

        for colour in ("black", "white"):
            question = Message("user", "What is this?", (BlankPicture(colour),))
            request = Request(sample_id="", messages=(question,), max_new_tokens=1)
            inputs = self.of([Job(request, self._chat.encode([request]))])  # The way that a sample's pixels take.
            self._model.generate(**inputs, max_new_tokens=1, logits_processor=[keep])
        if scores[0].equal(scores[-1]):
            raise RunError(
                f"The {self._model.config.model_type} model gives the same scores for a black and a white picture, "
                "so it does not see images",
                "Check the weights of its vision encoder and its projector, and its processor's settings. If it has "
                "its own code, check that forward() uses what the processor makes, or call it from a python: model.",
            )
        self._is_known_to_see = True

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
