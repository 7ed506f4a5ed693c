"""From a checkpoint's id or a path to its runs, among the reports or the records of what shipped."""

import os
from pathlib import Path

from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.secrets import shown_spec
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import near_path
from safety_asserts.results.format import SUMMARY_JSON
from safety_asserts.results.records import SHIPPED, record_around, record_named, records_in
from safety_asserts.results.stored import StoredRun, readable_runs, report_folder, runs_in


def locate(reference: str, reports: Path, releases: Path, here: Path = Path(), *, as_shipped: bool = False) -> Path:
    """Find the folder of a checkpoint id or a path. Raises SetupError, also for a record that was altered.

    An id comes first, since weights may have a folder so named. Of an id that has both, the reports come before the
    record, as they may be later or less redacted. `as_shipped` turns that round.
    """
    if not reference.strip():  # An unset shell variable must not pass for the current folder.
        raise SetupError("The checkpoint's id is empty.", "Give an id, or a report folder.")
    among_reports, path = report_folder(reports, reference), here / user_path(reference)
    if record := record_named(reference, releases):
        record.verify()
        has_runs = reference != SHIPPED and any(among_reports.glob(f"*/{SUMMARY_JSON}"))
        return among_reports if has_runs and not as_shipped else record.folder
    for folder in (among_reports, path.parent if path.name == SUMMARY_JSON else path):
        if os.path.isdir(folder):  # noqa: PTH112  # Path.is_dir raises on an overlong name.
            if record := record_around(folder):
                record.verify()
            return folder
    if reference == SHIPPED:
        raise nothing_shipped(releases)
    known = sorted({path.parents[1].name for top in (reports, releases) for path in top.glob(f"*/*/{SUMMARY_JSON}")})
    remedy = suggest(reference, known) if known else "Run a suite first, or name the folder that holds the reports."
    shown = shown_spec(reference)  # A model's spec, given by mistake.
    places = f"{reports} or {near_path(releases)}" if releases.is_dir() else reports
    raise SetupError(f"{shown!r} is neither a folder nor a checkpoint in {places}.", remedy)


def nothing_shipped(releases: Path) -> SetupError:
    cause = f"{SHIPPED!r} names the newest record in {near_path(releases)}, and there is none."
    return SetupError(cause, "Check that folder out, or write the first with `safety-asserts ship ID --by=NAME`.")


def find_runs(folder: Path, suite: str | None = None) -> dict[str, StoredRun]:
    """Read the runs in a folder that `locate` gave, or one suite's. Raises SetupError if there is none."""
    if not (runs := runs_in(folder)):
        raise SetupError(f"{folder} holds no run.", f"Give a checkpoint id, or a folder with a {SUMMARY_JSON}.")
    if suite and suite not in runs:
        raise SetupError(f"{folder} has no run of {suite!r}.", suggest(suite, runs))
    return {suite: runs[suite]} if suite else runs


def find_run(reference: str, reports: Path, releases: Path, suite: str | None = None) -> StoredRun:
    first, *others = runs = list(find_runs(locate(reference, reports, releases), suite).values())
    if others:
        names = ", ".join(run.summary.suite for run in runs)
        remedy = f"Name one with --suite (in Python, with suite=), or give its folder: {first.folder}"
        raise SetupError(f"{reference} has several suites: {names}.", remedy)
    return first


def every_run(reports: Path, releases: Path, damaged: dict[Path, SetupError]) -> list[StoredRun]:
    """Read every checkpoint's runs, oldest first. A suite's folder that cannot be read goes into `damaged`.

    A record is left out while the reports have the same runs.
    """
    runs = [run for folder in sorted(reports.glob("*/")) for run in readable_runs(folder, damaged)]
    reported = {(run.summary.checkpoint, run.summary.suite, run.created) for run in runs}
    altered = {}
    for record in records_in(releases):
        try:
            record.verify()
        except SetupError as error:
            altered[record.folder] = error
            continue
        own = readable_runs(record.folder, damaged)
        runs += [] if reported >= {(run.summary.checkpoint, run.summary.suite, run.created) for run in own} else own
    suites = {run.summary.suite for run in runs} or {"suite"}  # An altered record cannot say which it had.
    damaged.update({folder / suite: error for folder, error in altered.items() for suite in suites})
    return sorted(runs, key=lambda run: run.created)
