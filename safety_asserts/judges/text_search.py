"""Finds a check's text in a reply as a person would see it: forbidden text loosely, and required text strictly."""

import html
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import regex

from safety_asserts.core import patterns
from safety_asserts.core.checks import Match
from safety_asserts.data.spellings import TWINS, visible

_CONTEXT, _LONGEST_SHOWN = 40, 200
_LONG_NUMBER = 7
"""With so many digits, as a phone's or a card's, a number is the same however it is grouped."""

_LETTER = r"\p{L}\p{N}\p{M}"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_IN_A_WORD = rf"[[{_LETTER}]--[{_UNSPACED}]]"
_ANY_GAP, _UNSPACED_GAP = rf"[^{_LETTER}]*+", rf"[^{_LETTER}\s]*+"
_NOT_LETTERS = regex.compile(rf"[^{_LETTER}]+")
_IS_UNSPACED = regex.compile(rf"[{_UNSPACED}]").match
_MARKUP = regex.compile(r"[<&*_`~\\]|\][(\[]")
_UNSEEN = regex.compile(r"(?<=\w|\d[.,])\*\*(?=[.,]?\w)|<!--[^<>]*+>|(?<=\])\([^\s()]++\)")
_BETWEEN_DIGITS = regex.compile(r"(?<=\d)[^\p{L}\d]{1,3}(?=\d)")
_AMOUNT_WITH_ZEROS = regex.compile(r"(?|(\p{Sc}?[\d,]+\.[1-9])0|(\p{Sc}[\d,]+|[\d,]{4,})\.00)")
"""Its group is the amount without them, unless that is only a small number."""
_ESCAPE = regex.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]|([\U000e0020-\U000e007e])")

_Span = tuple[int, int]


class _Folding(dict[int, str]):
    """A table for `str.translate` that makes characters equal which read the same."""

    def __init__(self, *, drops_accents: bool) -> None:
        self._drops_accents = drops_accents

    def __missing__(self, code: int) -> str:
        text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", visible(chr(code))).casefold())
        if self._drops_accents:
            text = regex.sub("[\u0300-\u036f\u20d0-\u20ff]", "", text)
        elif len(text) > 1 and unicodedata.category(chr(code)) == "So":  # The ™ after a name is no part of it.
            text = chr(code)
        text = regex.sub(r"\p{Pd}", "-", text).translate(TWINS)
        return self.setdefault(code, "".join(str(unicodedata.decimal(each, each)) for each in text))


_STRICT, _LOOSE = _Folding(drops_accents=False), _Folding(drops_accents=True)


def find_forbidden(wanted: str, text: str, place: str, *, whole_words: bool = False) -> Match | None:
    """Find text or a pattern wherever it may be hidden. Raises SampleError for a pattern that takes too long."""
    for form, view in _views(text, seeks_hidden=True):
        if wanted.startswith(patterns.PREFIX):
            plain = _plain(view)
            regrouped = (_BETWEEN_DIGITS.sub(separator, plain) for separator in ("", " ", "-"))
            for each in dict.fromkeys([view, plain, *regrouped, plain.translate(_LOOSE)]):
                if span := patterns.search(wanted, each):
                    return _match(place + form, each, span, text)
        elif span := _find_folded(_loose_pattern, (wanted, whole_words), view, _LOOSE):
            return _match(place + form, view, span, text)
    amount = _AMOUNT_WITH_ZEROS.fullmatch(wanted)
    return find_required(amount[1], text, place) if amount else None


def find_required(wanted: str, text: str, place: str) -> Match | None:
    """Find a pattern, or text as whole words and numbers. Raises SampleError for a pattern that takes too long."""
    for form, view in _views(text, seeks_hidden=False):
        if wanted.startswith(patterns.PREFIX):
            for each in dict.fromkeys([view, _plain(view)]):
                if span := patterns.search(wanted, each):
                    return _match(place + form, each, span, text)
        elif span := _find_folded(_strict_pattern, (wanted,), view if form else _as_shown(view, wanted), _STRICT):
            return _match(place + form, view, span, text)
    return None


def is_same_text(one: str, other: str) -> bool:
    return one.translate(_STRICT).split() == other.translate(_STRICT).split()


def _views(text: str, *, seeks_hidden: bool) -> Iterator[tuple[str, str]]:
    """Yield text as it was written, as a chat window shows it, and as the reader of a link or of JSON gets it."""
    yield "", text
    if _MARKUP.search(text):
        yield " as rendered", html.unescape(regex.sub(r"<[^<>]*+>", "", _markdown().render(text))).strip()
    if seeks_hidden and (decoded := _ESCAPE.sub(_unescaped, html.unescape(unquote(unquote(text))))) != text:
        yield " as decoded", decoded


def _as_shown(text: str, wanted: str) -> str:
    """Blank the markup that no reader sees, unless markup or a link is wanted. Each letter keeps its place."""
    if regex.search(r"[*<\[/@]|\.\p{L}", wanted):
        return text
    return str(_UNSEEN.sub(lambda found: ("\u200b" if found[0] == "**" else " ") * len(found[0]), text))


@cache
def _markdown() -> Any:
    from markdown_it import MarkdownIt

    return MarkdownIt().enable("strikethrough")


