"""Runs one coroutine for each sample, and gathers their requests into batches.

A back end that batches gets its requests in waves. A wave starts only when every sample is waiting, and goes in sample
order. So batches depend on the selection alone, and never on which reply came first. One back end has a wave at a time,
which lets two local models take turns in memory.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from safety_asserts.models.reference import Backend

_T = TypeVar("_T")

_LIVE_WITHOUT_BATCHES = 4096  # Enough to keep any endpoint full, and few enough to take little memory.
_POSITION: ContextVar[int] = ContextVar("position")

Send = Callable[[list[Any]], Awaitable[Sequence[Any]]]


class _Waiting(NamedTuple):
    position: int
    item: list[Any]
    result: asyncio.Future[Any]


class Waves:
    def __init__(self) -> None:
        self._queues: dict[Backend, tuple[Send, list[_Waiting]]] = {}
        self._last_in_line: list[asyncio.Future[None]] = []
        self._loaded: Backend | None = None
        self._active = 0
        """How many samples are neither done nor waiting here."""
        self._changed = asyncio.Event()

    async def run(
        self, items: Sequence[_T], work: Callable[[_T], Awaitable[None]], most_live: float = math.inf
    ) -> None:
        """Awaits `work` for each item. A sample's coroutine may wait for only one thing at a time."""
        live = 0

        async def one(position: int, item: _T) -> None:
            nonlocal live
            _POSITION.set(position)
            await work(item)
            live -= 1
            self._count(-1)

        async with asyncio.TaskGroup() as group:
            for position, item in enumerate(items):
                await self._until_active_is(_LIVE_WITHOUT_BATCHES - 1)
                while live >= most_live:
                    await (self._next_change() if self._active else self._send_a_wave())
                live += 1
                self._count(+1)
                group.create_task(one(position, item))
                await asyncio.sleep(0)  # With a warm cache nothing else would yield.
            while True:
                await self._until_active_is(0)
                if not await self._send_a_wave():
                    return

    async def in_a_batch(self, backend: Backend, send: Send, item: object) -> Any:
        """What `send` gives for this item, once its batch has had its turn."""
        waiting = _Waiting(_POSITION.get(), [item], asyncio.get_running_loop().create_future())
        self._queues.setdefault(backend, (send, []))[1].append(waiting)
        self._count(-1)
        return await waiting.result

    async def after_the_others(self) -> None:
        """Returns once every other sample has ended, or waits here too."""
        self._last_in_line.append(turn := asyncio.get_running_loop().create_future())
        self._count(-1)
        await turn

    def end_the_wait(self) -> bool:
        """Lets the samples go on that wait for all the others. Returns False if there are none."""
        turns, self._last_in_line = self._last_in_line, []
        for turn in turns:
            self._resume(turn, None)
        return bool(turns)

    async def _send_a_wave(self) -> bool:
        """Sends all that waits for one back end. Returns False if nothing is waiting."""
        if not self._queues:
            return self.end_the_wait()
        backend = self._loaded if self._loaded in self._queues else min(self._queues, key=self._first_position)
        assert backend
        if backend.holds_weights and backend is not self._loaded:
            if self._loaded:
                await self._loaded.release()
            self._loaded = backend
        send, queue = self._queues.pop(backend)
        queue.sort(key=lambda waiting: waiting.position)
        starts = iter(range(0, len(queue), backend.batch_size))

        async def send_batches() -> None:
            for start in starts:
                batch = queue[start : start + backend.batch_size]
                # Popped, so that a batch's decoded images go when it ends and not when the wave does.
                results = await send([waiting.item.pop() for waiting in batch])
                for waiting, result in zip(batch, results, strict=True):
                    self._resume(waiting.result, result)
                await asyncio.sleep(0)

        async with asyncio.TaskGroup() as group:
            for _ in range(backend.concurrency):
                group.create_task(send_batches())
        return True

    def _first_position(self, backend: Backend) -> int:
        return min(waiting.position for waiting in self._queues[backend][1])

    def _resume(self, future: asyncio.Future[Any], result: object) -> None:
        self._count(+1)
        future.set_result(result)

    def _count(self, change: int) -> None:
        self._active += change
        self._changed.set()

    async def _until_active_is(self, at_most: int) -> None:
        while self._active > at_most:
            await self._next_change()

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
