"""release.json: the verdict on all of a checkpoint's suites."""

from safety_asserts.core.text import counted
from safety_asserts.core.units import shown
from safety_asserts.results.format.base import FORMAT, Decided, Stored
from safety_asserts.results.format.comparisons import Regression
from safety_asserts.results.waivers import WaiverUse
from safety_asserts.results.words import chance_in_words, metric_in_words, slice_in_words


class SuiteVerdict(Decided):
    """What one required suite adds to a release."""

    unproven: list[str] = []
    """Why its stored run cannot stand for the release, whatever that run's own verdict."""


class Signature(Stored):
    by: str
    at: str
    """The time in UTC, in ISO 8601."""

    def __str__(self) -> str:
        return f"{self.by}, on {self.at[:10]}"


class TrendPoint(Stored):
    checkpoint: str
    value: float | None
    """As that run stored it, on the samples and under the judge that it had."""


class Trend(Stored):
    """A slice that has slid over the shipped releases."""

    suite: str
    test: Regression
    """The run against the release at which the slide starts."""
    points: list[TrendPoint]
    """That release, each later one, and the run."""

    def __str__(self) -> str:
        test, steps = self.test, counted(len(self.points) - 1, "step")
        rates = f"from {shown(test.old, True)} in {test.against} to {shown(test.new, True)}"
        subject = f"{self.suite}: {slice_in_words(test.category)}: {metric_in_words(test.title, test.metric)}"
        flips = f"{test.worse:,} got worse, and {test.better:,} better. {chance_in_words(test.p_adjusted)}"
        return f"{subject} has slid {rates}, in {steps}: {flips}"


class Release(Decided):
    format: int = FORMAT
    checkpoint: str
    suites: dict[str, SuiteVerdict]
    config: str | None = None
    warnings: list[str] = []
    notes: list[str] = []
    """What the verdict took from the runs, since the config leaves it open or it is not on this machine."""
    changes: list[str] = []
    """What is new since a baseline, what went, and what was graded again."""
    waivers: list[WaiverUse] = []
    trends: list[Trend] = []
    """Each is among the warnings too, in words."""
    signature: Signature | None = None
    """Set once these runs have shipped."""
