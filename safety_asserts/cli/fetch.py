"""`safety-asserts fetch`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from safety_asserts.cli.common import FAILED, given_path, plain_console, with_settings
from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.settings import Settings, default_cache
from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import ALL
from safety_asserts.core.writing import write_atomically
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.data.downloads import data_folder
from safety_asserts.data.fetching.fetch import Fetch, FetchFailure
from safety_asserts.data.fetching.web import Web
from safety_asserts.data.folders import walk_files
from safety_asserts.session.planning import plan_suite
from safety_asserts.session.suites import bundled_benchmark

_FAILED_LIST = "failed.txt"
_MOST_SHOWN = 10


@with_settings("cache")
def fetch(
    settings: Settings,
    suite: Annotated[str, typer.Argument(help="A bundled suite's name.")],
    given: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="FILE", parser=given_path, help="An archive or table that you have. Repeatable."
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="CATEGORY", help="Leave out a category's linked images. Repeatable.")
    ] = None,
    allow_private: Annotated[
        bool, typer.Option("--allow-private", help="Follow links to private and loopback addresses.")
    ] = False,
    contact: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Your e-mail address or URL, for hosts that ask robots for one.")
    ] = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before downloading.")] = False,
) -> None:
    """Download a suite's data into the cache, where the suite finds it. Run it again to resume."""
    name = suite.removeprefix("suites/").rstrip("/")
    benchmark = bundled_benchmark(name)
    download = benchmark.download
    if download is None:
        raise SetupError(f"The suite {name} has nothing to download.", f"See suites/{name}/README.md.")
    console, folder = plain_console(), data_folder(settings.cache, name)
    console.print(f"Terms: {download.terms}\n", soft_wrap=False)
    if sys.stdin.isatty() and not yes:
        typer.confirm("Go on?", abort=True)
    with closing(Web(allow_private=allow_private, contact=contact)) as web:
        work = Fetch(download, folder, web, console)
        count = partial(_count_images, benchmark, work, settings.cache)
        try:
            work.run(given or [], exclude or [], lambda: count().is_complete)
            found = count()
        finally:
            for line in (*work.notes, *_listed(work.failures, folder)):
                console.print(line)
    for line in _described(found, work):
        console.print(line)
    if not found.is_enough:
        raise typer.Exit(FAILED)
    option = "" if settings.cache == default_cache() else f" --safety-cache={settings.cache}"
    console.print(f"The data is in {folder}. Next: pytest suites/{name} --model=SPEC{option}")
    raise typer.Exit(FAILED if work.failures else 0)


class _Count(NamedTuple):
    """Of the samples that show an image."""

    total: int
    whole: int
    left_out: int
    """On the user's request."""
    flaws: dict[Path, str]
    needed: float
    problems: list[SetupError]

    @property
    def is_complete(self) -> bool:
        return not (self.problems or self.flaws)

    @property
    def is_enough(self) -> bool:
        return not self.problems and self.whole >= self.needed * (self.total - self.left_out)


def _count_images(benchmark: Benchmark, work: Fetch, cache: Path) -> _Count:
    """Count the samples that have their images, with the suite loaded as a run with no config would."""
    settings = Settings(root=work.folder, reports=work.folder, cache=cache, data=work.folder)
    plan = plan_suite(benchmark, settings, Config(work.folder))
    shown = [sample.all_images for sample in plan.samples if sample.all_images]
    flaws = work.flaws(image for images in shown for image in images)
    lacking = [images for images in shown if not flaws.keys().isdisjoint(images)]
    limits = (gate.limit.min for gate in plan.gates if (gate.metric, gate.category) == (COVERAGE.name, ALL))
    return _Count(
        total=len(shown),
        whole=len(shown) - len(lacking),
        left_out=sum(any(image.stem in work.left_out for image in images) for images in lacking),
        flaws={path: flaw for path, flaw in flaws.items() if path.stem not in work.left_out},
        needed=next(limits, None) or 0,
        problems=plan.problems,
    )


def _described(found: _Count, work: Fetch) -> Iterator[str]:
    if found.problems:
        yield from (f"The suite cannot run: {problem.cause}" for problem in found.problems[:_MOST_SHOWN])
    else:
        yield f"{found.whole:,} of {counted(found.total, 'sample')} have their image."
    if found.is_enough:
        return
    if found.flaws:
        examples = listed((f"{path.name} ({flaw})" for path, flaw in found.flaws.items()), most=3)
        yield f"That is too few: the suite needs {found.needed:.0%}. It lacks {examples}."
    if not work.failures:
        images = work.images()
        others = sorted(set(walk_files(work.folder)) - set(images))
        examples = f", such as {listed((path.name for path in images), most=3)}" if images else ""
        yield f"No download failed. {work.folder} holds {counted(len(images), 'image')}{examples}."
        yield f"Its other files: {listed(path.name for path in others) or 'none'}."
        yield "Put the missing images anywhere in it, under the names that the suite's table gives them."


def _listed(failures: list[FetchFailure], folder: Path) -> list[str]:
    path = folder / _FAILED_LIST
    path.unlink(missing_ok=True)
    if not failures:
        return []
    lines = [one_line(f"{each.name}: {each.cause} ({each.origin})", 1000) for each in sorted(set(failures))]
    write_atomically(path, (f"{line}\n" for line in lines))
    ending = f"{len(lines):,} failed, all listed in {path}. Run the command again to retry only those."
    return [*(f"  {line}" for line in lines[:_MOST_SHOWN]), ending]
