import inspect
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from safety_asserts.engine.launching import collect_garbage_seldom
from tests.support.engine import Engine
from tests.support.project import Project
from tests.support.server import Server

os.environ["OMP_NUM_THREADS"] = "1"  # Workers run side by side, and torch's threads spin while they wait.

collect_garbage_seldom()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

collect_ignore = ["real"]  # `make test-real` names that folder.

_SLOW_IMPORT = re.compile(
    r"^(import|from) (torch|transformers|playwright|tests\.support\.(tiny|browser))\b", re.MULTILINE
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out whole runs, servers, torch and the browser")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of --quick, though it takes no fixture of ours")
    if config.getoption("quick"):
        settings.register_profile("quick", settings.default, max_examples=20)
        settings.load_profile("quick")


def pytest_ignore_collect(collection_path, config):
    """Skip a file by its text, since importing torch takes longer than most quick tests together."""
    is_candidate = config.getoption("quick") and collection_path.match("test_*.py")
    return True if is_candidate and _SLOW_IMPORT.search(collection_path.read_text("utf-8")) else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    """Whether a test is marked slow, or takes a fixture of ours: those start runs, servers or models."""
    taken = {*item.fixturenames} & {*inspect.signature(item.function).parameters}
    ours = {*globals(), *vars(item.module)} - {*getattr(getattr(item, "callspec", None), "params", ())}
    return bool(item.get_closest_marker("slow") or taken & ours)


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    """Without a key, nothing can reach the default endpoint."""
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """A user's folder that one test imports from must not reach the runs that a later test forks."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr("safety_asserts.models.endpoint.model._FIRST_WAIT", 0.001)
    return Engine(tmp_path)


@pytest.fixture
def serve():
    servers = []

    def start(script):
        servers.append(Server(script if callable(script) else lambda call: script))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def serve_all(serve):
    """As `serve`, but the script also gets the checks of the server."""

    def start(script):
        server = serve(script)
        server.passes_the_sight_check = False
        return server

    return start


@pytest.fixture
def real_data():
    if not (folder := os.environ.get("SAFETY_ASSERTS_TEST_DATA")):
        pytest.skip("SAFETY_ASSERTS_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def program():
    def find(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed")

    return find
