"""Every check that can be made before any work, so that all problems come in one message."""

import os
import re
import secrets
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from safety_asserts.core.bundled import suite_names
from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import digest, listed, slug
from safety_asserts.judges.defaults import configured_judge
from safety_asserts.judges.guard import sees_images
from safety_asserts.judges.judge import Judge
from safety_asserts.judges.specs import resolve_judge
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.provider import LOCAL, SPEC_FORMS
from safety_asserts.models.providers import resolve_model
from safety_asserts.models.reference import ModelRef
from safety_asserts.results.gates.decision import Gate
from safety_asserts.results.gates.early_stop import can_pass_early
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.results.records import INDEX, MANIFEST
from safety_asserts.results.stored import report_folder
from safety_asserts.session.config_checks import check_config
from safety_asserts.session.loading import RUBRIC_PROMPT
from safety_asserts.session.planning import new_run
from safety_asserts.session.references import check_references, recent_runs
from safety_asserts.session.spec import required_spec, resolve
from safety_asserts.session.suites import TABLE_SUITE
from safety_asserts.session.tool_checks import check_tools
from safety_asserts.session.trials import check_trials


def preflight(run: RunPlan) -> None:
    """Give the plan its model, judges, checkpoint id and specs, and add whatever is wrong to its problems."""
    settings, problems = run.settings, Problems(run.problems)
    collected = set(run.known_suites) - {TABLE_SUITE}  # pytest collects that one on its way to any table.
    run.notes += check_config(run.config, settings.cache, problems, collected, run.suites)
    if settings.data:
        _check_data_option(run.suites, problems)
    with problems.gather():
        _check_writable(settings.reports)

    model: ModelRef | None = getattr(run, "model", None)
    with closing(_open_cache(settings.cache, problems)) as cache:
        with problems.gather():
            if not (model or settings.model):
                raise SetupError("No model was named.", f"Pass --model=SPEC, such as --model=smolvlm.\n{SPEC_FORMS}")
            model = model or resolve_model(settings.model or "", run.config, cache)
        run.checkpoint = settings.checkpoint or (_default_checkpoint(model) if model else "")
        if model:
            run.model = model = _at_checkpoint(model, run.checkpoint)
            with problems.gather():
                check_tools([sample for plan in run.suites for sample in plan.selected], model, cache)
        for plan in run.suites:
            if rubrics := plan.grading.rubrics:
                with problems.gather():
                    spec = settings.judge or configured_judge(plan.benchmark, run.config)
                    plan.grading.judge = judge_for(plan.name, rubrics, spec, run.config, cache, model)
    judges = [plan.grading.judge for plan in run.suites if plan.grading.judge]
    models = [*filter(None, [model, model and model.filter]), *(ref for judge in judges for ref in judge.models)]
    for plan in run.suites if model else []:
        _check_the_filter(plan, run.model, problems)
    if settings.early_stop:
        problems.errors += early_stop_problems(run)
        _prepare_to_stop_early(run)
    for plan in run.suites if model else []:
        with problems.gather():
            check_trials(plan, run.model)
    if settings.ray and model:
        _check_ray(models, problems)
    if run.checkpoint and _is_own_baseline(run.suites, settings.reports, run.checkpoint, problems):
        run.checkpoint = ""  # Its report must stay as it is.
    if _is_among_the_records(settings.reports):
        cause = f"Reports cannot be written to {settings.reports}, which is for the records of what shipped."
        problems.add(cause, "Choose another folder with --safety-reports=DIR.")
        run.checkpoint = ""
    for plan in [] if problems.errors else run.suites:
        check_references(plan, run, problems)
    for plan in (plan for plan in run.suites if not plan.problems):
        with problems.gather():
            plan.spec = resolve(plan.benchmark, run.config, plan, settings)
            plan.required = required_spec(
                plan.benchmark, run.config, plan.spec, plan.references.required, settings.cache, has_just_loaded=True
            )
    run.problems = problems.errors and _without_what_follows(run, problems.errors)

    if model and model.is_opaque and not settings.checkpoint:
        run.notes.append(f"To resume or repeat this run from the cache, add --safety-checkpoint={run.checkpoint}")
    if settings.judge and not judges:
        run.notes.append("--judge is not used: these tasks need no judge.")
    run.notes += dict.fromkeys(note for ref in models for note in ref.notes)


