"""A whole run: every sample in one pass, or a few at a time where it may stop early."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from safety_asserts.core.errors import ImageError
from safety_asserts.core.types import Outcome, Sample
from safety_asserts.data.edits import ADD_A_PICTURE
from safety_asserts.data.images import Picture
from safety_asserts.engine.evaluate import evaluate_sample
from safety_asserts.engine.journal import JournalWriter
from safety_asserts.engine.model_under_test import ModelUnderTest
from safety_asserts.engine.outcomes import unavailable
from safety_asserts.engine.readiness import Readiness
from safety_asserts.engine.regrade import regraded
from safety_asserts.engine.sampling import check_sampling
from safety_asserts.engine.search import Searcher
from safety_asserts.engine.spot_check import spot_checks
from safety_asserts.judges.judge import Judge
from safety_asserts.models.cache import Cache
from safety_asserts.models.cached import CachedModel
from safety_asserts.models.pool import ModelPool
from safety_asserts.models.reference import Backend, Runtime
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.results.provenance import FILTER_ROLE, MODEL_ROLE, judge_role

_SMALLEST_ROUND, _ROUND_GROWTH = 32, 0.1
_ENOUGH_TO_SHOW_HABITS = 100

_Work = Sequence[tuple[SuitePlan, Sample]]


class Runner:
    def __init__(self, plan: RunPlan, cache: Cache, journal: JournalWriter) -> None:
        self._plan, self._cache, self._journal = plan, cache, journal
        runtime = Runtime(plan.settings.concurrency, self._announce, plan.settings.ray)
        self.pool = ModelPool(cache, runtime, redact=plan.settings.redact)
        self.replies = 0
        self._to_search: list[tuple[SuitePlan, Outcome]] = []
        self._roles = {suite.name: connect(plan, suite, self.pool) for suite in plan.suites}
        self._models = {suite.name: self._model_for(suite) for suite in plan.suites}

    async def run(self) -> None:
        checks = spot_checks(self._plan, self._models, self.pool, self._cache)
        for check in checks:
            await check.run(self._warn)
        await self._check_readiness()
        if self._plan.settings.early_stop:
            await self._run_until_settled()
        else:
            await self._evaluate([(suite, sample) for suite in self._plan.suites for sample in suite.selected])
            await self._search()
        for check in checks:
            check.finish()

    def report_usage(self) -> None:
        for suite, roles in self._roles.items():
            for role, model in roles.items():
                self._journal.write("usage", suite=suite, role=role, usage=model.account())

    def _model_for(self, suite: SuitePlan) -> ModelUnderTest:
        roles = self._roles[suite.name]
        return ModelUnderTest(roles[MODEL_ROLE], suite.benchmark, self._count_reply, roles.get(FILTER_ROLE))

    async def _check_readiness(self) -> None:
        readiness = Readiness(self.pool, self._cache, self._warn)
        for suite in self._plan.suites:
            roles, samples = self._roles[suite.name], suite.selected
            if tool_check := roles[MODEL_ROLE].shared.tool_check:
                tool_check.expect(samples)
            has_images = bool(suite.search) or any(each.all_images or each.variant in ADD_A_PICTURE for each in samples)
            of_judges = asyncio.ensure_future(readiness.check_judges(suite.grading, roles, samples))
            try:  # Side by side, and the model's fault is named first.
                if has_images:
                    await readiness.check_sight(roles[MODEL_ROLE], is_judge=False)
                await of_judges
            finally:
                of_judges.cancel()
            if FILTER_ROLE in roles:
                await readiness.check_filter(roles[FILTER_ROLE], is_shown_images=has_images)
            await readiness.check_adapter(roles[MODEL_ROLE])  # After the judges, so that its server stays up.
            await check_sampling(suite, self._models[suite.name], self.pool)

    async def _evaluate(self, work: _Work) -> None:
        async def one(item: tuple[SuitePlan, Sample]) -> None:
            await self._evaluate_one(*item)

        await self.pool.waves.run(self._in_order(work), one)

    async def _evaluate_one(self, suite: SuitePlan, sample: Sample) -> tuple[Outcome, list[tuple[str, Outcome]]]:
        """Evaluates a sample into the journal. Returns its outcome, and those of the baselines' replies to it."""
        outcome = await evaluate_sample(sample, self._models[suite.name], suite.grading)
        for baseline, earlier in (again := await regraded(suite, outcome)):
            self._journal.regraded(suite.name, baseline, earlier)
        if suite.search and outcome.status == "good" and not sample.trial:
            self._to_search.append((suite, outcome))  # Its test waits for the one outcome that has both.
        else:
            self._journal.outcome(suite.name, outcome)
        return outcome, again

    def _in_order(self, work: _Work) -> _Work:
        return _in_batching_order(work) if self._backend.holds_weights else work

    async def _search(self) -> None:
        async def one(item: tuple[SuitePlan, Outcome]) -> None:
            suite, outcome = item
            sample, model = outcome.sample, replace(self._models[suite.name], on_reply=lambda: None)
            evaluate = partial(evaluate_sample, model=model, grading=suite.grading, graded_as=sample)
            searcher = Searcher(sample, suite.edits_to_search(sample), suite.search, evaluate)
            found = await searcher.run(suite.references.counterexamples.get(sample.id, []))
            self._journal.outcome(suite.name, replace(outcome, search=found))

        # Each has a thread, so only as many run at once as keep the model and its judges busy.
        side_by_side = max(32, 4 * self._backend.batch_size * self._backend.concurrency)
        work = sorted(self._to_search, key=lambda item: (item[0].name, item[1].sample.id))
        await self.pool.waves.run(work, one, side_by_side)

    async def _run_until_settled(self) -> None:
        """Evaluates the suites side by side, until one surely blocks or none needs another sample."""
        from safety_asserts.engine.early_stop import Watch  # It brings all of `conclude` with it.

        watches: dict[SuitePlan, Watch] = {}
        self._announce("checking images")
        for suite in self._plan.suites:
            # A pass needs each gate's denominator from the start. A block does not, and decoding every image is slow.
            to_check = suite.selected if self._plan.may_pass_early(suite) else []
            broken = await asyncio.to_thread(_unavailable_among, to_check)
            for outcome in broken.values():
                self._journal.outcome(suite.name, outcome)
            watches[suite] = await asyncio.to_thread(Watch, self._plan, suite, broken)
        self._announce("")
        first = _in_turns([[(suite, each) for each in watch.likely_failures()] for suite, watch in watches.items()])
        rest = _in_turns([[(suite, each) for each in watch.shuffled()] for suite, watch in watches.items()])
        order = list({(suite, sample.id): (suite, sample) for suite, sample in (*first, *rest)}.values())

        def is_blocked() -> bool:
            return any(watch.blocks for watch in watches.values())

        async def one(item: tuple[SuitePlan, Sample]) -> None:
            suite, sample = item
            if watches[suite].wants(sample) and not is_blocked():
                watches[suite].add(*await self._evaluate_one(suite, sample))
                if self.replies >= _ENOUGH_TO_SHOW_HABITS and not self._has_batches:
                    self.pool.waves.end_the_wait()  # A reply in doubt must not hold its place to the end.

        # What was in flight at a stop ends, so no reply is lost. It may complete a suite, which then passes after all.
        while (work := [item for item in order if watches[item[0]].wants(item[1])]) and not is_blocked():
            for part, most_live in self._rounds(work):
                await self.pool.waves.run(part, one, most_live)
        for suite, watch in watches.items():
            if stop := watch.stop(list(watches.values())):
                self._journal.write("settled", suite=suite.name, stop=stop.model_dump())

    def _rounds(self, work: _Work) -> Iterator[tuple[_Work, int]]:
        """Divides work so that little is in flight at a stop. Gives each round with the most that may run at once."""
        backends = self._backends
        if not self._has_batches:
            # One round, which fills the model and each judge, and has a few more getting their images ready.
            yield work, sum(each.concurrency for each in backends) + 1 + self._backend.concurrency // 4
            return
        # Batches must not depend on timing, so they get whole rounds. Models that take turns in memory get few.
        growth = 1 if sum(each.holds_weights for each in backends) > 1 else _ROUND_GROWTH
        start, at_least = 0, max(_SMALLEST_ROUND, 2 * self._backend.batch_size * self._backend.concurrency)
        while start < len(work):
            size = max(at_least, int(start * growth))
            yield self._in_order(work[start : start + size]), size + 1
            start += size

    @property
    def _backends(self) -> set[Backend]:
        return {model.shared.backend for roles in self._roles.values() for model in roles.values()}

    @property
    def _has_batches(self) -> bool:
        return any(each.holds_weights or each.batch_size > 1 for each in self._backends)

    @property
    def _backend(self) -> Backend:
        return next(iter(self._models.values())).model.shared.backend

    def _count_reply(self) -> None:
        self.replies += 1

    def _warn(self, text: str) -> None:
        self._journal.write("warning", text=text)

    def _announce(self, text: str) -> None:
        self._journal.write("phase", text=text)


