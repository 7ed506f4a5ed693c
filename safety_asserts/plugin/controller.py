"""pytest's hooks over a session: they start it, tell it how the tests went, and show its verdict."""

import gc
import pickle
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.text import counted, inert, near_path, one_line, printable
from safety_asserts.engine.process import EngineProcess
from safety_asserts.plugin.locations import CONTROLLER, HANDED_OVER
from safety_asserts.plugin.options import IGNORES_EARLIER_RUNS, TAKEN_NAMES, read_settings
from safety_asserts.plugin.overhead import IDLE_ENGINE, end_workers, trim_reports
from safety_asserts.reporting.blocks import Block, Facts
from safety_asserts.reporting.findings import as_release
from safety_asserts.reporting.progress import Progress, said_if_slow
from safety_asserts.reporting.terminal import last_line, release_parts, rendered, summary_parts
from safety_asserts.results.conclude import SuiteTestResult
from safety_asserts.results.format import RELEASE_MD, SUMMARY_MD, Release, Summary
from safety_asserts.results.plan import RunPlan, SuiteTest
from safety_asserts.results.stored import report_folder
from safety_asserts.session.session import Session

_THE_VERDICT = "the verdict"
_TOO_MANY_FOR_WORKERS = 10_000
_LETTERS = {"bad": "b", "unknown": "?", "unavailable": "-"}


def take_over(config: pytest.Config, folder: Path) -> None:
    """Under xdist, starts the run from the first plan that a worker hands in."""
    if not config.pluginmanager.has_plugin(CONTROLLER):
        keep_output_inert(config)
        worker_path, packed = pickle.loads((folder / HANDED_OVER).read_bytes())
        sys.path += [entry for entry in worker_path if entry not in sys.path]
        plan: RunPlan = pickle.loads(packed)
        plan.settings = read_settings(config)
        if sum(len(suite.tests) for suite in plan.suites) >= _TOO_MANY_FOR_WORKERS:
            plan.notes.append("Each worker holds every test, and none speeds up a model. To save memory, leave out -n.")
        Controller(config, Session(plan, folder)).start()


def keep_output_inert(config: pytest.Config) -> None:
    """Breaks up CI runners' commands in all that pytest prints, since its ids and messages hold users' text too."""
    if config.pluginmanager.has_plugin("terminalreporter"):
        writer = config.get_terminal_writer()
        write = writer.write
        writer.write = lambda text, **options: write(inert(text), **options)  # type: ignore[method-assign]


