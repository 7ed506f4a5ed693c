"""One suite's run folder while a run owns it.

It never holds half a file, or an earlier run's pass. A partial run never replaces a whole one, and two runs never mix.
"""

import io
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.text import digest, near_path
from safety_asserts.core.types import COUNTEREXAMPLE, Edit, Sample, Trial
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.edits import applied, from_object
from safety_asserts.data.images import Picture
from safety_asserts.engine.launching import LOG
from safety_asserts.reporting.markdown import as_markdown
from safety_asserts.results.format import (
    ALLURE_PAGE,
    COUNTEREXAMPLE_PICTURES,
    COUNTEREXAMPLES,
    LATER_BLOCK,
    OUTCOMES,
    PARTIAL,
    SUMMARY_JSON,
    SUMMARY_MD,
    ModelRecord,
    OutcomeRow,
    Summary,
)
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.results.provenance import model_record
from safety_asserts.results.reasons import because
from safety_asserts.results.rows import outcome_lines, summary_text
from safety_asserts.results.spec import shortfalls
from safety_asserts.results.stored import read_run, report_folder

_PICTURE_SIDE = 768


class RunFolder:
    def __init__(self, run: RunPlan, plan: SuitePlan) -> None:
        self._run, self._plan = run, plan
        self._main = self.path = report_folder(run.settings.reports, run.checkpoint, plan.name)
        self._lock = FileLock(self._main.with_name(f".{plan.name}.lock"), thread_local=False)
        self.warnings: list[str] = []

    @property
    def is_set_aside(self) -> bool:
        return self.path != self._main

    @property
    def _is_partial(self) -> bool:
        return bool(self._plan.narrowings or shortfalls(self._plan.spec, self._plan.required))

    def claim(self) -> None:
        """Lock the folder, and choose where this run goes. Raises SetupError, having changed nothing."""
        run, plan = self._run, self._plan
        with self._explained():
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                cause = f"Another run is writing to {near_path(self._main)}."
                raise SetupError(
                    cause, "Wait for it to end, or give this run another --safety-checkpoint=ID."
                ) from None
        earlier = _summary_in(self._main)
        # A run that may stop early replaces another model's, as it would without that option.
        may_stop = plan.may_stop_early and not (earlier and self._is_another_models(earlier))
        if earlier and earlier.is_whole and (self._is_partial or may_stop):
            self.path = self._main / PARTIAL
        if not run.problems:
            self._check_the_model(earlier)

    def withdraw(self, reason: str) -> None:
        """Replace an earlier verdict with an unfinished one, so that it is never taken for this run's."""
        with self._explained():
            if not self.is_set_aside:
                self._remove_what_is_outdated()
            for name in (LOG, COUNTEREXAMPLES):
                (self.path / name).unlink(missing_ok=True)
            shutil.rmtree(self.path / COUNTEREXAMPLE_PICTURES, ignore_errors=True)
            self._write_summary(self.unfinished(reason))

    def unfinished(self, reason: str) -> Summary:
        summary = Summary(suite=self._plan.name, checkpoint=self._run.checkpoint, warnings=self.warnings)
        return summary.decided_by([because("inconclusive", "stopped", quote=reason).of_suite(summary.suite)])

    def write(self, summary: Summary, rows: Sequence[OutcomeRow], log: Path | None) -> None:
        if self.is_set_aside and summary.is_whole:  # It might have stopped early, and did not.
            self.path = self._main
            self.withdraw("The run has not finished.")
        elif self.is_set_aside:
            summary.notes.append(f"The whole run in {near_path(self._main)} is kept as it was.")
        _write_counterexamples(self.path, self._plan, rows)
        write_atomically(self.path / OUTCOMES, outcome_lines(rows))
        if log:
            shutil.copyfile(log, self.path / LOG)
            summary.notes.append(f"Tracebacks are in {LOG}, beside the report.")
        self._write_summary(summary)

    def release(self) -> None:
        self._lock.release()

    def _is_another_models(self, summary: Summary) -> bool:
        if self._run.problems or not summary.provenance:  # This run's model may be unknown then.
            return False
        return summary.provenance.model.fingerprint != model_record(self._run.model, 0, {}).fingerprint

    def _check_the_model(self, earlier: Summary | None) -> None:
        run, model = self._run, model_record(self._run.model, 0, {})
        beside = [_summary_in(folder) for folder in sorted(self._main.parent.glob("*/")) if folder != self._main]
        for summary in filter(None, [earlier, *beside]):
            if not (summary.provenance and self._is_another_models(summary)):
                continue
            other = summary.provenance.model
            stated = f"{run.checkpoint} holds a run of {summary.suite} by {other.name} ({_identity(other)})"
            stated += f", and this is {model.name} ({_identity(model)})."
            if summary is earlier and self.is_set_aside:
                remedy = "Give this partial run another --safety-checkpoint=ID, or run the whole suite to replace that."
                raise SetupError(f"The checkpoint {stated}", remedy)
            fate = " That run is replaced." if summary is earlier else ""
            self.warnings.append(f"ANOTHER MODEL HAS THIS CHECKPOINT ID. {stated}{fate}")
            return

    def _remove_what_is_outdated(self) -> None:
        for name in (PARTIAL, LATER_BLOCK):
            shutil.rmtree(self._main / name, ignore_errors=True)
        if not self._is_partial or (self._main / SUMMARY_JSON).exists():
            (self._main.parent / ALLURE_PAGE).unlink(missing_ok=True)

    def _write_summary(self, summary: Summary) -> None:
        # Removed first: on a full disk, the old verdict must go even if the new one cannot be written.
        for name in (SUMMARY_JSON, SUMMARY_MD):
            (self.path / name).unlink(missing_ok=True)
        write_atomically(self.path / SUMMARY_MD, [as_markdown(summary)])
        write_atomically(self.path / SUMMARY_JSON, [summary_text(summary)])
        if self.is_set_aside:
            self._overrule_the_whole_run(summary)

    def _overrule_the_whole_run(self, summary: Summary) -> None:
        """Keep a copy of a run that stopped early to block. One that may yet do so blocks until it has finished."""
        copy, blocks = self._main / LATER_BLOCK, _stopped_to_block(summary)
        has_blocked = (earlier := _summary_in(copy)) and earlier.finished
        if blocks or not (self._is_partial or has_blocked):
            shutil.rmtree(copy, ignore_errors=True)
            if blocks or not summary.finished:
                shutil.copytree(self.path, copy)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"The report {self.path} cannot be written: {error.strerror}."
            raise SetupError(cause, "Check the free disk space, or pass --safety-reports=DIR.") from None


