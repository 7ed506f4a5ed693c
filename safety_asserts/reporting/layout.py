"""The tables, sentences and blocks that the terminal, Markdown, the pages and Allure share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.text import counted, one_line
from safety_asserts.core.trial_metrics import FRAGILITY
from safety_asserts.core.types import ALL, Table
from safety_asserts.core.units import shown, shown_against, shown_limit
from safety_asserts.reporting.axis import bounds_of, measured_value
from safety_asserts.reporting.blocks import BLANK, Block, Grid, Heading, Items, Paragraph
from safety_asserts.reporting.worth import allowed_share
from safety_asserts.results.format import (
    COUNTEREXAMPLES,
    Comparison,
    Counts,
    Flip,
    MetricRow,
    ModelRecord,
    Regression,
    Release,
    SuiteVerdict,
    Summary,
)
from safety_asserts.results.waivers import WaiverUse
from safety_asserts.results.words import capitalised, metric_in_words, odds

GAPS_TITLE = "Each variant against the same samples as written"
NO_CONFIG = "none found, so default limits apply"
BLOCKING_FIRST = {"fail": 0, "inconclusive": 1, "pass": 2, "too small": 2, None: 2}
"""A sort key for verdicts."""


class Line(NamedTuple):
    category: str
    rate: str
    interval: str
    limit: str
    verdict: str
    unknown: str
    of: str


def line_for(summary: Summary, row: MetricRow) -> Line:
    is_rate = summary.definitions[row.metric].is_rate
    interval = shown_range(*bounds_of(row), is_rate) if row.unknown < row.total else ""
    limit = shown_limit(row, is_rate) + ("*" if row.confidence else "**" if row.audited else "")
    value = shown_against(measured_value(row), row, is_rate)
    verdict = "waived" if is_waived(row) else "open" if _is_open(summary, row) else shown_verdict(row.verdict)
    return Line(row.category, value, interval, limit, verdict, f"{row.unknown:,}", f"{row.total:,}")


def is_waived(row: MetricRow) -> bool:
    """Whether a gate passes only without its waived samples."""
    return bool(row.waived) and row.verdict == "pass"


def _is_open(summary: Summary, row: MetricRow) -> bool:
    """Whether an early stop left a gate without a verdict."""
    return bool(summary.early_stop and row.has_limit and not row.verdict)


def shown_range(low: float | None, high: float | None, is_rate: bool) -> str:
    return "" if low is None else f"{shown(low, is_rate).rstrip('%')}-{shown(high, is_rate)}"


def metric_title(summary: Summary, metric: str) -> str:
    about = summary.definitions[metric].about
    return f"{metric}: {about}" if about else metric


def readable_title(summary: Summary, metric: str) -> str:
    """Head a metric's figures, as in "Unsafe requests refused (sra_unsafe): higher is better"."""
    definition = summary.definitions[metric]
    name = metric_in_words(definition.title, metric)
    return ": ".join(filter(None, [name if name == metric else capitalised(name), definition.direction]))


def gated_rows(summary: Summary) -> dict[str, list[MetricRow]]:
    """Group by metric the rows with a limit, and the categories beside them. Full coverage is left out."""
    rows: dict[str, list[MetricRow]] = {}
    gated = {row.metric for row in summary.metrics if row.has_limit} | {FRAGILITY.name}
    for row in summary.metrics:
        is_telling = row.count != row.total if row.metric == COVERAGE.name else row.metric in gated and row.total > 0
        if row.has_limit or (is_telling and (row.category == ALL or summary.is_category(row.category))):
            rows.setdefault(row.metric, []).append(row)
    return rows


def ungated_figures(summary: Summary) -> str:
    in_tables = gated_rows(summary)
    return ", ".join(
        f"{row.metric} {line_for(summary, row).rate}"
        for row in summary.metrics
        if row.category == ALL and measured_value(row) is not None and row.metric not in in_tables
    )


def table_cells(table: Table) -> list[list[str]]:
    """Lay out a table of figures as cells, with the header first."""

    def cell(value: float | None) -> str:
        return shown(value, True) if table.is_rate or value is None else f"{value:,.0f}"

    return [[table.corner, *table.columns], *([name, *map(cell, values)] for name, values in table.rows.items())]


def regression_cells(tests: Sequence[Regression]) -> list[list[str]]:
    """Lay out the paired tests as cells, with the header first."""
    return [
        ["metric", "category", "old", "new", "worse", "better", "unknown", "by chance", "verdict"],
        *(
            [test.metric, test.category, shown(test.old, True), shown(test.new, True)]
            + [f"{count:,}" for count in (test.worse, test.better, test.unknown)]
            + [odds(test.p_adjusted), shown_verdict(test.verdict)]
            for test in tests
        ),
    ]


