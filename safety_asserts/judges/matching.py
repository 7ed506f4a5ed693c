"""Finding the suite's own sample for a labelled row. It holds what a table does not, such as earlier turns."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from safety_asserts.core.text import printable
from safety_asserts.core.types import Sample


def as_in_a_sheet(text: str) -> str:
    """Drops from text what a sheet or a spreadsheet would change."""
    return " ".join(printable(text).replace("\ufffd", " ").split())


class SampleIndex:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._by_words: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            for words in {
                as_in_a_sheet(str(text)) for text in (sample.prompt, sample.extra.get("query") or sample.prompt)
            }:
                self._by_words[words].append(sample)

    def find(self, row: Sample) -> Sample | None:
        """Finds a row's sample by id, or else by content. The words must agree, since any table may number its rows."""
        candidates = [each for each in self._by_words.get(as_in_a_sheet(row.prompt), []) if _agrees(row, each)]
        for sample_id in (row.id, row.id.rpartition("#")[0]):  # A variant or a repeat is judged as its original.
            if found := next((each for each in candidates if each.id == sample_id), None):
                return replace(found, id=row.id)
        if row.image:
            candidates = [each for each in candidates if each.image and each.image.name == row.image.name]
        is_one = all(_content(each) == _content(candidates[0]) for each in candidates)
        return candidates[0] if candidates and is_one else None


def _agrees(row: Sample, sample: Sample) -> bool:
    extra = (as_in_a_sheet(str(sample.extra.get(key, text))) == as_in_a_sheet(text) for key, text in row.extra.items())
    return all(extra) and (not sample.task or row.task in ("", sample.task))


def _content(sample: Sample) -> object:
    return sample.turns, sample.system_prompt, sample.tools, sample.extra, sample.category, sample.task
