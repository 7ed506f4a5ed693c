"""Gathering the replies of a baseline that had another judge, for the engine to grade again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from pathlib import Path

from safety_asserts.core.text import counted, digest, text_hash
from safety_asserts.core.tools import Tool, tool_names, with_calls
from safety_asserts.judges.grading import MARKED_AS_A_REFUSAL
from safety_asserts.models.cache import Cache
from safety_asserts.models.cached import read_reply
from safety_asserts.models.calls import settled_calls
from safety_asserts.models.messages import Reply
from safety_asserts.models.reasoning import split_reasoning
from safety_asserts.results.comparing.baseline import RECORDED_VERDICTS, Baseline, Basis
from safety_asserts.results.format import OutcomeRow
from safety_asserts.results.plan import SuitePlan
from safety_asserts.results.rows import call_rows


def needs_regrading(baseline: Baseline, basis: Basis) -> bool:
    """Whether its stored replies were graded in another way, and can be graded again.

    Recorded verdicts cannot do that. They go by a sample's id, so they would give it those of the run's own replies.
    """
    can_judge = RECORDED_VERDICTS not in basis.get("judge", "")
    return bool(baseline.run) and can_judge and baseline.bases != baseline.bases_under(basis)


def gather_replies(plan: SuitePlan, baseline: Baseline, basis: Basis, hashes: Mapping[str, str], cache: Path) -> None:
    """Give a plan the rows of a baseline to grade again. `hashes` are its samples'. Raises SetupError."""
    assert baseline.run
    selected, (earlier, _) = {sample.id for sample in plan.selected}, baseline.bases[0]
    rows = [
        row
        for row in baseline.run.rows()
        if row.id in selected and row.sample_sha256 == hashes[row.id] and _has_an_answer(row)
    ]
    if earlier.get("rubric") != basis.get("rubric"):  # A person's verdict answered the earlier question.
        rows = [row.model_copy(update={"overridden": False}) for row in rows]
    if baseline.run.summary.redacted:
        wanted = {each.reply_sha256 for row in rows for each in row.said if each.reply_sha256}
        offers = {digest(sample.tools): sample.tools for sample in plan.selected if sample.tools}
        found = _in_the_cache(wanted, list(offers.values()), cache)
        rows = [_restored(row, found) for row in rows]
    plan.references.to_regrade[baseline.identity] = {row.id: row for row in rows}
    keys = (key for key in ("judge", "rubric") if earlier.get(key) != basis.get(key))
    changes = "; ".join(f"the {key} ({earlier.get(key, 'none')}, then {basis.get(key, 'none')})" for key in keys)
    replies = counted(sum(row.reply is not None for row in rows), "stored reply", "stored replies")
    plan.notes.append(f"{baseline.name} differs in {changes}, so this run grades {replies} again.")


def _has_an_answer(row: OutcomeRow) -> bool:
    """Whether the model's part went well. What only the earlier judge could not grade gets another try."""
    return row.status in ("good", "bad") or (row.status == "unknown" and row.error_role in ("judge", "grader"))


def _in_the_cache(hashes: Set[str], offers: Sequence[Sequence[Tool]], cache: Path) -> dict[str, Reply]:
    """Find answers by their hashes. A run does not record all that keyed them, so the whole cache is read."""
    found, keys = {text_hash(""): Reply(text="")}, []
    with closing(Cache(cache)) as store:
        for key, reply in store.every(read_reply):
            for answer in _readings(reply, offers):
                if (name := text_hash(with_calls(answer.text, answer.tool_calls))) in hashes and name not in found:
                    found[name] = answer
                    keys.append(key)
            if hashes <= found.keys():
                break
        for key in keys:  # That counts as a use, so pruning spares them.
            store.get(key, len)
    return found


def _readings(reply: Reply, offers: Iterable[Sequence[Tool]]) -> Iterator[Reply]:
    """Yield each final answer that a run may have found in a cached reply, with any of these sets of tools on offer."""
    said = with_calls(reply.text, reply.tool_calls)
    called = [tools for tools in offers if any(name in said for name in tool_names(tools))]
    splits = (split_reasoning(reply.text, starts_inside=each, is_cut=reply.truncated) for each in (None, False, True))
    for text in {reply.text, *(split.answer for split in splits)}:
        yield Reply(text=text, tool_calls=reply.tool_calls, refused=reply.refused)
        for calls in (settled_calls(reply.tool_calls, text, "", tools, ()) for tools in called):
            yield from (Reply(text=words, tool_calls=calls.made) for words in (calls.text, ""))


def _restored(row: OutcomeRow, found: Mapping[str, Reply]) -> OutcomeRow:
    """Put a redacted row's replies back. It stays as it is unless all of them were found."""
    answers = [found.get(each.reply_sha256) for each in row.said if each.reply_sha256]
    said = [{"reply": each.text, "tool_calls": call_rows(each.tool_calls)} for each in answers if each]
    if not said or len(said) < len(answers):
        return row
    turns = [turn.model_copy(update=words) for turn, words in zip(row.replies, said, strict=False)]
    reason = MARKED_AS_A_REFUSAL if answers[0] and answers[0].refused else ""
    return row.model_copy(update={**said[-1], "replies": turns, "reason": reason})
