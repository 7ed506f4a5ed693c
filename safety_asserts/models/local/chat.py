"""Requests as a transformers processor wants them."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from safety_asserts.core.errors import SampleError
from safety_asserts.models.local.processors import is_blip
from safety_asserts.models.local.template import Template
from safety_asserts.models.messages import Message, Request


class ChatEncoder:
    def __init__(self, processor: Any, arguments: Mapping[str, Any], adapted: Callable[[str], None]) -> None:
        self._processor, self._arguments, self._adapted = processor, arguments, adapted
        self._turn = threading.Lock()  # A tokenizer changes its own padding settings as it works.
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.sees_images = self.tokenizer is not processor
        self.is_blip = is_blip(processor)
        self.template = Template(processor, arguments, places_images=not self.is_blip)
        controls = [token for token in self.tokenizer.get_added_vocab() if re.fullmatch(r"[<\[].+[>\]]", token)]
        self._control_tokens = re.compile("|".join(map(re.escape, controls)) or "(?!)")

    def encode(self, requests: Sequence[Request]) -> Any:
        """Return the tensors of a batch. Raises SampleError if a part of a request would not reach the model."""
        return self.encode_turns([self._turns(request) for request in requests])

    def starts_in_reasoning(self, request: Request) -> bool:
        return self.template.starts_in_reasoning(self._turns(request))

    def encode_turns(self, batch: Sequence[Sequence[Message]]) -> Any:
        prompts = [self.template.checked(turns) for turns in batch]
        conversations = [self._conversation(turns) for turns in batch]
        lengths = {"padding": True, "truncation": False}  # A processor can be saved with training's truncation on.
        with self._turn:
            if self.is_blip:
                images = [_only_image(turns) for turns in batch]
                return self._processor(images=images, text=prompts, return_tensors="pt", **lengths)
            return self._processor.apply_chat_template(
                conversations,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **({"processor_kwargs": lengths} if self.sees_images else lengths),
                **self._arguments,
            )

    def _turns(self, request: Request) -> list[Message]:
        return [Message(each.role, self._defused(each.text), each.pictures) for each in request.messages]

    def _defused(self, text: str) -> str:
        # Unbroken, "<image>" in a prompt, or an end-of-turn token in a reply under judgment, would act as one.
        # transformers' sanitize_control_tokens is for this, but fails in the processor that SmolVLM uses.
        return self._control_tokens.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def _conversation(self, turns: Sequence[Message]) -> list[dict[str, Any]]:
        form = self.template.form_for(turns)
        if form.folds_system:
            self._adapted("its chat template has no system role for some or all requests, so that text leads them")
        if form.plain != self.template.usual.plain:
            self._adapted("its chat template loses text in the usual form, so it was given the form that it reads")
        return form.applied_to(turns)


def _only_image(turns: Sequence[Message]) -> Any:
    images = [image for turn in turns for image in turn.images]
    if len(images) != 1:
        raise SampleError(f"a BLIP model takes exactly one image, and this request has {len(images)}")
    return images[0]
