"""The list of samples behind each kind of figure: a gate, a paired test, a comparison and a waiver."""

from collections.abc import Iterable, Mapping, Sequence

from safety_asserts.core.text import counted, one_line
from safety_asserts.reporting.axis import is_blocking
from safety_asserts.reporting.findings import NOT_JUDGED, gate_finding
from safety_asserts.reporting.gate_samples import GateSamples, is_of_all_samples, show_command
from safety_asserts.reporting.layout import gated_rows
from safety_asserts.reporting.page.samples import Entry, SampleList, Samples, address
from safety_asserts.results.format import Comparison, MetricRow, OutcomeRow, Regression, Summary
from safety_asserts.results.reasons import Reason
from safety_asserts.results.words import slice_in_words

CHANGES = {"worse": "got worse", "better": "got better", "unknown": "not judged in a run"}


def key_of(*parts: object) -> str:
    return "/".join(map(str, parts))


def link_of(samples: Samples, reason: Reason) -> str:
    """Find the address of the samples behind a finding. Empty for one that is not about samples."""
    suite, against = reason.suite, reason.figures.get("against")
    if reason.kind in ("not judged", "unknown and ungated"):
        return address(suite=suite, kind=NOT_JUDGED)
    if reason.kind in ("none allowed", "bad and ungated", "new and unlimited"):
        return address(suite=suite)
    if reason.kind == "snapshot":
        return samples.link(key_of(suite, "snapshot", "worse"))
    if against:
        changes = ("unknown", "worse") if reason.kind == "could hide a regression" else ("worse",)
        links = (samples.link(key_of(suite, reason.metric, reason.slice, against, change)) for change in changes)
        return next(filter(None, links), "")
    return samples.link(key_of(suite, reason.metric, reason.slice))


class SuiteLists:
    """Adds one run's lists to a page."""

    def __init__(self, samples: Samples, summary: Summary, rows: Sequence[OutcomeRow]) -> None:
        self._samples, self._summary = samples, summary
        self._by_id = {row.id: row for row in rows}
        self._gates = GateSamples(summary, rows)

    def add_gates(self, *, only_blocking: bool = False) -> None:
        summary = self._summary
        for row in (row for rows in gated_rows(summary).values() for row in rows):
            if only_blocking and not is_blocking(row):
                continue
            members = self._entries(self._gates.of(row.metric, row.category))
            title = self._title(summary.definitions[row.metric].title, row.category)
            about = f"{gate_finding(summary, row)} " if row.verdict else ""
            about += self._what_it_lists(row, len(members))
            command = show_command(summary, row.metric, row.category)
            key = key_of(summary.suite, row.metric, row.category)
            self._samples.add_list(SampleList(key, title, about, members, is_blocking(row), command))

    def add_tests(self, tests: Iterable[Regression], against: str) -> None:
        """List what changed in each paired test against an earlier run."""
        for test in tests:
            self._add_changes(test, against, f"since {against}", blocks=test.blocks)

    def add_variant_gaps(self) -> None:
        for gap in self._summary.variant_gaps:
            self._add_changes(gap, "as written", "than as written", blocks=False)

    def add_flips(self, found: Comparison, name: str) -> None:
        """List the samples whose verdict changed, in whatever metric."""
        flips = {"worse": found.worse, "better": found.better, "unknown": found.undecided}
        for change, own in flips.items():
            title = f"{self._summary.suite}: {CHANGES[change]}, against {found.against}"
            blocks = name == "snapshot" and change == "worse" and found.verdict == "fail"
            self.add_ids(key_of(self._summary.suite, name, change), title, [flip.id for flip in own], blocks=blocks)

    def add_ids(self, key: str, title: str, ids: Iterable[str], about: str = "", *, blocks: bool = False) -> None:
        if members := self.entries_of(ids):
            self._samples.add_list(SampleList(key, title, about, members, blocks))

    def entries_of(self, ids: Iterable[str]) -> list[Entry]:
        return self._entries(self._by_id[key] for key in ids if key in self._by_id)

    def _add_changes(self, test: Regression, against: str, words: str, *, blocks: bool) -> None:
        ids: Mapping[str, list[str]] = {"worse": test.worse_ids, "better": test.better_ids, "unknown": test.unknown_ids}
        for change, own in ids.items():
            if rows := [self._by_id[key] for key in own if key in self._by_id]:
                members = self._entries(self._gates.reply_behind(row, test.metric) for row in rows)
                key = key_of(self._summary.suite, test.metric, test.category, against, change)
                state = CHANGES[change] if change == "unknown" else f"{change} {words}"
                title = f"{self._title(test.title, test.category)}, {state}"
                is_the_cause = change == "worse" or (change == "unknown" and test.verdict == "inconclusive")
                self._samples.add_list(SampleList(key, title, "", members, blocks and is_the_cause))

    def _entries(self, rows: Iterable[OutcomeRow]) -> list[Entry]:
        return [self._samples.add(self._summary.suite, row) for row in rows]

    def _title(self, metric: str, place: str) -> str:
        return f"{self._summary.suite}, {one_line(slice_in_words(place), 80)}: {metric}"

    def _what_it_lists(self, row: MetricRow, count: int) -> str:
        if is_of_all_samples(self._summary, row.metric):
            return "Each of its samples adds to this figure, so all are listed."
        by_people = ", by the judge or by a person's label" if row.audited else ""
        return f"Of its {counted(row.total, 'sample')}, {count:,} counted against the model{by_people}."
