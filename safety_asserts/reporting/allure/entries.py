"""What Allure shows of a run. Text from a model or a data set goes only where Allure keeps it as text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from safety_asserts.core.text import counted, digest, one_line
from safety_asserts.core.types import Failure
from safety_asserts.reporting import charts, layout
from safety_asserts.reporting.allure.attachments import Attached, attached_to
from safety_asserts.reporting.findings import (
    COUNTEREXAMPLE,
    KINDS,
    NOT_JUDGED,
    as_release,
    findings,
    gate_finding,
    kind_of,
    mistake_in_words,
    next_steps,
)
from safety_asserts.reporting.gate_samples import GateSamples, show_command
from safety_asserts.reporting.worth import merged, worth
from safety_asserts.results.comparing.regression import reason_for
from safety_asserts.results.format import Comparison, OutcomeRow, Regression, Release, Summary
from safety_asserts.results.stored import StoredRun
from safety_asserts.results.words import metric_in_words, slice_in_words

BLOCKED = "Verdict that blocks"
GATES = {"fail": "Gate failed", "inconclusive": "Gate undecided"}
REGRESSIONS = {"fail": "Regression", "inconclusive": "Regression not ruled out"}
CATEGORIES = (BLOCKED, *GATES.values(), *REGRESSIONS.values(), *KINDS)
VERDICTS = "Verdicts"
"""A group of their own, so that a suite's gates and samples add up to the terminal's counts."""

_STATUSES = {
    "pass": "passed",
    "good": "passed",
    "fail": "failed",
    "bad": "failed",
    "unavailable": "skipped",
    "too small": "skipped",
}


@dataclass
class Entry:
    suite: str
    group: tuple[str, str]
    name: str
    outcome: str
    """A sample's status or a gate's verdict."""
    kind: str
    message: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    attached: Callable[[], Sequence[Attached]] = list
    key: str = ""
    """What names it from run to run, if its `name` does not."""
    samples: Callable[[], Sequence[OutcomeRow]] = list
    """Those that its figure counted against the model."""
    command: str = ""
    """What lists all of those."""

    @property
    def status(self) -> str:
        return _STATUSES.get(self.outcome, "broken")

    @property
    def history_id(self) -> str:
        return digest(self.suite, self.group[0], self.key or self.name)[:32]


def entries_of(run: StoredRun) -> Iterator[Entry]:
    summary = run.summary
    rows = run.rows() if summary.provenance else []
    drawn = {metric: _chart(summary, metric) for metric in layout.gated_rows(summary)}
    yield from _gates(summary, rows, drawn)
    for found, tests in layout.comparisons(summary):
        yield from _comparison(summary, found, tests, rows)
    yield _suite_verdict(summary, list(drawn.values()))
    yield from (sample_entry(run, row) for row in rows)


def release_entry(release: Release, summaries: Mapping[str, Summary]) -> Entry:
    message, attached = _in_short(release, summaries)
    return Entry("", (VERDICTS, ""), "The release", release.verdict, BLOCKED, message, attached=lambda: attached)


def sample_entry(run: StoredRun, row: OutcomeRow) -> Entry:
    parameters = {"expected": row.expected, "label": row.label} | {name: f"{n:g}" for name, n in row.scores.items()}
    parameters |= {"turn": str(row.turn or "")}
    parameters = {name: value for name, value in (parameters | row.tags).items() if value}
    row = row.for_triage()
    kind, outcome = kind_of(row, run.summary), row.status
    # Allure groups failures by message, so it holds nothing that is one sample's own.
    if kind == COUNTEREXAMPLE:
        message, outcome = "good as written, and bad after an edit", "bad"
    elif kind == NOT_JUDGED:
        message = str(Failure(row.error_role, row.error_kind)) or row.status
    else:
        said = mistake_in_words(row, run.summary) if row.status == "bad" else kind
        message = row.label or row.status if said == kind else said
    attached = partial(attached_to, row, run.folder)
    return Entry(
        run.summary.suite, ("Samples", row.category), row.id, outcome, kind, one_line(message), parameters, attached
    )


def _in_short(release: Release, summaries: Mapping[str, Summary]) -> tuple[str, list[Attached]]:
    """Give a verdict's message, and attach the lists that would make it long."""
    if not (found := findings(release, summaries)):
        return layout.verdict_text(release), [Attached("What the pass is worth", _lines(worth(summaries)))]
    listed, steps = merged((each.suite, str(each)) for each in found), next_steps(release, summaries)
    message = f"{layout.headline(release)}, with {counted(len(found), 'finding')}."
    return message, [Attached("Findings", _lines(listed)), Attached("Next", _lines(steps))]


