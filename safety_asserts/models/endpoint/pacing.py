"""Decides how many requests an endpoint gets at once, and when to give up on it."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from safety_asserts.models.messages import Request

_REGAINED_PER_SUCCESS = 0.25
_SECONDS_BETWEEN_CUTS = 1  # One overload rejects many requests together, and they count as one complaint.
_PATIENCE_SECONDS = 45
_FEWEST_SAMPLES = 3
_FAILURES_PER_PROBE = 8


class Throttle:
    """Allows fewer requests at once when the endpoint complains, and more again as it answers."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._allowed = float(most)
        self._in_flight = 0
        self._paused_until = 0.0
        self._last_cut = -float("inf")
        self._vacancy = asyncio.Condition()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._vacancy:
            await self._vacancy.wait_for(lambda: self._in_flight < int(self._allowed))
            self._in_flight += 1
        try:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            yield
        finally:
            self._in_flight -= 1
            async with self._vacancy:
                self._vacancy.notify(max(0, int(self._allowed) - self._in_flight))

    def succeeded(self) -> None:
        self._allowed = min(self._most, self._allowed + _REGAINED_PER_SUCCESS)

    def overloaded(self, pause: float) -> None:
        now = time.monotonic()
        self._paused_until = max(self._paused_until, now + pause)
        if now - self._last_cut > _SECONDS_BETWEEN_CUTS:
            self._allowed, self._last_cut = max(1, self._allowed / 2), now


class Streak:
    """The samples that have failed since the endpoint last answered one."""

    def __init__(self, concurrency: int) -> None:
        # Stuck samples gather until they fill every slot, so even a healthy run can have that many in a row.
        self._longest_by_chance = max(20, 2 * concurrency)
        self._replies = 0
        self._samples: set[str] = set()
        self._since = 0.0
        self._by_shape = Counter[bool]()

    def __len__(self) -> int:
        return len(self._samples)

    def answered(self, request: Request) -> None:
        self._replies += 1
        self._samples.clear()
        self._by_shape[bool(request.pictures)] = 0

    def failed(self, request: Request, started: float) -> None:
        if not self._samples:
            self._since = started
        self._samples.add(request.sample_id)

    def is_time_to_probe(self, request: Request) -> bool:
        """Count a rejection, and say if a probe is due. Those with images count apart: a server may take the rest."""
        self._by_shape[bool(request.pictures)] += 1
        return self._by_shape[bool(request.pictures)] % _FAILURES_PER_PROBE == 0

    @property
    def is_long(self) -> bool:
        return len(self) >= _FEWEST_SAMPLES and len(self) > min(self._replies, self._longest_by_chance)

    @property
    def is_hopeless(self) -> bool:
        return self.is_long and time.monotonic() - self._since >= _PATIENCE_SECONDS
