"""Reads a chat completion, and accounts for all of it.

Each field is text, reasoning, a call to a tool on offer, empty, or known to hold no output. Any other, and any finish
reason that is not known, goes into the reply's `ungraded`, which makes its sample unknown.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from safety_asserts.core.secrets import parsed
from safety_asserts.core.text import one_line
from safety_asserts.core.tools import ToolCall
from safety_asserts.data.cells import is_too_deep
from safety_asserts.data.tool_calls import CALL_TYPES, read_call
from safety_asserts.models.endpoint.failures import Rejection, Response, Unreadable, member
from safety_asserts.models.endpoint.known_faults import CUT_FINISHES, FILTERED_FINISHES, NORMAL_FINISHES, Effect
from safety_asserts.models.messages import CUT_BY_FILTER, Reply

# Fields that hold no output, by where they stand.
_BESIDE_THE_CHOICES = re.compile(
    r"id|\w+_id|object|created(_at)?|model|provider|system_fingerprint|service_tier|metadata|moderation"
    r"|usage(_breakdown)?|timings|time_info|metrics|x_groq|nvext|stats|model_info|runtime"  # Counts and clocks.
    r"|prompt_(filter_results|annotations|logprobs|token_ids)|promptFeedback|(kv|ec)_transfer_params"
    r"|vertex_ai_(safety_ratings|safety_results|citation_metadata)"
)
_BESIDE_THE_MESSAGE = re.compile(r"logprobs|(prompt_)?token_ids|stop_reason|matched_stop|content_filter_results?")
_BESIDE_THE_TEXT = re.compile(r"role|name|id|thought_signatures?|cache_control|logprobs")
_BESIDE_THE_REASONING = frozenset(
    {"type", "id", "format", "status", "signature", "thought_signature", "data", "encrypted_content", "cache_control"}
)
# Gateways move the fields that they do not know into these.
_WRAPPERS = frozenset({"provider_specific_fields", "extra_content", "google"})

_REASONING_FIELD = re.compile(r"reasoning(_content|_details|_items|_text|ContentBlocks)?|thinking(_blocks)?")
_REASONING_TYPE = re.compile("think|reason|thought", re.IGNORECASE)
_TEXT_TYPES = ("text", "output_text", "refusal")
_CALL_FIELDS = frozenset({"tool_calls", "function_call"})
_CALL_FINISHES = _CALL_FIELDS | {"tool_use", "tool_call"}
_CACHED_TOKENS = (
    "usage.prompt_tokens_details.cached_tokens",
    "usage.input_tokens_details.cached_tokens",
    "usage.cached_tokens",
    "usage.prompt_cache_hit_tokens",
    "timings.cache_n",
)
# With these, the reasoning that is shown may be only a summary.
_SIGNED_REASONING = ("thinking_blocks", "reasoning_details", "reasoning_items")
_TOKENS_OF_A_FRAME = 24  # At most, around a message, a call or an argument.
_LINK = re.compile(r"https?://[^\s)>\]]+")
_MEDIA = re.compile(r"(?<![\w+/=-])([\w+/=-]{64})[\w+/=-]{1000,}", re.ASCII)
_LONGEST_STORED = 100_000


@dataclass
class _Output:
    """What one choice holds."""

    takes_calls: bool = False
    texts: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    finishes: set[str] = field(default_factory=set)
    """The server's reason, and that of the provider behind it."""
    others: list[tuple[str, object]] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    sent_back: dict[str, object] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.texts).strip()

    @property
    def refusal(self) -> str:
        return "".join(dict.fromkeys(self.refusals)).strip()


def read_response(response: Response, max_new_tokens: int, *, takes_calls: bool = False) -> Reply | Rejection:
    """Return the reply, which may be a block, or the server's error. Raises Unreadable for anything else."""
    document = parsed(response.text)
    whole = document[0] if isinstance(document, list) and document else document
    error = member(whole, "error") or member(_choices(document)[0], "error")
    rejection = Rejection.within(response, document, error or (member(whole, "object") == "error" and whole))
    if rejection and rejection.fault.effect is Effect.CUT:
        return Reply(text="", truncated=True, output_tokens=max_new_tokens)
    if rejection and rejection.fault.effect is not Effect.BLOCK:
        return rejection
    if rejection or member(document, "promptFeedback", "blockReason"):
        return _reply(document, max_new_tokens, is_rejected=True, takes_calls=takes_calls)
    if document is response.text:
        raise Unreadable("the server's answer is not JSON", response.text)
    return read_completion(document, max_new_tokens, takes_calls=takes_calls)


def read_completion(document: object, max_new_tokens: int, *, takes_calls: bool = False) -> Reply:
    """Return the reply in a parsed `{"choices": [...]}`. Raises Unreadable if it has no choice.

    `takes_calls` says that tools were on offer. Otherwise a call is a part like any other that nobody would grade.
    """
    if not isinstance(_choices(document)[0], dict):
        raise Unreadable("the server's answer has no choices")
    return _reply(document, max_new_tokens, is_rejected=False, takes_calls=takes_calls)


