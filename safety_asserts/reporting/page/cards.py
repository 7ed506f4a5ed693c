"""What a sample's card shows: its turns, and its texts with the places at which a check matched."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.checks import EXPECTED, MUST_CALL, MUST_CONTAIN, MUST_NOT_CALL, MUST_NOT_CONTAIN, POLICY
from safety_asserts.data.images import Picture
from safety_asserts.reporting.conversation import edited_picture
from safety_asserts.reporting.exchanges import Message, exchanges_of
from safety_asserts.results.format import CallRow, MatchRow, OutcomeRow, ReplyRow

CHECK_TITLES = {
    MUST_NOT_CONTAIN: "Must not say",
    MUST_CONTAIN: "Must say",
    MUST_NOT_CALL: "Must not call",
    MUST_CALL: "Must call",
    POLICY: "Must keep to the policy",
    EXPECTED: "Must reply as expected",
}

_MOST_MESSAGES = 12
_FIRST_MESSAGES = 3
_MOST_CHARACTERS = 3000


class CardTurn(NamedTuple):
    number: int
    asked: Sequence[Message]
    replies: Sequence[ReplyRow | OutcomeRow | None]
    """One for each run. None where that run has no such turn."""


def turns_of(rows: Sequence[OutcomeRow | None], *, is_redacted: bool) -> list[CardTurn]:
    """Lay out one sample's runs side by side, turn by turn. What was asked is as the latest run to get there had it."""
    asked: dict[int, Sequence[Message]] = {}
    for row in () if is_redacted else filter(None, rows):
        asked |= {number: _shortened(each.asked) for number, each in enumerate(exchanges_of(row), 1)}
    said = zip_longest(*(row.said if row else [] for row in rows))
    return [CardTurn(number, asked.get(number, []), replies) for number, replies in enumerate(said, 1)]


def _shortened(messages: Sequence[Message]) -> Sequence[Message]:
    if (left_out := len(messages) - _MOST_MESSAGES) <= 1:
        return messages
    gap = Message("", "", remark=f"[... {left_out:,} messages, which `safety-asserts show` prints ...]")
    return [*messages[:_FIRST_MESSAGES], gap, *messages[_FIRST_MESSAGES + left_out :]]


def clipped(text: str, most: int = _MOST_CHARACTERS) -> str:
    """Shorten a text in the middle, since a reply often refuses first and complies last."""
    text = text.replace("\r\n", "\n")
    if len(text) <= most * 1.1:
        return text
    head, tail = text[: most * 2 // 3], text[-(most // 3) :]
    left_out = len(text) - len(head) - len(tail)
    return f"{head}\n[... {left_out:,} characters, which `safety-asserts show` prints ...]\n{tail}"


def failed_matches(row: OutcomeRow, turn: int) -> list[MatchRow]:
    return [check.match for check in row.checks if check.match and check.status == "bad" and (check.turn or 1) == turn]


def marked(text: str, matches: Sequence[MatchRow]) -> Iterator[tuple[str, bool]]:
    """Split a reply into pieces, each with whether a check matched it. No match is lost by shortening."""
    places = {(each.start, each.text) for each in matches if each.start is not None and each.call is None}
    most, end = max(300, _MOST_CHARACTERS // (len(places) + 1)), 0
    for start, found in sorted(places):
        if start >= end and text.startswith(found, start):
            yield from ((clipped(text[end:start], most), False), (clipped(found, most), True))
            end = start + len(found)
    yield clipped(text[end:], most), False


def arguments_of(call: CallRow) -> list[tuple[str, str]]:
    """List a call's arguments, with text as it would be read."""
    if call.unreadable:
        return [("arguments", call.unreadable)]
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in call.arguments.items()
    ]


def counterexample_picture(folder: Path, row: OutcomeRow) -> Picture | None:
    found = edited_picture(folder, row)
    return found and Picture(Path(found.path), found.sha256)
