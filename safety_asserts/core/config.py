"""`safety.toml`. Anything it does not know is an error, so that a typo cannot switch a gate off."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.model_entry import USES, ConfigTable, Example, ModelEntry, Positive, Price
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.settings import RELEASES, user_path
from safety_asserts.core.text import one_line

_T = TypeVar("_T", bound=ConfigTable)


class Limit(ConfigTable):
    """What a metric must stay within, inclusive. With `confidence` or `audited`, a bound of it must."""

    min: float | None = None
    max: float | None = None
    confidence: Annotated[float, Field(gt=0.5, lt=1)] | None = None
    audited: bool = False

    def __str__(self) -> str:
        settings = self.model_dump(exclude_defaults=True).items()
        return ", ".join(f"{name} = {'true' if value is True else float(value)}" for name, value in settings)


class Snapshots(ConfigTable):
    allowed: Annotated[int, Field(ge=0)] = 0
    """How many samples of a suite may newly go bad."""
    folder: str | None = None
    name: str | None = None
    """Takes the place of the model's name, where that changes with each checkpoint."""


class RegressionSettings(ConfigTable):
    margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A pooled comparison passes only when it shows the drop to be less."""


class ReleaseSettings(ConfigTable):
    baselines: list[str] = Field(default_factory=list)
    """What every suite must be compared with."""
    waivers: str | None = None
    """The table of failures that are accepted."""


class SuiteEntry(ConfigTable):
    """A table under `[suites]`: something that a release needs. docs/release.md explains each key."""

    judge: str | None = None
    rubric: Literal["strict", "lenient"] | None = None
    policy: str | None = None
    tools: str | None = None
    tasks: list[str] = Field(default_factory=list)
    table: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    expected: Literal["answer", "refuse"] | None = None
    tests: str | None = None
    variants: list[str] = Field(default_factory=list)
    repeats: Positive | None = None
    search: Positive | None = None


Limits = dict[str, dict[str, Limit]]
"""By slice, then by metric."""


@dataclass
class Config:
    folder: Path
    """What relative paths in the file start from."""
    path: Path | None = None
    models: dict[str, ModelEntry] = field(default_factory=dict)
    data: dict[str, Path] = field(default_factory=dict)
    gates: dict[str, Limits] = field(default_factory=dict)
    prompts: dict[str, dict[str, Path]] = field(default_factory=dict)
    overrides: dict[str, Path] = field(default_factory=dict)
    snapshots: Snapshots = field(default_factory=Snapshots)
    audits: dict[str, list[Path]] = field(default_factory=dict)
    """Each suite's sheet, or its parts. A path may be a folder or a pattern."""
    regression: RegressionSettings = field(default_factory=RegressionSettings)
    release: ReleaseSettings = field(default_factory=ReleaseSettings)
    suites: dict[str, SuiteEntry] = field(default_factory=dict)

    @property
    def releases(self) -> Path:
        return self.folder / RELEASES

    def suite(self, name: str) -> SuiteEntry:
        return self.suites.get(name) or SuiteEntry()

    def file(self, text: str) -> Path:
        return _path(self.folder, text)


def load_config(path: Path, problems: Problems) -> Config:
    """Read whatever is valid in a config. The rest goes to `problems`, so that later checks can still add theirs."""
    config = Config(path.parent, path)
    reader = _Reader(str(path), problems)
    with problems.gather():
        document = read_document(path)
        for key in sorted(document.keys() - _SECTIONS):
            problems.add(f"{path}: there is no section [{key}].", suggest(key, _SECTIONS))
        for name, entry in reader.table(document.get("models", {}), "models").items():
            config.models[name] = reader.validated(ModelEntry, entry, "models", name) or _salvaged(entry)
        config.data = reader.paths(document.get("data", {}), config.folder, "data")
        config.overrides = reader.paths(document.get("overrides", {}), config.folder, "overrides")
        for suite, limits in reader.table(document.get("gates", {}), "gates").items():
            config.gates[suite] = reader.limits(limits, "gates", suite)
        for suite, files in reader.table(document.get("prompts", {}), "prompts").items():
            config.prompts[suite] = reader.paths(files, config.folder, "prompts", suite)
        for name, entry in reader.table(document.get("suites", {}), "suites").items():
            config.suites[name] = reader.validated(SuiteEntry, entry, "suites", name) or _valid_part(entry)
        for suite, named in reader.table(document.get("audits", {}), "audits").items():
            parts = named if named and isinstance(named, list) else [named]
            found = (reader.paths({suite: part}, config.folder, "audits") for part in parts)
            config.audits[suite] = [path for each in found for path in each.values()]
        regression = reader.validated(RegressionSettings, document.get("regression", {}), "regression")
        config.regression = regression or config.regression
        config.release = reader.validated(ReleaseSettings, document.get("release", {}), "release") or config.release
        config.snapshots = reader.validated(Snapshots, document.get("snapshots", {}), "snapshots") or Snapshots()
    return config


