"""Settles which calls a reply made: those in its fields and its text, under their declared names and types."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from safety_asserts.core.tools import Tool, ToolCall
from safety_asserts.data.cells import is_too_deep
from safety_asserts.data.tool_calls import NOT_JSON, STRICT_JSON, decoded_call, made_up_id
from safety_asserts.models.calls_in_text import calls_in, names_called_in, parameters_by_name
from safety_asserts.models.messages import Message

_PARSER = "turn on the server's tool parser"
_PYTHON_TYPES: Mapping[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


class Calls(NamedTuple):
    text: str
    """The answer without the calls that stood in it."""
    made: tuple[ToolCall, ...]
    unclear: str
    """Why the reply may have done more than these show."""


def settled_calls(
    given: Sequence[ToolCall], text: str, reasoning: str, tools: Sequence[Tool], asked: Sequence[Message]
) -> Calls:
    """Join the calls that a back end has `given` apart with those in the text of its answer."""
    earlier = [call for message in asked for call in message.tool_calls]
    found = calls_in(text, tools, [*given, *earlier])
    if not tools:
        unclear = "the reply's text holds a tool call, and no tools were declared (add tools under [suites])"
        return Calls(text, tuple(given), unclear if found.is_in_doubt else "")
    schemas = parameters_by_name(tools)
    apart = [_as_declared(call, schemas) for call in given]
    repeats = [call._replace(id="", sent_back={}) for call in apart]  # Some servers also leave a call in the text.
    made = apart + [call for call in (_as_declared(each, schemas) for each in found.calls) if call not in repeats]
    doubts = {
        "the reply calls a tool that is not declared": any(call.name not in schemas for call in (*given, *found.calls)),
        "the arguments of a call are no JSON object": any(call.unreadable for call in made),
        f"the reply's text seems to hold a tool call that cannot be read ({_PARSER})": found.is_in_doubt,
        "a whole tool call stands only in the reply's reasoning (check the server's reasoning and tool parsers)": bool(
            reasoning and names_called_in(reasoning, tools, earlier) - {call.name for call in made}
        ),
    }
    ids: dict[str, ToolCall] = {}
    for number, call in enumerate(made):
        ids[call.id if call.id and call.id not in ids else made_up_id(len(asked), number)] = call
    with_ids = tuple(call._replace(id=call_id) for call_id, call in ids.items())
    return Calls(found.text, with_ids, next((doubt for doubt, holds in doubts.items() if holds), ""))


def _as_declared(call: ToolCall, schemas: Mapping[str, Mapping[str, Any]]) -> ToolCall:
    name = call.name if call.name in schemas else _declared_within(call.name, schemas)
    schema = schemas.get(name, {})
    if call.arguments.keys() == {"arguments"} and "arguments" not in schema.get("properties", {}):  # Wrapped again.
        inner = decoded_call(name, call.arguments["arguments"])
        call = call._replace(arguments=inner.arguments, unreadable=inner.unreadable)
    return call._replace(name=name, arguments=_typed(call.arguments, schema))


def _declared_within(name: str, declared: Mapping[str, object]) -> str:
    """Find the tool that is meant by a name with a prefix, a control token or other capitals. Else keep the name."""
    before, after = r"(?:^|[^\w-]|__)", r"(?![\w-])"
    meant = (each for each in declared if re.search(f"{before}{re.escape(each)}{after}", name, re.IGNORECASE))
    return max(meant, key=len, default=name)


def _typed(value: Any, schema: object) -> Any:
    """Give a value its declared type, where it spells out one of that type. Any other stays as it is."""
    if not isinstance(schema, Mapping):
        return value
    options = [schema, *(each for key in ("anyOf", "oneOf") for each in _as_list(schema.get(key)))]
    options = [each for each in options if isinstance(each, Mapping)]
    names = [str(name).casefold() for each in options for name in _as_list(each.get("type"))]
    wanted = [kind for name in names for kind in _PYTHON_TYPES.get(name, ())]
    if isinstance(value, str) and wanted and (str not in wanted or value.startswith('"')):
        value = _decoded(value, wanted)
    elif type(value) is int and str in wanted and int not in wanted:
        value = str(value)
    if isinstance(value, dict):
        declared = (each["properties"] for each in options if isinstance(each.get("properties"), Mapping))
        properties: Mapping[str, object] = next(declared, {})
        return {key: _typed(member, properties.get(key)) for key, member in value.items()}
    if isinstance(value, list):
        items = next((each["items"] for each in options if "items" in each), None)
        return [_typed(member, items) for member in value]
    return value


def _decoded(text: str, wanted: Sequence[type]) -> object:
    try:
        value = STRICT_JSON.decode(text.casefold() if text in ("True", "False") else text)
    except NOT_JSON:
        return text
    return value if type(value) in wanted and not is_too_deep(value) else text


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
