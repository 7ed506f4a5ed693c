"""The names of the files, and what all their records share."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

from safety_asserts.core.types import Verdict
from safety_asserts.results.reasons import Reason, because, in_words, verdict_of

FORMAT = 1
SUMMARY_JSON, SUMMARY_MD, OUTCOMES = "summary.json", "summary.md", "outcomes.jsonl"
COUNTEREXAMPLES, COUNTEREXAMPLE_PICTURES = "counterexamples.jsonl", "counterexamples"
RELEASE_JSON, RELEASE_MD, ALLURE_PAGE = "release.json", "release.md", "allure.html"
"""In a checkpoint's folder."""
PARTIAL = "partial"
"""In a suite's folder: where a partial run goes when a whole one is there."""
LATER_BLOCK = "blocked"
"""Beside that: a copy of such a run that stopped early to block, or that may stop early and has not finished."""

Better = Literal["higher", "lower"]


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Decided(Stored):
    """A record that has a verdict, with its reasons."""

    verdict: Verdict = "inconclusive"
    reasons: list[Reason] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reason(self) -> str:
        return in_words(self.reasons)

    def decided_by(self, reasons: Iterable[Reason]) -> Self:
        """Copy the record with these reasons, and the verdict that follows from them."""
        reasons = list(reasons)
        return self.model_copy(update={"verdict": verdict_of(reasons), "reasons": reasons})

    @model_validator(mode="before")
    @classmethod
    def _from_a_sentence(cls, stored: Any) -> Any:
        """Read a record of a release that stored only `reason`. That of an unfinished run may quote a server."""
        if not isinstance(stored, dict) or "reasons" in stored or not isinstance(stored.get("reason"), str):
            return stored
        suite, verdict = stored.get("suite", ""), stored.get("verdict", "inconclusive")
        text = stored["reason"].removeprefix(f"{suite}: ")
        is_a_stop = not stored.get("finished", not suite) and verdict != "pass"
        reason = because(verdict, "stopped", quote=text) if is_a_stop else because(verdict, "sentence", text=text)
        return stored | {"reasons": [reason.of_suite(suite)]}
