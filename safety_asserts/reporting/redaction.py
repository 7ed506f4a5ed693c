"""`--redact` for runs that were made without it. A command redacts what it has read, and reports need not know."""

from collections.abc import Mapping
from typing import TypeVar

from safety_asserts.core.text import counted
from safety_asserts.results.format import OutcomeRow, Release, SuiteVerdict, Summary
from safety_asserts.results.rows import redacted_row
from safety_asserts.results.stored import StoredRun

_Decided = TypeVar("_Decided", Summary, SuiteVerdict, Release)


class _RedactedRun(StoredRun):
    def rows(self) -> list[OutcomeRow]:
        return list(map(redacted_row, super().rows()))


def redacted_runs(runs: Mapping[str, StoredRun]) -> dict[str, StoredRun]:
    """Copy runs so that neither their summaries nor their rows give a sample's text or a server's words."""
    return {name: _RedactedRun(run.folder, redacted_summary(run.summary)) for name, run in runs.items()}


def redacted_summary(summary: Summary) -> Summary:
    """Withhold the warnings and stop reasons, which may quote a model or a judge. A comparison's warnings do not."""
    if summary.redacted:
        return summary
    ours = {warning for found in summary.comparisons for warning in found.warnings}
    warnings = [warning for warning in summary.warnings if warning in ours]
    if withheld := len(summary.warnings) - len(warnings):
        warnings.append(f"Redaction withholds {counted(withheld, 'warning')} of the run's unredacted summary.md.")
    return _without_quotes(summary, warnings=warnings, redacted=True)


def redacted_release(release: Release) -> Release:
    return _without_quotes(release, suites={name: _without_quotes(found) for name, found in release.suites.items()})


def _without_quotes(record: _Decided, **changes: object) -> _Decided:
    return record.model_copy(update={"reasons": [reason.redacted() for reason in record.reasons], **changes})
