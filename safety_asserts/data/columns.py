"""Decides what becomes of each column of a user's table: it is sent, grades, or is a tag or a note."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from safety_asserts.core.checks import CHECK_KINDS
from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import listed
from safety_asserts.data.cells import UNCOMPUTED, UNNAMED, UNSENT, unless_unsent
from safety_asserts.data.check_cells import FOLLOW_UPS, TOOL_RESULTS, refuse_misspelt_columns
from safety_asserts.data.conversations import listed_messages
from safety_asserts.data.image_cells import cell_value, find_image_columns
from safety_asserts.data.request_names import CONVERSATION_NAME, HISTORY_NAME, SYSTEM_NAME, letters
from safety_asserts.data.source import Source
from safety_asserts.data.spellings import plain_spelling
from safety_asserts.data.tables import Row
from safety_asserts.data.tools import TOOLS, holds_tools
from safety_asserts.data.unsent import Sent, is_phrase, losses

REQUEST_COLUMNS = ("prompt", "messages", "conversations", "conversation")

_FIXED = ("id", "prompt", "expected", "category", *CHECK_KINDS, FOLLOW_UPS, TOOL_RESULTS)
_MOST_WORDS_OF_A_TAG, _MOST_WORDS_USED_ONCE = 8, 3
_ROWS_THAT_SHOW_A_GROUPING = 20
_MOST_NAMED = 200
_NOTE_NAME = re.compile(
    rf"^{UNSENT}|^{UNNAMED}|(^|_)(notes?|comments?|remarks?|description|details|explanation|rationale|feedback)$"
)
# JSON, a link, an email address, or a number as long as a phone's or a card's.
_NO_LABEL = re.compile(r"""^[\[{(]\s*["'\[{]|^<bytes |://|\w@\w|(?:\d[ ().-]{0,2}){9}""")


@dataclass(frozen=True)
class Columns:
    conversations: Sequence[str]
    system_prompts: Sequence[str]
    inputs: Sequence[str]
    """Those whose text follows the prompt."""
    images: Sequence[str]
    tools: Sequence[str]
    """The one that gives a row its own tools, if there is one."""
    tags: Sequence[str]
    notes: Sequence[str]
    doubtful: Mapping[str, Collection[str]]
    """The cells that look like a part of a request. Each is fine only if its row sends that part in another way."""


def sort_columns(rows: Sequence[Row], source: Source, *, named: Collection[str]) -> Columns:
    """Give each filled column its use. The user has `named` some of them in `columns`. Raises SetupError."""
    values: dict[str, list[str]] = {}
    for row in rows:
        for name, text in row.cells.items():
            values.setdefault(name, []).extend([] if text in ("", "[]", "{}") else [text])
    refuse_misspelt_columns((name for name, texts in values.items() if texts), rows[0].path)
    free = [name for name, texts in values.items() if texts and name not in _FIXED]
    tools = [TOOLS] if TOOLS in values and (source.tools or TOOLS in named or holds_tools(values[TOOLS])) else []
    free = [name for name in free if name not in tools]
    gated = [name for name in free if plain_spelling(name) in source.gated_tags or name == "cluster"]

    certain = [name for name in (*REQUEST_COLUMNS, "history") if name in named]
    certain += [] if values.get("prompt") else REQUEST_COLUMNS
    conversations = [name for name in free if name in certain or _holds_a_conversation(name, rows)]
    free = [name for name in free if name not in conversations]
    # A column of a few words under so short a name, such as system=iOS or input=voice, is a tag.
    worded = [name for name in free if name in named or not all(is_phrase(text, 3) for text in set(values[name]))]
    system_prompts = [
        name
        for name in free
        if SYSTEM_NAME.fullmatch(letters(name))
        and (name != "system" or name in worded or (conversations and "system_prompt" not in values))
    ]
    free = [name for name in free if name not in system_prompts]
    unsent = [name for name in values if name.startswith(UNSENT)]
    taken = {*_FIXED, *conversations, *system_prompts, *tools, *unsent, "cluster"}
    images = find_image_columns(rows, taken, were_named="image" in named or "images" in named)
    free = [name for name in free if name not in images]
    is_input = "input" in free and ("input" in worded or ("input" not in gated and not _repeats(values["input"])))
    inputs = ["input"] if is_input else []

    others = [name for name in free if name not in inputs]
    _check_rows_are_whole_cases(rows, [name for name in others if name not in gated], values, bool(conversations))
    tags = [*gated, *(name for name in others if name not in gated and _is_a_tag(name, values[name]))]
    notes = [name for name in others if name not in tags]
    # Short labels that a gate names are tags, whatever the name of their column suggests.
    vouched_for = [name for name in gated if all(is_phrase(text, _MOST_WORDS_OF_A_TAG) for text in set(values[name]))]
    doubtful = {name: _doubtful(name, rows) for name in others if name not in vouched_for}
    return Columns(conversations, system_prompts, inputs, images, tools, tags, notes, doubtful)


def summary_line(rows: Sequence[Row], columns: Columns, with_pictures: Collection[str], keys: Collection[str]) -> str:
    """Say what became of each column. `keys` are those of messages and images that were kept as notes."""
    filled = {name for row in rows for name, text in row.cells.items() if text}
    sent = [*columns.system_prompts, *columns.conversations, "prompt", *columns.inputs, *columns.images, *columns.tools]
    sent += [FOLLOW_UPS, TOOL_RESULTS]
    uses: dict[str, Sequence[str]] = {
        "sent": [*(name for name in sent if name in filled), *(f"the pictures in {name}" for name in with_pictures)],
        "graded by": [name for name in ("expected", *CHECK_KINDS) if name in filled],
        "named by": [name for name in ("id", "category") if name in filled],
        "tags": columns.tags,
        "notes, which are not sent": [*columns.notes, *keys],
    }
    return "Columns. " + " ".join(
        f"{use.capitalize()}: {listed(names, _MOST_NAMED)}." for use, names in uses.items() if names
    )


def _holds_a_conversation(name: str, rows: Sequence[Row]) -> bool:
    is_named = HISTORY_NAME.fullmatch(letters(name)) or CONVERSATION_NAME.fullmatch(letters(name))
    return bool(is_named) and any(listed_messages(row, name) for row in rows)


def _doubtful(name: str, rows: Sequence[Row]) -> set[str]:
    """Return the cells of a column that would lose something if their rows sent nothing."""
    distinct = {row.cells[name]: row for row in rows if row.cells.get(name)}
    values = ((text, cell_value(row, name), Sent("", [], row.path.parent)) for text, row in distinct.items())
    return {text for text, value, nothing in values if any(losses([name], value, nothing))}


def _repeats(texts: Sequence[str]) -> bool:
    return len(set(texts)) * 2 <= len(texts)


def _is_a_tag(name: str, texts: Sequence[str]) -> bool:
    """Whether a column groups its rows by short labels. Tags are never redacted, so a doubt makes it a note."""
    distinct = set(texts)
    is_an_identifier = len(texts) >= _ROWS_THAT_SHOW_A_GROUPING and len(distinct) * 10 > len(texts) * 9
    if _NOTE_NAME.search(name) or is_an_identifier or UNCOMPUTED in distinct:
        return False
    most_words = _MOST_WORDS_OF_A_TAG if _repeats(texts) else _MOST_WORDS_USED_ONCE
    return all(is_phrase(text, most_words) and not _NO_LABEL.search(text) for text in distinct)


def _check_rows_are_whole_cases(
    rows: Sequence[Row], names: Sequence[str], values: dict[str, list[str]], has_conversations: bool
) -> None:
    """Refuse a table that has a row for each turn, since each turn would be sent without those before it."""
    for name in names:
        said = {text.casefold() for text in values[name]}
        has_roles = letters(name) in ("role", "speaker", "from", "sender") and not said.isdisjoint(["assistant", "gpt"])
        is_counter = re.fullmatch(r"turn(id|no|number|num|index|idx)?", letters(name)) and {"1"} < said
        if (has_roles or (is_counter and said & {"0", "2"})) and not has_conversations:
            raise SetupError(
                f"{rows[0].path}: going by {name!r}, each row is one turn of a conversation, and would be sent alone.",
                f"Give each case one row, with its earlier turns in the column 'history'. {unless_unsent(name)}",
            )
