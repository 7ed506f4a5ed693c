"""Finds and hashes the weights that a folder or a hub id holds right now. A name alone is never an identity."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SetupError
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import digest, listed
from safety_asserts.models.cache import Cache, file_stamp
from safety_asserts.models.local import hub
from safety_asserts.models.local.layout import (
    ADAPTER_CONFIG,
    IMAGE_ADAPTER,
    Layout,
    check_rivals_by_name,
    is_weight_file,
    layout_of,
)
from safety_asserts.models.reference import Weights

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")

# What a trainer saves beside the weights. It can be several times their size, and has no bearing on a reply.
_TRAINER_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state|trainer_state|training_args|events\.out)[._].*")
_HASHED_FOLDERS = ("additional_chat_templates", "qformer_tokenizer", IMAGE_ADAPTER)
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, kw_only=True)
class Saved(Weights):
    """A folder or a hub commit, with what it holds. One that only lends its processor has an empty layout."""

    base: "Saved | None" = None
    files: tuple[str, ...] = field(default=(), repr=False)
    layout: Layout = field(default_factory=Layout)
    branch: str | None = None
    """The revision that was asked for, of which `revision` is the commit."""

    @property
    def full(self) -> "Saved":
        """The full weights: these, or those that this adapter is applied to."""
        return self.base or self

    @property
    def adapter(self) -> "Saved | None":
        """What peft applies to the full weights: this adapter, or the one that they ship with for images."""
        if self.layout.for_images:
            return replace(self, layout=Layout(self.layout.for_images))
        return self if self.base else None

    def path(self, name: str) -> Path:
        """Return a file's path, after downloading it from the hub if need be."""
        return hub.download(self.source, self.revision, name) if self.revision else Path(self.source) / name

    def read_json(self, name: str) -> dict[str, Any]:
        return _read_object(self.path(name))

    def has(self, *names: str) -> bool:
        """Whether it has any of these files."""
        return any(name in self.files for name in names)

    @property
    def is_here(self) -> bool:
        """Whether its own weights need no download. An adapter's base answers for itself."""
        return not self.revision or hub.is_downloaded(self.source, self.revision, self.layout.loaded)

    def has_changed(self) -> bool:
        """Whether its folder or its base's was written to after it was hashed, as by a trainer that still runs."""
        if self.base and self.base.has_changed():
            return True
        return bool(self.stamps) and self.stamps != stamps_of(_hashed_files(Path(self.source), self.layout.loaded))

    def keep_for_offline(self) -> None:
        if self.revision:
            hub.keep_for_offline(self.source, self.branch, self.revision, self.layout.loaded)
        if self.base:
            self.base.keep_for_offline()


def folder_weights(folder: Path, cache: Cache, notes: list[str], *, is_mistrals: bool = False) -> Saved:
    folder = folder.resolve()
    with readable():
        names = _names_in(folder)
        layout = layout_of(str(folder), names, lambda name: _read_object(folder / name), is_mistrals=is_mistrals)
        # A clone that pulled only one format has pointers in the place of the other.
        pointers = [name for name in layout.rivals if _is_lfs_pointer(folder / name)]
        rivals = tuple(name for name in layout.rivals if name not in pointers)
        layout = layout._replace(rivals=rivals, unread=(*layout.unread, *pointers))
        check_pulled(folder, [*(folder / name for name in layout.loaded + layout.for_images), *_settings_files(folder)])
        stamps, hashes = _hashed(folder, layout.loaded, cache)
    base = _base_of(folder / ADAPTER_CONFIG, cache, notes) if ADAPTER_CONFIG in hashes else None
    _note_unread(str(folder), layout.unread, notes)
    sha256 = digest(hashes, base and base.sha256)
    return Saved(source=str(folder), sha256=sha256, stamps=stamps, base=base, files=names, layout=layout)


def hub_weights(repository: str, revision: str | None, cache: Cache, notes: list[str]) -> Saved:
    commit = hub.find_commit(repository, revision, notes)
    saved = Saved(source=repository, revision=commit.sha, sha256="", files=commit.files, branch=revision)
    if commit.is_offline and not any(map(is_weight_file, commit.files)):
        cause = f"The hub was not reached, and the weights of {repository} were never downloaded."
        raise SetupError(cause, "Run once with the network, or download it elsewhere and give its folder.")
    layout = layout_of(repository, commit.files, saved.read_json)
    check_rivals_by_name(repository, layout)
    _note_unread(repository, (*layout.rivals, *layout.unread), notes)
    base = _base_of(saved.path(ADAPTER_CONFIG), cache, notes) if saved.has(ADAPTER_CONFIG) else None
    layout = layout._replace(rivals=(), unread=())
    saved = replace(saved, sha256=digest(commit.sha, base and base.sha256), base=base, layout=layout)
    saved.keep_for_offline()
    return saved


