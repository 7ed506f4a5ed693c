"""The single-file report, built by Allure's own command, with earlier checkpoints as its trend."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, one_line, path_part
from safety_asserts.core.units import duration
from safety_asserts.core.writing import write_atomically
from safety_asserts.reporting.allure.entries import GATES, entries_of
from safety_asserts.reporting.allure.results import milliseconds, write_results
from safety_asserts.reporting.findings import as_release, findings, next_steps
from safety_asserts.reporting.layout import accepted, release_cells
from safety_asserts.reporting.page.render import render
from safety_asserts.reporting.worth import merged, worth
from safety_asserts.results.format import Release, Summary
from safety_asserts.results.stored import StoredRun

_INSTALL = "Install Allure 2, which needs Java: npm install --global allure-commandline (or: brew install allure)"
_TREND_LENGTH = 20
_PROGRESS_SECONDS = 10
# Whatever a version of Allure does with what it is given, the browser then lets the page fetch nothing.
_POLICY = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src data: blob: 'unsafe-inline' 'unsafe-eval'; form-action 'none'\">"
)


def build_report(
    runs: Sequence[StoredRun], release: Release | None, earlier: Sequence[StoredRun], say: Callable[[str], None]
) -> list[str | bytes]:
    """Builds the page, in parts. Without a `release`, it is about one suite. `earlier` is oldest first."""
    command = _allure_command(say)
    with tempfile.TemporaryDirectory(prefix="safety-asserts-") as scratch:
        results, built = Path(scratch, "results"), Path(scratch, "report")
        write_results(runs, results, release=release, say=say)
        name = path_part(runs[0].summary.checkpoint)  # Allure puts it into its page, and it goes through a shell.
        # Allure's own headline is the share of passed tests, which says nothing of whether to ship.
        title = f"{(release or runs[0].summary).verdict.upper()}: {name}"
        title += "" if release else f", only {path_part(runs[0].summary.suite)}"
        _write_history(results, name, earlier, say)
        arguments = ["generate", str(results), "--single-file", "--output", str(built), "--report-name", title]
        say("Allure is building the page.")
        _run([command, *arguments], say)
        before, head, rest = (built / "index.html").read_bytes().partition(b"<head>")
    ours = _overview([run.summary for run in runs], release)
    in_head, end, body = rest.partition(b"</head>")
    return [before, head, _POLICY, in_head, *ours, end, body]


def _allure_command(say: Callable[[str], None]) -> str:
    command = shutil.which("allure") or shutil.which("allure", path=Path("node_modules/.bin").absolute())
    if command is None:
        raise SetupError("The `allure` command was not found.", _INSTALL)
    if not re.search(r"^2\.", version := _run([command, "--version"], say), re.MULTILINE):
        cause = f"{command} is Allure {one_line(version, 20)}, whose reports always carry an analytics tag."
        raise SetupError(cause, _INSTALL)
    return command


def _run(command: Sequence[str], say: Callable[[str], None]) -> str:
    quiet, start = os.environ | {"ALLURE_NO_ANALYTICS": "true"}, time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(subprocess.run, command, env=quiet, capture_output=True, text=True, errors="replace")
        while wait([running], _PROGRESS_SECONDS).not_done:
            say(f"Allure is still building, after {duration(time.monotonic() - start)}.")
    done = running.result()
    if done.returncode:
        raise SetupError(f"Allure failed: {one_line(done.stderr + done.stdout, 500)}", _INSTALL)
    return done.stdout


def _write_history(results: Path, name: str, earlier: Sequence[StoredRun], say: Callable[[str], None]) -> None:
    """Write the history that Allure would have kept, had it built a report for each earlier checkpoint."""
    by_checkpoint: dict[str, list[StoredRun]] = defaultdict(list)
    for run in earlier:
        by_checkpoint[run.summary.checkpoint].append(run)
    builds = list(by_checkpoint.items())[-_TREND_LENGTH:]
    if builds:
        say(f"Reading {counted(len(builds), 'earlier checkpoint')} for the trend.")
    files: dict[str, Any] = {"history-trend": [], "categories-trend": [], "history": {}}
    for order, (checkpoint, runs) in reversed(list(enumerate(builds, 1))):
        statuses, kinds = Counter[str](), Counter[str]()
        for run in runs:
            try:
                entries, moment = list(entries_of(run)), milliseconds(run)
            except SetupError as error:
                say(f"Warning: left out of the trend: {error.cause}")
                continue
            when = {"start": moment, "stop": moment, "duration": 0}
            for entry in entries:
                statuses.update([entry.status, "total"])
                kinds.update([] if entry.status == "passed" else [entry.kind])
                past = files["history"].setdefault(entry.history_id, {"statistic": Counter(), "items": []})
                past["statistic"].update([entry.status, "total"])
                past["items"].append({"uid": f"{order}-{entry.history_id}", "status": entry.status, "time": when})
        build = {"buildOrder": order, "reportName": path_part(checkpoint)}
        files["history-trend"].append(build | {"data": statuses})
        files["categories-trend"].append(build | {"data": kinds})
    for stem, content in files.items():
        write_atomically(results / "history" / f"{stem}.json", [json.dumps(content)])
    names = ", ".join(f"#{order} {path_part(checkpoint)}" for order, (checkpoint, _) in enumerate(builds, 1))
    executor = {"name": "safety-asserts", "buildOrder": len(builds) + 1, "reportName": name}
    executor["buildName"] = f"#{len(builds) + 1} {name}" + (f" (after {names})" if builds else "")
    write_atomically(results / "executor.json", [json.dumps(executor)])


def _overview(runs: Sequence[Summary], release: Release | None) -> Iterator[str]:
    """Render the panel that takes the place of Allure's ring, whose share of passed tests says nothing of shipping."""
    summaries, first = {run.suite: run for run in runs}, runs[0]
    if release is None:
        release = as_release([first], first.reasons)
        release.warnings = [
            f"This is {'a partial run' if first.partial else 'one suite'}, and not the release's verdict."
        ]
    found = findings(release, summaries)
    return render(
        "allure.html",
        release=release,
        day=max((run.provenance.created[:10] for run in runs if run.provenance), default=""),
        is_withheld=all(summary.redacted for summary in summaries.values()),
        found=[(kind, merged((each.suite, str(each)) for each in found if each.verdict == kind)) for kind in GATES],
        steps=next_steps(release, summaries),
        remarks=[] if found else worth(summaries),
        accepted=accepted(release),
        counts=release_cells(release, summaries),
    )
