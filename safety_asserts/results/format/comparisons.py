"""What summary.json holds of a comparison with a baseline or a snapshot."""

from typing import Literal

from safety_asserts.core.types import Status, Verdict
from safety_asserts.results.format.base import Decided, Stored


class Regression(Stored):
    """One paired test, on the samples that both runs have."""

    metric: str
    title: str = ""
    category: str
    worse: int
    better: int
    unknown: int
    total: int
    old: float
    new: float
    p: float
    p_adjusted: float
    verdict: Verdict | Literal["too small"]
    """A slice is `too small` if not even the loss of all its good samples would be a regression."""
    detectable: float | None = None
    """The smallest net drop that this test could have found. None if no drop would do."""
    drop_at_most: float | None = None
    """For a pooled test, the upper bound of the true drop."""
    margin: float | None = None
    went: int = 0
    """How many of its unknowns are samples that have gone."""
    against: str = ""
    """The baseline's name. Empty in a run that an earlier release stored, which had one baseline."""
    worse_ids: list[str] = []
    better_ids: list[str] = []
    unknown_ids: list[str] = []
    """The samples behind those three counts, less any that went. An earlier release stored none."""

    @property
    def blocks(self) -> bool:
        return self.verdict in ("fail", "inconclusive")


class Flip(Stored):
    id: str
    category: str
    old: Status
    new: Status
    waived: bool = False


class SampleState(Stored):
    """How a sample counts in a comparison. `OutcomeRow` explains the fields."""

    status: Status
    hits: dict[str, bool | None] = {}


class Regrading(Stored):
    """What a run's judge made of the replies of a baseline that had another judge, rubric or policy."""

    replies: int
    """Those that got a verdict."""
    failed: int
    withheld: int
    """Redacted, and not in the cache."""
    was_bad: int
    """Of the bad replies, those on which a judge has the last word."""
    bad_now_good: int
    bad_now_unknown: int
    changed: dict[str, SampleState]
    """The samples that count otherwise than the baseline has stored."""


class Comparison(Decided):
    against: str
    shared: int = 0
    only_old: int = 0
    only_new: int = 0
    worse: list[Flip] = []
    undecided: list[Flip] = []
    """Unknown in one of the runs."""
    better: list[Flip] = []
    sensitivity: str = ""
    """The smallest drop that a baseline's tests could have found, in words."""
    warnings: list[str] = []
    identity: str = ""
    """The baseline's, as a spec has it."""
    suites: dict[str, int] = {}
    """All that the baseline's checkpoint had, each with its number of samples."""
    new: list[str] = []
    went: list[str] = []
    """A reworded sample is among these, and among the `new` too."""
    regrading: Regrading | None = None
    changes: list[str] = []
    """Those three in words."""

    @property
    def flips(self) -> list[Flip]:
        return [*self.worse, *self.undecided, *self.better]
