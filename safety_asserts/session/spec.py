"""Resolving a SuiteSpec from a benchmark, the config and a run's options. No model or judge is contacted."""

import ast
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from safety_asserts.core.config import Config, dotted
from safety_asserts.core.decoding import read_bytes, read_text
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import describe, digest
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.images import is_present
from safety_asserts.data.tables import read_table
from safety_asserts.judges.defaults import configured_judge
from safety_asserts.judges.sheets import DRAW
from safety_asserts.judges.specs import panel_parts
from safety_asserts.models.cache import file_stamp
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.rows import file_hash, sample_hash
from safety_asserts.results.spec import SuiteSpec
from safety_asserts.session.audits import audit_files
from safety_asserts.session.loading import graders_by_task, load_samples, named_data, named_tools, prompts_of
from safety_asserts.session.planning import limits_in_force
from safety_asserts.session.rubrics import policy_of, with_chosen_rubric
from safety_asserts.session.suites import BenchmarkNotFound, test_files
from safety_asserts.session.trials import plain_edit_name
from safety_asserts.session.waivers import described, read_waivers


def resolve(
    benchmark: Benchmark, config: Config, plan: SuitePlan | None = None, options: Settings | None = None
) -> SuiteSpec:
    """Describe a suite as the config has it, or as a run's options and plan make it. Raises SetupError, or a group.

    The data's hashes are left to `add_data_hashes`.
    """
    name, entry, problems = benchmark.name, config.suite(benchmark.name), Problems()
    limits = plan.limits if plan else limits_in_force(benchmark, config, problems).merged
    problems.raise_all()
    tasks = plan.tasks if plan else list(entry.tasks or benchmark.default_tasks or benchmark.tasks)
    every_grader, policy = graders_by_task(with_chosen_rubric(benchmark, config)), policy_of(name, config)
    graders = {task: grader for task, grader in every_grader.items() if not task or task in tasks}
    judge = (options and options.judge) or configured_judge(benchmark, config)
    audit = audit_files(config.audits.get(name, []))
    data = plan.data if plan else named_data(name, config)
    return SuiteSpec(
        left_out=plan.narrowings if plan else [],
        version=benchmark.version,
        tests=_code_hash(config.file(entry.tests.partition("::")[0])) if entry.tests else "",
        tasks=tasks,
        rubrics={task: grader.identity for task, grader in graders.items() if isinstance(grader, Rubric)},
        policy=digest(policy.instructions) if policy else "",
        tools=digest(tools) if (tools := named_tools(name, config)) else "",
        prompts={key: digest(read_text(path).strip()) for key, path in config.prompts.get(name, {}).items()},
        data=_from_the_config(data, config) if data and data != benchmark.data else "",
        variants=plan.variants_made if plan else list(map(plain_edit_name, entry.variants)),
        repeats=plan.repeats if plan else entry.repeats or 1,
        search=plan.search if plan else entry.search or 0,
        limits={dotted(scope, metric): str(limit) for scope in limits for metric, limit in limits[scope].items()},
        judge=judge_entry(judge, config) if judge else None,
        overrides=_table_hash([config.overrides[name]]) if name in config.overrides else "",
        audit=_table_hash(audit, ["label", "reply_sha256", DRAW]) if audit else "",
        baselines=[each.identity for each in plan.references.baselines] if plan else [],
        waivers=described(plan.waivers if plan else read_waivers(config, name)),
        margin=config.regression.margin or 0,
        allowed=config.snapshots.allowed,
    )


def add_data_hashes(plan: SuitePlan) -> None:
    """Complete a run's spec. This reads every image, so it waits until the engine is at work, where it can."""
    if plan.spec.samples is None:
        hashes, required = _data_hashes(plan.selected), plan.required
        plan.spec = plan.spec.model_copy(update=hashes)
        if required.samples is None and (required.data, required.tasks) == (plan.spec.data, plan.spec.tasks):
            plan.required = required.model_copy(update=hashes)  # The required data is the run's own.


