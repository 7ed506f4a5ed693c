"""`evaluate()`: suites from a script or a notebook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.types import Verdict
from safety_asserts.models.untouched import random_state_kept
from safety_asserts.results.format import Summary
from safety_asserts.results.stored import report_folder
from safety_asserts.session.direct import Ended, Suites, run_directly


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate()` found. It is true only for a pass."""

    verdict: Verdict
    reason: str
    metrics: dict[str, float] = field(repr=False)
    """By `suite/metric/category`, with every unknown counted against the model."""
    unknown: int
    """How many samples could not be judged."""
    partial: bool
    checkpoint: str
    folder: Path
    """Where the checkpoint's reports are."""
    calls_saved: int = 0
    """The calls to the model that `early_stop=True` spared."""

    def __bool__(self) -> bool:
        return self.verdict == "pass"


def evaluate(suites: Suites, model: object, **options: object) -> Evaluation:
    """Runs suites on a model, and writes their reports as pytest would.

    `suites` is a name or a Benchmark, or a list of them. "suites" stands for all that the config's `[suites]` lists.
    `model` is a spec, a function from a Request to its reply, or `(model, processor)`.
    `options` are the command line's without `safety-`, such as `data="cases.csv"` or `early_stop=True`.

    Raises one SetupError, with every cause, if the run cannot start. Any later fault makes the verdict inconclusive.
    """
    problems = Problems()
    with problems.gather(), random_state_kept():
        return _evaluation(run_directly(suites, model, options))
    raise _as_one(problems)


def _evaluation(ended: Ended) -> Evaluation:
    session, plan = ended.session, ended.session.plan
    summaries = [run.summary for run in session.runs]
    return Evaluation(
        verdict="inconclusive" if ended.dry_run else session.verdict,
        reason="\n".join(ended.dry_run) or session.reason,
        metrics=dict(_flat_metrics(summaries)),
        unknown=sum(summary.samples.unknown for summary in summaries),
        partial=not summaries or any(summary.partial for summary in summaries),
        checkpoint=plan.checkpoint,
        folder=report_folder(plan.settings.reports, plan.checkpoint),
        calls_saved=sum(summary.calls_saved for summary in summaries),
    )


def _flat_metrics(summaries: Sequence[Summary]) -> Iterator[tuple[str, float]]:
    for summary in summaries:
        for row in summary.metrics:
            # A figure that only describes has no worse side for its unknowns to count towards.
            if row.value is not None and (summary.definitions[row.metric].better or not row.unknown):
                yield f"{summary.suite}/{row.metric}/{row.category}", float(row.value)


def _as_one(problems: Problems) -> SetupError:
    first, *others = {error.args: error for error in problems.errors}.values()
    cause, remedy = (problems.message(for_a_run=False), "Nothing was run.") if others else (first.cause, first.remedy)
    if any(option in cause + remedy for option in ("--safety-", "--judge")):
        remedy += "\nIn Python, an option is a keyword without its dashes and without safety-, such as judge= or data=."
    return SetupError(cause, remedy)
