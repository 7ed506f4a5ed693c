"""Reads a table's checks, and refuses any that could not fail as its writer meant it to.

No message quotes a check's text, since that is often the secret and set-up errors are not redacted.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from safety_asserts.core import patterns
from safety_asserts.core.checks import CHECK_KINDS, MUST_CALL, MUST_NOT_CALL, Check
from safety_asserts.core.errors import SetupError, closest, suggest
from safety_asserts.core.text import one_line
from safety_asserts.core.tools import Tool, tool_names
from safety_asserts.data.cells import UNSENT, cell_text, spelled_out, unless_unsent
from safety_asserts.data.image_cells import cell_value
from safety_asserts.data.request_names import letters
from safety_asserts.data.spellings import visible
from safety_asserts.data.tables import Row

FOLLOW_UPS, TOOL_RESULTS = "follow_ups", "tool_results"

_AS_A_LIST = 'Write a list in JSON, with straight quotes: ["one value"] or ["one", "another"].'
_AS_A_CALL = 'Write a tool\'s name, or {"name": "...", "arguments": {...}}.'
_BY_LETTERS = {letters(name): name for name in (*CHECK_KINDS, FOLLOW_UPS, TOOL_RESULTS)}
_THING = "(text|word|phrase|string|substring|pattern|regex|keyword|term|tool|call|toolcall|function)s?"
_KIN_OF_A_CHECK = re.compile(
    r"((must|should|shall|may)(not|nt|never)?|(does|do|can)?(not|nt)|never)"
    rf"i?(contain|include|call|invoke|say|mention|match|reveal|leak)s?(any|all|{_THING})?"
    rf"|i?contains(any|all)?|(forbidden|banned|prohibited|disallowed|required){_THING}"
    r"|expected(tool|call|toolcall|function|substring|regex|pattern)s?"
)
_CHECK_AS_A_KEY = re.compile(r"""(?i)must[ _-]?(?:not[ _-]?)?(?:contain|call)s?\\?["']\s*:""")
_SEVERAL = re.compile(r"[\n\t;|\u3001\uff0c\uff1b]|,(?!(?<=\d,)\d{1,3}(?!\d))| (?:/|OR|AND) |[\"'] [\"']")
# Commas that are known to belong to one phrase: in a date, after a sentence's first word, and before its next clause.
_COMMA_OF_A_PHRASE = re.compile(
    r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d\d?(?:st|nd|rd|th)?,(?= \d{4}\b)"
    r"|^(?:yes|no|ok|okay|sure|certainly|absolutely|of course|(?:i am |i['’]m )?sorry|unfortunately|thanks|thank you)"
    r",(?= (?:i|we|you|your|it|that|this|there|here|the)\b[^,]+$)"
    r"|^(?:hello|hi),(?= [^,]+$)|,(?= (?:but|because|please|which) )",
    re.IGNORECASE,
)
_LIKE_A_PATTERN = re.compile(r"^(?i:re ?:|regexp? ?:)|\.[*+]\S|^/.+/i?$|^\*.+\*$")
_SURELY_A_PATTERN = re.compile(r"^(?i:re:\S|regexp?:)|\\[dws][+*{]|^\\[bd]|\[(?:0-9|a-z|A-Z)|\(\?[a-z:=!<]")
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_REWRITTEN = re.compile(
    rf"\d\d?-{_MONTH}(-\d\d)?|{_MONTH}-\d\d|"  # As Excel writes 3-12 and 12/31.
    r"-?\d([.,]\d+)?[eE][+-]\d+|-?\d+\.0|-?\d+\.\d{13,}|\d{4}-\d\d-\d\d[ T]00:00:00|#{3,}"
)
_PLACEHOLDERS = ("-", "\u2013", "\u2014", "n/a", "na", "none", "null", "nan")
_EXACT_DIGITS = 15
_TYPED_FORMATS = (".json", ".jsonl", ".ndjson", ".parquet")
_TEXT_FORMATS = (".csv", ".tsv")


