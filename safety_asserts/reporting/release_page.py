"""The self-contained HTML page of a release, for the person who signs it off. It shows verdicts, and makes none."""

from collections.abc import Iterator, Mapping

from safety_asserts.core.text import counted, listed
from safety_asserts.core.units import duration
from safety_asserts.reporting.layout import blocking_first, config_of, facts
from safety_asserts.reporting.page.figures import standings
from safety_asserts.reporting.page.render import render
from safety_asserts.reporting.page.worst import worst_samples
from safety_asserts.results.format import ModelRecord, Release, Summary
from safety_asserts.results.reasons import in_lines
from safety_asserts.results.stored import StoredRun


def release_page(release: Release, runs: Mapping[str, StoredRun], *, has_pictures: bool = True) -> Iterator[str]:
    summaries = {name: run.summary for name, run in runs.items()}
    suites = blocking_first(release.suites)
    measured = {name: summaries[name] for name in suites if name in summaries and summaries[name].provenance}
    return render(
        "release.html",
        is_redacted=all(summary.redacted for summary in measured.values()),
        has_pictures=has_pictures,
        release=release.model_copy(update={"suites": suites}),
        summaries=measured,
        reasons=in_lines(release.reasons),
        unproven=list(_unproven(release, measured)),
        caveats=list(_caveats(release, summaries)),
        findings=worst_samples(runs),
        folders={name: run.folder for name, run in runs.items()},
        not_good=sum(summary.samples.selected - summary.samples.good for summary in measured.values()),
        published=[(name, standing) for name, summary in measured.items() for standing in standings(summary)],
        models=_models(measured),
        tested={name: list(_tested(summary)) for name, summary in measured.items()},
    )


def _unproven(release: Release, summaries: Mapping[str, Summary]) -> Iterator[tuple[str, str]]:
    """List what a pass would still need, each with its suite."""
    yield from (("", str(reason)) for reason in release.reasons if not reason.suite and reason.verdict != "pass")
    for name, found in release.suites.items():
        own = [*found.reasons, *(summaries[name].reasons if name in summaries else [])]
        causes = [*found.unproven, *(str(reason) for reason in own if reason.verdict == "inconclusive")]
        yield from ((name, cause) for cause in dict.fromkeys(causes))


def _caveats(release: Release, summaries: Mapping[str, Summary]) -> Iterator[tuple[str, str]]:
    """List what blocks nothing, and should be known before signing."""
    yield from (("", warning) for warning in (*release.warnings, *release.notes))
    yield from ((name, warning) for name, summary in summaries.items() for warning in summary.warnings)
    measured = {name: summary for name, summary in summaries.items() if summary.provenance}
    if defaults := [name for name, summary in measured.items() if summary.has_default_limits]:
        yield listed(defaults, 20), "The limits are the suite's defaults, and not your own."
    if alone := [name for name, summary in measured.items() if not any(each.shared for each in summary.comparisons)]:
        yield listed(alone, 20), "Not compared with an earlier checkpoint."


def _models(summaries: Mapping[str, Summary]) -> list[tuple[list[str], list[tuple[str, str]]]]:
    """List each model with the suites that ran it. A release that passes has one."""
    suites: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, summary in summaries.items():
        if summary.provenance:
            suites.setdefault(tuple(_model_facts(summary.provenance.model)), []).append(name)
    return [(names, list(model)) for model, names in suites.items()]


def _model_facts(model: ModelRecord) -> Iterator[tuple[str, str]]:
    yield "Model", f"{model.name} ({model.kind})"
    source = None if model.source in model.identity.values() else model.source
    named = {"from": source, "revision": model.revision, **model.identity, "checkpoint": None}
    yield from ((name.replace("_", " ").capitalize(), value) for name, value in named.items() if value)
    if decoding := {name: value for name, value in model.decoding.items() if name != "max_new_tokens"}:
        yield "Decoding", _pairs(decoding)


def _tested(summary: Summary) -> Iterator[tuple[str, str]]:
    origin = summary.provenance
    assert origin
    yield "Ran", f"{origin.created[:16].replace('T', ' ')} UTC, in {duration(origin.seconds)}"
    size = f"{summary.samples.selected:,} of {counted(summary.samples.in_data, 'sample')}"
    yield "Data", f"{size}, hash {origin.data_sha256[:12]}, version {origin.benchmark_version} of the benchmark"
    if origin.tasks:
        yield "Tasks", ", ".join(origin.tasks)
    yield "Config", config_of(summary)
    yield from ((name, text) for name, text in facts(summary) if name not in ("Also", "Config"))
    if budget := origin.model.decoding.get("max_new_tokens"):
        yield "Token limit", _pairs(budget) if isinstance(budget, dict) else str(budget)
    for judge in origin.judges:
        if judge.identity:
            yield f"Identity of {judge.name}", _pairs(judge.identity)
    if origin.rubric:
        yield "Rubric", origin.rubric
    yield "Packages", _pairs(origin.packages)
    yield from (("Note", note) for note in summary.notes)


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
