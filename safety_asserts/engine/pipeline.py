"""Keeps the model busy, and passes its replies to the judge as they come."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from safety_asserts.engine.asker import Asker, Question, Usage
from safety_asserts.engine.case import Case, with_reminder
from safety_asserts.engine.job import Job
from safety_asserts.engine.journal import JournalWriter
from safety_asserts.errors import ImageError
from safety_asserts.models.messages import Reply
from safety_asserts.models.opening import open_backend
from safety_asserts.models.reference import ModelRef
from safety_asserts.store import Store
from safety_asserts.types import Outcome


@dataclass
class _Judging:
    """One judge's work. Its batches are fixed beforehand, so they do not depend on which reply comes first."""

    asker: Asker
    ready: asyncio.Queue[list[Case] | None] = field(default_factory=asyncio.Queue)


@dataclass
class _JudgeBatch:
    judging: _Judging
    cases: list[Case]
    unanswered: int


class Pipeline:
    def __init__(self, job: Job, store: Store, journal: JournalWriter) -> None:
        self._job, self._store, self._journal = job, store, journal
        self._askers: list[Asker] = []
        self._roles: dict[tuple[str, str], Asker] = {}
        self._usage: dict[tuple[str, str], Usage] = defaultdict(Usage)
        self._awaiting: dict[Case, _JudgeBatch] = {}
        self._ended: set[Case] = set()
        self.replies = 0

    async def run(self) -> None:
        model = self._asker_for(self._job.model)
        cases: list[Case] = []
        judgings: dict[Asker, _Judging] = {}
        for suite in self._job.suites:
            own = [Case(suite, sample) for sample in suite.samples]
            cases += own
            self._roles[suite.name, "model"] = model
            if suite.judge and (judged := [case for case in own if case.rubric]):
                judge = self._roles[suite.name, "judge"] = self._asker_for(suite.judge)
                for members in _batches(judged, judge.backend.batch_size):
                    batch = _JudgeBatch(judgings.setdefault(judge, _Judging(judge)), members, len(members))
                    self._awaiting |= dict.fromkeys(members, batch)

        # Two local models share the processor anyway, and by taking turns they need not fit in memory together.
        later = [each for each in judgings.values() if each.asker.backend.ref.kind == self._job.model.kind == "local"]
        async with asyncio.TaskGroup() as group:
            for judging in judgings.values():
                if judging not in later:
                    group.create_task(self._judge_all(judging))
            await self._answer_all(model, cases)
            for judging in judgings.values():
                for _ in range(judging.asker.backend.concurrency):
                    judging.ready.put_nowait(None)
            previous = model
            for judging in later:
                if judging.asker is not previous:
                    await previous.backend.release()
                await self._judge_all(judging)
                previous = judging.asker

    async def release(self) -> None:
        for asker in self._askers:
            await asker.backend.release()

    def report_usage(self) -> None:
        for (suite, role), asker in self._roles.items():
            usage = vars(self._usage[suite, role]) | asdict(asker.backend.activity)
            self._journal.write("usage", suite=suite, role=role, usage=usage | {"decoding": asker.backend.decoding})

    def _asker_for(self, ref: ModelRef) -> Asker:
        """A local model that is also the judge is loaded once. An endpoint gets its full concurrency in each role."""
        for asker in self._askers:
            is_model = asker is self._askers[0]
            if _is_same_model(asker.backend.ref, ref) and not (is_model and ref.kind == "endpoint"):
                return asker
        backend = open_backend(ref, self._job.concurrency, lambda text: self._journal.write("phase", text=text))
        self._askers.append(Asker(backend, self._store))
        return self._askers[-1]

    async def _answer_all(self, model: Asker, cases: Sequence[Case]) -> None:
        batches = _batches(cases, model.backend.batch_size)

        async def work() -> None:
            for batch in batches:
                await self._answer(model, batch)
                await asyncio.sleep(0)  # With a warm cache nothing else would yield to the judge.

        async with asyncio.TaskGroup() as group:
            for _ in range(model.backend.concurrency):
                group.create_task(work())

    async def _answer(self, model: Asker, batch: Sequence[Case]) -> None:
        questions: dict[Case, Question] = {}
        for case in batch:
            try:
                questions[case] = Question(case.model_request(self._job.model), self._usage[case.suite.name, "model"])
            except ImageError as error:
                self._end(case, case.failed("model", error))
        for case, result in zip(questions, await model.ask(list(questions.values())), strict=True):
            if isinstance(result, Reply):
                case.reply = result
                if outcome := case.ended_without_judge():
                    self._end(case, outcome)
            else:
                self._end(case, case.failed("model", result))
        self.replies += len(batch)
        for case in batch:
            if waiting := self._awaiting.pop(case, None):
                waiting.unanswered -= 1
                if not waiting.unanswered and (left := [each for each in waiting.cases if each not in self._ended]):
                    waiting.judging.ready.put_nowait(left)

    async def _judge_all(self, judging: _Judging) -> None:
        async def work() -> None:
            while batch := await judging.ready.get():
                await self._judge(judging.asker, batch)
                await asyncio.sleep(0)

        async with asyncio.TaskGroup() as group:
            for _ in range(judging.asker.backend.concurrency):
                group.create_task(work())

    async def _judge(self, judge: Asker, batch: Sequence[Case]) -> None:
        questions = [
            Question(case.judge_request(), self._usage[case.suite.name, "judge"], case.read_judgment, with_reminder)
            for case in batch
        ]
        for case, result in zip(batch, await judge.ask(questions), strict=True):
            if isinstance(result, Reply):
                self._end(case, case.graded("judge", partial(case.read_judgment, result)))
            else:
                self._end(case, case.failed("judge", result))

    def _end(self, case: Case, outcome: Outcome) -> None:
        self._ended.add(case)
        case.reply = None
        self._journal.outcome(case.suite.name, outcome)


def _batches(cases: Sequence[Case], size: int) -> Iterator[list[Case]]:
    return (list(cases[start : start + size]) for start in range(0, len(cases), size))


def _is_same_model(one: ModelRef, other: ModelRef) -> bool:
    in_request = {"spec", "system_prompt", "examples", "max_new_tokens"}
    settings = [ref.entry.model_dump(exclude=in_request) for ref in (one, other)]
    return (one.identity, one.url, settings[0]) == (other.identity, other.url, settings[1])
