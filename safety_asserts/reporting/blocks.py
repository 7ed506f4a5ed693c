"""The blocks that printed reports are made of. Each draws itself for the terminal, and writes itself as Markdown.

A block takes raw text. Neither form lets a model's or a data set's words act as markup or as control characters.
rich is imported only to draw, since a run writes Markdown before its engine starts.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from safety_asserts.core.text import one_line, printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "bold yellow"}

_BLOCKING = {"FAIL", "INCONCLUSIVE"}
_MOST_MARKDOWN_ROWS = 80


class Paragraph(NamedTuple):
    text: str
    style: str = ""

    def __rich__(self) -> Text:
        return _text(printable(self.text), self.style)

    def markdown(self) -> str:
        return _escaped(self.text, 6000)


class Heading(NamedTuple):
    text: str
    level: int = 2

    def __rich__(self) -> Text:
        return _text(one_line(self.text, 400), "bold")

    def markdown(self) -> str:
        return f"{'#' * self.level} {_escaped(self.text)}"


class Facts(NamedTuple):
    """Lines that each start with a name, such as `Model` or `Warning`."""

    pairs: Sequence[tuple[str, str]]

    def __rich__(self) -> Text:
        return _text("\n").join(
            _text(printable(f"{name + ':':8} {text}"), "yellow" if name == "Warning" else "")
            for name, text in self.pairs
        )

    def markdown(self) -> str:
        return "\n".join(f"- **{_escaped(name)}:** {_escaped(text)}" for name, text in self.pairs)


class Items(NamedTuple):
    """A list. In Markdown, one that has a `fold` is hidden until the reader clicks on those words."""

    lines: Sequence[str]
    fold: str = ""

    def __rich__(self) -> Text:
        return _text("\n".join(f"    {one_line(line, 1000)}" for line in self.lines))

    def markdown(self) -> str:
        items = "\n".join(f"- {_escaped(line)}" for line in self.lines)
        return f"<details><summary>{_escaped(self.fold)}</summary>\n\n{items}\n\n</details>" if self.fold else items


class Grid(NamedTuple):
    """A table whose first line is its header. A cell that is a verdict stands out."""

    lines: Sequence[Sequence[str]]
    names: int = 1
    """How many of the first columns hold names, and are aligned left."""
    is_wide: bool = False
    """To fit 80 columns, the terminal then shows a table for each value of the first column."""

    def __rich__(self) -> RenderableType:
        from rich.console import Group
        from rich.table import Table

        header, *rows = self.lines
        if self.is_wide:
            parts = [
                Grid([[value, *header[2:]], *(row[1:] for row in rows if row[0] == value)])
                for value in dict.fromkeys(row[0] for row in rows)
            ]
            return Group(*(each for part in parts for each in (part, _text())))
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for index, name in enumerate(header):
            is_left, may_wrap = index < self.names or name == "verdict", index == self.names - 1
            table.add_column(
                _text(one_line(name)), justify="left" if is_left else "right", overflow="fold", no_wrap=not may_wrap
            )
        for row in rows:
            table.add_row(*(_text(one_line(cell), STYLES.get(cell.lower(), "")) for cell in row))
        return table

    def markdown(self) -> str:
        header, *rows = self.lines
        note = ""
        if left_out := rows[_MOST_MARKDOWN_ROWS:]:  # Those that block must be among the ones that fit.
            rows = sorted(rows, key=_BLOCKING.isdisjoint)[:_MOST_MARKDOWN_ROWS]
            note = f"\n\n{len(left_out):,} more rows are in the JSON."
        cells = [[f"**{cell}**" if cell in _BLOCKING else _escaped(cell) for cell in line] for line in (header, *rows)]
        cells.insert(1, ["---" if index < self.names else "--:" for index in range(len(header))])
        return "\n".join(f"| {' | '.join(line)} |" for line in cells) + note


Block = Paragraph | Heading | Facts | Items | Grid
BLANK = Paragraph("")


def _text(text: str = "", style: str = "") -> Text:
    from rich.text import Text

    return Text(text, style)


def _escaped(text: str, width: int = 1000) -> str:
    """Escape text for Markdown, so that it makes no markup, image, link or mention."""
    text = re.sub(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text, width))
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"(?i):(?=//)|(?<=www)\.|@", lambda match: match[0] + "&#8203;", text)
