"""Finds a hub repository's commit and downloads its files, so that the same commit is found again offline."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import describe

_HUB_SECONDS = 20
_REMEDY = (
    "Check the name and the network. For a gated or private model, run: hf auth login\n"
    "Or download it elsewhere and give its folder."
)


class Commit(NamedTuple):
    sha: str
    files: tuple[str, ...]
    is_offline: bool = False
    """`files` has only what was downloaded."""


def find_commit(repository: str, revision: str | None, notes: list[str]) -> Commit:
    from huggingface_hub import HfApi

    try:
        info = HfApi().model_info(repository, revision=revision, timeout=_HUB_SECONDS)
    except Exception as error:  # huggingface_hub raises its own types, its HTTP library's and OSError.
        if getattr(error, "response", None) is not None and not re.fullmatch(r"[\da-f]{40}", revision or ""):
            # The branch may have moved on, and an older download would be tested under its name.
            cause = f"The model {repository} is not a folder here, and the hub refused it ({describe(error, 160)})."
            raise SetupError(cause, f"{_REMEDY} To test what was downloaded before, set HF_HUB_OFFLINE=1.") from None
        ref = _cache_folder(repository) / "refs" / (revision or "main")
        sha = ref.read_text().strip() if ref.is_file() else revision or ""
        snapshot = _cache_folder(repository) / "snapshots" / sha
        if not (sha and snapshot.is_dir()):
            cause = f"The model {repository} is not a folder here, and the Hugging Face hub was not reached"
            raise SetupError(f"{cause} ({describe(error, 160)}).", _REMEDY) from None
        notes.append(f"The hub was not reached, so {repository} is the downloaded commit {sha[:12]}.")
        found = (path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file())
        return Commit(sha, tuple(sorted(found)), is_offline=True)
    return Commit(str(info.sha), tuple(file.rfilename for file in info.siblings or []))


def download(repository: str, sha: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(str(hf_hub_download(repository, name, revision=sha)))
    except Exception as error:
        raise SetupError(f"{name} of {repository} was not downloaded ({describe(error, 160)}).", _REMEDY) from None


def is_downloaded(repository: str, sha: str, names: tuple[str, ...]) -> bool:
    return all((_cache_folder(repository) / "snapshots" / sha / name).is_file() for name in names)


def keep_for_offline(repository: str, revision: str | None, sha: str, needed: tuple[str, ...]) -> None:
    """Record a branch's commit in the hub's cache. A download by commit does not do that."""
    ref = _cache_folder(repository) / "refs" / (revision or "main")
    # A branch that has moved on keeps its old, whole copy until the new one is here.
    if revision != sha and (not ref.exists() or is_downloaded(repository, sha, needed)):
        with suppress(OSError):  # A shared cache may be read-only, and this run does not need the record.
            if not ref.exists() or ref.read_text() != sha:
                ref.parent.mkdir(parents=True, exist_ok=True)
                ref.write_text(sha)


def _cache_folder(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / "--".join(["models", *repository.split("/")])
