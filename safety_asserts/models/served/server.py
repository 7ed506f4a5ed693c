"""Starts a server, waits until it is ready, and stops it. Errors quote its log."""

import asyncio
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from safety_asserts.core.errors import RunError
from safety_asserts.core.secrets import parsed, scrubbed
from safety_asserts.models.endpoint.failures import member
from safety_asserts.models.served.kinds import HOST
from safety_asserts.models.served.launch import ServedRef

_KEEPER = Path(__file__).with_name("keeper.py")
_POLL_SECONDS, _PROBE_SECONDS = 0.05, 30
_LOG_BYTES, _SHOWN, _SHOWN_OF_FIRST_ERROR = 2**18, 390, 170  # RunError shows the first 400 characters of its detail.
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_ERROR_LINE = re.compile(r"\b\w+Error: .*|\berror(?: loading model)?: .*")


class Server:
    def __init__(self, subject: str, command: Sequence[str], ref: ServedRef, shown: Sequence[str]) -> None:
        """Start the server. `subject` is its name in messages, and `shown` the command that a user can run by hand."""
        self._subject, self._port, self._remedies = subject, _free_port(), ref.program.kind.remedies
        self._secrets = [each.text for each in ref.entry.secrets()]
        self._shown_command = scrubbed(shlex.join(shown), self._secrets)
        self.url = f"http://{HOST}:{self._port}"
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115  # Nameless, so no kill leaves it behind.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", _KEEPER, *command, "--host", HOST, "--port", str(self._port)],
            cwd=ref.folder,
            env=ref.program.environment,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,  # It must outlive a kill of our process group, to clear up after it.
        )
        self._last_words = ""
        self.ended = asyncio.ensure_future(self._watch())
        """Done once the server and all its children are gone."""

    async def wait_until_ready(self, seconds: float) -> list[dict[str, Any]]:
        """Return the models that the server lists. Nothing is sent to the port until our own child holds it."""
        started = time.monotonic()
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)) as session:
            while not self.ended.done():
                if await self._holds_its_port() and await self._get(session, "health") is not None:
                    listing = member(parsed(await self._get(session, "v1/models") or ""), "data")
                    if isinstance(listing, list) and (models := [each for each in listing if member(each, "id")]):
                        return models
                if (waited := time.monotonic() - started) > seconds:
                    remedy = "If it is only slow, raise its `timeout` under [models]."
                    raise self.error(f"was not ready after {waited:.0f} s", remedy)
                await asyncio.wait([self.ended], timeout=min(1, max(_POLL_SECONDS, waited / 20)))
        raise self.death("before it was ready")

    def open_ports(self) -> list[int]:
        """Return the ports on which other machines can reach it."""
        return sorted({port for host, port in self._listening() if not re.fullmatch(r"(::ffff:)?127\..*|::1", host)})

    def death(self, when: str) -> RunError:
        status = self._keeper.returncode
        number = -status if status < 0 else status - 128
        how = f"was killed (signal {number})" if status < 0 or status > 128 else f"exited (status {status})"
        remedies = ["That is most often for lack of memory."] if number == 9 else []
        remedies += [remedy for words, remedy in self._remedies.items() if words in self._read_log()]
        return self.error(f"{how} {when}", " ".join([*remedies, f"To see its whole log, run: {self._shown_command}"]))

    def error(self, what: str, remedy: str) -> RunError:
        return RunError(f"{self._subject} {what}", remedy, self.end_of_log())

    def end_of_log(self) -> str:
        """Return the log's first error and its end. The end alone often says only that a worker has failed."""
        log = self._read_log()
        text, first = " ".join(log.split()), _ERROR_LINE.search(log)
        if len(text) <= _SHOWN:
            return text
        cause = " ".join(first[0].split())[:_SHOWN_OF_FIRST_ERROR] if first else ""
        lead = "... " if cause in text[-_SHOWN + 4 :] else f"{cause} ... "
        return lead + text[-_SHOWN + len(lead) :]

    async def stop(self) -> None:
        """End the server, and return when its memory is free."""
        assert self._keeper.stdin
        try:
            with suppress(OSError, ValueError):  # It has ended already.
                self._keeper.stdin.write(b".")
            await asyncio.wait([self.ended])
        finally:
            self._keeper.stdin.close()
            self._last_words = self._read_log()
            self._log.close()

    def _read_log(self) -> str:
        if self._log.closed:
            return self._last_words
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_BYTES))
        log = _COLOURS.sub("", self._log.read(_LOG_BYTES).decode(errors="replace"))
        return scrubbed(log, self._secrets)  # Servers log their arguments.

    async def _watch(self) -> None:
        assert self._keeper.stdin
        try:
            while self._keeper.poll() is None:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._keeper.stdin.close()  # A loop that is shut down cancels this, and so ends the server.
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._keeper.pid, signal.SIGKILL)  # In case the keeper itself was killed.

    async def _holds_its_port(self) -> bool:
        # In this order, so that a server which begins to listen in between is not taken for another program.
        if not await _is_listened_on(self._port):
            return False
        hosts = {host for host, port in self._listening() if port == self._port}
        if hosts - {HOST, f"::ffff:{HOST}"}:
            remedy = "Use a program, or a wrapper of it, that honours --host."
            raise self.error(f"listens on {max(hosts)}, and was told to listen on {HOST} alone", remedy)
        if not hosts and await _is_listened_on(self._port):
            raise self.error(
                f"does not hold its port {self._port}: another process does, so no request was sent",
                "Run the command again. If the server runs in a container, start it yourself and give openai:NAME@URL.",
            )
        return bool(hosts)

    def _listening(self) -> list[tuple[str, int]]:
        found: list[Any] = []
        with suppress(psutil.Error):
            for process in psutil.Process(self._keeper.pid).children(recursive=True):
                with suppress(psutil.Error):
                    found += process.net_connections("tcp")
        return [(each.laddr.ip, each.laddr.port) for each in found if each.status == psutil.CONN_LISTEN]

    async def _get(self, session: aiohttp.ClientSession, path: str) -> str | None:
        with suppress(aiohttp.ClientError, OSError):
            async with session.get(f"{self.url}/{path}", allow_redirects=False) as response:
                return await response.text(errors="replace") if response.status == 200 else None
        return None


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


async def _is_listened_on(port: int) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(HOST, port), _PROBE_SECONDS)
    except OSError:
        return False
    writer.close()
    return True
