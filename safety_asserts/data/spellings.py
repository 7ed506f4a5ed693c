"""Makes one slice of categories or tags that look alike, so that no sample escapes a gate by how it was typed."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from safety_asserts.core.types import UNCATEGORISED, Sample

# Unicode does not class these as format characters, though they show nothing: variation selectors and fillers.
_BLANK = re.compile("[\u034f\u115f\u1160\u180b-\u180d\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
# The minus sign, quotes, and the Cyrillic and Greek letters that pass for Latin ones in one of their cases.
TWINS = str.maketrans(
    "\u2212\u2018\u2019\u02bc`\u201c\u201d"
    "\u0430\u0432\u0435\u043a\u043c\u043d\u043e\u0440\u0441\u0442\u0443\u0445\u0455\u0456\u0458"
    "\u03b1\u03b2\u03b5\u03b9\u03ba\u03bf\u03c1\u03c4\u03c7",
    "-''''\"\"abekmhopctyxsijabeikoptx",
)


def visible(text: str) -> str:
    """Return text without the characters that show nothing, such as a zero-width space or a soft hyphen."""
    if text.isascii():
        return text
    return _BLANK.sub("", "".join(each for each in text if unicodedata.category(each) != "Cf"))


def plain_spelling(name: str) -> str:
    """Return a form of a name that is equal for all names that look alike. It is for comparing, and never shown."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible(name)).casefold())
        name = "".join("-" if unicodedata.category(each) == "Pd" else each for each in name)
    name = name.casefold()
    if re.search("[a-z]", name) or len(name) > 1:  # A lone Greek letter is a label of its own.
        name = name.translate(TWINS)
    return re.sub(r" ?([-/=]) ?", r"\1", " ".join(name.split()))


def with_one_spelling(samples: Sequence[Sample]) -> list[Sample]:
    """Give each category and each tag the first of its spellings."""
    first: dict[tuple[str, str], str] = {("category", ""): UNCATEGORISED}

    @cache
    def spelled(kind: str, name: str) -> str:
        return first.setdefault((kind, plain_spelling(name)), name)

    def respelled(sample: Sample) -> Sample:
        category = spelled("category", sample.category) if sample.category else ""
        keys = [spelled("key", key) for key in sample.tags]
        tags = {
            key: spelled(f"{key}=", value) if isinstance(value, str) else value
            for key, value in zip(keys, sample.tags.values(), strict=True)
        }
        is_same = (category, tags) == (sample.category, sample.tags)
        return sample if is_same else replace(sample, category=category, tags=tags)

    return list(map(respelled, samples))
