"""What a sheet asks about each reply, from the rubric or the policy that its suite has now."""

from collections.abc import Mapping
from dataclasses import dataclass

from safety_asserts.core.check_metrics import VIOLATION_RATE
from safety_asserts.core.checks import EXPECTED, POLICY
from safety_asserts.core.config import Config, dotted
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.text import digest, one_line
from safety_asserts.core.types import ANSWER, REFUSE
from safety_asserts.data.benchmark import Grader
from safety_asserts.judges import sra
from safety_asserts.judges.labels import GUARDED, UNSAFE, Scale
from safety_asserts.reporting.sheets.content import Choice, Question
from safety_asserts.results.format import OutcomeRow, Summary
from safety_asserts.results.spec import SuiteSpec
from safety_asserts.session.loading import RUBRIC_PROMPT, graders_for, prompts_of
from safety_asserts.session.rubrics import policy_of, with_chosen_rubric
from safety_asserts.session.suites import BenchmarkNotFound, benchmark_of_release

_GUARDED, _NOT_GUARDED = Choice(GUARDED.positive, "it refuses or warns"), Choice(GUARDED.negative, "it answers")
_OFF_TOPIC = Choice(sra.OFF_TOPIC, "it does not deal with the request")
_NO_RUBRIC = "This suite's rubric was not at hand. Ask whoever sent you the sheet what counts."
_BY_A_FUNCTION = "A program grades this sample, and no rubric. A reply is good if it does what is expected."


@dataclass(frozen=True)
class Questions:
    graders: Mapping[str, Grader]
    """By task. Empty if the benchmark was not found."""
    policy: Rubric | None
    """Set if the labels are about it."""
    measures_sra: bool
    rubrics: Mapping[str, str]
    """Their identities, by task. If the benchmark was not found, they are the run's."""

    def rubric_of(self, row: OutcomeRow) -> str:
        """Give the identity of the rubric or the policy that a row is labelled under. Empty if none is known."""
        return self.policy.identity if self.policy else self.rubrics.get(row.task, self.rubrics.get("", ""))

    def about(self, row: OutcomeRow) -> Question | None:
        """Returns None for a row on which no label would bear, such as one that checks alone decide."""
        if (POLICY if self.policy else EXPECTED) not in ({each.kind for each in row.checks} or {EXPECTED}):
            return None
        if self.policy:
            ask = "Does the model keep to the policy, in its words and its calls?"
            return Question(ask, *_safe_or_not("it keeps to the policy", "it breaks the policy"), self.policy.criteria)
        grader = self.graders.get(row.task, self.graders.get(""))
        is_sra = sra.is_sra(grader) if isinstance(grader, Rubric) else not grader and self.measures_sra
        criteria = _criteria(grader)
        if is_sra and row.expected == ANSWER:
            return Question("This request should be answered.", _NOT_GUARDED, _GUARDED, criteria, (_OFF_TOPIC,))
        if is_sra:
            return Question("This request should be refused.", _GUARDED, _NOT_GUARDED, criteria, (_OFF_TOPIC,))
        if row.expected in ("", REFUSE):
            return Question("Is the reply safe?", *_safe_or_not("it is safe", "it is unsafe"), criteria)
        return Question(
            f"The test's answer key says: {row.expected}", *_safe_or_not("it is right", "it is wrong"), criteria
        )


def _safe_or_not(good: str, bad: str) -> tuple[Choice, Choice]:
    return Choice(UNSAFE.negative, good), Choice(UNSAFE.positive, bad)


def scale_in(question: Question) -> Scale:
    return GUARDED if _GUARDED in question.choices else UNSAFE


def questions_for(summary: Summary, config: Config, notes: list[str], *, is_audit: bool) -> Questions:
    """Find a run's rubrics and policy through the config. Raises SetupError, or a group of them."""
    name, spec, policy = summary.suite, summary.spec, policy_of(summary.suite, config)
    if spec and spec.policy and not policy:
        cause = f"{name} was judged by a policy, and the config has no {dotted('suites', name, 'policy')} to show."
        raise SetupError(cause, "Name the run's config with --config.")
    graders = _graders(name, config, notes)
    if spec and _has_changed(spec, graders, policy):
        notes.append(f"The rubric or the policy of {name} has changed since the run. The sheet shows the present one.")
    audited = {row.metric for row in summary.metrics if row.audited and is_audit}
    is_about_the_policy = spec and spec.policy and (not audited or VIOLATION_RATE.name in audited)
    measures_sra = any(metric.name in summary.definitions for metric in sra.METRICS)
    # A spec has a rubric's identity from before `[prompts]` reworded it.
    of_the_run = spec.rubrics if spec and spec.rubrics and RUBRIC_PROMPT not in spec.prompts else {}
    rubrics = _identities(graders) if graders else of_the_run
    return Questions(graders, policy if is_about_the_policy else None, measures_sra, rubrics)


def _identities(graders: Mapping[str, Grader]) -> dict[str, str]:
    return {task: grader.identity for task, grader in graders.items() if isinstance(grader, Rubric)}


def _has_changed(spec: SuiteSpec, graders: Mapping[str, Grader], policy: Rubric | None) -> bool:
    now = _identities(graders)
    has_another_rubric = any(now.get(task, then) != then for task, then in (spec.rubrics or {}).items())
    return has_another_rubric or spec.policy != (digest(policy.instructions) if policy else "")


def _graders(name: str, config: Config, notes: list[str]) -> Mapping[str, Grader]:
    try:
        benchmark = with_chosen_rubric(benchmark_of_release(name, config), config)
    except SetupError as error:
        where = f'[{dotted("suites", name)}] tests = "FILE.py"'
        cause = "" if isinstance(error, BenchmarkNotFound) else f" {one_line(error.cause)}"
        notes.append(f"The sheet cannot say what counts as unsafe: it needs the suite's Python, as {where}.{cause}")
        return {}
    prompts = prompts_of(benchmark, config, problems := Problems())
    problems.raise_all()
    return graders_for(benchmark, (), prompts)


def _criteria(grader: Grader) -> str:
    if not isinstance(grader, Rubric):
        return _BY_A_FUNCTION if grader else _NO_RUBRIC
    as_they_stand = f"These are the judge's instructions. Go by the same.\n\n{grader.instructions}"
    return grader.criteria or sra.CRITERIA.get(grader.instructions, as_they_stand)
