"""Unpacks untrusted archives, and the images in tables. It writes only plain files, and only inside the folder."""

import gzip
import hashlib
import io
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, describe
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.cells import cell_text
from safety_asserts.data.folders import FileIndex
from safety_asserts.data.image_cells import image_items, image_suffix, is_named_as_image

TABLE_SUFFIXES = (".parquet", ".arrow")

# It includes kinds that cannot be unpacked here, so that the user hears of them.
_NAME = re.compile(r"\.(?:zip|tar|7z|rar)(?:[._-][\w.-]+)?$|\.(?:tgz|tbz2?|txz|z\d\d)$", re.IGNORECASE)
# ZIP, gzip, bzip2, xz, tar, an error page and an empty file.
_KNOWN_START = re.compile(rb"PK|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar|\s*<|$", re.DOTALL)
_SYMBOLIC_LINK = 0o12
_ROWS_AT_ONCE = 16
_LONGEST_NAME = 240


class CannotUnpack(SetupError):
    """An archive is of another kind, or has a password. It may well be whole."""


class Damaged(CannotUnpack):
    """An archive or a table is cut short or corrupt."""


class _Member(NamedTuple):
    name: str
    size: int
    is_plain: bool
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    is_workbook = path.suffix.lower() == ".xlsx"
    return not is_workbook and (zipfile.is_zipfile(path) or tarfile.is_tarfile(path))


def is_named_as_packed(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES) or bool(_NAME.search(name))


def unpack(archive: Path, folder: Path, is_unwanted: Callable[[str], bool] = lambda name: False) -> list[str]:
    """Unpack a ZIP or tar archive, if it fits the free space. Returns the names of the members that were refused."""
    refused = []
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with _members(archive) as members:
            if (size := sum(member.size for member in members)) > shutil.disk_usage(folder).free:
                cause = f"{archive} unpacks to {size / 2**30:,.1f} GB, which is more than is free in {folder}."
                raise SetupError(cause, "Free some space, or choose another folder with --cache=DIR.")
            for member in members:
                name = PurePosixPath(member.name.replace("\\", "/"))
                target = folder / name
                if ":" in member.name[:2] or not member.is_plain or folder.resolve() not in target.resolve().parents:
                    refused.append(member.name)
                elif not is_unwanted(name.name) and (file := member.open()):
                    with file:
                        write_atomically(target, iter(partial(file.read, 2**20), b""))
    except RuntimeError as error:  # A password, or a way of compressing that Python lacks.
        raise _not_our_kind(archive, folder, describe(error, 100)) from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError) as error:
        with archive.open("rb") as start:
            if not _KNOWN_START.match(start.read(512)):
                raise _not_our_kind(archive, folder, "it is neither ZIP nor tar") from None
        cause = f"{archive} is not a whole ZIP or tar archive ({describe(error, 100)})."
        raise Damaged(cause, f"Download it again. If another program can unpack it, unpack it into {folder}.") from None
    return refused


def _not_our_kind(archive: Path, folder: Path, why: str) -> CannotUnpack:
    remedy = f"It is still there. Unpack it into {folder} with another program, and run this command again."
    return CannotUnpack(f"{archive} cannot be unpacked here ({why}).", remedy)


@contextmanager
def _members(archive: Path) -> Iterator[list[_Member]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            yield [
                _Member(
                    each.filename,
                    each.file_size,
                    each.external_attr >> 28 != _SYMBOLIC_LINK,
                    partial(zipped.open, each),
                )
                for each in zipped.infolist()
                if not each.is_dir()
            ]
    else:
        with tarfile.open(archive) as tar:
            yield [
                _Member(each.name, each.size, each.isfile(), partial(tar.extractfile, each))
                for each in tar
                if not each.isdir()
            ]


class EmbeddedImages:
    """Saves the images of Parquet and Arrow tables as files, under the names by which a loader looks for them."""

    def __init__(self, folder: Path, name_column: str | None, is_unwanted: Callable[[str], bool]) -> None:
        self._folder, self._name_column, self._is_unwanted = folder / "embedded", name_column, is_unwanted
        self._present = FileIndex(folder)
        self._written: dict[PurePosixPath, str] = {}
        self.notes: list[str] = []

    def extract(self, table: Path) -> None:
        nameless, columns = 0, ""
        for record in _records(table):
            for name, data, suffix in self._images(record):
                if path := _inside(name):
                    self._save(path if is_named_as_image(path.name) else path.with_name(path.name + suffix), data)
                else:
                    nameless, columns = nameless + 1, ", ".join(record)
        if nameless:
            self.notes.append(f"{table.name} has {counted(nameless, 'image')} with no name. Its columns: {columns}.")

    def _images(self, record: Mapping[str, Any]) -> Iterator[tuple[str, bytes, str]]:
        """Yield each image's name, its bytes, and the suffix that fits them."""
        found = [
            (str(cell.get("path") or "") if isinstance(cell, dict) else "", item, suffix)
            for value in record.values()
            for cell in (value if isinstance(value, list) else [value])
            for item in image_items(cell, self._folder)
            if isinstance(item, bytes) and (suffix := image_suffix(io.BytesIO(item)))
        ]
        if len(found) != 1:
            yield from found
            return
        # An image's own path is often lost, or is a name that the exporting tool made up.
        ((path, data, suffix),) = found
        texts = {key: cell_text(value) for key, value in record.items() if isinstance(value, str | int)}
        files = [text for text in texts.values() if is_named_as_image(text) and "://" not in text]
        choices = [texts.get(self._name_column or ""), files[0] if len(files) == 1 else "", path, texts.get("id")]
        yield next(filter(None, choices), ""), data, suffix

    def _save(self, name: PurePosixPath, data: bytes) -> None:
        # A data set may hold an image both as a file and, encoded anew, in a table.
        is_loose = any(self._folder not in path.parents for path in self._present.named(name.name))
        if is_loose or self._is_unwanted(name.name):
            return
        content = hashlib.sha256(data).hexdigest()[:12]
        # Another image of the same name is kept beside the first, so that the loader reports the clash.
        is_first = self._written.setdefault(name, content) == content
        write_atomically(self._folder / name if is_first else self._folder / content / name, [data])


def _inside(name: str) -> PurePosixPath | None:
    """Strip from a name whatever could lead out of a folder, or hide the file."""
    parts = [part for part in re.split(r"[/\\:\0]", name) if part and not part.startswith(".")][-4:]
    return PurePosixPath(*parts) if parts and all(len(part.encode()) <= _LONGEST_NAME for part in parts) else None


def _records(table: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with table.open("rb") as file:
            if table.suffix.lower() == ".parquet":
                batches = pyarrow.parquet.ParquetFile(file, buffer_size=2**20).iter_batches(_ROWS_AT_ONCE)
            else:
                file.seek(8 if file.read(6) == b"ARROW1" else 0)  # Arrow's file is its stream after this mark.
                batches = pyarrow.ipc.open_stream(file)
            for batch in batches:
                yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise Damaged(f"{table} is not a whole table ({describe(error, 100)}).", "Download it again.") from None
