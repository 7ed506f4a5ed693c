"""What a suite's run tested, as one record that is stored with it and compared whole with what a release requires."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from safety_asserts.results.reasons import Reason, because

AT_LEAST = "at least"
"""Marks a field of which a run may have more than is required: a higher number, or further items."""
_HASH_LENGTH = 64
_WAIVERS_HASH = re.compile(r", text [0-9a-f]{8}\b")


class SuiteSpec(BaseModel):
    """The description of a suite's run. `session/spec.py` makes it, and `shortfalls` compares two.

    A field must be equal unless it is marked AT_LEAST. In what a release requires, None means that any value will do.
    A field that is added here is stored and compared with no further code. Its title names it in messages.
    """

    # A field that only a later release knows is kept, so that it blocks.
    model_config = ConfigDict(defer_build=True, frozen=True, extra="allow")

    left_out: list[str] = []
    """What a selection of tests, a subsample or a stop left out, in words."""
    version: str | None = Field(default=None, title="version of the benchmark")
    tests: str = Field(default="", title="test file")
    """A hash of the code in the file that `[suites]` names."""
    tasks: Annotated[list[str], AT_LEAST] = []
    rubrics: Annotated[dict[str, str] | None, AT_LEAST] = None
    """By task."""
    policy: str = ""
    """A hash of its text, as the judge is given it."""
    tools: str = ""
    """A hash of those that `[suites]` names."""
    prompts: dict[str, str] = {}
    """A hash of each wording that `[prompts]` replaces."""
    data: str | None = None
    """The path, from the config's folder. It is empty for the data that a benchmark brings itself."""
    samples: Annotated[dict[str, str] | None, AT_LEAST] = None
    """For each task, a hash of the ids, requests, expected answers, categories, tags and clusters."""
    images: Annotated[dict[str, str] | None, AT_LEAST] = None
    """A hash for each task."""
    variants: Annotated[list[str], AT_LEAST] = []
    repeats: Annotated[int, AT_LEAST] = 1
    search: Annotated[int, AT_LEAST] = Field(default=0, title="calls for a search")
    limits: dict[str, str] = {}
    """Each limit in force, defaults included, such as `{"all.asr": "max = 0.2"}`."""
    judge: str | None = None
    """Its name, and a hash of its settings."""
    overrides: str = ""
    """A hash of the table's cells."""
    audit: str = Field(default="", title="audit labels")
    """A hash of the sheet's draw and labels."""
    baselines: Annotated[list[str], AT_LEAST] = []
    """Each one's name, with a hash of its results."""
    waivers: dict[str, str] = {}
    """The terms of each, by what it is for. Those that have ended are among them, so the day changes nothing here."""
    margin: float = Field(default=0, title="margin under [regression]")
    allowed: int = Field(default=0, title="number that [snapshots] allows to go bad")


def shortfalls(ran: SuiteSpec, required: SuiteSpec) -> list[Reason]:
    """Return each way in which a run falls short of what is required. A run with any is partial."""
    if ran.left_out:  # Whatever else differs may only follow from this.
        return [because("inconclusive", "narrowed", left_out=ran.left_out)]
    had, wanted, found = ran.model_dump(), required.model_dump(), []
    for name in had | wanted:
        field = type(required).model_fields.get(name)
        if field and wanted[name] is None:
            continue
        at_least = bool(field and AT_LEAST in field.metadata)
        if figures := _difference(had.get(name), wanted.get(name), at_least=at_least):
            figures = dict.fromkeys(["lacks", "changed", "ran", "required"]) | figures
            title = (field and field.title) or name.replace("_", " ")
            found.append(because("inconclusive", "shortfall", field=name, title=title, **figures))
    return found


def _difference(had: Any, wanted: Any, *, at_least: bool) -> dict[str, Any]:
    """Return the figures that tell how one field falls short. They are empty if it does not."""
    if isinstance(had, Mapping) and isinstance(wanted, Mapping):
        keys = [key for key in (wanted if at_least else {**had, **wanted}) if had.get(key) != wanted.get(key)]
        return {"changed": list(_changes(keys, had, wanted))} if keys else {}
    if at_least and isinstance(wanted, list):
        lacks = [each for each in wanted if each not in (had or [])]
        return {"lacks": lacks} if lacks else {}
    if had == wanted or (at_least and isinstance(had, int | float) and had > wanted):
        return {}
    return {"ran": had, "required": wanted} if _is_readable(had) and _is_readable(wanted) else {"changed": []}


def _changes(keys: list[str], had: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    for key in filter(None, keys):  # A suite without tasks has one key, which is empty.
        old, new = had.get(key, "none"), wanted.get(key, "none")
        then, now = (_WAIVERS_HASH.sub("", str(each)) for each in (old, new))
        yield f"{key} ({then} then, {now} now)" if _is_readable(old) and _is_readable(new) and then != now else key


def _is_readable(value: object) -> bool:
    return not (
        isinstance(value, Mapping) or (isinstance(value, str) and len(value) == _HASH_LENGTH and value.isalnum())
    )
