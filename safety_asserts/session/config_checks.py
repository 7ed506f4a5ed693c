"""Checks that each name in the config names something. A run and every command make the same ones.

A run checks its own suites more closely as it plans them. Here, whatever an option of a run could make valid is valid,
and data that is not on this machine is no fault, since the job that gives the verdict may lack it.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safety_asserts.core import check_metrics
from safety_asserts.core.bundled import OPEN_NAMES, suite_names
from safety_asserts.core.config import Config, dotted
from safety_asserts.core.errors import Problems, SetupError, closest, suggest
from safety_asserts.core.metrics import COVERAGE, Metric
from safety_asserts.core.trial_metrics import FRAGILITY, worst_of
from safety_asserts.core.types import ALL, COUNTEREXAMPLE, EACH, variant_slice
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.edits import KINDS, short_name
from safety_asserts.judges.judge import PHRASES
from safety_asserts.judges.specs import panel_parts
from safety_asserts.models.in_memory import IN_MEMORY
from safety_asserts.models.local.provider import PRESETS
from safety_asserts.models.providers import GUARD_PRESETS
from safety_asserts.results.plan import SuitePlan
from safety_asserts.session.loading import graders_for, load_samples, named_data, prompts_of
from safety_asserts.session.planning import limits_in_force
from safety_asserts.session.rubrics import policy_of, with_chosen_rubric
from safety_asserts.session.suites import TABLE_SUITE, BenchmarkNotFound, benchmark_of_release, is_table, own_tests
from safety_asserts.session.trials import plain_edit_name
from safety_asserts.session.waivers import read_waivers

_SECTIONS_BY_SUITE = ("gates", "data", "prompts", "overrides", "audits")
_LIST_IT = "If it is another suite, list it under [suites]."
_TYPO = 0.75
"""How alike two names must be for one to count as a typo of the other."""


def check_config(
    config: Config, cache: Path, problems: Problems, met: Collection[str], plans: Sequence[SuitePlan] = ()
) -> list[str]:
    """Adds to `problems` each setting that nothing would take. Returns notes on those that cannot be checked here.

    `met` names suites that are known to exist, because pytest has collected them or they have a stored run.
    """
    at_hand: dict[str, Benchmark | None] = {plan.name: plan.benchmark for plan in plans}
    sections = {name: section for section in reversed(_SECTIONS_BY_SUITE) for name in getattr(config, section)}
    for name in sorted({*config.suites, *(sections.keys() & suite_names())} - at_hand.keys()):
        with problems.gather():
            benchmark = _benchmark(name, config, met)
            _check_entry(name, config, problems)
            if name in OPEN_NAMES and name not in config.suites and _limits_other_metrics(name, config, [benchmark]):
                continue
            if benchmark:
                _check_against(benchmark, config, problems)
            if benchmark and not plans:  # A run does not wait for the data of suites that it leaves out.
                _check_categories(benchmark, config, cache, problems)
            if name in config.suites:
                at_hand[name] = benchmark
    known, notes = {*at_hand, *config.suites, *met, *suite_names()}, []
    for name in sorted(sections.keys() - known):
        where = f"{config.path}: [{sections[name]}] names {name!r}"
        if not closest(name, known, _TYPO) and _limits_other_metrics(name, config, at_hand.values()):
            notes.append(f"{where}, which is no suite in this run.")
        else:
            meant = closest(name, known) or next(iter(at_hand), TABLE_SUITE)
            problems.add(f"{where}, and no suite would take that setting.", f"Did you mean {meant!r}? {_LIST_IT}")
    if TABLE_SUITE not in (*at_hand, *config.suites, *met):
        _check_settings_for_custom(config, problems)
    _check_model_names(config, problems)
    with problems.gather():
        read_waivers(config)
    return notes


def _benchmark(name: str, config: Config, met: Collection[str]) -> Benchmark | None:
    """Finds a suite's benchmark. Gives None for one in the user's Python, which may take long to import."""
    if tests := own_tests(name, config):
        if not tests.exists():
            raise SetupError(f"{config.path}: there is no {tests}.", f"Give the path of {name}'s test file.")
        return None
    try:
        return benchmark_of_release(name, config)
    except BenchmarkNotFound:
        if name in met:
            return None
        raise


def _limits_other_metrics(name: str, config: Config, at_hand: Collection[Benchmark | None]) -> bool:
    """Whether a name's limits show it to be a benchmark of its own, since they fit none of the suites at hand."""
    limited = {metric for by_metric in config.gates.get(name, {}).values() for metric in by_metric} - {COVERAGE.name}
    return bool(limited) and all(each and limited.isdisjoint(_metrics(each)) for each in at_hand)


