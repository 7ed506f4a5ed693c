"""Starts the engine and the slow imports as soon as the command line names a model."""

import gc
import sys
from functools import partial
from importlib import import_module

import pytest

from safety_asserts.engine.launching import IdleEngine, collect_garbage_seldom

IDLE_ENGINE = pytest.StashKey[IdleEngine]()

_RUNS_NO_TEST = ("collectonly", "setupplan", "safety_dry_run", "help", "showfixtures")


def warm_up(config: pytest.Config) -> None:
    config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
    collect_garbage_seldom()
    if not (hasattr(config, "workerinput") or any(config.getoption(name, False) for name in _RUNS_NO_TEST)):
        engine = config.stash[IDLE_ENGINE] = IdleEngine()
        config.add_cleanup(engine.dismiss)
    _import_without_rewriting("safety_asserts.plugin.collector", config)


def _import_without_rewriting(module: str, config: pytest.Config) -> None:
    """Imports past pytest's rewriting of asserts, which is repeated in each run that cannot keep the bytecode."""
    hook: object = config.pluginmanager.rewrite_hook
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [finder for finder in sys.meta_path if finder is not hook])
        import_module(module)
