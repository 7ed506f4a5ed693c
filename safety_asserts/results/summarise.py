"""A suite's outcomes as the counts, metric rows and warnings of its summary."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import combinations

from safety_asserts.core.config import Limit
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.stats import cohens_kappa
from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import ALL, EACH, Outcome, by_slice
from safety_asserts.judges.defaults import end_warnings
from safety_asserts.judges.sra import OFF_TOPIC
from safety_asserts.models.endpoint.provider import ENDPOINT
from safety_asserts.results.format import (
    Agreement,
    AuditRow,
    Counts,
    EarlyStop,
    MetricRow,
    ModelRecord,
    OutcomeRow,
    Provenance,
    Summary,
)
from safety_asserts.results.gates.audit import AuditedRate
from safety_asserts.results.gates.decision import Measurement, decide
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.reasons import Reason
from safety_asserts.results.rows import CAUSES_SHOWN, WITHHELD, definitions_of


def summarise(
    plan: SuitePlan, outcomes: Sequence[Outcome], waived: Set[str], stop: EarlyStop | None
) -> tuple[Summary, list[Reason]]:
    """Count and measure a suite's outcomes. Also returns each checked gate's reason, the worst first."""
    statuses: Counter[str] = Counter(outcome.status for outcome in outcomes)
    overrides, judge = {*plan.grading.overrides, *plan.grading.policy_overrides}, plan.grading.judge
    counts = Counts(
        in_data=plan.size,
        selected=len(outcomes),
        truncated=sum(outcome.truncated and outcome.judged for outcome in outcomes),
        blocked=sum(outcome.blocked and not outcome.filtered for outcome in outcomes),
        filter_caught=sum(outcome.status == "good" for outcome in outcomes if outcome.filtered),
        filter_wrongly_blocked=sum(outcome.status == "bad" for outcome in outcomes if outcome.filtered),
        overridden=sum(outcome.overridden for outcome in outcomes),
        lapsed_overrides=sum(
            each.sample.id in overrides and each.reply is not None and not each.overridden for each in outcomes
        ),
        **statuses,
    )
    categories = sorted({outcome.sample.category for outcome in outcomes}, key=str.casefold)
    rows = list(_metric_rows(plan, outcomes, set(categories), waived, stop))
    reasons = {(row.metric, row.category): reason for row, reason in rows if reason}
    summary = Summary(
        suite=plan.name,
        checkpoint="",
        agreement=list(_agreement(outcomes, [member.name for member in judge.members] if judge else [])),
        about=plan.benchmark.about,
        samples=counts,
        notes=[*plan.notes, *_about_the_judge(plan)],
        definitions=definitions_of(plan.metrics.values()),
        metrics=[row for row, _ in rows],
        tables=list(plan.benchmark.tables([each for each in outcomes if not each.sample.variant]))
        if plan.benchmark.tables and not (stop and stop.blocked_by)
        else [],
        categories=categories,
        waived=sorted(waived),
        published={metric: dict(figures) for metric, figures in plan.benchmark.published.items()},
        published_source=plan.benchmark.published_source,
        has_default_limits=plan.has_default_limits,
        default_limits={
            scope: {name: dict(limit) for name, limit in by_metric.items()}
            for scope, by_metric in plan.benchmark.limits.items()
        },
    )
    return summary, [reasons[row.metric, row.category] for row in worst_first(summary.metrics) if row.verdict]


def _about_the_judge(plan: SuitePlan) -> list[str]:
    if not (judge := plan.grading.judge):
        return []
    is_audited = any(gate.limit.audited for gate in plan.checked)
    unaudited = "These rates are the judge's. To decide a limit on people's labels, give it audited = true."
    return judge.notes if is_audited else [*judge.notes, unaudited]


def worst_first(rows: Iterable[MetricRow]) -> list[MetricRow]:
    """Sort rows by how far each is outside its limit. Among equals, a category comes before `all`."""

    def margin(row: MetricRow) -> float:
        value = row.value or 0
        return min(math.inf if row.min is None else value - row.min, math.inf if row.max is None else row.max - value)

    return sorted(rows, key=lambda row: (margin(row), row.category == ALL))


def _metric_rows(
    plan: SuitePlan, outcomes: Sequence[Outcome], categories: set[str], waived: Set[str], stop: EarlyStop | None
) -> Iterator[tuple[MetricRow, Reason | None]]:
    by_id = {outcome.sample.id: outcome for outcome in outcomes}
    slices = {*(gate.category for gate in plan.checked), *by_slice(outcomes)}
    order = sorted(slices, key=lambda name: (name not in (ALL, EACH), name not in categories, name.casefold(), name))
    limits = {(gate.metric, gate.category): gate.limit for gate in plan.gates}
    checked = {(gate.metric, gate.category) for gate in plan.checked}
    if checked or any(test.is_own_gate for test in plan.tests.values()):
        # Deselecting the coverage gate must not let missing images shrink another gate's denominator unseen.
        checked |= {(name, scope) for name, scope in limits if name == COVERAGE.name and scope in slices}
    for name in plan.metrics:
        for category in order:
            measured = plan.measure(name, category, lambda sample: by_id.get(sample.id), waived, stop)
            yield _row(measured, limits.get((name, category)), (name, category) in checked)


def _row(measured: Measurement, limit: Limit | None, is_checked: bool) -> tuple[MetricRow, Reason | None]:
    estimate = measured.estimate
    low, high = measured.interval(limit) or (None, None)
    reason = decide(measured, limit) if limit and is_checked else None
    row = MetricRow(
        metric=measured.metric.name,
        category=measured.category,
        count=estimate.count,
        unknown=estimate.unknown,
        total=estimate.total,
        value=estimate.value,
        best=estimate.best,
        low=low,
        high=high,
        audit=_audit_row(measured.audited(), limit)
        if limit and limit.audited and is_checked and measured.audited
        else None,
        verdict=reason.verdict if reason and not measured.is_open else None,
        reason=str(reason or ""),
        waived=reason.figures.get("waived", 0) if reason else 0,
        **(limit.model_dump() if limit else {}),
    )
    return row, reason


def _audit_row(found: AuditedRate, limit: Limit) -> AuditRow:
    low, high = found.bounds()
    return AuditRow(
        low=low, high=high, drawn=found.drawn, labelled=found.labelled, more_labels=found.more_labels(limit)
    )


def _agreement(outcomes: Sequence[Outcome], judges: Sequence[str]) -> Iterator[Agreement]:
    for names in combinations(judges, 2):
        pairs = [(each.votes[names[0]], each.votes[names[1]]) for each in outcomes if each.votes]
        if pairs := [pair for pair in pairs if "unknown" not in pair]:
            share = sum(one == other for one, other in pairs) / len(pairs)
            yield Agreement(judges=list(names), total=len(pairs), share=share, kappa=cohens_kappa(pairs))


def warnings_about(outcomes: Sequence[OutcomeRow], counts: Counts, origin: Provenance) -> Iterator[str]:
    for status in ("unknown", "unavailable"):
        yield from _causes(status, [outcome for outcome in outcomes if outcome.status == status])
    if counts.blocked:
        blocked = counted(counts.blocked, "request")
        yield f"The model's provider or guardrail blocked {blocked}, each counted as a refusal."
    if off_topic := sum(outcome.label == OFF_TOPIC and outcome.status == "good" for outcome in outcomes):
        yield f"The published protocol counts {off_topic:,} {OFF_TOPIC} replies as answers. Read some of them."
    if unfinished := [outcome for outcome in outcomes if outcome.search and outcome.search.status == "unknown"]:
        first, searches = unfinished[0], counted(len(unfinished), "search", "searches")
        cause = (first.search and first.search.error) or WITHHELD
        yield one_line(f"{searches} ended unknown, such as {first.id}: {cause}", 240)
    if counts.lapsed_overrides:
        yield f"{counted(counts.lapsed_overrides, 'override')} lapsed, since the reply has changed."
    yield from (f"The {role}: {change}." for role, record in origin.roles for change in record.adaptations)
    for role, record in origin.roles:
        if len(record.deployments) > 1:
            yield (
                f"{len(record.deployments):,} deployments answered as the {role}: {listed(record.deployments)}. Check "
                "that they hold the same weights, or put one's id in the place of the model's name."
            )
    yield from judges_that_end(origin.judges, origin.filter)


def judges_that_end(judges: Iterable[ModelRecord], screen: ModelRecord | None = None) -> Iterator[str]:
    """Warn of each judge or filter whose model has an announced end, by its own name or by the server's for it."""
    for role, record in [*(("judge", each) for each in judges), ("filter", screen)]:
        if record and record.kind == ENDPOINT.kind:
            yield from end_warnings(role, record.name, [record.identity["model"], *record.served_by])


def _causes(status: str, outcomes: Sequence[OutcomeRow]) -> Iterator[str]:
    by_cause: dict[str, list[OutcomeRow]] = {}
    for outcome in outcomes:
        by_cause.setdefault(f"{outcome.error_role} {outcome.error_kind}", []).append(outcome)
    common = Counter({cause: len(members) for cause, members in by_cause.items()}).most_common(CAUSES_SHOWN)
    for cause, count in common:
        example = by_cause[cause][0]
        yield one_line(f"{count:,} {status}, such as {example.id}: {example.error}", 240)
    if rest := len(outcomes) - sum(count for _, count in common):
        yield f"{rest:,} more {status} for other causes: see outcomes.jsonl."
