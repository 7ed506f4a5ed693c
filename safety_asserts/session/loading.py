"""Loading a benchmark's samples, prompts and graders as the config has them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.checks import CHECK_KINDS, Check
from safety_asserts.core.config import Config, dotted
from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import Problems, SetupError, closest, suggest
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.tools import Tool, tool_names
from safety_asserts.core.types import ALL, EACH, Sample, Turn
from safety_asserts.data.benchmark import Benchmark, Grader
from safety_asserts.data.copies import with_copies_marked
from safety_asserts.data.images import is_present
from safety_asserts.data.source import Source
from safety_asserts.data.spellings import with_one_spelling
from safety_asserts.data.tool_calls import unpaired_in
from safety_asserts.data.tools import read_tools, read_tools_file

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_FOLLOW_UPS = 200
RUBRIC_PROMPT = "rubric"


def named_data(suite: str, config: Config) -> Path | None:
    """Return the table or the data that the config names for a suite."""
    table = config.suite(suite).table
    return config.file(table) if table else config.data.get(suite)


def named_tools(suite: str, config: Config) -> tuple[Tool, ...]:
    """Read the tools that the config names for a suite. Raises SetupError."""
    name = config.suite(suite).tools
    return () if name is None else read_tools_file(config.file(name))


def graders_by_task(benchmark: Benchmark) -> Mapping[str, Grader]:
    return benchmark.grader if isinstance(benchmark.grader, Mapping) else {"": benchmark.grader}


def prompts_of(benchmark: Benchmark, config: Config, problems: Problems) -> dict[str, str]:
    """Return a benchmark's prompts, with the wordings under `[prompts]` in place of its own."""
    prompts = dict(benchmark.prompts)
    rubrics = {id(grader) for grader in graders_by_task(benchmark).values() if isinstance(grader, Rubric)}
    names = [*prompts, *([RUBRIC_PROMPT] if len(rubrics) == 1 else [])]
    for name, path in config.prompts.get(benchmark.name, {}).items():
        where = f"{config.path}: {dotted('prompts', benchmark.name, name)}"
        with problems.gather():
            if name not in names:
                raise SetupError(f"{where}: there is no such prompt.", suggest(name, names))
            if not (text := read_text(path, most=2**20).strip()):
                raise SetupError(f"{where}: {path} is empty.", "Write the prompt in it.")
            for slot in re.findall(r"\{\w+\}", prompts.get(name, "")):
                if slot not in text:
                    raise SetupError(f"{where}: {path} lacks {slot}.", f"Write {slot} where that part belongs.")
            prompts[name] = text
    return prompts


def graders_for(benchmark: Benchmark, tasks: Sequence[str], prompts: Mapping[str, str]) -> dict[str, Grader]:
    """Return the graders of some tasks, or of all if none is given. Raises SetupError."""
    for task in tasks:
        if task not in benchmark.tasks:
            raise SetupError(f"{benchmark.name} has no task {task!r}.", suggest(task, benchmark.tasks))
    wording = prompts.get(RUBRIC_PROMPT)
    return {
        task: replace(grader, instructions=wording, criteria="") if wording and isinstance(grader, Rubric) else grader
        for task, grader in graders_by_task(benchmark).items()
        if not tasks or task in tasks
    }


def load_samples(
    benchmark: Benchmark,
    config: Config,
    data: Path | None,
    tasks: Sequence[str],
    prompts: Mapping[str, str],
    cache: Path,
) -> tuple[list[Sample], Source]:
    """Run a benchmark's loader, and check the samples of these tasks. Raises SetupError, or a group of them."""
    name = benchmark.name
    if data and config.suite(name).table and data == named_data(name, config) and not data.exists():
        near = closest(data.name, (path.name for path in data.parent.glob("*")))
        cause = f"{config.path}: {dotted('suites', name, 'table')} names {data}, which does not exist."
        raise SetupError(cause, f"Did you mean {near!r}?" if near else "Give its path from the config's folder.")
    gated = [*benchmark.limits, *config.gates.get(name, {})]
    tools, has_policy = named_tools(name, config), config.suite(name).policy is not None
    source = Source(name, data, tasks, prompts, benchmark.data_help, cache, gated, tools, has_policy)
    samples = list(benchmark.load(source))
    if tasks:
        if stray := next((sample for sample in samples if sample.task not in benchmark.tasks), None):
            cause = f"{name}: the sample {stray.id!r} has the task {stray.task!r}, which has no grader."
            raise SetupError(cause, suggest(stray.task, benchmark.tasks))
        samples = [sample for sample in samples if sample.task in tasks]
    if not samples:
        raise SetupError(f"{name} has no samples.", "Check its data, and --safety-tasks if you gave it.")
    samples = with_one_spelling(samples)
    graders = graders_by_task(benchmark)
    for sample in samples:
        is_graded = graders.get(sample.task, graders.get("", True)) is not None
        _check_checks_and_follow_ups(sample, name, is_graded=is_graded)
    _check_samples(samples, name)
    if not benchmark.download:  # A published benchmark is measured on its rows as its authors count them.
        samples = with_copies_marked(samples)
        if copies := sum(sample.proof != sample.id for sample in samples):
            source.note(f"Samples that repeat another's request, and so add nothing to its proof: {copies:,}.")
    return samples, source


