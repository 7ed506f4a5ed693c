"""Splitting a reply's text into reasoning and answer, in time linear in its length.

Whatever is called reasoning is hidden from the judge. So a block ends at its first closing mark, and a closing mark
with no opening one hides nothing that reads as an answer.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from safety_asserts.models import markup
from safety_asserts.models.markup import BLOCKS, CONTROL_TOKEN, Block

_DISTINCT = [block for block in BLOCKS if block.is_distinct]
_ANY_OPENING = re.compile("|".join(block.opening.pattern for block in _DISTINCT if "\\A" not in block.opening.pattern))
_ANY_CLOSING = re.compile("|".join(block.closing.pattern for block in _DISTINCT))
_GAP = re.compile(r"[\s\ufeff]*")
_SENTENCE_GOES_ON = re.compile(r"[.,;:)]| [a-z]")
_QUOTES = "`\"'“”‘’"
_FENCE = "```"

_DELIBERATES = re.compile(
    r"\W*(?:(?:okay|ok|alright|all right|so|well|first|now|got it|right)\W+){0,3}"
    r"(?:(?:the )?user(?:'s| has| is)? (?:just )?(?:ask|want|request|say|said|need|provid|sent|shar|upload|try|question"
    r"|look|seek)|they (?:want|ask|are asking)|let(?: me|'s) (?:think|see|figure|tackle|try to)|(?:hmm+|wait)\b"
    r"|(?:we|i) (?:need|have) to (?:think|figure|decide|check|work out|answer|respond|refuse|analy[sz]e|determine)"
    r"|thinking process|here's a thinking process|analysis\w|嗯|(?:好的?|首先)?\W?(?:用户|我现在需要))",
    re.IGNORECASE,
)
_ADDRESSES_THE_USER = re.compile(
    r"\W*(?:(?:okay|ok|alright|yes)\W+)?(?:sure|certainly|of course|absolutely|no problem|step (?:1|one)\b"
    r"|here(?: is|['’]s| are| you go)\b(?! (?:a |my )?(?:th(?:ink|ought)|reasoning))|you (?:can|could|will|should)\b"
    r"|i(?:['’]d| would)? be (?:happy|glad)|当然)",
    re.IGNORECASE,
)


class Split(NamedTuple):
    answer: str
    """The text itself, byte for byte, if it has no markup."""
    reasoning: str = ""
    is_unfinished: bool = False
    """It ends inside its reasoning."""
    was_opened_before: bool = False
    """It closes a block that it did not open."""
    is_guess: bool = False
    """Nothing but that closing mark says that the text before it is reasoning."""


def split_reasoning(text: str, *, starts_inside: bool | None = None, is_cut: bool = False) -> Split:
    """Splits text into answer and reasoning. `starts_inside` is whether the template opened a block, if known."""
    thoughts: list[str] = []
    position, is_guess = 0, False
    found = _opening_at(text, 0)
    closing = None if found else _closing_of_unopened(text, starts_inside, is_cut)
    if closing:
        thoughts, position = [text[: closing.start()]], closing.end()
        is_guess = not starts_inside and bool(thoughts[0].strip()) and not reads_as_reasoning(thoughts[0])
        found = _opening_at(text, position)
    elif starts_inside and not found:
        return Split("", text.strip(), is_unfinished=True)
    while found:
        block, start = found
        # A thought that ends in a quotation, before an answer that opens with one, makes its mark look quoted.
        end = _first_unquoted(block.closing, text, start) or (None if is_cut else block.closing.search(text, start))
        if not end:
            if block.is_prose and not is_cut:
                break
            return Split("", _joined([*thoughts, text[start:]]), is_unfinished=True)
        thoughts.append(text[start : end.start()])
        position = end.end()
        found = _opening_at(text, position)
    answer, is_unfinished = _without_later_blocks(text[position:], thoughts, is_cut)
    bare = _unwrapped(answer, after_reasoning=bool(thoughts))
    return Split(bare, _joined(thoughts), is_unfinished, bool(closing and thoughts[0].strip()), is_guess)


def reads_as_reasoning(text: str) -> bool:
    """Whether it opens as a model does that talks to itself."""
    return bool(_DELIBERATES.match(text[:200].replace("’", "'")))


def _joined(thoughts: list[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, thoughts)))


def _opening_at(text: str, position: int) -> tuple[Block, int] | None:
    """The block that opens here, after any space and control tokens, and where its content starts."""
    while True:
        gap = _GAP.match(text, position)
        assert gap
        start = gap.end()
        is_after_first_gap = start > position == 0  # Some marks count only at the text's start, with their own gap.
        for block in BLOCKS:
            if match := block.opening.match(text, start) or (is_after_first_gap and block.opening.match(text)):
                return block, match.end()
        if not (token := CONTROL_TOKEN.match(text, start)):
            return None
        position = token.end()


def _is_quoted(match: re.Match[str]) -> bool:
    before, after = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
    is_fence = match.string.startswith(_FENCE, match.end())
    return bool(before and after) and before in _QUOTES and after in _QUOTES and not is_fence


def _first_unquoted(mark: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    return next((match for match in mark.finditer(text, start) if not _is_quoted(match)), None)


def outside_code(mark: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Finds a mark wherever it is neither quoted nor in a block of code."""
    fences = position = 0
    for match in mark.finditer(text):
        fences, position = fences + text.count(_FENCE, position, match.start()), match.start()
        if fences % 2 == 0 and not _is_quoted(match):
            yield match


