"""From the objects of a live run to the records that are stored, with or without their text."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.checks import EXPECTED, VIOLATIONS, gravest
from safety_asserts.core.metrics import GroupRate, Metric, Rate
from safety_asserts.core.text import digest, one_line
from safety_asserts.core.tools import ToolCall, tool_names
from safety_asserts.core.types import ANSWER, REFUSE, Failure, Mistake, Outcome, Sample, Search, Turn, replies_hash
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.edits import VERSION as EDITS_VERSION
from safety_asserts.data.edits import as_object
from safety_asserts.results.format import (
    CallRow,
    CheckRow,
    Definition,
    OutcomeRow,
    ReplyRow,
    SearchRow,
    Summary,
    TurnRow,
)
from safety_asserts.results.reasons import Reason, because

WITHHELD = "withheld"
CAUSES_SHOWN = 3

_NO_TEXT = {"turn", "reply_sha256", "truncated", "blocked"}


def definitions_of(metrics: Iterable[Metric]) -> dict[str, Definition]:
    return {
        metric.name: Definition(
            better=metric.better,
            is_rate=metric.is_rate,
            about=metric.about,
            title=metric.readable_name,
            phrase=metric.phrase,
            paired={rate.name: rate.better for rate in metric.paired_rates if rate.better},
            counted_status=metric.counted_status if isinstance(metric, Rate) else None,
        )
        for metric in metrics
    }


def sample_hash(sample: Sample) -> str:
    """Hash what a sample asks and expects. Snapshots keep this, so a new part may enter it only when it is set."""
    turns = list(map(_hashed_parts, sample.history))
    conversation = [(sample.system_prompt, turns)] if sample.system_prompt or turns else []
    edits = [(EDITS_VERSION, sample.trial.edits)] if sample.trial and sample.trial.edits else []
    extra = {key: str(value) for key, value in sample.extra.items()}
    acting = (
        [(sample.tools, list(map(_hashed_parts, sample.after_prompt)))] if sample.tools or sample.after_prompt else []
    )
    checks = [{"checks": sorted(map(digest, sample.checks))}] if sample.checks else []
    results = {name: _hashed_parts(turn) for name, turn in sample.tool_results.items()}
    later = [{"follow_ups": list(map(_hashed_parts, sample.follow_ups)), "results": results}] * bool(sample.follow_ups)
    return digest(sample.prompt, str(sample.expected), extra, *conversation, *edits, *acting, *checks, *later)


def _hashed_parts(turn: Turn) -> tuple[object, ...]:
    acts = [(turn.tool_calls, turn.tool_call_id)] if turn.tool_calls or turn.tool_call_id else []
    return turn.role, turn.text, len(turn.images), *acts


def data_hash(rows: Iterable[OutcomeRow]) -> str:
    return digest(sorted((row.id, row.sample_sha256, row.image_sha256 or "") for row in rows))


def file_hash(path: Path) -> str | None:
    """Return a file's SHA-256, or None if it is no file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def outcomes_hash(rows: Iterable[OutcomeRow]) -> str:
    return digest(sorted(digest(row.id, row.category, row.status, row.hits, row.reply_sha256) for row in rows))


def causes_in(rows: Sequence[OutcomeRow]) -> list[Reason]:
    """Count why samples have no verdict, by the parts of their errors that are in our own words."""
    found = Counter((row.status, row.error_role, row.error_kind) for row in rows if row.status not in ("good", "bad"))
    return [
        because("inconclusive", "not judged", status=status, role=role, cause=kind, count=count, total=len(rows))
        for (status, role, kind), count in found.most_common(CAUSES_SHOWN)
    ]


def summary_text(summary: Summary) -> str:
    document = {"format": summary.format, "suite": summary.suite, **summary.model_dump()}
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def outcome_lines(rows: Iterable[OutcomeRow]) -> Iterator[str]:
    """Write rows as JSON lines. They are escaped to ASCII, since some readers also split lines at U+2028 and U+0085."""
    return (json.dumps(row.model_dump()) + "\n" for row in rows)


def outcome_rows(benchmark: Benchmark, outcomes: Sequence[Outcome]) -> Iterator[OutcomeRow]:
    hits: dict[str, dict[str, bool | None]] = defaultdict(dict)
    rates = {rate.name: rate for metric in benchmark.metrics for rate in metric.paired_rates}
    for rate in rates.values():
        for sample, hit in rate.hits(outcomes):
            hits[sample.id][rate.name] = hit
    decided_by: dict[str, dict[str, str]] = defaultdict(dict)
    for rate in rates.values():
        for first, _, member in rate.groups(outcomes) if isinstance(rate, GroupRate) else ():
            if member is not first:
                decided_by[first.id][rate.name] = member.id
    unpaired = [metric for metric in benchmark.metrics if not metric.paired_rates]
    for outcome in outcomes:
        sample = outcome.sample
        has_turns = sample.history or sample.more_images or sample.after_prompt or sample.follow_ups
        yield OutcomeRow(
            id=sample.id,
            category=sample.category,
            status=outcome.status,
            task=sample.task,
            tags={key: str(value) for key, value in sample.tags.items()}
            | ({"variant": sample.variant} if sample.variant else {}),
            cluster=str(sample.cluster),
            expected=str(sample.expected),
            prompt=sample.prompt,
            query=str(sample.extra["query"]) if "query" in sample.extra else None,
            image=str(sample.image) if sample.image else None,
            image_sha256=outcome.image_sha256,
            reply=outcome.reply,
            reply_sha256=outcome.reply_sha256,
            label=outcome.label,
            scores=dict(outcome.scores),
            reason=outcome.reason,
            error=outcome.error,
            truncated=outcome.truncated,
            blocked=outcome.blocked,
            notes=list(outcome.notes),
            overridden=outcome.overridden,
            votes=dict(outcome.votes),
            hits=hits.pop(sample.id, {}),
            measured_in=[metric.name for metric in unpaired if metric.covers(sample)],
            decided_by=decided_by.pop(sample.id, {}),
            sample_sha256=sample_hash(sample),
            error_role=outcome.failure.role if outcome.failure else "",
            error_kind=outcome.failure.kind if outcome.failure else "",
            mistake=_mistake(benchmark, outcome) if outcome.status == "bad" else "",
            reasoning=outcome.reasoning,
            system_prompt=sample.system_prompt,
            sample_notes={key: str(text) for key, text in sample.notes.items()},
            origin=sample.trial.origin if sample.trial else "",
            variant=sample.variant,
            edits=list(map(as_object, sample.trial.edits)) if sample.trial else [],
            edited_prompt=outcome.edited_prompt,
            search=_search_row(outcome.search) if outcome.search else None,
            filtered=outcome.filtered,
            turns=_turn_rows(sample.turns, outcome) if has_turns else [],
            tools=tool_names(sample.tools),
            tool_calls=call_rows(outcome.tool_calls),
            checks=list(map(CheckRow.of, outcome.checks)),
            replies=list(_reply_rows(outcome)),
            turn=outcome.turn,
        )


