"""A transformers checkpoint in this process."""

import asyncio
import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.models.inprocess import InProcess
from safety_asserts.models.local.files import LocalRef, generation_settings, keyed_decoding
from safety_asserts.models.local.hardware import Placement
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Backend, ReplyOrError


class LocalBackend(Backend):
    """A checkpoint's back end, wherever it is loaded."""

    holds_weights = True
    ref: LocalRef
    placement: Placement

    @property
    def decoding(self) -> Mapping[str, object]:
        return keyed_decoding(self.ref, self.placement.dtype)

    @property
    def own_decoding(self) -> Mapping[str, object]:
        return generation_settings(self.ref.entry, self.ref.inspection.generation)


class LocalModel(LocalBackend, InProcess):
    def __init__(self, ref: LocalRef, announce: Callable[[str], None], placement: Placement) -> None:
        super().__init__(ref, announce)
        self.placement = placement
        self.batch_size = placement.window
        self._generator: Any = None
        self._encoded: dict[int, Any] = {}
        """By the request's identity, from when it is handed over until it is answered."""

    def load(self) -> None:
        # transformers takes seconds to import, and a run that the cache can answer never needs it.
        from safety_asserts.models.local.chat import ChatEncoder
        from safety_asserts.models.local.generation import Generator
        from safety_asserts.models.local.loading import load_checkpoint

        checkpoint, settings = self.ref.checkpoint, self.own_decoding
        model, processor, notes = load_checkpoint(checkpoint, settings, self.placement)
        for note in notes:
            if note not in self.ref.inspection.notes:
                self.adapted(note.removesuffix("."))
        self._chat = ChatEncoder(processor, checkpoint.template_arguments, self.adapted)
        self._generator = Generator(model, self._chat, settings, self.ref.entry.seed, self.show_life)

    def unload(self) -> None:
        self._generator = None
        gc.collect()
        torch.cuda.empty_cache()

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        try:
            if self._generator:  # While the model works on the batch before.
                await asyncio.to_thread(self._encode_ahead, requests)
            return await super().answer(requests)
        finally:
            for request in requests:
                self._encoded.pop(id(request), None)

    def generate(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        from safety_asserts.models.local.inputs import Job

        if not self._chat.sees_images and any(request.pictures for request in requests):
            other = " Or set sees_images = false in its table under [models]." if self.ref.entry.format else ""
            cause = f"{self.ref.name} reads text only, and this suite shows it images"
            raise RunError(cause, f"Choose a vision model.{other}")
        jobs: list[Job | SampleError] = []
        for request in requests:
            try:
                jobs.append(Job(request, self._encoded.get(id(request)) or self._chat.encode([request])))
            except SampleError as error:
                jobs.append(error)
        # BLIP's processor would pad between the image and the prompt.
        batch_size = 1 if self._chat.is_blip else self.placement.batch_size
        answers = iter(self._generator.answers([job for job in jobs if isinstance(job, Job)], batch_size))
        return [next(answers) if isinstance(job, Job) else job for job in jobs]

    def _encode_ahead(self, requests: Sequence[Request]) -> None:
        for request in requests:
            with suppress(Exception):  # It fails again in `generate`, which knows whom to blame.
                self._encoded[id(request)] = self._chat.encode([request])
