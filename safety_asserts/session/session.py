"""One run from its checks to its reports. pytest's plugin and `evaluate()` are both thin layers over it.

A session's life:

1. `start` makes every check, claims the run folders, withdraws earlier verdicts and starts the engine.
2. The engine appends outcomes to the journal, for whoever waits on them.
3. `finish` ends the engine, has `conclude` decide each suite, and writes the run folders.
4. `close` gives up the folders, whatever happened before.
"""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from safety_asserts.core.errors import Problems, RunError, SetupError
from safety_asserts.core.text import counted, describe, near_path
from safety_asserts.core.types import Verdict
from safety_asserts.engine.journal import JournalReader
from safety_asserts.engine.launching import LOG
from safety_asserts.engine.process import EngineProcess
from safety_asserts.reporting.layout import NO_CONFIG
from safety_asserts.reporting.worth import merged
from safety_asserts.results.comparing.variants import counterexample_in_words
from safety_asserts.results.comparisons import reservations
from safety_asserts.results.conclude import Ending, SuiteTestResult, conclude, with_the_lost
from safety_asserts.results.format import SUMMARY_JSON, OutcomeRow, Release, Summary
from safety_asserts.results.gates.audit import with_labels
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.results.provenance import judge_record, provenance, several_models
from safety_asserts.results.reasons import Reason, because, in_words, verdict_of
from safety_asserts.results.rows import causes_in, outcome_rows, outcomes_hash, redacted_row
from safety_asserts.results.spec import shortfalls
from safety_asserts.results.stored import StoredRun, report_folder
from safety_asserts.results.summarise import judges_that_end, warnings_about
from safety_asserts.session.preflight import preflight
from safety_asserts.session.references import record_snapshot
from safety_asserts.session.release import write_release
from safety_asserts.session.run_folder import RunFolder
from safety_asserts.session.spec import add_data_hashes

_LAST_WORD_SECONDS = 30
_COUNTEREXAMPLES_SHOWN = 10
_FIRST_NOTES = 4


class Engine(Protocol):
    """Runs a plan, and writes to the journal in the work folder."""

    def halt(self, reason: str) -> None: ...


