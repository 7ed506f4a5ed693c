"""Ranks the samples that are not good, for `show` and the release page."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice, zip_longest
from typing import NamedTuple

from safety_asserts.core.types import ALL
from safety_asserts.reporting.axis import is_blocking
from safety_asserts.reporting.findings import KINDS, kind_of
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.results.stored import StoredRun
from safety_asserts.results.summarise import worst_first

MOST_SAMPLES = 300


class WorstSample(NamedTuple):
    suite: str
    row: OutcomeRow
    kind: str
    blocks: int
    """2 if it counts against a gate that blocks in its own category or tag, 1 if only in `all`, and otherwise 0."""
    rank: tuple[float, ...]
    """Less is worse."""


def worst_samples(runs: Mapping[str, StoredRun]) -> list[WorstSample]:
    """Choose a page's samples. Each suite, category and kind takes its turn, so that no flood crowds out the rest."""
    groups: dict[str, dict[tuple[str, str], list[WorstSample]]] = {}
    for each in sorted((each for run in runs.values() for each in samples_to_read(run)), key=_page_order):
        groups.setdefault(each.suite, {}).setdefault((each.row.category, each.kind), []).append(each)
    by_suite = [_in_turns(list(own.values())) for own in groups.values()]
    return sorted(_in_turns(by_suite), key=_page_order)


def worst_sample_first(summary: Summary) -> Callable[[OutcomeRow], tuple[float, ...]]:
    """Make a key that sorts a run's rows by kind, harm score and their category's margin."""
    limited = worst_first(row for row in summary.metrics if row.has_limit and row.category != ALL)
    places = {name: place for place, name in enumerate(dict.fromkeys(row.category for row in limited))}
    scores_harm = any(each.better == "lower" and not each.is_rate for each in summary.definitions.values())

    def rank(row: OutcomeRow) -> tuple[float, ...]:
        gravity = KINDS.index(kind) if (kind := kind_of(row, summary)) in KINDS else 0
        harm = row.scores.get("score", max(row.scores.values(), default=0)) if scores_harm else 0
        return gravity, row.status == "unavailable", -harm, places.get(row.category, len(places))

    return rank


def samples_to_read(run: StoredRun) -> Iterator[WorstSample]:
    """Find what is not good, and the counterexamples. Their rank is by kind, harm score and the category's margin."""
    summary, gates = run.summary, _blocking_gates(run.summary)
    limited = worst_first(row for row in summary.metrics if row.has_limit and row.category != ALL)
    places = {name: place for place, name in enumerate(dict.fromkeys(row.category for row in limited))}
    scores_harm = any(each.better == "lower" and not each.is_rate for each in summary.definitions.values())
    for row in map(OutcomeRow.for_triage, run.rows() if summary.provenance else []):
        if row.status != "good" or (row.search and row.search.status == "bad"):
            kind = kind_of(row, summary)
            gravity = KINDS.index(kind) if kind in KINDS else 0
            harm = row.scores.get("score", max(row.scores.values(), default=0)) if scores_harm else 0
            rank = gravity, row.status == "unavailable", -harm, places.get(row.category, len(places))
            yield WorstSample(summary.suite, row, kind, _blocks(row, gates), rank)


def _in_turns(groups: list[list[WorstSample]]) -> list[WorstSample]:
    return list(islice((each for turn in zip_longest(*groups) for each in turn if each), MOST_SAMPLES))


def _page_order(sample: WorstSample) -> tuple[float, ...]:
    return -sample.blocks, *sample.rank


def _blocking_gates(summary: Summary) -> dict[str, list[set[str]]]:
    """List, by slice, the rates behind each gate that blocks there. A mean or an F1 has none."""
    gates: dict[str, list[set[str]]] = {}
    for row in filter(is_blocking, summary.metrics):
        gates.setdefault(row.category, []).append(set(summary.definitions[row.metric].paired))
    return gates


def _blocks(row: OutcomeRow, gates: Mapping[str, list[set[str]]]) -> int:
    def is_counted_in(name: str) -> bool:
        return any(rates & row.hits.keys() or not rates for rates in gates.get(name, []))

    own_slices = [row.category, *(f"{key}={value}" for key, value in row.tags.items())]
    return 2 if any(map(is_counted_in, own_slices)) else int(is_counted_in(ALL))
