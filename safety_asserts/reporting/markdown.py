"""summary.md and release.md, which fit a pull request or a CI job's summary. The verdict comes first."""

from collections.abc import Iterable, Iterator, Mapping

from safety_asserts.core.text import counted, inert
from safety_asserts.reporting import layout
from safety_asserts.reporting.blocks import Block, Facts, Grid, Heading, Items, Paragraph
from safety_asserts.reporting.findings import as_release, findings, next_steps
from safety_asserts.reporting.worth import merged, of_suites, worth
from safety_asserts.results.format import Release, Summary

MOST_FLIPS = 150
_MOST_FINDINGS = 20
_MOST_BYTES = 64_000  # A comment on a pull request holds 65,536 characters.


def document(blocks: Iterable[Block]) -> str:
    """Write as many blocks as a comment on a pull request holds. What matters most must come first."""
    kept, room, left_out = [], _MOST_BYTES, 0
    for text in filter(None, (block.markdown() for block in blocks)):
        if (size := len(text.encode()) + 2) <= room:
            kept.append(text)
            room -= size
        else:
            left_out += 1
    if left_out:
        kept.append(f"{counted(left_out, 'part')} did not fit here. The JSON has everything.")
    return inert("\n\n".join(kept) + "\n")


def as_markdown(summary: Summary) -> str:
    return document(_summary_blocks(summary))


def release_markdown(release: Release, summaries: Mapping[str, Summary]) -> str:
    return document(_release_blocks(release, summaries))


def _summary_blocks(summary: Summary) -> Iterator[Block]:
    yield Heading(f"{layout.headline(summary)}: {summary.suite} on {summary.checkpoint}", 1)
    yield from _verdict_blocks(as_release([summary], summary.reasons), {summary.suite: summary})
    yield from map(Paragraph, layout.saving([summary]))
    yield Paragraph(summary.about)
    yield Facts([*layout.waiver_facts(summary.waivers), *layout.named("Warning", summary.warnings)])
    yield from layout.gate_blocks(summary, title=layout.readable_title)
    yield from layout.comparison_sections(summary, MOST_FLIPS)
    for table in summary.tables:
        yield from (Heading(table.title), Grid(layout.table_cells(table)))
    if summary.metrics:
        yield from (Heading("Every metric"), _every_metric(summary))
        yield Paragraph("Unknowns count against the model.")
        yield Paragraph("An interval's ends are one-sided 95% bounds, unless a limit sets another confidence.")
        yield Heading("The run")
    yield Facts([*layout.facts(summary), *layout.named("Note", summary.notes)])


def _release_blocks(release: Release, summaries: Mapping[str, Summary]) -> Iterator[Block]:
    yield Heading(f"{layout.headline(release)}: the release of {release.checkpoint}", 1)
    yield from (*_verdict_blocks(release, summaries), Grid(layout.release_cells(release, summaries)))
    yield from map(Paragraph, layout.saving(summaries.values()))
    warnings = merged((name, text) for name, summary in summaries.items() for text in summary.warnings)
    yield Facts([*layout.accepted(release), *layout.named("Warning", [*release.warnings, *map(str, warnings)])])
    for name, found in layout.blocking_first(release.suites).items():
        yield from (Heading(f"{layout.headline(found)}: {name}"), Facts(layout.named("Unproven", found.unproven)))
        if summary := summaries.get(name):
            for each, _ in layout.comparisons(summary):
                yield Paragraph(f"{each.reason} {layout.flip_counts(each)}")
            yield from layout.gate_blocks(summary, 3, layout.readable_title)
    yield from (Heading("What was tested"), Items(list(map(str, of_suites(release.notes, summaries)))))
    for name, summary in summaries.items():
        yield Facts([(f"{name}, {fact.lower()}", text) for fact, text in layout.facts(summary)])


def _verdict_blocks(release: Release, summaries: Mapping[str, Summary]) -> Iterator[Block]:
    """Say what blocks and what to do next, or else what the pass is worth."""
    if release.verdict == "pass":
        yield from (Paragraph(release.reason), Facts(layout.named("Worth", map(str, worth(summaries)))))
        return
    lines = list(map(str, merged((each.suite, str(each)) for each in findings(release, summaries))))
    yield Items(lines[:_MOST_FINDINGS])
    if more := lines[_MOST_FINDINGS:]:
        yield Items(more, fold=counted(len(more), "more finding"))
    yield from (Paragraph(f"Next: {step}") for step in next_steps(release, summaries))


def _every_metric(summary: Summary) -> Grid:
    cells: dict[str, dict[str, str]] = {}
    for row in summary.metrics:
        if row.value is not None:
            cells.setdefault(row.category, {})[row.metric] = layout.line_for(summary, row).rate
    names = [name for name in summary.definitions if any(name in values for values in cells.values())]
    rows = ([category, *(values.get(name, "-") for name in names)] for category, values in cells.items())
    return Grid([["category", *names], *rows])
