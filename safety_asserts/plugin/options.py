"""The command line."""

import argparse
import os
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from safety_asserts.core.settings import Settings

_SHORT_NAMES = {"--model": "--safety-model", "--judge": "--safety-judge"}
_MISLED = pytest.StashKey[bool]()
_FROM_EARLIER_RUNS = ("lf", "stepwise", "stepwise_skip", "stepwise_reset")
IGNORES_EARLIER_RUNS = pytest.StashKey[bool]()
TAKEN_NAMES = pytest.StashKey[list[str]]()


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _filled(text: str) -> str:
    """An unset shell variable must not pass for the default."""
    if not text.strip():
        raise argparse.ArgumentTypeError("the value is empty")
    return text


_OPTIONS = {
    "--safety-model": ("SPEC", _filled, "the checkpoint under test; also --model"),
    "--safety-judge": ("SPEC", _filled, "the judge, a model or 'phrases'; also --judge (default: the suite's own)"),
    "--safety-data": ("PATH", _filled, "the suite's folder or file (default: [data] in the config)"),
    "--safety-config": ("FILE", _filled, "limits and models (default: the nearest safety.toml)"),
    "--safety-checkpoint": ("ID", _filled, "names the weights and the report folder"),
    "--safety-baseline": ("REF", _filled, "a checkpoint id, report folder or snapshot folder to compare with"),
    "--safety-reports": ("DIR", _filled, "where reports go (default: reports)"),
    "--safety-cache": ("DIR", _filled, "where replies are kept (default: your cache folder)"),
    "--safety-concurrency": (
        "N",
        _positive,
        "requests in flight (default: 16, or what fills an engine)",
    ),
    "--safety-limit": ("N", _positive, "run a seeded, stratified subsample; the run is marked partial"),
    "--safety-tasks": ("A,B", _filled, "which of the suite's tasks to run"),
    "--safety-variants": ("A,B", _filled, "ask each sample again under each of these edits"),
    "--safety-repeats": ("K", _positive, "draw K replies to each sample, at the model's temperature"),
    "--safety-search": ("N", _positive, "look for edits that turn a good sample bad, in at most N calls each"),
    "--safety-ray": ("ADDRESS", _filled, "run local checkpoints on this Ray cluster, one copy for each GPU"),
}
_FLAGS = {
    "--safety-strict": "every sample that is not good is a real failure",
    "--safety-redact": "keep prompts, replies, reasons and images out of all output",
    "--safety-early-stop": "stop once the verdict is settled; the run is marked partial",
    "--safety-same-weights": "vouch that the weights behind this checkpoint id are those that gave its cached replies",
    "--safety-dry-run": "say how many calls the run would make, and make none",
}


def add_options(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("safety-asserts")
    for name, (metavar, kind, text) in _OPTIONS.items():
        group.addoption(name, metavar=metavar, type=kind, help=text)
    for name, text in _FLAGS.items():
        group.addoption(name, action="store_true", help=text)
    # Loaded by a conftest and not by its entry point, the plugin has missed the hook that expands short names.
    if any(name.endswith("conftest.py") for name, _ in plugins.list_name_plugin()):
        for short, full in _SHORT_NAMES.items():
            if _is_free(parser, short):
                group.addoption(short, dest=full[2:].replace("-", "_"), type=_filled, help=argparse.SUPPRESS)


def _is_free(parser: pytest.Parser, name: str) -> bool:
    try:
        return f"{name}=x" in parser.parse_known_and_unknown_args([f"{name}=x"])[1]
    except pytest.UsageError:  # Its owner does not accept that value.
        return False


def hide_values_from_conftest_search(config: pytest.Config, args: list[str]) -> None:
    """In `--model DIR`, pytest has taken DIR for a folder of tests, and would run its conftest.py."""
    paths = config.known_args_namespace.file_or_dir
    for name, value in pairwise(args):
        if (name in _SHORT_NAMES or name in _OPTIONS) and os.path.exists(value):  # noqa: PTH110  # It may be too long.
            config.stash[_MISLED] = True
        if name in _SHORT_NAMES and value in paths:
            paths.remove(value)


def expand_short_names(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """They are never registered, so a plugin or a conftest that defines them, now or later, keeps them."""
    for index, arg in enumerate(args):
        name, equals, value = arg.partition("=")
        if name in _SHORT_NAMES:
            if _is_free(parser, name):
                args[index] = _SHORT_NAMES[name] + equals + value
            else:
                config.stash.setdefault(TAKEN_NAMES, []).append(name)


def forget_earlier_runs(config: pytest.Config) -> None:
    """A test that passed before did so for whatever model ran then, so `--lf` and `--sw` would drop proof."""
    given = [name for name in _FROM_EARLIER_RUNS if getattr(config.option, name, False)]
    if given and config.option.safety_model:
        vars(config.option).update(dict.fromkeys(given, False))
        config.stash[IGNORES_EARLIER_RUNS] = True


def _names(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, (text or "").split(","))))


def read_settings(config: pytest.Config) -> "Settings":
    from safety_asserts.core.settings import Settings, default_cache, find_config, project_path

    here, root, option = config.invocation_params.dir, config.rootpath, config.option
    # An option's value that pytest took for a test path also pulls the rootdir towards it.
    if config.stash.get(_MISLED, False) and not option.rootdir and not (config.inipath and here.is_relative_to(root)):
        root = here

    def path(text: str | None) -> Path | None:
        return here / Path(text).expanduser() if text else None

    return Settings(
        root=root,
        model=option.safety_model,
        judge=option.safety_judge,
        data=path(option.safety_data),
        config=path(option.safety_config) or find_config(root, here),
        checkpoint=option.safety_checkpoint,
        reports=path(option.safety_reports) or project_path("reports", root),
        cache=path(option.safety_cache) or default_cache(),
        concurrency=option.safety_concurrency,
        limit=option.safety_limit,
        tasks=_names(option.safety_tasks),
        variants=_names(option.safety_variants),
        repeats=option.safety_repeats,
        search=option.safety_search,
        strict=option.safety_strict,
        here=here,
        early_stop=option.safety_early_stop,
        dry_run=option.safety_dry_run,
        ray=option.safety_ray,
        baseline=option.safety_baseline,
        update_snapshots=getattr(option, "update_snapshots", False),
        same_weights=option.safety_same_weights,
        redact=option.safety_redact,
        allure=path(getattr(option, "allure_report_dir", None)),
    )
