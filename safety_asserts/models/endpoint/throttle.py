"""How many requests an endpoint gets at once: fewer when it complains, more again as it answers."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_REGAINED_PER_SUCCESS = 0.25
_SECONDS_BETWEEN_CUTS = 1  # One overload rejects many requests together, and they count as one complaint.


class Throttle:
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
