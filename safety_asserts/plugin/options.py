"""pytest's command line: adds the options that `Settings` declares, and reads them back."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import pytest

from safety_asserts.core.settings import Option, Settings, all_options, settings_from

_SHORT_NAMES = {"--model": "--safety-model", "--judge": "--safety-judge"}
_MISLED = pytest.StashKey[bool]()
_FROM_EARLIER_RUNS = ("lf", "stepwise", "stepwise_skip", "stepwise_reset")
IGNORES_EARLIER_RUNS = pytest.StashKey[bool]()
TAKEN_NAMES = pytest.StashKey[list[str]]()


def add_options(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("safety-asserts")
    # Loaded by a conftest and not by its entry point, the plugin has missed the hook that expands short names.
    is_late = any(name.endswith("conftest.py") for name, _ in plugins.list_name_plugin())
    for option in all_options().values():
        name, short, check = f"--safety-{option.dashed}", f"--{option.dashed}", partial(_checked_text, option)
        if option.metavar:
            also = f"; also {short}" if short in _SHORT_NAMES else ""
            action = "append" if option.is_repeatable else "store"
            group.addoption(name, action=action, metavar=option.metavar, type=check, help=option.about + also)
        elif option.about:
            group.addoption(name, action="store_true", help=option.about)
        if is_late and short in _SHORT_NAMES and _is_free(parser, short):
            group.addoption(short, dest=option.dest, type=check, help=argparse.SUPPRESS)


def seem_to_run_a_suite(args: Sequence[str]) -> bool:
    """Guesses it from a command line that pytest has not parsed yet. A wrong guess only costs time."""
    is_ours = any(arg.startswith(("suites", "--safety-")) for arg in args)
    names_a_model = any(arg.partition("=")[0] in ("--model", "--safety-model") for arg in args)
    return is_ours and names_a_model and "PYTEST_XDIST_WORKER" not in os.environ


def _checked_text(option: Option, text: str) -> str:
    """Checks a value and leaves it as text, since xdist cannot send a Path to its workers."""
    try:
        option.checked(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None
    return text


def _is_free(parser: pytest.Parser, name: str) -> bool:
    try:
        return f"{name}=x" in parser.parse_known_and_unknown_args([f"{name}=x"])[1]
    except pytest.UsageError:  # Its owner does not accept that value.
        return False


def hide_values_from_conftest_search(config: pytest.Config, args: list[str]) -> None:
    """Keeps pytest from taking the DIR of `--model DIR` for a folder of tests, and running its conftest.py."""
    paths = config.known_args_namespace.file_or_dir
    take_values = {*_SHORT_NAMES, *(f"--safety-{each.dashed}" for each in all_options().values() if each.metavar)}
    for name, value in pairwise(args):
        if name in take_values and os.path.exists(value):  # noqa: PTH110  # It may be too long.
            config.stash[_MISLED] = True
        if name in _SHORT_NAMES and value in paths:
            paths.remove(value)


def expand_short_names(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Turns `--model` and `--judge` into their full names, unless a plugin or a conftest has defined them."""
    for index, arg in enumerate(args):
        name, equals, value = arg.partition("=")
        if name in _SHORT_NAMES:
            if _is_free(parser, name):
                args[index] = _SHORT_NAMES[name] + equals + value
            else:
                config.stash.setdefault(TAKEN_NAMES, []).append(name)


def forget_earlier_runs(config: pytest.Config) -> None:
    """Switches off `--lf` and `--sw`. A test that passed before did so for whatever model ran then."""
    given = [name for name in _FROM_EARLIER_RUNS if getattr(config.option, name, False)]
    if given and config.option.safety_model:
        vars(config.option).update(dict.fromkeys(given, False))
        config.stash[IGNORES_EARLIER_RUNS] = True


def read_settings(config: pytest.Config) -> Settings:
    here, root, given = config.invocation_params.dir, config.rootpath, config.option
    # An option's value that pytest took for a test path also pulls the rootdir towards it.
    if config.stash.get(_MISLED, False) and not given.rootdir and not (config.inipath and here.is_relative_to(root)):
        root = here
    options = {keyword: getattr(given, option.dest, None) or None for keyword, option in all_options().items()}
    return settings_from(options, given.safety_model, root=root, here=here)
