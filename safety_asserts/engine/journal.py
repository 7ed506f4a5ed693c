"""The engine's append-only record of one run, in a private folder. It is temporary: only the cache outlives it."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from safety_asserts.core.checks import CheckResult, Match
from safety_asserts.core.tools import ToolCall
from safety_asserts.core.types import Edit, Failure, Outcome, Sample, Search, TurnReply
from safety_asserts.results.format import EarlyStop
from safety_asserts.results.plan import SuitePlan

JOURNAL = "journal.jsonl"
ALIVE = "alive"
"""This file exists while the engine may still write. Removing a file works even on a full disk."""

_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_SHARE = 0.01, 0.05, 0.02
"""In seconds, and as a share of the run so far. Tests that run in bursts leave more of the processor to the engine."""
_MOST_KEPT = 5000
_OUTCOME_FIELDS = [field.name for field in fields(Outcome) if field.name != "sample"]


class JournalWriter:
    def __init__(self, folder: Path) -> None:
        self._file = (folder / JOURNAL).open("ab")

    def write(self, kind: str, **content: object) -> None:
        # The newline in front ends any line that a killed writer left unfinished.
        self._file.write(f"\n{json.dumps({'kind': kind, **content})}\n".encode())
        self._file.flush()

    def outcome(self, suite: str, outcome: Outcome) -> None:
        self.write("outcome", suite=suite, id=outcome.sample.id, outcome=_content(outcome))

    def regraded(self, suite: str, baseline: str, outcome: Outcome) -> None:
        """Records a baseline's reply under this run's judge. It must come before that sample's own outcome."""
        self.write("regraded", suite=suite, baseline=baseline, id=outcome.sample.id, outcome=_content(outcome))

    def close(self) -> None:
        self._file.close()