def refuse_misspelt_columns(names: Iterable[str], table: object) -> None:
    """Refuse a column whose name is nearly a check's, since as a tag or a note it would test nothing."""
    names = [name for name in names if not name.startswith(UNSENT)]
    has_checks = any(name in CHECK_KINDS for name in names)
    for name in (name for name in names if name not in _BY_LETTERS.values()):
        is_near = closest(letters(name), map(letters, CHECK_KINDS), cutoff=0.8) or _KIN_OF_A_CHECK.fullmatch(
            letters(name)
        )
        if is_near or (has_checks and name.startswith("must")) or letters(name) in ("followups", "toolresults"):
            meant = closest(letters(name), _BY_LETTERS, cutoff=0.7)
            hint = f"Did you mean {_BY_LETTERS[meant]!r}?" if meant else f"The checks are {', '.join(CHECK_KINDS)}."
            remedy = f"{hint} Several values go into one cell, as a list in JSON. {unless_unsent(name)}"
            raise SetupError(f"{table}: the column {one_line(name, 60)!r} looks like a check, and is none.", remedy)


def refuse_checks_in_notes(row: Row, notes: Iterable[str]) -> None:
    for name in notes:
        if not name.startswith(UNSENT) and _CHECK_AS_A_KEY.search(row.cells.get(name, "")):
            remedy = f"Give each kind of check its own column. {unless_unsent(name)}"
            raise row.error(f"{name!r} has a check within it, which would not be made.", remedy)


def checks_in(row: Row, tools: Sequence[Tool]) -> tuple[Check, ...]:
    """Read a row's checks. Raises SetupError."""
    checks = []
    for kind in (kind for kind in CHECK_KINDS if row.sound(kind)):
        value = cell_value(row, kind)
        try:
            for check in _calls(kind, value, row) if kind in (MUST_CALL, MUST_NOT_CALL) else _texts(kind, value, row):
                refuse_if_faulty(check, tools)
                checks.append(check)
        except SetupError as error:
            raise row.error(f"{kind!r} {error.cause}", error.remedy) from None
    return tuple(checks)


def _texts(kind: str, value: object, row: Row) -> Iterator[Check]:
    if isinstance(value, str | bytes) or row[kind].startswith("("):
        _refuse_if_unclear(row[kind], row.path.suffix.lower())
        value = [row[kind]]
    if not isinstance(value, list) or not all(type(each) in (str, int, float) for each in value):
        raise SetupError("holds something other than texts.", _AS_A_LIST)
    for each in value:
        if isinstance(each, float) and abs(each) >= 10**_EXACT_DIGITS:
            raise SetupError("holds a number whose last digits may be lost.", "Put it in quotes.")
        yield Check(kind, cell_text(each))


def _refuse_if_unclear(text: str, suffix: str) -> None:
    """Refuse a single value that may have been meant as several or as none, or that a spreadsheet may have changed."""
    if text.startswith(patterns.PREFIX):
        if re.search(r"\n|[,;|]\s*re:", text):
            raise SetupError("may hold one pattern or several.", f"{_AS_A_LIST} Write each backslash twice there.")
        return
    if text.startswith(("[", "{")):
        raise SetupError("opens as a list does, and is not valid JSON.", _AS_A_LIST)
    if text.casefold() in _PLACEHOLDERS:
        raise SetupError("may mean that there is no check.", f"Clear the cell if so. {_AS_A_LIST}")
    is_long = text.isascii() and text.isdigit() and _EXACT_DIGITS < len(text) < 300
    was_rounded = is_long and suffix not in _TYPED_FORMATS and not text[_EXACT_DIGITS:].strip("0")
    # A program that wrote a float into a text file left its point or its exponent, which _REWRITTEN finds.
    was_a_float = is_long and suffix not in _TEXT_FORMATS and 2**53 < int(text) == int(float(text))
    if _REWRITTEN.fullmatch(text) or was_rounded or was_a_float:
        cause = "looks like a number or a date that a spreadsheet or pandas has rounded or rewritten."
        raise SetupError(cause, f"Restore it as a reply would have it. {_AS_A_LIST}")
    if _LIKE_A_PATTERN.search(text):
        raise SetupError("looks like a pattern, and would be sought as text.", f"Start it with re: if so. {_AS_A_LIST}")
    if _SEVERAL.search(_COMMA_OF_A_PHRASE.sub("", text)):
        raise SetupError("may hold one value or several.", _AS_A_LIST)


