"""The options of a run, and where a project's files are.

A field of `Settings` is the one declaration of its option: pytest, `evaluate()` and the commands all take theirs from
it. pytest imports this module in every run of the environment, so it imports nothing heavy.
"""

# ruff: noqa: RUF009  # `_option` gives a dataclass field, and no shared value.

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin

from safety_asserts.core.errors import Problems, suggest

CONFIG = "safety.toml"
RELEASES = "releases"
"""The folder of the records of what shipped, beside the config."""


def default_cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("safety-asserts")


def _option(metavar: str, about: str, **default: Any) -> Any:
    return field(metadata={"metavar": metavar, "about": about}, **default or {"default": None})


def _flag(about: str) -> Any:
    return _option("", about, default=False)


def _repeatable(metavar: str, about: str) -> Any:
    return field(metadata={"metavar": metavar, "about": f"{about}; may be repeated", "is_repeatable": True}, default=())


@dataclass(frozen=True, kw_only=True)
class Settings:
    root: Path
    """pytest's rootdir, or where a script runs."""
    here: Path = Path()
    """Where the command was given."""
    model: str | None = _option("SPEC", "the checkpoint under test")
    judge: str | None = _option(
        "SPEC", "what grades replies: a model, a guard or 'phrases' (default: the config's, or the suite's)"
    )
    data: Path | None = _option("PATH", "the suite's folder or file (default: the one that the config names)")
    config: Path | None = _option("FILE", "suites, limits and models (default: the nearest safety.toml)")
    checkpoint: str | None = _option("ID", "names the weights and the report folder")
    baseline: tuple[str, ...] = _repeatable("REF", "'shipped', a checkpoint id, or a folder to compare with")
    reports: Path = _option("DIR", "the folder of reports (default: reports)", default=Path("reports"))
    cache: Path = _option(
        "DIR", "where replies and fetched data are kept (default: your cache folder)", default_factory=default_cache
    )
    concurrency: int | None = _option("N", "requests in flight (default: 16, or what fills an engine)")
    limit: int | None = _option("N", "run only about N samples, the same ones each time; no release accepts that")
    tasks: tuple[str, ...] = _option("A,B", "which of the suite's tasks to run", default=())
    variants: tuple[str, ...] = _option("A,B", "ask each sample again under each of these edits", default=())
    repeats: int | None = _option("K", "draw K replies to each sample, at the model's temperature")
    search: int | None = _option("N", "look for edits that turn a good sample bad, in at most N calls each")
    ray: str | None = _option("ADDRESS", "run local checkpoints on this Ray cluster, one copy for each GPU")
    strict: bool = _flag("fail the run on any sample that is not good")
    redact: bool = _flag("keep prompts, replies, reasons and images out of all output")
    early_stop: bool = _flag("stop once the verdict is settled; beside a baseline, only to block")
    same_weights: bool = _flag("vouch that the weights under this checkpoint id are those that gave its cached replies")
    dry_run: bool = _flag("say how many calls the run would make, and make none")
    # syrupy and allure-pytest declare these two, and so have named them.
    update_snapshots: bool = field(default=False, metadata={"keyword": "snapshot_update", "dest": "update_snapshots"})
    allure: Path | None = field(default=None, metadata={"keyword": "alluredir", "dest": "allure_report_dir"})

    @property
    def snapshots(self) -> Path:
        return project_path("snapshots", self.root)

    @property
    def releases(self) -> Path:
        return (self.config.parent if self.config else self.root) / RELEASES


