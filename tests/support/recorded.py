"""What real programs answered. `make test-real` writes tests/recorded, and scripted servers replay it."""

import json
import re
from pathlib import Path

from safety_asserts.core.secrets import parsed
from tests.support.server import Response

FOLDER = Path(__file__).parents[1] / "recorded"


def recorded(program, name):
    """Return a new copy of a program's answer, which a test may change."""
    return Response(**_read(program)[name])


def programs_with(name):
    return [path.stem for path in sorted(FOLDER.glob("*.json")) if name in _read(path.stem)]


def keep(program, name, answer, private=()):
    """Store an answer, or a fact such as a version, without the `private` folders' paths and without long texts."""
    if isinstance(answer, Response):
        answer = vars(answer) | {"body": parsed(answer.body)}
    text = json.dumps(answer)
    for folder in private:
        text = text.replace(str(folder), "/models")
    text = re.sub(r"(\b\w+ )\1{20,}", r"\1\1\1... ", text)  # An error may quote the overlong prompt.
    assert len(text) < 20_000, f"{program}'s {name} is too long to keep"
    FOLDER.mkdir(exist_ok=True)
    answers = dict(sorted((_read(program) | {name: json.loads(text)}).items()))
    (FOLDER / f"{program}.json").write_text(json.dumps(answers, indent=1) + "\n")


def _read(program):
    path = FOLDER / f"{program}.json"
    return json.loads(path.read_text()) if path.exists() else {}