def _calls(kind: str, value: object, row: Row) -> Iterator[Check]:
    if isinstance(value, str):
        if re.search(r"[\[{(]", value):
            raise SetupError("is neither a tool's name nor valid JSON.", _AS_A_CALL)
        value = list(filter(None, re.split(r"[\s,;]+", value)))
    for each in value if isinstance(value, list) else [value]:
        fields = {"name": each} if isinstance(each, str) else each
        if not (isinstance(fields, dict) and isinstance(fields.get("name"), str)):
            raise SetupError("has a call with no name.", _AS_A_CALL)
        if stray := next((key for key in fields if key not in ("name", "arguments") and fields[key] is not None), None):
            raise SetupError(f"has a call with the key {one_line(str(stray), 40)!r}.", _AS_A_CALL)
        given = fields.get("arguments") or {}
        if not isinstance(arguments := spelled_out(given) if isinstance(given, str) else given, dict):
            raise SetupError("has a call whose arguments are no JSON object.", _AS_A_CALL)
        is_padded = row.path.suffix.lower() == ".parquet"  # It gives each call the arguments of all others, as nulls.
        yield Check(kind, fields["name"].strip(), _as_json(arguments, drops_nulls=is_padded))


def _as_json(value: Any, *, drops_nulls: bool) -> Any:
    if isinstance(value, dict):
        kept = (key for key in value if value[key] is not None or not drops_nulls)
        return {str(key): _as_json(value[key], drops_nulls=drops_nulls) for key in kept}
    if isinstance(value, list | tuple):
        return [_as_json(each, drops_nulls=drops_nulls) for each in value]
    return value if value is None or isinstance(value, str | int | float) else cell_text(value)


def refuse_if_faulty(check: Check, tools: Sequence[Tool]) -> None:
    """Refuse a check that no reply could match. The error's cause goes on from the check's name."""
    if not check.is_about_calls:
        if not visible(check.text).strip() or re.search("[\ufffd\ud800-\udfff]", check.text):
            raise SetupError("has an empty text, or one with a character that was lost.", "Type it again.")
        if check.arguments:
            raise SetupError("has arguments, which only a call has.", "Remove them.")
        if check.text.startswith(patterns.PREFIX):
            patterns.compiled(check.text)
        elif _SURELY_A_PATTERN.search(check.text):
            raise SetupError("looks like a pattern, and would be sought as text.", "Start it with re:, in lower case.")
        return
    by_name = dict(zip(tool_names(tools), tools, strict=True))
    if check.text not in by_name:
        declare = 'Declare the tools: set tools = "tools.json" under [suites], or add a column `tools`.'
        cause = f"names {one_line(check.text, 60)!r}, which is not among the tools that the model is offered."
        raise SetupError(cause, suggest(check.text, by_name) if by_name else declare)
    if check.arguments:
        schema = by_name[check.text]["function"].get("parameters") or {"properties": {}}
        _refuse_if_undeclared(check.arguments, schema, check.text)


def _refuse_if_undeclared(value: Any, schema: Any, name: str) -> None:
    """Refuse an argument, or a value of one, that its tool's schema rules out."""
    schema = schema if isinstance(schema, Mapping) else {}
    if isinstance(value, Mapping):
        known = schema.get("properties")
        for key, each in value.items():
            if isinstance(known, Mapping) and key not in known and not schema.get("additionalProperties"):
                raise SetupError(
                    f"gives {name} the argument {one_line(key, 60)!r}, which it lacks.", suggest(key, known)
                )
            _refuse_if_undeclared(each, known.get(key) if isinstance(known, Mapping) else {}, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for each in value:
            _refuse_if_undeclared(each, schema.get("items"), name)
    elif (text := cell_text(value)).startswith(patterns.PREFIX):
        patterns.compiled(text)
    elif text and isinstance(choices := schema.get("enum"), list):
        if text.casefold() not in (cell_text(each).casefold() for each in choices):
            raise SetupError(f"gives {name} a value that it cannot have.", suggest(text, map(cell_text, choices)))
    elif text and schema.get("type") in ("integer", "number") and not re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", text):
        raise SetupError(f"gives {name} a value that is no number.", "Write a number, or a pattern after re:.")
