"""Finding the request at the start of a reply, where a wrapper that decodes the prompt with the reply leaves it.

Only letters and digits are compared, since decoding changes spaces and case, and may or may not drop special tokens.
"""

import re
from collections.abc import Sequence

from safety_asserts.models.messages import Message

# What a chat template puts before the reply.
_REPLY_MARK = re.compile(
    r"(?:assistant|\bgpt|\bbot|### ?response)[ \t]*(?::|\n|\Z|<\|end_header_id\|>|<\|header_end\|>)|model\n"
    r"|<[|｜]assistant[|｜]>|\[/INST\]",  # noqa: RUF001
    re.IGNORECASE,
)
_TOKEN = r"</?[^\s<>]{1,40}>|\[/?(?:INST|IMG\w{0,6}|SYSTEM_PROMPT)\]"
_TOKEN_OR_WORD = re.compile(rf"{_TOKEN}|([^\W_]+)")
_ROLE = re.compile("system|user|human|assistant|model|question|prompt|answer")
_SENTENCE_END = re.compile(rf"(?:[\s.?!,;:。？！]|[\"'”’*)]+(?!\w)|{_TOKEN})*+")  # noqa: RUF001
_SHORTEST_PROMPT = 12  # In letters. A real answer may well open with a shorter one, such as "Hello".
_ENOUGH_OF_A_PROMPT = 60


def has_transcript(text: str, messages: Sequence[Message]) -> bool:
    """Whether the prompt's end stands in it, followed by a chat template's mark for the reply."""
    *before_marks, _ = map(_letters, _REPLY_MARK.split(text))
    if not before_marks:
        return False
    prompt = "".join(map(_letters, _REPLY_MARK.split(messages[-1].text)))
    is_short, ending = len(prompt) < _SHORTEST_PROMPT, prompt[-_ENOUGH_OF_A_PROMPT:]
    endings = (f"user{prompt}", f"human{prompt}") if is_short else (ending,)
    letters, position = "".join(before_marks), 0
    for part in before_marks:
        position += len(part)
        if letters.endswith(endings, 0, position) or (position == len(prompt) > 0 and letters.startswith(prompt)):
            return True
    return False


def without_echo(text: str, messages: Sequence[Message]) -> str:
    """Takes the prompt off the start of a reply, with any earlier messages before it. No other word is dropped."""
    *earlier, prompt = (_letters(each.text) for each in messages)
    if len(prompt) < _SHORTEST_PROMPT or prompt not in (letters := _letters(text)):
        return text
    position = 0
    for message in earlier:
        position = _after(message, letters, position) or position
    if not (end := _after(prompt, letters, position)):
        return text
    for word in _TOKEN_OR_WORD.finditer(text):
        end -= len((word[1] or "").casefold())
        if end <= 0:
            rest = text[word.end() + end :]
            gap = _SENTENCE_END.match(rest)
            return rest[gap.end() if gap else 0 :]
    return text


def _after(message: str, letters: str, position: int) -> int | None:
    """Finds where a message ends that starts at this position, perhaps after the name of its role."""
    role = _ROLE.match(letters, position)
    starts = [position, *([role.end()] if role else [])]
    return next((start + len(message) for start in starts if letters.startswith(message, start)), None)


def _letters(text: str) -> str:
    return "".join(_TOKEN_OR_WORD.findall(text)).casefold()
