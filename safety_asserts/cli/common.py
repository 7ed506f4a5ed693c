"""What several commands share."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from safety_asserts.benchmarks.benchmark import Benchmark
from safety_asserts.bundled import suite_module, suite_names
from safety_asserts.errors import SetupError, suggest

FAILED, USAGE_ERROR = 1, 4

CacheOption = Annotated[
    Path | None, typer.Option("--cache", "--safety-cache", metavar="DIR", help="Default: your cache folder.")
]


def plain_console(*, stderr: bool = False) -> Console:
    """One that takes no text for markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def bundled_benchmark(name: str) -> Benchmark:
    if name not in suite_names():
        raise SetupError(f"There is no suite {name!r}.", suggest(name, suite_names()))
    benchmark: Benchmark = getattr(import_module(suite_module(name)), name.upper())
    return benchmark
