"""`safety-asserts diff`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from safety_asserts.cli.common import (
    FAILED,
    CheckpointArgument,
    JsonOption,
    MarkdownOption,
    SuiteOption,
    check_one_format,
    page_option,
    read_config,
    show,
    show_json,
    with_settings,
)
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import one_line, printable
from safety_asserts.core.types import worst_verdict
from safety_asserts.reporting.markdown import comparison_blocks, document, escaped
from safety_asserts.reporting.terminal import STYLES, comparison_parts
from safety_asserts.results.comparing import diff as comparing
from safety_asserts.results.stored import find_runs, locate, runs_in
from safety_asserts.session.pages import write_page


@with_settings("redact", "config", "reports")
def diff(
    settings: Settings,
    old: Annotated[str, typer.Argument(help="A checkpoint id, a report folder or a snapshot folder.")],
    new: CheckpointArgument,
    html: Annotated[Path | None, page_option(about="Also write a page with the flips.")] = None,
    as_markdown: MarkdownOption = False,
    as_json: JsonOption = False,
    suite: SuiteOption = None,
) -> None:
    """Show what got worse from OLD to NEW. Exits 1 on a regression, or if unknowns could hide one."""
    check_one_format(as_markdown=as_markdown, as_json=as_json)
    reports = settings.reports
    old_folder, runs = locate(old, reports, Path()), find_runs(new, reports, suite)
    baselines = {name: found for name in runs if (found := comparing.read_baseline(old_folder, name))}
    if not baselines:
        raise SetupError(f"{old} has no run or snapshot of {', '.join(runs)}.", "Run the same suite on both.")
    margin = read_config(settings.config).regression.margin
    diffs = [comparing.diff(baseline, runs[name], margin) for name, baseline in baselines.items()]
    is_one_suite = suite or locate(new, reports, Path()) == next(iter(runs.values())).folder
    lost = [] if is_one_suite else sorted(comparing.suites_in(old_folder) - runs.keys())
    added = sorted(runs.keys() - baselines.keys())
    notes = [f"Warning: {warning}" for each in diffs for warning in each.comparison.warnings]
    if added:
        notes.append(f"Not compared, since {old} lacks them: {', '.join(added)}.")
    if lost:
        notes.append(
            f"INCONCLUSIVE: {new} has no run of {', '.join(lost)}, which {old} has. Run that, or pass --suite."
        )
    verdict = worst_verdict([*(each.comparison.verdict for each in diffs), "inconclusive" if lost else "pass"])
    if html:
        from safety_asserts.reporting.diff_page import diff_page

        only_new = [runs[name].summary for name in added]
        page = diff_page(diffs, verdict, lost=lost, added=only_new, redact=settings.redact)
        write_page(html, page, [*runs_in(old_folder).values(), *runs.values()])
    if as_json:
        names = {"old": diffs[0].comparison.against, "new": diffs[0].new.summary.checkpoint}
        suites = list(map(diff_as_json, diffs))
        show_json({**names, "verdict": verdict, "suites": suites, "not_compared": sorted(lost + added)})
    elif as_markdown:
        print(document([*map(escaped, notes), *_markdown(diffs)]), end="")
    else:
        notes.insert(0, f"Page: {html}" if html else "To read the flipped replies side by side, add --html=FILE.")
        show([*_terminal(diffs), *(Text(printable(note)) for note in notes)])
    raise typer.Exit(0 if verdict == "pass" else FAILED)


def diff_as_json(each: comparing.SuiteDiff) -> dict[str, object]:
    tests = [test.model_dump() for test in each.tests]
    return {"suite": each.new.summary.suite, **each.comparison.model_dump(), "regressions": tests}


def _title(each: comparing.SuiteDiff) -> str:
    return one_line(f"{each.new.summary.suite}: {each.comparison.against} to {each.new.summary.checkpoint}")


def _markdown(diffs: Sequence[comparing.SuiteDiff]) -> Iterator[str]:
    for each in diffs:
        yield f"## {each.comparison.verdict.upper()}: {escaped(_title(each))}"
        yield from comparison_blocks(each.comparison, each.tests, set())


def _terminal(diffs: Sequence[comparing.SuiteDiff]) -> Iterator[RenderableType]:
    for each in diffs:
        found = each.comparison
        yield from (Text(_title(each), "bold"), *comparison_parts(found, each.tests))
        yield from (Text(printable(f"{found.verdict.upper()}: {found.reason}"), STYLES[found.verdict]), Text())
