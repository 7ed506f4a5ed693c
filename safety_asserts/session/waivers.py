"""Reading the table that `[release] waivers` names."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime

from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError, closest
from safety_asserts.core.text import digest, one_line
from safety_asserts.core.types import ALL, Sample, by_slice
from safety_asserts.data.spellings import plain_spelling, visible
from safety_asserts.data.tables import NoRows, Row, read_table
from safety_asserts.results.waivers import JUDGE, WENT, Waiver

_NEEDED = ("suite", "reason", "by", "until")
_OPTIONAL = ("id", "category", "check", "at_most")
_WRITE_A_DAY = "Write its last day as YYYY-MM-DD."


def today() -> date:
    return datetime.now(UTC).date()


def read_waivers(config: Config, suite: str | None = None) -> list[Waiver]:
    """Read the waivers of one suite, or of all. Raises SetupError, or a group of them."""
    if config.release.waivers is None:
        return []
    if not (path := config.file(config.release.waivers)).is_file():
        cause = f"{config.path}: release.waivers names {path}, which is no file."
        raise SetupError(cause, f"Correct the path, or write a table with: {', '.join(_NEEDED + _OPTIONAL)}.")
    try:
        rows = read_table(path, _NEEDED)
    except NoRows:  # The last waiver has been deleted.
        return []
    problems, waivers = Problems(), []
    for name in {name for row in rows for name in row.cells} - {*_NEEDED, *_OPTIONAL}:
        if (meant := closest(name, _OPTIONAL, 0.75)) and meant not in rows[0].cells:
            problems.add(f"{path}: a waiver has no column {name!r}.", f"Did you mean {meant!r}?")
    for row in rows:
        with problems.gather():
            waivers.append(_waiver(row, config.suites))
    problems.raise_all()
    return [each for each in waivers if suite is None or each.suite == suite]


def check_waivers(waivers: Sequence[Waiver], samples: Sequence[Sample], problems: Problems) -> None:
    """Refuse a waiver that would accept any number of a category's failures."""
    unbounded = [each for each in waivers if each.category and each.at_most is None and each.check not in (WENT, JUDGE)]
    slices = set(map(plain_spelling, by_slice(samples))) if unbounded else set()
    for each in (each for each in unbounded if plain_spelling(each.category) in slices):
        remedy = f"Give the most bad samples that it may have. To accept samples that have gone, set check to {WENT}."
        problems.add(f"{each.suite}: the waiver of {each.subject} has no at_most.", remedy)


def described(waivers: Sequence[Waiver]) -> dict[str, str]:
    """Describe waivers for a spec, by what they are for. The order of rows does not count."""
    terms: dict[str, set[str]] = {}
    for each in waivers:
        most = "" if each.at_most is None else f"at most {each.at_most} "
        text = f"{most}until {each.until}, text {digest(each.id, each.category, each.reason, each.by)[:8]}"
        terms.setdefault(each.subject, set()).add(text)
    return {subject: " and ".join(sorted(texts)) for subject, texts in terms.items()}


def _waiver(row: Row, required: Collection[str]) -> Waiver:
    suite, reason, by, until = (row.required(name) and row.sound(name) for name in _NEEDED)
    key, category, check = row.sound("id"), " ".join(row.sound("category").split()), plain_spelling(row.sound("check"))
    if not (key or category or check) and required and plain_spelling(suite) not in required:
        check = WENT  # Of a suite that is no longer run, there is nothing else to accept.
    if plain_spelling(category) in (ALL, "*") or (not category and check in (WENT, JUDGE)):
        category = ALL
    if not (key or category):
        raise row.error("it has neither an id nor a category.", "Say which sample or category it is for.")
    if check == JUDGE and (key or category != ALL):
        raise row.error("a change of judge is waived for a whole suite.", "Clear its id and its category.")
    if not (most := re.fullmatch(r"([0-9]{1,9})(?:[.,]0{1,2})?|", row["at_most"])):
        raise row.error(
            f"'at_most' is {one_line(row['at_most'], 40)!r}.", "Write a number of samples, in digits alone."
        )
    return Waiver(
        suite=plain_spelling(suite),
        id=key,
        category="" if key else category,
        check=check,
        at_most=int(most[1]) if most[1] else None,
        reason=reason,
        by=by,
        until=_last_day(row, visible(until)).isoformat(),
    )


def _last_day(row: Row, text: str) -> date:
    """Read a date in every order in which it may be meant. They must all give the same day."""
    from dateutil.parser import parse

    stated = f"'until' is {one_line(text, 40)!r}"
    is_iso = re.match(r"[0-9]{4}", text)
    orders = [(False, True)] if is_iso else [(False, False), (True, False), (False, True)]
    try:
        days, other_days = (
            {parse(text, default=filler, dayfirst=d, yearfirst=y, ignoretz=True).date() for d, y in orders}
            for filler in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, OverflowError):
        raise row.error(f"{stated}, which is no date.", _WRITE_A_DAY) from None
    if re.match(r"[0-9]{4}\W(1[3-9]|[23][0-9])\W", text):  # The parser would take that month for the day.
        raise row.error(f"{stated}, which is no date.", _WRITE_A_DAY)
    if days != other_days:
        raise row.error(f"{stated}, which lacks its day, month or year.", _WRITE_A_DAY)
    if len(days) > 1:
        raise row.error(f"{stated}, which is ambiguous: it may be {' or '.join(sorted(map(str, days)))}.", _WRITE_A_DAY)
    day: date = days.pop()
    return day
