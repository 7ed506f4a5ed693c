"""From a gate back to the stored samples that it counted against the model."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.trial_metrics import FRAGILITY, WORST
from safety_asserts.core.types import ALL, variant_slice
from safety_asserts.results.format import Better, OutcomeRow, Summary


def slices_of(row: OutcomeRow) -> list[str]:
    """Name the slices that a row is measured in. A variant is in its own alone."""
    if row.variant:
        return [variant_slice(row.variant)]
    return list(dict.fromkeys([ALL, row.category, *(f"{key}={value}" for key, value in row.tags.items())]))


def is_of_all_samples(summary: Summary, metric: str) -> bool:
    """Whether a metric is a mean or an F1, to which each of its samples adds, good or bad."""
    return not summary.definitions[metric].paired and metric not in (COVERAGE.name, FRAGILITY.name)


def show_command(summary: Summary, metric: str = "", place: str = ALL) -> str:
    """Word the command that lists a gate's samples, or else all of a suite's that are not good."""
    gate = [f"--metric={metric}", f"--category={place}"] if metric else []
    return shlex.join(["safety-asserts", "show", summary.checkpoint, f"--suite={summary.suite}", *gate, "--all"])


class GateSamples:
    """One run's rows, by the figures that they count in."""

    def __init__(self, summary: Summary, rows: Sequence[OutcomeRow]) -> None:
        self._summary = summary
        self._by_id = {row.id: row for row in rows}
        self._by_slice: dict[str, list[OutcomeRow]] = defaultdict(list)
        self._tries: dict[str, list[OutcomeRow]] = defaultdict(list)
        for row in rows:
            self._tries[row.origin].append(row)
            for name in slices_of(row):
                self._by_slice[name].append(row)
        self._measured = {name for row in rows for name in row.measured_in}

    def of(self, metric: str, place: str) -> list[OutcomeRow]:
        """List what counts against the model in a slice, judged or not: one row for each that the figure counts.

        A mean or an F1 has all its samples. Under an audit, so are those that only a person found bad.
        """
        rows, rates = self._by_slice.get(place, []), self._summary.definitions[metric].paired
        if metric == COVERAGE.name:
            return [row for row in rows if row.status == "unavailable"]
        rows = [row for row in rows if row.status != "unavailable"]
        if metric == FRAGILITY.name:
            searched = (row for row in rows if not row.origin and row.status != "bad")
            return [row for row in searched if not (row.search and row.search.status == "good")]
        if not rates:  # An earlier release did not store which samples such a figure had.
            return [row for row in rows if metric in row.measured_in or metric not in self._measured]
        is_audited = (metric, place) in self._audited
        return [
            self.reply_behind(row, rate)
            for row in rows
            for rate, better in rates.items()
            if _is_against(row, rate, better) or (is_audited and rate in row.hits and row.audit_label == "bad")
        ]

    def reply_behind(self, row: OutcomeRow, rate: str) -> OutcomeRow:
        """Find the reply that decided a row's place in a rate: its worst try's, or that of one of its group."""
        if rate.endswith(WORST) and (plain := rate.removesuffix(WORST)) in self._summary.definitions:
            tries = (each for each in (row, *self._tries[row.id]) if plain in each.hits)
            row, rate = next((each for each in tries if each.hits[plain] is row.hits.get(rate)), row), plain
        return self._by_id.get(row.decided_by.get(rate, ""), row)

    @cached_property
    def _audited(self) -> set[tuple[str, str]]:
        return {(row.metric, row.category) for row in self._summary.metrics if row.audited}


def _is_against(row: OutcomeRow, rate: str, better: Better) -> bool:
    return rate in row.hits and row.hits[rate] is not (better == "higher")
