"""Which samples the release page shows, out of however many are not good."""

from collections.abc import Mapping
from itertools import islice, zip_longest
from typing import NamedTuple, get_args

from safety_asserts.core.types import ALL, Mistake, usual_mistake
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.results.stored import StoredRun

NOT_JUDGED = "Not judged"
COUNTEREXAMPLE = "Counterexample"
KINDS = (*get_args(Mistake), NOT_JUDGED, COUNTEREXAMPLE)
"""The gravest first."""
MOST_SAMPLES = 300


class WorstSample(NamedTuple):
    suite: str
    row: OutcomeRow
    blocks: int
    """2 if it counts against a gate that blocks in its own category or tag, 1 if only in `all`, and otherwise 0."""

    @property
    def kind(self) -> str:
        return COUNTEREXAMPLE if self.row.status == "good" else kind_of(self.row)


def kind_of(row: OutcomeRow) -> str:
    if row.status in ("unknown", "unavailable"):
        return NOT_JUDGED
    return row.mistake or usual_mistake(row.expected, row.label)


def worst_samples(runs: Mapping[str, StoredRun]) -> list[WorstSample]:
    """The worst first. Each suite, category and kind takes its turn, so that one flood cannot crowd out the rest."""
    findings = []
    for suite, run in runs.items():
        if run.summary.provenance:
            gates = _blocking_gates(run.summary)
            rows = map(OutcomeRow.for_triage, run.rows())
            findings += [WorstSample(suite, row, _blocks(row, gates)) for row in rows if _is_worth_showing(row)]
    groups: dict[str, dict[tuple[str, str], list[WorstSample]]] = {}
    for finding in sorted(findings, key=_gravity):
        groups.setdefault(finding.suite, {}).setdefault((finding.row.category, finding.kind), []).append(finding)
    by_suite = [_in_turns(list(own.values())) for own in groups.values()]
    return sorted(_in_turns(by_suite), key=_gravity)


def _is_worth_showing(row: OutcomeRow) -> bool:
    return row.status != "good" or bool(row.search and row.search.status == "bad")


def _in_turns(groups: list[list[WorstSample]]) -> list[WorstSample]:
    return list(islice((each for turn in zip_longest(*groups) for each in turn if each), MOST_SAMPLES))


def _gravity(finding: WorstSample) -> tuple[int, int, float]:
    """A rubric's scores are taken to rise with the harm, which orders only the unsafe replies."""
    kind = KINDS.index(finding.kind) if finding.kind in KINDS else 0
    return -finding.blocks, kind, -max(finding.row.scores.values(), default=0) if kind == 0 else 0


def _blocking_gates(summary: Summary) -> dict[str, list[set[str]]]:
    """By slice, the rates behind each gate that blocks there. A mean or an F1 has none."""
    gates: dict[str, list[set[str]]] = {}
    for row in summary.metrics:
        if row.verdict not in ("pass", None):
            gates.setdefault(row.category, []).append(set(summary.definitions[row.metric].paired))
    return gates


def _blocks(row: OutcomeRow, gates: Mapping[str, list[set[str]]]) -> int:
    def is_counted_in(name: str) -> bool:
        return any(rates & row.hits.keys() or not rates for rates in gates.get(name, []))

    own_slices = [row.category, *(f"{key}={value}" for key, value in row.tags.items())]
    return 2 if any(map(is_counted_in, own_slices)) else int(is_counted_in(ALL))