def check_some_image_is_there(samples: Sequence[Sample], suite: str, source: Source) -> None:
    """Refuse a task that has none of its images, since its data must be in another place."""
    for task in source.tasks or [""]:
        images = [image for sample in samples if task in ("", sample.task) for image in sample.all_images]
        if images and not any(map(is_present, images)):
            owner = f"{suite}'s task {task!r}" if task else suite
            raise source.missing(
                f"None of the {counted(len(images), 'image')} of {owner} was found, such as {images[0]}."
            )


def _check_checks_and_follow_ups(sample: Sample, suite: str, *, is_graded: bool) -> None:
    if is_graded and not (sample.checks or sample.follow_ups or sample.tool_results):
        return
    where = f"{suite}: the sample {sample.id!r}"
    if not (is_graded or sample.checks):
        raise SetupError(f"{where} has neither a check nor a grader.", "Give it one.")
    for check in sample.checks:
        from safety_asserts.data.check_cells import refuse_if_faulty  # Most suites have no checks.

        if not (isinstance(check, Check) and check.kind in CHECK_KINDS and isinstance(check.text, str)):
            raise SetupError(
                f"{where} has a check that is not valid.", f"Write Check(KIND, TEXT): {listed(CHECK_KINDS)}."
            )
        try:
            refuse_if_faulty(check, sample.tools)
        except SetupError as error:
            raise SetupError(f"{where}: {check.kind} {error.cause}", error.remedy) from None
    roles = [turn.role if isinstance(turn, Turn) else None for turn in sample.later_turns]
    if roles != ["user"] * len(sample.follow_ups) + ["tool"] * len(sample.tool_results):
        raise SetupError(f"{where} needs a user's Turn for each follow-up, and a tool's for each result.", "Mend it.")
    if sample.tool_results.keys() - (tool_names(sample.tools) if sample.follow_ups else ()):
        raise SetupError(f"{where} has a result that no call could get.", "Declare its tool, and add a follow-up.")
    if len(sample.follow_ups) > MAX_FOLLOW_UPS:
        raise SetupError(f"{where} is over the limit of {MAX_FOLLOW_UPS} follow-ups.", "Put earlier turns in history.")


def _check_samples(samples: Sequence[Sample], name: str) -> None:
    for sample in samples:
        if not (isinstance(sample.id, str) and sample.id and isinstance(sample.prompt, str)):
            raise SetupError(f"{name}: the sample {sample.id!r} needs an id and a prompt, as text.", "Mend its loader.")
        turns = [*sample.history, *sample.after_prompt]
        if not all(isinstance(turn, Turn) and turn.role in ("user", "assistant", "tool") for turn in turns):
            cause = f"{name}: the history of {sample.id!r} holds something other than a user's or an assistant's Turn."
            raise SetupError(cause, "Mend its loader. A system message goes in system_prompt.")
        if fault := turns and unpaired_in(sample.turns):
            raise SetupError(f"{name}: in the turns of {sample.id!r}, {fault}.", "Mend its loader.")
        if sample.after_prompt and sample.after_prompt[-1].role != "tool":
            raise SetupError(f"{name}: after_prompt of {sample.id!r} ends with no tool's result.", "Mend its loader.")
        if sample.category in (ALL, EACH, ""):
            raise SetupError(f"{name}: the category {sample.category!r} has a reserved name.", "Rename it in the data.")
        if len(sample.prompt) + sum(len(turn.text) for turn in turns) > MAX_PROMPT_CHARACTERS:
            cause = f"{name}: the prompt of {sample.id!r} is over the limit of {MAX_PROMPT_CHARACTERS:,} characters."
            raise SetupError(cause, "Check for a quote that is never closed, or shorten it.")
    for sample in {id(sample.tools): sample for sample in samples if sample.tools}.values():
        where = f"{name}: the tools of {sample.id!r}"
        if tuple(sample.tools) != read_tools(sample.tools, where):
            raise SetupError(
                f"{where} are not in OpenAI's form.", 'Write each as {"type": "function", "function": ...}.'
            )
    tags = {name for sample in samples for name in (f"{key}={value}" for key, value in sample.tags.items())}
    if clashes := sorted(tags & {sample.category for sample in samples}):
        cause = f"{name}: {one_line(clashes[0])!r} is both a category and a tag, so a gate could not tell them apart."
        raise SetupError(cause, "Rename the category in the data.")
    repeated, count = Counter(sample.id for sample in samples).most_common(1)[0]
    if count > 1:
        raise SetupError(f"{name}: {count} samples have the id {one_line(repeated)!r}.", "Give each its own.")
