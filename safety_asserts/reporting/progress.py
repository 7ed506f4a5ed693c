"""Live progress: a line under pytest's dots on a terminal, and a line now and then in a log."""

import os
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from safety_asserts.core.text import inert, one_line
from safety_asserts.core.units import duration

_TICK_SECONDS, _SLOW_SECONDS = 0.25, 2
_LOG_FIRST_SECONDS, _LOG_EVERY_SECONDS, _LOG_LONGEST_SECONDS = 5, 20, 300
_RATE_WINDOW_SECONDS = 60
_SHORTEST_SPAN_SECONDS = 1  # The outcomes of one batch arrive within less, and say nothing of the pace.
_ERASE_BELOW = "\x1b[J"
# Makes room for one more line, writes there, and puts the cursor back where pytest left it.
_BELOW = _ERASE_BELOW + "\x1bD\x1b[A\x1b7\x1b[B\r{}\x1b8"


class Followed(Protocol):
    """Work under way, such as an engine's journal."""

    statuses: Counter[str]
    replies: int
    phase: str
    has_ended: bool
    warnings: list[str]

    @property
    def done(self) -> int: ...

    def read(self) -> bool: ...


@contextmanager
def said_if_slow(what: str) -> Iterator[None]:
    """Say what is going on if the block takes long, as hashing weights or importing torch can."""
    timer = threading.Timer(_SLOW_SECONDS, partial(print, f"safety-asserts: {what}", flush=True))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


class Pace:
    """Samples a second, over the last minute of work, so that a burst from the cache soon stops counting."""

    def __init__(self) -> None:
        self._changes: deque[tuple[float, float]] = deque()

    def at(self, now: float, done: float) -> float | None:
        changes = self._changes
        if not changes or done != changes[-1][1]:
            changes.append((now, done))
        while len(changes) > 2 and (now - changes[1][0] > _RATE_WINDOW_SECONDS or not changes[0][1]):
            changes.popleft()
        if changes[-1][0] - changes[0][0] < _SHORTEST_SPAN_SECONDS:
            return None
        return (done - changes[0][1]) / (changes[-1][0] - changes[0][0])

    def restart(self) -> None:
        self._changes.clear()


class Progress:
    def __init__(self, journal: Followed, total: int, descriptor: int = 1, *, is_brief: bool = False) -> None:
        """With `is_brief`, the lines in a log come ever more seldom."""
        self._journal, self._total, self._is_brief = journal, total, is_brief
        self._output = os.dup(descriptor)  # pytest redirects it while a test runs.
        self._is_live = os.isatty(self._output) and os.environ.get("TERM") != "dumb"
        self._is_drawn = False
        self._pace = Pace()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._write(_ERASE_BELOW)

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.erase()
        os.close(self._output)

    def _follow(self) -> None:
        start = time.monotonic()
        next_logged, warned = start + _LOG_FIRST_SECONDS, 0
        while not self._stopping.wait(_TICK_SECONDS) and not self._journal.has_ended:
            self._journal.read()
            for warning in self._journal.warnings[warned:]:  # At the end of a long run, it is too late to act.
                self._write(f"\nWarning: {inert(one_line(warning, 1000))}\n")
                warned += 1
            now = time.monotonic()
            line = self._line(now, now - start)
            if self._is_live:
                self._write(_BELOW.format(one_line(line, shutil.get_terminal_size().columns - 1)))
                self._is_drawn = True
            elif now >= next_logged:
                self._write(f"\nsafety-asserts: {inert(one_line(line))}\n")
                wait = min(3 * (now - start), _LOG_LONGEST_SECONDS) if self._is_brief else 0
                next_logged = now + max(wait, _LOG_EVERY_SECONDS)

    def _line(self, now: float, elapsed: float) -> str:
        journal = self._journal
        done = journal.done
        replies = max(journal.replies, done)
        parts = [f"{done:,}/{self._total:,} done"]
        if replies > done:
            parts.append(f"{replies - done:,} to judge")
        if unknown := journal.statuses["unknown"]:
            parts.append(f"{unknown:,} unknown")
        steps = (replies + done) / 2  # Getting a reply and judging it count as half each.
        if journal.phase:
            self._pace.restart()
            parts.append(f"{journal.phase} ({duration(elapsed)})")
        elif pace := self._pace.at(now, steps):
            parts += [f"{pace:,.1f}/s" if pace >= 1 else f"{1 / pace:.1f} s each"]
            parts += [f"{duration((self._total - steps) / pace)} left"]
        else:
            parts.append(f"working ({duration(elapsed)})")
        return ", ".join(parts)

    def _write(self, text: str) -> None:
        with suppress(OSError):  # A closed pipe must not end the run.
            os.write(self._output, text.encode(errors="replace"))
