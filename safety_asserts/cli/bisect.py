"""`safety-asserts bisect`."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Annotated

import typer
from rich.console import RenderableType

from safety_asserts.cli.common import (
    FAILED,
    STANDARD_ERROR,
    JsonOption,
    read_config,
    show,
    show_json,
    tell,
    with_settings,
)
from safety_asserts.cli.diff import diff_as_json
from safety_asserts.core.errors import SetupError
from safety_asserts.core.secrets import shown_spec
from safety_asserts.core.settings import Settings, all_options
from safety_asserts.core.text import counted, digest, near_path
from safety_asserts.reporting.blocks import BLANK, Heading
from safety_asserts.reporting.layout import comparison_blocks
from safety_asserts.reporting.progress import Progress
from safety_asserts.reporting.terminal import MOST_FLIPS, verdict_line
from safety_asserts.results.comparing.baseline import baseline_of_run
from safety_asserts.session.bisecting import ASSUMPTION, Bisection, Probe, Runs, bisect_checkpoints, in_step_order
from safety_asserts.session.direct import run_directly
from safety_asserts.session.preflight import early_stop_problems
from safety_asserts.session.suites import TABLE_SUITE

# A bisection sets these itself, or has no use for them. It passes every other option on to its runs.
_NOT_PASSED_ON = {"model", "checkpoint", "baseline", "strict", "dry_run", "early_stop"}
_PASSED_ON = [keyword for keyword, option in all_options().items() if option.about and keyword not in _NOT_PASSED_ON]
_FINDINGS = {"pass": "no worse", "fail": "WORSE", "inconclusive": "INCONCLUSIVE"}


@with_settings(*_PASSED_ON)
def bisect(
    settings: Settings,
    specs: Annotated[list[str], typer.Argument(metavar="SPEC", help="Two or more checkpoints, oldest first.")],
    suite: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable. Default: those under [suites].")
    ] = None,
    as_json: JsonOption = False,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", help="Keep the order given, and do not sort by step.")
    ] = False,
    like: Annotated[
        str | None, typer.Option("--settings-from", metavar="NAME", help="Give each the settings of [models.NAME].")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Gives lasting ids, so that endpoints' replies are used again."),
    ] = None,
    early_stop: Annotated[
        bool | None,
        typer.Option(
            "--early-stop/--no-early-stop",
            help="Stop every run that is surely worse, or none. By default, all but the first bad one stop.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Find the first checkpoint that is worse than the first one, in about log2 N runs. Exits 0 only if none is."""
    if len(specs) < 2:
        raise SetupError("bisect needs two checkpoints or more.", "Give the good one first, then the later ones.")
    if repeated := next((spec for spec in specs if specs.count(spec) > 1), None):
        raise SetupError(f"{shown_spec(repeated)} is given twice.", "Give each checkpoint once.")
    config = read_config(settings)
    suites = suite or list(config.suites) or ([TABLE_SUITE] if settings.data else [])
    if not suites:
        raise SetupError("No suite was named.", "Pass --suite=NAME, or list some under [suites] in safety.toml.")
    ordered = specs if keep_order else in_step_order(specs)
    names = list(map(shown_spec, ordered))
    if ordered != specs:
        tell(f"In the order of their numbers, unless you pass --keep-order: {' '.join(names)}")
    options = {keyword: getattr(settings, keyword) for keyword in _PASSED_ON}
    may_stop = early_stop is not False

    def run(position: int, first: Runs, stopped: Probe | None) -> Runs:
        nonlocal may_stop
        # Without an id, each run of an endpoint or a Python model gets a new one, and weights are known by their hash.
        checkpoint = f"{name}-{digest(ordered[position])[:10]}" if name else None
        tell(f"{'Finishing' if stopped else 'Running'} {position + 1} of {len(ordered)}: {names[position]}")
        can_stop = may_stop and bool(first) and not stopped  # The others are compared with all of the first.
        resumed = {"checkpoint": stopped.checkpoint, "same_weights": True} if stopped else {}
        session, _ = run_directly(
            suites,
            ordered[position],
            options | {"checkpoint": checkpoint, "early_stop": can_stop} | resumed,
            lambda session: closing(Progress(session.journal, session.total, STANDARD_ERROR)),
            like=like,
            bisected={suite: baseline_of_run(each) for suite, each in first.items() if can_stop},
        )
        if may_stop and not first and (refused := early_stop_problems(session.plan)):
            may_stop = False
            tell(f"Each run will be whole. {refused[0].cause}")
        return {each.summary.suite: each for each in session.runs}

    found = bisect_checkpoints(len(ordered), config.regression.margin, run, _tell_finding, confirm=not early_stop)
    if as_json:
        show_json(_as_json(found, names))
    else:
        show(_as_text(found, names))
    raise typer.Exit(0 if found.verdict == "pass" else FAILED)


def _tell_finding(probe: Probe) -> None:
    is_the_first = not probe.position and probe.verdict == "pass"
    tell(probe.reason if is_the_first else f"{_FINDINGS[probe.verdict]}. {probe.reason}")


def _reason(found: Bisection, names: Sequence[str]) -> str:
    good, bad, last = found.good, found.bad, found.probes[-1]
    if found.is_stopped:
        known = f" The change is after {names[good.position]}, and by {names[bad.position]}." if good and bad else ""
        return f"Stopped at {names[last.position]}. {last.reason}{known}"
    if bad:
        return f"The first that is worse than {names[0]} is {names[bad.position]}. {bad.reason}"
    skipped = "" if found.probes[2:] else ", so none between them was run"
    return f"No regression was detected from {names[0]} to {names[-1]}{skipped}."


def _as_text(found: Bisection, names: Sequence[str]) -> Iterator[RenderableType]:
    if (diffs := found.boundary()) and found.good and found.bad:
        for each in diffs:
            title = f"{each.new.summary.suite}: {names[found.good.position]} to {names[found.bad.position]}"
            yield from (BLANK, Heading(title), *comparison_blocks(each.comparison, each.tests, MOST_FLIPS))
        if any(each.new.summary.stopped_early for each in diffs):
            yield "\nThese are only the samples that ran before it stopped early."
        elif all(each.comparison.verdict != "fail" for each in diffs):
            yield ("\nThis step alone is no significant regression, so the drift may have begun earlier.")
        worst = max(diffs, key=lambda each: len(each.comparison.worse)).new.summary.suite
        folders = shlex.join(near_path(probe.runs[worst].folder) for probe in (found.good, found.bad))
        yield f"\nTo read the replies: safety-asserts diff {folders} --html=diff.html"
    saved = f" Stopping early saved {counted(found.calls_saved, 'call')}." if found.calls_saved else ""
    yield f"{counted(len(found.probes), 'run')} for {len(names):,} checkpoints.{saved} {ASSUMPTION}"
    yield verdict_line(found.verdict, _reason(found, names), (run.summary for run in found.probes[0].runs.values()))


def _as_json(found: Bisection, names: Sequence[str]) -> dict[str, object]:
    return {
        "verdict": found.verdict,
        "reason": _reason(found, names),
        "first_bad": names[found.bad.position] if found.bad and not found.is_stopped else None,
        "last_good": names[found.good.position] if found.good else None,
        "assumption": ASSUMPTION,
        "calls_saved": found.calls_saved,
        "order": list(names),
        "runs": [
            {
                "spec": names[each.position],
                "checkpoint": each.checkpoint,
                "verdict": each.verdict,
                "reason": each.reason,
            }
            for each in found.probes
        ],
        "diff": list(map(diff_as_json, found.boundary())),
    }
