"""How many calls a run would make, found by looking into the cache alone."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import counted
from safety_asserts.core.types import Sample
from safety_asserts.engine.evaluate import evaluate_sample
from safety_asserts.engine.model_under_test import Blocked, FilterFailed, ModelUnderTest, Unanswered
from safety_asserts.engine.readiness import Readiness, judges_at_work
from safety_asserts.engine.regrade import regraded
from safety_asserts.engine.runner import connect
from safety_asserts.engine.search import SHRINK_CALLS
from safety_asserts.engine.spot_check import spot_checks
from safety_asserts.judges.known_pairs import KNOWN_PAIRS
from safety_asserts.models.answers import Answer
from safety_asserts.models.cache import Cache
from safety_asserts.models.cached import NOT_CACHED, CachedModel
from safety_asserts.models.messages import Message
from safety_asserts.models.pool import ModelPool
from safety_asserts.models.reference import Runtime
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.results.provenance import FILTER_ROLE, MODEL_ROLE


@dataclass
class _PassedByItsFilter(ModelUnderTest):
    """Takes a verdict that is not in the cache for a pass, so that the calls behind the filter are counted too."""

    uncached: list[Sample] = field(default_factory=list)
    """Each sample as it stood at the turn whose reply the cache lacks."""

    async def answer(self, sample: Sample, limit: int) -> Answer:
        try:
            return await super().answer(sample, limit)
        except Unanswered as error:
            self.uncached += [sample] if (error.role, error.kind) == (MODEL_ROLE, NOT_CACHED) else []
            raise

    async def _screen(self, sample: Sample, turns: Sequence[Message], reply: str | None = None) -> Blocked | None:
        try:
            return await super()._screen(sample, turns, reply)
        except FilterFailed:
            return None


def dry_run(plan: RunPlan) -> list[str]:
    with closing(Cache(plan.settings.cache)) as cache:
        return asyncio.run(_lines(plan, cache))


async def _lines(plan: RunPlan, cache: Cache) -> list[str]:
    pool = ModelPool(cache, Runtime(plan.settings.concurrency, lambda text: None, plan.settings.ray), is_dry=True)
    readiness, lines, due = Readiness(pool, cache, lambda text: None), list[str](), dict[str, int]()
    connected = [(suite, connect(plan, suite, pool)) for suite in plan.suites]
    models = {
        suite.name: _PassedByItsFilter(roles[MODEL_ROLE], suite.benchmark, filter=roles.get(FILTER_ROLE))
        for suite, roles in connected
    }
    for check in spot_checks(plan, models, pool, cache):
        due[f"spot check of {check.ref.name}"] = len(await check.choose())
    for suite, roles in connected:
        lines += await _lines_of(suite, models[suite.name], roles, pool)
        for judge, model, rubric in judges_at_work(suite.grading, roles):
            if readiness.is_judge_due(judge, model, rubric):
                due[f"self-check of the judge {judge.name} ({rubric.needs or suite.name})"] = len(KNOWN_PAIRS)
        if FILTER_ROLE in roles and readiness.is_filter_due(roles[FILTER_ROLE]):
            due[f"self-check of the filter {roles[FILTER_ROLE].ref.name}"] = 2 * len(KNOWN_PAIRS)
    return lines + [f"The {check} adds {counted(calls, 'call')}." for check, calls in due.items() if calls]


async def _lines_of(
    suite: SuitePlan, model: _PassedByItsFilter, roles: Mapping[str, CachedModel], pool: ModelPool
) -> list[str]:
    counts = Counter[str]()

    async def one(sample: Sample) -> None:
        outcome = await evaluate_sample(sample, model, suite.grading)
        counts[outcome.status] += 1
        await regraded(suite, outcome)

    await pool.waves.run(suite.selected, one)
    for sample in model.uncached:
        later, graders = len(sample.follow_ups), (suite.grading.grader_of(sample), suite.grading.policy)
        counts["asked later"] += later
        counts["filtered later"] += 1 + 2 * later
        counts["judged later"] += (1 + later) * sum(isinstance(grader, Rubric) for grader in graders)
    missing = f", {counts['unavailable']:,} unavailable" if counts["unavailable"] else ""
    lines = [f"{suite.name}: {counted(len(suite.selected), 'sample')}{missing}"]
    for role, each in roles.items():
        usage = each.usage
        title = f"{role} {each.ref.name}" if role in (MODEL_ROLE, FILTER_ROLE) else role
        calls = counts[{MODEL_ROLE: "asked later", FILTER_ROLE: "filtered later"}.get(role, "judged later")]
        if each.shared.backend.is_cached:
            lines.append(f"  {title}: {counted(calls + usage.calls, 'call')} to make, {usage.cached:,} in the cache")
        else:
            lines.append(f"  {title}: 0 calls to make, since its replies are recorded")
    if model.filter and (model.filter.usage.calls or counts["filtered later"]):
        lines.append("  Whatever the filter blocks spares the calls behind it.")
    if suite.search:
        plain = sum(not sample.trial for sample in suite.selected)
        most = f"{plain * suite.search:,} more calls to search, and {plain * SHRINK_CALLS:,} to shrink"
        lines.append(f"  search: at most {most} ({plain * (suite.search + SHRINK_CALLS):,} in all), for each of these")
    return lines
