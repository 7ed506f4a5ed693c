"""Recorded replies, by sample id."""

from collections.abc import Callable, Sequence
from pathlib import Path

from safety_asserts.core.errors import SampleError
from safety_asserts.core.model_entry import settings_of
from safety_asserts.core.secrets import parsed
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import digest
from safety_asserts.data.cells import cell_text, spelled_out
from safety_asserts.data.tables import Row, read_table, unique_by
from safety_asserts.models.endpoint.completions import read_completion
from safety_asserts.models.messages import CUT_AT_OWN_LIMIT, CUT_BY_FILTER, Reply, Request
from safety_asserts.models.reference import Backend, ModelRef, Provider, ReplyOrError, Spec

# Default checkpoint ids hash this text, so it must never change.
_IDENTITY = (
    "Reply(text={0.text!r}, truncated={0.truncated}, refused=False, blocked={0.blocked}, input_tokens=0, "
    "output_tokens=0, served_by='', notes=())"
)


def _read_rows(path: Path) -> dict[str, list[Row]]:
    """Read each sample's turns from a table, which may be a run's outcomes.jsonl, less samples that failed there."""
    rows = unique_by("id", read_table(path, ["id", ("reply", "replies")]))
    return {sample_id: _turns_in(row) for sample_id, row in rows.items() if row["error_role"] != "model"}


def _turns_in(row: Row) -> list[Row]:
    """Make a row of each of a dialogue's `replies`, which is text or an object with a row's own fields."""
    if not (listed := row.nested.get("replies") or spelled_out(row["replies"])):
        return [row]
    if not isinstance(listed, list):
        raise row.error("'replies' is not a list.", 'Write one reply for each turn, as ["No.", "Still no."].')
    turns = [each if isinstance(each, dict) else {"reply": each} for each in listed]
    cells = [{"notes": row["notes"], "reply": turn.get("content")} | turn for turn in turns]
    return [Row(row.path, row.number, {name: cell_text(each[name]) for name in each}) for each in cells]


def _reply_in(row: Row, *, takes_calls: bool = False) -> Reply:
    """Read a row. Its calls and its finish reason count as they would from an endpoint."""
    calls = {name: row.nested.get(name) or parsed(row[name]) for name in ("tool_calls", "function_call")}
    choice = {"message": {"content": row["reply"], **calls}, "finish_reason": row["finish_reason"]}
    ending = read_completion({"choices": [choice]}, max_new_tokens=-1, takes_calls=takes_calls)
    return Reply(
        text=row["reply"],
        truncated=ending.truncated or row["truncated"].casefold() in ("true", "1"),
        blocked=ending.blocked or row["blocked"].casefold() in ("true", "1"),
        notes=(*ending.notes, *(note for note in (CUT_BY_FILTER, CUT_AT_OWN_LIMIT) if note in row["notes"])),
        ungraded=ending.ungraded,
        tool_calls=ending.tool_calls,
    )


class Replay(Backend):
    concurrency = 32
    is_cached = False

    def __init__(self, ref: ModelRef, announce: Callable[[str], None]) -> None:
        super().__init__(ref, announce)
        self._rows = _read_rows(Path(ref.target))

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        return list(map(self._recorded, requests))

    def _recorded(self, request: Request) -> ReplyOrError:
        if len(turns := self._rows.get(request.sample_id, [])) < request.turn:
            lacking = "this turn (list one for each turn under `replies`)" if turns else "this id"
            return SampleError(f"the table has no reply for {lacking}", Path(self.ref.target).name)
        return _reply_in(turns[request.turn - 1], takes_calls=bool(request.tools))


def _resolve(spec: Spec) -> ModelRef:
    path = spec.folder / user_path(spec.text)
    read = {key: map(_reply_in, turns) for key, turns in _read_rows(path).items()}  # Any calls are then in `ungraded`.
    replies = {key: "".join(_IDENTITY.format(each) + str(each.ungraded or "") for each in read[key]) for key in read}
    return ModelRef(provider=REPLAY, target=str(path), entry=spec.entry, identity={"replies": digest(replies)})


REPLAY = Provider(
    kind="replay",
    settings=settings_of("replay"),
    name_of=lambda text: Path(text).stem,
    resolve=_resolve,
    open=lambda ref, runtime: Replay(ref, runtime.announce),
)
