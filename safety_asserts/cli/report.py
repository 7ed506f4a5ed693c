"""`safety-asserts report`."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from safety_asserts.cli.common import SuiteOption, page_option, read_config, tell, with_settings
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings, settings_from, user_path
from safety_asserts.reporting.redaction import redacted_release, redacted_runs
from safety_asserts.results.format import ALLURE_PAGE, FORMAT, RELEASE_JSON, Release
from safety_asserts.results.locating import every_run, find_runs, locate
from safety_asserts.results.records import record_around
from safety_asserts.results.stored import StoredRun, read_versioned, report_folder
from safety_asserts.session.pages import clear, write_page
from safety_asserts.session.release import read_release


@with_settings("redact", "reports")
def report(
    settings: Settings,
    checkpoint: Annotated[str | None, typer.Argument(help="An id or a folder. Default: the latest run's.")] = None,
    output: Annotated[Path | None, page_option("--output", "-o", about="Default: allure.html in its folder.")] = None,
    suite: SuiteOption = None,
    config: Annotated[
        str | None, typer.Option("--config", "--safety-config", metavar="FILE", help="Default: its latest verdict's.")
    ] = None,
) -> None:
    """Build Allure's single-file report of a checkpoint, with earlier checkpoints as its trend."""
    from safety_asserts.reporting.allure.build import build_report

    reports, damaged = settings.reports, dict[Path, SetupError]()
    releases = replace(settings, config=user_path(config)).releases if config else settings.releases
    every = every_run(reports, releases, damaged)
    if not (checkpoint or every or damaged):
        raise SetupError(f"There is no run in {reports}.", "Run a suite first, or pass --reports=DIR.")
    among_reports = [folder for folder in damaged if folder.is_relative_to(reports) or not every]
    checkpoint = checkpoint or str(_latest(every, among_reports).parent)
    runs = find_runs(folder := locate(checkpoint, reports, releases), suite)
    first = next(iter(runs.values()))
    is_one_suite = suite or folder == first.folder
    home = report_folder(reports, first.summary.checkpoint) if record_around(folder) else first.folder.parent
    clear(output := output or home / ALLURE_PAGE)
    config_file = settings_from({"config": _config_of(folder) if config is None else config}).config
    user_config = read_config(replace(settings, config=config_file), for_a_release=not is_one_suite)
    release = None if is_one_suite else read_release(folder, user_config, reports=reports).release
    earlier = [
        run
        for run in every
        if run.summary.finished
        and run.summary.checkpoint != first.summary.checkpoint
        and run.summary.suite in runs
        and run.created < runs[run.summary.suite].created
    ]
    for error in dict.fromkeys(damaged.values()):
        tell(f"Warning: left out of the trend: {error.cause}")
    if settings.redact:
        release, runs = release and redacted_release(release), redacted_runs(runs)
    page = build_report(list(runs.values()), release, earlier, tell)
    write_page(output, page, runs.values(), release.verdict if release else None)
    print(f"Report: {output}")


def _latest(runs: Sequence[StoredRun], damaged: Collection[Path]) -> Path:
    """Finds the folder of the latest run. A damaged one counts too, or an older pass would be shown in its place."""
    times = {folder: datetime.fromtimestamp(folder.parent.stat().st_mtime, UTC).isoformat() for folder in damaged}
    times |= {run.folder: run.created for run in runs}
    return max(times, key=times.__getitem__)


def _config_of(folder: Path) -> str | None:
    """Finds the config of the checkpoint's latest verdict, if it is still there."""
    with suppress(SetupError):
        if (name := read_versioned(folder / RELEASE_JSON, Release, FORMAT).config) and Path(name).is_file():
            return name
    return None