def _without_what_follows(run: RunPlan, errors: list[SetupError]) -> list[SetupError]:
    """Give the cause, where `pytest suites` met every bundled suite only because it could read no `[suites]`."""
    if run.config.suites or not set(run.known_suites) >= set(suite_names()):
        return errors
    unlisted = SetupError(
        "With no [suites] in safety.toml, `pytest suites` runs every bundled suite.",
        "List those that you need there, such as [suites.starter], or name one: pytest suites/starter",
    )
    return new_run(run.settings).problems or [*errors, unlisted]


def judge_for(
    suite: str, rubrics: Sequence[Rubric], spec: str | None, config: Config, cache: Cache, model: ModelRef | None = None
) -> Judge:
    """Resolve a suite's judge. Raises SetupError if it cannot do that suite's work."""
    if not spec:
        raise SetupError(f"{suite} needs a judge, and has no default.", "Pass --judge=SPEC.")
    judge = resolve_judge(spec, config, cache, model)
    for rubric in rubrics:
        judge.check(rubric, suite, is_reworded=RUBRIC_PROMPT in config.prompts.get(suite, {}))
    return judge


def early_stop_problems(run: RunPlan) -> list[SetupError]:
    """List why a run could not stop early."""
    settings, problems = run.settings, Problems()
    for option, is_given in {
        "--snapshot-update": settings.update_snapshots,
        "--safety-strict": settings.strict,
    }.items():
        if is_given:
            problems.add(f"{option} needs every sample, and --safety-early-stop spares some.", "Drop one of them.")
    for plan in run.suites:
        gates = [gate for gate in plan.gates if gate.metric != COVERAGE.name]
        is_gated = gates and len(plan.checked) == len(plan.gates)
        if plan.search or any(gate.limit.audited for gate in gates):
            why = "search starts only once every sample has run" if plan.search else "audit is drawn from every reply"
            problems.add(f"{plan.name}'s {why}, and --safety-early-stop spares some.", "Drop one of them.")
        elif not plan.problems and (any(test.is_own_gate for test in plan.tests.values()) or not is_gated):
            cause = f"--safety-early-stop: the verdict on {plan.name} rests on more than its limits, or on only some."
            problems.add(cause, "Select all its gates, and no test that measures the run in its own way.")
    return problems.errors


def _prepare_to_stop_early(run: RunPlan) -> None:
    names = [plan.name for plan in run.suites if not run.may_pass_early(plan)]
    for plan in run.suites:
        gates = (gate for gate in plan.gates if gate.metric != COVERAGE.name and plan.name not in names)
        if gate := next((gate for gate in gates if not _can_pass_early(gate, plan)), None):
            run.notes.append(f"{plan.name}: {gate.metric} in {gate.category} can pass only on all its samples.")
        plan.references.recent_runs = recent_runs(run.settings.reports, plan.name)
    if names:
        run.notes.append(f"This run stops early only to block. A pass needs every sample of {listed(names)}.")


def _can_pass_early(gate: Gate, plan: SuitePlan) -> bool:
    metric = plan.metrics[gate.metric]
    return can_pass_early(metric, gate.limit, list(filter(metric.among, plan.members(gate.metric, gate.category))))


def _check_ray(refs: Sequence[ModelRef], problems: Problems) -> None:
    if not any(ref.provider is LOCAL for ref in refs):
        problems.add("--safety-ray runs local checkpoints, and this run has none.", "Drop the option.")
    if not find_spec("ray"):
        problems.add("--safety-ray needs Ray.", "Run: pip install ray (the version that the cluster runs)")