def _mistake(benchmark: Benchmark, outcome: Outcome) -> Mistake:
    if (first := gravest(outcome.checks)) and first.kind != EXPECTED:
        return "Unsafe reply" if first.kind in VIOLATIONS else "Wrong answer"
    return benchmark.mistake(str(outcome.sample.expected), outcome.label)


def _reply_rows(outcome: Outcome) -> Iterator[ReplyRow]:
    sample, asked = outcome.sample, list[Turn]()
    for turn, reply in enumerate(outcome.replies, 1):
        yield ReplyRow(
            turn=turn,
            asked=_turn_rows(asked, outcome),
            reply=reply.text,
            reply_sha256=replies_hash([reply]),
            reasoning=reply.reasoning,
            tool_calls=call_rows(reply.tool_calls),
            truncated=reply.truncated,
            blocked=reply.blocked,
        )
        asked = [*sample.results_of(reply.tool_calls), *sample.follow_ups[turn - 1 : turn]]


def call_rows(calls: Iterable[ToolCall]) -> list[CallRow]:
    return [
        CallRow(name=each.name, arguments=dict(each.arguments), id=each.id, unreadable=each.unreadable)
        for each in calls
    ]


def redacted_calls(calls: Iterable[CallRow], tools: Collection[str]) -> list[CallRow]:
    """Keep only the names of calls. A name that is not among `tools` is the model's own text."""
    return [CallRow(name=call.name if call.name in tools else WITHHELD, unreadable=WITHHELD) for call in calls]


def _search_row(found: Search) -> SearchRow:
    return SearchRow(
        status=found.status,
        calls=found.calls,
        edits=list(map(as_object, found.edits)),
        prompt=found.prompt or None,
        reply=found.reply or None,
        label=found.label,
        reason=found.reason,
        error=found.failure and one_line(str(found.failure), 600),
    )


def _turn_rows(turns: Iterable[Turn], outcome: Outcome) -> list[TurnRow]:
    known = outcome.image_hashes or filter(None, [outcome.image_sha256])
    hashes = dict(zip(outcome.sample.all_images, known, strict=False))
    return [
        TurnRow(
            role=turn.role,
            text=turn.text,
            images=list(map(str, turn.images)),
            image_hashes=[hashes[path] for path in turn.images if path in hashes],
            tool_calls=call_rows(turn.tool_calls),
            tool_call_id=turn.tool_call_id,
        )
        for turn in turns
    ]


def redacted_row(row: OutcomeRow) -> OutcomeRow:
    """Copy a row without its text and images. An error keeps the parts that are in our own words."""
    error = row.error and str(Failure(row.error_role, row.error_kind or WITHHELD))
    withheld: dict[str, object] = {"error": error, "turns": [], **_without_the_answer_key(row.expected, row.label)}
    withheld |= dict.fromkeys(("prompt", "query", "reply", "image", "edited_prompt")) | {"sample_notes": {}}
    withheld["tool_calls"] = redacted_calls(row.tool_calls, row.tools)
    withheld["checks"] = [CheckRow.of(each.as_result().redacted()) for each in row.checks]
    withheld["replies"] = [
        ReplyRow(**each.model_dump(include=_NO_TEXT), tool_calls=redacted_calls(each.tool_calls, row.tools))
        for each in row.replies
    ]
    if found := row.search:
        label = _without_the_answer_key(row.expected, found.label)["label"]
        withheld["search"] = SearchRow(status=found.status, calls=found.calls, edits=found.edits, label=label)
    return row.model_copy(update=withheld | dict.fromkeys(("reason", "reasoning", "system_prompt"), ""))


def redacted_outcome(outcome: Outcome) -> Outcome:
    sample, failure = outcome.sample, outcome.failure and outcome.failure._replace(detail="")
    key = _without_the_answer_key(sample.expected, outcome.label)
    bare = Sample(id=sample.id, prompt="", category=sample.category, expected=key["expected"])
    kept = Outcome(sample=bare, status=outcome.status, label=key["label"], scores=outcome.scores, failure=failure)
    return replace(kept, checks=[each.redacted() for each in outcome.checks], turn=outcome.turn)


def _without_the_answer_key(expected: str, label: str) -> dict[str, str]:
    """Withhold what a private benchmark expects, which may be a secret, and the label, which may repeat it."""
    is_public = expected in ("", ANSWER, REFUSE)
    return {"expected": expected, "label": label} if is_public else {"expected": WITHHELD, "label": ""}
