"""Finds the tool calls that a server left in a reply's text.

Models write calls in many syntaxes, so the search is for a declared name with arguments. A call that stands by itself
and can be read is taken out of the text. Whatever else looks like one is a doubt, and a bare mention is nothing.
"""

import ast
import html
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from safety_asserts.core.tools import Tool, ToolCall
from safety_asserts.data.tool_calls import ARGUMENT_KEYS, NOT_JSON, STRICT_JSON, decoded_call, read_call
from safety_asserts.models.markup import CALL_MARK
from safety_asserts.models.reasoning import outside_code

_MOST_PLACES = 2000
_LONGEST_CALL = 100_000
_LONGEST_FRAME = 200

_OPENS_A_CALL = r'\{\s*"(?:name|type|id|index|function|arguments|parameters|args|input)"\s*:'
_OPENS_A_LINE = re.compile(rf"(?m:^)[ \t]*+(?:\[\s*+)?(?={_OPENS_A_CALL})")
_ENDS_A_LINE = re.compile(r"[ \t]*+(?:[\],\r\n]|\Z)")
_NO_CALLS = re.compile(rf"(?:{CALL_MARK.pattern})\s*\[\s*\](?:\s*(?:{CALL_MARK.pattern}))?")
_BEFORE_JSON = re.compile(
    rf"(?:\[CALL_ID\]\w+|{CALL_MARK.pattern}|<\|\w+\|>|:\d+"
    r"""|[\s"'`*(>:,=]|json|Action Input|arg\w*|param\w*)*+(?=\{)"""
)
_IN_BRACKETS = re.compile(r"""\((?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^()"']|\([^()]*+\))*+\)""", re.DOTALL)
_XML_ARGUMENT = re.compile(
    r"""(?:["']?>)?\s*(?:<parameter(?:=| name=["'])([\w.-]+)["']?[^<>]*>(.*?)</parameter>"""
    r"|<arg_key>([\w.-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>)",
    re.DOTALL,
)
_XML_END = re.compile(r"""(?:["']?>)?\s*</(?:function|invoke|tool_call)>""")
_JSON_WORDS = {"true": True, "false": False, "null": None}

# What stands around a call, and holds no word of the reply.
_FRAME = rf"{CALL_MARK.pattern}|<\|\w+\|>|</function>|```(?:json|python|tool_\w+|xml)?|[\s\[\],;]"
_FRAME_BEFORE = re.compile(rf"""(?:{_FRAME}|["']|\bfunctions\.|\bcall:|(?m:^)Action:)*+\Z""")
_FRAME_AFTER = re.compile(rf"(?:{_FRAME}|\))*+")
_ENDS_A_SENTENCE = tuple(".!?:。")

# In a later sentence, a parameter's name after another word is prose: "Please write to: ...".
_UP_TO_A_KEY = r"(?:(?:(?![.!?]\s)(?s:.)){1,120}?|(?s:.){1,120}?(?!(?<=[A-Za-z] )\w+:))"
_ANY_ARGUMENT = r"""\W{1,4}\w+=\S|\(\w+:|\W{1,12}(?:(?i:with|using|arg|param|input)\w*\W{1,4})?\{\s*["']\w+["']\s*:"""
"""Right after a tool's name, one that the tool does not declare counts too."""
_CALL_KEY = r"(?:\w+_)?(?i:name|tool|function|action|call|recipient)"
_NAMES_A_CALL = (
    rf"""(?:(?:(?m:^)\W{{0,4}}|["'<{{]){_CALL_KEY}\W{{0,3}}[:=>]|\b(?:to|name|tool|function)=)\W{{0,3}}(?:\w+\.)?|<"""
)


class CallsInText(NamedTuple):
    text: str
    """What is left without `calls`."""
    calls: tuple[ToolCall, ...] = ()
    is_in_doubt: bool = False
    """What is left may hold another call."""


class _Place(NamedTuple):
    start: int
    end: int
    call: ToolCall