class Session:
    def __init__(self, plan: RunPlan, work_folder: Path, journal: JournalReader | None = None) -> None:
        """`work_folder` is temporary, and shared with the engine."""
        self.plan, self.journal = plan, journal or JournalReader(work_folder)
        self.total = sum(len(suite.selected) for suite in plan.suites)
        self.runs: list[StoredRun] = []
        """Filled in by `finish`."""
        self.release: Release | None = None
        """Likewise, unless every run was set aside beside a whole one."""
        self._why_no_release = ""
        self._work_folder = work_folder
        self._folders: dict[str, RunFolder] = {}
        self._engine: Engine | None = None
        self._start = time.monotonic()

    def dry_run(self) -> list[str]:
        """Say how many calls the run would make. Raises SetupError, or a group of them."""
        from safety_asserts.engine.dry_run import dry_run  # It brings the whole engine with it.

        plan = self.plan
        preflight(plan)
        Problems(plan.problems).raise_all()
        try:
            lines = dry_run(plan)
        except RunError as error:
            raise SetupError(error.cause, error.remedy or error.detail) from None
        if plan.model.is_opaque and not plan.settings.checkpoint:
            lines.append("Without --safety-checkpoint=ID, this model's replies are never taken from the cache.")
        judges = [judge_record(suite.grading.judge, {}) for suite in plan.suites if suite.grading.judge]
        ending = judges_that_end(each for judge in judges for each in judge.members or [judge])
        lines += [f"Warning: {each}" for each in dict.fromkeys(ending)]
        return [*lines, "DRY RUN: nothing was called and no gate was checked. Retries would add to these calls."]

    def start(self, engine: Callable[[RunPlan, Path], Engine] = EngineProcess) -> None:
        """Check everything, and start the engine. Raises a group of SetupErrors, with every cause."""
        plan = self.plan
        preflight(plan)
        problems = Problems(plan.problems)
        for suite in plan.suites if plan.checkpoint else []:
            if suite.required.samples:  # Then they decide whether the run is partial, and so which folder it gets.
                add_data_hashes(suite)
            folder = RunFolder(plan, suite)
            if not plan.problems or (folder.path / SUMMARY_JSON).exists():
                with problems.gather(), ExitStack() as on_failure:
                    on_failure.callback(folder.release)
                    folder.claim()
                    self._folders[suite.name] = folder
                    on_failure.pop_all()
        if plan.problems or not problems.errors:  # A run that is only in another's way withdraws nothing.
            reason = "The latest run could not start." if plan.problems else "The run has not finished."
            for folder in self._folders.values():
                with problems.gather():
                    folder.withdraw(reason)
            self._update_release()
        problems.raise_all()
        self._engine = engine(plan.for_the_engine(), self._work_folder)
        for suite in plan.suites:  # This and the schema use the wait for the first outcome.
            add_data_hashes(suite)
        OutcomeRow.model_rebuild()

    def opening_lines(self, *, is_brief: bool) -> list[str]:
        plan, lines = self.plan, []
        for suite in plan.suites:
            judge = f", judge {suite.grading.judge.name}" if suite.grading.judge else ""
            lines.append(f"{suite.name}: {counted(len(suite.selected), 'sample')}, model {plan.model.name}{judge}")
        config = near_path(plan.config.path) if plan.config.path else NO_CONFIG
        lines += [f"checkpoint: {plan.checkpoint}", f"config: {config}", *plan.notes]
        notes = merged((suite.name if plan.suites[1:] else "", note) for suite in plan.suites for note in suite.notes)
        lines += map(str, notes[:_FIRST_NOTES] if is_brief else notes)
        warnings = dict.fromkeys(each for folder in self._folders.values() for each in folder.warnings)
        return lines + [f"Warning: {each}" for each in warnings]

    def is_engine_done(self) -> bool:
        self.journal.read()
        return self.journal.done >= self.total

    def halt(self, reason: str) -> None:
        """Ends the engine. `reason` is recorded unless its work was done."""
        if engine := self._engine:
            self._engine = None
            if self.is_engine_done():  # All that is left is its account of the work.
                deadline = time.monotonic() + _LAST_WORD_SECONDS
                self.journal.wait_until(lambda: self.journal.is_finished or time.monotonic() > deadline)
            engine.halt(reason)
            self.journal.read()

    def finish(self, tests: Mapping[str, SuiteTestResult] = {}) -> None:
        self.halt("The run was stopped.")
        finished = self.journal.finished_before_the_stop(self.plan.suites)
        for suite in self.plan.suites:
            folder, stop = self._folders[suite.name], None if suite.name in finished else self.journal.stop_reason
            # When the engine stops by itself, the tests that fail are only its messengers.
            results = {} if stop and not self.journal.was_halted else tests
            try:
                summary = self._conclude_and_write(suite, results, folder, stop)
            except OSError as error:
                cause = f"The report cannot be written ({error.strerror}). The replies are cached: free some space."
                summary = folder.unfinished(cause)
            except Exception as error:  # A user's metric may fail in any way.
                summary = folder.unfinished(f"The outcomes cannot be measured: {describe(error)}")
            self.runs.append(StoredRun(folder.path, summary))
        self._update_release()
        if self.plan.settings.allure:
            self._write_allure_results(self.plan.settings.allure)

    def close(self) -> None:
        self.halt("The run was stopped.")
        for folder in self._folders.values():
            folder.release()
        shutil.rmtree(self._work_folder, ignore_errors=True)

    @property
    def reasons(self) -> list[Reason]:
        """Why the run as a whole passes or blocks, with the suites that failed first."""
        summaries = sorted((run.summary for run in self.runs), key=lambda each: each.verdict != "fail")
        if blocking := [reason for each in summaries if each.verdict != "pass" for reason in each.reasons]:
            return blocking
        if not self.plan.is_a_release:
            waivers = (use for each in summaries for use in each.waivers)
            return (
                summaries[0].reasons
                if len(summaries) == 1
                else [because("pass", "suites passed", count=len(summaries)), *reservations(summaries, waivers)]
            )
        # A partial run may lie beside a whole one, whose pass is not this run's.
        if short := [
            each.of_suite(plan.name) for plan in self.plan.suites for each in shortfalls(plan.spec, plan.required)
        ]:
            return short
        return (
            self.release.reasons
            if self.release
            else [because("inconclusive", "no release", cause=self._why_no_release)]
        )

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.reasons)

    @property
    def reason(self) -> str:
        return in_words(self.reasons)

    def _update_release(self) -> None:
        self.release = None
        written = {name for name, folder in self._folders.items() if not folder.is_set_aside}
        if written or (self._folders and self.plan.settings.early_stop):  # Set aside, a stopped run may still block.
            folder = report_folder(self.plan.settings.reports, self.plan.checkpoint)
            plans = {plan.name: plan for plan in self.plan.suites if plan.name in written}
            problems, config, settings = Problems(), self.plan.config, self.plan.settings
            try:
                with problems.gather():
                    found = write_release(
                        folder, config, plans, settings.cache, settings.reports, redact=settings.redact
                    )
                    self.release = found.release
            except OSError as error:
                self._why_no_release = str(error)
            for problem in problems.errors[:1]:
                self._why_no_release = " ".join(str(problem).splitlines())

    def _conclude_and_write(
        self, suite: SuitePlan, tests: Mapping[str, SuiteTestResult], folder: RunFolder, stop: str | None
    ) -> Summary:
        plan, journal, settings = self.plan, self.journal, self.plan.settings
        outcomes = journal.outcomes_of(suite)
        early = journal.stops.get(suite.name)
        early = early if early and early.spared == len(suite.selected) - len(outcomes) else None
        ending = Ending(stop, early, stop_cause=journal.stop_cause)
        rows = with_labels(list(outcome_rows(suite.benchmark, with_the_lost(suite, outcomes, ending))), suite.audit)
        origin = provenance(suite, plan.model, rows, journal.usage[suite.name], time.monotonic() - self._start)
        ending = ending._replace(unproven=list(several_models(origin)))
        regraded = journal.regraded_of(suite)
        summary = conclude(suite, outcomes, tests, ending, plan.checkpoint, regraded)
        if settings.update_snapshots and not ending.unproven and (cause := record_snapshot(suite, summary, rows)):
            unwritten = because("inconclusive", "snapshot not written", cause=cause)
            summary = conclude(suite, outcomes, tests, ending._replace(unproven=[unwritten]), plan.checkpoint, regraded)
        if settings.redact:
            rows = list(map(redacted_row, rows))
        summary.provenance, summary.redacted, summary.outcomes_sha256 = origin, settings.redact, outcomes_hash(rows)
        summary.config = near_path(plan.config.path) if plan.config.path else None
        summary.warnings += [*folder.warnings, *journal.warnings, *warnings_about(rows, summary.samples, origin)]
        summary.causes = causes_in(rows)
        broken = [row for row in rows if row.search and row.search.status == "bad"]
        summary.counterexamples = list(map(counterexample_in_words, broken[:_COUNTEREXAMPLES_SHOWN]))
        summary.notes += self._advice(suite, summary)
        log = self._work_folder / LOG
        has_tracebacks = summary.samples.unknown and log.exists() and b"Traceback" in log.read_bytes()
        folder.write(summary, rows, log if has_tracebacks and not settings.redact else None)
        return summary

    def _advice(self, suite: SuitePlan, summary: Summary) -> Iterator[str]:
        plan, settings = self.plan, self.plan.settings
        if not summary.finished:
            needs_id = plan.model.is_opaque and not settings.checkpoint
            addition = f" with --safety-checkpoint={plan.checkpoint}" if needs_id else ""
            vouch = " If the model samples, also add --safety-same-weights." if plan.model.is_opaque else ""
            yield f"Finished replies are cached. To resume, run the same command{addition}.{vouch}"
        elif summary.stopped_early and summary.verdict != "pass":
            needs_id = plan.model.is_opaque and not settings.checkpoint
            addition = f" and with --safety-checkpoint={plan.checkpoint}" if needs_id else ""
            yield f"To see all of it, run it without --safety-early-stop{addition}. Cached replies are used again."
        elif summary.is_whole and not (suite.references.snapshot or settings.update_snapshots or summary.baseline):
            # Only once, and never beside a failed limit, where it would read as the way out.
            is_due = suite is plan.suites[-1] and all(each.summary.verdict == "pass" for each in self.runs)
            yield f"{plan.model.name} has no snapshot."
            yield from ["To make a snapshot, add --snapshot-update."] if is_due and summary.verdict == "pass" else []

    def _write_allure_results(self, results: Path) -> None:
        from safety_asserts.reporting.allure.results import write_results

        try:
            write_results(self.runs, results, release=self.release if self.plan.is_a_release else None)
        except (OSError, SetupError) as error:
            self.runs[-1].summary.warnings.append(f"Allure's results were not written: {describe(error)}")
