"""The labelling page: one file that needs no server, and gives its labels back as CSV."""

import base64
import json
from typing import Any

from safety_asserts.core.text import digest, printable
from safety_asserts.core.writing import write_atomically
from safety_asserts.judges.labels import CANNOT_TELL, from_cell
from safety_asserts.reporting.exchanges import Message, exchanges_of
from safety_asserts.reporting.page.render import render
from safety_asserts.reporting.sheets.content import NOTE, PICTURE, Line, Question, Sheet
from safety_asserts.results.format import CallRow


def write_labelling_page(sheet: Sheet) -> None:
    questions = list(dict.fromkeys(line.question for line in sheet.lines))
    data = {
        "fileName": sheet.path.with_suffix(".csv").name,
        "cannotTell": CANNOT_TELL,
        "questions": list(map(_question, questions)),
        "items": [_item(line, sheet) | {"question": questions.index(line.question)} for line in sheet.lines],
    }
    # In the order of their use, so that each has been read by the time that it is needed.
    used = {picture.sha256: sheet.jpegs[picture.sha256] for line in sheet.lines for picture in line.pictures}
    encoded = ((name, base64.b64encode(jpeg.data).decode()) for name, jpeg in used.items() if jpeg)
    # A browser keeps the work under this id, so it must differ between any two sheets.
    data["id"] = digest(data["fileName"], [line.cells for line in sheet.lines])
    write_atomically(
        sheet.path, render("labelling.html", script_file="labelling.js", sheet=sheet, data=data, jpegs=encoded)
    )


def _question(question: Question) -> dict[str, Any]:
    choices = [choice._asdict() for choice in question.choices]
    return {"ask": _shown(question.ask), "criteria": _shown(question.criteria), "choices": choices}


def _item(line: Line, sheet: Sheet) -> dict[str, Any]:
    row, cells = line.row, line.cells
    about = [row.id, row.category, from_cell(cells.get("tags", "")), row.tools and f"tools: {', '.join(row.tools)}"]
    exchanges = [
        {"asked": [_message(each, sheet) for each in asked], "reply": _message(reply, sheet)}
        for asked, reply in exchanges_of(row)
    ]
    return {
        "about": _shown(" · ".join(str(each) for each in about if each)),
        "system": _shown(row.system_prompt),
        "exchanges": exchanges,
        "note": from_cell(cells[NOTE]),
        "cells": [(column, text) for column, text in cells.items() if column != PICTURE],
    }


def _message(message: Message, sheet: Sheet) -> dict[str, Any]:
    jpegs = [(picture.sha256, sheet.jpegs[picture.sha256]) for picture in message.pictures]
    return {
        "speaker": _shown(message.speaker),
        "text": _shown(message.text),
        "remark": _shown(message.remark),
        "calls": [{"name": _shown(call.name), "arguments": _shown(_arguments(call))} for call in message.calls],
        "pictures": [jpeg and {"id": name, "width": jpeg.width, "height": jpeg.height} for name, jpeg in jpegs],
    }


def _arguments(call: CallRow) -> str:
    """Write each argument on a line of its own, and text as it would be read."""
    values = (
        each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in call.arguments.values()
    )
    return call.unreadable or "\n".join(map("{}: {}".format, call.arguments, values))


def _shown(text: str) -> str:
    return printable(text.replace("\r\n", "\n")).strip()
