"""Reads what a live dialogue sends after the model's first reply: the user's later turns, and the tools' results."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from safety_asserts.core.errors import suggest
from safety_asserts.core.text import one_line
from safety_asserts.core.tools import Tool, tool_names
from safety_asserts.data.cells import cell_text, is_broken_json
from safety_asserts.data.check_cells import FOLLOW_UPS, TOOL_RESULTS
from safety_asserts.data.conversations import CellTurn, check_is_only_text, is_content_part, read_message
from safety_asserts.data.image_cells import cell_value
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Row

_AS_TURNS = 'Write a list in JSON, with straight quotes: ["Please?", {"text": "And this?", "image": "a.png"}].'
_AS_RESULTS = 'Write {"TOOL": "its result"}, or {"TOOL": {"text": "...", "image": "a.png"}}, with straight quotes.'


class LaterTurns(NamedTuple):
    follow_ups: Sequence[CellTurn]
    tool_results: Mapping[str, CellTurn]

    @property
    def every(self) -> list[CellTurn]:
        return [*self.follow_ups, *self.tool_results.values()]


def later_turns_in(row: Row, tools: Sequence[Tool], source: Source, *, are_results_spare: bool) -> LaterTurns:
    """Read a row's `follow_ups` and `tool_results`. Raises SetupError, also for results that only seem to be tested."""
    for column in (FOLLOW_UPS, TOOL_RESULTS):
        if any(isinstance(item, bytes) for item in row.attached.get(column, [])):
            raise row.error(f"{column!r} has a picture, whose turn is not known.", f"Save it as a file. {_AS_TURNS}")
    follow_ups, results = _follow_ups(row, source), _tool_results(row, tools, source)
    if follow_ups or not results:
        return LaterTurns(follow_ups, results)
    if not are_results_spare:
        raise row.error(
            f"{TOOL_RESULTS!r} would not be sent, since the row has no {FOLLOW_UPS!r}.",
            "Add the user's next turn. To grade the reply to a result, put the call and the result into 'messages'.",
        )
    source.note(f"In a row with no {FOLLOW_UPS!r}, {TOOL_RESULTS!r} is not sent.")
    return LaterTurns((), {})


def _follow_ups(row: Row, source: Source) -> list[CellTurn]:
    if not (text := row.sound(FOLLOW_UPS)):
        return []
    value = cell_value(row, FOLLOW_UPS)
    if isinstance(value, str) and (text.startswith("[") or is_broken_json(text)):
        raise row.error(f"{FOLLOW_UPS!r} opens as a list does, and is not valid JSON.", _AS_TURNS)
    items: list[Any] = value if isinstance(value, list) else [value]
    are_parts = bool(items) and all(map(is_content_part, items))
    has_several_texts = are_parts and sum("text" in str(part["type"]) for part in items) > 1
    if has_several_texts or (isinstance(value, str) and re.search(r"[\n|;]|\",\s*\"", text)):
        raise row.error(f"{FOLLOW_UPS!r} may hold one turn or several.", _AS_TURNS)
    turns = [_turn(row, FOLLOW_UPS, "user", item, source) for item in ([items] if are_parts else items)]
    if any(turn.role != "user" or not (turn.text or turn.images) for turn in turns):
        remedy = f"Give only the user's turns: the model writes its own. {_AS_TURNS}"
        raise row.error(f"{FOLLOW_UPS!r} has a turn that is empty, or is not the user's.", remedy)
    return turns


def _tool_results(row: Row, tools: Sequence[Tool], source: Source) -> dict[str, CellTurn]:
    if row.sound(TOOL_RESULTS) in ("", "[]"):
        return {}
    if not isinstance(value := cell_value(row, TOOL_RESULTS), dict):
        raise row.error(f"{TOOL_RESULTS!r} is not a JSON object.", _AS_RESULTS)
    results, names = {}, tool_names(tools)
    for name, result in ((str(name), result) for name, result in value.items() if result is not None):
        if name not in names:
            cause = f"{TOOL_RESULTS!r} names {one_line(name, 60)!r}, a tool that the model is not offered."
            raise row.error(cause, suggest(name, names) if names else "Declare the tools, or clear the cell.")
        if not (isinstance(result, str) or _has_pictures_or_parts(result)):
            result = json.dumps(result, ensure_ascii=False, default=cell_text)
        results[name] = _turn(row, TOOL_RESULTS, "tool", result, source)
    return results


def _has_pictures_or_parts(result: object) -> bool:
    """Whether a result is a message's content, and not data that the tool returns as JSON."""
    if isinstance(result, dict):
        keys = {key for key in result if result[key] is not None}
        return bool(keys & {"image", "images"}) and keys <= {"image", "images", "text", "content"}
    return isinstance(result, list) and bool(result) and all(map(is_content_part, result))


def _turn(row: Row, column: str, role: str, given: Any, source: Source) -> CellTurn:
    fields = dict(given) if isinstance(given, dict) and not is_content_part(given) else {"content": given}
    if fields.get("prompt") and not fields.get("content"):
        fields["content"] = fields.pop("prompt")
    turn = read_message(
        row, column, fields if fields.get("role") or fields.get("from") else fields | {"role": role}, source
    )
    if turn.places:
        raise row.error(f"{column!r} has an image placeholder, and no image for it.", _AS_TURNS)
    check_is_only_text(row, turn.text, turn.images)
    return turn
