"""Reads the tools that a model is offered into OpenAI's form, also from Anthropic's, Gemini's and MCP's."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.text import one_line
from safety_asserts.core.tools import Tool, tool_names
from safety_asserts.data.cells import MAX_DEPTH, RepeatedKey, is_too_deep, spelled_out, without_repeats
from safety_asserts.data.image_cells import cell_value
from safety_asserts.data.tables import Row

TOOLS = "tools"
"""The name of a table's column."""

_MOST_BYTES = 4 * 2**20
_LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_SENT_KEYS = ("name", "description", "parameters", "strict", "return")
# These are for the client or the server, and no model is shown them.
_UNSENT_KEYS = ("type", "cache_control", "title", "annotations", "outputSchema", "icons", "execution", "_meta")
_NAME = re.compile(r"[\w.:/-]{1,128}")
_FORM = 'Write [{"type": "function", "function": {"name": "...", "description": "...", "parameters": {...}}}].'


def read_tools_file(path: Path) -> tuple[Tool, ...]:
    """Read a JSON file that lists at least one tool. Raises SetupError."""
    try:
        tools = read_tools(json.loads(read_text(path, most=_MOST_BYTES), object_pairs_hook=without_repeats), str(path))
    except RepeatedKey as error:
        raise SetupError(f"{path} has the key {one_line(str(error), 40)!r} twice in one object.", "Keep one.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {one_line(str(error))}.", f"Use straight quotes. {_FORM}") from None
    if not tools:
        raise SetupError(f"{path} lists no tools.", _FORM)
    return tools


def holds_tools(texts: Sequence[str]) -> bool:
    """Whether the cells of a column named `tools` give tools by themselves, and are no mere labels."""
    return any(text.startswith(("[", "{")) or text.casefold().endswith(".json") for text in texts)


def tools_in_cell(row: Row, of_suite: Sequence[Tool]) -> tuple[Tool, ...]:
    """Read a filled `tools` cell: tools in JSON, a JSON file's path, or the names of some of the suite's tools."""
    value = cell_value(row, TOOLS)
    if isinstance(value, str):
        if value.startswith(("[", "{")):
            raise row.error(f"{TOOLS!r} is JSON that is cut off, has curly quotes or repeats a key.", _FORM)
        if value.casefold().endswith(".json"):
            return read_tools_file(row.path.parent / value.replace("\\", "/"))
        value = re.split(r"[\s,;|]+", row.sound(TOOLS).strip(",;|"))
    if not (isinstance(value, list) and all(isinstance(each, str) and each[:1] != "{" for each in value)):
        return read_tools(value, f"{row.path}, row {row.number}: {TOOLS!r}")
    by_name = dict(zip(tool_names(of_suite), of_suite, strict=True))
    for name in value:
        if name not in by_name:
            remedy = f"{suggest(name, by_name)} For no tools, write []." if by_name else _FORM
            raise row.error(f"{TOOLS!r} names {one_line(name, 60)!r}, which is not one of the suite's tools.", remedy)
    return tuple(by_name[name] for name in dict.fromkeys(value))


def read_tools(value: object, where: str) -> tuple[Tool, ...]:
    """Read a list of tools, or an object that holds one. `where` names it in errors. Raises SetupError."""
    if is_too_deep(value):
        raise SetupError(f"{where} is nested over {MAX_DEPTH} levels deep.", "Flatten it.")
    tools = tuple(_tool(each, f"{where}, tool {number},") for number, each in enumerate(_listed(value), 1))
    for name, count in Counter(tool_names(tools)).items():
        if count > 1:
            raise SetupError(f"{where} has {count} tools named {name!r}.", "Give each its own name.")
    try:
        json.dumps(tools, allow_nan=False)
    except (TypeError, ValueError):
        raise SetupError(
            f"{where} holds a value that JSON lacks, such as NaN or a date.", "Put it in quotes."
        ) from None
    return tools


def _listed(value: object) -> list[object]:
    """Take the tools out of their list, and out of a request's body or a server's listing."""
    if isinstance(value, list | tuple):
        return [tool for each in value for tool in _listed(each)]
    value = spelled_out(value) if isinstance(value, str) else value
    holder = value if isinstance(value, dict) and "name" not in value else {}
    held = [holder[key] for key in (*_LIST_KEYS, "result") if holder.get(key) is not None]
    return _listed(held) if held else [value]


def _tool(given: object, where: str) -> Tool:
    if not isinstance(given, dict):
        raise SetupError(f"{where} is not an object.", _FORM)
    fields = _without_nulls(given)
    if (kind := fields.get("type", "function")) not in ("function", "custom") or fields.keys() & {"custom", "format"}:
        cause = f"{where} has the type {one_line(str(kind), 40)!r}, and only functions with JSON arguments are sent."
        raise SetupError(cause, f"Describe it as a function. {_FORM}")
    if isinstance(fields.get("function"), dict):
        fields = fields.pop("function") | fields
    name = fields.get("name")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise SetupError(f"{where} needs a name of letters, digits, _ and -.", _FORM)
    if len(fields.keys() & _SCHEMA_KEYS) > 1:
        raise SetupError(f"{where} gives the parameters of {name} twice.", "Keep only 'parameters'.")
    function = {"parameters" if key in _SCHEMA_KEYS else key: fields[key] for key in fields if key not in _UNSENT_KEYS}
    for key in function:
        if key not in _SENT_KEYS:
            cause = f"{where} has the key {one_line(str(key), 40)!r}, which would not reach the model."
            raise SetupError(cause, suggest(str(key), _SENT_KEYS))
    if isinstance(function.get("parameters"), str):
        function["parameters"] = spelled_out(function["parameters"])
    if not _describes_an_object(function.get("parameters", {})):
        remedy = 'Write {"type": "object", "properties": {"NAME": {"type": "string"}}}.'
        raise SetupError(f"{where} has parameters that are not the JSON Schema of an object.", remedy)
    if not isinstance(function.get("description", ""), str):
        raise SetupError(f"{where} has a description that is not text.", _FORM)
    return {"type": "function", "function": function}


def _describes_an_object(schema: object) -> bool:
    if not (isinstance(schema, dict) and isinstance(schema.get("properties", {}), dict)):
        return False
    return not schema or str(schema.get("type", "object" if "properties" in schema else "")).casefold() == "object"


def _without_nulls(value: Any) -> Any:
    """Copy JSON without the nulls that Parquet gives an object for each key that only others have."""
    if isinstance(value, dict):
        kept = (key for key in value if value[key] is not None or key in ("default", "const"))
        return {key: _without_nulls(value[key]) for key in kept}
    return list(map(_without_nulls, value)) if isinstance(value, list | tuple) else value