def lent_processor(place: Path | str, cache: Cache, notes: list[str]) -> Saved:
    """Return a folder or a hub repository that lends its processor. Its weights are not hashed, and may be absent."""
    if isinstance(place, str):
        commit = hub.find_commit(place, None, notes)
        saved = Saved(source=place, revision=commit.sha, sha256=digest(commit.sha), files=commit.files)
        saved.keep_for_offline()
        return saved
    folder = place.resolve()
    with readable():
        check_pulled(folder, _settings_files(folder))
        stamps, hashes = _hashed(folder, (), cache)
    return Saved(source=str(folder), sha256=digest(hashes), stamps=stamps, files=tuple(hashes))


@contextmanager
def readable() -> Iterator[None]:
    """Turn a failure to read a model's file into a SetupError."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename}: {error.strerror}.", "Check its permissions.") from None


def _names_in(folder: Path) -> tuple[str, ...]:
    paths = [path.relative_to(folder) for path in (*folder.iterdir(), *folder.glob("*/*")) if not path.is_dir()]
    return tuple(sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)))


def stamps_of(files: Iterable[Path]) -> dict[str, str]:
    return {str(path): file_stamp(path) for path in files}


def _hashed(folder: Path, loaded: Sequence[str], cache: Cache) -> tuple[dict[str, str], dict[str, str]]:
    files = _hashed_files(folder, loaded)
    return stamps_of(files), {path.relative_to(folder).as_posix(): cache.file_hash(path) for path in files}


def _hashed_files(folder: Path, loaded: Sequence[str]) -> list[Path]:
    """Return the files that are hashed: with no weights to load, all but weights. Stored ids depend on the choice."""
    files = {*folder.iterdir(), *(path for name in _HASHED_FOLDERS for path in folder.glob(f"{name}/*"))}
    for index in folder.glob("*.index.json"):
        if isinstance(shards := _read_object(index).get("weight_map"), dict):
            files |= {folder / str(shard) for shard in shards.values()}
    wanted = {path for path in files if not path.name.startswith(".") and not _TRAINER_STATE.fullmatch(path.name)}
    wanted |= {folder / name for name in loaded}  # The config may name a file anywhere in the folder.
    return sorted(path for path in wanted if path.is_file() and (loaded or not is_weight_file(path.name)))


def _settings_files(folder: Path) -> list[Path]:
    return [*folder.glob("*.json"), *folder.glob("*.model")]


def check_pulled(folder: Path, needed: Sequence[Path]) -> None:
    if pointers := [path.name for path in needed if _is_lfs_pointer(path)]:
        raise SetupError(
            f"In {folder}, Git LFS has not downloaded {listed(pointers, 3)}: only a pointer is there.",
            "In that folder, run: git lfs install && git lfs pull",
        )


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def _note_unread(source: str, names: Sequence[str], notes: list[str]) -> None:
    if names:
        notes.append(f"{source} also holds weights that are not loaded: {listed(names, 4)}.")


def _base_of(adapter_config: Path, cache: Cache, notes: list[str]) -> Saved:
    settings = _read_object(adapter_config)
    name = str(settings.get("base_model_name_or_path") or "")
    folder = user_path(name)
    if name and folder.is_dir() and not (folder / ADAPTER_CONFIG).exists():
        return folder_weights(folder, cache, notes)
    if HUB_ID.fullmatch(name) and not folder.exists():
        base = hub_weights(name, settings.get("revision"), cache, notes)
        if not base.base:
            return base
    raise SetupError(
        f"The adapter's base model {name!r} is neither a folder of full weights nor the hub id of some.",
        f"Correct base_model_name_or_path in {adapter_config}.",
    )


def _read_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        check_pulled(path.parent, _settings_files(path.parent))
        raise SetupError(f"{path} is not a JSON object.", "Save the checkpoint again.")
    return value