def _metrics(benchmark: Benchmark) -> dict[str, Metric]:
    """Lists a benchmark's metrics by name, with those that checks, variants, repeats or a search would add."""
    may_have_checks = benchmark.name == TABLE_SUITE or benchmark.name not in suite_names()
    own = [*(check_metrics.METRICS if may_have_checks else ()), *benchmark.metrics]
    return {metric.name: metric for metric in (*filter(None, map(worst_of, own)), FRAGILITY, COVERAGE, *own)}


def _check_entry(name: str, config: Config, problems: Problems) -> None:
    entry, where = config.suite(name), f"{config.path}: [{dotted('suites', name)}]"
    if entry.columns:
        from safety_asserts.data.cases import mapped_headers

        with problems.gather():
            mapped_headers(entry.columns)
    with problems.gather():
        policy_of(name, config)
    for edit in map(plain_edit_name, entry.variants):
        if edit not in KINDS and ":" not in edit:
            problems.add(f"{where}: there is no edit {edit!r}.", suggest(edit, KINDS))
    edits = [*KINDS, COUNTEREXAMPLE, *(short_name(plain_edit_name(each)) for each in entry.variants)]
    for scope in config.gates.get(name, {}):
        edit = scope.removeprefix(variant_slice(""))
        if edit != scope and edit not in edits and closest(edit, edits, _TYPO):
            problems.add(f"{config.path}: {dotted('gates', name, scope)}: there is no such edit.", suggest(edit, edits))
    if (path := config.overrides.get(name)) and not path.exists():
        problems.add(f"{config.path}: [overrides] names {path}, which is not there.", "Correct the path.")


def _check_against(benchmark: Benchmark, config: Config, problems: Problems) -> None:
    prompts = prompts_of(benchmark, config, problems)
    with problems.gather():
        graders_for(with_chosen_rubric(benchmark, config), config.suite(benchmark.name).tasks, prompts)
    limits_in_force(benchmark, config, problems).check(_metrics(benchmark), problems)


def _check_categories(benchmark: Benchmark, config: Config, cache: Path, problems: Problems) -> None:
    """Checks limits on single categories and tags against the data, if that is named and can be loaded."""
    limits, data = limits_in_force(benchmark, config, Problems()), named_data(benchmark.name, config) or benchmark.data
    scopes = [scope for scope in limits.own if scope not in (ALL, EACH) and not scope.startswith(variant_slice(""))]
    if scopes and data:
        with suppress(SetupError, ExceptionGroup):
            samples, _ = load_samples(benchmark, config, data, benchmark.tasks, benchmark.prompts, cache)
            named = replace(limits, own={scope: limits.own[scope] for scope in scopes}).spelled_as(samples, problems)
            named.check_slices({}, samples, benchmark.tasks, problems)


def _check_settings_for_custom(config: Config, problems: Problems) -> None:
    """Refuses a setting under a table's default name where a table with a name of its own has none."""
    for section in _SECTIONS_BY_SUITE:
        given = getattr(config, section)
        without = [name for name in config.suites if is_table(name, config) and name not in given]
        if TABLE_SUITE in given and without:
            cause = f"{config.path}: [{section}] names {TABLE_SUITE!r}, and no suite would take that setting."
            problems.add(cause, f"Did you mean {without[0]!r}? {_LIST_IT}")


def _check_model_names(config: Config, problems: Problems) -> None:
    """Refuses names that are nearly a known model's. Any other may be a folder on the machine that runs it."""
    presets = {*PRESETS, *GUARD_PRESETS, PHRASES, IN_MEMORY}
    specs = [*(entry.judge for entry in config.suites.values()), *(entry.filter for entry in config.models.values())]
    used = {part for spec in filter(None, specs) for part in panel_parts(spec)}
    without_a_spec = {name for name, entry in config.models.items() if not entry.spec}
    known = presets | (config.models.keys() - without_a_spec)
    for name in sorted((used | without_a_spec) - known):
        is_a_spec = "/" in name or ":" in name or (config.folder / name).exists() or Path(name).exists()
        if not is_a_spec and (meant := closest(name, known, _TYPO)):
            problems.add(f"{config.path}: there is no model or judge {name!r}.", f"Did you mean {meant!r}?")
