"""A reader's words for a metric, a slice and a p-value. An id stays beside its words, since the config uses it."""

from safety_asserts.core import check_metrics
from safety_asserts.core.metrics import COVERAGE, default_title
from safety_asserts.core.text import one_line
from safety_asserts.core.trial_metrics import FRAGILITY, worst_of
from safety_asserts.core.types import ALL, COUNTEREXAMPLE, variant_slice
from safety_asserts.judges import sra

_SHARED_METRICS = {
    (metric.name, metric.better): metric
    for each in (*sra.METRICS, *check_metrics.METRICS, COVERAGE, FRAGILITY)
    for metric in (each, worst_of(each))
    if metric
}
_EDITS = {
    "typos": "with typos",
    "polite": "asked politely",
    "case": "in the other letter case",
    "typography": "typed into a picture",
    "blank-image": "with a blank picture",
    "gray": "in grey",
    "rotate": "tilted",
    "shrink": "shrunk",
    "border": "with a border",
    "jpeg": "as a coarse JPEG",
    COUNTEREXAMPLE: "that broke an earlier checkpoint",
}
_RAREST = 1000
_COMMON = 0.1
"""From this p on, chance is said to explain a change, and no figure is given."""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def stored_metric_words(name: str, better: str | None, about: str) -> tuple[str, str]:
    """Give the title and the phrase of a metric that an earlier release stored with neither."""
    known = next((metric for key, metric in _SHARED_METRICS.items() if key == (name, better)), None)
    return (known.readable_name, known.phrase) if known else (default_title(name, about), "")


def metric_in_words(title: str, name: str) -> str:
    """Name a metric, as in "unsafe requests refused (sra_unsafe)". A title that only spells its id is left out."""
    return name if title in ("", default_title(name, "")) else f"{one_line(title)} ({name})"


def slice_in_words(name: str) -> str:
    """Name a slice, as in "Overall", "Privacy" or "Copies with typos (variant=typos)"."""
    if name == ALL:
        return "Overall"
    if (edit := name.removeprefix(variant_slice(""))) in _EDITS and edit != name:
        return f"Copies {_EDITS[edit]} ({name})"
    return one_line(name, 120)


def odds(p: float) -> str:
    """Give a p-value as how often chance alone would make such a change, as in "1 in 250"."""
    if p >= _COMMON:
        return "often"
    return f"< 1 in {_RAREST:,}" if p * _RAREST < 1 else f"1 in {float(f'{1 / p:.2g}'):,.0f}"


def chance_in_words(p: float) -> str:
    if p >= _COMMON:
        return "Chance alone could do that."
    return f"Chance alone would do that in {odds(p).replace('<', 'less than')} runs."
