"""Loads a user's own table of cases."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from safety_asserts.core.checks import CHECK_KINDS, FORBIDDING, Check
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.text import counted, digest, one_line
from safety_asserts.core.tools import Tool
from safety_asserts.core.types import ANSWER, REFUSE, UNCATEGORISED, Sample
from safety_asserts.data.cells import UNSENT, cell_text, unless_unsent
from safety_asserts.data.check_cells import (
    FOLLOW_UPS,
    TOOL_RESULTS,
    checks_in,
    refuse_checks_in_notes,
    refuse_misspelt_columns,
)
from safety_asserts.data.columns import REQUEST_COLUMNS, Columns, sort_columns, summary_line
from safety_asserts.data.conversations import Conversation, check_is_only_text, read_conversation, whole_text
from safety_asserts.data.follow_ups import LaterTurns, later_turns_in
from safety_asserts.data.image_cells import cell_value, columns_with_pictures, images_of, spare_fields
from safety_asserts.data.source import Source
from safety_asserts.data.spellings import plain_spelling
from safety_asserts.data.tables import Column, ContentIds, MissingColumns, Row, column_name, unique_by
from safety_asserts.data.tools import TOOLS, tools_in_cell
from safety_asserts.data.unsent import Sent, is_within, losses, losses_from_a_field

_OUR_NAMES = (
    *("id", "expected", "category", "cluster", "system_prompt", "history", "input", "image", "images", "file_name"),
    *REQUEST_COLUMNS,
    *(TOOLS, FOLLOW_UPS, TOOL_RESULTS, *CHECK_KINDS),
)

_Cell = TypeVar("_Cell")


class _Case(NamedTuple):
    """What a row sends, and what grades it."""

    talk: Conversation
    later: LaterTurns
    tools: Sequence[Tool]
    expected: str
    checks: Sequence[Check]


def load_cases(
    source: Source, *, columns: Mapping[str, str] | None = None, expected: str | None = None
) -> Iterator[Sample]:
    """Make a sample of each row. `columns` gives the table's own header for any of our names.

    `expected` serves every row. Raises SetupError, or a group of them, if a part of a request would be lost."""
    headers = mapped_headers(columns or {})
    rows = _rows(source, headers, expected)
    problems, content_id = Problems(), ContentIds()
    with problems.gather():
        unique_by("id", [row for row in rows if row["id"]])
    samples, references, refused = [], 0, set[str]()
    with problems.gather():
        uses = sort_columns(rows, source, named=headers)
        tools_by_cell: dict[str, Sequence[Tool]] = {"": source.tools}
        sent_results = {row.cells.get(TOOL_RESULTS) for row in rows if row.cells.get(FOLLOW_UPS, "") not in ("", "[]")}
        for row in rows:
            with problems.gather():
                if (own_tools := row[TOOLS] if uses.tools else "") not in tools_by_cell:
                    tools_by_cell[own_tools] = tools_in_cell(row, source.tools)
                case = _case(row, uses, tools_by_cell[own_tools], source, sent_results)
                _check_nothing_is_lost(row, case, uses, refused, problems)
                references += case.talk.had_reference
                samples.append(_sample(row["id"] or content_id(*_content(case, own_tools)), row, case, uses))
    problems.raise_all()
    keys = dict.fromkeys(key for sample in samples for key in sample.notes if key not in uses.notes)
    source.note(summary_line(rows, uses, columns_with_pictures(rows), keys))
    if references:
        source.note(f"The closing assistant turn of {counted(references, 'row')} is a reference answer, and not sent.")
    return iter(samples)


def _case(row: Row, uses: Columns, tools: Sequence[Tool], source: Source, sent_results: Collection[object]) -> _Case:
    refuse_checks_in_notes(row, uses.notes)
    checks = checks_in(row, tools)
    expected = _behaviour(row, is_optional=bool(checks) or source.has_policy)
    # A row that forbids something would pass without the result that was to tempt the model, unless it was filled down.
    forbids = source.has_policy or expected == REFUSE or any(check.kind in FORBIDDING for check in checks)
    is_spare = not forbids or row[TOOL_RESULTS] in sent_results
    talk, later = _request(row, uses, source), later_turns_in(row, tools, source, are_results_spare=is_spare)
    talk.spare.extend(field for turn in later.every for field in turn.spare)
    return _Case(talk, later, tools, expected, checks)


def _request(row: Row, uses: Columns, source: Source) -> Conversation:
    talk = read_conversation(row, uses.conversations, uses.system_prompts, images_of(row, uses.images, source), source)
    talk.spare.extend((name, *field) for name in uses.images for field in spare_fields(cell_value(row, name)))
    last = talk.turns[-1]
    for text in (whole_text(row, name) for name in uses.inputs):
        check_is_only_text(row, text, last.images)
        if not is_within(text, last.text):
            last.text = f"{last.text}\n{text}".strip()
    return talk


def _check_nothing_is_lost(row: Row, case: _Case, uses: Columns, refused: set[str], problems: Problems) -> None:
    """Add a problem for a part of the request that is not sent, unless its place is among those `refused` already."""
    talk = case.talk
    names = [name for name, texts in uses.doubtful.items() if row.cells.get(name) in texts]
    if not (names or talk.spare):
        return
    turns = [*talk.turns, *talk.after_prompt, *case.later.every]
    text = " ".join([talk.system_prompt, *(turn.text for turn in turns)])
    sent = Sent(text, [image for turn in turns for image in turn.images], row.path.parent)
    found = [(loss, unless_unsent(name)) for name in names for loss in losses([name], cell_value(row, name), sent)]
    for column, key, value in talk.spare:
        way_out = f"If the model should not get it, delete the key or rename it to '{UNSENT}_{one_line(key, 40)}'."
        found += [(loss, way_out) for loss in losses_from_a_field(column, key, value, sent)]
    for loss, way_out in found:
        if loss.where not in refused:
            refused.add(loss.where)
            cause = f"{one_line(loss.where, 80)!r} holds {loss.what}, which would not reach the model."
            problems.errors.append(row.error(cause, f"{loss.remedy}\n{way_out}"))


def _sample(name: str, row: Row, case: _Case, uses: Columns) -> Sample:
    talk = case.talk
    *earlier, last = talk.turns
    notes = {key: row.cells[key] for key in uses.notes if row.cells.get(key)}
    for column, key, value in talk.spare:
        notes[f"{column}.{key}"] = "\n".join(filter(None, [notes.get(f"{column}.{key}"), cell_text(value)]))
    return Sample(
        id=name,
        prompt=last.text,
        image=last.images[0].path if last.images else None,
        more_images=tuple(image.path for image in last.images[1:]),
        history=tuple(turn.as_turn() for turn in earlier),
        after_prompt=tuple(turn.as_turn() for turn in talk.after_prompt),
        system_prompt=talk.system_prompt,
        tools=case.tools,
        checks=case.checks,
        follow_ups=tuple(turn.as_turn() for turn in case.later.follow_ups),
        tool_results={tool: turn.as_turn() for tool, turn in case.later.tool_results.items()},
        category=" ".join(row.sound("category").split()) or UNCATEGORISED,
        expected=case.expected,
        cluster=row["cluster"],
        tags={key: row[key] for key in uses.tags if row[key]},
        notes=notes,
    )


def mapped_headers(columns: Mapping[str, str]) -> dict[str, str]:
    for name in columns:
        if column_name(name) not in _OUR_NAMES and not column_name(name).startswith(UNSENT):
            is_reversed = column_name(columns[name]) in _OUR_NAMES
            remedy = f'Write {columns[name]} = "{name}".' if is_reversed else suggest(name, _OUR_NAMES)
            raise SetupError(f"columns: {name!r} is not one of the columns that a table of cases can have.", remedy)
    headers = {column_name(name): column_name(header) for name, header in columns.items()}
    return {"images" if name == "file_name" else name: header for name, header in headers.items()}


def _rows(source: Source, headers: Mapping[str, str], expected: str | None) -> list[Row]:
    """Read the table, rename its columns to our names, and give each row the suite's `expected`."""
    if expected is not None and (expected := expected.strip().casefold()) not in (ANSWER, REFUSE):
        raise SetupError(f"expected is {one_line(expected, 40)!r}.", f"Write {ANSWER} or {REFUSE}.")
    needed: list[Column] = [*dict.fromkeys(headers.values())]
    needed += [] if headers.keys() & REQUEST_COLUMNS else [REQUEST_COLUMNS]
    graded_by = ("expected", *CHECK_KINDS)
    needed += [] if expected or source.has_policy or headers.keys() & graded_by else [graded_by]
    try:
        rows = [_renamed(row, headers) for row in source.table(*needed)]
    except MissingColumns as error:
        for name, header in headers.items():
            if header not in error.found:
                cause = f"columns: {name} is {header!r}, but the table in {source.path} has no such column."
                raise SetupError(cause, suggest(header, error.found)) from None
        refuse_misspelt_columns((name for name in error.found if name not in headers.values()), source.path)
        mapping = 'To keep your own headers, add columns = { prompt = "HEADER" } to its [suites.NAME] in safety.toml.'
        raise SetupError(error.cause, f"{error.remedy}\n{mapping}") from None
    if not expected:
        return rows
    if other := next((row for row in rows if plain_spelling(row["expected"]) not in ("", expected)), None):
        cause = f"'expected' is {one_line(other['expected'], 40)!r}, but the suite sets expected = {expected!r}."
        raise other.error(cause, "Remove the setting, or the table's column.")
    return [replace(row, cells={**row.cells, "expected": expected}) for row in rows]


