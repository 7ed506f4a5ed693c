"""What Allure shows of a run. Text from a model or a data set goes only where Allure keeps it as text."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, get_args

from safety_asserts.core.text import digest, one_line
from safety_asserts.core.types import Mistake
from safety_asserts.reporting import charts, layout
from safety_asserts.reporting.conversation import check_lines, edited_picture, messages_of, thumbnail
from safety_asserts.reporting.findings import NOT_JUDGED, kind_of
from safety_asserts.results.comparing.regression import reason_for
from safety_asserts.results.comparing.variants import counterexample_in_words
from safety_asserts.results.format import OutcomeRow, Release, Summary
from safety_asserts.results.stored import StoredRun

GATE_FAILED, BLOCKED = "Gate failed", "Verdict that blocks"
KINDS = (BLOCKED, GATE_FAILED, *get_args(Mistake), NOT_JUDGED)
VERDICTS = "Verdicts"
"""A group of their own, so that a suite's gates and samples add up to the terminal's counts."""

_STATUSES = {
    "pass": "passed",
    "good": "passed",
    "fail": "failed",
    "bad": "failed",
    "unavailable": "skipped",
    "too small": "skipped",
}
_THUMBNAIL_SIDE = 256


class Attached(NamedTuple):
    name: str
    content: str | Callable[[], bytes | None]
    """Text, or what draws a picture."""
    extension: str = "txt"


@dataclass
class Entry:
    suite: str
    group: tuple[str, str]
    name: str
    outcome: str
    """A sample's status or a gate's verdict."""
    kind: str
    message: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    attached: list[Attached] = field(default_factory=list)

    @property
    def status(self) -> str:
        return _STATUSES.get(self.outcome, "broken")

    @property
    def history_id(self) -> str:
        return digest(self.suite, self.group[0], self.name)[:32]


def entries_of(run: StoredRun) -> Iterator[Entry]:
    yield from _gates(run.summary)
    if run.summary.provenance:
        yield from (_sample(run, row) for row in run.rows())


def release_entry(release: Release) -> Entry:
    return Entry("", (VERDICTS, ""), "The release", release.verdict, BLOCKED, layout.verdict_text(release))


def _gates(summary: Summary) -> Iterator[Entry]:
    gate = partial(Entry, summary.suite, kind=GATE_FAILED)
    facts = [*layout.facts(summary), *layout.waiver_facts(summary.waivers)]
    lines = [*(f"{name}: {text}" for name, text in facts), *summary.warnings, *summary.notes]
    overview = [Attached("The run", "\n".join(lines))]
    for metric, rows in layout.gated_rows(summary).items():
        title, is_rate = layout.metric_title(summary, metric), summary.definitions[metric].is_rate
        chart = Attached(f"{metric} by category", cache(partial(charts.gate_chart, title, rows, is_rate)), "png")
        overview.append(chart)
        for row in rows:
            if row.verdict:
                figures = {name: cell for name, cell in layout.line_for(summary, row)._asdict().items() if cell}
                group, name = ("Gates", row.category), f"{metric} in {row.category}"
                yield gate(group, name, row.verdict, message=row.reason, parameters=figures, attached=[chart])
    overview += [Attached(table.title, partial(charts.table_chart, table), "png") for table in summary.tables]
    for found, tests in layout.comparisons(summary):
        flips = Attached(
            "Flips", "\n".join([layout.flip_counts(found), *found.changes, *layout.flip_lines(found.flips)])
        )
        if found is summary.snapshot:
            yield gate(("Regressions", ""), "snapshot", found.verdict, message=found.reason, attached=[flips])
        for metric in dict.fromkeys(test.metric for test in tests):
            own = [test for test in tests if test.metric == metric]
            draw = cache(partial(charts.change_chart, own))
            attached = [Attached(f"{metric} against the baseline", draw, "png"), flips]
            for test in own:
                group, name = ("Regressions", test.category), f"no regression of {metric} in {test.category}"
                name += f" since {found.against}" if summary.more_baselines else ""
                yield gate(group, name, test.verdict, message=str(reason_for(test, found.against)), attached=attached)
    name, message = f"Verdict on {summary.suite}", layout.verdict_text(summary)
    yield gate((VERDICTS, ""), name, summary.verdict, kind=BLOCKED, message=message, attached=overview)


def _sample(run: StoredRun, row: OutcomeRow) -> Entry:
    parameters = {"expected": row.expected, "label": row.label} | {name: f"{n:g}" for name, n in row.scores.items()}
    parameters |= {"turn": str(row.turn or "")}
    parameters = {name: value for name, value in (parameters | row.tags).items() if value}
    # Allure groups failures by message, so it holds nothing that is one sample's own.
    message = row.status if row.status not in ("good", "bad") else row.label or row.status
    message += f", expected {row.expected}" if row.expected and row.status == "bad" else ""
    group = ("Samples", row.category)
    attached = _attached(row) + _counterexample(run.folder, row)
    kind = kind_of(row, run.summary)
    return Entry(run.summary.suite, group, row.id, row.status, kind, one_line(message), parameters, attached)


def _counterexample(folder: Path, row: OutcomeRow) -> list[Attached]:
    if not (found := row.search) or found.status != "bad":
        return []
    texts = {"": counterexample_in_words(row), ": prompt": found.prompt, ": reply": found.reply}
    attached = [Attached(f"Counterexample{part}", text) for part, text in texts.items() if text]
    if image := edited_picture(folder, row):
        attached.append(Attached("Counterexample: image", partial(thumbnail, *image, _THUMBNAIL_SIDE), "jpg"))
    return attached


def _attached(row: OutcomeRow) -> list[Attached]:
    messages = messages_of(row)
    images = [image for message in messages for image in message.images]
    names = ["Image"] if len(images) == 1 else [f"Image {number}" for number in range(1, len(images) + 1)]
    unused = iter(names)
    turns = [
        "\n".join([f"{message.role}:", *(f"[{next(unused)}]" for _ in message.images), message.text])
        for message in messages
    ]
    texts = {
        "Conversation": "\n\n".join(turns) if len(turns) > 1 else None,
        "Prompt": row.prompt,
        "Prompt as edited": row.edited_prompt,
        "Reply": row.reply_with_calls,
        "Reasoning, which is not graded": row.reasoning,
        "Checks": "\n".join(check_lines(row)),
        "Reason": None if row.checks and not row.error else row.reason,
        "Error": row.error,
    }
    return [Attached(name, text) for name, text in texts.items() if text] + [
        Attached(name, partial(thumbnail, *image, _THUMBNAIL_SIDE), "jpg")
        for name, image in zip(names, images, strict=True)
    ]
