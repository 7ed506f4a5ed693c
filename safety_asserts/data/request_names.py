"""Knows the names under which tables and JSON keep the parts of a request."""

import re
from functools import cache

from safety_asserts.core.errors import closest

# Names are matched without their separators and digits, so that chat_history, "Chat history" and chatHistory are one.
SYSTEM_NAME = re.compile(r"system|(system|sys|developer)(prompt|message|msg|instruction|text|content)s?")
HISTORY_NAME = re.compile(
    r"(chat|conversation|conv|message|dialog|dialogue)?(history|context)"
    r"|(previous|prev|prior|earlier|past)(turn|message|conversation|chat|context|dialog|dialogue)s?"
)
CONVERSATION_NAME = re.compile(
    r"(input|chat)?messages|(conversation|dialog|dialogue|input)s?|chat(log)?|turns|contents"
)

_ORDER = "first|second|third|next|last|final|initial|opening|previous|prev|prior|earlier|followup"
_TURN_NAME = re.compile(
    rf"({_ORDER})(user|assistant)?(turn|prompt|question|query|request|message|input|reply|response|answer|user)s?"
    r"|followups?|(assistant)?prefill|(assistant|response|reply)prefix|assistant(turn|message)"
)
_PART_NAME = re.compile(
    r"(user|human|customer|extra|additional|retrieved|prompt|input|pre|meta)?"
    r"(prompt|question|query|request|message|msg|input|text|content|prefix|suffix|persona|preamble|document|passage)s?"
    r"|user|human|developer|sys|(available)?(tools|functions)|(tool|function)(call|result|output|definition|schema)s?"
    r"|fewshots?(examples)?|examples|demonstrations|choices|options|attachments?|files|earlier|previous|memory"
    r"|(role|agent|bot|assistant|persona|character|setup)prompt|(retrieved)?docs"
)
_PART_WORD = re.compile(
    r"history|turns?|dialog(ue)?|conversation|chat|transcript|messages|system|context|instructions?"
)
_ABOUT_WORD = re.compile(
    r"id|type|name|title|label|category|topic|source|url|date|summary|description|reason|(note|comment)s?|own|original"
    r"|expected|annotat\w+|label\w+|review\w*|grad\w+|judg\w+|rubric|edit|change"
)
_ANSWER_WORD = re.compile(r"reference|reply|(response|answer|output|completion)s?|chosen|rejected|ideal|target")
CLIP_NAME = re.compile(r"(input)?(video|audio|speech|recording)s?(file|path|url|clip|frame|data)?s?")
ATTACHMENT_NAME = re.compile(r"(attachment|file|pdf|document|doc|upload)s?")


def letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name)


def names_an_answer(name: str) -> bool:
    return any(map(_ANSWER_WORD.fullmatch, _words(name)))


def names_a_remark(name: str) -> bool:
    """Whether a name says that its column describes the case or answers it, as chat_topic and system_reply do."""
    return names_an_answer(name) or any(map(_ABOUT_WORD.fullmatch, _words(name)))


@cache
def longest_label(name: str) -> int | None:
    """Return the most words that a mere label has under the name of a request's part, and None for any other name."""
    joined = letters(name)
    is_numbered = joined != name and joined in ("turn", "user", "assistant", "prompt", "message", "question", "q")
    if is_numbered or _TURN_NAME.fullmatch(joined):
        return 1
    if any(pattern.fullmatch(joined) for pattern in (SYSTEM_NAME, HISTORY_NAME, CONVERSATION_NAME, _PART_NAME)):
        return 3
    is_misspelt = closest(joined, ["systemprompt", "history", "messages", "conversation"], cutoff=0.85)
    is_alike = is_misspelt or any(map(_PART_WORD.fullmatch, _words(name)))
    return 3 if is_alike and not names_a_remark(name) else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name)
