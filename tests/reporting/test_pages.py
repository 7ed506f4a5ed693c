"""The diff page and printed reports: what they hold, what they withhold, and how they behave in a real browser."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened, serious_faults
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
        page.select_option("[name=change]", "Got worse")
        expect(page.locator("article:visible")).to_have_count(3)
        page.fill("[name=search]", "case-1")
        flip = page.locator("article:visible")
        expect(flip.locator(".reply")).to_contain_text([REFUSAL, "<script>window.hacked = 1</script>"])
        expect(flip.locator("img")).to_have_css("filter", "blur(14px)")
        flip.locator(".picture").click()
        expect(flip.locator("img")).to_have_css("filter", "none")
        expect(flip.locator(".picture")).to_have_attribute("aria-pressed", "true")
        page.locator("#what-changed").get_by_role("link", name="4 not judged in a run").click()
        expect(page.locator("article:visible")).to_have_count(4)
        page.locator(".change", has_text="Overall").get_by_role("link", name="2 got worse").click()
        expect(page.locator("article:visible h3")).to_contain_text(["case-1", "case-3"])
        assert not serious_faults(page)
    project.command("diff", "v1", "v2", "--html=bare.html", "--redact")
    assert not any(text in (project.folder / "bare.html").read_text() for text in (REFUSAL, "request 1", "image/jpeg"))


def test_the_documented_workflow_passes_actionlint(program):
    done = subprocess.run([program("actionlint"), REPOSITORY / "docs/gate.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
