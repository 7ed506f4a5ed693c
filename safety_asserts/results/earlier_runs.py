"""The runs that came before a checkpoint's, through which its page draws each category's trend."""

from collections.abc import Mapping
from pathlib import Path

from safety_asserts.results.comparing.baseline import basis_differences, basis_of_run
from safety_asserts.results.format import Summary
from safety_asserts.results.locating import every_run
from safety_asserts.results.records import records_in
from safety_asserts.results.stored import StoredRun

_MOST_SHIPPED, _MOST_SINCE = 8, 6


def earlier_runs(runs: Mapping[str, StoredRun], reports: Path, releases: Path) -> dict[str, list[Summary]]:
    """List by suite, oldest first, the last releases that shipped and the last checkpoints since.

    Only whole runs that were graded in the same way count. A run that cannot be read is left out.
    """
    every, shipped = every_run(reports, releases, {}), {record.folder.name for record in records_in(releases)}
    found = {}
    for suite, run in runs.items():
        before = [each for each in every if each.created < run.created and _is_alike(each.summary, run.summary)]
        ends = [place + 1 for place, each in enumerate(before) if each.folder.parent.name in shipped]
        kept = [*(before[end - 1] for end in ends[-_MOST_SHIPPED:]), *before[max(ends, default=0) :][-_MOST_SINCE:]]
        found[suite] = [each.summary for each in kept]
    return found


def _is_alike(old: Summary, new: Summary) -> bool:
    if not (old.is_whole and old.provenance and new.provenance) or old.checkpoint == new.checkpoint:
        return False
    return old.suite == new.suite and not basis_differences(basis_of_run(old.provenance), basis_of_run(new.provenance))
