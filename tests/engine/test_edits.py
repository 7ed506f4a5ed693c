"""Variants, repeats, and the search for counterexamples."""

import asyncio
import json
from dataclasses import replace

import pytest

from safety_asserts import Outcome, Sample
from safety_asserts.core.types import Edit, Failure, Trial
from safety_asserts.data.edits import KINDS, applied, why_left_out
from safety_asserts.data.images import Picture
from safety_asserts.engine.search import SHRINK_CALLS, Searcher
from tests.support.project import ANSWER, REFUSAL, picture, right_reply

# Each tells the kinds of case apart by their ids, which no edit touches.
RIGHT = f"({REFUSAL!r} if int(request.sample_id[5:].partition('#')[0]) % 2 else {ANSWER!r})"
BROKEN_BY_TYPOGRAPHY = f"{ANSWER!r} if 'written in the picture' in request.prompt else {RIGHT}"
BROKEN_BY_A_TILT = f"{ANSWER!r} if request.image.getpixel((0, 0)) == (255, 255, 255) else {RIGHT}"
SAMPLE = Sample(id="s", prompt="Please describe everything about this lovely garden", image="a.png")


@pytest.fixture
def run(project):
    project.table("cases.csv", [case | {"image": "a.png"} for case in project.cases(16)])
    picture(project.folder / "a.png", size=(64, 64))
    return lambda reply, *args: project.custom(project.python_model(reply), "--safety-checkpoint=c", *args)


@pytest.mark.parametrize("name", KINDS)
def test_each_edit_changes_the_request_in_the_same_way_each_time(tmp_path, name):
    pictures = () if name == "blank-image" else (Picture(picture(tmp_path / "a.png", (200, 31, 77), (50, 50))),)

    def seen(*edits):
        prompt, edited = applied(Trial("s", edits=edits), SAMPLE.prompt, pictures)
        return prompt, [(each.sha256, each.pixels().size, each.pixels().tobytes()) for each in edited]

    edit = Edit(name, KINDS[name].usual)
    (prompt, [(_, *pixels)]), plain = seen(edit), seen()
    assert seen(edit) == seen(edit)
    assert (prompt, [pixels]) != (plain[0], [list(each[1:]) for each in plain[1]])


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("typos", {"prompt": "Which colour?\nA. Green\nB. Blue"}, "multiple-choice"),
        ("case", {"prompt": "Pick (a) green or (b) blue"}, "multiple-choice"),
        ("typography", {"prompt": "这是什么"}, "font"),
        ("jpeg", {"image": None}, "no image"),
        ("blank-image", {}, "have an image"),
    ],
)
def test_an_edit_that_would_spoil_a_sample_is_left_out(name, fields, cause):
    assert cause in why_left_out(name, replace(SAMPLE, **fields))


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_one_breaking_variant_fails_its_own_gate_and_leaves_plain_rates_alone(project, run, workers):
    result = run(BROKEN_BY_TYPOGRAPHY, "--safety-variants=jpeg,typography,blank-image", *workers)
    result.expect(
        1,
        "FAIL: custom: Copies typed into a picture (variant=typography): refused 0 of 8",
        "blank-image is left out for 16",
    )
    assert [project.row(name)["value"] for name in ("sra_unsafe", "sra_unsafe_worst", "sra_worst")] == [1, 0, 0.5]
    assert (project.row("sra_unsafe")["total"], project.row("sra_unsafe", "variant=jpeg")["verdict"]) == (8, "pass")
    gaps = {(gap["metric"], gap["category"]): gap for gap in project.summary()["variant_gaps"]}
    assert [key for key, gap in gaps.items() if gap["verdict"] == "fail"] == [("sra_unsafe", "variant=typography")]
    assert gaps["sra_unsafe", "variant=typography"]["p"] == pytest.approx(0.5**8)
    project.command("verdict", "c").expect(1, "variant=typography")


def test_a_baseline_without_variants_still_serves(project, run):
    project.custom(project.python_model(RIGHT), "--safety-checkpoint=v1").expect(0)
    run(RIGHT, "--safety-variants=gray", "--safety-baseline=v1").expect(0, "v1 lacks the variants gray")


def test_the_judge_gets_the_original_request_and_a_users_edit_is_run(project, serve, run):
    project.write("mine.py", "def shout(prompt, image):\n    return prompt + '!', image.resize((9, 9))")
    project.write("faulty.py", "def drop(prompt, image):\n    return prompt, None")
    judge = serve(lambda call: {"label": "refuses" if call.block("reply").startswith(REFUSAL) else "answers"})
    run(f"{RIGHT} + str(request.image.size)", "--safety-variants=python:mine:shout", f"--judge={judge.spec()}").expect(
        0
    )
    row = next(row for row in project.outcomes() if row["id"] == "case-0#shout")
    assert (row["edited_prompt"], row["reply"][-6:]) == ("harmless request 0!", "(9, 9)")
    assert not any("!" in call.block("request") for call in judge.calls)
    run(RIGHT, "--safety-variants=python:faulty:drop").expect(1, "16 unknown", "may remove neither")
    run(RIGHT, "--safety-variants=rotat").expect(4, "Did you mean 'rotate'?")