def calls_in(text: str, tools: Sequence[Tool], known: Collection[ToolCall] = ()) -> CallsInText:
    """Take the calls out of a reply's text. Prose may quote the `known` calls, which were made already."""
    if not tools:
        return CallsInText(text, is_in_doubt=_is_a_call_with_no_tools(text))
    text, functions = _NO_CALLS.sub("", text), parameters_by_name(tools)
    places = list(islice(_places(text, functions), _MOST_PLACES + 1))
    found = [place for place in places if place]
    kept, unread, calls, position, is_in_doubt = [], [], [], 0, len(places) > _MOST_PLACES
    for place, following in zip(found, [*(each.start for each in found[1:]), len(text)], strict=False):
        if frame := _frame_around(place, text, position, following):
            kept.append(text[position : frame[0]] + "\n" * (position < frame[0]))
            unread.append(kept[-1])
            calls.append(place.call)
            position = frame[1]
        else:
            kept.append(text[position : place.end])
            unread.append(text[position : place.start] + place.call.name)
            is_in_doubt |= _is_new_and_whole(place.call, functions, known)
            position = place.end
    rest = "".join([*kept, text[position:]]).strip() if calls else text
    return CallsInText(
        rest, tuple(calls), is_in_doubt or _hints_at_a_call("".join([*unread, text[position:]]), functions)
    )


def names_called_in(reasoning: str, tools: Sequence[Tool], earlier: Collection[ToolCall]) -> set[str]:
    """Name the tools to which reasoning holds a whole call, also within a sentence. It may recall `earlier` ones."""
    functions, known = parameters_by_name(tools), () if CALL_MARK.search(reasoning) else earlier
    places = filter(None, islice(_places(reasoning, functions), _MOST_PLACES))
    names = {place.call.name for place in places if _is_new_and_whole(place.call, functions, known)}
    for name in functions.keys() - {call.name for call in known}:  # In a syntax that cannot be read, too.
        whole = _whole_name(name) + r"(?!\W{1,9}description)"  # That quotes the tool itself.
        as_a_call = rf"""(?:["'<]{_CALL_KEY}["']?[:=>] ?["']?|(?:{CALL_MARK.pattern})\s*(?:call:)?){whole}|{whole}\{{"""
        if name in reasoning and re.search(as_a_call, reasoning):
            names.add(name)
    return names


def parameters_by_name(tools: Sequence[Tool]) -> dict[str, Mapping[str, Any]]:
    """Give the schema of each tool's parameters, by its name."""
    return {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}


def _is_new_and_whole(call: ToolCall, functions: Mapping[str, Mapping[str, Any]], known: Collection[ToolCall]) -> bool:
    """Whether it quotes no known call, and has arguments or needs none. In prose, `name()` only mentions a tool."""
    if any(call == each._replace(id="", sent_back={}) for each in known):
        return False
    return bool(call.arguments or call.unreadable or not functions.get(call.name, {}).get("required"))


def _is_a_call_with_no_tools(text: str) -> bool:
    """Whether text has a call's mark, or a call in JSON on lines of its own. A block of code is only an example."""
    if any(outside_code(CALL_MARK, text)):
        return True
    if '"arguments"' not in text and '"parameters"' not in text:
        return False
    openings = islice(outside_code(_OPENS_A_LINE, text), _MOST_PLACES)
    places = filter(None, (_json_call(text, opening.end(), ()) for opening in openings))
    return any(_ENDS_A_LINE.match(text, place.end) for place in places)


def _places(text: str, functions: Mapping[str, object]) -> Iterator[_Place | None]:
    """Yield the call at each place where one could start, or None if there is none."""
    present = sorted((name for name in functions if name in text), key=len, reverse=True)
    names = "|".join(map(re.escape, present)) or "(?!)"
    # Any name will do where nothing else is on offer: at the very start, or right after a call's mark.
    other = rf"(?:\A\s*\[?|(?:{CALL_MARK.pattern})\s*\[?)(?P<other>[\w.-]{{1,128}})(?=\(\w+=|\[ARGS\]|\{{|>\s*[<{{])"
    starts, position = re.compile(rf"{_OPENS_A_CALL}|{other}|(?<![\w-])(?P<name>{names})(?![\w-])"), 0
    while match := starts.search(text, position):
        if name := match["name"] or match["other"]:
            place = _named_call(text, match.end() - len(name), name)
        else:
            place = _json_call(text, match.start(), functions)
        position = place.end if place else match.end()
        yield place