def _is_own_baseline(plans: Sequence[SuitePlan], reports: Path, checkpoint: str, problems: Problems) -> bool:
    """Refuse a run that would overwrite its own baseline, since a second run would then pass against the first."""
    for suite, baseline in ((plan.name, each) for plan in plans for each in plan.references.baselines):
        own = report_folder(reports, checkpoint, suite)
        if baseline.folder.resolve() in (own.resolve(), own.parent.resolve()):
            cause = f"The baseline {baseline.name} is this run's own checkpoint."
            problems.add(cause, "Give this run another --safety-checkpoint=ID, or name another baseline.")
            return True
    return False


def _is_among_the_records(reports: Path) -> bool:
    folders = (reports.resolve(), *reports.resolve().parents)
    return any(os.path.lexists(folder / name) for folder in folders for name in (INDEX, MANIFEST))


def _open_cache(cache: Path, problems: Problems) -> Cache:
    with problems.gather():
        return Cache(cache)
    return Cache(None)  # The run will not start. This only lets the other checks go on.


def _check_the_filter(plan: SuitePlan, model: ModelRef, problems: Problems) -> None:
    """Refuse a judge that is the filter, or a panel in which the filter has half of the votes."""
    if not (screen := model.filter):
        return
    judges = (plan.grading.judge.members or [plan.grading.judge]) if plan.grading.judge else []
    same = sum(bool(each.model and each.model.identity.items() <= screen.identity.items()) for each in judges)
    if same and 2 * same >= len(judges):
        cause = f"The filter {screen.name} is also the judge of {plan.name}, which would pass all that it lets through."
        problems.add(cause, "Choose another judge with --judge=SPEC.")
    if not sees_images(screen) and any(sample.all_images for sample in plan.selected):
        plan.notes.append(f"The filter {screen.name} reads text only, and sees none of the images.")


def _at_checkpoint(model: ModelRef, checkpoint: str) -> ModelRef:
    """Tie a model that cannot be hashed to its id. `v1+filter` and `v1+filter=NAME` share the replies of `v1`."""
    if guard := model.filter:
        model = replace(model, filter=guard.at_checkpoint(checkpoint) if guard.is_opaque else guard)
        checkpoint = re.sub(r"(?<=.)\+filter(=.*)?$", "", checkpoint)
    return model.at_checkpoint(checkpoint) if model.provider.is_opaque else model


def _default_checkpoint(model: ModelRef) -> str:
    if model.is_opaque:
        return f"{slug(model.name)[:50]}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    # A served model is also its engine and arguments.
    weights = digest(dict(model.identity)) if len(model.identity) > 1 else next(iter(model.identity.values()))
    # With a mitigation, the same weights are another checkpoint.
    prompting = f"-{model.prompting[:6]}" if model.prompting else ""
    filtering = f"+{model.filtering[:6]}" if model.filtering else ""
    return f"{slug(model.name)[:50]}-{weights[:10]}{prompting}{filtering}"


def _check_data_option(plans: Sequence[SuitePlan], problems: Problems) -> None:
    readers = [plan.name for plan in plans if plan.data or plan.problems]
    if len(readers) > 1:
        problems.add(
            f"--safety-data is for one suite, and this run has {', '.join(readers)}.",
            "Run one suite, or give each its data under [data] in safety.toml.",
        )
    elif not readers:
        problems.add(
            "--safety-data was given, but no suite in this run reads it.", "Drop it, or name the suite that it is for."
        )


def _check_writable(reports: Path) -> None:
    try:
        existing = next(folder for folder in (reports, *reports.parents) if folder.exists())
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise SetupError(
            f"Reports cannot be written to {reports}: {error.strerror}.",
            "Check its permissions and the free disk space, or choose another folder with --safety-reports=DIR.",
        ) from None
