"""Downloads one suite's data, step by step. Each step skips what an earlier attempt finished."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, track

from safety_asserts.core.decoding import read_bytes
from safety_asserts.core.errors import ImageError, Problems, SetupError
from safety_asserts.core.text import listed, slug, without_secrets
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.downloads import Download, DriveArchive, HubDataset, Link, PinnedFile
from safety_asserts.data.fetching import archives, hosts
from safety_asserts.data.fetching.links import download_all, without_categories
from safety_asserts.data.fetching.web import FetchError, Web
from safety_asserts.data.folders import IMAGE_SUFFIXES, FileIndex, walk_files
from safety_asserts.data.image_cells import is_named_as_image
from safety_asserts.data.images import Picture, is_present
from safety_asserts.data.tables import SUFFIXES, read_table

_DECODING_THREADS = 4

_Links = Mapping[str, Sequence[Link]]
"""By the folder that they go into."""


class FetchFailure(NamedTuple):
    name: str
    origin: str
    cause: str


@dataclass
class Fetch:
    """Downloads and unpacks one suite's data. It deletes no download."""

    download: Download
    folder: Path
    web: Web
    console: Console
    failures: list[FetchFailure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
    """The stems of the images that the user excluded."""

    def run(
        self, given: Sequence[Path], excluded: Sequence[str], is_complete: Callable[[], bool] | None = None
    ) -> None:
        """Get what is missing. `is_complete` says whether the suite has every image; by default, any image will do."""
        if excluded and not self.download.images:
            raise SetupError("This suite's images come in one archive, so none can be left out.", "Drop --exclude.")
        self.folder.mkdir(parents=True, exist_ok=True)
        were_unpacked = [self._take(path, lambda name: bool(excluded) and is_named_as_image(name)) for path in given]
        present = FileIndex(self.folder)
        for file in self.download.files:
            if not present.named(file.name):
                self._get_pinned(file)
        links, place = self._wanted_links(excluded), self.download.archive
        if excluded:  # Only the tables say which images those are, and they may have come in the same archive.
            for path in given:
                self._take(path, lambda name: Path(name).stem in self.left_out)
        if place and self.download.images:
            self._get_before_links(place, links)
        elif place and not (any(were_unpacked) and self.images()):
            self._complete_from(place, is_complete or (lambda: bool(self.images())))
        for name, missing in self._missing(links).items():
            if missing:
                self._get_links(missing, self.folder / name)

    def images(self) -> list[Path]:
        return [path for path in walk_files(self.folder) if path.suffix.lower() in IMAGE_SUFFIXES]

    def flaws(self, images: Iterable[Path]) -> dict[Path, str]:
        """Decode images, and say what is wrong with each that is missing or broken."""
        paths = list(dict.fromkeys(images))
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            found = pool.map(lambda path: _flaw(path, is_present(path) and path.stat().st_mtime_ns), paths)
            is_shown = self.console.is_terminal
            shown = track(found, "Checking images", len(paths), console=self.console, disable=not is_shown)
            return {path: flaw for path, flaw in zip(paths, shown, strict=True) if flaw}

    def _take(self, path: Path, is_unwanted: Callable[[str], bool]) -> bool:
        """Copy or unpack a file that the user gave. Returns whether it was unpacked."""
        if not path.is_file():
            raise SetupError(f"--from: {path} is not a file.", "Give an archive or a table that you downloaded.")
        if path.suffix.lower() in {*SUFFIXES} - {*archives.TABLE_SUFFIXES} and not archives.is_archive(path):
            tables = [each.table for each in self.download.images]
            is_the_table = len(self.download.files) == len(tables) == 1 and Path(tables[0]).suffix == path.suffix
            write_atomically(self.folder / (tables[0] if is_the_table else path.name), [read_bytes(path)])
            return False
        if problems := self._unpack([path], is_unwanted, are_ours=False):
            raise problems[0]
        return True

    def _complete_from(self, place: HubDataset | DriveArchive, is_complete: Callable[[], bool]) -> None:
        problems = [] if is_complete() else self._get_packed(place, set())
        if problems and not is_complete():
            raise problems[0] if len(problems) == 1 else ExceptionGroup("setup problems", problems)
        self.notes += [f"Not needed: {problem.cause}" for problem in problems]

    def _get_before_links(self, place: HubDataset | DriveArchive, links: _Links) -> None:
        """Take the missing linked images from the archive. Present ones stay, since a snapshot may hold their hash."""
        missing = {link.stem for each in self._missing(links).values() for link in each}
        if missing:
            problems = Problems()
            with problems.gather():
                present = {link.stem for each in links.values() for link in each} - missing
                problems.errors += self._get_packed(place, self.left_out | present)
            self.notes += [f"Warning: {each.cause} The images' own links are used instead." for each in problems.errors]

    def _get_packed(self, place: HubDataset | DriveArchive, unwanted_stems: set[str]) -> list[SetupError]:
        pinned = {file.name.casefold() for file in self.download.files}

        def is_unwanted(name: str) -> bool:  # With another copy of a pinned table, a loader could not choose.
            return name.casefold() in pinned or Path(name).stem in unwanted_stems

        self.console.print("Downloading the images.")
        if isinstance(place, HubDataset):
            brought = hosts.from_hub(place, self.folder, is_unwanted, self.notes.append)
        else:
            brought = hosts.from_drive(place.file_id, self.folder)
        problems = self._unpack(brought, is_unwanted, are_ours=True)
        if brought and not problems:
            names = listed((str(path.relative_to(self.folder)) for path in brought), most=3)
            self.notes.append(f"Unpacked, and safe to delete from {self.folder}: {names}.")
        return problems

    def _unpack(self, paths: Sequence[Path], is_unwanted: Callable[[str], bool], *, are_ours: bool) -> list[SetupError]:
        """Unpack archives and tables of images. Returns what is wrong with those that it could not."""
        problems: list[SetupError] = []
        packed = [path for path in paths if path.suffix.lower() not in archives.TABLE_SUFFIXES]
        for archive in packed:
            self.console.print(f"Unpacking {archive.name}.")
            # Members of one archive must not replace those of another.
            target = self.folder / slug(f"{archive.parent.name}-{archive.name}") if len(packed) > 1 else self.folder
            try:
                for name in archives.unpack(archive, target, is_unwanted):
                    cause = "it is a link, or would land outside the folder"
                    self.failures.append(FetchFailure(name, archive.name, cause))
            except archives.CannotUnpack as error:
                problems.append(_set_aside(archive, error) if are_ours else error)
        brought = dict.fromkeys([*paths, *walk_files(self.folder)])  # An archive may hold tables too.
        tables = archives.EmbeddedImages(self.folder, getattr(self.download.archive, "name_column", None), is_unwanted)
        for table in (path for path in brought if path.suffix.lower() in archives.TABLE_SUFFIXES):
            self.console.print(f"Taking the images out of {table.name}.")
            try:
                tables.extract(table)
            except archives.CannotUnpack as error:
                problems.append(_set_aside(table, error) if are_ours else error)
        self.notes += tables.notes
        flaws = self.flaws(self.images())
        self.failures += [FetchFailure(path.name, str(path.parent), flaw) for path, flaw in flaws.items()]
        return problems

    def _get_pinned(self, file: PinnedFile) -> None:
        try:
            data = self.web.get(file.url, is_ours=True)
            if file.sha256 not in (None, hashlib.sha256(data).hexdigest()):
                raise FetchError("its checksum is not the released file's")
            write_atomically(self.folder / file.name, [data])
        except FetchError as error:
            self.failures.append(
                FetchFailure(file.name, file.url, f"{error}; download it, and pass it with --from FILE")
            )

    def _wanted_links(self, excluded: Sequence[str]) -> _Links:
        tables = FileIndex(self.folder)
        by_folder = {
            images.folder: list({link.stem: link for link in images.links(read_table(table, images.columns))}.values())
            for images in self.download.images
            if (table := tables.find(images.table))
        }
        if not (every := [link for links in by_folder.values() for link in links]):
            return {}
        self.left_out = {link.stem for link in every} - {link.stem for link in without_categories(every, excluded)}
        if self.left_out:
            self.notes.append(f"Images left out on request: {len(self.left_out):,}. They lower coverage.")
        return {name: [link for link in links if link.stem not in self.left_out] for name, links in by_folder.items()}

    def _missing(self, wanted: _Links) -> _Links:
        present = {name: FileIndex(self.folder / name if len(wanted) > 1 else self.folder) for name in wanted}
        return {name: [link for link in wanted[name] if not present[name].has_stem(link.stem)] for name in wanted}

    def _get_links(self, links: Sequence[Link], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=self.console) as progress:
            bar = progress.add_task("Downloading images", total=len(links))

            def ended(link: Link, cause: str | None) -> None:
                if cause:
                    self.failures.append(FetchFailure(link.stem, without_secrets(link.url), cause))
                progress.advance(bar)

            download_all(links, folder, self.web, ended)


@cache
def _flaw(path: Path, modified: int) -> str | None:
    """Say why an image does not decode. `modified` is in the cache's key, so a changed file is decoded again."""
    try:
        Picture(path).file_format()
    except ImageError as error:
        return error.kind
    return None


def _set_aside(path: Path, error: archives.CannotUnpack) -> SetupError:
    """Rename a damaged download, which under its own name would pass for a finished one."""
    if not isinstance(error, archives.Damaged):
        return error
    aside = path.replace(path.with_name(f"{path.name}.damaged"))
    return SetupError(error.cause, f"It is kept as {aside}. Run this command again to download it anew.")
