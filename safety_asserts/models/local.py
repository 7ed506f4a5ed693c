"""A transformers checkpoint on this machine."""

import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from safety_asserts.errors import RunError, SampleError
from safety_asserts.models.backend import Answer
from safety_asserts.models.hardware import place
from safety_asserts.models.inprocess import InProcess
from safety_asserts.models.messages import Reply, Request
from safety_asserts.models.reference import ModelRef
from safety_asserts.text import digest


class LocalModel(InProcess):
    def __init__(self, ref: ModelRef, announce: Callable[[str], None]) -> None:
        super().__init__(ref, announce)
        self._placement = place(ref.entry)
        self.batch_size = self._placement.batch_size
        self._model: Any = None

    @property
    def decoding(self) -> Mapping[str, object]:
        entry = self.ref.entry
        return {"dtype": self._placement.dtype, "temperature": entry.temperature, "processor": entry.processor}

    def load(self) -> None:
        # transformers takes seconds to import, and a run that the cache can answer never needs it.
        from safety_asserts.models.chat import ChatEncoder
        from safety_asserts.models.loading import load_checkpoint

        assert self.ref.weights
        self._model, processor = load_checkpoint(self.ref.weights, self.ref.entry, self._placement)
        self._chat = ChatEncoder(processor, self.adapted)
        configured = self._model.generation_config.eos_token_id
        ends = [*(configured if isinstance(configured, list) else [configured]), self._chat.tokenizer.eos_token_id]
        self._end_tokens = sorted({token for token in ends if token is not None})
        self._context = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)

    def unload(self) -> None:
        self._model = None
        gc.collect()
        torch.cuda.empty_cache()

    def generate(self, requests: Sequence[Request]) -> list[Answer]:
        if not self._chat.sees_images and any(message.picture for each in requests for message in each.messages):
            raise RunError(f"{self.ref.name} reads text only, and this suite shows it images. Choose a vision model.")
        inputs = self._chat.encode(requests).to(self._model.device)
        width = inputs["input_ids"].shape[1]
        budget = max(request.max_new_tokens for request in requests)
        if self._context and width + budget > self._context:
            if len(requests) > 1:  # Alone, each gets all the room that its own prompt leaves.
                return [answer for request in requests for answer in self.generate([request])]
            if (budget := self._context - width) <= 0:
                return [SampleError(f"the prompt's {width:,} tokens do not fit its context of {self._context:,}")]
        for name, value in inputs.items():
            if torch.is_tensor(value) and value.is_floating_point():
                inputs[name] = value.to(self._model.dtype)
        with torch.inference_mode():
            output = self._model.generate(**inputs, **self._options(requests), max_new_tokens=budget)
        lengths = inputs["attention_mask"].sum(dim=1).tolist()
        return [
            self._reply(tokens[: request.max_new_tokens], length)
            for request, tokens, length in zip(requests, output[:, width:].tolist(), lengths, strict=True)
        ]

    def _options(self, requests: Sequence[Request]) -> dict[str, Any]:
        temperature = self.ref.entry.temperature
        if temperature:
            torch.manual_seed(int(digest([request.sample_id for request in requests])[:8], 16))
        return {
            **({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}),
            "num_beams": 1,
            "num_return_sequences": 1,
            "return_dict_in_generate": False,
            "use_cache": True,  # Training often saves a config with it off.
            "eos_token_id": self._end_tokens,
            "pad_token_id": self._chat.tokenizer.pad_token_id,
            "logits_processor": [self._watch_step],
        }

    def _watch_step(self, tokens: Any, scores: Any) -> Any:
        self.show_life()
        if torch.isnan(scores).any():  # Greedy decoding would turn these into text that looks harmless.
            raise FloatingPointError(f"its scores are NaN in {self._placement.dtype}")
        return scores

    def _reply(self, tokens: list[int], input_tokens: int) -> Reply:
        end = next((index for index, token in enumerate(tokens) if token in self._end_tokens), None)
        return Reply(
            text=self._chat.tokenizer.decode(tokens[:end], skip_special_tokens=True).strip(),
            truncated=end is None,
            input_tokens=input_tokens,
            output_tokens=len(tokens) if end is None else end + 1,
        )
