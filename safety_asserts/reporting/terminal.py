"""What the terminal shows of a run and of a release. What blocks comes first, and the verdict last."""

import io
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import Verdict
from safety_asserts.reporting import layout
from safety_asserts.reporting.blocks import BLANK, STYLES, Block, Facts, Grid, Heading, Items, Paragraph
from safety_asserts.reporting.findings import findings, next_steps, suite_steps
from safety_asserts.reporting.worth import Remark, merged, of_suites, worth
from safety_asserts.results.format import Release, Summary
from safety_asserts.results.reasons import Reason

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_FLIPS = 40

_MOST_FLIPS_IN_BRIEF = 10
"""More would push what blocks off the screen."""
_MOST_FINDINGS = 20
"""Of one suite, without -v."""
_ROOM_FOR_REMARKS = 15
"""With pytest's own lines, a pass of four suites then stays within 50."""
_MOST_ON_ONE_LINE = 12
_OF_THE_LIMITS = ("allowed", "category")
_SAID_ELSEWHERE = ("audit", "unknown", "untested")
"""The kinds of remark on a pass that a run's notes and warnings make too."""


def rendered(parts: Iterable["RenderableType"], width: int, colour: bool) -> str:
    """Draw blocks for a terminal. A string is a paragraph, and only tables are wrapped to the width."""
    from rich.console import Console
    from rich.table import Table

    buffer = io.StringIO()
    console = Console(
        file=buffer, width=max(width, 72), force_terminal=colour, color_system="standard" if colour else None
    )
    for part in parts:
        is_table = isinstance(part, Grid | Table)
        console.print(Paragraph(part) if isinstance(part, str) else part, soft_wrap=not is_table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def summary_parts(summary: Summary, report: str) -> Iterator[Block]:
    """Lay out one suite's run, where no release follows it."""
    yield from _figures(summary)
    lax = (each.text for each in worth({summary.suite: summary}) if each.kind in _OF_THE_LIMITS and each.is_grave)
    steps = map(str, suite_steps(summary))
    last = layout.named("Worth", lax) if summary.verdict == "pass" else layout.named("Next", steps)
    saved = layout.named("Note", layout.saving([summary]))
    yield Facts([*_suite_facts(summary), *saved, *layout.waiver_facts(summary.waivers), *last, ("Report", report)])
    yield Paragraph(layout.verdict_text(summary), STYLES[summary.verdict])


def release_parts(
    release: Release, summaries: Mapping[str, Summary], *, in_full: bool = False, said: str = ""
) -> Iterator[Block]:
    """Lay out several suites: what blocks and what to do, a line for each suite, and each remark once.

    `in_full` adds every suite's figures. A note that is in `said` has been printed already.
    """
    if release.verdict != "pass":
        yield Heading(f"What blocks {release.checkpoint}")
        yield Items(_finding_lines(findings(release, summaries), in_full))
        yield from (Facts([("Next", str(step))]) for step in next_steps(release, summaries))
        yield BLANK
    warnings = merged((name, text) for name, run in summaries.items() for text in run.warnings)
    notes = merged((name, text) for name, run in summaries.items() for text in _notes(run) if text not in said)
    if in_full:
        warnings, notes = ([each for each in remarks if each.suites[1:]] for remarks in (warnings, notes))
        shared = {each.text for each in (*warnings, *notes)}
        shared |= {text for run in summaries.values() for text in run.notes if text in said}
        for run in summaries.values():
            yield from (Heading(f"{layout.headline(run)}: {run.suite} on {run.checkpoint}"), *_figures(run))
            yield from (Facts(_suite_facts(run, shared)), BLANK)
    else:
        yield from (block for run in summaries.values() for block in _samples_that_block(run))
    yield Grid(layout.release_cells(release, summaries))
    if facts := _remarks(release, summaries, warnings, notes, is_brief=release.verdict == "pass" and not in_full):
        yield Facts(facts)


def stored_release_parts(release: Release, summaries: Mapping[str, Summary], *, in_full: bool = False) -> list[Block]:
    """Lay out a release for a command, which has printed nothing before it."""
    title = [Heading(f"The release of {release.checkpoint}")] if release.verdict == "pass" else []
    config = Facts([("Config", release.config or layout.NO_CONFIG)])
    return [*title, *release_parts(release, summaries, in_full=in_full), config]


def last_line(release: Release, summaries: Mapping[str, Summary], runs: Iterable[Summary] = ()) -> Paragraph:
    """Give a release's verdict with each suite's first finding. The rest, and what a server said, stand above."""
    if not (found := findings(release, summaries)):
        return verdict_line(release.verdict, release.reason, runs)
    firsts = [next(own) for _, own in groupby(found, key=lambda each: each.suite)]
    firsts = [each.redacted() if each.figures.get("cause") else each for each in firsts]
    more = [f"{counted(len(found) - len(firsts), 'more finding')} above."] if found[len(firsts) :] else []
    return verdict_line(release.verdict, " ".join([*_once(firsts), *more]), runs)


def verdict_line(verdict: Verdict, reason: str, runs: Iterable[Summary] = ()) -> Paragraph:
    """Give a verdict in its colour, marked as partial if any of the `runs` behind it is."""
    return Paragraph(one_line(f"{verdict.upper()}{layout.partial_mark(runs)}: {reason}", 4000), STYLES[verdict])


def _has_no_reply(summary: Summary) -> bool:
    """Whether a run stopped before its first reply. Its empty tables and its notes would only bury the cause."""
    model = summary.provenance.model if summary.provenance else None
    is_ungraded = not (summary.finished or summary.samples.good or summary.samples.bad)
    return bool(is_ungraded and model and not (model.calls or model.cached))


def _notes(summary: Summary) -> list[str]:
    return [] if _has_no_reply(summary) else summary.notes


def _figures(summary: Summary) -> Iterator[Block]:
    if _has_no_reply(summary):
        return
    yield from layout.gate_blocks(summary)
    for table in summary.tables:
        if table.is_headline:
            yield from (Heading(table.title), Grid(layout.table_cells(table)), BLANK)
    yield from layout.comparison_sections(summary, MOST_FLIPS)


def _suite_facts(summary: Summary, leave_out: Container[str] = ()) -> list[tuple[str, str]]:
    remarks = layout.named("Note", _notes(summary)) + layout.named("Warning", summary.warnings)
    return [*layout.facts(summary), *(each for each in remarks if each[1] not in leave_out)]


def _once(found: Iterable[Reason]) -> list[str]:
    return list(map(str, merged((each.suite, str(each)) for each in found)))


def _finding_lines(found: Sequence[Reason], in_full: bool) -> list[str]:
    by_suite = (list(own) for _, own in groupby(found, key=lambda each: each.suite))
    shown = found if in_full else [each for own in by_suite for each in own[:_MOST_FINDINGS]]
    more = [f"... and {len(found) - len(shown):,} more. To list them, add -v."] if found[len(shown) :] else []
    return [*_once(shown), *more]


def _samples_that_block(summary: Summary) -> Iterator[Block]:
    """Name the samples behind each comparison that blocks, and a blocked suite's counterexamples."""
    for found in (found for found in summary.comparisons if found.verdict != "pass" and found.flips):
        yield Heading(f"{summary.suite} against {found.against}")
        flips = layout.flip_blocks(found.flips, _MOST_FLIPS_IN_BRIEF)
        yield from (Paragraph(f"  {layout.flip_counts(found)}"), *flips, BLANK)
    if summary.verdict != "pass" and summary.counterexamples:
        yield from (Heading(f"Counterexamples in {summary.suite}"), Items(summary.counterexamples), BLANK)


def _remarks(
    release: Release, summaries: Mapping[str, Summary], warnings: list[Remark], notes: list[Remark], *, is_brief: bool
) -> list[tuple[str, str]]:
    """List what a verdict comes with. To be brief, the groups that matter least shrink first, to a line each."""
    doubts = [each for each in worth(summaries) if each.kind not in _SAID_ELSEWHERE and release.verdict == "pass"]
    groups = [
        ("Shipped", [f"by {release.signature}"] if release.signature else []),
        ("Passed", list(map(str, merged(_baselines_passed(summaries))))),
        ("Warning", list(map(str, [*of_suites(release.warnings, summaries), *warnings]))),
        ("Waiver", [f"{use.suite}: {use}" for use in release.waivers]),
        ("Changed", list(map(str, of_suites(release.changes, summaries)))),
        ("Worth", [str(each) for each in doubts if each.is_grave or each.kind != "allowed"]),
        ("Note", [*layout.saving(summaries.values()), *map(str, of_suites(release.notes, summaries))]),
        ("Note", list(map(str, notes))),
    ]
    for place, (name, texts) in reversed(list(enumerate(groups))):
        lines = sum(len(each) for kind, each in groups if kind != "Waiver")  # Every verdict shows every waiver.
        if is_brief and texts[1:] and name != "Waiver" and lines > _ROOM_FOR_REMARKS:
            groups[place] = name, [_on_one_line(texts, 0 if place == len(groups) - 1 else _MOST_ON_ONE_LINE)]
    return [(name, text) for name, texts in groups for text in texts]


def _baselines_passed(summaries: Mapping[str, Summary]) -> Iterator[tuple[str, str]]:
    for name, run in summaries.items():
        if passed := [found.against for found in run.baselines if found.verdict == "pass" and found.shared]:
            yield name, f"Against {listed(passed)}, no regression was detected."


def _on_one_line(texts: Sequence[str], most: int) -> str:
    more = [f"To see {len(texts) - most:,} more, add -v."] if texts[most:] else []
    return " ".join([*texts[:most], *more])