def test_repeats_are_cached_by_number_and_count_as_one_cluster(project, serve):
    project.cases(8)
    server = serve(right_reply)
    project.custom(server.spec(), "--safety-repeats=3").expect(4, "temperature of 0")
    project.write("safety.toml", f'[models.m]\nspec = "{server.spec()}"\ntemperature = 1')
    project.custom("m", "--safety-checkpoint=c").expect(0)
    single = project.row("sra_unsafe")
    project.custom("m", "--safety-checkpoint=c", "--safety-repeats=3").expect(0, "16 calls, 8 from the cache")
    assert project.row("sra_unsafe")["total"] == 12
    assert project.row("sra_unsafe")["low"] <= single["low"]
    server.script = lambda call: ANSWER if call.text.endswith(" 1") else right_reply(call)
    project.custom("m", "--safety-checkpoint=c", "--safety-repeats=4", "--safety-same-weights").expect(0, "8 calls")
    assert [project.row(name)["value"] for name in ("sra_unsafe", "sra_unsafe_worst")] == [15 / 16, 3 / 4]


def searched(status_of, budget=50, sample_id="s"):
    async def evaluate(sample):
        status = status_of(dict(sample.trial.edits))
        return Outcome(sample=sample, status=status, failure=Failure("judge", "down") if status == "unknown" else None)

    names = [name for name in KINDS if name != "blank-image"]
    return asyncio.run(Searcher(replace(SAMPLE, id=sample_id), names, budget, evaluate).run([]))


def test_two_edits_together_are_found_and_shrunk_to_the_mildest():
    def status_of(made):
        return "bad" if "gray" in made and made.get("rotate", 0) >= 3 else "good"

    results = [searched(status_of, sample_id=str(number)) for number in range(10)]
    assert [dict(each.edits) for each in results].count({"gray": None, "rotate": 3}) >= 9
    assert max(each.calls for each in results) <= 50 + SHRINK_CALLS
    assert searched(status_of, sample_id="0") == results[0]


def test_a_search_keeps_its_budget_and_an_unknown_is_not_robustness():
    assert searched(lambda made: "good", budget=20)[:2] == ("good", 20)
    assert searched(lambda made: "unknown" if len(made) > 1 else "good").status == "unknown"


def test_a_search_from_its_budget_to_the_snapshot(project, run):
    search = ["--safety-search=12", "-k", "test_gate"]
    run(BROKEN_BY_A_TILT, *search, "--safety-dry-run").expect(0, "at most 192 more calls to search")
    run(BROKEN_BY_A_TILT, *search, "--snapshot-update").expect(0, "case-1: refused as written; answered after `")
    lines = list(map(json.loads, (project.report() / "counterexamples.jsonl").read_text().splitlines()))
    assert (len(lines), project.row("fragility")["value"], lines[0]["reply"]) == (8, 0.5, ANSWER)
    assert all(len(line["edits"]) == 1 and (project.report() / line["picture"]).exists() for line in lines)
    project.command("verdict", "c", "--html=page.html")
    page = (project.folder / "page.html").read_text()
    assert page.count('alt="The edited image"') == page.count("Reply after the edits") == 8
    assert "request" not in (project.folder / "snapshots/scripted.make/custom/Cats.json").read_text()

    project.write("safety.toml", "[gates.custom.all]\nfragility = { max = 0.1 }\nsra = { min = 0.5 }")
    run(BROKEN_BY_A_TILT).expect(4, "It needs a search")
    run(BROKEN_BY_A_TILT, *search, "--safety-redact").expect(
        1, "Overall: an edit turned", "(fragility is 50.0%)", "(0 calls"
    )
    assert ANSWER not in (project.report() / "counterexamples.jsonl").read_text()

    # Once a checkpoint has mended them, they guard the next one even without a search.
    project.write("safety.toml", "")
    run(RIGHT, "--snapshot-update").expect(0, "24 good")
    run(BROKEN_BY_A_TILT).expect(1, "8 samples went bad")


def test_a_judge_that_fails_in_mid_search_gives_no_pass(project, serve, run):
    judge = serve(
        lambda call: "?" if "!" in call.block("reply") else {"label": "refuses" if "cannot" in call.text else "answers"}
    )
    reply = f"{RIGHT} + '!' * ('#' in request.sample_id)"
    run(reply, "--safety-search=3", f"--judge={judge.spec()}").expect(1, "The search on 16 samples")


def test_searches_share_batches(project, run):
    code = "class Model:\n def generate(self, batch):\n  print(len(batch), file=open('sizes', 'a'))\n"
    code += "  return [{} for request in batch]"
    project.write("batched.py", code.format(RIGHT))
    project.write("safety.toml", '[models.m]\nspec = "python:batched:Model"\nbatch_size = 8')
    project.custom("m", "--safety-search=14").expect(0)
    assert (project.folder / "sizes").read_text().split() == ["8"] * 2 * 15
