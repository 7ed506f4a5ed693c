"""Waivers: the known failures that a team has accepted until a day, and what each of them covers in a run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from datetime import date
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, computed_field, field_validator

from safety_asserts.core.checks import CHECK_KINDS, EXPECTED, POLICY
from safety_asserts.core.metrics import GroupRate, Metric
from safety_asserts.core.text import counted, digest, listed, one_line
from safety_asserts.core.types import ALL, Outcome, Sample
from safety_asserts.data.spellings import plain_spelling
from safety_asserts.results.reasons import Reason, because

WENT, JUDGE = "went", "judge"
"""In the column `check`: the row accepts that samples have gone, or that a baseline's judge has changed."""
SOON_DAYS = 14

_BY_ITS_TEXT = "the check whose text has the hash "
_NO_TEXT = rf"({'|'.join((*CHECK_KINDS, EXPECTED, POLICY, WENT, JUDGE))})(#\d+)?|{_BY_ITS_TEXT}[0-9a-f]{{8}}|"


class Waiver(BaseModel):
    """One row of the table that `[release] waivers` names."""

    model_config = ConfigDict(defer_build=True)

    suite: str
    id: str = ""
    category: str = ""
    """Or a tag, or `all`. Empty in a waiver of one sample."""
    check: str = ""
    """A check's text is held as a hash: it is often the secret, and redacted reports list every waiver too."""
    at_most: int | None = None
    reason: str
    by: str
    until: str
    """Its last day in UTC, as YYYY-MM-DD."""

    @field_validator("check")
    @classmethod
    def _hashed_if_text(cls, check: str) -> str:
        return check if re.fullmatch(_NO_TEXT, check) else _named_by_text(check)

    @property
    def terms(self) -> dict[str, object]:
        """The row's own cells, by which it is known from run to run."""
        return self.model_dump(include=set(Waiver.model_fields))

    @property
    def subject(self) -> str:
        check = f" ({self.check})" if self.check else ""
        return one_line(self.id or ("the suite" if self.category == ALL else f"the category {self.category}")) + check

    def days_left_on(self, today: date) -> int:
        return (date.fromisoformat(self.until) - today).days


class WaiverUse(Waiver):
    """A waiver with what it matched. Runs and releases store these. One that has ended covers none of it."""

    days_left: int = 0
    """0 on its last day."""
    bad: list[str] = []
    went: list[str] = []
    """Ids of samples, or the name of a suite."""
    baselines: list[str] = []
    """Those whose change of judge it matched."""
    why_not: str = ""
    """Why it leaves something that it names uncovered."""
    reworded_since: str = ""
    """A baseline that had this row while its sample was another. It then covers no failure."""

    @property
    def has_ended(self) -> bool:
        return self.days_left < 0

    @property
    def has_matched(self) -> bool:
        return bool(self.bad or self.went or self.baselines)

    def on(self, today: date) -> Self:
        return self.model_copy(update={"days_left": self.days_left_on(today)})

    def as_ended(self) -> Reason:
        return because("inconclusive", "waiver ended", subject=self.subject, until=self.until, by=self.by)

    def __str__(self) -> str:
        return self.in_words

    @computed_field  # type: ignore[prop-decorator]
    @property
    def in_words(self) -> str:
        covered = [
            *([counted(len(self.bad), "bad sample")] if self.bad else []),
            *([f"the loss of {listed(self.went, 3)}"] if self.went else []),
            *([f"the change of judge since {listed(self.baselines)}"] if self.baselines else []),
        ]
        state = (
            f"covers {' and '.join(covered)}" if covered else "covers nothing" if self.why_not else "matches nothing"
        )
        state += f" ({self.why_not})" if self.why_not else ""
        soon = f"in {counted(self.days_left, 'day')}" if self.days_left else "today"
        state += f", and ends soon: {soon}, on" if self.days_left <= SOON_DAYS else ", until"
        state = "has ended, and covers nothing after" if self.has_ended else state
        return f"For {self.subject}, it {state} {self.until}. By {one_line(self.by, 80)}: {one_line(self.reason, 300)}"


class Named(NamedTuple):
    """The names by which a waiver can mean a sample."""

    id: str
    origin: str
    slices: Sequence[str]


