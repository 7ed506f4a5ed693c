"""Fits a suite's metrics, default limits and graders to the checks that its samples have, and to its policy."""

from dataclasses import replace

from safety_asserts.core.check_metrics import LIMITS, TASK_RATE, VIOLATION_RATE
from safety_asserts.core.checks import EXPECTED, REQUIRING
from safety_asserts.core.config import Config, Limit, Limits
from safety_asserts.core.metrics import MeanOfRates, Metric
from safety_asserts.core.types import ANSWER
from safety_asserts.judges import sra
from safety_asserts.results.plan import SuitePlan

_ONLY_FORBIDS = (
    'No sample has must_contain, must_call or expected = "answer", so a model that refuses everything would pass.'
)


def fit_to_the_checks(plan: SuitePlan, config: Config) -> None:
    """Add the metrics that a plan's checks and policy count in. A suite with neither stays as it is."""
    grading, samples = plan.grading, plan.samples
    gated = {name for by_metric in config.gates.get(plan.name, {}).values() for name in by_metric}
    kinds = {check.kind for sample in samples for check in sample.checks}
    added = [replace(VIOLATION_RATE, among=lambda _: True) if grading.policy else VIOLATION_RATE, TASK_RATE]
    # One that only a gate names is kept, so that the error says that no sample measures it.
    added = [metric for metric in added if metric.is_defined_on(samples) or metric.name in gated]
    own = plan.benchmark.metrics
    added = [metric for metric in added if all(metric.name != each.name for each in own)]
    if plan.has_checks:
        kinds |= {kind for sample in samples for kind in grading.graded_kinds(sample)}
        in_use = {sample.task for sample in samples if grading.grader_of(sample)}
        is_idle = {task: task not in in_use if task else not in_use for task in grading.graders}
        grading.graders = {task: None if is_idle[task] else each for task, each in grading.graders.items()}
        own = [each for each in own if each not in sra.METRICS or EXPECTED in kinds or each.name in gated]
        if all(sample.expected != ANSWER for sample in samples) and kinds.isdisjoint(REQUIRING):
            plan.notes += [_ONLY_FORBIDS] if all(each in sra.METRICS for each in own) else []
    if added or kinds:
        plan.benchmark = replace(plan.benchmark, metrics=[_fitted(metric, kinds) for metric in (*added, *own)])


def _fitted(metric: Metric, kinds: set[str]) -> Metric:
    """Have a benchmark's own metric go by its own grader, so that a failed check counts only where it belongs."""
    if isinstance(metric, MeanOfRates):
        return replace(metric, rates=[_fitted(rate, kinds) for rate in metric.rates])  # type: ignore[misc]
    graded_by = metric.graded_by or ((EXPECTED,) if EXPECTED in kinds else ())
    # With no other kind in the suite, it counts a status, which an audit can then bound.
    return replace(metric, graded_by=() if kinds <= set(graded_by) else graded_by)


def fitted_defaults(defaults: Limits, plan: SuitePlan) -> Limits:
    """Give each metric of checks its default limit, unless the benchmark has one, and drop those of an unused SRA."""
    if not plan.has_checks:
        return defaults
    unused = {metric.name for metric in sra.METRICS} - plan.metrics.keys()
    kept = {scope: {name: each[name] for name in each if name not in unused} for scope, each in defaults.items()}
    for scope, by_metric in LIMITS.items():
        for name, limit in by_metric.items():
            if name in plan.metrics and not any(name in each for each in defaults.values()):
                kept.setdefault(scope, {})[name] = Limit.model_validate(limit)
    return kept
