"""`safety-asserts card`."""

from safety_asserts.cli.common import CheckpointArgument, read_config, with_settings
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.reporting.redaction import redacted_runs
from safety_asserts.results.format import FORMAT, RELEASE_JSON, Release
from safety_asserts.results.locating import find_runs, locate
from safety_asserts.results.records import record_around
from safety_asserts.results.stored import RUN_IT_AGAIN, read_versioned
from safety_asserts.session.release import read_release


@with_settings("config", "reports")
def card(settings: Settings, checkpoint: CheckpointArgument) -> None:
    """Print a model card's safety section, with its model-index metadata. It has no prompt and no reply."""
    from safety_asserts.reporting.card import model_card

    config = read_config(settings)
    folder = locate(checkpoint, settings.reports, settings.releases, as_shipped=True)
    record = record_around(folder)
    runs = redacted_runs(find_runs(record.folder if record else folder))
    if unfinished := [run.folder for run in runs.values() if not run.summary.finished]:
        raise SetupError(f"The run in {unfinished[0]} did not finish.", RUN_IT_AGAIN)
    if record:
        release = read_versioned(record.folder / RELEASE_JSON, Release, FORMAT)
    else:
        release = read_release(folder, config, reports=settings.reports).release
    print(model_card(release, runs), end="")
