"""From the names of baselines, in the config and on the command line, to what each has for a suite."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.secrets import shown_spec
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import near_path
from safety_asserts.results.comparing.baseline import Baseline, suite_sizes
from safety_asserts.results.comparing.diff import read_baseline
from safety_asserts.results.format import FORMAT, RELEASE_JSON, Release
from safety_asserts.results.locating import locate, nothing_shipped
from safety_asserts.results.records import SHIPPED, record_named, records_in
from safety_asserts.results.stored import StoredRun, read_versioned, runs_in


def required_folders(config: Config, reports: Path) -> list[Path]:
    """Find each baseline that `[release] baselines` names. One that is missing is a SetupError, and never skipped."""
    with _as_required(config):
        return [_required_folder(name, config, reports) for name in config.release.baselines]


def _required_folder(name: str, config: Config, reports: Path) -> Path:
    """Find a record by its name, or a folder by its path. An id never means the reports, which any run may replace."""
    if record := record_named(name, config.releases):
        record.verify()
        return record.folder
    if name == SHIPPED:
        raise nothing_shipped(config.releases)
    if "/" in name or os.sep in name:
        return locate(str(config.file(name).absolute()), reports, config.releases)
    ways = ["Check that folder out, or ship that checkpoint. A folder that is no record needs a path: reports/ID."]
    if known := [each.folder.name for each in records_in(config.releases)]:
        ways.insert(0, suggest(name, [SHIPPED, *known]))
    raise SetupError(f"{near_path(config.releases)} has no record of {shown_spec(name)!r}.", " ".join(ways))


def required_baselines(suite: str, config: Config, reports: Path) -> list[Baseline]:
    folders = required_folders(config, reports)
    with _as_required(config):
        return [_baseline_in(folder, suite) for folder in dict.fromkeys(folders)]


def added_baselines(suite: str, config: Config, settings: Settings) -> list[Baseline]:
    folders = [
        locate(name, settings.reports, config.releases, settings.here, as_shipped=True) for name in settings.baseline
    ]
    return [_baseline_in(folder, suite) for folder in dict.fromkeys(folders)]


def distinct(baselines: Sequence[Baseline]) -> list[Baseline]:
    """Keep one of each baseline, and tell apart by their folders any two that have the same name."""
    kept = list({each.identity: each for each in baselines}.values())
    names = Counter(each.name for each in kept)
    return [each if names[each.name] == 1 else replace(each, name=near_path(each.folder)) for each in kept]


@contextmanager
def _as_required(config: Config) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        remedy = (
            f"{error.remedy} A baseline that the config names is required. Make the first release without that key."
        )
        raise SetupError(f"{config.path}: release.baselines: {error.cause}", remedy) from None


def _baseline_in(folder: Path, suite: str) -> Baseline:
    """Read a suite's baseline. Beside a whole checkpoint that had no such suite, it is empty, and all is new."""
    if found := read_baseline(folder, suite):
        return found
    if not _is_whole(folder, runs := runs_in(folder)):
        cause = f"The baseline {folder} has no run or snapshot of {suite}, and is no whole checkpoint."
        raise SetupError(cause, f"Run {suite} on that checkpoint first.")
    name = next(iter(runs.values())).summary.checkpoint
    return Baseline(name, folder, is_whole=True, identity=f"{name} (without this suite)", suites=suite_sizes(runs))


def _is_whole(folder: Path, runs: dict[str, StoredRun]) -> bool:
    """Whether a checkpoint's folder has a whole, sound run of every suite that its release needed."""
    with suppress(SetupError):
        needed = read_versioned(folder / RELEASE_JSON, Release, FORMAT).suites
        return (
            bool(runs) and needed.keys() <= runs.keys() and all(r.summary.is_whole and r.rows() for r in runs.values())
        )
    return False
