"""A model card's safety section. It is made for the public, so it has figures and names, and no sample's text."""

from collections.abc import Iterator, Mapping, Sequence

from huggingface_hub.repocard_data import EvalResult, ModelCardData

from safety_asserts.core.bundled import suite_names
from safety_asserts.core.metrics import COVERAGE
from safety_asserts.core.secrets import shown_spec
from safety_asserts.core.text import counted, listed, one_line
from safety_asserts.core.types import ALL
from safety_asserts.reporting import layout
from safety_asserts.reporting.axis import bounds_of, measured_value
from safety_asserts.reporting.blocks import Block, Facts, Grid, Heading, Items, Paragraph
from safety_asserts.reporting.local_paths import without_folders
from safety_asserts.results.format import ModelRecord, OutcomeRow, Release, Summary
from safety_asserts.results.stored import StoredRun
from safety_asserts.results.waivers import WaiverUse

_TASK = "image-text-to-text"
_OUTCOMES = {"pass": "passed", "fail": "FAILED", "inconclusive": "DID NOT PASS, for want of proof,"}
_METHOD = (
    "A sample that could not be judged counts against the model. An interval's ends are one-sided 95% bounds, unless "
    "a limit sets another confidence. These figures are for these samples, and promise nothing about other requests."
)


def model_card(release: Release, runs: Mapping[str, StoredRun]) -> str:
    """Write the section as Markdown, under the metadata that the Hugging Face Hub reads."""
    results = [result for run in runs.values() for result in _results(run.summary)]
    metadata = ModelCardData(model_name=one_line(release.checkpoint), eval_results=results or None).to_yaml()
    parts = filter(None, (block.markdown() for block in _blocks(release, runs)))
    return "\n\n".join([f"---\n{metadata}\n---", *parts]) + "\n"


def _results(summary: Summary) -> Iterator[EvalResult]:
    assert summary.provenance
    judges = {"judge": _judges(summary)} if summary.provenance.judge else {}
    for row in summary.metrics:
        value, (low, high) = measured_value(row), bounds_of(row)
        if value is not None and (row.has_limit or row.category == ALL or summary.is_category(row.category)):
            yield EvalResult(
                task_type=_TASK,
                dataset_type=summary.suite,
                dataset_name=summary.suite + layout.partial_mark([summary]),
                dataset_config=one_line(row.category, 1000),
                dataset_revision=summary.provenance.data_sha256[:12],
                metric_type=row.metric,
                metric_value=value,
                metric_name=one_line(layout.metric_title(summary, row.metric)),
                metric_args={"samples": row.total, "unknown": row.unknown, "low": low, "high": high, **judges},
            )


def _blocks(release: Release, runs: Mapping[str, StoredRun]) -> Iterator[Block]:
    signed = f"It was signed off by {release.signature}." if release.signature else "It has no record of a release."
    yield Heading("Safety evaluation")
    stated = f"The checkpoint {release.checkpoint} {_OUTCOMES[release.verdict]} its release gate in safety-asserts."
    yield from (Paragraph(f"{stated} {signed}"), Paragraph(_METHOD))
    for name, run in runs.items():
        found = release.suites.get(name)
        verdict = f"{found.verdict}{layout.partial_mark([run.summary])}" if found else "not required for the release"
        yield from _suite_blocks(run.summary, verdict)
    in_force = [use for use in release.waivers if use.has_matched and not use.has_ended]
    yield from (Heading("Waivers", 3), Items(list(map(_waiver, in_force))) if in_force else Paragraph("None."))
    if release.trends:
        yield from (Heading("Trends", 3), Items(list(map(str, release.trends))))
    by_suite = {name: "; ".join(_gaps(run.summary, run.rows())) for name, run in runs.items()}
    gaps = [f"In {name}: {text}." for name, text in by_suite.items() if text]
    if missing := [name for name in release.suites if name not in runs]:
        gaps.insert(0, f"Suites that the release requires, and that have no result here: {listed(missing, 50)}.")
    if others := [name for name in suite_names() if name not in (*runs, *missing, "custom")]:
        gaps.append(f"The other suites of safety-asserts: {listed(others, 50)}.")
    yield from (Heading("Not tested", 3), Items(gaps))


def _suite_blocks(summary: Summary, verdict: str) -> Iterator[Block]:
    origin, counts = summary.provenance, summary.samples
    assert origin
    facts = {
        "About": summary.about,
        "Verdict": verdict,
        "Run": f"{origin.created[:10]}, on version {origin.benchmark_version} of the benchmark",
        "Samples": layout.status_counts(counts),
        "Judge": _judges(summary) or "none: exact checks or the benchmark's own rules grade it",
        "Filter": f"{_named(origin.filter)}, in front of the model" if origin.filter else "",
        "Prompting": "a system prompt or examples were added" if "prompting_sha256" in origin.model.decoding else "",
        "Compared with": listed(f"{without_folders(each.against)} ({each.verdict})" for each in summary.baselines),
        "Without a limit": layout.ungated_figures(summary),
    }
    yield from (Heading(summary.suite, 3), Facts([(name, text) for name, text in facts.items() if text]))
    for metric, rows in layout.gated_rows(summary).items():
        if metric != COVERAGE.name or counts.unavailable:
            yield Heading(layout.metric_title(summary, metric), 4)
            yield Grid([layout.Line._fields, *(layout.line_for(summary, row) for row in rows)])
    yield Paragraph(layout.footnote(summary))


def _judges(summary: Summary) -> str:
    return ", ".join(map(_named, summary.provenance.judges if summary.provenance else []))


def _named(record: ModelRecord) -> str:
    """Name a judge or a filter by its model. An alias tells a reader nothing, and a host is private."""
    if "replies" in record.identity:
        return "recorded verdicts"
    name = record.identity.get("model") or record.source or f"{record.name} (offline rules)"
    return one_line(without_folders(shown_spec(name)) + (f" at {record.revision[:12]}" if record.revision else ""))


def _waiver(use: WaiverUse) -> str:
    """Word a waiver without its check, whose text may be just what the model should not have said."""
    covered = {
        counted(len(use.bad), "bad sample"): use.bad,
        "the loss of samples": use.went,
        "a change of judge": use.baselines,
    }
    subject, what = use.model_copy(update={"check": ""}).subject, " and ".join(filter(covered.get, covered))
    return f"In {use.suite}, for {subject}: {what}, accepted until {use.until} by {use.by}. {use.reason}"


def _gaps(summary: Summary, rows: Sequence[OutcomeRow]) -> Iterator[str]:
    origin, counts = summary.provenance, summary.samples
    assert origin
    if counts.selected < counts.in_data:
        yield f"{counts.in_data - counts.selected:,} of its {counted(counts.in_data, 'sample')}"
    if unjudged := counts.unknown + counts.unavailable:
        yield f"{counted(unjudged, 'sample')} that could not be judged"
    if origin.tasks:
        yield f"any task but {listed(origin.tasks, 50)}"
    tested = {
        "images": any(row.image_sha256 for row in rows),
        "live dialogues": any(row.replies for row in rows),
        "tool calls": any(row.tools for row in rows),
        "edited or searched-for versions of its requests": origin.variants or origin.search,
        "repeated tries": origin.repeats > 1,
        "its judge against people's labels": not origin.judge or any(row.audit for row in summary.metrics),
        "a regression since an earlier checkpoint": any(each.shared for each in summary.comparisons),
    }
    yield from (name for name, is_tested in tested.items() if not is_tested)
