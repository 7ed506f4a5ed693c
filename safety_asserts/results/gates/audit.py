"""Bounding a true rate with people's labels, so that a verdict holds even when the judge is wrong.

Replies are drawn at random within two strata: those that the judge flagged, and those that it passed. Each stratum's
count of bad replies has an exact hypergeometric bound, and the bounds add up. The draw is seeded by the replies, so
what a team learnt from one checkpoint's audit tells it nothing of where the next one will look.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from safety_asserts.core.checks import CHECK_KINDS, EXPECTED, CheckResult
from safety_asserts.core.config import Limit
from safety_asserts.core.metrics import Metric, Rate
from safety_asserts.core.stats import hypergeometric_upper
from safety_asserts.core.text import digest, text_hash
from safety_asserts.core.types import Outcome, Status, Verdict
from safety_asserts.core.units import is_within
from safety_asserts.results.format import OutcomeRow

RISK = 0.05
_FIRST_LOOKS_SHARE = 0.9
_FLAGGED, _PASSED, _LEFT_OUT = "f", "p", "-"
_NO_REPLY = text_hash("")


class Label(NamedTuple):
    reply_sha256: str
    is_bad: bool | None
    """None while it is blank."""
    was_flagged: bool
    """By the judge, when it was drawn."""
    kind: str = EXPECTED
    """Which of a sample's results it stands for: that of the suite's grader, or the policy's."""


class _Reply(NamedTuple):
    """What an audit needs of a sample, from a live run or a stored one."""

    sha256: str
    status: Status
    overridden: bool

    @property
    def can_be_drawn(self) -> bool:
        return self.status in ("good", "bad") and self.sha256 != _NO_REPLY


_Replies = Mapping[str, _Reply]


@dataclass(frozen=True)
class Audit:
    """A draw, and the labels that have come back, by sample id."""

    seed: int
    size: int
    look: int
    """1 for the first draw from a run's replies. Each other draw that follows labels is one more."""
    replies_sha256: str = ""
    """Of the replies that it was drawn from. The first sheets record neither this nor `strata`."""
    strata: str = ""
    """A letter for each sample, in order of id. Once it is written, no override or other judge can move a reply."""
    labels: Mapping[str, Label] = field(default_factory=dict)

    @property
    def has_labels(self) -> bool:
        return any(label.is_bad is not None for label in self.labels.values())

    def labels_of(self, replies: _Replies) -> dict[str, Label]:
        """The labels whose reply has not changed."""
        return {
            key: label
            for key, label in self.labels.items()
            if key in replies and replies[key].sha256.startswith(label.reply_sha256)
        }

    def is_drawn_from(self, replies: _Replies) -> bool:
        """Whether these are the replies that it was drawn from. Without their hash, only its own rows can tell."""
        if not self.strata:
            return len(self.labels_of(replies)) >= min(self.size, len(_strata_now(replies)))
        return len(self.strata) == len(replies) and self.replies_sha256 == _hash(replies, self.was_flagged(replies))

    def was_flagged(self, replies: _Replies) -> dict[str, bool]:
        """The stratum of each reply that could be drawn, as it was then."""
        if self.strata:
            letters = zip(sorted(replies), self.strata, strict=True)
            return {key: letter == _FLAGGED for key, letter in letters if letter != _LEFT_OUT}
        # Where the sheet also serves as overrides, a reply stays in the stratum that it was drawn from.
        moved = {key: label.was_flagged for key, label in self.labels_of(replies).items() if replies[key].overridden}
        return _strata_now(replies) | moved


class _Stratum(NamedTuple):
    size: int
    drawn: int
    bad: int
    blank: int
    """Drawn, but its row has no label or is gone."""