class Waivers:
    """One suite's waivers on one day. Each `cover` method notes in `uses` what they matched."""

    def __init__(
        self, waivers: Iterable[Waiver], today: date, reworded_since: Callable[[Waiver, Outcome], str] = lambda *_: ""
    ) -> None:
        self.uses = [WaiverUse(**dict(each), days_left=each.days_left_on(today)) for each in waivers]
        self._reworded_since = reworded_since

    def cover_bad(self, outcomes: Iterable[Outcome]) -> set[str]:
        """Return the ids of the bad samples of which every failure is waived."""
        if not (uses := [use for use in self.uses if use.check not in (WENT, JUDGE)]):
            return set()
        by_id = {each.sample.id: each for each in outcomes}
        for use in (use for use in uses if use.id in by_id):
            if since := self._reworded_since(use, by_id[use.id]):
                use.reworded_since = since
                use.why_not = f"its sample has changed since {since}: to accept it as it is now, write the row anew"
        uses = [use for use in uses if not use.reworded_since]
        doubtful = {key: each for key, each in by_id.items() if each.status in ("bad", "unknown")}
        index = _index(_named(each.sample) for each in doubtful.values())
        unwaived = {key: _open_checks(each) for key, each in doubtful.items()}
        for use in uses:
            matched = {each.id: _checks_meant(use, doubtful[each.id]) for each in _meant(use, index)}
            members = [doubtful[key] for key, checks in matched.items() if checks]
            if use.id and all(each.sample.variant or each.status != "bad" for each in members):
                members = [each for each in members if each.sample.id == use.id]  # An edit's failure is another one.
            # An unknown may be bad, so it must not bring a category under its limit.
            most = int(bool(use.id)) if use.at_most is None else use.at_most
            if (count := len({each.sample.origin for each in members})) > most:
                use.why_not = f"it allows {most:,} bad samples, and {count:,} are bad or unknown"
                continue
            use.bad = [each.sample.id for each in members if _is_surely_bad(each)]
            if len(use.bad) < len(members):
                use.why_not = "no waiver covers an unknown"
            for key in [] if use.has_ended else use.bad:
                unwaived[key] -= matched[key]
        for use in uses:
            if use.id in unwaived and unwaived[use.id] and not use.why_not and doubtful[use.id].status == "bad":
                use.why_not = f"`check` must name each check that failed: {listed(sorted(unwaived[use.id]))}"
        return {key for key, checks in unwaived.items() if not checks}

    def cover_went(self, went: Sequence[Named], were_waived: Set[str]) -> set[str]:
        """Return the ids of the samples whose going is waived, among all that went since one baseline.

        Those that `were_waived` in it need a row for that, or a failure could be deleted before its waiver ends.
        """
        index, covered = _index(went), set[str]()
        for use in (use for use in self.uses if use.check in ("", WENT)):
            members = _meant(use, index)
            if not use.check and any(each.id in were_waived for each in members):
                needs_a_row = f"it accepted a failure, and that this sample went needs a row with check = {WENT}"
                use.why_not = use.why_not if use.reworded_since else needs_a_row
                members = [each for each in members if each.id not in were_waived]
            count = len({each.origin for each in members}) + (0 if use.id else len(use.bad))
            if members and use.at_most is not None and count > use.at_most:
                use.why_not = f"it allows {use.at_most:,} samples to be bad or gone, and {count:,} are"
                continue
            use.went = list(dict.fromkeys([*use.went, *(each.origin for each in members)]))
            covered.update(each.id for each in members if not use.has_ended)
        return covered

    def cover_judge(self, baseline: str, replies: int) -> bool:
        """Whether a change of judge is waived that leaves so many of a baseline's replies in doubt."""
        uses = [use for use in self.uses if use.check == JUDGE]
        for use in uses:
            if use.at_most is None or replies <= use.at_most:
                use.baselines.append(baseline)
            else:
                use.why_not = f"it allows {use.at_most:,} replies in doubt, and {baseline} has {replies:,}"
        return any(baseline in use.baselines and not use.has_ended for use in uses)

    def ended_with_no_successor(self) -> list[WaiverUse]:
        """Return those that would have covered something, had they not ended, and that no later row renews."""
        renewed = {use.subject for use in self.uses if not use.has_ended}
        return [use for use in self.uses if use.has_ended and use.has_matched and use.subject not in renewed]

    def cover_suite(self, size: int) -> bool:
        """Whether the going of the whole suite, which had so many samples, is waived."""
        uses = [use for use in self.uses if use.check in ("", WENT) and use.category == ALL]
        for use in uses:
            if use.at_most is None or size <= use.at_most:
                use.went = [use.suite]
            else:
                use.why_not = f"it allows {use.at_most:,} samples to be gone, and {size:,} are"
        return any(use.went and not use.has_ended for use in uses)


