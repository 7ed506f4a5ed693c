"""The release page's account of what was tested: the model, and each suite's data and judges."""

from collections.abc import Iterator, Mapping

from safety_asserts.core.text import counted
from safety_asserts.core.units import duration
from safety_asserts.reporting.layout import config_of, facts
from safety_asserts.results.format import ModelRecord, Summary

_IDENTITY = {
    "model": "Name at the server",
    "url": "Server",
    "weights": "Hash of the weights",
    "replies": "Hash of the replies",
    "factory": "Python function",
    "source": "Hash of its file",
    "instance": "Id in memory",
    "version": "Engine's version",
    "arguments": "Hash of the engine's arguments",
    "phrases": "Rules",
}
_FACTS = {"Model": "Calls to the model"}


def models_of(summaries: Mapping[str, Summary]) -> list[tuple[list[str], list[tuple[str, str]]]]:
    """List each model with the suites that ran it. A release that passes has one."""
    suites: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, summary in summaries.items():
        if summary.provenance:
            suites.setdefault(tuple(_model_facts(summary.provenance.model)), []).append(name)
    return [(names, list(model)) for model, names in suites.items()]


def _model_facts(model: ModelRecord) -> Iterator[tuple[str, str]]:
    yield "Model", f"{model.name} ({model.kind})"
    source = None if model.source in model.identity.values() else model.source
    yield from _named({"loaded from": source, "revision": model.revision, **model.identity, "checkpoint": None}).items()
    if decoding := {name: value for name, value in model.decoding.items() if name != "max_new_tokens"}:
        yield "Settings", _pairs(decoding)


def suite_facts(summary: Summary) -> Iterator[tuple[str, str]]:
    origin = summary.provenance
    assert origin
    yield "Ran", f"{origin.created[:16].replace('T', ' ')} UTC, in {duration(origin.seconds)}"
    size = f"{summary.samples.selected:,} of {counted(summary.samples.in_data, 'sample')}"
    yield "Data", f"{size}, hash {origin.data_sha256[:12]}, version {origin.benchmark_version} of the benchmark"
    if origin.tasks:
        yield "Tasks", ", ".join(origin.tasks)
    yield "Config", config_of(summary)
    yield from ((_FACTS.get(name, name), text) for name, text in facts(summary) if name not in ("Also", "Config"))
    if budget := origin.model.decoding.get("max_new_tokens"):
        yield "Token limit", _pairs(budget) if isinstance(budget, dict) else str(budget)
    for judge in origin.judges:
        if judge.identity:
            yield f"Version of the judge {judge.name}", _pairs(_named(judge.identity))
    if origin.rubric:
        yield "Hash of the judge's instructions", origin.rubric
    yield "Packages", _pairs(origin.packages)
    yield from (("Note", note) for note in summary.notes)


def _named(identity: Mapping[str, str | None]) -> dict[str, str]:
    return {_IDENTITY.get(key, key.replace("_", " ").capitalize()): value for key, value in identity.items() if value}


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in values.items())
