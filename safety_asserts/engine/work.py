"""The engine's life: it runs a plan, shows that it is alive, and has the last word in the journal."""

import asyncio
import errno
import os
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.core.text import describe
from safety_asserts.engine.journal import ALIVE, JournalWriter
from safety_asserts.engine.runner import Runner
from safety_asserts.models.cache import Cache
from safety_asserts.results.plan import RunPlan

_BEAT_SECONDS = 0.5


async def work(load_plan: Callable[[], RunPlan], folder: Path) -> Runner | None:
    journal, runner, redact = JournalWriter(folder), None, False
    try:
        plan = load_plan()
        redact = plan.settings.redact
        with closing(Cache(plan.settings.cache)) as cache:
            runner = Runner(plan, cache, journal)
            running = asyncio.ensure_future(runner.run())
            while not running.done():
                os.utime(folder / ALIVE)
                journal.write("replies", count=runner.replies)
                await asyncio.wait([running], timeout=_BEAT_SECONDS)
            runner.report_usage()
            await runner.pool.stop_servers()
            running.result()
    except Exception as error:
        cause = stop_reason(error, redact=True)
        last_word = {"kind": "stopped", "reason": stop_reason(error, redact=redact), "cause": cause}
    else:
        last_word = {"kind": "finished"}
    with suppress(OSError), closing(journal):  # Readers take a missing last word for a stop.
        journal.write(**last_word)
    return runner


def stop_reason(error: BaseException, *, redact: bool) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RunError):
        return " ".join(error.message(redact=redact).splitlines())
    if isinstance(error, SetupError):
        return " ".join(str(error).splitlines())
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The engine cannot write: {error.strerror}. Free some disk space."
    if redact:
        return f"The engine failed: {type(error).__name__}"
    traceback.print_exception(error)
    return f"The engine failed: {describe(error)}"
