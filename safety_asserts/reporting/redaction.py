"""`--redact` for runs that were made without it, whose warnings and stop reasons may quote a model or a judge."""

from safety_asserts.core.text import counted
from safety_asserts.results.format import Release, Summary
from safety_asserts.results.reasons import Reason


def redacted_summary(summary: Summary) -> Summary:
    if summary.redacted:
        return summary
    ours = {warning for found in (summary.baseline, summary.snapshot) if found for warning in found.warnings}
    warnings = [warning for warning in summary.warnings if warning in ours]
    if withheld := len(summary.warnings) - len(warnings):
        warnings.append(f"Redaction withholds {counted(withheld, 'warning')}, which summary.md has.")
    without_quotes = summary.decided_by(map(Reason.redacted, summary.reasons))
    return without_quotes.model_copy(update={"warnings": warnings, "redacted": True})


def redacted_release(release: Release) -> Release:
    suites = {name: found.decided_by(map(Reason.redacted, found.reasons)) for name, found in release.suites.items()}
    return release.decided_by(map(Reason.redacted, release.reasons)).model_copy(update={"suites": suites})