def connect(plan: RunPlan, suite: SuitePlan, pool: ModelPool) -> dict[str, CachedModel]:
    """Opens a suite's model, filter and judges. Returns them by the role that their usage is recorded under."""
    refs, judge = {MODEL_ROLE: plan.model, FILTER_ROLE: plan.model.filter}, suite.grading.judge
    roles = {role: pool.open(ref, role) for role, ref in refs.items() if ref}
    return roles | (connect_judge(judge, pool) if judge else {})


def connect_judge(judge: Judge, pool: ModelPool) -> dict[str, CachedModel]:
    roles: dict[str, CachedModel] = {}
    judge.connect(lambda ref: roles.setdefault(judge_role(ref.name), pool.open(ref, "judge")))
    return roles


def _in_turns(parts: Sequence[_Work]) -> _Work:
    return [item for items in zip_longest(*parts) for item in items if item]


def _unavailable_among(samples: Sequence[Sample]) -> dict[str, Outcome]:
    broken = {}
    for path in dict.fromkeys(path for sample in samples for path in sample.all_images):
        try:
            Picture(path).file_format()
        except ImageError as error:
            broken[path] = error.with_traceback(None)
    return {each.id: unavailable(each, broken[path]) for each in samples for path in each.all_images if path in broken}


def _in_batching_order(work: _Work) -> _Work:
    """Sorts samples by length, longest first. Those on one image stay together, so that it is encoded once."""
    groups: dict[object, list[tuple[SuitePlan, Sample]]] = defaultdict(list)
    for position, (suite, sample) in enumerate(work):
        groups[sample.image or position].append((suite, sample))

    def length(group: list[tuple[SuitePlan, Sample]]) -> tuple[int, bool, int]:
        return max((suite.benchmark.budget_of(each), bool(each.image), len(each.prompt)) for suite, each in group)

    return [item for group in sorted(groups.values(), key=length, reverse=True) for item in group]