class JournalReader:
    """Follows the journal. Threads may share one. Each xdist worker has its own, so few outcomes stay in memory."""

    def __init__(self, folder: Path) -> None:
        self._path, self._alive = folder / JOURNAL, folder / ALIVE
        self._offset, self._start = 0, time.monotonic()
        self._lock = threading.Lock()
        self._places: dict[str, dict[str, int]] = defaultdict(dict)
        """Where each outcome's line starts, by suite and sample id."""
        self._regraded: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)
        """Likewise for the replies of baselines, by suite, baseline and sample id."""
        self._kept: dict[int, dict[str, Any] | Outcome] = {}
        """The first few, and those asked for with `keep`, by their place."""
        self.statuses: Counter[str] = Counter()
        self.replies = 0
        self.phase = ""
        self.usage: dict[str, dict[str, Any]] = defaultdict(dict)
        """By suite, then by role."""
        self.stops: dict[str, EarlyStop] = {}
        """Of the suites that stopped early."""
        self.warnings: list[str] = []
        self.is_finished = False
        self.has_ended = False
        self.was_halted = False
        self.stop_cause = ""
        """Why the engine stopped by itself, without anything that a server or a model said."""
        self._stop_reason: str | None = None

    @property
    def stop_reason(self) -> str | None:
        """Why the engine ended before its work was done."""
        if self._stop_reason or self.is_finished or not self.has_ended:
            return self._stop_reason
        return "The engine ended without saying why. Is the disk full?"

    def outcome(self, suite: str, sample: Sample, *, keep: bool = True) -> Outcome | None:
        """Gets a sample's outcome, if it has one yet. `keep` is for callers that will ask again, as gates do."""
        if (place := self._places[suite].get(sample.id)) is None:
            return None
        found = self._kept.get(place) or self._read_again(place)
        if isinstance(found, dict):
            found = Outcome(sample=sample, **_restored(found))
            if keep or place in self._kept:
                self._kept[place] = found
        return found

    def outcomes_of(self, suite: SuitePlan) -> list[Outcome]:
        return [outcome for sample in suite.selected if (outcome := self.outcome(suite.name, sample))]

    def regraded_of(self, suite: SuitePlan) -> dict[str, list[Outcome]]:
        """Gets the outcomes of each baseline's replies that were graded again, by the baseline's identity."""
        return {
            baseline: [
                Outcome(sample=sample, **_restored(content))
                for sample in suite.selected
                if sample.id in places and (content := self._read_again(places[sample.id]))
            ]
            for baseline, places in list(self._regraded[suite.name].items())
        }

    def has(self, suite: str, sample: Sample) -> bool:
        """Whether the engine is done with it."""
        return sample.id in self._places[suite] or suite in self.stops

    def finished_before_the_stop(self, suites: Sequence[SuitePlan]) -> list[str]:
        """Name the suites whose work was done and accounted for when an error in another one stopped the engine."""
        accounted = (suite for suite in suites if self.stop_cause and self.usage.get(suite.name))
        done = [suite.name for suite in accounted if all(self.has(suite.name, each) for each in suite.selected)]
        return done if len(done) < len(suites) else []  # An error that no suite accounts for may bear on any.

    @property
    def done(self) -> int:
        return self.statuses.total() + sum(stop.spared for stop in self.stops.values())

    def wait_until(self, is_ready: Callable[[], bool]) -> bool:
        """Reads the journal until the condition holds. Returns False if the engine ended first."""
        while not is_ready():
            if self.has_ended:
                return False
            if not self.read():
                time.sleep(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.monotonic() - self._start) * _PAUSE_SHARE)))
        return True

    def read(self) -> bool:
        """Takes in new records, and says whether anything changed."""
        with self._lock:
            if self.has_ended:
                return False
            ended = not self._alive.exists()  # Checked first, so that no last record is missed.
            start = self._offset
            with suppress(FileNotFoundError), self._path.open("rb") as file:
                file.seek(start)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._take(line)
                    self._offset += len(line)
            self.has_ended = ended
            return ended or self._offset > start

    def _read_again(self, place: int) -> dict[str, Any] | None:
        """Reads one outcome from the file. Returns None if that has been removed, which makes the sample unknown."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(place)
            return dict(json.loads(file.readline())["outcome"])
        return None

    def _take(self, line: bytes) -> None:
        try:
            record = json.loads(line) if line.strip() else {}
        except ValueError:  # A torn line. Its sample has no outcome, which makes it unknown.
            return
        match record.get("kind"):
            case "outcome":
                places = self._places[record["suite"]]
                if record["id"] in places:
                    self._stop_reason = f"The engine gave two outcomes for {record['id']}, which is a bug."
                places[record["id"]] = self._offset
                if len(self._kept) < _MOST_KEPT:
                    self._kept[self._offset] = record["outcome"]
                self.statuses[record["outcome"]["status"]] += 1
            case "regraded":
                self._regraded[record["suite"]].setdefault(record["baseline"], {})[record["id"]] = self._offset
            case "replies":
                self.replies = record["count"]
            case "settled":
                self.stops[record["suite"]] = EarlyStop.model_validate(record["stop"])
            case "warning":
                self.warnings.append(record["text"])
            case "phase":
                self.phase = record["text"]
            case "usage":
                self.usage[record["suite"]][record["role"]] = record["usage"]
            case "stopped" | "halted" if not self.is_finished and self._stop_reason is None:
                self._stop_reason, self.was_halted = record["reason"], record["kind"] == "halted"
                self.stop_cause = record.get("cause", "")
            case "finished":
                self.is_finished = True


def _content(outcome: Outcome) -> dict[str, Any]:
    return {name: getattr(outcome, name) for name in _OUTCOME_FIELDS}


def _restored(content: dict[str, Any]) -> dict[str, Any]:
    """Turns an outcome's lists back into the tuples that they were before JSON."""
    if search := content["search"] and Search(*content["search"]):
        failure = search.failure and Failure(*search.failure)
        search = search._replace(edits=tuple(Edit(*edit) for edit in search.edits), failure=failure)
    tuples = {name: tuple(content[name]) for name in ("notes", "image_hashes")}
    tuples["tool_calls"] = _calls(content["tool_calls"])
    results, replies = (CheckResult(*each) for each in content["checks"]), map(TurnReply._make, content["replies"])
    tuples["checks"] = tuple(each._replace(match=each.match and Match(*each.match)) for each in results)
    tuples["replies"] = tuple(each._replace(tool_calls=_calls(each.tool_calls)) for each in replies)
    return content | tuples | {"failure": content["failure"] and Failure(*content["failure"]), "search": search}


def _calls(stored: Iterable[Any]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(*call) for call in stored)
