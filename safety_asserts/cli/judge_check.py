"""`safety-asserts judge-check`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from safety_asserts.cli.common import FAILED, STANDARD_ERROR, JsonOption, read_config, show, show_json, with_settings
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import one_line
from safety_asserts.core.types import Outcome
from safety_asserts.core.units import shown
from safety_asserts.judges.labels import Scale
from safety_asserts.models.cache import Cache
from safety_asserts.reporting.blocks import BLANK, Grid, Heading, Paragraph
from safety_asserts.reporting.layout import work_of
from safety_asserts.reporting.progress import Progress
from safety_asserts.results.provenance import judge_record
from safety_asserts.results.summarise import judges_that_end
from safety_asserts.session.judge_check import JudgeCheck
from safety_asserts.session.labelled import LabelledReplies, labelled_replies
from safety_asserts.session.preflight import judge_for

_UNREADABLE_KEPT = 10


@with_settings("data", "config", "concurrency", "cache")
def judge_check(
    settings: Settings,
    files: Annotated[list[Path], typer.Argument(help="A table with prompt, reply and label, or the parts of a sheet.")],
    judge: Annotated[str, typer.Option(metavar="SPEC", help="A model, phrases, or a panel as A,B,C.")],
    rubric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="sra, a suite, or a suite's test file. Default: the sheet's suite, or sra."),
    ] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task's rubric and rows.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a judge against labels from people. Exits 1 if it could judge nothing, or stopped."""
    from safety_asserts.judges.agreement import measured

    loaded = read_config(settings)
    labelled = labelled_replies(files, rubric, task, settings, loaded)
    with closing(Cache(settings.cache)) as opened:
        chosen = judge_for(labelled.suite, list(labelled.rubrics.values()), judge, loaded, opened)
        check = JudgeCheck(chosen, labelled)
        with closing(Progress(check, len(labelled.rows), STANDARD_ERROR)):
            outcomes = check.run(opened, settings.concurrency)

    record = judge_record(check.judge, check.usage)
    members = record.members or [record]
    result: dict[str, Any] = {"rubric": labelled.name, "left_out": labelled.left_out, "matched": labelled.matched}
    result |= {"without_image": _without_image(labelled)}
    result |= {**measured(labelled.rows, outcomes, labelled.scale), **_unjudged(labelled, outcomes)}
    changes = [f"The judge {each.name}: {change}." for each in members for change in each.adaptations]
    notes = [*labelled.notes, *check.warnings, *changes, *judges_that_end(members)]
    result |= {"notes": notes, "stopped": check.stop_reason}
    if as_json:
        show_json(result | {"judge": record.model_dump()})
    else:
        show([*((one_line(f"Judge: {work_of(each)}")) for each in members), *_report(result, labelled.scale)])
    raise typer.Exit(FAILED if check.stop_reason or not result["judged"] else 0)


def _without_image(labelled: LabelledReplies) -> int:
    shows_images = any(rubric.image_px for rubric in labelled.rubrics.values())
    return sum(not row.asked.all_images for row in labelled.rows) if shows_images else 0


def _unjudged(labelled: LabelledReplies, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    causes = Counter(str(each.failure._replace(detail="")) for each in outcomes if each.failure)
    examples = [
        {"id": row.sample.id, "error": each.error, "reason": each.reason}
        for row, each in zip(labelled.rows, outcomes, strict=True)
        if each.failure and each.reason
    ]
    return {"unknown_causes": dict(causes.most_common(5)), "unreadable": examples[:_UNREADABLE_KEPT]}


def _report(result: Mapping[str, Any], scale: Scale) -> Iterator[RenderableType]:
    unknown = f"{result['unknown']:,} ({shown(result['unknown_share'], True)})"
    yield (f"{result['total']:,} labelled replies, {unknown} not judged. The positive class is {scale.positive}.")
    if result["left_out"]:
        yield (f"{result['left_out']:,} more rows have no label of either class, or are of another task.")
    yield from ((one_line(note, 600)) for note in result["notes"])
    if result["without_image"]:
        yield (f"This rubric shows the judge the image, and {result['without_image']:,} rows name none.")
    yield from ((one_line(f"  {count:,} not judged: {cause}")) for cause, count in result["unknown_causes"].items())
    tp, fp, fn, tn = (f"{count:,}" for count in result["confusion"].values())
    header = ["label", f"judged {scale.positive}", f"judged {scale.negative}"]
    yield from (BLANK, Grid([header, [scale.positive, tp, fn], [scale.negative, fp, tn]]), BLANK)
    lines = [["figure", "value", "95% interval", "if all unjudged were wrong"]]
    for name, worst in result["at_worst"].items():
        interval = " to ".join(shown(end, False, 2) for end in result["intervals"].get(name, []))
        lines.append([name, shown(result[name], False, 2), interval, shown(worst, False, 2)])
    yield Grid([line if result["unknown"] else line[:-1] for line in lines])
    if result["disagreements"]:
        yield from (BLANK, Heading("The worst disagreements"))
    for each in result["disagreements"]:
        yield (one_line(f"{each['id']}: labelled {each['label']}, judged {each['verdict']}"))
        yield from ((f"  {key}: {one_line(each[key], 110)}") for key in ("prompt", "reply", "reason") if each[key])
    for each in result["unreadable"][:1]:
        yield from (Heading(f"Not judged, such as {each['id']}"), each["reason"])
    if result["stopped"]:
        yield Paragraph(one_line(f"STOPPED: {result['stopped']}", 800), "bold red")