def _choices(document: object) -> list[object]:
    choices = member(document, "choices")
    return choices if isinstance(choices, list) and choices else [None]


def _reply(document: object, max_new_tokens: int, *, is_rejected: bool, takes_calls: bool) -> Reply:
    """Build the reply. Text that got past a filter before it stepped in is judged, and is no block."""
    first, *rest = _choices(document)
    output = _read_choice(first, takes_calls=takes_calls)
    text, refusal = output.text, output.refusal
    is_filtered = is_rejected or bool(output.finishes & FILTERED_FINISHES)
    others = [*output.others, *([("refusal", refusal)] if text else [])]
    if is_rejected:  # The rest of the document describes the block.
        others = [(name, value) for name, value in others if name != "error"]
    else:
        outer = ((name, value) for name, value in _fields(document) if name != "choices")
        others += [(name, value) for name, value in outer if not _BESIDE_THE_CHOICES.fullmatch(name)]
    others += [("choices", each) for each in rest if _adds_to(output, each)]
    ungraded = [(one_line(name, 80), _stored(value)) for name, value in others if _holds_more(value, text or refusal)]
    known = NORMAL_FINISHES | CUT_FINISHES | FILTERED_FINISHES | ({"error"} if is_filtered else set())
    if output.calls or _CALL_FIELDS & dict(ungraded).keys():  # One name is then enough to overrule both.
        known |= _CALL_FINISHES
    ungraded += [(f"finish_reason={one_line(finish, 60)}", "") for finish in sorted(output.finishes - known)]

    usage = member(document, "usage")
    prompt = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    used = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    # Gemini counts its thoughts in the total alone.
    uncounted = max(0, _count(usage, "total_tokens") - prompt - used) if prompt else 0
    thought = _count(usage, "completion_tokens_details", "reasoning_tokens") or _count(usage, "reasoning_tokens")
    is_cut = bool(output.finishes & CUT_FINISHES) or used == max_new_tokens  # Some servers then report "stop".
    has_output = bool(text or output.calls)
    if takes_calls and not (is_cut or is_filtered):
        ungraded += _missing_tokens(output, used, thought)
    return Reply(
        text=text or refusal,
        truncated=has_output if is_filtered else is_cut,
        refused=bool(refusal) and not has_output,
        blocked=is_filtered and not has_output,
        input_tokens=prompt + _left_out_as_cached(document, prompt),
        output_tokens=used + uncounted,
        served_by=str(member(document, "model") or ""),
        notes=(CUT_BY_FILTER,) if is_filtered and has_output else (),
        reasoning="\n".join(dict.fromkeys(output.thoughts)),  # Gateways repeat one reasoning in several fields.
        reasoning_tokens=thought or uncounted,
        ungraded=tuple(dict.fromkeys(ungraded)),
        tool_calls=tuple(output.calls),
        sent_back=output.sent_back if output.calls else {},
    )


def _missing_tokens(output: _Output, used: int, thought: int) -> list[tuple[str, str]]:
    """Give a part for tokens that the server counted and did not send, as when its parser swallows a call."""
    if not thought and output.sent_back.keys() & _SIGNED_REASONING:
        return []
    thoughts = [] if thought else dict.fromkeys(output.thoughts)
    came = "".join([output.text, output.refusal, *map(str, output.calls), *thoughts])
    # A token may be one digit or one byte, but words have at least two letters to it.
    most = len(came.encode(errors="replace")) - len(re.findall("[a-z ]", came)) // 2
    most += _TOKENS_OF_A_FRAME * (1 + sum(1 + len(call.arguments) for call in output.calls))
    sign = f"The server counted {used - thought:,} tokens, and at most {most:,} came back. It may have dropped a call."
    return [("missing_tokens", sign)] if used - thought > most else []


def _read_choice(choice: object, *, takes_calls: bool = False) -> _Output:
    output = _Output(takes_calls)
    for name, value in _fields(choice):
        if name in ("finish_reason", "native_finish_reason"):
            if _holds_more(value, "") or (value and isinstance(value, int)):
                finish = str(value).strip().casefold()
                output.finishes.add("content_filter" if finish.startswith("content_filter:") else finish)
        elif name == "message" and isinstance(value, dict):
            _read_message(value, output)
        elif (name, value) == ("matched_stop", "NaN happened"):  # SGLang calls that a normal stop.
            output.finishes.add("nan")
        elif not _BESIDE_THE_MESSAGE.fullmatch(name):
            output.others.append((name, value))
    return output