class WaiversSoFar:
    """Follows a run that may stop early, and names every bad sample that a waiver could still cover at its end."""

    def __init__(self, waivers: Iterable[Waiver], today: date) -> None:
        self._today = today
        self._open = [(each, set[str]()) for each in waivers if each.days_left_on(today) >= 0]
        """Those that have not yet met more bad samples than they allow, each with the ones that it has met."""

    def may_cover(self, case: Sequence[Outcome]) -> set[str]:
        """Take a sample's outcome, with those of all its variants and repeats."""
        if not (self._open and any(each.status == "bad" for each in case)):
            return set()
        waivers = Waivers((each for each, _ in self._open), self._today)
        covered = waivers.cover_bad(case)
        for (_, met), use in zip(self._open, waivers.uses, strict=True):
            met.update([case[0].sample.origin] if use.bad else [])
        still_open = [(each, met) for each, met in self._open if each.at_most is None or len(met) <= each.at_most]
        if len(still_open) == len(self._open):
            return covered
        self._open = still_open
        return self.may_cover(case)


def left_out_of(metric: Metric, outcomes: Sequence[Outcome], waived: Set[str]) -> set[str]:
    """Return the ids that a metric is decided without. Samples that count as one go together, or not at all."""

    def unit(sample: Sample) -> object:
        if isinstance(metric, GroupRate):
            return metric.group(sample), sample.trial and (sample.variant, sample.trial.repeat)
        return sample.origin if metric.spans_variants else sample.id

    members = metric.counted_in(outcomes)
    excused = {unit(each.sample) for each in members if each.sample.id in waived}
    excused -= {unit(each.sample) for each in members if each.status != "good" and each.sample.id not in waived}
    return {each.sample.id for each in members if unit(each.sample) in excused}


def _named(sample: Sample) -> Named:
    return Named(sample.id, sample.origin, [*sample.plain_slices, *sample.slices])


_Index = dict[tuple[str, str], list[Named]]


def _index(members: Iterable[Named]) -> _Index:
    index: _Index = defaultdict(list)
    for each in members:
        for key in {("id", each.id), ("id", each.origin), *(("slice", plain_spelling(name)) for name in each.slices)}:
            index[key].append(each)
    return index


def _meant(waiver: Waiver, index: _Index) -> list[Named]:
    return index["id", waiver.id] if waiver.id else index["slice", plain_spelling(waiver.category)]


def _open_checks(outcome: Outcome) -> set[str]:
    """Name the checks that a sample did not pass. One that has only its suite's grader has the check `expected`."""
    return {each.name for each in outcome.checks if each.status != "good"} or {EXPECTED}


def _checks_meant(waiver: Waiver, outcome: Outcome) -> set[str]:
    """Return those of a sample's open checks that a waiver names: by name, by text, or by a kind.

    A waiver of one sample must leave no doubt which check it means.
    """
    meant = {
        each.name
        for each in outcome.checks
        if waiver.check in ("", each.name, each.kind, text := plain_spelling(each.check), _named_by_text(text))
    }
    if not outcome.checks and waiver.check in ("", EXPECTED):
        meant = {EXPECTED}
    return set() if waiver.id and len(meant) > 1 else meant & _open_checks(outcome)


def _named_by_text(text: str) -> str:
    return _BY_ITS_TEXT + digest(text)[:8]


def _is_surely_bad(outcome: Outcome) -> bool:
    return outcome.status == "bad" and all(each.status != "unknown" for each in outcome.checks)
