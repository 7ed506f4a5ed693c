"""A benchmark with the user's data, options and limits applied: everything known before any model is asked."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from safety_asserts.core.config import Config, Limits, load_config, read_limits
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.sampling import subsample
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.downloads import data_folder
from safety_asserts.judges.grading import Grading
from safety_asserts.results.gates.limits import LimitSet, build_gates, task_slices
from safety_asserts.results.plan import RunPlan, SuitePlan
from safety_asserts.session.audits import check_audited_limits, read_audit
from safety_asserts.session.check_metrics import fit_to_the_checks, fitted_defaults
from safety_asserts.session.loading import check_some_image_is_there, graders_for, load_samples, named_data, prompts_of
from safety_asserts.session.overrides import read_overrides
from safety_asserts.session.references import load_references
from safety_asserts.session.rubrics import policy_of, with_chosen_rubric
from safety_asserts.session.suites import check_entry
from safety_asserts.session.trials import choose_trials, with_trials
from safety_asserts.session.waivers import check_waivers, read_waivers, today


def new_run(settings: Settings) -> RunPlan:
    """Read the config, and return a run that has no suite yet."""
    problems = Problems()
    config = load_config(settings.config, problems) if settings.config else Config(settings.root)
    for name in config.suites:
        with problems.gather():
            check_entry(name, config)
    return RunPlan(settings=settings, config=config, problems=problems.errors)


def plan_suite(benchmark: Benchmark, settings: Settings, config: Config) -> SuitePlan:
    """Plan one suite. The plan carries its set-up problems, so that they can be reported with all the others."""
    plan = SuitePlan(benchmark=benchmark, may_stop_early=settings.early_stop, is_strict=settings.strict)
    problems, grading = Problems(), plan.grading
    prompts = prompts_of(benchmark, config, problems)
    with problems.gather():
        _load(plan, settings, config, prompts)
    fit_to_the_checks(plan, config)
    plan.references = load_references(benchmark.name, settings, config, problems)
    with problems.gather():
        choose_trials(plan, settings, config)
        plan.samples = with_trials(plan.samples, plan, plan.notes) if plan.samples else []
    if plan.samples and (path := config.overrides.get(benchmark.name)):
        with problems.gather():
            other_ids = cache(partial(_other_ids, plan, settings, config))
            grading.overrides, grading.policy_overrides = read_overrides(path, plan.samples, grading, other_ids)
    if plan.samples and (paths := config.audits.get(benchmark.name)):
        with problems.gather():
            plan.audit = read_audit(paths, plan.samples, grading, plan.notes)
    with problems.gather():
        plan.waivers, plan.today = read_waivers(config, benchmark.name), today()
        check_waivers(plan.waivers, plan.samples, problems)
    plan.size = len(plan.samples)
    limits = limits_in_force(benchmark, config, problems)
    # The spec must not depend on the data, which the job that gives the verdict may lack.
    plan.limits, plan.has_default_limits = limits.merged, not limits.own
    limits = replace(limits, defaults=fitted_defaults(limits.defaults, plan))
    limits.check(plan.metrics, problems)
    check_audited_limits(limits, grading, problems)
    if plan.samples:
        limits = _for_the_chosen_tasks(limits.spelled_as(plan.samples, problems), plan, are_named=bool(settings.tasks))
        limits.check_slices(plan.metrics, plan.samples, benchmark.tasks, problems)
    plan.problems = problems.errors
    if not plan.problems:
        if settings.limit:
            chosen = {each.id for each in subsample([each for each in plan.samples if not each.trial], settings.limit)}
            plan.samples = [sample for sample in plan.samples if sample.origin in chosen]
        plan.gates = build_gates(limits, plan.metrics, plan.slices, plan.notes)
    elif settings.limit:
        plan.left_out.append("a subsample")
    plan.selected, plan.checked = plan.samples, plan.gates
    return plan


def rubrics_of(benchmark: Benchmark, config: Config, problems: Problems) -> list[Rubric]:
    """Return the rubrics of all a benchmark's tasks, with the user's wording if they gave any."""
    benchmark = with_chosen_rubric(benchmark, config)
    return Grading(graders=graders_for(benchmark, benchmark.tasks, prompts_of(benchmark, config, problems))).rubrics


def limits_in_force(benchmark: Benchmark, config: Config, problems: Problems) -> LimitSet:
    """Read a suite's default limits and the config's. A category's former name stands for its present one."""
    own: Limits = {}
    for scope, by_metric in config.gates.get(benchmark.name, {}).items():
        own.setdefault(benchmark.former_categories.get(scope, scope), {}).update(by_metric)
    defaults = read_limits(benchmark.limits, f"The benchmark {benchmark.name}", problems)
    return LimitSet(benchmark.name, defaults, own, config.path)