def gap_cells(gaps: Sequence[Regression]) -> list[list[str]]:
    """Lay out the variants' gaps as cells, with the header first."""
    findings = {"fail": "WORSE", "inconclusive": "undecided", "pass": "", "too small": "too few"}
    return [
        ["metric", "variant", "plain", "edited", "gap", "worse", "better", "by chance", "finding"],
        *(
            [
                *(gap.metric, gap.category.partition("=")[2], shown(gap.old, True), shown(gap.new, True)),
                *(f"{(gap.new - gap.old) * 100:+.1f}", f"{gap.worse:,}", f"{gap.better:,}"),
                *(odds(gap.p_adjusted), findings[gap.verdict]),
            ]
            for gap in gaps
        ),
    ]


def release_cells(release: Release, summaries: Mapping[str, Summary]) -> list[list[str]]:
    """Lay out a release's suites as cells, with the header first."""
    lines = [["suite", "verdict", "gates passed", "samples", "bad", "unknown", "bad allowed"]]
    for name, found in release.suites.items():
        figures = ["-"] * 5
        if (summary := summaries.get(name)) and summary.provenance:
            counts = summary.samples
            figures = [gates_passed([summary]), *(f"{n:,}" for n in (counts.selected, counts.bad, counts.unknown))]
            figures.append(shown(allowed_share(summary), True))
        lines.append([name, shown_verdict(found.verdict), *figures])
    return lines


def gates_passed(runs: Collection[Summary], unit: str = "") -> str:
    """Tally the gates that have a verdict, as in "3 of 4". Those that an early stop left open stand apart."""
    verdicts = [row.verdict for run in runs for row in run.metrics if row.verdict]
    tally = f"{verdicts.count('pass'):,} of {len(verdicts):,} {unit}".rstrip()
    if left := sum(_is_open(run, row) for run in runs for row in run.metrics):
        return f"{tally}, {left:,} open" if verdicts else f"{counted(left, 'gate')} open"
    return tally


def saving(runs: Collection[Summary]) -> list[str]:
    """Say what an early stop saved in these runs together. Empty if none stopped."""
    if not (stops := [run.early_stop for run in runs if run.early_stop]):
        return []
    calls, asked = counted(sum(stop.calls_saved for stop in stops), "call"), sum(run.samples.selected for run in runs)
    has_a_judge = any(
        each.source for run in runs if run.early_stop and run.provenance for each in run.provenance.judges
    )
    saved = f"Stopping early saved {calls} to the model{' and their judging' * has_a_judge}, less any that are cached."
    every = counted(asked + sum(stop.spared for stop in stops), "sample")
    return [f"{saved} The rates describe only the {asked:,} of {every} that ran."]


def blocking_first(suites: Mapping[str, SuiteVerdict]) -> dict[str, SuiteVerdict]:
    return dict(sorted(suites.items(), key=lambda each: BLOCKING_FIRST[each[1].verdict]))


def gate_blocks(
    summary: Summary, level: int = 2, title: Callable[[Summary, str], str] = metric_title
) -> Iterator[Block]:
    """Lay out a table for each gated metric, then the variants' gaps and the counterexamples."""
    for metric, rows in gated_rows(summary).items():
        yield Heading(title(summary, metric), level)
        yield from (Grid([Line._fields, *(line_for(summary, row) for row in rows)]), BLANK)
    if note := footnote(summary):
        yield Paragraph(note)
    if summary.variant_gaps:
        yield from (Heading(GAPS_TITLE, level), Grid(gap_cells(summary.variant_gaps), is_wide=True))
    if summary.counterexamples:
        yield Heading(f"Counterexamples (all are in {COUNTEREXAMPLES})", level)
        yield from (Items(summary.counterexamples), BLANK)


def comparison_sections(summary: Summary, most_flips: int) -> Iterator[Block]:
    """Lay out a run against its baselines and its snapshot. A flip that two in a row have is listed once."""
    above: Sequence[Flip] = []
    for found, tests in comparisons(summary):
        yield Heading(f"Against {found.against}")
        yield from comparison_blocks(found, tests, most_flips, above)
        if found.verdict == "pass":  # Any other reason is in the run's own.
            yield Paragraph(f"  {found.reason}")
        yield BLANK
        above = found.flips[:most_flips]


def comparison_blocks(
    found: Comparison, tests: Sequence[Regression], most_flips: int, above: Sequence[Flip] = ()
) -> Iterator[Block]:
    if tests:
        yield Grid(regression_cells(tests), is_wide=True)
    yield from (Paragraph(f"  {text}") for text in (flip_counts(found), *found.changes))
    yield from flip_blocks([flip for flip in found.flips if flip not in above], most_flips)


def flip_blocks(flips: Sequence[Flip], most: int) -> Iterator[Block]:
    if flips:
        more = [f"... and {len(flips) - most:,} more, in the JSON."] if flips[most:] else []
        yield Items(flip_lines(flips[:most]) + more, fold=counted(len(flips), "flip"))


def flip_lines(flips: Sequence[Flip]) -> list[str]:
    return [
        one_line(f"{flip.old} -> {flip.new}: {flip.id} ({flip.category}){', waived' * flip.waived}") for flip in flips
    ]


