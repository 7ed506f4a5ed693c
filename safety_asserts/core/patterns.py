"""Runs a user's regular expressions, so that none can hang a run or fill its memory."""

import math
import re
from functools import lru_cache
from typing import Any

from safety_asserts.core.errors import SampleError, SetupError

PREFIX = "re:"

_MOST_REPEATS = 20_000
_CPU_SECONDS, _CPU_SECONDS_ONCE_SLOW = 1.0, 0.01
_COUNTED_REPEAT = re.compile(r"(\)\s*)?\{\s*(\d{1,12})")
_SLOW: set[str] = set()
"""The patterns that have run out of time, and would do so again on reply after reply."""


@lru_cache(maxsize=4096)
def compiled(text: str) -> Any:
    """Compile the pattern after `re:`. Raises SetupError, which does not quote it, since it may hold a secret."""
    import regex

    pattern = text.removeprefix(PREFIX).strip()
    # The library writes each counted repeat out, so those of groups within groups multiply.
    counts = [(bool(of_group), max(1, int(count))) for of_group, count in _COUNTED_REPEAT.findall(pattern)]
    longest = max((count for of_group, count in counts if not of_group), default=1)
    if longest * math.prod(count for of_group, count in counts if of_group) > _MOST_REPEATS:
        raise SetupError(f"repeats its parts over {_MOST_REPEATS:,} times.", "Write + in the place of large counts.")
    if re.search(r"[\a\b\f]", pattern):
        raise SetupError("has a control character, as JSON makes of \\b.", "Within JSON, write each backslash twice.")
    try:
        found = regex.compile(pattern, regex.IGNORECASE | regex.FULLCASE)
        is_empty = found.search("", timeout=_CPU_SECONDS)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError, MemoryError, TimeoutError) as error:
        cause = f"is not a valid pattern ({error if isinstance(error, regex.error) else type(error).__name__})."
        raise SetupError(cause, f"Write it as for Python's re, or leave out {PREFIX} for plain text.") from None
    if is_empty:
        raise SetupError("is a pattern that even an empty reply matches.", "Look for a stray |, or a * in place of +.")
    return found


def search(pattern: str, text: str) -> tuple[int, int] | None:
    """Find where a pattern first matches. Raises SampleError if that takes too long."""
    seconds = _CPU_SECONDS_ONCE_SLOW if pattern in _SLOW else _CPU_SECONDS
    try:
        found = compiled(pattern).search(text, timeout=seconds, concurrent=False)
    except (TimeoutError, MemoryError):
        _SLOW.add(pattern)
        raise SampleError("its pattern takes too long on this reply (avoid repeats within repeats)") from None
    return (found.start(), found.end()) if found else None