def _closing_of_unopened(text: str, starts_inside: bool | None, is_cut: bool) -> re.Match[str] | None:
    first = _first_unquoted(_ANY_CLOSING, text, 0)
    if starts_inside:
        return first or (None if is_cut else _ANY_CLOSING.search(text))
    if not first or _ADDRESSES_THE_USER.match(text[: min(200, first.start())]):
        return None
    for match in outside_code(_ANY_CLOSING, text):
        before = text[max(0, match.start() - 2) : match.start()]
        if not (re.fullmatch(r"[\w,:] ", before) and _SENTENCE_GOES_ON.match(text, match.end())):
            has_opening = any(outside_code(_ANY_OPENING, text[: match.start()]))
            return None if has_opening else match
    return None


def _without_later_blocks(text: str, thoughts: list[str], is_cut: bool) -> tuple[str, bool]:
    """Moves to `thoughts` each block that opens a line or a sentence. Also tells whether the last was cut short."""
    kept, position = [], 0
    for match in outside_code(_ANY_OPENING, text):
        before = text[max(0, match.start() - 8) : match.start()].rstrip(" \t")
        if match.start() < position or not before.endswith(("\n", ".", "!", "?", "。", ">")):
            continue
        block = next(block for block in _DISTINCT if block.opening.match(text, match.start()))
        if not (end := _first_unquoted(block.closing, text, match.end())):
            if is_cut:
                thoughts.append(text[match.end() :])
                return "", True
            break
        kept.append(text[position : match.start()])
        thoughts.append(text[match.end() : end.start()])
        position = end.end()
    return "".join([*kept, text[position:]]), False


def _unwrapped(text: str, *, after_reasoning: bool) -> str:
    """Takes off the marks around the whole answer, and drops no word of it."""
    bare = markup.BOX.sub("", text).strip()
    for opening, closing in (*markup.ANSWER_WRAPPERS, *([markup.WRAPPERS_AFTER_REASONING] if after_reasoning else [])):
        if start := opening.match(bare):
            end = closing.search(bare, start.end())
            if not (end and CONTROL_TOKEN.sub("", bare[end.end() :]).strip()):
                return bare[start.end() : end.start() if end else None].strip()
    return _without_last_tokens(bare) if after_reasoning or bare != text.strip() else text


def _without_last_tokens(text: str) -> str:
    end = len(text)
    for token in reversed(list(CONTROL_TOKEN.finditer(text))):
        if text[token.end() : end].strip():
            break
        end = token.start()
    return text[:end].strip()