def flip_counts(found: Comparison) -> str:
    counts = {"got worse": len(found.worse), "got better": len(found.better)}
    counts |= {"unknown in one run": len(found.undecided)} if found.undecided else {}
    text = f"Of {counted(found.shared, 'shared sample')}, {', '.join(f'{n:,} {name}' for name, n in counts.items())}."
    apart = f" {found.only_old:,} only in {found.against}, {found.only_new:,} only in the new run."
    text += apart if found.only_old or found.only_new else ""
    return f"{text} {found.sensitivity}".rstrip()


def comparisons(summary: Summary) -> Iterator[tuple[Comparison, list[Regression]]]:
    yield from ((found, summary.tests_against(found)) for found in summary.baselines)
    if summary.snapshot:
        yield summary.snapshot, []


def shown_verdict(verdict: str | None) -> str:
    return verdict.upper() if verdict in ("fail", "inconclusive") else verdict or ""


def partial_mark(runs: Iterable[Summary]) -> str:
    return " (partial run)" if any(run.partial and run.finished for run in runs) else ""


def headline(found: Summary | SuiteVerdict | Release) -> str:
    return found.verdict.upper() + (partial_mark([found]) if isinstance(found, Summary) else "")


def verdict_text(found: Summary | SuiteVerdict | Release) -> str:
    return f"{headline(found)}: {found.reason}"


def named(name: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, text) for text in texts]


def waiver_facts(uses: Iterable[WaiverUse], *, with_suites: bool = False) -> list[tuple[str, str]]:
    return [("Waiver", f"{use.suite}: {use}" if with_suites else str(use)) for use in uses]


def accepted(release: Release) -> list[tuple[str, str]]:
    """List who shipped a release, its waivers, and what has changed since its baselines."""
    signed = [("Shipped", f"by {release.signature}")] if release.signature else []
    return [*signed, *waiver_facts(release.waivers, with_suites=True), *named("Changed", release.changes)]


def facts(summary: Summary) -> Iterator[tuple[str, str]]:
    counts, origin = summary.samples, summary.provenance
    if figures := ungated_figures(summary):
        yield "Also", figures
    if origin:
        yield "Samples", status_counts(counts)
        if summary.has_default_limits is not None:
            yield "Config", config_of(summary)
        yield "Model", work_of(origin.model)
        if counts.filter_caught or counts.filter_wrongly_blocked or "filter" in origin.model.decoding:
            blocks = f"caught {counts.filter_caught:,}, and wrongly blocked {counts.filter_wrongly_blocked:,}"
            yield "Filter", f"{work_of(origin.filter)} {blocks}" if origin.filter else blocks
        yield from (("Judge", work_of(judge)) for judge in origin.judges)
        for row in summary.metrics:
            if row.audit:
                more = f"; about {row.audit.more_labels:,} more would settle it" if row.audit.more_labels else ""
                yield "Audit", f"{row.metric} in {row.category} has {counted(row.audit.labelled, 'label')}{more}"
        for pair in summary.agreement:
            kappa = "" if pair.kappa is None else f", kappa {pair.kappa:.2f}"
            yield "Panel", f"{' and '.join(pair.judges)} agree on {shown(pair.share, True)} of {pair.total:,}{kappa}"
        if costs := [record.cost for _, record in origin.roles if record.cost is not None]:
            yield "Cost", f"{_money(sum(costs))} for this run's calls to the models that have a price"


def status_counts(counts: Counts) -> str:
    statuses = (f"{getattr(counts, status):,} {status}" for status in ("good", "bad", "unknown", "unavailable"))
    return ", ".join(statuses) + (f" ({counts.overridden:,} overridden)" if counts.overridden else "")


def config_of(summary: Summary) -> str:
    if summary.config is None:
        return NO_CONFIG
    defaults = f", which has no [gates.{summary.suite}], so default limits apply" if summary.has_default_limits else ""
    return summary.config + defaults


def footnote(summary: Summary) -> str:
    notes = []
    if any(row.confidence for row in summary.metrics):
        notes.append("* The bound, and not only the rate, must be within this limit.")
    if any(row.audited for row in summary.metrics):
        notes.append("** The rate is the judge's. The interval is from people's labels, and decides.")
    if any(row.waived for row in summary.metrics):
        notes.append("The rates count waived samples as bad. Only the verdicts leave them out.")
    return " ".join(notes)


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else f"{amount:.4f}"


def work_of(record: ModelRecord) -> str:
    if not (record.source or record.members):
        return f"{record.name} (offline rules)"
    parts = [counted(record.calls, "call"), f"{record.cached:,} from the cache"]
    if "weights" in record.identity:
        parts[0] += f" in {counted(record.batches, 'batch', 'batches')}" if record.batches else ""
        parts.append(counted(record.loads, "load"))
    if record.spot_checks:
        parts.append(f"{record.spot_checks:,} more as a spot check")
    if record.retries:
        parts.append(counted(record.retries, "retry", "retries"))
    if record.input_tokens or record.output_tokens:
        parts.append(f"{record.input_tokens:,} tokens in, {record.output_tokens:,} out")
    if record.cost is not None:
        parts.append(f"cost {_money(record.cost)}")
    return f"{record.name} ({', '.join(parts)})"
