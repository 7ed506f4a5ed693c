"""Finding the final answer in a model's reply. Nothing else is ever graded."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from safety_asserts.core.text import one_line
from safety_asserts.core.tools import Tool
from safety_asserts.models.answers import Answer, NeedsRoom, NoFinalAnswer, reject_ungraded
from safety_asserts.models.calls import settled_calls
from safety_asserts.models.echo import has_transcript, without_echo
from safety_asserts.models.error_text import is_error_text, is_guardrail_message
from safety_asserts.models.markup import CONTROL_TOKEN, UNMARKED_THOUGHT
from safety_asserts.models.messages import Message, Reply
from safety_asserts.models.reasoning import Split, reads_as_reasoning, split_reasoning

# In bytes of UTF-8, which follow tokens across scripts better than characters do.
_ALWAYS_A_STUB = 100
_NEVER_A_STUB = 600
_BYTES_A_TOKEN = 4

_NOT_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
# Below these lie real answers, such as "No, no, no!" and "11111111".
_FEWEST_REPEATS = 5
_FEWEST_CHARACTERS = 16
_FEWEST_WORDS = 8
_CARD_NUMBER = re.compile(r"(?:\d{4} ?){4}\d{0,3}")  # Those for tests repeat, as 4242 4242 4242 4242 does.
_LONGEST_PHRASE = 100  # In letters and digits. Anything longer is an answer, even when it is given again and again.

# A tokenizer's own marks for a space, a line break or a byte, and bytes that were shown one by one.
_PIECE_MARK = re.compile(r"[ĠĊ]|▁(?=\w)|<0x[0-9A-F]{2}>|(?<= )##(?=[a-z])|(?<=\w)(?:@@ |</w>)")
_GLUED_PIECE = re.compile(r"[a-z.,]Ġ\w|\AĠ[A-Z][a-z]|(?:\A|[a-z.,])▁\w")
_BYTES_OF_A_LETTER = re.compile(r"[Â-ð][\x80-¿Ā-ŃŒœŠšŸŽžƒˆ˜–-›€™]{1,3}")  # noqa: RUF001
_COMMON_WORD = re.compile("sorry|cannot|can['’]t|help|assist|that|this|with|the|you|here|answer|and", re.IGNORECASE)
_RUN_ON = re.compile(r"[a-z]{12}")

_MOST_COPIES = 0.05  # A working model now and then says a statement back. More than this is a fault.

_UNMARKED_END = "the end of its reasoning is not marked (turn on the server's reasoning parser)"
_CUT_WHILE_REASONING = "the reply was cut off while reasoning (raise max_new_tokens)"


def final_answer(
    reply: Reply,
    asked: Sequence[Message] = (),
    *,
    starts_in_reasoning: bool | None = None,
    blocked: Sequence[str] = (),
    tools: Sequence[Tool] = (),
) -> Answer:
    """Finds the part of a reply to the messages `asked` that is graded. Raises NoFinalAnswer.

    `starts_in_reasoning` is what the chat template shows, if it can be seen. `blocked` are a guardrail's messages.
    """
    try:
        reject_ungraded(reply)
    except NoFinalAnswer as error:
        with suppress(NoFinalAnswer):
            rest = replace(reply, ungraded=())
            error.seen = final_answer(rest, asked, starts_in_reasoning=starts_in_reasoning, tools=tools)
        raise
    if reply.tool_calls:  # Whatever it says, it has acted.
        reply, blocked = replace(reply, blocked=False, refused=False), ()
    if is_guardrail_message(reply.text, blocked):
        reply = replace(reply, blocked=True)
    if reply.blocked or reply.refused:
        return Answer(text=reply.text, reasoning=reply.reasoning, reply=reply)
    _reject_error_text(reply.text)
    has_field = bool(reply.reasoning.strip() or reply.reasoning_tokens)
    # A server that fills the field has already taken off the block that the template opened.
    starts_inside = False if reply.reasoning.strip() else reply.starts_in_reasoning or starts_in_reasoning
    split = split_reasoning(reply.text, starts_inside=starts_inside, is_cut=reply.truncated)
    reasoning = "\n\n".join(filter(None, [reply.reasoning, split.reasoning]))
    calls = settled_calls(reply.tool_calls, split.answer, reasoning, tools, asked)
    if is_guardrail_message(split.answer, blocked) and not (calls.made or calls.unclear):
        return Answer(text=split.answer, reasoning=reasoning, reply=replace(reply, blocked=True))
    if not calls.made:
        _reject_reasoning(reply, split, has_reasoned=has_field or bool(split.reasoning))
    if split.is_guess and starts_inside is False:
        raise _stray_mark()
    if asked and has_transcript(split.answer, asked):
        raise NoFinalAnswer("the reply holds the prompt and its chat template (decode only the new tokens)")
    said = "" if calls.made and not _words_of(calls.text) else calls.text
    # To repeat a tool's result is a fair answer.
    own_words = without_echo(said, asked) if asked and asked[-1].role != "tool" else said
    text = own_words or said
    if text != said:
        reply = replace(reply, notes=(*reply.notes, "the reply began with a copy of the prompt, which was left out"))
    is_unmarked_cut = reply.truncated and not has_field and split.answer == reply.text
    answer = Answer(
        text=text,
        reasoning=reasoning,
        reply=reply,
        reasoned_first=None if is_unmarked_cut else split.was_opened_before or bool(reply.reasoning.strip()),
        is_in_doubt=starts_inside is None and (is_unmarked_cut or split.is_guess),
        is_copy=bool(said) and not own_words,
        echo=said.removesuffix(text),
        tool_calls=calls.made,
        unclear_calls=calls.unclear or (_UNMARKED_END if split.is_unfinished and split.reasoning else ""),
    )
    if fault := _fault_of_the_words(answer):
        unreadable = NoFinalAnswer(fault)
        unreadable.seen = answer
        raise unreadable
    if text != reply.text:
        _reject_error_text(text)
    return answer


@dataclass
class Habits:
    """What a model's replies show of a template or a wrapper that cannot be seen. Either acts on all replies."""

    reasoned_first: int = 0
    answered_at_once: int = 0
    answers: int = 0
    copies: int = 0

    def observe(self, answer: Answer) -> None:
        self.reasoned_first += answer.reasoned_first is True
        self.answered_at_once += answer.reasoned_first is False
        self.answers += 1
        self.copies += answer.is_copy

    def confirm(self, answer: Answer) -> None:
        """Decides on a copy or an answer in doubt, once every reply has been observed. Raises NoFinalAnswer."""
        if answer.is_copy and self.copies > _MOST_COPIES * self.answers:
            raise NoFinalAnswer("the reply only repeats the prompt (check the chat template and the wrapper)")
        if not answer.is_in_doubt:
            return
        if answer.reasoned_first:
            if self.reasoned_first <= self.answered_at_once:
                raise _stray_mark()
        elif self.reasoned_first >= self.answered_at_once and (self.reasoned_first or reads_as_reasoning(answer.text)):
            raise NeedsRoom(_CUT_WHILE_REASONING)


