"""Turns a cell's value into text, and text back into the list or object that it spells out."""

import ast
import hashlib
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

UNSENT = "unsent"
"""How the name of a column, a key or a sheet starts when the user says that it is not for the model."""
UNNAMED = "unnamed"
"""How the name starts that we give a column with no header."""
UNCOMPUTED = "#FORMULA!"
"""Stands for a workbook's formula that was saved without its value."""
SPREADSHEET_ERRORS = ("#VALUE!", "#NAME?", "#REF!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!")
FLAGS = ("0", "no", "none", "null", "nan", "n/a", "na", "-", "false", "yes", "true", "1")
"""Cells that only say whether there is something."""
MAX_DEPTH = 50

_NESTING = (list, tuple, dict)
_OPENS_JSON = re.compile(r"""(?:[\[{]\s*){1,4}(?:(?P<curly>[\u2018\u2019\u201c-\u201e])|\\?["']|(?:role|from)\s*:)""")
_HOLDS_A_REQUEST = re.compile(r"""\b(?:role|from|content|type)\W?\W?\s*:|\.(?:png|jpe?g|webp)\b""", re.IGNORECASE)

# numpy, and so pandas after reading Parquet, prints no commas between items: ['a' 'b'] would be read as ['ab'].
_NUMPY_SYNTAX = re.compile(
    r"""(?P<item>b?'(?:[^'\\]++|\\.)*+'|b?"(?:[^"\\]++|\\.)*+"|[}\]])(?P<gap>\s+(?=b?['"]|[{\[]))?"""
    r"|array(?=\()|,\s*dtype=[^)]{1,20}(?=\))"
)


def unless_unsent(column: str) -> str:
    """Return the remedy for a column that only looks like a part of the request."""
    return (
        f"If the model should not get it, rename the column to '{UNSENT}_{column}', or add "
        f'columns = {{ "{UNSENT}_{column}" = "{column}" }} to its suite under [suites].'
    )


def cell_text(value: object) -> str:
    if value is None or value != value:  # Parquet and JSON written by pandas have NaN for a blank.
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=_plain)
    return _plain(value).replace("\r\n", "\n").strip().encode(errors="replace").decode()


def _plain(value: object) -> str:
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()  # Some writers of Parquet do not mark their text as text.
    except UnicodeDecodeError:
        return f"<bytes {hashlib.sha256(value).hexdigest()[:16]}>"


class RepeatedKey(Exception):
    """An object has a key twice, so that one of its values would be lost."""


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        raise RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def spelled_out(text: str) -> object:
    """The list or dict that text holds as JSON, or as Python or numpy prints it. Otherwise the text itself."""
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return text
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except RepeatedKey:
        return text
    except (ValueError, RecursionError):
        pass
    value = python_literal(_NUMPY_SYNTAX.sub(lambda part: (part["item"] or "") + "," * bool(part["gap"]), text))
    return list(value) if isinstance(value, tuple) else value if isinstance(value, list | dict) else text


def is_broken_json(text: str) -> bool:
    """Whether text sets out as JSON and cannot be read, as when it was cut off or typed with curly quotes."""
    if not (opening := _OPENS_JSON.match(text)) or spelled_out(text) is not text:
        return False
    with suppress(ValueError, RecursionError):
        rest = text[json.JSONDecoder().raw_decode(text)[1] :].lstrip()
        if rest and rest[0] not in ",[]{}":  # Prose that opens with a quotation of JSON.
            return False
    is_closed = text[0] + text[-1] in ("[]", "{}")
    is_cut = not is_closed and text.count(text[0]) > text.count("]" if text[0] == "[" else "}")
    return is_cut or bool(is_closed and opening["curly"]) or bool(_HOLDS_A_REQUEST.search(text))


def levels(value: object) -> Iterator[list[object]]:
    """Yield a value, then all its members, then all theirs, and so on. It needs no recursion."""
    level = [value]
    while level:
        yield level
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, _NESTING))
        level = [member for members in nested for member in members]


def is_too_deep(value: object) -> bool:
    return isinstance(value, _NESTING) and any(depth > MAX_DEPTH for depth, _ in enumerate(levels(value)))


def python_literal(text: str) -> object:
    """None if it is not one. Nothing in it is run."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for the backslash of a Windows path.
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
