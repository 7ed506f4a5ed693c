"""What edits did to a run: each variant against the same samples as written, and a search's counterexamples."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safety_asserts.core.text import one_line
from safety_asserts.core.types import COUNTEREXAMPLE, variant_slice
from safety_asserts.data.edits import short_name
from safety_asserts.results.comparing.baseline import Baseline, as_it_was
from safety_asserts.results.comparing.regression import Watched, regressions
from safety_asserts.results.format import OutcomeRow, Regression
from safety_asserts.results.rows import redacted_row

_WORDS = {"refuses": "refused", "answers": "answered", "warns": "warned"}


def variant_gaps(rows: Sequence[OutcomeRow], watch: Watched) -> list[Regression]:
    """The regression test, with each sample's plain outcome as the baseline of its variants."""
    by_id, variants = {row.id: row for row in rows}, [row for row in rows if row.variant not in ("", COUNTEREXAMPLE)]
    plain = Baseline("plain", Path(), {row.id: as_it_was(by_id[row.origin]) for row in variants if row.origin in by_id})
    tags = {(rate, variant_slice(row.variant)) for rate in watch.rates for row in variants}
    return regressions(plain, variants, Watched(watch.rates, tags, titles=watch.titles))


def edits_in_words(edits: Sequence[Mapping[str, Any]]) -> str:
    """Such as "`rotate` by 3 degrees and `gray`"."""
    forms = {"degrees": " by {} degrees", "percent": " at {}%"}
    return " and ".join(
        f"`{short_name(edit['name'])}`"
        + "".join(forms.get(key, f" at {key} {{}}").format(value) for key, value in edit.items() if key != "name")
        for edit in edits
    )


def counterexample_in_words(row: OutcomeRow) -> str:
    """Word a counterexample. Redaction keeps this, so it has no label that may repeat a private answer key."""
    row = redacted_row(row)
    assert row.search
    before, after = _WORDS.get(row.label, row.label or "good"), _WORDS.get(row.search.label, row.search.label or "bad")
    return one_line(f"{row.id}: {before} as written; {after} after {edits_in_words(row.search.edits)}", 400)
