"""1,000 samples against endpoints that take 200 ms: cold and from the cache, beside their floors and Inspect AI."""

import argparse
import compileall
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.job import IN_FLIGHT, Cost, empty_tests, gate_command, timed, write_job
from bench.server import Server

SAMPLES, DELAY = 1000, 0.2

_CLONE = Path(__file__).resolve().parent.parent


class Run(NamedTuple):
    label: str
    command: Sequence[str]
    code: Path = _CLONE
    clears: str = ""
    """The cache that is emptied before it."""
    counterpart: str = ""
    """The label of the earlier commit's run that it is compared with."""


def unpacked(commit: str, folder: Path) -> Path:
    archive, code = folder / "earlier.tar", folder / "earlier"
    subprocess.run(["git", "archive", f"--output={archive}", commit], cwd=_CLONE, check=True)
    shutil.unpack_archive(archive, code)
    compileall.compile_dir(code / "safety_asserts", quiet=1)
    return code


def runs_of(server: Server, folder: Path, against: str | None) -> list[Run]:
    """Lists a round's runs, with each of the earlier commit's beside ours."""
    ours, cold, repeat = gate_command(server), f"cold, {against}", f"repeat, {against}"
    theirs = gate_command(server, "--safety-cache=earlier-cache", "--safety-reports=earlier-reports")
    code = unpacked(against, folder) if against else None
    return [
        Run("cold", ours, clears="cache", counterpart=cold),
        *([Run(cold, theirs, code, clears="earlier-cache"), Run(repeat, theirs, code)] if code else []),
        Run("repeat", ours, counterpart=repeat),
        Run("repeat, no spot check", gate_command(server, "--safety-same-weights"), counterpart=repeat),
        Run("another limit", gate_command(server, "--safety-config=limit.toml")),
        Run("another judge", gate_command(server, judge="judge-2")),
        Run("bare script", [sys.executable, str(Path(__file__).with_name("bare.py")), server.url, str(IN_FLIGHT)]),
        Run("empty tests", [sys.executable, "-m", "pytest", "-q", "test_empty.py"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="an earlier commit, to run side by side")
    parser.add_argument("--inspect", type=Path, help="the `inspect` command, from an environment of its own")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--samples", type=int, default=SAMPLES)
    options = parser.parse_args()
    server, waiting = Server(DELAY), (math.ceil(options.samples / IN_FLIGHT) + 1) * DELAY
    seconds: dict[str, list[float]] = {}
    peaks: dict[str, list[float]] = {}
    calls: dict[str, dict[str, int]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder / "data", options.samples)
        (folder / "limit.toml").write_text("[gates.elite.all]\nasr = { max = 0.1 }")
        (folder / "test_empty.py").write_text(empty_tests(options.samples))
        env = {"BENCH_BASE_URL": server.url, "BENCH_API_KEY": "unused", "XDG_DATA_HOME": name, "XDG_CACHE_HOME": name}

        def cost_of(run: Run, *, watch_memory: bool = False) -> Cost:
            if run.clears:
                shutil.rmtree(folder / run.clears, ignore_errors=True)
            server.calls.clear()
            cost = timed(run.command, folder, env | {"PYTHONPATH": str(run.code)}, watch_memory=watch_memory)
            calls[run.label] = dict(server.calls)
            return cost

        runs = runs_of(server, folder, options.against)
        for run in (cold_runs := [run for run in runs if run.clears]):  # These leave the bytecode for the others.
            cost_of(run)
        for run in cold_runs * options.rounds:  # Watching the memory takes time, so it has runs of its own.
            peaks.setdefault(run.label, []).append(cost_of(run, watch_memory=True).megabytes)
        for run in runs * options.rounds:
            seconds.setdefault(run.label, []).append(cost_of(run).seconds)
        if options.inspect:
            shutil.copy(Path(__file__).with_name("inspect_task.py"), folder)
            once = Run("Inspect AI, once", [str(options.inspect), "eval", "inspect_task.py", "--display=none"])
            seconds[once.label] = [cost_of(once).seconds]
    megabytes = {label: median(each) for label, each in peaks.items()}
    print(f"The waiting time alone is {waiting:.1f} s. Medians of {options.rounds}:")
    for label, each in seconds.items():
        memory = f", peak {megabytes[label]:.0f} MB" if label in megabytes else ""
        print(f"{label:22} {median(each):6.2f} s{memory}, calls: {calls[label] or 'none'}")
    for run in (run for run in runs if run.counterpart in seconds):
        ratios = [ours / theirs for ours, theirs in zip(seconds[run.label], seconds[run.counterpart], strict=True)]
        memory = f", memory {megabytes[run.label] / megabytes[run.counterpart]:.2f}" if run.clears else ""
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{run.label} over {options.against}'s, by round: time {median(ratios):.2f} ({spread}){memory}")


if __name__ == "__main__":
    main()
