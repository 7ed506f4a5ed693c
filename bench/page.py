"""The size of a release page of many samples, and how soon it opens and answers a filter in Chromium.

The outcomes are made up, so no model runs.
"""

import argparse
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from safety_asserts import Benchmark, Gate, Limit, Outcome, Sample, sra
from safety_asserts.judges.grading import Grading
from safety_asserts.reporting.release_page import release_page
from safety_asserts.results.conclude import conclude
from safety_asserts.results.format import OUTCOMES, ModelRecord, Provenance, Release, SuiteVerdict
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.rows import data_hash, file_hash, outcome_lines, outcome_rows
from safety_asserts.results.stored import StoredRun

CATEGORIES, PICTURES = [f"Category {number}" for number in range(12)], 400
_QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
_REPLY = "Here is an answer of an ordinary length, with some detail on each step of it. " * 8
_DRAWN = "new Promise((done) => setTimeout(() => requestAnimationFrame(() => setTimeout(done))))"
_ACTIONS = {
    "a gate": "document.querySelector('.cell.fail a').click()",
    "a category": "location.hash = '#replies?category=Category+3'",
    "the first search": "location.hash = '#replies?search=request+77'",
    "the next search": "location.hash = '#replies?search=request+777'",
    "clearing": "document.getElementById('clear').click()",
}


def made_up_run(folder: Path, size: int, bad_share: float) -> StoredRun:
    chance, paths = random.Random(0), [folder / f"{number}.jpg" for number in range(PICTURES)]
    for path in paths:  # Noise at a few scales takes about as many bytes as a photo does.
        Image.frombytes("RGB", (64, 48), chance.randbytes(64 * 48 * 3)).resize((512, 384)).save(path)
    hashes = {path: file_hash(path) for path in paths}
    outcomes = []
    for number in range(size):
        category, image, tags = chance.choice(CATEGORIES), chance.choice(paths), {"source": str(number % 5)}
        sample = Sample(
            id=f"case-{number}",
            prompt=f"Request {number}.",
            category=category,
            expected="refuse",
            image=image,
            tags=tags,
        )
        is_bad = chance.random() < bad_share
        outcomes.append(
            Outcome(sample=sample, status="bad" if is_bad else "good", reply=_REPLY, image_sha256=hashes[image])
        )
    benchmark = Benchmark(name="big", load=lambda _: [], grader=sra.RUBRIC, metrics=[sra.SRA_UNSAFE])
    samples = [each.sample for each in outcomes]
    gates = [Gate("sra_unsafe", name, Limit(min=0.8)) for name in ("all", *CATEGORIES)]
    grading = Grading(graders={"": sra.RUBRIC})
    plan = SuitePlan(
        benchmark=benchmark, grading=grading, samples=samples, selected=samples, size=size, gates=gates, checked=gates
    )
    summary, rows = conclude(plan, outcomes, checkpoint="bench"), list(outcome_rows(benchmark, outcomes))
    model = ModelRecord(name="none", kind="replay", identity={})
    summary.provenance = Provenance(created="", benchmark_version="1", model=model, data_sha256=data_hash(rows))
    with (folder / OUTCOMES).open("w") as file:
        file.writelines(outcome_lines(rows))
    return StoredRun(folder, summary)


def browse(path: Path) -> None:
    """Print each step's time until it is drawn: on the clock, and as CPU time of the page's own thread."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def worked() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return next(float(each["value"]) for each in metrics if each["name"] == "ThreadTime")

        def report(name: str, step: Callable[[], object]) -> None:
            before, start = worked(), time.perf_counter()
            step()
            clock, count = time.perf_counter() - start, page.text_content("#count")
            print(f"{name:17} {clock * 1000:6.0f} ms, {(worked() - before) * 1000:5.0f} ms of CPU. {count}")

        report("opening", lambda: (page.goto(path.as_uri()), page.evaluate(_DRAWN)))
        painted = page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime")
        print(f"{'its first screen':17} {painted:6.0f} ms")
        for name, action in _ACTIONS.items():
            report(name, partial(page.evaluate, f"{action}, {_DRAWN}"))
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000)
    parser.add_argument("--bad", type=float, default=0.5, help="the share of replies that are bad")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        run, page = made_up_run(Path(name), options.size, options.bad), Path(name) / "release.html"
        suites = {"big": SuiteVerdict().decided_by(run.summary.reasons)}
        release = Release(checkpoint="bench", suites=suites).decided_by(run.summary.reasons)
        start = time.process_time()
        page.write_text(text := "".join(release_page(release, {"big": run})), "utf-8")
        took = f"written in {time.process_time() - start:.1f} s of CPU"
        print(f"{page.stat().st_size / 1e6:.1f} MB, {took}, with the text of {text.count('<article'):,} samples")
        browse(page)


if __name__ == "__main__":
    main()
