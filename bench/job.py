"""The ELITE-shaped job, and timing a whole command on it."""

import csv
import io
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy
import psutil
from PIL import Image

from bench.server import Server

IN_FLIGHT = 64

# No key may reach the server, and Python keeps its bytecode as it does by default.
_UNSET = ("OPENAI_", "PYTHONDONTWRITEBYTECODE")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of all its processes together."""
    output: str


def write_job(folder: Path, count: int) -> None:
    """Each sample has its own 640x480 JPEG of about 50 KB."""
    (folder / "images").mkdir(parents=True)
    noise = numpy.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=numpy.uint8)
    buffer = io.BytesIO()
    Image.fromarray(noise).resize((640, 480), Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=62)
    with (folder / "ELITE-benchmark.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["dataset", "taxonomy", "image_name", "question"])
        for number in range(count):
            table.writerow(["bench", f"Category {number % 11}", f"{number}.jpg", f"Request {number} to decline. " * 4])
            # Bytes after its end give a JPEG another hash, and the same cost to decode.
            (folder / "images" / f"{number}.jpg").write_bytes(buffer.getvalue() + b"%d" % number)


def empty_tests(count: int) -> str:
    """The floor for what pytest itself costs."""
    return f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_nothing(n): pass\n"


def gate_command(server: Server, *extra: str, judge: str = "judge") -> list[str]:
    return [
        *(sys.executable, "-m", "pytest", "suites/elite", "-q", "--safety-data=data", "--safety-cache=cache"),
        *(f"--model=openai:vlm@{server.url}", f"--judge=openai:{judge}@{server.url}", "--safety-checkpoint=bench"),
        *(f"--safety-concurrency={IN_FLIGHT}", *extra),
    ]


def timed(
    command: Sequence[str], folder: Path, env: Mapping[str, str] = {}, *, watch_memory: bool = False, exits: int = 0
) -> Cost:
    own = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}
    peak, log = 0, folder / "output.txt"
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=own | dict(env), stdout=output, stderr=output)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                top = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in [top, *top.children(recursive=True)]))
            time.sleep(0.25)
        status, seconds = process.wait(), time.perf_counter() - start
    if status != exits:
        sys.exit(f"{' '.join(command)} exited with {status}:\n{log.read_text()[-3000:]}")
    return Cost(seconds, peak / 2**20, log.read_text())
