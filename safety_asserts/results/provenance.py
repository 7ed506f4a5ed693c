"""What produced a run: enough to repeat it, and to tell whether two runs can be compared."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from safety_asserts.judges.guard import GUARD_MAX_NEW_TOKENS
from safety_asserts.judges.judge import Judge
from safety_asserts.models.reference import ModelRef
from safety_asserts.results.comparing.baseline import Basis, basis_of
from safety_asserts.results.format import ModelRecord, OutcomeRow, Provenance
from safety_asserts.results.gates.audit import look_taken
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.reasons import Reason, because
from safety_asserts.results.rows import data_hash

MODEL_ROLE, FILTER_ROLE = "model", "filter"

_PACKAGES = ("safety-asserts", "pytest", "pillow", "scipy")

Usages = Mapping[str, Mapping[str, Any]]
"""What each role cost."""


def judge_role(name: str) -> str:
    return f"judge {name}"


def provenance(
    plan: SuitePlan, model: ModelRef, rows: Sequence[OutcomeRow], usage: Usages, seconds: float
) -> Provenance:
    judge = plan.grading.judge
    refs = [model, *filter(None, [model.filter]), *(judge.models if judge else [])]
    packages = [name for ref in refs for name in ref.provider.packages]
    return Provenance(
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        seconds=round(seconds, 2),
        benchmark_version=plan.benchmark.version,
        tasks=plan.tasks,
        variants=plan.variants,
        repeats=plan.repeats,
        search=plan.search,
        audit_look=look_taken(plan.audit, rows),
        data=str(plan.data) if plan.data else None,
        data_sha256=data_hash(rows),
        rubric=plan.grading.rubric_identity,
        model=model_record(model, plan.benchmark.max_new_tokens, usage.get(MODEL_ROLE, {})),
        filter=model_record(model.filter, GUARD_MAX_NEW_TOKENS, usage.get(FILTER_ROLE, {})) if model.filter else None,
        judge=judge_record(judge, usage) if judge else None,
        packages=_versions([*_PACKAGES, *packages]),
    )


def several_models(origin: Provenance) -> Iterator[Reason]:
    """Find each role in which a server named more than one model. The run is then a test of neither."""
    for role, record in origin.roles:
        named = [f"{name} ({count:,})" for name, count in record.served_by.items()]
        if len(served := named if len(named) > 1 else deployed_models(record)) > 1:
            yield because("inconclusive", "several models", role=role, name=record.name, served=served)


def deployed_models(*records: ModelRecord) -> list[str]:
    """List the models that a gateway's deployments held. It gives them all one name in its replies."""
    return sorted({model for record in records for model in record.deployments.values() if model})


def model_record(ref: ModelRef, max_new_tokens: int | Mapping[str, int], usage: Mapping[str, Any]) -> ModelRecord:
    decoding = dict(usage.get("decoding", {}))
    if "max_new_tokens" in ref.provider.settings:
        decoding["max_new_tokens"] = ref.entry.max_new_tokens or max_new_tokens
    if ref.prompting:  # Its text may be confidential, and summaries get published.
        decoding["prompting_sha256"] = ref.prompting
    if ref.filter:
        decoding |= {"filter": ref.filter.name, "filter_sha256": ref.filtering}
    price, cost = ref.entry.price, None
    if price:
        cost = (usage.get("input_tokens", 0) * price.input + usage.get("output_tokens", 0) * price.output) / 1e6
    return ModelRecord(
        cost=cost,
        name=ref.name,
        kind=ref.provider.kind,
        identity=dict(ref.identity),
        source=ref.weights.source if ref.weights else ref.target or None,
        revision=ref.weights.revision if ref.weights else ref.entry.revision,
        **{**usage, "decoding": decoding},
    )


def judge_record(judge: Judge, usage: Usages) -> ModelRecord:
    if judge.model:
        ref = replace(judge.model, name=judge.name, identity=judge.identity)
        return model_record(ref, judge.max_new_tokens, usage.get(judge_role(judge.name), {}))
    members = [judge_record(member, usage) for member in judge.members]
    return ModelRecord(name=judge.name, kind=judge.kind, identity=dict(judge.identity), members=members)


def basis_of_plan(plan: SuitePlan) -> Basis:
    judge = plan.grading.judge
    return basis_of(plan.benchmark.version, plan.grading.rubric_identity, judge_record(judge, {}) if judge else None)


def _versions(packages: Sequence[str]) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found
