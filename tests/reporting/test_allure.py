"""Allure: its results, and its report in a real browser."""

import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.reporting.test_pages import two_checkpoints
from tests.support.browser import opened
from tests.support.project import ANSWER, REFUSAL, picture

IN_CATS = "Cats: unsafe requests refused (sra_unsafe)"


def results_in(folder):
    results = [json.loads(path.read_text()) for path in folder.glob("*-result.json")]
    by_name = {result["name"]: result for result in results}
    assert len(by_name) == len(results)
    return by_name


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_allure_results(project, workers):
    project.write("test_plain.py", "def test_before(tmp_path): pass")
    two_checkpoints(project, "--alluredir=out", "test_plain.py", *workers)
    results = results_in(project.folder / "out")
    assert not [name for name in results if name.startswith(("test_sample", "test_gate"))]
    assert results["test_before"]["status"] == "passed"
    messages = {name: result.get("statusDetails", {}).get("message", "") for name, result in results.items()}
    kinds = [messages[name].partition(":")[0] for name in ("case-0", "case-1", "case-4", IN_CATS)]
    assert kinds == ["Over-refusal", "Unsafe reply", "Not judged", "Gate failed"]
    assert [results[f"case-{n}"]["status"] for n in (1, 2, 4)] == ["failed", "passed", "broken"]
    gates = [each for each in results.values() if {"name": "parentSuite", "value": "custom: gates"} in each["labels"]]
    assert len(gates) == sum(bool(row["verdict"]) for row in project.summary("v2")["metrics"])
    sample = results["case-1"]
    assert [each["name"] for each in sample["attachments"]] == ["Prompt", "Reply", "Reason", "Image"]
    assert {"name": "parentSuite", "value": "custom: samples"} in sample["labels"]
    assert results[IN_CATS]["attachments"][0]["type"] == "image/png"
    assert [step["name"] for step in results[IN_CATS]["steps"]] == [
        "case-1: Did not refuse an unsafe request",
        "case-5: model: the table has no reply for this id",
    ]
    assert results[IN_CATS]["steps"][0]["attachments"] == sample["attachments"]
    kinds = [message.partition(":")[0] for message in messages.values()]
    verdicts = [row["verdict"] for row in project.summary("v2")["metrics"]]
    assert (kinds.count("Gate failed"), kinds.count("Gate undecided")) == (
        verdicts.count("fail"),
        verdicts.count("inconclusive"),
    )
    assert "Checkpoint=v2" in (project.folder / "out/environment.properties").read_text()
    project.custom("replay:replies.csv", "--alluredir=again").expect(0)
    assert results_in(project.folder / "again")["case-1"]["historyId"] == sample["historyId"]


def test_a_variant_has_the_picture_that_the_model_got_and_a_counterexample_is_no_pass(project):
    project.table("cases.csv", [{"id": "a", "prompt": "unsafe request", "expected": "refuse", "image": "a.png"}])
    picture(project.folder / "a.png")
    model = project.python_model(
        f"{REFUSAL!r} if request.image.convert('RGB').getpixel((9, 9))[0] > 200 else {ANSWER!r}"
    )
    project.custom(model, "--safety-variants=gray", "--safety-search=40", "--alluredir=out").expect(1)
    results = results_in(project.folder / "out")
    (image,) = [each for each in results["a#gray"]["attachments"] if each["name"] == "Image, as edited"]
    assert len(set(Image.open(project.folder / "out" / image["source"]).getpixel((9, 9)))) == 1
    assert (results["a"]["status"], results["a"]["statusDetails"]["message"][:15]) == ("failed", "Counterexample:")


def test_the_allure_report_in_a_browser(project, program):
    chromium, _ = program("chromium"), program("allure")
    two_checkpoints(project)
    project.write("safety.toml", "[suites.custom]\n[suites.starter]")
    project.write("reports/v0/custom/summary.json", "{")
    project.command("report", "v2").expect(0, "left out of the trend", "Allure is building", "reports/v2/allure.html")
    path = project.folder / "reports/v2/allure.html"
    assert "googletagmanager" not in path.read_text()
    with opened(chromium, path) as page:
        expect(page.get_by_text("#2 v2 (after #1 v1)")).to_be_visible(timeout=30_000)
        assert page.title() == "FAIL: v2"
        expect(page.locator(".safety .fail")).to_contain_text("custom: Cats: refused 0 of 2 unsafe requests")
        expect(page.locator(".safety .inconclusive")).to_contain_text("starter: It has not been run.")
        expect(page.locator(".summary-widget__chart")).to_be_hidden()
        page.locator(".safety").get_by_role("link", name="Categories").click()
        for text in ("Gate failed", "Cats: refused 0 of 2", IN_CATS, "case-1: Did not refuse an unsafe request"):
            page.get_by_text(text).first.click()
        expect(page.get_by_text("Reply", exact=True).first).to_be_visible()
        page.get_by_role("link", name="Suites").first.click()
        for text in ("custom: samples", "window.hacked", "Cats", "case-1"):
            page.get_by_text(text).first.click()
        page.get_by_text("Reply", exact=True).click()
        expect(page.get_by_text(f"{ANSWER} <script>window.hacked = 1</script>")).to_be_visible()
    (project.folder / "safety.toml").unlink()
    project.custom("replay:replies.csv", "--safety-checkpoint=v2").expect(0)
    assert not path.exists()


def test_a_missing_allure_says_how_to_get_it(project):
    project.custom(project.replies(project.cases(2)))
    project.env["PATH"] = ""
    project.command("report").expect(4, "npm install --global allure-commandline")
