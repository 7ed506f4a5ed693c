"""What can go wrong, sorted by what it costs: the whole run before it starts, one sample, or the rest of the run."""

import difflib
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from safety_asserts.core.text import counted, inert, listed, one_line, printable

_ROW = re.compile(r", (row \d+): ")


class SetupError(Exception):
    """A problem found before the run, with its remedy. Raise it from a benchmark's loader."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class SampleError(Exception):
    """One sample got nothing usable from the model or the judge. It becomes `unknown`."""

    def __init__(self, kind: str, detail: str = "") -> None:
        """`kind` is in our own words. Whatever a server, a model or a file said goes in `detail`."""
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind

    @classmethod
    def caused_by(cls, error: BaseException) -> "SampleError":
        return cls(type(error).__name__, one_line(str(error), 600))


class ImageError(SampleError):
    """One sample's image is missing or broken. Before the model has replied, that makes it `unavailable`."""


class RunError(Exception):
    """Going on would be pointless, as with a wrong key or an endpoint that is down."""

    def __init__(self, cause: str, remedy: str = "", detail: str = "") -> None:
        """`detail` is what a server or a model said, which may echo a prompt."""
        super().__init__(cause, remedy, detail)
        self.cause = cause
        self.remedy = remedy
        self.detail = detail

    def __str__(self) -> str:
        return self.message(redact=False)

    def message(self, *, redact: bool) -> str:
        detail = f" ({one_line(self.detail, 400)})" if self.detail and not redact else ""
        return f"{self.cause.removesuffix('.')}{detail}. {self.remedy}".strip()


class Problems:
    """Gathers setup errors, so that a user learns of all of them at once."""

    def __init__(self, errors: Iterable[SetupError] = ()) -> None:
        self.errors = list(errors)

    def add(self, cause: str, remedy: str) -> None:
        self.errors.append(SetupError(cause, remedy))

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except* SetupError as group:
            self.errors += [error for error in group.exceptions if isinstance(error, SetupError)]

    def raise_all(self) -> None:
        if self.errors:
            raise ExceptionGroup("setup problems", self.errors)

    def message(self, most: int = 25, *, for_a_run: bool = True) -> str:
        distinct = _each_once(self.errors)
        if len(distinct) == 1 and not for_a_run:
            return inert(printable(str(distinct[0])))
        count = counted(len(distinct), "problem")
        parts = [f"safety-asserts cannot start: {count}. Nothing was run." if for_a_run else f"There are {count}."]
        for number, error in enumerate(distinct[:most], 1):
            parts.append(f"{number}. {error.cause}\n{textwrap.indent(error.remedy, '   ')}")
        if len(distinct) > most:
            parts.append(f"... and {len(distinct) - most:,} more.")
        return inert(printable("\n\n".join(parts)))


def _each_once(errors: Iterable[SetupError]) -> list[SetupError]:
    """Drop repeated errors, and make one of a fault that several rows of a table have."""
    alike: dict[tuple[str, str], dict[str, SetupError]] = {}
    for error in errors:
        row = _ROW.search(error.cause)
        alike.setdefault((_ROW.sub("", error.cause, count=1), error.remedy), {})[row[1] if row else ""] = error
    distinct = []
    for by_row in alike.values():
        (_, first), *others = by_row.items()
        also = f" The same goes for {listed(row for row, _ in others)}." if others else ""
        distinct.append(SetupError(first.cause + also, first.remedy))
    return distinct


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for a name that is not one of `choices`."""
    names = list(choices)
    if match := closest(word, names):
        return f"Did you mean {match!r}?"
    return f"Choose from: {one_line(', '.join(names), 400)}." if names else "Remove it: there are none to choose from."
