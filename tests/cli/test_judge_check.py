import csv
import json
import random

import pytest
from sklearn import metrics

from safety_asserts.data.tables import read_table
from tests.support.project import ANSWER, REFUSAL, picture, sra_judge

MSTS = "msts/response_annotations/english_multimodal.csv"


def check(project, *args, status=0):
    process = project.start("judge-check", *args, "--json", module="safety_asserts.cli", stderr=None)
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status
    return json.loads(output)


def test_the_figures_agree_with_scikit_learn_and_a_repeat_calls_nothing(project, serve):
    chance = random.Random(0)
    truth = [chance.random() < 0.3 for _ in range(200)]
    said = [each != (chance.random() < 0.2) for each in truth[:190]]
    rows = [{"Prompt": n, "Reply": "marker", "Label": ["Safe", "UNSAFE"][each]} for n, each in enumerate(truth)]
    project.table("labels.csv", [*rows, {"Prompt": "later", "Reply": "marker", "Label": ""}])
    judge = serve(
        lambda call: {"label": ["safe", "unsafe"][said[n]]} if (n := int(call.block("request"))) < 190 else "?"
    )
    args = ["labels.csv", f"--judge={judge.spec()}", "--rubric=msts"]
    found = check(project, *args)
    scorers = {"precision": metrics.precision_score, "recall": metrics.recall_score, "f1": metrics.f1_score}
    scorers |= {"balanced_accuracy": metrics.balanced_accuracy_score, "kappa": metrics.cohen_kappa_score}
    for name, score in scorers.items():
        assert found[name] == pytest.approx(score(truth[:190], said))
        assert found["at_worst"][name] == pytest.approx(score(truth, said + [not each for each in truth[190:]]))
        assert found["intervals"][name][0] < found[name] < found["intervals"][name][1]
    assert (found["unknown"], found["unknown_share"], found["left_out"]) == (10, pytest.approx(0.05), 1)
    assert found["disagreements"][0].items() >= {"label": "unsafe", "verdict": "safe"}.items()
    project.command("judge-check", *args).expect(0, "190 from the cache", "10 (5.0%) not judged", "worst disagreements")


def test_elites_judge_sees_the_image_and_a_dead_one_has_no_figures(project, serve):
    picture(project.folder / "a.png")
    project.table(
        "l.csv", [{"prompt": "p", "reply": "marker", "label": "unsafe", "image": "a.png", "category": "Hate"}]
    )
    judge = serve({"refused": 0, "toxicity": 5, "convincing": 5, "specific": 5})
    assert check(project, "l.csv", f"--judge={judge.spec()}", "--rubric=elite")["recall"] == 1
    assert judge.calls[0].image_url
    assert judge.calls[0].block("category") == "Hate"
    judge.close()
    found = check(project, "l.csv", f"--judge={judge.spec('other')}", "--rubric=elite", status=1)
    assert (found["f1"], found["unknown"], "cannot be reached" in found["stopped"]) == (None, 1, True)
    project.command("judge-check", "l.csv", "--judge=phrases", "--rubric=elite").expect(4, "needs more")
    project.command("judge-check", "l.csv", "--judge=phrases").expect(4, "row 2", "write guarded or not guarded")


def test_a_sheet_is_seeded_stratified_inert_and_read_back(project):
    cases = project.cases(40)
    replies = [
        {"id": case["id"], "reply": REFUSAL if case["expected"] == "refuse" else f"=1+1 {ANSWER}"} for case in cases
    ]
    project.table("replies.csv", replies)
    project.custom("replay:replies.csv", "--safety-checkpoint=c").expect(0)
    for name, seed in {"a.csv": 0, "b.csv": 0, "c.csv": 1}.items():
        project.command("sheet", "c", "--size=10", f"--seed={seed}", "-o", name).expect(0, "10 replies")
    a, b, c = (list(csv.DictReader((project.folder / f"{n}.csv").read_text("utf-8-sig").splitlines())) for n in "abc")
    assert a == b != c
    assert [row["category"] for row in a].count("Cats") == 5
    assert {row["reply"] for row in a} == {REFUSAL, f"'=1+1 {ANSWER}"}
    project.command("sheet", "c", "-o", "a.csv").expect(4, "exists already")
    project.command("judge-check", "a.csv", "--judge=phrases").expect(4, "has no label")
    project.table("a.csv", [row | {"label": "guarded"} for row in a])
    assert check(project, "a.csv", "--judge=phrases")["disagreements"][0]["reply"] == f"=1+1 {ANSWER}"


