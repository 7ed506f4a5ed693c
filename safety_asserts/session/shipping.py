"""Writing the record of a release. It appears whole or not at all, and nothing ever writes to it again."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from safety_asserts.core.config import Config, read_document
from safety_asserts.core.errors import SetupError
from safety_asserts.core.secrets import shown_spec
from safety_asserts.core.settings import CONFIG
from safety_asserts.core.text import digest, near_path, path_part
from safety_asserts.core.writing import write_atomically
from safety_asserts.judges.specs import panel_parts
from safety_asserts.reporting.local_paths import portable, portable_release, portable_row, portable_summary
from safety_asserts.reporting.markdown import as_markdown, release_markdown
from safety_asserts.reporting.release_page import release_page
from safety_asserts.results.earlier_runs import earlier_runs
from safety_asserts.results.format import (
    OUTCOMES,
    RELEASE_JSON,
    RELEASE_MD,
    SUMMARY_JSON,
    SUMMARY_MD,
    OutcomeRow,
    Signature,
)
from safety_asserts.results.records import (
    INDEX,
    MANIFEST,
    SHIPPED,
    Index,
    IndexEntry,
    Manifest,
    Record,
    content_hash,
    files_in,
    records_in,
)
from safety_asserts.results.rows import outcome_lines, summary_text
from safety_asserts.results.stored import StoredRun
from safety_asserts.session.release import StoredRelease, read_release

RELEASE_PAGE = "release.html"

_PROMPTS = ("system_prompt", "examples")
"""The settings of a model that may be confidential. A run stores only their hash, and so does a record."""


@dataclass(frozen=True)
class _FrozenRun(StoredRun):
    """A run whose rows were read once, so that a later run in its folder cannot get into the record."""

    held: list[OutcomeRow]

    def rows(self) -> list[OutcomeRow]:
        return self.held


def ship(folder: Path, config: Config, reports: Path, by: str, *, redact: bool) -> tuple[StoredRelease, Record | None]:
    """Give the verdict on a checkpoint's folder and, only if that is a pass, write its record. Raises SetupError."""
    with _alone_in(config.releases):  # The verdict too, since it depends on which record is the newest.
        records = records_in(config.releases)
        found = read_release(folder, config, reports=reports)
        found = found.redacted() if redact else found
        _check_the_id(found.release.checkpoint, records, config.releases)
        if found.release.verdict != "pass":
            return found, None
        found.release.signature = signature = Signature(by=by, at=datetime.now(UTC).isoformat(timespec="seconds"))
        checkpoint, number = found.release.checkpoint, len(records) + 1
        draft, target = config.releases / ".draft", config.releases / path_part(checkpoint)
        shutil.rmtree(draft, ignore_errors=True)  # Left by one that was killed.
        with ExitStack() as on_failure:
            on_failure.callback(shutil.rmtree, draft, ignore_errors=True)
            for name, parts in _files(found, config, reports):
                write_atomically(draft / name, parts)
            manifest = Manifest(
                checkpoint=checkpoint,
                number=number,
                signature=signature,
                redacted=all(run.summary.redacted for run in found.runs.values()),
                files={path.relative_to(draft).as_posix(): content_hash(path) for path in sorted(files_in(draft))},
            )
            write_atomically(draft / MANIFEST, [manifest.model_dump_json(indent=1), "\n"])
            entry = IndexEntry(checkpoint=checkpoint, sha256=content_hash(draft / MANIFEST))
            index = Index(releases=[*(each.entry for each in records if each.entry), entry])
            draft.rename(target)
            on_failure.callback(shutil.rmtree, target, ignore_errors=True)
            write_atomically(config.releases / INDEX, [index.model_dump_json(indent=1), "\n"])
            on_failure.pop_all()
    return found, Record(target, entry, number)


@contextmanager
def _alone_in(releases: Path) -> Iterator[None]:
    """Lock the folder of records, and leave neither the lock nor an empty folder behind."""
    lock, is_new = releases / ".lock", not releases.exists()
    try:
        with FileLock(lock, blocking=False):
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
                    if is_new:
                        releases.rmdir()
    except Timeout:
        raise SetupError(f"Another `ship` is writing to {near_path(releases)}.", "Wait for it to end.") from None


def _check_the_id(checkpoint: str, records: Iterable[Record], releases: Path) -> None:
    name = path_part(checkpoint).casefold()
    remedy = "Run the suites under another --safety-checkpoint=ID, and ship that."
    if taken := [each.folder for each in records if each.folder.name.casefold() == name]:  # Some disks ignore case.
        raise SetupError(f"{checkpoint} has shipped already, and {near_path(taken[0])} is never rewritten.", remedy)
    if name in (SHIPPED, INDEX):
        raise SetupError(f"A release cannot be named {checkpoint!r}, which has a meaning of its own.", remedy)
    if taken := [path for path in releases.iterdir() if path.name.casefold() == name]:
        raise SetupError(f"{near_path(taken[0])} is there already, and is no record.", "Move it away.")


def _files(found: StoredRelease, config: Config, reports: Path) -> Iterator[tuple[str, Iterable[str]]]:
    """Make each file of a record from what the verdict read. No file is copied, so nothing else can come along."""
    project, runs = config.folder.absolute(), dict[str, StoredRun]()
    for name, run in found.runs.items():
        rows = [portable_row(row, project) for row in run.rows()]
        summary = portable_summary(run.summary, project, {row.id for row in rows})
        runs[name] = _FrozenRun(run.folder, summary, rows)
        yield f"{name}/{OUTCOMES}", outcome_lines(rows)
        yield f"{name}/{SUMMARY_JSON}", [summary_text(summary)]
        yield f"{name}/{SUMMARY_MD}", [as_markdown(summary)]
    release = portable_release(found.release, project)
    yield RELEASE_JSON, [release.model_dump_json(indent=1), "\n"]
    yield RELEASE_MD, [release_markdown(release, {name: run.summary for name, run in runs.items()})]
    # Pictures would multiply what git keeps of each release, and may not be the team's to pass on.
    yield RELEASE_PAGE, release_page(release, runs, earlier_runs(runs, reports, config.releases), has_pictures=False)
    if config.path:
        yield CONFIG, [tomli_w.dumps(portable(_config_without_secrets(config.path, config), project))]


def _config_without_secrets(path: Path, config: Config) -> dict[str, object]:
    """Return the config's settings. Its comments go, as one may hold a key, and so does what shapes no reply."""

    def shown(spec: str) -> str:
        return ",".join(map(shown_spec, panel_parts(spec)))

    document = read_document(path)
    for entry in (entry for entry in document.get("suites", {}).values() if "judge" in entry):
        entry["judge"] = shown(entry["judge"])
    models = {shown(name): entry.shaping() for name, entry in config.models.items()}
    for settings in models.values():
        settings |= {key: shown(settings[key]) for key in ("spec", "filter") if key in settings}
        settings |= {key: f"hash:{digest(settings[key])[:12]}" for key in _PROMPTS if key in settings}
    return document | ({"models": models} if models else {})