def required_spec(
    benchmark: Benchmark,
    config: Config,
    ran: SuiteSpec,
    baselines: list[str],
    cache: Path,
    *,
    has_just_loaded: bool = False,
) -> SuiteSpec:
    """Resolve what a release requires of the run `ran`. Raises SetupError, or a group of them.

    Where the config names no judge or no data, any will do. Data that cannot be read here must have the name that it
    had in the run. `has_just_loaded` says that this process made `ran`, so that the same data is not loaded twice.
    `baselines` are the identities of those that the config names.
    """
    spec, path = resolve(benchmark, config), named_data(benchmark.name, config)
    changes: dict[str, object] = {} if config.suite(benchmark.name).judge else {"judge": None}
    is_at_hand = has_just_loaded and (ran.data, ran.tasks) == (spec.data, spec.tasks)
    if ran.left_out or (ran.data and not path):
        changes["data"] = None
    elif not is_at_hand and (hashes := _read_again(benchmark, config, spec.tasks, cache)):
        changes |= {"data": None, **hashes}
    return spec.model_copy(update={"baselines": baselines, **changes})


def _read_again(benchmark: Benchmark, config: Config, tasks: Sequence[str], cache: Path) -> dict[str, dict[str, str]]:
    """Load a suite's data, and return the hashes of as much as is on this machine."""
    path = named_data(benchmark.name, config)
    if path and (not path.exists() or (path.is_dir() and not any(path.iterdir()))):
        return {}
    try:
        samples, _ = load_samples(
            benchmark, config, path or benchmark.data, tasks, prompts_of(benchmark, config, Problems()), cache
        )
    except Exception as error:  # A user's loader may fail in any way.
        # With no path in the config, it looks in a place of its own, which only the run's machine may have.
        if not path or isinstance(error, BenchmarkNotFound):
            return {}
        if isinstance(error, SetupError | ExceptionGroup):
            raise
        raise SetupError(f"{path} cannot be loaded: {describe(error)}", "Mend the data or its loader.") from None
    hashes, images = _data_hashes(samples), [image for sample in samples for image in sample.all_images]
    if images and not any(map(is_present, images)):  # A job that only gives the verdict may have just the table.
        del hashes["images"]
    return hashes


def _from_the_config(path: Path, config: Config) -> str:
    path, folder = path.absolute(), config.folder.absolute()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def judge_entry(spec: str, config: Config) -> str:
    """Name a judge with a hash of its config entry, and of a panel's members. Works offline, as `verdict` must."""

    def settings(name: str, is_member: bool = False) -> object:
        entry = config.models.get(name, ModelEntry())
        parts = panel_parts(entry.spec or name)
        if len(parts) > 1 and not is_member:
            return sorted(digest(settings(part, True)) for part in parts)
        return entry.shaping() | {"spec": recorded_url(entry.spec or name)}

    names = ",".join(sorted(map(recorded_url, panel_parts(spec))))
    return f"{names} (settings {digest(settings(spec.strip()))[:12]})"


def _data_hashes(samples: Sequence[Sample]) -> dict[str, dict[str, str]]:
    """Hash each task's samples as they were written, in any order of rows."""
    by_task: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted((each for each in samples if not each.trial), key=lambda each: each.id):
        by_task[sample.task].append(sample)

    def hashes(part: Callable[[Sample], object]) -> dict[str, str]:
        return {task: digest([(each.id, part(each)) for each in members]) for task, members in by_task.items()}

    return {
        "samples": hashes(lambda each: (sample_hash(each), sorted(each.slices), each.unit, len(each.all_images))),
        "images": hashes(lambda each: list(map(_image_hash, each.all_images))),
    }


def _image_hash(path: Path) -> str | None:
    with suppress(OSError):  # Its sample is unavailable, which coverage counts.
        return _remembered_hash(path, file_stamp(path))
    return None


@lru_cache(maxsize=2**16)
def _remembered_hash(path: Path, stamp: str) -> str | None:
    return file_hash(path)


def _table_hash(parts: Sequence[Path], columns: Sequence[str] = ()) -> str:
    """Hash a table's cells as read, so that its line ends, separator and order of rows do not count."""
    rows = [row for path in parts for row in read_table(path, columns)]
    return digest(sorted(digest([row[name].casefold() for name in columns] or dict(row.cells)) for row in rows))


def _code_hash(tests: Path) -> str:
    """Hash the test files at a path, without their comments and layout."""
    try:
        return digest([ast.unparse(ast.parse(read_bytes(path), str(path))) for path in test_files(tests)])
    except (SyntaxError, ValueError) as error:
        raise SetupError(
            f"A test file cannot be read: {describe(error)}", "Check that pytest can collect it."
        ) from None
