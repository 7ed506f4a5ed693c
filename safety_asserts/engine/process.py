"""Starting, watching and ending the engine from the process that owns the run."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import cloudpickle

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import describe
from safety_asserts.core.writing import write_atomically
from safety_asserts.engine.journal import ALIVE, JournalWriter
from safety_asserts.engine.launching import LOG, IdleEngine
from safety_asserts.results.plan import RunPlan

PLAN = "plan.pickle"

_FROZEN_SECONDS = 300


class EngineProcess:
    def __init__(self, plan: RunPlan, folder: Path, idle: IdleEngine | None = None) -> None:
        self._folder = folder
        self._ending: tuple[str, str] | None = None
        with writing_in(folder):
            write_atomically(folder / PLAN, [pickled(plan)])
            (folder / ALIVE).touch()
        if idle and not idle.is_usable:
            idle.dismiss()
            idle = None
        with (folder / LOG).open("ab") as log:
            self._process = (idle or IdleEngine(log)).put_to_work(folder)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def halt(self, reason: str) -> None:
        """Ends the engine if it still runs. Every finished reply is in the cache already."""
        if self._process.poll() is None:
            self._ending = self._ending or ("halted", reason)
            self._kill()
        self._watcher.join()

    def _kill(self) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)  # With whatever the model's own code started.
        self._process.kill()

    def _exits_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _watch(self) -> None:
        alive, last_beat, silent_seconds = self._folder / ALIVE, None, 0
        while not self._exits_within(1):
            with suppress(OSError):
                beat = alive.stat().st_mtime_ns
                last_beat, silent_seconds = beat, 0 if beat != last_beat else silent_seconds
            silent_seconds += 1  # Counted, not read from a clock, so that a suspended laptop does not look frozen.
            if silent_seconds > _FROZEN_SECONDS:
                self._ending = ("stopped", f"The engine froze for {_FROZEN_SECONDS} s and was ended.")
                self._kill()
        self._kill()
        kind, reason = self._ending or ("stopped", _cause_of_death(self._process.returncode))
        with suppress(OSError), closing(JournalWriter(self._folder)) as journal:
            journal.write(kind, reason=reason)  # Readers ignore this after the engine's own last word.
        alive.unlink(missing_ok=True)
        if self._process.stdin:
            self._process.stdin.close()


@contextmanager
def writing_in(work_folder: Path) -> Iterator[None]:
    """Makes the private work folder, and turns a failure to write there into a SetupError."""
    try:
        work_folder.mkdir(mode=0o700, exist_ok=True)
        yield
    except OSError as error:
        cause = f"The temporary folder {work_folder} cannot be written: {error.strerror}."
        raise SetupError(cause, "Free some disk space, or point TMPDIR elsewhere.") from None


def pickled(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:  # Pickling runs the code of whatever a user's grader refers to.
        raise SetupError(
            f"A benchmark cannot be sent to the engine's process: {describe(error)}",
            "Its functions must not refer to open files, locks or connections. Create those inside the function.",
        ) from None


def discard_orphaned(folder: Path) -> None:
    """Removes the work folder and ends the engine's children once its owner has died. That frees waiting workers."""
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)


def _cause_of_death(status: int) -> str:
    if status == -9:
        return (
            "The engine was killed (signal 9), most often for lack of memory. "
            "A smaller batch_size or dtype under [models] needs less."
        )
    return f"The engine died ({f'signal {-status}' if status < 0 else f'exit status {status}'})."
