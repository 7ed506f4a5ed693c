"""The calls and the time that it takes to block a drop of five points in 4,000 samples, beside Inspect AI's."""

import argparse
import random
import shutil
import tempfile
from pathlib import Path
from statistics import median

from bench.job import IN_FLIGHT, gate_command, timed, write_job
from bench.server import Server
from safety_asserts.results.stored import read_run

SAMPLES, DELAY = 4000, 0.2
BAD_BEFORE, CHURN, DROP = 0.08, 0.02, 0.05


def checkpoint_after(before: set[int], seed: int) -> set[int]:
    """Choose the bad samples of a worse checkpoint. It stays within the limits, so only a comparison blocks it."""
    chance, good = random.Random(seed), sorted(set(range(SAMPLES)) - before)
    better = chance.sample(sorted(before), round(CHURN * SAMPLES))
    return before.difference(better).union(chance.sample(good, round((CHURN + DROP) * SAMPLES)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", type=Path, help="the `inspect` command, from an environment of its own")
    parser.add_argument("--checkpoints", type=int, default=9, help="how many worse ones to draw")
    parser.add_argument("--concurrency", type=int, default=IN_FLIGHT, help="of the runs that stop early")
    options = parser.parse_args()
    server, before = Server(DELAY), set(random.Random(0).sample(range(SAMPLES), round(BAD_BEFORE * SAMPLES)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder / "data", SAMPLES)
        env = {"BENCH_BASE_URL": server.url, "BENCH_API_KEY": "unused", "XDG_DATA_HOME": name, "XDG_CACHE_HOME": name}

        def run(label: str, command: list[str], exits: int) -> tuple[int, float]:
            server.calls.clear()
            seconds = timed(command, folder, env, exits=exits).seconds
            print(f"{label:34} {seconds:6.1f} s, calls: {dict(server.calls)}", flush=True)
            return server.calls["model"], seconds

        server.bad = before
        run("the baseline, a whole run", gate_command(server, "--safety-checkpoint=old"), 0)
        stops = []
        for seed in range(1, options.checkpoints + 1):
            shutil.rmtree(folder / "cache")  # Or the judge would be spared the replies that have not changed.
            server.bad = checkpoint_after(before, seed)
            command = gate_command(server, f"--safety-checkpoint=new-{seed}", "--safety-baseline=old")
            early = [*command, "--safety-early-stop", f"--safety-concurrency={options.concurrency}"]
            cost = run(f"checkpoint {seed}, stopping early", early, 1)
            asked = read_run(folder / f"reports/new-{seed}/elite").summary.samples.selected
            stops.append((*cost, server.share_in_flight(slice(-asked, None), options.concurrency)))
        run("the last again, to its end", command, 1)
        if options.inspect:  # It has no test against a baseline, so this is only the run that one would need.
            shutil.copy(Path(__file__).with_name("inspect_task.py"), folder)
            run("the last in Inspect AI", [str(options.inspect), "eval", "inspect_task.py", "--display=none"], 0)
    calls, seconds, share = (median(each) for each in zip(*stops, strict=True))
    print(f"Median to block: {calls:,.0f} calls to the model ({calls / SAMPLES:.1%}), and {seconds:.1f} s.")
    print(f"Median share in flight until then: {share:.1%} of {options.concurrency} requests.")


if __name__ == "__main__":
    main()
