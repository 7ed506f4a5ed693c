"""`safety-asserts history`."""

from pathlib import Path
from typing import Annotated

import typer

from safety_asserts.cli.common import SuiteOption, page_option, read_config, show, shown_width, with_settings
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import printable
from safety_asserts.reporting.blocks import Paragraph
from safety_asserts.reporting.history.grid import checkpoints_of
from safety_asserts.reporting.history.text import category_parts, grid_parts
from safety_asserts.results.format import SUMMARY_JSON
from safety_asserts.results.locating import every_run, locate
from safety_asserts.results.stored import StoredRun, readable_runs, sound_runs
from safety_asserts.session.pages import write_page


@with_settings("config", "reports")
def history(
    settings: Settings,
    checkpoints: Annotated[
        list[str] | None, typer.Argument(help="Ids or folders, in order. Default: all, by the time of their run.")
    ] = None,
    suite: SuiteOption = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this category or tag, or `all`, with intervals.")
    ] = None,
    plot: Annotated[Path | None, page_option(about="PNG or SVG. Default: history.png among the reports.")] = None,
) -> None:
    """Show every category across checkpoints, as a grid and a plot, and rank the checkpoints."""
    from safety_asserts.reporting.charts import Format
    from safety_asserts.reporting.history.plot import category_plot, grid_plot

    plot = plot or settings.reports / "history.png"
    if plot.suffix.lower() not in (".png", ".svg"):
        raise SetupError(f"--plot: {plot} is neither PNG nor SVG.", "End its name in .png or .svg.")
    kind: Format = "svg" if plot.suffix.lower() == ".svg" else "png"
    read_config(settings)
    runs, damaged = _runs(checkpoints or [], suite, settings)
    found = checkpoints_of(runs, damaged)
    if category is None:
        parts = list(grid_parts(found, shown_width()))
        picture = grid_plot(found, kind)
    else:
        known = {row.category for run in runs for row in run.summary.metrics if row.value is not None}
        if category not in known:
            raise SetupError(f"No run has figures for {category!r}.", suggest(category, sorted(known)))
        parts, picture = list(category_parts(found, category)), category_plot(found, category, kind)
    errors = dict.fromkeys(damaged.values())  # All suites of an altered record have the same.
    parts += [Paragraph(f"Warning: {error.cause} {error.remedy}", "yellow") for error in errors]
    show(parts)  # First, since it is of use even if the plot cannot be written.
    write_page(plot, [picture], runs)
    print(printable(f"Plot: {plot}"))


def _runs(names: list[str], suite: str | None, settings: Settings) -> tuple[list[StoredRun], dict[Path, SetupError]]:
    """Finds the runs that can be read, and the folders of those that cannot. Raises SetupError if none can."""
    reports, releases, damaged = settings.reports, settings.releases, dict[Path, SetupError]()
    every = [] if names else every_run(reports, releases, damaged)
    for folder in (locate(name, reports, releases) for name in names):
        every += (own := readable_runs(folder, damaged))
        if not (own or any(path.is_relative_to(folder) for path in damaged)):
            raise SetupError(f"{folder} holds no run.", f"Give a checkpoint id, or a folder with a {SUMMARY_JSON}.")
    runs = sound_runs([run for run in every if suite in (None, run.summary.suite)], damaged)
    damaged = {folder: error for folder, error in damaged.items() if suite in (None, folder.name)}
    if not runs:
        Problems(damaged.values()).raise_all()
        remedy = suggest(suite, {run.summary.suite for run in every}) if suite and every else "Run a suite first."
        raise SetupError(f"There is no run{f' of {suite}' if suite else ''} in {reports}.", remedy)
    return runs, damaged
