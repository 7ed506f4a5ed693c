"""The thread that called `evaluate()`, which also runs the models that live in its process.

So a model sees its owner's current device and autocast, Ctrl-C reaches it, and it is never still at work once
`evaluate()` has returned.
"""

import queue
import secrets
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from safety_asserts.models.inprocess import InProcess

_POLL_SECONDS = 0.025

_T = TypeVar("_T")


class Caller(Executor):
    def __init__(self, *, is_dry: bool) -> None:
        self.has_models = False
        """The engine must then run in this process."""
        self._is_dry = is_dry
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()

    def new_identity(self) -> dict[str, str]:
        """Gives a model in memory an identity that equals no other, since its weights may change at any time."""
        self.has_models = True
        return {"instance": secrets.token_hex(8)}

    def adopt(self, backend: InProcess) -> InProcess:
        vars(backend)["_thread"] = self  # In the place of its own thread, which it has not started.
        backend.concurrency = 1  # So that no call is waiting for the owner's model once one has ended the run.
        # No later run could use its replies. A dry run, though, calls any back end that is not behind the cache.
        backend.is_cached = self._is_dry
        return backend

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        self._calls.put((future, partial(fn, *args, **kwargs)))
        return future

    def serve_until(self, has_ended: Callable[[], bool]) -> None:
        while not has_ended():
            try:
                future, call = self._calls.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:  # The engine decides what it means. Ctrl-C is for the caller.
                    future.set_exception(error)


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)
"""Set during `evaluate()`."""