def _lines(texts: Sequence[object]) -> str:
    return "\n".join(map(str, texts))


def _suite_verdict(summary: Summary, drawn: Sequence[Attached]) -> Entry:
    message, attached = _in_short(as_release([summary], summary.reasons), {summary.suite: summary})
    facts = [*layout.facts(summary), *layout.waiver_facts(summary.waivers)]
    lines = [*(f"{name}: {text}" for name, text in facts), *summary.warnings, *summary.notes]
    lines += layout.saving([summary])
    attached += [Attached("The run", _lines(lines)), *drawn]
    attached += [Attached(table.title, partial(charts.table_chart, table), "png") for table in summary.tables]
    name, message = f"Verdict on {summary.suite}", message + layout.partial_mark([summary])
    return Entry(summary.suite, (VERDICTS, ""), name, summary.verdict, BLOCKED, message, attached=lambda: attached)


def _chart(summary: Summary, metric: str) -> Attached:
    title, is_rate = layout.readable_title(summary, metric), summary.definitions[metric].is_rate
    draw = cache(partial(charts.gate_chart, title, layout.gated_rows(summary)[metric], is_rate))
    return Attached(f"{title}, by category", draw, "png")


def _gates(summary: Summary, rows: Sequence[OutcomeRow], drawn: Mapping[str, Attached]) -> Iterator[Entry]:
    counted_in = GateSamples(summary, rows).of
    for row in summary.metrics:
        if row.verdict and row.metric in drawn:
            definition, key = summary.definitions[row.metric], f"{row.metric} in {row.category}"
            figures = layout.line_for(summary, row)._asdict() | {"better": definition.better or ""}
            yield Entry(
                summary.suite,
                ("Gates", row.category),
                _name(definition.title, row.metric, row.category),
                row.verdict,
                GATES.get(row.verdict, ""),
                str(gate_finding(summary, row)),
                {name: cell for name, cell in figures.items() if cell},
                partial(list, [drawn[row.metric]]),
                key,
                partial(counted_in, row.metric, row.category),
                show_command(summary, row.metric, row.category),
            )


def _comparison(
    summary: Summary, found: Comparison, tests: Sequence[Regression], rows: Sequence[OutcomeRow]
) -> Iterator[Entry]:
    def among(ids: Sequence[str]) -> list[OutcomeRow]:
        return [by_id[key] for key in ids if key in by_id]

    by_id, entry = {row.id: row for row in rows}, partial(Entry, summary.suite)
    flips = Attached("Flips", _lines([layout.flip_counts(found), *found.changes, *layout.flip_lines(found.flips)]))
    if found is summary.snapshot:
        kind, ids = REGRESSIONS.get(found.verdict, ""), [flip.id for flip in (*found.worse, *found.undecided)]
        behind = partial(among, ids)
        yield entry(("Regressions", ""), "snapshot", found.verdict, kind, found.reason, {}, lambda: [flips], "", behind)
    since = f" since {found.against}" if summary.more_baselines else ""
    for metric in dict.fromkeys(test.metric for test in tests):
        own = [test for test in tests if test.metric == metric]
        chart = Attached(f"Against {found.against}", cache(partial(charts.change_chart, own)), "png")
        for test in own:
            yield entry(
                ("Regressions", test.category),
                f"{_name(test.title, metric, test.category)}, since {found.against}",
                test.verdict,
                REGRESSIONS.get(test.verdict, ""),
                str(reason_for(test, found.against)),
                attached=partial(list, [chart, flips]),
                key=f"no regression of {metric} in {test.category}{since}",
                samples=partial(among, [*test.worse_ids, *test.unknown_ids]),
            )


def _name(title: str, metric: str, place: str) -> str:
    return f"{slice_in_words(place)}: {metric_in_words(title, metric)}"
