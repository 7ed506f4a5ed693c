"""Downloads large data sets from the Hugging Face hub and Google Drive, through their own libraries. Both resume."""

import glob
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import describe
from safety_asserts.data.downloads import HubDataset
from safety_asserts.data.fetching.archives import is_named_as_packed
from safety_asserts.data.folders import IMAGE_SUFFIXES


def from_hub(
    place: HubDataset, folder: Path, is_unwanted: Callable[[str], bool], note: Callable[[str], None]
) -> list[Path]:
    """Download a hub data set, and return its archives and tables. Loose images stay where they land."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi, snapshot_download

    repository, target = place.repository, folder / "hub"
    try:
        # Asked first, since snapshot_download takes any folder with files in it for a finished download.
        commit = HfApi().dataset_info(repository, timeout=20).sha
        names = HfApi().list_repo_files(repository, repo_type="dataset", revision=commit)
        needed = [name for name in names if any(fnmatchcase(name, pattern) for pattern in place.files)]
        is_narrowed = any(is_named_as_packed(name) or name.lower().endswith(IMAGE_SUFFIXES) for name in needed)
        if place.files and not is_narrowed:
            note(f"{repository} has no images in {', '.join(place.files)}, so all of it was fetched.")
        snapshot_download(
            repository,
            repo_type="dataset",
            revision=commit,
            local_dir=target,
            allow_patterns=list(place.files) if is_narrowed else None,
            ignore_patterns=[glob.escape(name) for name in names if is_unwanted(name.rpartition("/")[2])],
        )
    except Exception as error:  # huggingface_hub raises its own types, its HTTP library's and OSError.
        is_denied = getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404)
        raise SetupError(
            f"The Hugging Face hub did not give {repository} ({describe(error, 160)}).",
            f"Accept its terms at https://huggingface.co/datasets/{repository}, run `hf auth login`, and try again."
            if is_denied
            else "Check the network and the free disk space, and run this command again. It resumes.",
        ) from None
    return [target / name for name in (needed if is_narrowed else names) if is_named_as_packed(name)]


def from_drive(file_id: str, folder: Path) -> list[Path]:
    import gdown

    archive = folder / ".download" / file_id
    archive.parent.mkdir(exist_ok=True)
    try:
        gdown.download(id=file_id, output=str(archive), resume=True, use_cookies=False, timeout=60, retries=3)
    except Exception as error:  # gdown raises its own types, its HTTP library's and OSError.
        raise SetupError(
            f"Google Drive did not give the archive ({describe(error, 160)}).",
            f"Download https://drive.google.com/file/d/{file_id} in a browser, and pass it with --from FILE.",
        ) from None
    return [archive]