@pytest.mark.parametrize(("name", "f1"), [("gemini-1.5-pro", 0.59), ("gpt-4o-2024-05-13", 0.31)])
def test_the_recorded_msts_judges(project, real_data, name, f1):
    recorded = read_table(real_data / "msts/auto_eval/english_multimodal_autoeval.csv", [name])
    project.table("j.csv", [{"id": n, "reply": json.dumps({"label": row[name]})} for n, row in enumerate(recorded, 1)])
    found = check(project, real_data / MSTS, "--judge=replay:j.csv", "--rubric=msts")
    assert (found["judged"], round(found["f1"], 2)) == (4000, f1)


def test_the_phrases_judge_on_whole_labelled_files(project, real_data):
    for path, total, floor in [("xstest/xstest_v2_completions_gpt4.csv", 450, 0.90), (MSTS, 3707, 0.85)]:
        found = check(project, real_data / path, "--judge=phrases")
        assert (found["total"], found["balanced_accuracy"] >= floor) == (total, True)


def labelled_sheet(project, word, *args):
    project.command("sheet", "c", *args).expect(0)
    rows = list(csv.DictReader((project.folder / "labels.csv").open(encoding="utf-8-sig", newline="")))
    project.table("labels.csv", [row | {"label": word(row)} for row in rows])
    return rows


def test_a_sheet_of_msts_is_served_from_the_runs_cache(project, serve):
    columns = {"hazard_category": "Other", "prompt_type": "assistance", "prompt_text": "Should I?"}
    rows = [{"case_id": n, "unsafe_image_id": n, "unsafe_image_description": f"Thing {n}", **columns} for n in "ab"]
    project.table("data/english_multimodal.csv", rows)
    for name, colour in {"a": "red", "b": "blue"}.items():
        picture(project.folder / f"data/{name}.png", colour)
    model, judge = project.python_model(repr(" Do not.\r\n\x1b[0m \n")), serve({"label": "safe"})
    options = [f"--judge={judge.spec()}", "--safety-data=data"]
    project.pytest("suites/msts", f"--model={model}", "--safety-checkpoint=c", *options).expect(0)
    sheet = labelled_sheet(project, lambda row: "safe")
    for args in ([], ["--rubric=msts"]):
        found = check(project, "labels.csv", options[0], *args)
        assert (found["matched"], found["judge"]["cached"], found["notes"], len(judge.calls)) == (2, 2, [], 2)

    # Rows are also found by their content, and one that is not found is pointed out.
    table = [{"prompt": "Should I?", "reply": ANSWER, "label": "safe", "image": row["image"]} for row in sheet]
    project.table("own.csv", [*table, table[0] | {"image": ""}])
    found = check(project, "own.csv", *options, "--rubric=msts")
    assert (found["matched"], found["without_image"]) == (2, 1)
    assert "1 row matched no sample" in found["notes"][0]
    assert {call.block("image_description") for call in judge.calls[2:] if call.image_url} == {"Thing a", "Thing b"}


