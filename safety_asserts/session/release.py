"""A checkpoint's release, from its stored runs and the config: reading it, and keeping its two files current."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from filelock import FileLock

from safety_asserts.core.bundled import OPEN_NAMES
from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.settings import default_cache
from safety_asserts.core.text import listed, near_path
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.reporting.local_paths import portable_spec
from safety_asserts.reporting.markdown import release_markdown
from safety_asserts.reporting.redaction import redacted_release, redacted_runs
from safety_asserts.results.comparing.baseline import identity_of_run
from safety_asserts.results.format import LATER_BLOCK, RELEASE_JSON, RELEASE_MD, Release, Summary
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.records import record_around
from safety_asserts.results.release import conclude_release
from safety_asserts.results.spec import SuiteSpec
from safety_asserts.results.stored import StoredRun, read_run, readable_runs, sound_runs
from safety_asserts.session.baselines import required_baselines, required_folders
from safety_asserts.session.pages import clear, withdraw_pages, withdrawn_on_failure
from safety_asserts.session.shipped import add_what_shipped, has_shipped
from safety_asserts.session.spec import required_spec
from safety_asserts.session.suites import BenchmarkNotFound, benchmark_of_release
from safety_asserts.session.waivers import read_waivers, today


class StoredRelease(NamedTuple):
    release: Release
    runs: dict[str, StoredRun]
    """Of the required suites, those that can be read."""

    def redacted(self) -> "StoredRelease":
        return StoredRelease(redacted_release(self.release), redacted_runs(self.runs))


def read_release(
    folder: Path,
    config: Config,
    plans: Mapping[str, SuitePlan] = {},
    cache: Path | None = None,
    reports: Path | None = None,
) -> StoredRelease:
    """Give the verdict on the runs in a checkpoint's folder. `plans` are those of the runs that this process wrote.

    `[suites]` lists what is required. Without it, that is each suite that has run or is under `[gates]` or `[data]`.
    Raises SetupError, or a group of them, if a required baseline or the waivers cannot be read.
    """
    cache, reports = cache or default_cache(), reports or folder.parent
    required_folders(config, reports)
    damaged: dict[Path, SetupError] = {}
    runs = {run.summary.suite: run for run in sound_runs(readable_runs(folder, damaged), damaged, plans)}
    for name, run in runs.items():
        try:  # It overrules the whole run that, but for --safety-early-stop, it would have replaced.
            runs[name] = read_run(later) if (later := run.folder / LATER_BLOCK).exists() else run
        except SetupError as error:
            damaged[run.folder] = error
    stored: dict[str, Summary | SetupError] = {name: run.summary for name, run in runs.items()}
    stored |= {path.name: error for path, error in damaged.items()}
    required = {
        name: plans[name].required if name in plans else _required(stored.get(name), config, cache, reports)
        for name in config.suites or [*stored, *config.gates, *config.data]
    }
    if record_around(folder):
        required |= {name: portable_spec(spec) for name, spec in required.items() if isinstance(spec, SuiteSpec)}
    checkpoint = next((run.summary.checkpoint for run in runs.values()), folder.name)
    release = conclude_release(checkpoint, required, stored, read_waivers(config), today())
    release.config = near_path(config.path) if config.path else None
    if not config.suites:
        release.warnings.append(
            "The config has no [suites], so only suites that ran or are under [gates] or [data] are required."
        )
    if idle := [name for name in {**config.gates, **config.overrides} if name not in required]:
        release.warnings.append(f"[suites] does not require {listed(idle)}, so their settings decide nothing here.")
    runs = {name: runs[name] for name in required if name in runs}
    add_what_shipped(release, runs, config)
    return StoredRelease(release, runs)


def write_release(
    folder: Path,
    config: Config,
    plans: Mapping[str, SuitePlan] = {},
    cache: Path | None = None,
    reports: Path | None = None,
    *,
    redact: bool,
) -> StoredRelease:
    """Read the release and write its two files, under a lock, since suites may run side by side."""
    with FileLock(folder / f".{RELEASE_JSON}.lock"), withdrawn_on_failure(folder):
        for name in (RELEASE_JSON, RELEASE_MD):  # On a full disk, the old verdict must go all the same.
            clear(folder / name)
        found = read_release(folder, config, plans, cache, reports)
        withdraw_pages(folder, found.release.verdict)
        found = found.redacted() if redact else found
        summaries = {name: run.summary for name, run in found.runs.items()}
        write_atomically(folder / RELEASE_MD, [release_markdown(found.release, summaries)])
        write_atomically(folder / RELEASE_JSON, [found.release.model_dump_json(indent=1), "\n"])
    return found


def _required(
    run: Summary | SetupError | None, config: Config, cache: Path, reports: Path
) -> SuiteSpec | SetupError | None:
    if not (isinstance(run, Summary) and run.finished and run.spec):
        return None
    problems, itself = Problems(), identity_of_run(run)
    # A release met the baselines of its day. It is held neither to itself nor to what came later.
    named = [] if has_shipped(run, config) else required_baselines(run.suite, config, reports)
    baselines = [each.identity for each in named if each.identity != itself]
    with problems.gather():
        return required_spec(_benchmark_behind(run, run.spec, config), config, run.spec, baselines, cache)
    return problems.errors[0]


def _benchmark_behind(run: Summary, ran: SuiteSpec, config: Config) -> Benchmark:
    """Find a run's benchmark. With no `[suites]` to name its file, what the run recorded of it stands in."""
    try:
        found = benchmark_of_release(run.suite, config)
        is_a_namesake = run.suite in OPEN_NAMES and any(each.name not in run.definitions for each in found.metrics)
        if is_a_namesake and not config.suites:
            raise BenchmarkNotFound(f"The run of {run.suite} is not of the bundled suite.", "List it under [suites].")
        return found
    except BenchmarkNotFound as error:
        if config.suites:
            raise
        lost = error

    def unavailable(*_: object) -> NoReturn:
        raise lost

    graders = dict.fromkeys(ran.tasks, unavailable) or unavailable
    return Benchmark(
        name=run.suite,
        load=unavailable,
        grader=graders,
        metrics=[],
        limits=run.default_limits,
        version=ran.version or "",
    )