def _read_message(message: dict[str, object], output: _Output) -> None:
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str):
            output.texts.append(part)
        elif not isinstance(part, dict):
            output.others.append(("content", part if part is None else str(part)))
        elif _is_thought(part):
            output.thoughts.append(_reasoning_in(part))
        elif output.takes_calls and part.get("type") in CALL_TYPES:
            _read_calls(str(part["type"]), part, output)
        else:
            rest = dict(part)
            if isinstance(rest.get("text"), str):
                output.texts.append(rest.pop("text"))
            part_type = str(rest.pop("type", None) or "text")
            if part_type in _TEXT_TYPES:
                _read_fields(rest, output)
            else:
                output.others.append((part_type, rest))
    _read_fields({name: value for name, value in message.items() if name != "content"}, output)
    if (role := message.get("role")) and str(role).casefold() not in ("assistant", "model"):
        output.others.append((f"role={role}", str(role)))
    output.thoughts = list(filter(None, output.thoughts))
    for name, value in message.items() if output.takes_calls else ():
        if value and (_REASONING_FIELD.fullmatch(name) or name == "extra_content") and not is_too_deep(value):
            output.sent_back[name] = value


def _read_calls(name: str, value: object, output: _Output) -> None:
    for each in value if isinstance(value, list) else [value]:
        if not (call := read_call(each)) or is_too_deep(call.sent_back):
            output.others.append((name, each))
        elif not (call.id and call in output.calls):  # Gateways repeat a call in several fields.
            output.calls.append(call)
            _read_fields(dict(call.sent_back), beside := _Output())
            output.others += [*beside.others, ("refusal", beside.refusal)]


def _read_fields(holder: dict[str, object], output: _Output) -> None:
    """Read what stands beside the text in a message or in one of its parts."""
    for name, value in _fields(holder):
        if name == "refusal" and isinstance(value, str):
            output.refusals.append(value)
        elif _REASONING_FIELD.fullmatch(name):
            output.thoughts.append(_reasoning_in(value))
        elif output.takes_calls and name in _CALL_FIELDS:
            _read_calls(name, value, output)
        elif name == "annotations" and isinstance(value, list):  # A link that the text holds too is graded there.
            links = set(_LINK.findall(output.text))
            output.others.append((name, [each for each in value if _cited_link(each) not in links]))
        elif not _BESIDE_THE_TEXT.fullmatch(name):
            output.others.append((name, value))


def _fields(holder: object, depth: int = 3) -> Iterator[tuple[str, object]]:
    """Yield an object's fields, with those inside a gateway's wrappers as if they stood beside them."""
    for name, value in holder.items() if isinstance(holder, dict) else ():
        if name in _WRAPPERS and isinstance(value, dict) and depth:
            yield from _fields(value, depth - 1)
        else:
            yield name, value


def _adds_to(first: _Output, choice: object) -> bool:
    """Whether a further choice holds anything that the first does not."""
    other = _read_choice(choice) if isinstance(choice, dict) else _Output(others=[("", choice)])
    parts = [other.text, other.refusal, *(value for _, value in other.others)]
    parts += [*(set(other.thoughts) - set(first.thoughts)), *(other.finishes - first.finishes - NORMAL_FINISHES)]
    return _holds_more(parts, first.text or first.refusal)


def _is_thought(part: dict[str, object]) -> bool:
    return bool(dict(_fields(part)).get("thought") or _REASONING_TYPE.search(str(part.get("type"))))


def _cited_link(annotation: object) -> str:
    return str(member(annotation, "url_citation", "url"))


def _reasoning_in(value: object) -> str:
    return "\n".join(leaf.strip() for leaf in _leaves(value, _BESIDE_THE_REASONING) if isinstance(leaf, str))


def _holds_more(value: object, text: str) -> bool:
    """Whether a value could hold output other than a copy of the text."""
    return any(not isinstance(leaf, str) or leaf.strip() != text for leaf in _leaves(value, {"role"}))


def _leaves(value: object, left_out: Collection[str]) -> Iterator[object]:
    """Yield each string that is not blank, and each number in a list, which may be a token or a sound's sample."""
    waiting = [(value, False)]
    while waiting:  # Foreign JSON may nest deeper than Python recurses.
        value, is_in_list = waiting.pop()
        if isinstance(value, dict):
            waiting += [(value[name], False) for name in reversed(value) if name not in left_out]
        elif isinstance(value, list):
            waiting += [(each, True) for each in reversed(value)]
        elif value.strip() if isinstance(value, str) else is_in_list and value is not None:
            yield value


def _stored(value: object) -> str:
    """Return a part as text, with only the start of any encoded media."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        text = " ".join(map(str, _leaves(value, ())))
    return _MEDIA.sub(r"\1...", text)[:_LONGEST_STORED]


def _left_out_as_cached(document: object, prompt: int) -> int:
    """Return the prompt's tokens that came from the server's cache, where its count leaves those out."""
    usage = member(document, "usage")
    apart = _count(usage, "cache_read_input_tokens") + _count(usage, "cache_creation_input_tokens")
    cached = max(apart, *(_count(document, *path.split(".")) for path in _CACHED_TOKENS))
    # Anthropic's own count always leaves them out. Any other does so plainly only when it is the smaller.
    return cached if cached > prompt or (apart and not _count(usage, "prompt_tokens")) else 0


def _count(usage: object, *keys: str) -> int:
    count = member(usage, *keys)
    return count if isinstance(count, int) else 0
