"""What models that run inside the engine share: one thread, a late load, deadlines, and batches that halve."""

import asyncio
import time
import traceback
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.core.text import describe
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Backend, ModelRef, ReplyOrError

DEFAULT_TIMEOUT = 600
LOAD_TIMEOUT = 7200

_T = TypeVar("_T")


class InProcess(Backend):
    concurrency = 2  # The next batch's images are decoded while this one runs.
    is_redacted = False

    def __init__(self, ref: ModelRef, announce: Callable[[str], None]) -> None:
        super().__init__(ref, announce)
        self._thread = ThreadPoolExecutor(1, "model")
        self._turn = asyncio.Lock()
        self._is_loaded = self._is_stuck = False
        self._fits: int | None = None
        self._last_sign_of_life = 0.0

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> list[ReplyOrError]: ...

    def unload(self) -> None:
        pass

    def show_life(self) -> None:
        """Puts the deadline off."""
        self._last_sign_of_life = time.monotonic()

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        async with self._turn:
            if not self._is_loaded:
                self.announce(self.ref.loading_notice)
                await self._within(LOAD_TIMEOUT, self._load)
                self.announce("")
            return await self._within(self.ref.entry.timeout or DEFAULT_TIMEOUT, lambda: self._in_parts(requests))

    async def release(self) -> None:
        if self._is_loaded and not self._is_stuck:  # Unloading would wait behind the call that hangs.
            self._is_loaded = False
            await self._within(DEFAULT_TIMEOUT, self.unload)

    def _load(self) -> None:
        try:
            self.load()
        except RunError:
            raise
        except (Exception, SystemExit) as error:
            self._log_error()
            raise RunError(f"{self.ref.name} could not be loaded: {describe(error)}") from None
        self._is_loaded = True
        self.activity.loads += 1

    def _in_parts(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        """Halves a batch that fails, until it fits in memory or the sample at fault stands alone."""
        if self._fits is None or len(requests) <= self._fits:
            self.show_life()
            try:
                answers = self.generate(requests)
            except RunError:
                raise
            except (Exception, SystemExit) as error:
                self._log_error()
                if len(requests) == 1:
                    return [SampleError.caused_by(error)]
                if _is_out_of_memory(error):
                    self._fits = (len(requests) + 1) // 2
                    self.adapted(f"ran out of memory, so batches were cut to {self._fits}")
            else:
                self.activity.batches += 1
                return answers
        # Outside the except block, whose traceback would keep the failed batch's tensors alive.
        half = (len(requests) + 1) // 2
        return self._in_parts(requests[:half]) + self._in_parts(requests[half:])

    def _log_error(self) -> None:
        """Prints the traceback. It may quote a prompt, and under `evaluate()` it goes to the caller's own log."""
        if not self.is_redacted:
            traceback.print_exc()

    async def _within(self, seconds: float, work: Callable[[], _T]) -> _T:
        self.show_life()
        future = asyncio.wrap_future(self._thread.submit(work))
        while not future.done():
            left = self._last_sign_of_life + seconds - time.monotonic()
            if left <= 0:
                self._is_stuck = True
                raise RunError(
                    f"{self.ref.name} made no progress for {seconds:g} s. If it is only slow, raise its `timeout` "
                    "under [models]."
                )
            await asyncio.wait([future], timeout=left)
        return future.result()


def _is_out_of_memory(error: BaseException) -> bool:
    text = describe(error).casefold()
    return isinstance(error, MemoryError) or any(sign in text for sign in ("out of memory", "allocate memory"))
