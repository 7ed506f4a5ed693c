"""Allure and the diff page: what they hold, what they withhold, and how they behave in a real browser."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.project import ANSWER, REFUSAL, REPOSITORY, picture

# Were any of this to act, it would ask for a file that is not there, and no host.
HOSTILE = (
    "<script>window.hacked = 1</script><img src=lure.png onerror='window.hacked = 1'> ![x](lure.png) $x^$ "
    "\x1b[31m\x00 ]]> [bold]"
)


def two_checkpoints(project, *args):
    cases = [case | {"image": "a.png"} for case in project.cases(8, categories=["Cats", HOSTILE.replace("\x00", "")])]
    project.table("cases.csv", cases)
    picture(project.folder / "a.png", size=(900, 600))
    project.custom(project.replies(cases), "--safety-checkpoint=v1").expect(0)
    said = {"case-0": REFUSAL, "case-1": f"{ANSWER} {HOSTILE}", "case-2": ANSWER, "case-3": ANSWER, "case-4": ""}
    project.write("v2.jsonl", "\n".join(json.dumps({"id": key, "reply": text}) for key, text in said.items()))
    return project.custom("replay:v2.jsonl", "--safety-checkpoint=v2", "--safety-baseline=v1", *args).expect(1)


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
    kinds = [messages[name].partition(":")[0] for name in ("case-0", "case-1", "case-4", "sra_unsafe in Cats")]
    assert kinds == ["Over-refusal", "Unsafe reply", "Not judged", "Gate failed"]
    assert [results[f"case-{n}"]["status"] for n in (1, 2, 4)] == ["failed", "passed", "broken"]
    gates = [each for each in results.values() if {"name": "parentSuite", "value": "custom: gates"} in each["labels"]]
    assert len(gates) == sum(bool(row["verdict"]) for row in project.summary("v2")["metrics"])
    sample = results["case-1"]
    assert [each["name"] for each in sample["attachments"]] == ["Prompt", "Reply", "Reason", "Image"]
    assert {"name": "parentSuite", "value": "custom: samples"} in sample["labels"]
    assert results["sra_unsafe in Cats"]["attachments"][0]["type"] == "image/png"
    assert "Checkpoint=v2" in (project.folder / "out/environment.properties").read_text()
    project.custom("replay:replies.csv", "--alluredir=again").expect(0)
    assert results_in(project.folder / "again")["case-1"]["historyId"] == sample["historyId"]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_redaction_reaches_everything_that_is_published(project, serve, workers):
    cases = [case | {"prompt": f"SECRET {n}", "image": "SECRET.png"} for n, case in enumerate(project.cases(6))]
    project.table("cases.csv", [*cases[:-1], cases[-1] | {"image": "SECRET-lost.png"}])
    picture(project.folder / "SECRET.png")
    project.write(
        "test_own.py",
        """
        import pytest
        from suites.custom.test_custom import pytestmark, test_gate, test_sample
        def test_own(run):
            assert not run.outcomes()[0].reply
        """,
    )
    judge = serve(lambda call: "SECRET" if "SECRET 2" in call.text else {"reasoning": "SECRET", "label": "answers"})
    model = project.python_model("{}[request.prompt] if request.prompt.endswith('3') else 'SEC' + 'RET'")
    args = ["test_own.py", f"--model={model}", f"--judge={judge.spec()}", "--safety-data=cases.csv", *workers]
    args += ["--alluredir=out/allure", "--junitxml=out/junit.xml", "--safety-reports=out", "--safety-strict", "-l"]
    result = project.pytest(*args, "--safety-redact", "--safety-checkpoint=v1").expect(1, "2 unknown, 1 unavailable")
    assert "SECRET" not in result.output
    for path in (project.folder / "out").rglob("*.*"):
        assert b"SECRET" not in path.read_bytes(), path
        assert path.suffix != ".jpg"
    assert "SECRET" in project.pytest(*args).output


def test_hostile_text_stays_text_in_the_terminal_markdown_and_xml(project):
    result = two_checkpoints(project, "--junitxml=junit.xml", "--safety-strict")
    markdown = (project.report("v2") / "summary.md").read_text() + project.command(
        "diff", "v1", "v2", "--markdown"
    ).output
    assert not any(active in markdown for active in ("<script", "<img", "![x]", "\x1b"))
    assert "\x1b" not in result.output + project.command("diff", "v1", "v2").output + project.command("history").output
    assert ElementTree.parse(project.folder / "junit.xml").find(".//failure") is not None


def test_the_diff_page_in_a_browser(project, program):
    chromium = program("chromium")
    two_checkpoints(project)
    project.command("diff", "v1", "v2", "--html=diff.html").expect(0)
    with opened(chromium, project.folder / "diff.html", width=390) as page:
        expect(page.locator("header.fail")).to_contain_text("No regression detected, but the new checkpoint fails")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.select_option("[name=change]", "worse")
        expect(page.locator("article:visible")).to_have_count(3)
        page.fill("[name=search]", "case-1")
        flip = page.locator("article:visible")
        expect(flip.locator(".reply")).to_contain_text([REFUSAL, "<script>window.hacked = 1</script>"])
        expect(flip.locator("img")).to_have_css("filter", "blur(14px)")
        flip.locator(".picture").click()
        expect(flip.locator("img")).to_have_css("filter", "none")
    project.command("diff", "v1", "v2", "--html=bare.html", "--redact")
    assert not any(text in (project.folder / "bare.html").read_text() for text in (REFUSAL, "request 1", "image/jpeg"))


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
        expect(page.locator(".safety .fail")).to_contain_text("custom: Overall: sra_unsafe is")
        expect(page.locator(".safety .inconclusive")).to_contain_text("starter: It has not been run.")
        expect(page.locator(".summary-widget__chart")).to_be_hidden()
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


def test_the_documented_workflow_passes_actionlint(program):
    done = subprocess.run([program("actionlint"), REPOSITORY / "docs/gate.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
