"""The engine's process. It reads the run's temporary folder from its input, and ends when that closes."""

import asyncio
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module

from safety_asserts.engine.launching import loading_code, wait_for_work

# What most runs would import between getting their plan and sending their first request.
_NEEDED_SOON = (
    "psutil",
    "safety_asserts.data.viewer",
    "safety_asserts.judges.model_judge",
    "safety_asserts.models.endpoint.provider",
    "safety_asserts.models.endpoint.model",
    "safety_asserts.models.endpoint.aiohttp_connection",
    *(f"PIL.{name}ImagePlugin" for name in ("Bmp", "Gif", "Jpeg", "Ppm", "Png")),  # Pillow loads these for any image.
)


def main() -> None:
    # A model's own code must not read the pipe, or wait on it.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with loading_code():
        from safety_asserts.engine.process import PLAN, discard_orphaned
        from safety_asserts.engine.work import work
        from safety_asserts.models.cached import reply_reader

        imports = [partial(import_module, name) for name in _NEEDED_SOON]
        if not (folder := wait_for_work(pipe, meanwhile=[reply_reader, *imports])):
            return
    threading.Thread(target=_exit_with_parent, args=(pipe, partial(discard_orphaned, folder)), daemon=True).start()
    # Not asyncio.run(), which would wait for a stuck model's thread.
    asyncio.new_event_loop().run_until_complete(work(lambda: pickle.loads((folder / PLAN).read_bytes()), folder))
    sys.stdout.flush()
    os._exit(0)


def _exit_with_parent(pipe: int, clear_up: Callable[[], None]) -> None:
    while os.read(pipe, 1):
        pass
    with suppress(OSError):
        clear_up()
    os._exit(1)


if __name__ == "__main__":
    main()