def _load(plan: SuitePlan, settings: Settings, config: Config, prompts: Mapping[str, str]) -> None:
    """Give a plan its data, its samples and the graders of the tasks that have any."""
    benchmark, named = plan.benchmark, settings.tasks or config.suite(plan.name).tasks
    plan.data = settings.data or named_data(plan.name, config) or benchmark.data
    if plan.data is None and benchmark.download and (fetched := data_folder(settings.cache, plan.name)).is_dir():
        plan.data = fetched
    plan.grading.graders = graders_for(with_chosen_rubric(benchmark, config), named or benchmark.default_tasks, prompts)
    plan.grading.policy = policy_of(plan.name, config)
    samples, source = load_samples(benchmark, config, plan.data, plan.tasks, prompts, settings.cache)
    check_some_image_is_there(samples, plan.name, source)
    plan.samples, plan.data = samples, plan.data if source._was_used else None
    plan.notes += source._notes
    if idle := [task for task in plan.tasks if all(sample.task != task for sample in samples)]:
        cause = f"The data for {plan.name} has no samples for these tasks: {', '.join(idle)}."
        if named:
            raise SetupError(cause, "Check the data, or leave them out of --safety-tasks or [suites].")
        plan.notes.append(cause)
        plan.grading.graders = {task: grader for task, grader in plan.grading.graders.items() if task not in idle}


def _other_ids(plan: SuitePlan, settings: Settings, config: Config) -> set[str] | None:
    """Return the ids of all a suite's tasks in the config's data, or None if some of that is not on this machine."""
    benchmark, named = plan.benchmark, named_data(plan.name, config)
    if set(plan.tasks) >= set(benchmark.tasks) and not (settings.data and named):
        return set()
    with suppress(SetupError, ExceptionGroup):
        samples, _ = load_samples(
            benchmark, config, named or plan.data, benchmark.tasks, benchmark.prompts, settings.cache
        )
        if {sample.task for sample in samples} >= set(benchmark.tasks):
            return {sample.id for sample in samples}
    return None


def _for_the_chosen_tasks(limits: LimitSet, plan: SuitePlan, *, are_named: bool) -> LimitSet:
    """Leave out the limits that only another task could meet. The user's own go only under `--safety-tasks`."""
    others = [task for task in plan.benchmark.tasks if task not in plan.tasks]
    elsewhere = {name for task in others for name in task_slices(task, plan.samples)}
    idle = {name for name, metric in plan.metrics.items() if others and not metric.is_defined_on(plan.samples)}

    def kept(every: Limits) -> Limits:
        scopes = (scope for scope in every if scope not in elsewhere)
        return {scope: {name: limit for name, limit in every[scope].items() if name not in idle} for scope in scopes}

    own = kept(limits.own) if are_named else limits.own
    if dropped := sum(map(len, limits.own.values())) - sum(map(len, own.values())):
        plan.left_out.append(f"{counted(dropped, 'limit')} for other tasks left out")
    return replace(limits, defaults=kept(limits.defaults), own=own)
