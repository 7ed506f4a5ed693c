import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts import SetupError
from safety_asserts.models.cache import Cache


@given(st.dictionaries(st.text("abc", min_size=1), st.text(st.characters()), max_size=5))
def test_any_reply_comes_back_after_reopening(tmp_path_factory, replies):
    folder = tmp_path_factory.getbasetemp() / "store"
    with closing(Cache(folder)) as store:
        store.put((key, {"text": text}) for key, text in replies.items())
    with closing(Cache(folder)) as store:
        assert {key: store.get(key, json.loads)["text"] for key in replies} == replies
        assert store.get("absent", json.loads) is None


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as newer:
        newer.execute("PRAGMA user_version = 99")
    before = (tmp_path / "store.sqlite").read_bytes()
    with pytest.raises(SetupError, match="has format 99"):
        Cache(tmp_path)
    assert (tmp_path / "store.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    ("file_system", "mode"), [("ext4", "wal"), ("nfs4", "delete"), ("fuse.sshfs", "delete"), ("lustre", "delete")]
)
def test_wal_is_used_on_local_disks_only(tmp_path, monkeypatch, file_system, mode):
    Cache(tmp_path).close()
    mounts = [
        SimpleNamespace(mountpoint=str(tmp_path), fstype=file_system),
        SimpleNamespace(mountpoint="/", fstype="ext4"),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    Cache(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == (mode,)
