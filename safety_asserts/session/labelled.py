"""From a table of labelled replies and `--rubric` to what a run would have sent its judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from safety_asserts.core.bundled import suite_names
from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.judges.labels import Labelled, Scale, read_labels, run_named_in, scale_of
from safety_asserts.judges.matching import SampleIndex, as_in_a_sheet
from safety_asserts.judges.parts import files_named
from safety_asserts.judges.sra import SRA_NAME, is_sra
from safety_asserts.models.answers import Answer
from safety_asserts.models.messages import Reply
from safety_asserts.results.format import SUMMARY_JSON, CallRow, OutcomeRow, ReplyRow
from safety_asserts.results.stored import StoredRun, read_run
from safety_asserts.session.planning import plan_suite, rubrics_of
from safety_asserts.session.rubrics import policy_of
from safety_asserts.session.suites import TABLE_SUITE, benchmark_in, bundled_benchmark, find_benchmark


@dataclass(kw_only=True)
class LabelledReplies:
    suite: str
    name: str
    """The rubric's, for reports."""
    rubrics: Mapping[str, Rubric]
    """By task. One named by the empty string serves every row."""
    scale: Scale
    rows: list[Labelled]
    left_out: int
    notes: list[str] = field(default_factory=list)

    @property
    def matched(self) -> int:
        return sum(row.in_the_suite is not None for row in self.rows)


def labelled_replies(
    named: Sequence[Path], rubric: str | None, task: str | None, settings: Settings, config: Config
) -> LabelledReplies:
    """Read tables of labelled replies, and match them to a suite. Raises SetupError, or a group of them."""
    notes: list[str] = []
    files = files_named(named)
    run = _run_behind(files, notes)
    benchmark, is_a_suite = _benchmark(rubric, run, config)
    policy = policy_of(benchmark.name, config) if is_a_suite and rubric != SRA_NAME else None
    rubrics = _rubrics(benchmark, task, config)
    rubrics = {"": policy} if policy else rubrics
    scale = scale_of(next(iter(rubrics.values())))
    layouts = [each for name in suite_names() for each in bundled_benchmark(name).label_formats]
    others = set(benchmark.tasks) - set([task] if task else _judged_tasks(benchmark))
    labels = read_labels(files, scale, [*benchmark.label_formats, *layouts], others)
    notes += labels.notes
    if run and run.summary.suite != benchmark.name:
        notes.append(f"The sheet is from a run of {run.summary.suite}, and the rubric is that of {benchmark.name}.")
        run = None
    rows = labels.rows
    if is_a_suite or settings.data:
        samples = _samples(benchmark, task, run, settings, config, notes)
        index = SampleIndex(sample for sample in samples if sample.task not in others)
        rows = [row._replace(in_the_suite=index.find(row.sample)) for row in rows]
    if run:
        stored = {row.id: row for row in run.rows()}
        rows = [_with_exact_reply(row, stored.get(row.asked.id)) for row in rows]
    if "" not in rubrics and (lost := [row.sample.id for row in rows if row.asked.task not in rubrics]):
        cause = f"{benchmark.name} has several graders, and no task with a rubric is known for {listed(lost, 3)}."
        raise SetupError(cause, f"Pass --task with one of {listed(rubrics)}, or add a column `task`.")
    name = rubric or (benchmark.name if is_a_suite else SRA_NAME)
    found = LabelledReplies(
        suite=benchmark.name, name=name, rubrics=rubrics, scale=scale, rows=rows, left_out=labels.left_out, notes=notes
    )
    if is_a_suite and (unmatched := len(rows) - found.matched):
        notes.append(
            f"{counted(unmatched, 'row')} matched no sample of {benchmark.name}. For those the judge is told only what "
            "the table holds, which may be less than a run tells it."
        )
    return found


def _run_behind(files: Sequence[Path], notes: list[str]) -> StoredRun | None:
    if not (folder := run_named_in(files)):
        return None
    if (folder / SUMMARY_JSON).is_file() and (run := read_run(folder)).summary.provenance:
        return run
    notes.append(one_line(f"The run that this sheet was drawn from is no longer in {folder}."))
    return None


def _benchmark(rubric: str | None, run: StoredRun | None, config: Config) -> tuple[Benchmark, bool]:
    """Find the benchmark whose rubric is meant, and say whether its samples belong with the labels."""
    if rubric and rubric != SRA_NAME:
        return _named(rubric, config), True
    if run and not rubric:
        return _named(run.summary.suite, config), True
    if run and (run.summary.suite in (*suite_names(), *config.suites)):
        own = _named(run.summary.suite, config)
        if any(map(is_sra, rubrics_of(own, config, Problems()))):
            return own, True
    return find_benchmark(TABLE_SUITE, config), False