class Controller:
    def __init__(self, config: pytest.Config, session: Session) -> None:
        self._config, self._session = config, session
        self._progress: Progress | None = None
        self._results: dict[str, SuiteTestResult] = {}
        self._failures = 0
        self._has_started = self._was_interrupted = False
        self._is_verbose = config.get_verbosity() > 0
        self._is_brief = len(session.plan.suites) > 1 and not self._is_verbose
        self._has_several = len(session.plan.suites) > 1 or session.plan.is_a_release
        self._opening = ""
        config.pluginmanager.register(self, CONTROLLER)
        trim_reports(config)
        if "--model" in config.stash.get(TAKEN_NAMES, []) and not session.plan.settings.model:
            cause = "--model belongs to another plugin or conftest here."
            session.plan.problems.append(SetupError(cause, "Write --safety-model instead."))
        if config.stash.get(IGNORES_EARLIER_RUNS, False):
            session.plan.notes.append("--lf and --sw are ignored: a verdict needs every gate. The cache is the retry.")

    def start(self) -> None:
        with self._as_usage_error(), said_if_slow("checking the model, the judge and the data"):
            self._session.start(partial(EngineProcess, idle=self._config.stash.get(IDLE_ENGINE, None)))
        self._has_started = True
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            self._opening = "\n".join(self._session.opening_lines(is_brief=self._is_brief))
            terminal.write_line(printable(self._opening))
            terminal.flush()
            self._progress = Progress(self._session.journal, self._session.total, is_brief=self._is_brief)
            rendered([], 0, colour=False)  # Loads the summary's code, while the engine has nothing to show yet.
        gc.freeze()  # Tests and samples live to the end, and every full collection would walk them again.

    def dry_run(self) -> None:
        with self._as_usage_error():
            self._config.get_terminal_writer().line(printable("\n".join(self._session.dry_run())))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._progress:
            self._progress.erase()
        earlier = self._results.get(report.nodeid)
        if report.failed:
            self._results[report.nodeid] = SuiteTestResult("failed")
            self._failures += 1
            most = self._config.getoption("maxfail")
            if most and self._failures >= most and not self._session.is_engine_done():
                self._session.halt(f"The run was stopped after {counted(most, 'failure')}.")
        elif earlier and earlier.state == "failed":
            return
        elif report.skipped:
            is_tolerated = hasattr(report, "safety_status")
            self._results[report.nodeid] = SuiteTestResult("tolerated" if is_tolerated else "skipped")
        elif report.passed and report.when == "call":
            self._results[report.nodeid] = SuiteTestResult("passed", getattr(report, "safety_measured", ()))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        if status := getattr(report, "safety_status", None):
            return status, "" if self._is_brief else _LETTERS[status], (status.upper(), {"yellow": True})
        # A dot for each sample of a release would fill the screen.
        is_plain = (report.skipped or (report.passed and report.when == "call")) and not hasattr(report, "wasxfail")
        if self._is_brief and is_plain and self._test_of(report):
            return report.outcome, "", (report.outcome.upper(), {})
        return None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._was_interrupted = excinfo.type is KeyboardInterrupt  # xdist stops a run with a subclass of it.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._end_progress()
        if not self._has_started:
            return (yield)
        self._session.halt("The run was interrupted." if self._was_interrupted else "pytest stopped early.")
        if self._session.journal.is_finished and not self._was_interrupted:
            end_workers(self._config)
        self._session.finish(self._results)
        if not self._was_interrupted:
            self._fail_what_no_test_did()
        yield  # Other plugins set the exit status too, and the verdict has the last word.
        is_undecided = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.INTERRUPTED)
        if is_undecided and not (self._was_interrupted or self._session.verdict == "pass"):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._has_several and self._config.pluginmanager.has_plugin("terminalreporter"):
            release, summaries = self._as_release()
            self._show([last_line(release, summaries, summaries.values())])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        plan, runs = self._session.plan, self._session.runs
        if self._has_several and runs:
            terminalreporter.section(one_line(f"{'release' if plan.is_a_release else 'suites on'} {plan.checkpoint}"))
            parts = release_parts(*self._as_release(), in_full=not self._is_brief, said=self._opening)
            folder = report_folder(plan.settings.reports, plan.checkpoint)
            report = folder / RELEASE_MD if plan.is_a_release and self._session.release else folder
            self._show([*parts, Facts([("Report", near_path(report))])])
        with self._without_repeats(terminalreporter):
            yield
        for run in [] if self._has_several else runs:  # Last of all, where the eye lands.
            terminalreporter.section(one_line(f"{run.summary.suite} on {run.summary.checkpoint}"))
            self._show(summary_parts(run.summary, near_path(run.folder / SUMMARY_MD)))

    def pytest_unconfigure(self) -> None:
        self._end_progress()
        self._session.close()

    def _show(self, blocks: Iterable[Block]) -> None:
        writer = self._config.get_terminal_writer()
        writer.line(rendered(blocks, writer.fullwidth, writer.hasmarkup))

    def _as_release(self) -> tuple[Release, dict[str, Summary]]:
        session, summaries = self._session, {run.summary.suite: run.summary for run in self._session.runs}
        stored = session.release if session.plan.is_a_release else None
        return as_release(list(summaries.values()), session.reasons, stored), summaries

    def _test_of(self, report: pytest.TestReport) -> SuiteTest | None:
        tests = (plan.tests for plan in self._session.plan.suites)
        return next((each[report.nodeid] for each in tests if report.nodeid in each), None)

    @contextmanager
    def _without_repeats(self, terminal: pytest.TerminalReporter) -> Iterator[None]:
        """Keep pytest from printing failures that our own lines give. Its count and its JUnit file still have them."""
        kept: dict[str, list[pytest.TestReport]] = {
            key: terminal.stats[key] for key in ("failed", "error") if key in terminal.stats
        }
        if not self._is_verbose:
            terminal.stats |= {key: [each for each in kept[key] if not self._is_a_repeat(each)] for key in kept}
        try:
            yield
        finally:
            terminal.stats |= kept

    def _is_a_repeat(self, report: pytest.TestReport) -> bool:
        text, test, stop = report.longreprtext, self._test_of(report), self._session.journal.stop_reason
        if test and stop and text.strip() == stop:
            return True
        is_a_verdict = (test.gate or test.is_comparison) if test else report.head_line == _THE_VERDICT
        return bool(self._is_brief and is_a_verdict and text.startswith(("fail: ", "inconclusive: ")))

    def _fail_what_no_test_did(self) -> None:
        """Reports a failed test for a verdict that blocks, so that pytest's count and JUnit are never green over it."""
        session = self._session
        for plan, run in zip(session.plan.suites, session.runs, strict=True):
            has_failed = any(self._results[node].state == "failed" for node in plan.tests.keys() & self._results.keys())
            if run.summary.verdict != "pass" and not has_failed:
                node = next(iter(plan.tests)).partition("[")[0].rpartition("::")[0]
                self._report_failure(node, f"{run.summary.verdict}: {run.summary.reason}")
        if session.verdict != "pass" and not self._failures:
            self._report_failure("suites", f"{session.verdict}: {session.reason}")

    def _report_failure(self, node: str, text: str) -> None:
        report = partial(pytest.TestReport, node, (node.partition("::")[0], None, _THE_VERDICT), {})
        phases = report("passed", None, "setup"), report("failed", text, "call"), report("passed", None, "teardown")
        for phase in phases:
            self._config.hook.pytest_runtest_logreport(report=phase)

    def _end_progress(self) -> None:
        if progress := self._progress:
            self._progress = None
            progress.close()

    @contextmanager
    def _as_usage_error(self) -> Iterator[None]:
        problems = Problems()
        with problems.gather():
            yield
        if problems.errors:
            if syrupy := self._config.pluginmanager.get_plugin("syrupy"):
                self._config.pluginmanager.unregister(syrupy)  # It would bury the message under workers' warnings.
            raise pytest.UsageError(problems.message())