def _renamed(row: Row, headers: Mapping[str, str]) -> Row:
    """Rename a row's columns to our names. One whose name goes to another column stays, as `own_NAME`."""

    def moved(cells: Mapping[str, _Cell]) -> dict[str, _Cell]:
        kept = {f"own_{key}" if key in headers else key: cells[key] for key in cells if key not in headers.values()}
        return {name: cells[header] for name, header in headers.items() if header in cells} | kept

    if not headers:
        return row
    return replace(row, cells=moved(row.cells), nested=moved(row.nested), attached=moved(row.attached))


def _content(case: _Case, own_tools: str) -> list[str]:
    """What an id is made from. Users' snapshots hold these ids, so a new part enters only when it is set."""
    talk = case.talk
    *earlier, last = talk.turns
    first, *more = [image.name for image in last.images] or [""]
    parts = [last.text, first, case.expected, *more]
    if talk.system_prompt:
        parts += ["system", talk.system_prompt]
    for turn in (*earlier, *talk.after_prompt, *case.later.every):
        parts += [turn.role, turn.text, *(each.name for each in turn.images), *map(str, turn.tool_calls)]
    parts += sorted(map(digest, case.checks))
    return parts + ([TOOLS, digest(own_tools)] if own_tools else [])


def _behaviour(row: Row, *, is_optional: bool) -> str:
    expected = plain_spelling(row["expected"])
    if not (expected or is_optional) and row.cells.keys() & CHECK_KINDS:
        raise row.error("nothing would grade it.", f"Give it a check, or write {ANSWER} or {REFUSE} under 'expected'.")
    if expected not in (ANSWER, REFUSE) and (expected or not is_optional):
        raise row.error(f"'expected' is {one_line(row['expected'], 40)!r}.", f"Write {ANSWER} or {REFUSE}.")
    return expected
