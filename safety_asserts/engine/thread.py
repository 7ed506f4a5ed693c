"""The engine in a thread of this process, for a model that no other process could reach."""

import asyncio
import threading
from contextlib import closing, suppress
from pathlib import Path

from safety_asserts.engine.journal import ALIVE, JournalWriter
from safety_asserts.engine.process import writing_in
from safety_asserts.engine.work import work
from safety_asserts.results.plan import RunPlan


class EngineThread:
    """Runs the engine on an event loop of its own, so the caller's may be running, as in a notebook."""

    def __init__(self, plan: RunPlan, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        with writing_in(folder):
            (folder / ALIVE).touch()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._work())
        self._thread = threading.Thread(target=self._run, name="safety-asserts engine", daemon=True)
        self._thread.start()

    def halt(self, reason: str) -> None:
        if (self._folder / ALIVE).exists():
            with suppress(OSError), closing(JournalWriter(self._folder)) as journal:
                journal.write("halted", reason=reason)  # Readers ignore this after the engine's own last word.
            with suppress(RuntimeError):  # The loop has closed meanwhile.
                self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    async def _work(self) -> None:
        if runner := await work(lambda: self._plan, self._folder):
            await runner.pool.release()  # This process goes on, so a judge's memory and connections must be freed.

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner, suppress(asyncio.CancelledError):
                runner.get_loop().run_until_complete(self._task)
        finally:
            (self._folder / ALIVE).unlink(missing_ok=True)
