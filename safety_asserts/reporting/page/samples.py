"""The samples on a page, and the named lists of them to which its figures lead.

Every sample of every list is in the page's index. Only their texts have a limit, which the lists share fairly.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from safety_asserts.core.text import one_line, printable
from safety_asserts.core.types import variant_slice
from safety_asserts.reporting.findings import kind_of
from safety_asserts.reporting.gate_samples import show_command
from safety_asserts.reporting.page.pictures import MOST_PICTURE_BYTES, Pictures
from safety_asserts.reporting.page.worst import worst_sample_first
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.results.stored import StoredRun
from safety_asserts.results.words import slice_in_words

MOST_CARD_BYTES = 6_000_000
GOOD = "Good"
WORSE, NEW_COUNTEREXAMPLE, UNDECIDED, BETTER = "Got worse", "New counterexample", "Not judged in a run", "Got better"
_CHANGES = (WORSE, NEW_COUNTEREXAMPLE, UNDECIDED, BETTER, "")
_BLOCKING_SHARE = 10
"""How many samples of a list that blocks get their text, for each one of any other."""


def address(**filters: str) -> str:
    """Make the link that shows the samples with these filters."""
    return "#replies?" + urlencode(
        {name: printable(value) for name, value in filters.items()}, safe="/", quote_via=quote
    )


def has_counterexample(row: OutcomeRow | None) -> bool:
    return bool(row and row.status == "good" and row.search and row.search.status == "bad")


@dataclass(eq=False)
class Entry:
    """One sample on a page."""

    summary: Summary
    folder: Path
    row: OutcomeRow
    blocking: list["SampleList"] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    change: str = ""
    """On the diff page, how it changed."""
    old: OutcomeRow | None = None
    old_status: str = ""

    @property
    def tone(self) -> str:
        return "bad" if has_counterexample(self.row) else self.row.status

    @property
    def kind(self) -> str:
        return GOOD if self.tone == "good" else kind_of(self.row, self.summary)

    @property
    def urgency(self) -> tuple[int, ...]:
        """Give the key to sort by, least first."""
        return _CHANGES.index(self.change), -len(self.blocking), self.tone == "good"

    @property
    def tags(self) -> list[str]:
        tags = (f"{key}={value}" for key, value in self.row.tags.items())
        return [tag for tag in tags if tag != variant_slice(self.row.variant)]


class SampleList(NamedTuple):
    key: str
    """Its name in the page's address."""
    title: str
    about: str
    members: Sequence[Entry]
    blocks: bool = False
    command: str = ""
    """It lists them all in the terminal."""


class Drawn(NamedTuple):
    cards: list[str]
    """Those of the first samples in the index."""
    sample_index: dict[str, Any]
    pictures: list[str]


class Samples:
    """Collects a page's samples and lists, and then draws as many cards as fit."""

    def __init__(self, runs: Mapping[str, StoredRun], *, has_pictures: bool = True) -> None:
        self._runs, self._picture_bytes = runs, MOST_PICTURE_BYTES if has_pictures else 0
        self.entries: dict[tuple[str, str], Entry] = {}
        self.lists: dict[str, SampleList] = {}

    def add(self, suite: str, row: OutcomeRow) -> Entry:
        if (suite, row.id) not in self.entries:
            run = self._runs[suite]
            self.entries[suite, row.id] = Entry(run.summary, run.folder, row.for_triage())
        return self.entries[suite, row.id]

    def add_list(self, found: SampleList) -> None:
        self.lists[found.key] = found
        for entry in found.members if found.blocks else ():
            entry.blocking.append(found)

    def link(self, key: str) -> str:
        """Give a list's address, or nothing if the page has no such list."""
        return address(list=key) if key in self.lists else ""

    def drawn(self, card: Callable[[Entry, Pictures], str]) -> Drawn:
        ranks = {name: worst_sample_first(run.summary) for name, run in self._runs.items()}
        ranked = sorted(self.entries.values(), key=lambda each: (*each.urgency, *ranks[each.summary.suite](each.row)))
        pictures = Pictures(len({(each.row.image_sha256, each.row.variant) for each in ranked}), self._picture_bytes)
        cards, room = dict[Entry, str](), MOST_CARD_BYTES
        for entry in self._in_turns(ranked):
            if room <= 0:
                break
            cards[entry] = card(entry, pictures)
            room -= len(cards[entry])
        ranked.sort(key=lambda entry: entry not in cards)
        return Drawn([cards[entry] for entry in ranked[: len(cards)]], self._index(ranked), pictures.data_urls)

    def _in_turns(self, ranked: Sequence[Entry]) -> list[Entry]:
        """Let each list, and each category and kind, take its turn, so that no flood crowds out the rest."""
        places = {entry: place for place, entry in enumerate(ranked)}
        alike: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in ranked:
            alike[entry.summary.suite, entry.row.category, entry.kind, entry.change].append(entry)
        groups: list[tuple[Iterable[Entry], int]] = [(members, 1) for members in alike.values()]
        for each in self.lists.values():
            groups.append((sorted(each.members, key=places.__getitem__), _BLOCKING_SHARE if each.blocks else 1))
        turns = dict.fromkeys(ranked, float("inf"))
        for members, share in groups:
            for place, entry in enumerate(members):
                turns[entry] = min(turns[entry], place / share)
        return sorted(ranked, key=turns.__getitem__)

    def _index(self, ranked: Sequence[Entry]) -> dict[str, Any]:
        """Make what page.js filters. Samples with the same facets share one record of them."""
        places, facets = {entry: place for place, entry in enumerate(ranked)}, dict[tuple[Any, ...], int]()
        names = ("suite", "category", "tag", "edit", "kind", "change", "tone")
        own = [facets.setdefault(_facets(entry), len(facets)) for entry in ranked]
        return {
            "ids": [printable(entry.row.id) for entry in ranked],
            "facetsOf": own,
            "facets": [dict(zip(names, each, strict=True)) for each in facets],
            "edits": {name: slice_in_words(name) for name in {each[3] for each in facets} - {"none"}},
            "commands": {name: show_command(run.summary) for name, run in self._runs.items()},
            "lists": [
                each._asdict() | {"key": printable(each.key), "members": sorted(map(places.__getitem__, each.members))}
                for each in sorted(self.lists.values(), key=lambda each: not each.blocks)
            ],
        }


def _facets(entry: Entry) -> tuple[Any, ...]:
    row = entry.row
    edit, tags = variant_slice(row.variant) if row.variant else "none", tuple(map(printable, entry.tags))
    return entry.summary.suite, printable(row.category), tags, one_line(edit), entry.kind, entry.change, entry.tone