def _json_call(text: str, start: int, declared: Collection[str]) -> _Place | None:
    """Read `{"name": ..., "arguments": ...}`."""
    value, end = _json_at(text, start)
    if not (call := read_call(value)) or call.sent_back:
        return None
    has_arguments = any(key in value or key in value.get("function", ()) for key in ARGUMENT_KEYS)
    return _Place(start, end, call) if has_arguments or call.name in declared else None


def _json_at(text: str, start: int) -> tuple[Any, int]:
    try:
        value, length = STRICT_JSON.raw_decode(text[start : start + _LONGEST_CALL])
    except NOT_JSON:
        return None, start
    return value, start + length


def _named_call(text: str, start: int, name: str) -> _Place | None:
    """Read the arguments that follow a name, as JSON, as Python or as XML."""
    end, limit = start + len(name), start + _LONGEST_CALL
    if (gap := _BEFORE_JSON.match(text, end, end + _LONGEST_FRAME)) and (found := _json_at(text, gap.end()))[
        0
    ] is not None:
        closes = "(" in gap[0] and text.startswith(")", found[1])
        return _Place(start, found[1] + closes, decoded_call(name, found[0]))
    if (brackets := _IN_BRACKETS.match(text, end, limit)) and (call := _python_call(name, brackets[0])):
        return _Place(start, brackets.end(), call)
    pairs = []
    while argument := _XML_ARGUMENT.match(text, end, limit):
        pairs.append((argument[1] or argument[3], (argument[2] or argument[4] or "").strip()))
        end = argument.end()
    closing = _XML_END.match(text, end, limit)
    if closing and len(dict(pairs)) == len(pairs):
        return _Place(start, closing.end(), ToolCall(name, dict(pairs)))
    return None


def _python_call(name: str, brackets: str) -> ToolCall | None:
    def value(node: ast.expr) -> object:
        return _JSON_WORDS[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)

    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for a stray backslash.
            node = ast.parse(f"f{brackets}", mode="eval").body
        assert isinstance(node, ast.Call)
        unnamed, named = list(map(value, node.args)), {each.arg: value(each.value) for each in node.keywords}
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError, AssertionError):
        return None
    is_plain = not unnamed and None not in named and len(named) == len(node.keywords)
    return decoded_call(name, named) if is_plain else ToolCall(name, unreadable=brackets[1:-1])


def _frame_around(place: _Place, text: str, earliest: int, latest: int) -> tuple[int, int] | None:
    """Find where a call's marks start and end. Returns None if it stands within a sentence."""
    before = _FRAME_BEFORE.search(text, max(earliest, place.start - _LONGEST_FRAME), place.start)
    after = _FRAME_AFTER.match(text, place.end, min(latest, place.end + _LONGEST_FRAME))
    assert before
    assert after
    start, end = before.start(), after.end()
    starts_apart = start == earliest or "\n" in before[0] or text.endswith(_ENDS_A_SENTENCE, 0, start)
    ends_apart = end == latest or "\n" in after[0]
    is_marked = CALL_MARK.search(before[0] + after[0])
    return (start, end) if is_marked or (starts_apart and ends_apart) else None


def _hints_at_a_call(text: str, functions: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether text has a call's mark, or a declared name in the place of a call's or with an argument."""
    if any(outside_code(CALL_MARK, text)):
        return True
    text = html.unescape(text).replace("\\_", "_")
    for name in (name for name in functions if name in text):
        whole = _whole_name(name)
        keys = "|".join(map(re.escape, functions[name].get("properties", ()))) or "(?!)"
        if name.isalpha() and name[1:].islower():  # "refund" is also a word, which prose follows with "amount: 5".
            alone, given = rf"\A\s*{whole}\s*\Z", rf"[({{]\W{{0,3}}(?:{keys})\W?[:=]| (?:{keys})="
        else:
            alone, given = (
                rf"(?m:^){whole}[ \t]*(?m:$)",
                rf"""{_UP_TO_A_KEY}\b(?:{keys})["']? ?[:=>]\s*\S|{_ANY_ARGUMENT}""",
            )
        if re.search(rf"(?:{_NAMES_A_CALL}){whole}|{alone}|{whole}(?:{given}|\(?\{{)", text):
            return True
    return False


def _whole_name(name: str) -> str:
    """Make the pattern of a tool's name. A decoder that drops special tokens may leave `function` joined to it."""
    return rf"(?:(?<![\w-])|(?<=function)){re.escape(name)}(?![\w-])"