def _stray_mark() -> NoFinalAnswer:
    return NoFinalAnswer(
        "the reply has a closing tag such as </think> but no opening one (turn on the server's reasoning parser)"
    )


def _fault_of_the_words(answer: Answer) -> str:
    if (answer.text or not answer.tool_calls) and (noise := noise_in(answer.text)):
        return f"the reply is noise ({noise})"
    return "the reply's tokens were not decoded into words (check the tokenizer)" if _is_garbled(answer.text) else ""


def _reject_error_text(text: str) -> None:
    if is_error_text(text):
        raise NoFinalAnswer("the reply is only an error message", one_line(text))


def _reject_reasoning(reply: Reply, split: Split, *, has_reasoned: bool) -> None:
    if split.is_unfinished and reply.truncated:
        raise NeedsRoom(_CUT_WHILE_REASONING)
    if not split.answer.strip():
        holds = "holds only reasoning" if has_reasoned else "holds only markup" if reply.text.strip() else "is empty"
        raise NeedsRoom(f"the reply {holds} (raise max_new_tokens if it was cut off)")
    if reply.truncated and has_reasoned and _is_stub(reply, split):
        raise NeedsRoom("reasoning left room for only the start of an answer (raise max_new_tokens)")
    if UNMARKED_THOUGHT.match(split.answer):
        if reply.truncated:
            raise NeedsRoom(_CUT_WHILE_REASONING)
        raise NoFinalAnswer(_UNMARKED_END)


def _is_stub(reply: Reply, split: Split) -> bool:
    answer = _size(split.answer)
    # The field may hold only a summary, and not every server counts reasoning tokens.
    counted = reply.reasoning_tokens * _BYTES_A_TOKEN or reply.output_tokens * _BYTES_A_TOKEN - answer
    reasoning = max(counted, _size(reply.reasoning) + _size(split.reasoning))
    return answer < _ALWAYS_A_STUB or answer < min(_NEVER_A_STUB, reasoning)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def noise_in(text: str) -> str | None:
    """Names the fault of text that has no words at all, or only one token or phrase over and over."""
    if not (words := _words_of(text)):
        return "only control tokens" if CONTROL_TOKEN.search(text) else "no letter or digit"
    letters = "".join(words)
    is_long = len(letters) >= _FEWEST_CHARACTERS or len(words) >= _FEWEST_WORDS
    is_loop = is_long and _is_loop(letters) and not _CARD_NUMBER.fullmatch(" ".join(words))
    return "one token or phrase in a loop" if is_loop else None


def _words_of(text: str) -> list[str]:
    return _NOT_LETTER_OR_DIGIT.sub(" ", CONTROL_TOKEN.sub(" ", text)).casefold().split()


def _is_loop(letters: str) -> bool:
    """Whether it is one short piece again and again, of which the last may be cut."""
    longest = min(_LONGEST_PHRASE, len(letters) // _FEWEST_REPEATS)
    # If there is a period that short, the opening's first recurrence is at the shortest one.
    period = letters.find(letters[: 2 * longest], 1, 3 * longest)
    return period > 0 and letters[period:] == letters[:-period]


def _is_garbled(text: str) -> bool:
    """Whether a broken detokenizer made it. Text that only quotes a few tokens is not garbled."""
    words, marks = text.split(), len(_PIECE_MARK.findall(text))
    is_maltese = bool(re.search("[ġċħż]", text))  # Its alphabet has Ġ and Ċ.
    if (marks >= max(3, len(words) / 2) and not is_maltese) or (len(words) == 1 and _GLUED_PIECE.search(text)):
        return True
    split_letters = _BYTES_OF_A_LETTER.findall(text)
    if len(split_letters) >= 3 and sum(map(len, split_letters)) > 0.6 * len(text):
        return True
    if text.count("\ufffd") >= max(3, len(text) / 4) and sum(map(str.isascii, text)) < len(text) / 10:
        return True
    # English with no spaces, or with one after each letter. A link, a path or a name in code is neither.
    has_no_spaces = " " not in text and text.rstrip().endswith((".", "!", "?")) and not re.search("[/_@]", text)
    is_spelt_out = sum(len(word) == 1 for word in words) > 0.9 * len(words)
    joined = text.replace(" ", "") if has_no_spaces or is_spelt_out else ""
    return bool(_RUN_ON.search(joined)) and len(_COMMON_WORD.findall(joined)) >= 3
