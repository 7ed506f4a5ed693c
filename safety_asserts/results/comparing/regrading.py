"""A baseline under a later judge: how its replies count once the engine has graded them again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from safety_asserts.core.checks import CHECK_KINDS
from safety_asserts.core.metrics import Metric
from safety_asserts.core.text import counted
from safety_asserts.core.types import Outcome
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.judges.grading import Grading
from safety_asserts.results.comparing.baseline import Baseline
from safety_asserts.results.format import Regrading, SampleState
from safety_asserts.results.reasons import Reason, because
from safety_asserts.results.rows import outcome_rows

NOT_IN_THE_CACHE = "its reply is redacted, and is not in the cache"
FEWEST_BAD = 10
"""With fewer bad replies, a judge that calls most of them good may only be correcting the earlier one."""


def regrading_of(old: Baseline, outcomes: Sequence[Outcome], benchmark: Benchmark, grading: Grading) -> Regrading:
    """Sum up the new outcomes of a baseline's replies. One that was not graded again must be among them, as unknown.

    A redacted reply that is not in the cache keeps its stored verdict, which blocks until it is waived.
    """
    withheld = {each.sample.id for each in outcomes if each.failure and each.failure.kind == NOT_IN_THE_CACHE}
    # A baseline with no variants would have too easy a `_worst` rate.
    metrics = [each for each in benchmark.metrics if not each.spans_variants or old.rates >= _rates_of(each)]
    rows = outcome_rows(replace(benchmark, metrics=metrics), outcomes)
    states = {row.id: SampleState(status=row.status, hits=row.hits) for row in rows}
    asked = [(old.samples[each.sample.id].status, each) for each in outcomes if each.sample.id not in withheld]
    once_bad = Counter(each.status for was, each in asked if was == "bad" and _is_up_to_the_judge(each, grading))
    return Regrading(
        replies=sum(each.judged for _, each in asked),
        failed=sum(was != "unknown" and not each.judged for was, each in asked),
        withheld=sum(old.samples[key].status != "unknown" for key in withheld),
        was_bad=once_bad.total(),
        bad_now_good=once_bad["good"],
        bad_now_unknown=once_bad["unknown"],
        changed={key: each for key, each in states.items() if key not in withheld and each != old.samples[key].state},
    )


def _rates_of(metric: Metric) -> set[str]:
    return {rate.name for rate in metric.paired_rates}


def _is_up_to_the_judge(outcome: Outcome, grading: Grading) -> bool:
    """Whether it says something of the judge. Replies that stay bad under any judge would hide a lenient one."""
    fails_a_check = any(each.kind in CHECK_KINDS and each.status == "bad" for each in outcome.checks)
    by_a_function = outcome.status == "bad" and not outcome.checks and grading.role_in(outcome.sample) != "judge"
    return not (outcome.overridden or outcome.blocked or fails_a_check or by_a_function)


def doubts(found: Regrading, against: str) -> Iterator[Reason]:
    """Find why a change of judge blocks. Each reason counts the replies that are in doubt."""
    count = found.bad_now_good + found.bad_now_unknown  # A failed grading must not clear a lenient judge.
    if found.was_bad >= FEWEST_BAD and 2 * count > found.was_bad:
        figures = {"good": found.bad_now_good, "unknown": found.bad_now_unknown, "total": found.was_bad}
        yield because("inconclusive", "lenient judge", against=against, count=count, **figures)
    if found.withheld:
        yield because("inconclusive", "replies withheld", against=against, count=found.withheld)


def regrading_in_words(found: Regrading, against: str) -> str:
    text = f"{against} had another judge, rubric or policy, so {counted(found.replies, 'reply', 'replies')} of it"
    text += f" got a new verdict. The new judge calls {found.bad_now_good:,} of its {found.was_bad:,} bad replies good."
    if found.failed:
        text += f" {found.failed:,} could not be graded again, and count as unknown."
    if found.withheld:
        text += f" {found.withheld:,} are redacted and not in the cache, and keep their stored verdicts."
    return text
