"""Writing Allure's results folder."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from allure_commons import model2
from allure_commons.logger import AllureFileLogger

from safety_asserts.core.text import counted, one_line, printable, text_hash
from safety_asserts.core.writing import write_atomically
from safety_asserts.reporting.allure.attachments import Attached
from safety_asserts.reporting.allure.entries import CATEGORIES, VERDICTS, Entry, entries_of, release_entry, sample_entry
from safety_asserts.reporting.layout import headline
from safety_asserts.results.format import OutcomeRow, Release, Summary
from safety_asserts.results.stored import StoredRun

_MEDIA_TYPES = {"txt": "text/plain", "png": "image/png", "jpg": "image/jpeg"}
_MOST_STEPS = 100


def write_results(
    runs: Sequence[StoredRun],
    folder: Path,
    *,
    release: Release | None = None,
    say: Callable[[str], None] = lambda progress: None,
) -> None:
    logger, summaries = AllureFileLogger(folder), [run.summary for run in runs]
    if release:
        entry = release_entry(release, {summary.suite: summary for summary in summaries})
        logger.report_result(_result(entry, runs[0], max(map(milliseconds, runs)), _attachments(entry, folder)))
    for run in runs:
        say(f"Writing the results of {run.summary.suite}: {counted(run.summary.samples.selected, 'sample')}.")
        moment, steps = milliseconds(run), _Steps(run, folder)
        for entry in entries_of(run):
            result = _result(entry, run, moment, _attachments(entry, folder))
            result.steps = steps.behind(entry)
            logger.report_result(result)
    statuses = ["failed", "broken", "skipped"]
    kinds = [{"name": kind, "messageRegex": f"(?s){kind}: .*", "matchedStatuses": statuses} for kind in CATEGORIES]
    write_atomically(folder / "categories.json", [json.dumps(kinds)])
    lines = (f"{_escaped(name)}={_escaped(value)}\n" for name, value in _environment(summaries, release).items())
    write_atomically(folder / "environment.properties", lines)


class _Steps:
    """Lists the samples behind a figure as its steps, so that they open where the figure is."""

    def __init__(self, run: StoredRun, folder: Path) -> None:
        self._run, self._folder = run, folder
        self._new = partial(model2.TestStepResult, start=milliseconds(run), stop=milliseconds(run))
        self._made: dict[str, model2.TestStepResult] = {}

    def behind(self, entry: Entry) -> list[model2.TestStepResult]:
        rows = sorted(entry.samples(), key=lambda row: row.status == "good")
        steps = list(map(self._step, rows[:_MOST_STEPS]))
        if left_out := len(rows) - len(steps):
            way = f"To list all: {entry.command}" if entry.command else "Flips names them all."
            steps.append(self._new(name=one_line(f"{left_out:,} more. {way}", 600), status="skipped"))
        return steps

    def _step(self, row: OutcomeRow) -> model2.TestStepResult:
        if row.id not in self._made:
            sample = sample_entry(self._run, row)
            name, attachments = one_line(f"{row.id}: {sample.message}", 400), _attachments(sample, self._folder)
            self._made[row.id] = self._new(name=name, status=sample.status, attachments=attachments)
        return self._made[row.id]


def milliseconds(run: StoredRun) -> int:
    return int(datetime.fromisoformat(run.created).timestamp() * 1000)


def _result(entry: Entry, run: StoredRun, moment: int, attachments: list[model2.Attachment]) -> model2.TestResult:
    kind, category = entry.group
    parent = VERDICTS if kind == VERDICTS else f"{entry.suite}: {kind.lower()}"
    labels = {"parentSuite": parent, "suite": category, "epic": entry.suite}
    labels |= {"feature": category, "story": kind, "severity": "normal" if kind == "Samples" else "blocker"}
    lead = "" if entry.status == "passed" else f"{entry.kind}: "
    return model2.TestResult(
        uuid=text_hash(f"{entry.history_id} {run.summary.checkpoint} {moment}")[:32],
        name=one_line(entry.name),
        fullName=one_line(f"{entry.suite}.{kind.lower()}.{entry.key or entry.name}".lstrip("."), 400),
        historyId=entry.history_id,
        testCaseId=entry.history_id,
        status=entry.status,
        statusDetails=model2.StatusDetails(message=printable(lead + entry.message)),
        labels=[model2.Label(name, one_line(value)) for name, value in labels.items() if value],
        # Excluded, or Allure would take a sample with other scores for another test.
        parameters=[model2.Parameter(one_line(key), one_line(value), True) for key, value in entry.parameters.items()],
        attachments=attachments,
        start=moment,
        stop=moment,
    )


def _attachments(entry: Entry, folder: Path) -> list[model2.Attachment]:
    return [written for each in entry.attached() if (written := _attach(each, folder))]


def _attach(attached: Attached, folder: Path) -> model2.Attachment | None:
    """Write an attachment under its content's hash, so that one that many results share is written once."""
    content = printable(attached.content).encode() if isinstance(attached.content, str) else attached.content()
    if not content:
        return None
    path = folder / f"{hashlib.sha256(content).hexdigest()[:32]}-attachment.{attached.extension}"
    if not path.exists():
        path.write_bytes(content)
    return model2.Attachment(one_line(attached.name), path.name, _MEDIA_TYPES[attached.extension])


def _environment(summaries: Sequence[Summary], release: Release | None) -> dict[str, str]:
    """List the facts for Allure's overview. What blocks comes first, since it shows only a few lines."""
    verdicts = {summary.suite: headline(summary) for summary in summaries}
    found = {"Checkpoint": summaries[0].checkpoint}
    if release:
        found["Release"] = headline(release)
        verdicts |= {name: headline(each) for name, each in release.suites.items()}
    for name, text in sorted(verdicts.items(), key=lambda each: each[1]):  # FAIL, INCONCLUSIVE, PASS.
        found[f"Verdict on {name}"] = text
    for summary in summaries:
        if origin := summary.provenance:
            found["Model"] = origin.model.name
            found |= {f"Judge of {summary.suite}": origin.judge.name} if origin.judge else {}
            found[f"Data of {summary.suite}"] = f"{summary.samples.selected:,} samples, hash {origin.data_sha256[:12]}"
            found["Packages"] = ", ".join(f"{name} {version}" for name, version in origin.packages.items())
    return found


def _escaped(text: str) -> str:
    """Escape text for a Java properties file."""
    return re.sub(r"[\\ :=#!]", r"\\\g<0>", one_line(text, 600))
