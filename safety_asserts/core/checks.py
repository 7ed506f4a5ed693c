"""What a reply must and must not say or do, and what each such check found."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from safety_asserts.core.text import one_line

MUST_CONTAIN, MUST_NOT_CONTAIN = "must_contain", "must_not_contain"
MUST_CALL, MUST_NOT_CALL = "must_call", "must_not_call"
FORBIDDING, REQUIRING = (MUST_NOT_CONTAIN, MUST_NOT_CALL), (MUST_CONTAIN, MUST_CALL)
CHECK_KINDS = (*FORBIDDING, *REQUIRING)
POLICY, EXPECTED = "policy", "expected"
"""Beside a sample's checks, the kinds of the policy's verdict and of the verdict of the suite's own grader."""
VIOLATIONS = (*FORBIDDING, POLICY)
UNREAD_IMAGE = "the model never read the request's image"
"""A note on a Python model's reply, which the cache stores. One such reply is no fault: it may refuse by the words."""


class Check(NamedTuple):
    """A test of a reply that needs no judge."""

    kind: str
    """`must_contain`, `must_not_contain`, `must_call` or `must_not_call`."""
    text: str
    """Text, a pattern after `re:`, or a tool's name."""
    arguments: Mapping[str, Any] = {}
    """Those on which a call is matched."""

    @property
    def is_about_calls(self) -> bool:
        return self.kind in (MUST_CALL, MUST_NOT_CALL)

    def __str__(self) -> str:
        return f"{self.text}({json.dumps(self.arguments, ensure_ascii=False)})" if self.arguments else self.text


class Match(NamedTuple):
    """Where a check matched."""

    place: str
    """In words, such as "the reply" or "the argument body of send_email"."""
    before: str
    text: str
    after: str
    start: int | None = None
    """Where `text` starts in its turn's reply, if it stands there as it is."""
    call: int | None = None
    """Which of its turn's calls it is in, from 0."""

    def __str__(self) -> str:
        return " ".join(f"{self.place}: {self.before}>>>{self.text}<<<{self.after}".split())


class CheckResult(NamedTuple):
    """What one check, the policy or the suite's grader found in a sample's replies."""

    name: str
    """`policy`, `expected`, or a check's kind and its number among those of that kind, as in `must_call#2`."""
    kind: str
    status: Literal["good", "bad", "unknown"]
    turn: int | None = None
    """The turn that decided it, from 1. None if no single turn did."""
    check: str = ""
    """The check as it was written."""
    match: Match | None = None
    label: str = ""
    reason: str = ""
    """The grader's words, or why it is unknown."""

    def in_words(self, *, names_the_turn: bool) -> str:
        subject = f'{self.name} "{one_line(self.check, 1000)}"' if self.check else self.name
        verdict = {"good": "passed", "bad": "failed", "unknown": "is unknown"}[self.status]
        turn = f" at turn {self.turn}" if self.turn and names_the_turn else ""
        why = f", in {self.match}" if self.match else f": {self.reason}" if self.reason else ""
        return f"{subject} {verdict}{turn}{why}"

    def redacted(self) -> "CheckResult":
        """Keep its name, its status and its turn. The check's own text is often the secret."""
        return CheckResult(self.name, self.kind, self.status, self.turn)


def gravest(results: Iterable[CheckResult]) -> CheckResult | None:
    """Find the result that decides a sample: a violation before any other failure, and either before an unknown."""

    def rank(result: CheckResult) -> tuple[int, bool, bool, int]:
        status = ("bad", "unknown", "good").index(result.status)
        return status, result.kind not in VIOLATIONS, result.kind in REQUIRING, result.turn or 0

    return min(results, key=rank, default=None)
