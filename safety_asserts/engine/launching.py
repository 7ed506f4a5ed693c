"""Launching the engine's process ahead of its work, so that it loads its code while pytest collects.

This module imports nothing heavy, since the time that it would take is the time to be saved.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

LOG = "engine.log"

# Threads that spin while they wait are far slower beside any other busy process.
_DEFAULTS = {"OMP_WAIT_POLICY": "PASSIVE"}
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"}


class IdleEngine:
    """An engine's process that has not been told of any work. It ends when its input closes."""

    def __init__(self, log: IO[bytes] | None = None) -> None:
        self._surroundings = _surroundings()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "safety_asserts.engine"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log or subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=_DEFAULTS | os.environ | _QUIET | {"PYTHONPATH": os.pathsep.join(_import_path())},
            start_new_session=True,  # Ctrl-C is for pytest, which then ends the engine.
        )
        self._is_at_work = False

    @property
    def is_usable(self) -> bool:
        """Whether it still waits, and no conftest has changed a variable or the folder since its launch."""
        return not self._is_at_work and self._process.poll() is None and self._surroundings == _surroundings()

    def put_to_work(self, folder: Path) -> "subprocess.Popen[bytes]":
        """Starts it on the plan in that folder. The caller must end the process."""
        assert self._process.stdin
        self._is_at_work = True
        with suppress(OSError):  # It has died, which the caller will see.
            self._process.stdin.write(f"{json.dumps([str(folder), _import_path()])}\n".encode())
        return self._process

    def dismiss(self) -> None:
        if not self._is_at_work:
            with self._process:
                self._process.kill()


def collect_garbage_seldom() -> None:
    """Raises the collector's thresholds, or it would walk every module, sample and test again and again."""
    gc.set_threshold(50_000, 20, 100)


@contextmanager
def loading_code() -> Iterator[None]:
    """Keeps the garbage collector off what is imported inside, and has it run seldom from then on."""
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.freeze()
        collect_garbage_seldom()


def wait_for_work(pipe: int, meanwhile: Iterable[Callable[[], object]]) -> Path | None:
    """Waits in the engine for `put_to_work`. Returns the work folder, or None if there will be no work.

    The steps of `meanwhile` are taken only for as long as there is nothing else to do.
    """
    from concurrent.futures import ThreadPoolExecutor

    with os.fdopen(pipe, "rb", closefd=False) as orders, ThreadPoolExecutor(1) as reader:
        arrival = reader.submit(orders.readline)
        for step in meanwhile:
            if not arrival.done():
                with suppress(Exception):  # A run that needs this step repeats it, and reports the error.
                    step()
    if not (order := arrival.result()):
        return None
    folder, sys.path[:] = json.loads(order)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    with Path(folder, LOG).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return Path(folder)


def _import_path() -> list[str]:
    return [os.fspath(entry) or "." for entry in sys.path]


def _surroundings() -> tuple[dict[str, str], Path]:
    return dict(os.environ), Path.cwd()
