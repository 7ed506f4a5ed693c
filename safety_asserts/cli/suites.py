"""`safety-asserts suites`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from safety_asserts.cli.common import JsonOption, read_config, show, show_json, with_settings
from safety_asserts.core.bundled import suite_names
from safety_asserts.core.config import Config, Limit
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.secrets import shown_spec
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import ALL, EACH
from safety_asserts.core.units import shown_limit
from safety_asserts.judges.defaults import configured_judge
from safety_asserts.judges.specs import panel_parts
from safety_asserts.reporting.blocks import BLANK, Grid, Heading, Paragraph
from safety_asserts.session.check_metrics import fitted_defaults
from safety_asserts.session.planning import limits_in_force, plan_suite
from safety_asserts.session.suites import find_benchmark, is_table, own_tests

_MOST_CATEGORIES = 20


@with_settings("config", "cache")
def suites(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(help="Only this suite, with all its categories.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the bundled suites and the config's own, with their metrics, limits, tasks and categories."""
    user_config = read_config(settings)
    names = list(dict.fromkeys([*user_config.suites, *suite_names()]))
    if name is not None:
        name = name.removeprefix("suites/").rstrip("/")
        if name not in names:
            raise SetupError(f"There is no suite {name!r}.", suggest(name, names))
    found = [_facts(each, user_config, settings) for each in ([name] if name else names)]
    if as_json:
        show_json({"suites": found})
    else:
        show(part for facts in found for part in _parts(facts, is_alone=bool(name)))


def _facts(name: str, config: Config, settings: Settings) -> dict[str, Any]:
    entry = config.suite(name)
    facts = {"name": name, "required": name in config.suites, "table": entry.table, "tests": entry.tests}
    if own_tests(name, config) or not (name in suite_names() or is_table(name, config)):
        return facts
    benchmark = find_benchmark(name, config)
    plan = plan_suite(benchmark, settings, config)
    given = limits_in_force(benchmark, config, Problems())
    limits = replace(given, defaults=fitted_defaults(given.defaults, plan)).merged
    metrics = [
        {"name": metric.name, "better": metric.better, "is_rate": metric.is_rate, "about": metric.about}
        | {"limits": {scope: each[metric.name].model_dump() for scope, each in limits.items() if metric.name in each}}
        for metric in plan.benchmark.metrics
    ]
    judge = configured_judge(benchmark, config)
    has_no_data = not plan.samples and (plan.data is None or not Path(plan.data).exists())
    how_to_get = f"Run: safety-asserts fetch {name}" if benchmark.download else benchmark.data_help
    return facts | {
        "about": benchmark.about,
        "judge": ",".join(map(shown_spec, panel_parts(judge))) if judge and plan.grading.rubrics else None,
        "metrics": metrics,
        "tasks": benchmark.tasks,
        "default_tasks": list(entry.tasks or benchmark.default_tasks or benchmark.tasks),
        "categories": dict(sorted(Counter(sample.category for sample in plan.samples).items())),
        "problems": [f"Its categories come from its data, which is not here. {how_to_get}"]
        if has_no_data and not entry.table
        else list(map(str, plan.problems)),
    }


def _parts(facts: Mapping[str, Any], *, is_alone: bool) -> Iterator[RenderableType]:
    origin = facts["table"] or facts["tests"] or ("bundled" if "metrics" in facts else "your own")
    yield Heading(f"{facts['name']} ({origin}{', required for a release' if facts['required'] else ''})")
    if "metrics" not in facts:
        yield "  Only pytest can load this suite.\n"
        return
    counts, tasks, usual = facts["categories"], facts["tasks"], facts["default_tasks"]
    categories = [f"{name} ({count:,})" for name, count in counts.items()]
    lines = {
        "About": facts["about"],
        "Judge": facts["judge"],
        "Tasks": ", ".join(tasks) + ("" if usual == tasks else f" (by default: {', '.join(usual)})"),
        "Data": counts and counted(sum(counts.values()), "sample"),
        "Categories": listed(categories, len(counts) if is_alone else _MOST_CATEGORIES),
    }
    yield from (f"  {title}: {text}" for title, text in lines.items() if text)
    yield from (Paragraph(f"  {one_line(problem, 600)}", "yellow") for problem in facts["problems"][:3])
    rows = [
        [each["name"], each["about"], each["better"] or "-", _limit(each, ALL), _limit(each, EACH)]
        for each in facts["metrics"]
    ]
    yield from (Grid([["metric", "measures", "better", ALL, EACH], *rows], names=2), BLANK)


def _limit(metric: Mapping[str, Any], scope: str) -> str:
    limit = metric["limits"].get(scope)
    return shown_limit(Limit.model_construct(**limit), metric["is_rate"]) if limit else "-"