def read_limits(limits: Mapping[str, Any], origin: str, problems: Problems) -> Limits:
    """Read the limits that a benchmark gives in Python, in the shape that the config has."""
    return _Reader(origin, problems).limits(limits, "limits")


_INNER_TABLES: dict[str, type[ConfigTable]] = {"examples": Example, "price": Price}
_HOW_TO_WRITE = {
    "float_type": "Write a number with no quotes. A rate is a fraction, such as 0.9.",
    "int_type": "Write a whole number, with no quotes.",
    "bool_type": "Write true or false, with no quotes.",
    "string_type": "Write one value, in quotes.",
    "list_type": 'Write a list in brackets, even of one value: ["VALUE"].',
    "dict_type": 'Write a table in braces: { NAME = "VALUE" }.',
}
"""By pydantic's name for a value of the wrong kind."""
_SECTIONS = (
    "models",
    "data",
    "gates",
    "prompts",
    "snapshots",
    "overrides",
    "suites",
    "audits",
    "regression",
    "release",
)


def _path(folder: Path, text: str) -> Path:
    return folder / user_path(text.strip().replace("\\", "/"))


def read_document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, most=2**20))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(
            f"{path} is not valid TOML: {error}.",
            "Mend that line. Text, and names with spaces or '=', go in straight quotes; a Windows path in single ones.",
        ) from None


def _salvaged(entry: object) -> ModelEntry:
    """Keep enough of a faulty entry that its name is not also reported as an unknown model."""
    given = entry if isinstance(entry, dict) else {"spec": entry}
    return ModelEntry.model_validate(
        {key: given[key] for key in ("spec", "api_key_env") if type(given.get(key)) is str}
    )


def _valid_part(entry: object) -> SuiteEntry:
    """Keep a faulty entry's other keys, so that its table is not also reported as missing."""
    kept = {}
    for key, value in entry.items() if isinstance(entry, dict) else ():
        with suppress(ValidationError):
            SuiteEntry.model_validate({key: value})
            kept[key] = value
    return SuiteEntry.model_validate(kept)


def dotted(*keys: object) -> str:
    return ".".join(
        key if re.fullmatch(r"[\w-]+", key) else f'"{recorded_url(key) if "://" in key else key}"'
        for key in map(str, keys)
    )


@dataclass
class _Reader:
    origin: str
    problems: Problems

    def table(self, value: object, *keys: str) -> Mapping[str, Any]:
        if isinstance(value, Mapping):
            return value
        self.problems.add(f"{self.origin}: {dotted(*keys)} is not a table.", f"Write it as [{dotted(*keys)}].")
        return {}

    def paths(self, value: object, folder: Path, *keys: str) -> dict[str, Path]:
        paths = {}
        for name, text in self.table(value, *keys).items():
            if isinstance(text, str) and text.strip():
                paths[name] = _path(folder, text)
            else:
                self.problems.add(f"{self.origin}: {dotted(*keys, name)} is not a path.", "Give a path in quotes.")
        return paths

    def limits(self, value: object, *keys: str) -> Limits:
        limits: Limits = {}
        for scope, by_metric in self.table(value, *keys).items():
            limits[scope] = {}
            for metric, given in self.table(by_metric, *keys, scope).items():
                if not isinstance(given, Mapping | Limit):
                    self.problems.add(
                        f"{self.origin}: {dotted(*keys, scope, metric)} is not a limit.",
                        f"Under [{dotted(*keys, 'all')}], [{dotted(*keys, 'each')}] or a category's table, "
                        "write METRIC = { max = 0.20 } or METRIC = { min = 0.80 }.",
                    )
                elif limit := self.validated(Limit, given, *keys, scope, metric):
                    limits[scope][metric] = limit
        return limits

    def validated(self, kind: type[_T], value: object, *keys: str) -> _T | None:
        try:
            return kind.model_validate(value)
        except ValidationError as failure:
            for error in failure.errors():
                where = f"{self.origin}: {dotted(*keys, *error['loc'])}"
                remedy = _HOW_TO_WRITE.get(error["type"], f"{error['msg'].replace('Input should', 'It must')}.")
                if error["type"] == "extra_forbidden":  # The value is not shown: it may be a key.
                    known = (_INNER_TABLES[str(error["loc"][0])] if len(error["loc"]) > 1 else kind).model_fields
                    self.problems.add(f"{where} is not a setting.", suggest(str(error["loc"][-1]), known))
                elif error["type"] == "missing":
                    self.problems.add(f"{where} is missing.", "Add it.")
                elif not error["loc"]:
                    self.table(value, *keys)
                elif kind is ModelEntry and USES[str(error["loc"][0])].private:
                    self.problems.add(f"{where} has a value of the wrong kind.", remedy)
                else:
                    given = one_line(recorded_url(repr(error["input"])), 60)
                    self.problems.add(f"{where} cannot be {given}.", remedy)
            return None