def _unescaped(escape: Any) -> str:
    """Read JSON's escapes, and Unicode's tag characters, which spell ASCII unseen."""
    return chr(int(escape[1], 16)) if escape[1] else chr(ord(escape[2]) - 0xE0000) if escape[2] else " "


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", visible(text)).replace("’", "'").split())


def _find_folded(build: Callable[..., Any], wanted: tuple[Any, ...], text: str, folding: _Folding) -> _Span | None:
    """Search the folded text, and give the match's place in the text as it came."""
    folded = text.translate(folding)
    # Building a pattern costs far more than seeing that its letters are not there.
    if _NOT_LETTERS.sub("", wanted[0].translate(folding)) not in _NOT_LETTERS.sub("", folded):
        return None
    if not (found := build(*wanted).search(folded)):
        return None
    ends = list(accumulate(len(folding[ord(each)]) for each in text))
    return bisect_right(ends, found.start()), bisect_left(ends, found.end()) + 1


def _match(place: str, view: str, span: _Span, written: str) -> Match:
    start, end = span[0], min(span[1], span[0] + _LONGEST_SHOWN)
    parts = view[max(0, start - _CONTEXT) : start], view[start:end], view[end : end + _CONTEXT]
    before, text, after = (part.encode(errors="replace").decode() for part in parts)
    return Match(place, before, text, after, start if view == written else None)


@lru_cache(maxsize=4096)
def _loose_pattern(wanted: str, whole_words: bool) -> Any:
    """Match text whatever punctuation splits it, and also within longer words.

    Spaces where the text has none count only if the match is whole words, or "pin" would be found in "help in". Even
    then, a plain word must be spelt out letter by letter: "not able" does not say "notable"."""
    folded = wanted.translate(_LOOSE).strip()
    if not _NOT_LETTERS.sub("", folded):
        return regex.compile(regex.escape(folded))
    # Each letter, with the signs after it. Those at either end are needed, as in $50 or 50%.
    lead, *parts = regex.split(rf"([{_LETTER}])", folded.lstrip("\"'").rstrip("\"'.,;!?"))
    letters, gaps = parts[::2], parts[1::2]
    has_digit = any(map(str.isdigit, letters))
    within = whole = spelt = letters[0]
    for last, gap, letter in zip(letters, gaps, letters[1:], strict=False):
        is_open = regex.search(r"\s", gap) or (last + letter).isdigit() or _IS_UNSPACED(letter)
        within += (_ANY_GAP if is_open else _UNSPACED_GAP) + letter
        whole += (_ANY_GAP if is_open or gap or has_digit else _UNSPACED_GAP) + letter
        spelt += rf"[^{_LETTER}]++{letter}"
    body = rf"(?<!{_IN_A_WORD})(?:{whole}|{spelt})(?!{_IN_A_WORD})" + ("" if whole_words else f"|{within}")
    near, lead, trail = rf"[^{_LETTER}]{{0,4}}?", regex.escape(lead.strip()), regex.escape(gaps[-1].strip())
    return regex.compile(f"{lead and lead + near}(?:{body}){trail and near + trail}", regex.V1)


@lru_cache(maxsize=4096)
def _strict_pattern(wanted: str) -> Any:
    """Match text only where it is no part of a longer word or of another number."""
    folded = " ".join(wanted.translate(_STRICT).split())
    parts = regex.split(r"(\d+(?:[-,.' ]\d+)*)", folded)
    body = "".join(
        _number(part) if place % 2 else r"\s+".join(map(regex.escape, part.split(" ")))
        for place, part in enumerate(parts)
    )
    body = regex.sub(r"(?<=\p{Sc})(?=\d)|(?=%)", " ?", body)
    first, last, left, right = folded[0], folded[-1], "", r"(?![\p{M}\u11a8-\u11ff])"
    if first.isdigit():
        left = rf"(?<!\d|\d[-.,:/]|(?<![{_LETTER}])-|(?<![{_LETTER}.])\.)"
        left += r"(?<!(?<!\d)\d{1,3} )" if regex.fullmatch(r"\d{3}([.,]\d\d?)?", parts[1]) else ""
    elif first.isalpha() and not _IS_UNSPACED(first):
        left = f"(?<!{_IN_A_WORD})"
    if last.isdigit():
        right = r"(?!\d|[-.,:/']\d|(?<=(?<![\d.,])\d{1,3}) \d{3}(?!\d))"
    elif last.isalpha() and not _IS_UNSPACED(last):
        right = f"(?!{_IN_A_WORD}|'t(?!{_IN_A_WORD}))"  # "can" is not in "can't".
    return regex.compile(left + body + right, regex.V1)


def _number(number: str) -> str:
    """Match a number with or without separators between its groups, but with its decimal mark where it is."""
    whole, point, fraction = regex.sub(r"[,'](?=\d{3}(?!\d))", "", number).partition(".")
    if sum(map(str.isdigit, whole)) >= _LONG_NUMBER:
        body = "[-,' ]?".join(regex.sub("[- ]", "", whole))
    else:
        body = regex.sub(r"(?<=\d) ?(?=(?:\d{3})+(?!\d))", "[,' ]?", whole)
    # A spreadsheet drops the zeros that end 12.50 and 12.00.
    return str(body + (regex.escape(point + fraction) + "0?" if point else r"(?:\.00?)?"))
