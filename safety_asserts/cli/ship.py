"""`safety-asserts ship`."""

from typing import Annotated

import typer

from safety_asserts.cli.common import FAILED, CheckpointArgument, checkpoint_folder, read_config, show, with_settings
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import near_path, one_line
from safety_asserts.data.spellings import visible
from safety_asserts.reporting.terminal import last_line, stored_release_parts
from safety_asserts.results.records import INDEX, SHIPPED, files_in
from safety_asserts.session.shipped import REQUIRE_IT


@with_settings("redact", "config", "reports")
def ship(
    settings: Settings,
    checkpoint: CheckpointArgument,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who signs the release off.")],
) -> None:
    """Write the record of a release to releases/ID, to be committed. Exits 1, and writes nothing, unless it passes."""
    from safety_asserts.session import shipping

    if not visible(by).strip():
        raise SetupError("--by is empty.", "Give the name of whoever signs the release off.")
    folder, config = checkpoint_folder(checkpoint, settings), read_config(settings, for_a_release=True)
    (release, runs), record = shipping.ship(folder, config, settings.reports, one_line(by), redact=settings.redact)
    summaries = {name: run.summary for name, run in runs.items()}
    show([*stored_release_parts(release, summaries), last_line(release, summaries)])
    if not record:
        show([f"{release.checkpoint} has not shipped: only a pass gets a record."])
        raise typer.Exit(FAILED)
    megabytes = sum(path.stat().st_size for path in files_in(record.folder)) / 1e6
    index = near_path(config.releases / INDEX)
    lines = [f"Wrote {near_path(record.folder)} ({megabytes:.2f} MB). Commit it with {index}."]
    if not all(summary.redacted for summary in summaries.values()):
        lines.append("It holds every prompt and reply. --redact leaves those out.")
    show(lines if SHIPPED in config.release.baselines else [*lines, REQUIRE_IT])