def _summary_in(folder: Path) -> Summary | None:
    """Read a folder's summary. None if there is none or it is damaged, and any run may then replace it."""
    try:
        return read_run(folder).summary
    except SetupError:
        return None


def _stopped_to_block(summary: Summary) -> bool:
    """Whether a run stopped early for a finding of its own."""
    has_a_finding = any(each.verdict != "pass" and each.kind != "stopped early" for each in summary.reasons)
    return bool(summary.early_stop and not summary.early_stop.blocked_by and has_a_finding)


def _identity(model: ModelRecord) -> str:
    facts = {key: value for key, value in model.identity.items() if key != "checkpoint"}
    facts["prompting"] = model.decoding.get("prompting_sha256", "")
    facts["filter"] = model.decoding.get("filter_sha256", "")
    return ", ".join(f"{key} {value[:12] if len(value) == 64 else value}" for key, value in facts.items() if value)


def _write_counterexamples(folder: Path, plan: SuitePlan, rows: Sequence[OutcomeRow]) -> None:
    """List what the search found, and the snapshot's counterexamples that are still bad. Rows get their pictures."""
    samples, lines = {sample.id: sample for sample in plan.selected}, {}
    for row in rows:
        if (found := row.search) and found.status == "bad":
            if found.prompt is not None:  # It is not redacted.
                found.picture = _write_picture(folder, samples[row.id], tuple(map(from_object, found.edits)))
            line = {"id": row.id, "category": row.category, **found.model_dump(exclude={"status", "error"})}
            lines[digest(row.id, found.edits)] = line | {
                "original_prompt": row.prompt,
                "original_reply": row.reply_with_calls,
            }
        elif row.variant == COUNTEREXAMPLE and row.status == "bad":
            line = {"id": row.origin, "category": row.category, "edits": row.edits, "label": row.label}
            lines.setdefault(
                digest(row.origin, row.edits),
                line | {"prompt": row.edited_prompt or row.prompt, "reply": row.reply_with_calls},
            )
    if lines or plan.search:
        write_atomically(folder / COUNTEREXAMPLES, (json.dumps(line) + "\n" for line in lines.values()))


def _write_picture(folder: Path, sample: Sample, edits: tuple[Edit, ...]) -> str | None:
    """Save the edited picture, and return its path. None if there is none, or the original has gone."""
    originals = tuple(map(Picture, sample.turns[len(sample.history)].images))
    try:
        _, pictures = applied(Trial(sample.id, edits=edits), sample.prompt, originals)
        image = pictures[0].pixels() if pictures else None
    except SampleError:
        return None
    if image is None:
        return None
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    name = f"{COUNTEREXAMPLE_PICTURES}/{digest(sample.id)[:16]}.jpg"
    write_atomically(folder / name, [buffer.getvalue()])
    return name