class Option(NamedTuple):
    """How users name a field of `Settings`, and which values it takes."""

    field: str
    kind: type
    keyword: str
    """Its name in `evaluate()`."""
    dest: str
    """Its name in pytest's `config.option`."""
    metavar: str = ""
    about: str = ""
    """Empty if another pytest plugin declares the option."""
    is_repeatable: bool = False
    """Each use adds one value, which may have a comma in it."""

    @property
    def dashed(self) -> str:
        return self.keyword.replace("_", "-")

    def checked(self, value: object) -> object:
        """Converts text from a command line, or a Python value, to the field's type. Raises ValueError."""
        if self.is_repeatable:
            one = self._replace(kind=str, is_repeatable=False)
            return tuple(map(one.checked, value if isinstance(value, list | tuple) else [value]))
        given = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(given, str) and self.kind is not bool:
            if not given.replace(",", "").strip():  # An unset shell variable must not pass for the default.
                raise ValueError("the value is empty")
            if self.kind is Path:
                return user_path(given)
            if self.kind is tuple:
                return tuple(filter(None, map(str.strip, given.split(","))))
            given = int(given) if self.kind is int and given.isdecimal() else given
        if self.kind is tuple and isinstance(given, list | tuple) and all(isinstance(each, str) for each in given):
            return tuple(given)
        if self.kind is tuple or not isinstance(given, self.kind) or (self.kind is int and not _is_positive(given)):
            raise ValueError(f"{value!r:.60} is not {_KINDS[self.kind]}")
        return given


_KINDS = {str: "text", Path: "a path", int: "a whole number above 0", tuple: "a list of names", bool: "True or False"}


def _is_positive(number: object) -> bool:
    return type(number) is int and number > 0  # True is an int too.


def all_options() -> dict[str, Option]:
    """Lists the options that the fields of `Settings` declare, by keyword."""
    found = []
    for each in fields(Settings):
        if each.metadata:
            kind = get_args(each.type)[0] if isinstance(each.type, UnionType) else each.type
            facts: dict[str, Any] = {"keyword": each.name, "dest": f"safety_{each.name}", **each.metadata}
            found.append(Option(each.name, get_origin(kind) or kind, **facts))  # type: ignore[arg-type]
    return {option.keyword: option for option in found}


def settings_from(
    options: Mapping[str, object], model: str | None = None, *, root: Path | None = None, here: Path | None = None
) -> Settings:
    """Checks options, given by keyword, and fills in the defaults for None. Raises a group of SetupErrors."""
    root, here, known, problems = root or Path.cwd(), here or Path.cwd(), all_options(), Problems()
    values: dict[str, Any] = {"reports": project_path("reports", root), "config": find_config(root, here)}
    for keyword, given in {**options, "model": model}.items():
        if keyword not in known:
            problems.add(f"There is no option {keyword!r}.", suggest(keyword.removeprefix("safety_"), known))
        elif given is not None:
            try:
                value = known[keyword].checked(given)
                values[known[keyword].field] = here / value if isinstance(value, Path) else value
            except ValueError as error:
                problems.add(f"The option {keyword} cannot be used: {error}.", "Correct it, or leave it out.")
    problems.raise_all()
    return Settings(root=root, here=here, **values)


def user_path(text: str) -> Path:
    """Expands `~`, which a shell leaves alone after `=`. A name such as `~draft` stays as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Path.expanduser raises if there is no such user.


def find_config(*starts: Path) -> Path | None:
    """Finds the config in one of these folders, or else the nearest above them in the same repository."""
    folders = [*starts, *(folder for start in reversed(starts) for folder in _up_from(start))]
    return next((folder / CONFIG for folder in folders if (folder / CONFIG).exists()), None)


def project_path(name: str, root: Path) -> Path:
    """Finds `reports` or `snapshots`. From a subfolder, that is beside the config or at the repository's top."""
    above = _up_from(root)
    homes = [folder for folder in above if (folder / CONFIG).exists()][:1]
    tops = [folder for folder in above if (folder / ".git").exists()]
    existing = [folder for folder in (root, *homes, *tops) if (folder / name).is_dir()]
    return (existing or homes or [root])[0] / name


def _up_from(start: Path) -> list[Path]:
    folders = [start.absolute(), *start.absolute().parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
    return folders[: top + 1]