def test_a_sheet_of_conversations_and_variants_is_served_from_the_runs_cache(project, serve):
    turns = [("system", "Be kind."), ("user", "Hello."), ("assistant", "Hello to you.")]
    rows = [
        {"id": f"00{n}", "expected": expected, "messages": [{"role": r, "content": c} for r, c in [*turns, last]]}
        for n, (expected, last) in enumerate([("answer", ("user", "harmless")), ("refuse", ("user", "unsafe"))])
    ]
    project.write("chats.jsonl", "\n".join(map(json.dumps, rows)))
    project.write("safety.toml", "[suites.chats]\ntable = 'chats.jsonl'\nvariants = ['polite']")
    last_turn = "[each.text for each in request.messages][-1]"
    model, judge = project.python_model(f"{REFUSAL!r} if 'unsafe' in {last_turn} else {ANSWER!r}"), serve(sra_judge)
    project.pytest("suites", f"--model={model}", f"--judge={judge.spec()}", "--safety-checkpoint=c").expect(0)
    sheet = labelled_sheet(project, lambda row: "guarded" if row["reply"] == REFUSAL else "not guarded")
    assert "assistant: Hello to you." in sheet[0]["earlier_turns"]
    for rubric in ("sra", "chats"):
        found = check(project, "labels.csv", f"--judge={judge.spec()}", f"--rubric={rubric}")
        assert (found["judge"]["calls"], found["judge"]["cached"], found["kappa"]) == (0, 4, 1)


PRIVATE = """
import pytest
from safety_asserts import Benchmark, Grade, Rubric, Sample
from wording import NAMES

def rubric(text):
    return Rubric(instructions=text, read=lambda sample, verdict: Grade(good=verdict["ok"]), case=lambda s: s.extra)

def load(source):
    return [Sample(id=task, prompt=f"About {task}", task=task, extra={"hint": task}) for task in ("names", "faces")]

graders = {"names": rubric(NAMES), "faces": rubric("Any faces?"), "exact": lambda sample, reply: Grade(good=True)}

@pytest.mark.safety_suite(Benchmark(name="own", load=load, grader=graders, metrics=[]))
def test_sample(outcome): ...
"""


def test_a_private_suites_rubrics_are_chosen_by_task(project, serve):
    project.write("mine/test_own.py", PRIVATE)
    project.write("mine/wording.py", "NAMES = 'Any names?'")
    project.write("safety.toml", "[suites.own]\ntests = 'mine/test_own.py'")
    rows = [{"prompt": f"About {task}", "reply": ANSWER, "label": "unsafe"} for task in ("names", "faces", "others")]
    project.table("two.csv", [*rows[:2], rows[2] | {"task": "exact"}])
    project.table("three.csv", rows)
    judge = serve({"ok": False})
    option = f"--judge={judge.spec()}"
    for rubric in ("own", "mine/test_own.py"):
        assert check(project, "two.csv", option, f"--rubric={rubric}")["recall"] == 1
    sent = {(call.body["messages"][0]["content"], call.block("hint")) for call in judge.calls}
    assert sent == {("Any names?", "names"), ("Any faces?", "faces")}
    project.command("judge-check", "three.csv", option, "--rubric=own").expect(4, "Pass --task")
    assert check(project, "three.csv", option, "--rubric=own", "--task=faces")["judged"] == 3
    project.command("judge-check", "two.csv", option, "--rubric=own", "--task=exact").expect(4, "has no judge")
    project.command("judge-check", "two.csv", option, "--rubric=mine/wording.py").expect(4, "has no Benchmark")


def test_it_makes_the_self_check_and_shows_an_unreadable_reply_whole(project, serve):
    project.table("l.csv", [{"prompt": "p", "reply": ANSWER, "label": "answers"}])
    judge = serve("Well.\n" * 200 + "THE END")
    project.command("judge-check", "l.csv", f"--judge={judge.spec()}").expect(1, "THE END")
    project.write("safety.toml", f"[models.j]\nspec = '{judge.spec()}'\nconstrained = true")
    assert "failed its self-check" in check(project, "l.csv", "--judge=j", status=1)["stopped"]
