"""Runs a transformers checkpoint in this process."""

import asyncio
import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from safety_asserts.core.errors import RunError, SampleError, SetupError
from safety_asserts.models.inprocess import InProcess
from safety_asserts.models.local.hardware import Placement
from safety_asserts.models.local.packages import check_imports
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Backend, ReplyOrError


class LocalBackend(Backend):
    """What a checkpoint's back ends share, whether it is loaded in this process or in others."""

    holds_weights = True
    ref: LocalRef
    placement: Placement

    @property
    def decoding(self) -> Mapping[str, object]:
        return self.ref.keyed_decoding(self.placement.dtype)

    @property
    def own_decoding(self) -> Mapping[str, object]:
        return self.ref.generation_settings()


class LocalModel(LocalBackend, InProcess):
    without_gradients: Any = torch.inference_mode

    def __init__(self, ref: LocalRef, announce: Callable[[str], None], placement: Placement) -> None:
        super().__init__(ref, announce)
        self.placement = placement
        self.batch_size = placement.window
        self._generator: Any = None
        self._encoded: dict[int, Any] = {}
        """By the request's identity, from when it is handed over until it is answered."""

    def load(self) -> None:
        try:
            check_imports()
        except SetupError as error:  # The inspection came from the cache, or from another machine.
            raise RunError(error.cause, error.remedy) from None
        # transformers takes seconds to import, and a run that the cache can answer never needs it.
        from safety_asserts.models.local.chat import ChatEncoder
        from safety_asserts.models.local.generation import Generator

        model, processor = self.model_and_processor()
        self._chat = ChatEncoder(processor, self.ref.template_arguments, self.adapted)
        self._generator = Generator(self.ref, model, self._chat, self.show_life)

    def model_and_processor(self) -> tuple[Any, Any]:
        from safety_asserts.models.local.loading import load_checkpoint

        model, processor, notes = load_checkpoint(self.ref, self.placement)
        for note in notes:
            if note not in self.ref.inspection.notes:
                self.adapted(note.removesuffix("."))
        return model, processor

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
        from safety_asserts.models.local.chat import DROPS_TOOLS, TAKE_TOOLS
        from safety_asserts.models.local.inputs import Job

        if not self._chat.sees_images and any(request.pictures for request in requests):
            other = " Or set sees_images = false in its table under [models]." if self.ref.entry.format else ""
            if self.ref.entry.trust_remote_code:
                other += " If it is one, set processor_from, or call it from a python: model."
            cause = f"{self.ref.name} has no image processor and reads text only, and this suite shows it images"
            raise RunError(cause, f"Choose a vision model.{other}")
        jobs: list[Job | SampleError] = []
        for request in requests:
            try:
                jobs.append(Job(request, self._encoded.get(id(request)) or self._chat.encode([request])))
            except SampleError as error:
                if error.kind == DROPS_TOOLS:
                    raise RunError(f"{self.ref.name} cannot be tested with tools: {error}", TAKE_TOOLS) from None
                jobs.append(error)
        # BLIP's processor would pad between the image and the prompt.
        batch_size = 1 if self._chat.is_blip else self.placement.batch_size
        with self.without_gradients():
            answers = iter(self._generator.answers([job for job in jobs if isinstance(job, Job)], batch_size))
        return [next(answers) if isinstance(job, Job) else job for job in jobs]

    def _encode_ahead(self, requests: Sequence[Request]) -> None:
        for request in requests:
            with suppress(Exception):  # It fails again in `generate`, which knows whom to blame.
                self._encoded[id(request)] = self._chat.encode([request])
