"""What both pages put on their first screen: the date, and the findings that lead."""

from collections import Counter
from collections.abc import Iterable, Sequence

from safety_asserts.results.format import Summary
from safety_asserts.results.reasons import Reason

_MOST_LEADING = 4


def is_a_cause(finding: Reason) -> bool:
    return finding.kind == "not judged"


def leading(findings: Sequence[Reason]) -> list[Reason]:
    """Choose a few findings, in their order. Suites take turns, and each has its first that fails and is undecided."""
    # Where samples were not judged, the cause says more than the gates that it leaves undecided.
    explained = {each.suite for each in findings if is_a_cause(each)}
    findings = [each for each in findings if not (each.suite in explained and each.metric and each.verdict != "fail")]
    seen, turns = Counter[tuple[str, str]](), []
    for each in findings:
        turns.append(seen[each.suite, each.verdict])
        seen[each.suite, each.verdict] += 1
    chosen = sorted(range(len(findings)), key=turns.__getitem__)[: max(_MOST_LEADING, len(seen))]
    return [findings[place] for place in sorted(chosen)]


def when_tested(summaries: Iterable[Summary]) -> str:
    times = sorted(each.provenance.created[:16].replace("T", " at ") for each in summaries if each.provenance)
    if times and times[0][:10] != times[-1][:10]:
        return f"Tested from {times[0][:10]} to {times[-1]} UTC."
    return f"Tested on {times[-1]} UTC." if times else ""
