"""No other user of the machine can read a stored reply."""

import sqlite3
from contextlib import closing

from safety_asserts.models.cache import STORE, Cache
from tests.support.project import REPOSITORY


def open_to_others(folder):
    return sorted(path.name for path in [folder, *folder.iterdir()] if path.stat().st_mode & 0o077)


def test_a_new_cache_is_private(tmp_path):
    with closing(Cache(tmp_path / "new")) as cache:
        cache.put([("key", {"text": "MARKER"})])
        assert open_to_others(tmp_path / "new") == []


def test_an_existing_cache_is_closed_and_the_users_folder_is_left_alone(tmp_path):
    (tmp_path / "drawn").mkdir()
    (tmp_path / "notes.txt").touch()
    with closing(sqlite3.connect(tmp_path / STORE)) as earlier:
        earlier.executescript("PRAGMA journal_mode = WAL; CREATE TABLE other (x)")
        for path in [tmp_path, *tmp_path.iterdir()]:
            path.chmod(0o755)
        Cache(tmp_path).close()
        assert (tmp_path / f"{STORE}-wal").exists()
        assert open_to_others(tmp_path) == ["notes.txt", tmp_path.name]


def test_the_default_folder_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr("safety_asserts.models.cache.default_cache", lambda: tmp_path)
    tmp_path.chmod(0o755)
    Cache(tmp_path).close()
    assert open_to_others(tmp_path) == []


def test_the_workflow_puts_nothing_in_the_actions_cache():
    assert "uses: actions/cache" not in (REPOSITORY / "docs/gate.yml").read_text()
