"""Where pytest finds suites: bundled ones in any folder, the config's tables, and all that a release lists."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from safety_asserts.core.bundled import OPEN_NAMES, suite_names, suites_folder
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.plugin.options import read_settings

MARKER = "safety_suite"
HANDED_OVER = "handed-over.pickle"
"""The file in which an xdist worker leaves its plan for the controller."""
SHARED_FOLDER = "safety_folder"
CONTROLLER = "safety-asserts-controller"
"""The name of the plugin that a run of suites registers."""

_TOP = "suites"
_NOTHING_LISTED = """\
`pytest suites` runs what safety.toml lists, and there is no safety.toml here or in a folder above.
To write one with an example table, run: safety-asserts init
Or name one suite: pytest suites/starter --model=SPEC"""
IS_A_RELEASE = pytest.StashKey[bool]()
NAMES_A_TEST = pytest.StashKey[bool]()


def find_suites(config: pytest.Config) -> None:
    """Let `pytest suites/NAME` work where there is no such folder, and `pytest suites` run what `[suites]` lists."""
    config.stash[NAMES_A_TEST] = any("::" in arg for arg in config.args)
    found: list[str] = []
    for arg in config.args:
        path, separator, test = arg.partition("::")
        given = Path(os.path.normpath(config.invocation_params.dir / path))
        # pytest prints a node id as a path from the rootdir, so it may come back with "../" in front.
        homes = (config.invocation_params.dir, config.rootpath)
        top, *inner = next((given.relative_to(home).parts for home in homes if given.is_relative_to(home / _TOP)), [""])
        if top == _TOP and (config.getoption("safety_model") or (inner and inner[0] in suite_names())):
            found += [each + separator + test for each in _meant_by(given, inner, config)]
        elif top == _TOP and not given.exists() and not config.option.pyargs:
            raise pytest.UsageError(f"file or directory not found: {arg}\nTo run safety suites, add --model=SPEC.")
        else:
            found.append(arg)
    config.args[:] = found


def bundled_node_id(path: Path) -> str | None:
    """Names a bundled test file alike in a clone and in an installed copy, so that its id can be pasted back."""
    return f"{_TOP}/{path.relative_to(suites_folder()).as_posix()}" if path.is_relative_to(suites_folder()) else None


def _meant_by(given: Path, inner: Sequence[str], config: pytest.Config) -> list[str]:
    is_known = inner and (given.exists() or inner[0] in suite_names())
    usual = str(suites_folder().joinpath(*inner) if is_known and not given.exists() else given)
    if is_known and inner[0] not in OPEN_NAMES:
        return [usual]
    from safety_asserts.session.planning import new_run
    from safety_asserts.session.suites import TABLE_SUITE, is_table

    run = new_run(read_settings(config))
    user_config = run.config

    def place_of(name: str) -> str:
        if is_table(name, user_config) and name != TABLE_SUITE:
            return f"{suites_folder() / TABLE_SUITE / f'test_{TABLE_SUITE}.py'}::{name}"
        if tests := user_config.suite(name).tests:
            return str(user_config.file(tests))
        own = (given.parent if inner else given) / name
        return str(own if own.exists() else suites_folder() / name if name in suite_names() else "")

    if inner and not is_known and inner[0] not in user_config.suites:
        remedy = suggest(inner[0], [*user_config.suites, *suite_names()])
        missing = SetupError(f"There is no suite, file or folder {'/'.join((_TOP, *inner))}.", remedy)
        raise pytest.UsageError(Problems(run.problems or [missing]).message())  # A faulty config may hide the suite.
    if inner:
        return [(len(inner) == 1 and inner[0] in user_config.suites and place_of(inner[0])) or usual]
    if not (user_config.path or given.exists()):
        raise pytest.UsageError(_NOTHING_LISTED)
    if not user_config.suites:
        return [str(given if given.exists() else suites_folder())]
    config.stash[IS_A_RELEASE] = True
    # A name that is not found must come to the checks, which need some suite to be collected.
    return [place for place in map(place_of, user_config.suites) if place] or [str(suites_folder() / TABLE_SUITE)]
