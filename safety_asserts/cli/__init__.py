"""The `safety-asserts` command: all that is not a test run."""

import io
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from safety_asserts.cli.bisect import bisect
from safety_asserts.cli.cache import cache
from safety_asserts.cli.card import card
from safety_asserts.cli.common import FAILED, USAGE_ERROR, InertStream
from safety_asserts.cli.diff import diff
from safety_asserts.cli.fetch import fetch
from safety_asserts.cli.history import history
from safety_asserts.cli.init import init
from safety_asserts.cli.judge_check import judge_check
from safety_asserts.cli.report import report
from safety_asserts.cli.sheet import sheet
from safety_asserts.cli.ship import ship
from safety_asserts.cli.show import show
from safety_asserts.cli.suites import suites
from safety_asserts.cli.verdict import verdict
from safety_asserts.core.errors import Problems

_TYPERS_USAGE_ERROR = 2

app = typer.Typer(
    help="Set up, decide and record a release, and read its runs. To run the suites: pytest suites --model=SPEC",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They show local variables, which may hold a key.
    rich_markup_mode=None,
)
_COMMANDS = (init, suites, fetch, verdict, ship, card, show, diff, bisect, history, report, judge_check, sheet, cache)
for command in _COMMANDS:
    # Left to itself, --help cuts each sentence at the end of its line.
    app.command(short_help=(command.__doc__ or "").partition(". ")[0].rstrip(".") + ".")(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"safety-asserts {metadata.version('safety-asserts')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A reply may hold what the terminal's encoding lacks.
    sys.stdout = InertStream(sys.stdout)
    problems = Problems()
    with problems.gather():
        try:
            _run_and_flush()
        except BrokenPipeError:  # As with `| head`. Nobody is reading.
            sys.exit(FAILED)
        except OSError as error:
            cause = f"{error.filename or 'A file or the output'} cannot be used: {error.strerror or error}."
            problems.add(cause, "Check the path, its permissions and the free disk space.")
    print(problems.message(for_a_run=False), file=sys.stderr)
    sys.exit(USAGE_ERROR)


def _run_and_flush() -> None:
    try:
        app(prog_name="safety-asserts")
    except SystemExit as ending:
        sys.exit(USAGE_ERROR if ending.code == _TYPERS_USAGE_ERROR else ending.code)
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again as it ends, and print a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise
