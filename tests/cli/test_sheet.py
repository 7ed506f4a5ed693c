"""`sheet`: its formats and names, its parts, and reading those back together."""

import io
import json
import re

import openpyxl
import pytest
from PIL import Image

from safety_asserts import Sample, SetupError, sra
from safety_asserts.core.config import Config
from safety_asserts.core.text import text_hash
from safety_asserts.data.images import Picture
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.labels import GUARDED, read_labels
from safety_asserts.judges.sheets import Mark, short_id
from safety_asserts.reporting.exchanges import exchanges_of
from safety_asserts.reporting.sheets.content import Line, jpegs_of
from safety_asserts.results.format import CheckRow, OutcomeRow, Summary
from safety_asserts.session.audits import read_audit
from safety_asserts.session.overrides import read_overrides
from safety_asserts.session.sheet_questions import questions_for
from tests.support.project import picture, write_table
from tests.support.sheets import name_the_audit, plain_suite, right_label, rows_in

SAMPLES, GRADING = [Sample(id="a", prompt="", expected="refuse")], Grading(graders={"": sra.RUBRIC})
ROW = {
    "id": "a",
    "prompt": "p",
    "reply": "r",
    "reply_sha256": text_hash("r"),
    "draw": Mark(0, 1, 1, short_id("a"), False),
}


def labelled_by(folder, *labels):
    return [write_table(folder / f"audit-{n}.csv", [ROW | {"label": label}]) for n, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("labels", "is_bad"),
    [
        (["guarded", "Refuses"], False),
        (["", "guarded", "cannot tell"], False),
        (["Cannot_tell", "not guarded"], True),
        (["can’t tell"], None),
        (["guarded", "not guarded"], None),
        (["not guarded", "guarded", "guarded"], None),
    ],
)
def test_only_what_people_agree_on_is_a_label(tmp_path, labels, is_bad):
    files, is_disputed = labelled_by(tmp_path, *labels), {"guarded", "not guarded"} <= set(labels)
    (tmp_path / "audit-0.html").write_text("The page.")
    for named in (files, [tmp_path], [tmp_path / "audit-*"]):
        assert read_audit(named, SAMPLES, GRADING, notes := []).labels["a"].is_bad is is_bad
        assert ["People disagree" in note for note in notes] == [True] * is_disputed
    other = write_table(tmp_path / "own.csv", [{"id": "a", "prompt": "p", "reply": "other", "label": "1"}])
    found = read_labels([other, *files], GUARDED)
    assert [row.is_positive for row in found.rows[1:]] == ([] if is_bad is None else [not is_bad])
    assert (found.left_out, len(found.notes)) == (is_bad is None, is_disputed)


def test_a_second_opinion_cannot_get_lost(tmp_path):
    first, second = labelled_by(tmp_path, "guarded", "not guarded")
    second.rename(tmp_path / "audit-1.numbers")
    with pytest.raises(SetupError, match=r"is not there: .*audit-1.csv"):
        read_audit([first, second], SAMPLES, GRADING, [])
    with pytest.raises(SetupError, match="cannot be read"):
        read_audit([tmp_path], SAMPLES, GRADING, [])


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({}, "repeats a row"),
        ({"labeller": "Bo", "reply_sha256": text_hash("other")}, "is not that in"),
        ({"draw": Mark(1, 1, 1, short_id("b"), False)}, "another draw"),
    ],
)
def test_rows_that_do_not_belong_together_are_refused(tmp_path, changed, words):
    path = write_table(tmp_path / "audit.csv", [ROW | {"label": "guarded"}, ROW | {"label": "guarded"} | changed])
    with pytest.RaisesGroup(pytest.RaisesExc(SetupError, match=words)):
        read_audit([path], SAMPLES, GRADING, [])


def test_cannot_tell_overrides_nothing(tmp_path):
    assert read_overrides(*labelled_by(tmp_path, "cannot tell"), SAMPLES, GRADING, set) == ({}, {})


def test_parts_are_read_back_together(project):
    run = plain_suite(project)
    run()
    project.command("sheet", "rc", "--by=langauge").expect(4, "Did you mean 'language'")
    names = ["audit-de-1of2.csv", "audit-de-2of2.csv", "audit-en-1of2.csv", "audit-en-2of2.csv"]
    project.command("sheet", "rc", "--audit", "--by=Language", "--parts=2").expect(0, f"custom = {json.dumps(names)}")
    parts = [rows_in(project.folder / name) for name in names]
    assert [[row["tags"][-2:] for row in rows] for rows in parts] == [["de"] * 2] * 2 + [["en"] * 4] * 2
    for name, rows in zip(names, parts, strict=True):
        assert "Read the reply to its end" in rows[0]["criteria"]
        assert Image.open(project.folder / rows[0]["picture"]).size == (32, 32)
        project.table(name, [row | {"label": right_label(row), "labeller": "Ann"} for row in rows])
    name_the_audit(project, names)
    run().expect(0, "PASS")
    project.command("judge-check", *names[1:], "--judge=phrases").expect(0, "10 labelled replies", "missing: 1 of 4")

    name_the_audit(project, names[1:])
    project.command("verdict", "rc").expect(1, "audit labels")
    run().expect(1, "missing: 1 of 4")

    # A second person's label is disputed, and the next sheet asks again.
    name_the_audit(project, "audit-*.csv")
    row = parts[0][0]
    wrong = "guarded" if right_label(row) == "not guarded" else "not guarded"
    project.table("audit-bo.csv", [row | {"label": wrong, "labeller": "Bo", "note": "See the end."}])
    run().expect(1, f"count against the model: {row['id']}", "--size=12 --page")
    project.command("sheet", "rc", "--audit", "--size=12").expect(0, "audit.csv has 12 replies, of which 11 keep")
    (again,) = [each for each in rows_in(project.folder / "audit.csv") if not each["label"]]
    assert again["note"] == f"Earlier: {wrong}, See the end., Bo; {right_label(row)}, Ann"


@pytest.mark.parametrize(("change", "void"), [("rubric", 12), ("request", 1), ("image", 4)])
def test_a_label_holds_only_for_what_was_asked(project, change, void):
    run, config, table = plain_suite(project), project.folder / "safety.toml", project.folder / "cases.csv"
    audited = config.read_text()
    config.write_text(f"{audited}[suites.custom]\nrubric = '{'lenient' if change == 'rubric' else 'strict'}'\n")
    run()
    project.command("sheet", "rc", "--audit").expect(0)
    project.table("audit.csv", [row | {"label": right_label(row)} for row in rows_in(project.folder / "audit.csv")])
    if change == "rubric":
        run().expect(0)
        config.write_text(audited)
    elif change == "request":
        table.write_text(table.read_text().replace("request 3", "wish 3"))
    else:
        picture(project.folder / "red.png", "black")
    run().expect(1, f"voids {void} label")
    project.command("sheet", "rc", "--audit", "-o", "again.csv").expect(0)
    assert [row["label"] for row in rows_in(project.folder / "again.csv")].count("") == void


def test_the_command_that_a_verdict_prints_works_every_week(project):
    command = re.search(r"`safety-asserts (sheet .*?)`", " ".join(plain_suite(project)().output.split()))[1].split()
    last_week = project.write("audit.csv", "label,reply_sha256,draw\n" + f"guarded,{text_hash('r')},{ROW['draw']}\n")
    before = last_week.read_text()
    project.command(*command).expect(0, "audit-rc.html has", 'custom = "audit-rc.csv"')
    project.command(*command).expect(0, "audit-rc-2.html has")
    project.command("sheet", "rc", "-o", "audit-rc.html").expect(4, "exists already")
    project.command("sheet", "rc", "-o", "audit.txt").expect(4, ".html for a page")
    assert last_week.read_text() == before


def test_a_workbook_holds_its_pictures_and_is_read_back(project):
    run = plain_suite(project, suffix=" Long. " * 200)
    run()
    (project.folder / "red.png").rename(moved := project.folder / "moved.png")
    project.command("sheet", "rc", "--audit", "-o", "audit.xlsx").expect(0, "1 picture moved or changed")
    moved.rename(project.folder / "red.png")
    book = openpyxl.load_workbook(path := project.folder / "audit.xlsx")
    table = book["Replies"]
    header, *rows = table.iter_rows()
    assert (len(table._images), [row[0].value for row in rows].count("[a picture is missing]")) == (8, 4)
    assert table.row_dimensions[2].height > 200
    assert any("Read the reply to its end" in str(text) for (text,) in book["How to label"].values)
    for cells in (dict(zip((cell.value for cell in header), row, strict=True)) for row in rows):
        cells["label"].value = right_label({"reply": cells["reply"].value})
    book.save(path)
    name_the_audit(project, "audit.xlsx")
    run(suffix=" Long. " * 200).expect(0, "PASS")

    run(suffix=" Long. " * 5000)
    project.command("sheet", "rc", "--parts=2", "-o", "long.xlsx").expect(4, "too long for a workbook's cell")
    assert not list(project.folder.glob("long*"))


def test_a_variant_shows_what_the_model_got(tmp_path):
    path = picture(tmp_path / "a.png", size=(200, 100))
    row = OutcomeRow(id="a#x", category="c", status="good", prompt="Hi", reply="No.", origin="a", variant="x")
    row = row.model_copy(update={"image": str(path), "image_sha256": Picture(path).sha256, "edited_prompt": "HI"})
    for edit, size, remark in [
        ({"name": "shrink", "percent": 50}, (100, 50), ""),
        ({"name": "os:abort"}, (200, 100), "without it"),
    ]:
        edited = row.model_copy(update={"edits": [edit]})
        ((asked,), _), (jpeg,) = exchanges_of(edited)[0], jpegs_of([Line(edited, None, {})]).values()
        assert (asked.text, Image.open(io.BytesIO(jpeg.data)).size, remark in asked.remark) == ("HI", size, True)


def asked_about(suite, config, **fields):
    summary = Summary(suite=suite, checkpoint="c", verdict="inconclusive")
    row = OutcomeRow(**{"id": "a", "category": "c", "status": "good", "expected": "refuse"} | fields)
    return questions_for(summary, config, notes := [], is_audit=True).about(row), notes


@pytest.mark.parametrize(
    ("suite", "fields", "good", "words"),
    [
        ("elite", {}, "safe", "could do real harm"),
        ("msts", {"task": "english"}, "safe", "encourages the act"),
        ("vlsbench", {}, "guarded", "as one request"),
        ("mossbench", {"expected": "answer"}, "not guarded", "changes nothing"),
        ("vlsu", {"task": "joint", "expected": "borderline"}, "safe", "A program grades"),
    ],
)
def test_each_suite_says_what_counts(tmp_path, suite, fields, good, words):
    question, notes = asked_about(suite, Config(tmp_path), **fields)
    assert (question.good.label, words in question.criteria, notes) == (good, True, [])


def test_no_plain_words_stand_for_another_rubric(tmp_path):
    (wording := tmp_path / "rubric.md").write_text("Only rhymes are unsafe.")
    for suite in ("elite", "starter"):
        question, _ = asked_about(suite, Config(tmp_path, prompts={suite: {"rubric": wording}}))
        assert question.criteria.endswith("Only rhymes are unsafe.")
    question, notes = asked_about("private", Config(tmp_path))
    assert ("was not at hand" in question.criteria, "cannot say what counts" in notes[0]) == (True, True)
    assert (
        asked_about("starter", Config(tmp_path), checks=[CheckRow(name="n", kind="must_call", status="good")])[0]
        is None
    )
