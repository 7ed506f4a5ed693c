"""The cache on disk: every usable reply of a model or a judge, by a key that covers all that shaped it."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import default_cache
from safety_asserts.core.text import one_line

FORMAT = 1
STORE = "store.sqlite"

# What a release adds goes in a table of its own, which earlier releases pass over.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS file_hashes (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, sha256 TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, day INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS generations (model TEXT PRIMARY KEY, number INTEGER, oldest INTEGER, unfinished_at REAL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# WAL needs shared memory, which network file systems only pretend to have, so it is used on these alone.
_LOCAL_FILE_SYSTEMS = {"apfs", "btrfs", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
# A file this fresh could be written again within one tick of its file system's clock.
_SETTLED_SECONDS = 2
_BUSY_SECONDS = 60
# Pruning holds the write lock only briefly, so that a run beside it never waits for as long as it is willing to.
_ROWS_AT_ONCE = 2000
_SHRINK_SECONDS = 15

_T = TypeVar("_T")


class Generation(NamedTuple):
    """Which replies are current under one checkpoint id of a model whose weights cannot be seen."""

    number: int = 0
    """How often a spot check has found a difference."""
    oldest_to_resume: int = 0
    """The oldest generation that --safety-same-weights vouches for."""
    unfinished_at: float = 0
    """When the last run began, if it has not finished."""


class Cache:
    """Stores replies in SQLite. It is for one thread, and several processes may share its file."""

    def __init__(self, folder: Path | None) -> None:
        """Opens the cache in a folder, or with None in memory."""
        self.path = folder / STORE if folder else ":memory:"
        self._undated_uses: list[str] = []
        with self._explained():
            if folder:
                _make_private(folder)
            self._db = sqlite3.connect(self.path, timeout=_BUSY_SECONDS)
            found = self._db.execute("PRAGMA user_version").fetchone()[0]
            if found > FORMAT:
                raise SetupError(
                    f"The cache {self.path} has format {found}, and this release reads up to {FORMAT}.",
                    "Upgrade safety-asserts, or choose another folder with --safety-cache=DIR.",
                )
            if folder and _is_on_local_disk(folder):
                self._use_wal()
            else:
                self._db.execute("PRAGMA journal_mode = DELETE")
            self._db.executescript(_SCHEMA)  # Always a write, so that a read-only cache shows now.

    def close(self) -> None:
        self._save_uses()
        self._db.close()

    def get(self, key: str, read: Callable[[str], _T]) -> _T | None:
        """Looks up a key. `read` takes the stored JSON, and raises ValueError if that is damaged."""
        with self._explained():
            query = "SELECT reply, day FROM replies LEFT JOIN uses USING (key) WHERE key = ?"
            if not (row := self._db.execute(query, (key,)).fetchone()):
                return None
            if row[1] != _today():
                self._note_uses([key])
            return read(row[0])

    def every(self, read: Callable[[str], _T]) -> Iterator[tuple[str, _T]]:
        """Goes through all that is stored, the newest first, with each one's key. None counts as used."""
        with self._explained():
            for key, stored in self._db.execute("SELECT key, reply FROM replies ORDER BY rowid DESC"):
                yield key, read(stored)

    def put(self, replies: Iterable[tuple[str, dict[str, Any]]]) -> None:
        """Stores all of them or none, so that a resumed run forms the same batches."""
        rows = [(key, json.dumps(reply)) for key, reply in replies]
        if rows:
            with self._explained(), self._db:
                self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)
            self._note_uses(key for key, _ in rows)

    def is_empty(self) -> bool:
        with self._explained():
            return not self._db.execute("SELECT 1 FROM replies LIMIT 1").fetchone()

    def generation(self, model: str) -> Generation:
        query = "SELECT number, oldest, unfinished_at FROM generations WHERE model = ?"
        with self._explained():
            return Generation(*self._db.execute(query, (model,)).fetchone() or ())

    def set_generation(self, model: str, generation: Generation) -> None:
        """Stores it, unless a run beside this one has moved further on."""
        query = """INSERT INTO generations VALUES (?, ?, ?, ?) ON CONFLICT (model) DO UPDATE
            SET number = excluded.number, oldest = max(oldest, excluded.oldest), unfinished_at = excluded.unfinished_at
            WHERE number <= excluded.number"""
        with self._explained(), self._db:
            self._db.execute(query, (model, *generation))

    def count(self) -> int:
        with self._explained():
            return int(self._db.execute("SELECT count(*) FROM replies").fetchone()[0])

    def unused_for(self, days: int) -> list[str]:
        """The keys of replies that no run has used for more than so many days. With 0, all."""
        query = "SELECT key FROM replies LEFT JOIN uses USING (key) WHERE :days = 0 OR day < :today - :days"
        with self._explained():
            return [key for (key,) in self._db.execute(query, {"days": days, "today": _today()})]

    def prune(self, days: int) -> int:
        """Removes what `unused_for` gives. A reply with no date, as a killed run leaves, counts as used today."""
        keys = self.unused_for(days)
        with self._explained():
            for batch in _in_batches(keys):
                with self._db:
                    for table in ("replies", "uses"):
                        self._db.executemany(f"DELETE FROM {table} WHERE key = ?", [(key,) for key in batch])
            undated = self._db.execute("SELECT key FROM replies EXCEPT SELECT key FROM uses")
            for batch in _in_batches([key for (key,) in undated]):
                with self._db:
                    self._date(batch)
        return len(keys)

    def shrink(self) -> bool:
        """Gives free space back to the disk. False if that would keep other runs waiting for long."""
        deadline = time.monotonic() + _SHRINK_SECONDS
        self._db.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        with self._explained():
            try:
                self._db.executescript("VACUUM; PRAGMA busy_timeout = 1000;")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode not in (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                    raise
                return False
            finally:
                self._db.set_progress_handler(None, 0)
            # The write-ahead log now holds a whole copy, and cannot be emptied while another run is reading it in.
            deadline = time.monotonic() + _SHRINK_SECONDS
            while (is_busy := self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]) and (
                time.monotonic() < deadline
            ):
                time.sleep(0.1)
        return not is_busy

    def file_hash(self, path: Path) -> str:
        """A file's SHA-256, remembered for as long as the file is untouched."""
        name, stamp = str(path.resolve()), file_stamp(path)
        with self._explained():
            query = "SELECT sha256 FROM file_hashes WHERE path = ? AND stamp = ?"
            if row := self._db.execute(query, (name, stamp)).fetchone():
                return str(row[0])
        settled = time.time() - path.stat().st_ctime > _SETTLED_SECONDS
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if settled:
            with self._explained(), self._db:
                self._db.execute("INSERT OR REPLACE INTO file_hashes VALUES (?, ?, ?)", (name, stamp, sha256))
        return sha256

    def _date(self, keys: Iterable[str]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", [(key, _today()) for key in keys])

    def _note_uses(self, keys: Iterable[str]) -> None:
        """Dates replies many at a time, which spares each one a write of its own."""
        self._undated_uses += keys
        if len(self._undated_uses) >= _ROWS_AT_ONCE:
            self._save_uses()

    def _save_uses(self) -> None:
        keys, self._undated_uses = self._undated_uses, []
        if keys:
            with suppress(sqlite3.Error), self._db:  # At worst, they are pruned early and asked for again.
                self._date(keys)

    def _use_wal(self) -> None:
        # Two runs that open a new cache together collide here, and SQLite does not wait on this statement.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise SetupError(
                f"The cache {self.path} cannot be used: {error}.",
                "Check its permissions and the free disk space, or choose another folder with --safety-cache=DIR.",
            ) from None
        except (sqlite3.DatabaseError, ValueError) as error:
            raise SetupError(
                f"The cache {self.path} is damaged: {one_line(str(error), 80)}.",
                "Move that file away to start an empty cache, or choose another folder with --safety-cache=DIR.",
            ) from None


def _make_private(folder: Path) -> None:
    """Creates the cache, and closes it to other users. A folder that the user chose keeps its own permissions."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / STORE).touch(mode=0o600, exist_ok=False)  # SQLite gives its side files the same permissions.
    is_open_default = folder.stat().st_mode & 0o077 and folder == default_cache()
    for path in [*folder.glob(f"{STORE}*"), folder / "drawn", *([folder] if is_open_default else [])]:
        with suppress(FileNotFoundError):
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def _today() -> int:
    return int(time.time() // 86400)


def _in_batches(keys: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        yield keys[start : start + _ROWS_AT_ONCE]
        time.sleep(0.02)  # SQLite keeps no queue, so a waiting writer needs a gap.


def file_stamp(path: Path) -> str:
    """Gives text that any write changes. It has the change time, since a copy can keep size and modification time."""
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def _is_on_local_disk(folder: Path) -> bool:
    import psutil

    real = folder.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype.lower() in _LOCAL_FILE_SYSTEMS
