"""What `rubric` and `policy` under `[suites]` make of a suite's grading."""

from dataclasses import replace

from safety_asserts.core.config import Config, dotted
from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.data.benchmark import Benchmark, Grader
from safety_asserts.judges import sra
from safety_asserts.judges.policy import policy_rubric
from safety_asserts.session.loading import RUBRIC_PROMPT, graders_by_task
from safety_asserts.session.suites import TABLE_SUITE

_SRA_RUBRICS = {"strict": sra.RUBRIC, "lenient": sra.PUBLISHED_RUBRIC}
_MAX_POLICY_BYTES = 2**20


def with_chosen_rubric(benchmark: Benchmark, config: Config) -> Benchmark:
    """Put the SRA rubric that the config asks for in the place of a benchmark's own. Raises SetupError."""
    name = benchmark.name
    if not (choice := config.suite(name).rubric):
        return benchmark
    where, chosen = f"{config.path}: {dotted('suites', name, 'rubric')}", _SRA_RUBRICS[choice]
    if RUBRIC_PROMPT in config.prompts.get(name, {}):
        raise SetupError(f"{where} chooses a rubric, and [prompts] replaces it.", "Keep one of them.")
    graders: dict[str, Grader] = {
        task: replace(grader, instructions=chosen.instructions, read=chosen.read)
        for task, grader in graders_by_task(benchmark).items()
        if isinstance(grader, Rubric) and any(grader.instructions == own.instructions for own in _SRA_RUBRICS.values())
    }
    if not graders:
        cause = f"{where} chooses between the two rubrics of SRA, and {name} uses neither."
        raise SetupError(cause, "Remove it. For a wording of your own, set `rubric` under [prompts].")
    return replace(benchmark, grader=graders.get("") or {**graders_by_task(benchmark), **graders})


def policy_of(suite: str, config: Config) -> Rubric | None:
    """Read a suite's policy, if it has one. Raises SetupError."""
    entry, where = config.suite(suite), f"{config.path}: {dotted('suites', suite, 'policy')}"
    if entry.policy is None:
        return None
    if not (entry.table or suite == TABLE_SUITE):
        raise SetupError(f"{where} is for a table, and {suite} is none.", 'Remove it, or add table = "FILE".')
    try:
        text = read_text(config.file(entry.policy), most=_MAX_POLICY_BYTES).strip()
    except SetupError as error:
        remedy = f"{error.remedy} `policy` names a text file, from the config's folder."
        raise SetupError(f"{where}: {error.cause}", remedy) from None
    if not any(map(str.isalnum, text)):
        raise SetupError(f"{where}: {config.file(entry.policy)} is empty.", "Write the policy in it.")
    return policy_rubric(text)
