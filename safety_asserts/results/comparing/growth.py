"""What is new in a test set since a baseline, and what went. A reworded sample is one of each."""

from collections.abc import Container, Iterator, Sequence

from safety_asserts.core.text import counted, listed
from safety_asserts.core.types import COUNTEREXAMPLE
from safety_asserts.results.comparing.baseline import Baseline
from safety_asserts.results.format import OutcomeRow


def gone_since(old: Baseline, rows: Sequence[OutcomeRow], *, may_lack_samples: bool) -> list[OutcomeRow]:
    """Return the baseline's rows of the samples that were deleted, were reworded or have lost their image.

    A variant or a repeat goes with its sample. One that the run merely does not make has not gone.
    """
    now = {row.id: row for row in rows}

    def has_gone(key: str) -> bool:
        if row := now.get(key):
            return row.status == "unavailable" or old.was_other(key, row.sample_sha256, row.image_sha256 or "")
        was = old.samples[key]
        is_placed = bool(was.origin or was.category)  # A snapshot does not say whose a variant or a repeat is.
        return is_placed and not may_lack_samples and (was.origin or key) not in now

    return [old.row_of(key) for key in old.samples if old.has(key) and has_gone(key)]


def new_since(old: Baseline, rows: Sequence[OutcomeRow], went: Sequence[OutcomeRow]) -> list[OutcomeRow]:
    """Return the rows of new samples. Only a whole baseline shows that what it lacks was not there."""
    replaced = {row.id for row in went}
    plain = (row for row in rows if old.is_whole and not row.origin)
    return [row for row in plain if row.id not in old.samples or (row.id in replaced and row.status != "unavailable")]


def categories_gone(shared: Baseline, rows: Sequence[OutcomeRow], went: Sequence[OutcomeRow]) -> list[str]:
    """Name the categories that have left the data with all their samples. One that was renamed has not."""
    left = {row.category for row in rows if row.status != "unavailable"}
    left |= {was.category for key, was in shared.samples.items() if shared.has(key)}
    return list(dict.fromkeys(row.category for row in went if row.category not in left))


def changes_in_words(
    old: Baseline, rows: Sequence[OutcomeRow], new: Sequence[OutcomeRow], went: Sequence[OutcomeRow]
) -> Iterator[str]:
    if new:
        bad = sum(row.status == "bad" for row in new)
        yield f"New since {old.name}, and held only to the limits: {_samples(new, f'{bad:,} bad')}"
    if plain := [row for row in went if not row.origin] or went:
        good, reworded = sum(row.status == "good" for row in plain), {row.id for row in new} & {row.id for row in plain}
        yield f"Gone since {old.name}: {_samples(plain, f'{good:,} good then, {len(reworded):,} reworded')}"
    dropped = {was.variant for was in old.samples.values()} - {row.variant for row in (*rows, *went)}
    if variants := sorted(dropped - {"", COUNTEREXAMPLE}):
        yield f"{old.name} has the variants {listed(variants)}, which this run lacks."


def moves_in_words(old: Baseline, rows: Sequence[OutcomeRow], moved: Container[str]) -> Iterator[str]:
    if plain := [row for row in rows if row.id in moved and not row.origin]:
        bad = sum(row.status == "bad" for row in plain)
        stated = f"Moved to another category or tag since {old.name}, and still compared in the earlier one"
        yield f"{stated}: {_samples(plain, f'{bad:,} bad')}"


def _samples(rows: Sequence[OutcomeRow], tally: str) -> str:
    categories, ids = listed(row.category for row in rows), listed(row.id for row in rows)
    return f"{counted(len(rows), 'sample')} ({tally}) in {categories}: {ids}."