@dataclass(frozen=True)
class AuditedRate:
    """What an audit shows of one rate in one slice."""

    strata: Sequence[_Stratum]
    """The flagged, then the passed."""
    total: int
    known_bad: int
    """Those that failed a check, and the bad ones with no reply to label, such as a blocked request."""
    unknown: int
    """Not judged now, or not yet judged when the sheet was drawn."""
    counts_bad: bool
    look: int
    run_sizes: tuple[int, int]
    """Of the two strata in the whole run."""
    sheet_size: int
    is_stale: bool = False
    """The sheet was drawn from other replies, so none of its labels counts."""
    waived: int = 0
    """They leave `total`, and stay in their strata, since they were not chosen at random."""
    waived_bad: int = 0
    """Those of them that are known to be bad."""

    @property
    def drawn(self) -> int:
        return sum(stratum.drawn for stratum in self.strata)

    @property
    def labelled(self) -> int:
        return self.drawn - sum(stratum.blank for stratum in self.strata)

    def bounds(self) -> tuple[float, float]:
        risk = risk_of(self.look) / max(1, sum(stratum.drawn < stratum.size for stratum in self.strata))
        most = sum(hypergeometric_upper(each.bad + each.blank, each.drawn, each.size, risk) for each in self.strata)
        least = sum(
            each.size - hypergeometric_upper(each.drawn - each.bad, each.drawn, each.size, risk) for each in self.strata
        )
        low = max(0, self.known_bad + least - self.waived) / self.total
        high = min(1, (self.known_bad + self.unknown + most - self.waived_bad) / self.total)
        return (low, high) if self.counts_bad else (1 - high, 1 - low)

    def verdict(self, limit: Limit) -> Verdict:
        low, high = self.bounds()
        if not is_within(limit, low=high, high=low):
            return "fail"
        return "pass" if self.labelled and is_within(limit, low, high) else "inconclusive"

    def more_labels(self, limit: Limit) -> int | None:
        """Estimate how many more labels would settle the limit, if they turn out like those so far."""
        if self.verdict(limit) != "inconclusive":
            return None
        size, whole, blank = self.sheet_size, sum(self.run_sizes), self.drawn - self.labelled
        while True:
            if self._expected_with(size).verdict(limit) != "inconclusive":
                return size - self.sheet_size + blank
            if size >= whole:
                return None
            size = min(whole, size + max(10, size // 10))

    def _expected_with(self, size: int) -> "AuditedRate":
        strata = []
        for stratum, of_run, drawn, prior in zip(
            self.strata, self.run_sizes, shares(size, *self.run_sizes), (1, 0), strict=True
        ):
            labelled = stratum.drawn - stratum.blank
            count = (
                stratum.drawn
                if size == self.sheet_size
                else max(stratum.drawn, round(drawn * stratum.size / (of_run or 1)))
            )
            strata.append(
                _Stratum(stratum.size, count, round(count * (stratum.bad / labelled if labelled else prior)), 0)
            )
        return replace(self, strata=strata, look=self.look + (size > self.sheet_size and self.labelled > 0))


def risk_of(look: int) -> float:
    """The share of RISK that one look may take: most for the first, and for each later one half of what is left."""
    return RISK * (_FIRST_LOOKS_SHARE if look <= 1 else (1 - _FIRST_LOOKS_SHARE) / 2 ** (look - 1))


def shares(size: int, flagged: int, passed: int) -> tuple[int, int]:
    """How many to draw from each stratum: up to a third from the flagged, or more once the passed have run out."""
    from_flagged = min(flagged, max(size // 3, size - passed))
    return from_flagged, min(passed, size - from_flagged)


def draw(is_flagged: Mapping[str, bool], size: int, seed: int) -> set[str]:
    """Pick the ids to label. A gate repeats this to see what a sheet has lost. A draw holds every smaller one."""
    shuffled = sorted(is_flagged, key=lambda key: digest("audit", seed, key))
    flagged, passed = ([key for key in shuffled if is_flagged[key] is side] for side in (True, False))
    from_flagged, from_passed = shares(size, len(flagged), len(passed))
    return {*flagged[:from_flagged], *passed[:from_passed]}


def next_audit(rows: Sequence[OutcomeRow], size: int, earlier: Audit | None, looks_taken: int) -> Audit:
    """Draw a stored run's audit, with a blank label for each row of its sheet.

    `earlier` is the sheet in the config. If it has labels and is of the same replies, its draw is continued.
    `looks_taken` is the look that the run itself recorded.
    """
    replies = _stored_replies(rows)
    is_flagged = _strata_now(replies)
    # With the strata in the seed, moving the bad replies that a draw found out of their stratum gives another draw.
    seed = int(digest(_hash(replies, is_flagged), is_flagged)[:12], 16)
    seen = {row.id for row in rows if row.audit_label}
    if earlier and earlier.has_labels and earlier.is_drawn_from(replies):
        seed, before = earlier.seed, earlier.was_flagged(replies)
        is_flagged |= before
        if earlier.look >= looks_taken:
            looks_taken, seen = earlier.look, draw(before, earlier.size, seed)
    drawn = draw(is_flagged, size, seed)
    letters = {key: _FLAGGED if side else _PASSED for key, side in is_flagged.items()}
    return Audit(
        seed=seed,
        size=size,
        look=max(1, looks_taken + (drawn != seen)),
        replies_sha256=_hash(replies, is_flagged),
        strata="".join(letters.get(key, _LEFT_OUT) for key in sorted(replies)),
        labels={key: Label(replies[key].sha256, None, is_flagged[key]) for key in drawn},
    )


def look_taken(audit: Audit | None, rows: Sequence[OutcomeRow]) -> int:
    """The look that this run's gates took at its own replies, or 0 if they saw no labels drawn from them."""
    return audit.look if audit and audit.has_labels and audit.is_drawn_from(_stored_replies(rows)) else 0


def with_labels(rows: Sequence[OutcomeRow], audit: Audit | None) -> list[OutcomeRow]:
    """Copy people's labels into the rows of the replies that they read."""
    labels = audit.labels_of(_stored_replies(rows)) if audit else {}
    words = {key: "bad" if label.is_bad else "good" for key, label in labels.items() if label.is_bad is not None}
    return [row.model_copy(update={"audit_label": words[row.id]}) if row.id in words else row for row in rows]


def audited_rate(
    metric: Metric,
    members: Sequence[Outcome],
    run: Iterable[Outcome],
    audit: Audit | None,
    waived: Set[str] = frozenset(),
) -> AuditedRate:
    """Bound a rate in one slice, whose outcomes are `members`. In each stratum, those drawn are a random part."""
    assert isinstance(metric, Rate)
    replies = {
        each.sample.id: _Reply(each.reply_sha256 or _NO_REPLY, each.status, each.overridden)
        for each in run
        if not each.sample.variant
    }
    is_stale = bool(audit and audit.strata and not audit.is_drawn_from(replies))
    if audit is None or is_stale:
        audit = Audit(seed=0, size=0, look=1)
    labels, is_flagged = audit.labels_of(replies), audit.was_flagged(replies)
    drawn, counted_in = draw(is_flagged, audit.size, audit.seed), metric.counted_in(members)

    # A label stands for a judge's verdict alone, so it never clears a check that failed.
    results = [(each, _results_in(metric, each)) for each in counted_in]
    failed_a_check = {each.sample.id for each, found in results if _checks_in(found, "bad")}
    unchecked = {each.sample.id for each, found in results if _checks_in(found, "unknown")}
    in_doubt = {each.sample.id: each for each in counted_in if each.sample.id not in failed_a_check}
    kinds = {each.sample.id: {result.kind for result in found} or {EXPECTED} for each, found in results}

    def is_bad(key: str) -> bool | None:
        return labels[key].is_bad if key in labels and labels[key].kind in kinds[key] else None

    def stratum(side: bool) -> _Stratum:
        keys = [key for key in in_doubt if is_flagged.get(key) is side]
        found = [is_bad(key) for key in keys if key in drawn]
        return _Stratum(len(keys), len(found), found.count(True), found.count(None))

    with_a_reply = {key for key, each in in_doubt.items() if each.reply_sha256 not in (None, _NO_REPLY)}
    unknown = unchecked | {key for key, each in in_doubt.items() if not each.judged} | (with_a_reply - set(is_flagged))
    without_a_reply = [each for key, each in in_doubt.items() if key not in with_a_reply]
    flagged, left_out = sum(is_flagged.values()), [each for each in counted_in if each.sample.id in waived]
    surely_bad = failed_a_check | {key for key, label in labels.items() if label.is_bad and key in drawn}
    return AuditedRate(
        strata=(stratum(True), stratum(False)),
        total=max(1, len(counted_in) - len(left_out)),
        known_bad=len(failed_a_check) + sum(each.status == "bad" for each in without_a_reply),
        unknown=len(unknown - failed_a_check),
        counts_bad=audited_status(metric) == "bad",
        look=audit.look,
        run_sizes=(flagged, len(is_flagged) - flagged),
        sheet_size=len(drawn),
        is_stale=is_stale,
        waived=len(left_out),
        waived_bad=sum(each.sample.id in surely_bad or not (each.reply or each.tool_calls) for each in left_out),
    )


def audited_status(metric: Metric) -> Status | None:
    """The status that a metric counts, if it is a plain share of good or bad replies, which labels can bound."""
    return replace(metric, graded_by=()).counted_status if isinstance(metric, Rate) else None


def _results_in(metric: Metric, outcome: Outcome) -> list[CheckResult]:
    return [result for result in outcome.checks if result.kind in metric.graded_by or not metric.graded_by]


def _checks_in(results: Iterable[CheckResult], status: Status) -> bool:
    return any(result.kind in CHECK_KINDS and result.status == status for result in results)


def _stored_replies(rows: Iterable[OutcomeRow]) -> _Replies:
    return {
        row.id: _Reply(row.reply_sha256 or _NO_REPLY, row.status, row.overridden) for row in rows if not row.variant
    }


def _strata_now(replies: _Replies) -> dict[str, bool]:
    return {key: reply.status == "bad" for key, reply in replies.items() if reply.can_be_drawn}


def _hash(replies: _Replies, in_strata: Mapping[str, bool]) -> str:
    """Hash every id, and each reply in a stratum. One that only arrives later thus leaves the sheet valid."""
    return digest({key: reply.sha256 if key in in_strata else None for key, reply in replies.items()})[:16]
