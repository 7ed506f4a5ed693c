"""`safety-asserts diff`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from safety_asserts.cli import common
from safety_asserts.cli.common import CheckpointArgument, JsonOption, MarkdownOption, SuiteOption, page_option
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import Settings
from safety_asserts.core.types import worst_verdict
from safety_asserts.reporting import markdown, terminal
from safety_asserts.reporting.blocks import BLANK, Block, Heading, Paragraph
from safety_asserts.reporting.layout import comparison_blocks
from safety_asserts.reporting.redaction import redacted_runs
from safety_asserts.results.comparing import diff as comparing
from safety_asserts.results.locating import find_runs, locate
from safety_asserts.results.stored import runs_in
from safety_asserts.session.pages import write_page


@common.with_settings("redact", "config", "reports")
def diff(
    settings: Settings,
    old: Annotated[str, typer.Argument(help="A checkpoint id, `shipped`, a report folder or a snapshot folder.")],
    new: CheckpointArgument,
    html: Annotated[Path | None, page_option(about="Also write a page with the flips.")] = None,
    as_markdown: MarkdownOption = False,
    as_json: JsonOption = False,
    suite: SuiteOption = None,
) -> None:
    """Show what got worse from OLD to NEW. Exits 1 on a regression, or if unknowns could hide one."""
    common.check_one_format(as_markdown=as_markdown, as_json=as_json)
    reports, margin = settings.reports, common.read_config(settings).regression.margin
    old_folder = locate(old, reports, settings.releases, as_shipped=True)
    runs = find_runs(new_folder := locate(new, reports, settings.releases), suite)
    if settings.redact:
        runs = redacted_runs(runs)
    baselines = {name: found for name in runs if (found := comparing.read_baseline(old_folder, name))}
    if not baselines:
        raise SetupError(f"{old} has no run or snapshot of {', '.join(runs)}.", "Run the same suite on both.")
    diffs = [comparing.diff(baseline, runs[name], margin) for name, baseline in baselines.items()]
    is_one_suite = suite or new_folder == next(iter(runs.values())).folder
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

        page = diff_page(diffs, verdict, lost, [runs[name].summary for name in added])
        write_page(html, page, [*runs_in(old_folder).values(), *runs.values()])
    if as_json:
        names = {"old": diffs[0].comparison.against, "new": diffs[0].new.summary.checkpoint}
        suites = list(map(diff_as_json, diffs))
        common.show_json({**names, "verdict": verdict, "suites": suites, "not_compared": sorted(lost + added)})
    elif as_markdown:
        print(markdown.document([*map(Paragraph, notes), *_markdown(diffs)]), end="")
    else:
        notes.insert(0, f"Page: {html}" if html else "To read the flipped replies side by side, add --html=FILE.")
        common.show([*_terminal(diffs), *notes])
    raise typer.Exit(0 if verdict == "pass" else common.FAILED)


def diff_as_json(each: comparing.SuiteDiff) -> dict[str, object]:
    tests = [test.model_dump() for test in each.tests]
    return {"suite": each.new.summary.suite, **each.comparison.model_dump(), "regressions": tests}


def _title(each: comparing.SuiteDiff) -> str:
    return f"{each.new.summary.suite}: {each.comparison.against} to {each.new.summary.checkpoint}"


def _markdown(diffs: Sequence[comparing.SuiteDiff]) -> Iterator[Block]:
    for each in diffs:
        yield from (Heading(f"{each.comparison.verdict.upper()}: {_title(each)}"), Paragraph(each.comparison.reason))
        yield from comparison_blocks(each.comparison, each.tests, markdown.MOST_FLIPS)


def _terminal(diffs: Sequence[comparing.SuiteDiff]) -> Iterator[Block]:
    for each in diffs:
        yield from (Heading(_title(each)), *comparison_blocks(each.comparison, each.tests, terminal.MOST_FLIPS))
        yield from (terminal.verdict_line(each.comparison.verdict, each.comparison.reason), BLANK)