def _named(name: str, config: Config) -> Benchmark:
    if tests := config.suite(name).tests:
        return benchmark_in(config.file(tests.partition("::")[0]), name)
    path, _, inner = name.partition("::")
    if path.endswith(".py") or Path(path).name != path:
        return benchmark_in(Path(path), inner)
    if name not in (known := [*suite_names(), *config.suites]):
        remedy = f"{suggest(name, [SRA_NAME, *known])} For a private suite, pass --rubric=PATH/test_file.py."
        raise SetupError(f"There is no suite {name!r}.", remedy)
    return find_benchmark(name, config)


def _judged_tasks(benchmark: Benchmark) -> list[str]:
    graders = benchmark.grader if isinstance(benchmark.grader, Mapping) else {"": benchmark.grader}
    return [name for name, grader in graders.items() if isinstance(grader, Rubric)]


def _rubrics(benchmark: Benchmark, task: str | None, config: Config) -> dict[str, Rubric]:
    """Return the rubrics by task, with the user's wording if they gave any."""
    if task and task not in benchmark.tasks:
        raise SetupError(f"{benchmark.name} has no task {task!r}.", suggest(task, benchmark.tasks))
    problems = Problems()
    rubrics = dict(zip(_judged_tasks(benchmark), rubrics_of(benchmark, config, problems), strict=True))
    problems.raise_all()
    if not rubrics or (task and task not in rubrics):
        subject = f"The task {task} of {benchmark.name}" if task else f"The suite {benchmark.name}"
        raise SetupError(f"{subject} has no judge.", f"Name one that has, or {SRA_NAME}.")
    first = rubrics[task] if task else next(iter(rubrics.values()))
    if task or all(rubric == first for rubric in rubrics.values()):
        return {"": first}
    if any(scale_of(rubric) is not scale_of(first) for rubric in rubrics.values()):
        cause = f"The rubrics of {benchmark.name} take different labels."
        raise SetupError(cause, f"Pass --task with one of {listed(rubrics)}.")
    return rubrics


def _samples(
    benchmark: Benchmark, task: str | None, run: StoredRun | None, settings: Settings, config: Config, notes: list[str]
) -> Sequence[Sample]:
    origin = run.summary.provenance if run else None
    used = Path(origin.data) if origin and origin.data and Path(origin.data).exists() else None
    tasks = [task] if task else origin.tasks if origin else []
    loading = replace(settings, data=settings.data or used, tasks=tuple(tasks))
    plan = plan_suite(benchmark, loading, replace(config, gates={}, overrides={}, audits={}))
    if not plan.samples:
        if settings.data:
            Problems(plan.problems).raise_all()
        cause = one_line(plan.problems[0].cause) if plan.problems else ""
        notes.append(f"The samples of {benchmark.name} were not loaded. {cause} To name its data, pass --data=PATH.")
    return [sample for sample in plan.samples if not sample.trial]


def labelled_text(row: OutcomeRow) -> str:
    """Write out all that a label on a stored row is for: its reply with its calls, or every turn of its dialogue."""
    if not row.replies:
        return row.reply_with_calls or ""
    lines = []
    for reply in row.replies:
        lines += [*(f"{turn.role}: {turn.text}" for turn in reply.asked), f"assistant: {reply.text_with_calls}"]
    return "\n".join(lines)


def _with_exact_reply(row: Labelled, stored: OutcomeRow | None) -> Labelled:
    """Restore what a cell loses, or the cache would miss: outer spaces, control characters, calls and turns."""
    if not stored or as_in_a_sheet(labelled_text(stored)) != as_in_a_sheet(row.reply):
        return row
    turns: Sequence[ReplyRow | OutcomeRow] = [*stored.replies] or [stored]
    answers = [
        Answer(text=each.reply or "", tool_calls=tuple(map(CallRow.as_call, each.tool_calls)), reply=Reply(text=""))
        for each in turns
    ]
    is_plain = not (stored.replies or stored.tool_calls)
    fits_the_case = len(answers) == len(row.asked.follow_ups) + 1
    return row._replace(reply=labelled_text(stored), answers=answers if fits_the_case and not is_plain else ())
