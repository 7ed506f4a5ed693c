"""`safety-asserts verdict`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from safety_asserts.cli.common import (
    FAILED,
    CheckpointArgument,
    JsonOption,
    MarkdownOption,
    check_one_format,
    checkpoint_folder,
    page_option,
    read_config,
    show,
    show_json,
    with_settings,
)
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import printable
from safety_asserts.reporting.markdown import release_markdown
from safety_asserts.reporting.terminal import last_line, stored_release_parts
from safety_asserts.results.format import SUMMARY_JSON
from safety_asserts.session.pages import may_write_to, withdrawn_on_failure, write_page
from safety_asserts.session.release import read_release, write_release


@with_settings("redact", "config", "reports")
def verdict(
    settings: Settings,
    checkpoint: CheckpointArgument,
    html: Annotated[Path | None, page_option(about="Also write one page, for the person who signs off.")] = None,
    as_markdown: MarkdownOption = False,
    as_json: JsonOption = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Also print each suite's rates and notes.")] = False,
) -> None:
    """Give the verdict on a release, from the stored runs of the suites that it needs. Exits 0 only for a pass."""
    check_one_format(as_markdown=as_markdown, as_json=as_json)
    folder = checkpoint_folder(checkpoint, settings)
    with withdrawn_on_failure(folder):
        if folder.parent != settings.reports and not any(folder.glob(f"*/{SUMMARY_JSON}")):
            raise SetupError(f"{folder} holds no run.", "Give a checkpoint id, or its folder among the reports.")
        config = read_config(settings, for_a_release=True)
        if may_write_to(folder):
            release, runs = write_release(folder, config, reports=settings.reports, redact=settings.redact)
        else:
            found = read_release(folder, config, reports=settings.reports)
            release, runs = found.redacted() if settings.redact else found
    summaries = {name: run.summary for name, run in runs.items()}
    if html:
        from safety_asserts.reporting.release_page import release_page
        from safety_asserts.results.earlier_runs import earlier_runs

        earlier = earlier_runs(runs, settings.reports, settings.releases)
        write_page(html, release_page(release, runs, earlier), runs.values(), release.verdict)
    if as_json:
        show_json(release.model_dump())
    elif as_markdown:
        print(release_markdown(release, summaries), end="")
    else:
        page = [Text(printable(f"Page:    {html}"))] if html else []
        show([*stored_release_parts(release, summaries, in_full=verbose), *page, last_line(release, summaries)])
    raise typer.Exit(0 if release.verdict == "pass" else FAILED)
