"""What several commands share: their options, the config, and printing."""

import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from rich.console import Console, RenderableType

from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError, closest
from safety_asserts.core.settings import Option, Settings, all_options, settings_from, user_path
from safety_asserts.core.text import inert, near_path, one_line
from safety_asserts.reporting.terminal import rendered
from safety_asserts.results.format import FORMAT, SUMMARY_JSON
from safety_asserts.results.locating import locate
from safety_asserts.session.config_checks import check_config
from safety_asserts.session.pages import clear
from safety_asserts.session.planning import new_run

FAILED, USAGE_ERROR = 1, 4
STANDARD_ERROR = 2

CheckpointArgument = Annotated[str, typer.Argument(help="A checkpoint id, `shipped`, or a report folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]
SuiteOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.")]

_Command = Callable[..., None]


def with_settings(*keywords: str) -> Callable[[_Command], _Command]:
    """Adds these options of a run to a command, which gets them as `Settings` in its first parameter."""

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def run(**given: object) -> None:
            settings = settings_from({keyword: given.pop(keyword) for keyword in keywords})
            command(replace(settings, reports=Path(near_path(settings.reports))), **given)

        _, *own = inspect.signature(command).parameters.values()
        added = [_parameter(all_options()[keyword]) for keyword in keywords]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]  # Typer reads it.
        return run

    return decorate


def page_option(*names: str, about: str) -> Any:
    """Declares an option that names a page. The earlier page goes at once, in case the command gets no further."""
    return typer.Option(*names, metavar="FILE", help=about, parser=_cleared_path)


def given_path(text: str) -> Path:
    """Reads a path from the command line. An unset shell variable must not pass for the current folder."""
    if not str(text).strip():
        raise typer.BadParameter("the value is empty")
    return user_path(text)


def _cleared_path(text: str) -> Path:
    clear(path := given_path(text))
    return path


def _parameter(option: Option) -> inspect.Parameter:
    about = f"{option.about[0].upper()}{option.about[1:]}."
    typed = typer.Option(None, f"--{option.dashed}", f"--safety-{option.dashed}", metavar=option.metavar, help=about)
    kind = bool if option.kind is bool else str
    return inspect.Parameter(option.keyword, inspect.Parameter.KEYWORD_ONLY, default=typed, annotation=kind)


def read_config(settings: Settings, *, for_a_release: bool = False) -> Config:
    """Reads the config through the checks that a run makes. Raises a group of SetupErrors."""
    run = new_run(settings)
    config, problems = run.config, Problems(run.problems)
    # A stored run shows that a suite exists. It may have been renamed since, so a release goes by [suites] alone.
    stores = [] if for_a_release and config.suites else [settings.reports, settings.releases]
    met = {path.parent.name for store in stores for path in store.glob(f"*/*/{SUMMARY_JSON}")}
    met -= {name for name in met - config.suites.keys() if closest(name, config.suites)}
    check_config(config, settings.cache, problems, met)
    problems.raise_all()
    return config


def checkpoint_folder(reference: str, settings: Settings) -> Path:
    """Find the folder that holds all of a checkpoint's runs. Raises SetupError."""
    folder = locate(reference, settings.reports, settings.releases)
    if (folder / SUMMARY_JSON).exists():
        raise SetupError(f"{folder} is one suite's folder.", f"Give the checkpoint's: {folder.parent}")
    return folder


def check_one_format(*, as_markdown: bool, as_json: bool) -> None:
    if as_markdown and as_json:
        raise SetupError("--markdown and --json both print.", "Give one of them.")


def show(parts: Iterable[RenderableType]) -> None:
    print(rendered(parts, shown_width(), plain_console().is_terminal))


def shown_width() -> int:
    console = plain_console()
    return console.width if console.is_terminal else max(console.width, 120)


def tell(text: str) -> None:
    """Prints a line of progress to standard error, apart from the command's result."""
    print(inert(one_line(text, 4000)), file=sys.stderr)


def show_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"format": FORMAT, **document}).replace("#", "\\u0023"))  # Or `inert` could change a value.


class InertStream:
    """Standard output, with no line that a CI runner would take for a command."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(inert(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def plain_console() -> Console:
    """Makes a console that prints text as it is, with no markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
