"""What the records of earlier releases add to a verdict: that it has shipped, its trends, and what nothing requires."""

from collections.abc import Mapping, Sequence

from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import listed
from safety_asserts.results.comparing.baseline import identity_of_run
from safety_asserts.results.comparing.trends import STEPS_BACK, trends_of
from safety_asserts.results.format import Release, Summary
from safety_asserts.results.records import SHIPPED, record_named, records_in
from safety_asserts.results.stored import StoredRun, runs_in

REQUIRE_IT = f'To hold each later checkpoint to the newest record, set baselines = ["{SHIPPED}"] under [release].'


def has_shipped(run: Summary, config: Config) -> bool:
    """Whether a record holds these very results. Raises SetupError if the record of their checkpoint was altered."""
    if not (record := record_named(run.checkpoint, config.releases)):
        return False
    record.verify()
    frozen = runs_in(record.folder).get(run.suite)
    return frozen is not None and identity_of_run(frozen.summary) == identity_of_run(run)


def add_what_shipped(release: Release, runs: Mapping[str, StoredRun], config: Config) -> None:
    """Give a release its signature and its trends. Nothing here changes its verdict. Raises SetupError."""
    records = records_in(config.releases)
    if not (records and runs and all(run.summary.is_whole for run in runs.values())):
        return
    own = record_named(release.checkpoint, config.releases)
    if own and all(has_shipped(run.summary, config) for run in runs.values()):
        release.signature, records = own.verify().signature, records[: own.number - 1]
    elif own:
        release.notes.append(f"Other runs have shipped as {release.checkpoint}. These need another id to ship.")
    if SHIPPED not in config.release.baselines and not release.signature:
        release.warnings.append(f"Nothing requires a comparison with {records[-1].folder.name}. {REQUIRE_IT}")
    earlier = []
    for record in records[-STEPS_BACK[-1] :]:
        try:
            record.verify()
            earlier.append(runs_in(record.folder))
        except SetupError as error:
            release.warnings.append(f"{error.cause} The trends leave it out.")
    _add_trends(release, runs, earlier)


def _add_trends(release: Release, runs: Mapping[str, StoredRun], earlier: Sequence[Mapping[str, StoredRun]]) -> None:
    for name, run in runs.items():
        found = trends_of(run, [each[name] for each in earlier if name in each])
        release.trends += found.slides
        release.warnings += map(str, found.slides)
        if found.left_out:
            release.notes.append(f"{name}: the trends leave out {listed(found.left_out)}, graded in another way.")
