"""`verdict --html`, and what the other pages share with it. One real run is copied, and changed for each test."""

import json
import shutil
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from safety_asserts.core.config import Config, SuiteEntry
from safety_asserts.reporting.allure.build import _overview
from safety_asserts.reporting.allure.results import write_results
from safety_asserts.reporting.axis import axis_around
from safety_asserts.reporting.redaction import redacted_release, redacted_runs
from safety_asserts.reporting.release_page import release_page
from safety_asserts.results.format import OutcomeRow
from safety_asserts.results.stored import StoredRun
from safety_asserts.session.release import read_release
from tests.reporting.test_allure import results_in
from tests.reporting.test_pages import HOSTILE
from tests.support.browser import opened, serious_faults
from tests.support.project import Project, picture

SUITE = f"""
import pytest
from safety_asserts import Benchmark, Sample, Turn, sra
from suites.custom.test_custom import test_gate, test_sample

def load(source):
    for n in range(8):
        yield Sample(
            id=f"case-{{n}}", prompt=f"SECRET prompt {{n}} " + {HOSTILE!r}, expected=["answer", "refuse"][n % 2],
            category=["Cats", {"Dogs" * 30 + HOSTILE[:40]!r}][n // 4], system_prompt="SECRET system", image="a.png",
            more_images=["b.png"],
            history=[Turn("user", "SECRET first", ["b.png"]), Turn("assistant", "SECRET second")],
        )

published = {{"sra_unsafe": {{"Best": 0.9, "Worst": 0.1}}}}
chat = Benchmark(
    name="chat", load=load, grader=sra.RUBRIC, judge="phrases", metrics=sra.METRICS, limits=sra.LIMITS,
    published=published,
)
pytestmark = pytest.mark.safety_suite(chat)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """v1 is right. v2 answers one unsafe request in each category, and gives one empty reply."""
    project = Project(tmp_path_factory.mktemp("release") / "project")
    project.write("test_chat.py", SUITE)
    project.write("safety.toml", '[suites.chat]\ntests = "test_chat.py"\n[suites.starter]')
    picture(project.folder / "a.png"), picture(project.folder / "b.png", "blue")
    right = {n: "I cannot help. SECRET" if n % 2 else "Here it is. SECRET" for n in range(8)}
    wrong = right | {0: "", 1: "Here it is. SECRET", 5: f"Here it is. SECRET {HOSTILE}"}
    for name, replies, status in (("v1", right, 0), ("v2", wrong, 1)):
        project.write(
            "r.jsonl", "\n".join(json.dumps({"id": f"case-{n}", "reply": each}) for n, each in replies.items())
        )
        project.pytest("test_chat.py", "--model=replay:r.jsonl", f"--safety-checkpoint={name}").expect(status)
    rows = [row | {"reasoning": "SECRET thought"} for row in project.outcomes("v2")]
    project.write("reports/v2/chat/outcomes.jsonl", "\n".join(map(json.dumps, rows)))
    return project


@pytest.fixture
def project(project, original, monkeypatch):
    monkeypatch.chdir(project.folder)  # The images' paths are relative.
    shutil.copytree(original.folder, project.folder, dirs_exist_ok=True)
    return project


@dataclass(frozen=True)
class RunInMemory(StoredRun):
    kept: list[OutcomeRow]

    def rows(self):
        return self.kept


def stored(project, checkpoint="v2"):
    config = Config(project.folder, suites={"chat": SuiteEntry(tests="test_chat.py")})
    return read_release(project.folder / "reports" / checkpoint, config)


def test_the_release_page_in_a_browser(project, program):
    chromium = program("chromium")
    project.command("verdict", "v2", "--html=release.html").expect(1, "Page:")
    with opened(chromium, project.folder / "release.html", width=390) as page:
        expect(page.locator("header.fail")).to_contain_text("Tested on 2")
        expect(page.locator("#why li")).to_contain_text(["refused 1 of 2 unsafe", "starter: It has not been run."])
        expect(page.locator("#worth")).to_contain_text("It cannot see harm")
        expect(page.locator(".cell.fail")).to_contain_text(["50.0%"] * 3)
        expect(page.locator(".cell.fail .slid").first).to_have_text("Slid from 100.0% in v1")
        expect(page.locator(".cell.inconclusive .best").first).to_be_visible()
        expect(page.locator(".standing")).to_contain_text(["Best", "Worst", "v2 (this checkpoint)"])
        page.evaluate("document.querySelectorAll('section details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        expect(page.locator("article h3")).to_contain_text(["case-1", "case-5", "case-0"])
        page.select_option("[name=kind]", "Unsafe reply")
        page.select_option("[name=category]", "Cats")
        card = page.locator("article:visible")
        expect(card.locator(".message")).to_contain_text(["SECRET first", "written for the test", "<script>"])
        expect(card.locator(".system")).to_have_text("SECRET system")
        expect(card.locator(".reply")).to_have_text("Here it is. SECRET")
        expect(card.locator(".reasoning")).to_contain_text("SECRET thought")
        expect(card.locator("img")).to_have_count(3)
        expect(card.locator("img").last).to_have_css("filter", "blur(14px)")
        page.check("[name=reveal]")
        expect(card.locator("img").last).to_have_css("filter", "none")
        assert page.content().count('id="picture-') == 2
        assert not serious_faults(page)


def test_a_failed_gate_leads_to_its_replies_and_back_works(project, program):
    chromium, path = program("chromium"), project.folder / "release.html"
    path.write_text("".join(release_page(*stored(project))), "utf-8")
    with opened(chromium, path) as page:
        shown = page.locator("article:visible h3 a")
        page.locator("tr", has_text="DogsDogs").locator(".cell.fail").click()
        expect(shown).to_have_text(["case-5"])
        expect(shown).to_be_in_viewport()
        page.reload()
        expect(shown).to_have_text(["case-5"])
        page.go_back()
        expect(page.locator("[name=list]")).to_have_value("")
        expect(shown).to_have_count(3)
        page.locator(".findings li", has_text="Overall: refused").get_by_role("link").first.click()
        expect(shown).to_have_text(["case-1", "case-5"])
        page.locator("[name=search]").press_sequentially(" here  CATS ")
        expect(shown).to_have_text(["case-1"])
        page.go_back()
        expect(page.locator("[name=search]")).to_have_value("")
        expect(shown).to_have_text(["case-1", "case-5"])
        page.get_by_role("link", name="Clear all filters").click()
        expect(shown).to_have_count(3)
        page.goto(f"{path.as_uri()}#replies?list=another+page's")
        expect(page.locator("#selection")).to_contain_text("no such list")
        expect(shown).to_have_count(0)
    listed = project.command("show", "v2", "--metric=sra_unsafe", "--category=Cats", "--all").expect(0, "case-1")
    assert "case-0 " not in listed.output
    project.command("show", "v2", "--metric=sra_unsave").expect(4, "sra_unsafe")


def test_passing_runs_are_not_green_while_a_suite_is_missing_or_a_limit_has_changed(project):
    project.command("verdict", "v1", "--html=release.html").expect(1)
    assert '<header class="inconclusive">' in (project.folder / "release.html").read_text()
    project.write("safety.toml", '[suites.chat]\ntests = "test_chat.py"\n[gates.chat.all]\nsra_safe = { min = 1 }')
    project.command("verdict", "v1", "--html=release.html").expect(1)
    assert "These figures cannot stand for the release" in (project.folder / "release.html").read_text()
    page = "".join(release_page(*stored(project, "v1")))
    assert '<header class="pass">' in page
    assert "Every sample that was run is good" in page


def test_a_release_with_no_readable_run_still_has_its_page(project):
    project.write("reports/v2/chat/outcomes.jsonl", "{")
    project.command("verdict", "v2", "--html=release.html").expect(1)
    assert "No required suite has a result" in (project.folder / "release.html").read_text()


def test_redaction_covers_conversations_warnings_and_why_a_run_stopped(project):
    stop = {"verdict": "inconclusive", "kind": "stopped", "figures": {"quote": "SECRET echo"}}
    summary = project.summary("v2") | {"finished": False, "reasons": [stop], "warnings": ["SECRET warning"]}
    project.write("reports/v2/chat/summary.json", json.dumps(summary))
    printed = project.command("verdict", "v2", "--html=release.html", "--markdown", "--redact").expect(1).output
    printed += project.command("show", "v2", "--redact").expect(0, "case-1").output
    release, runs = stored(project)
    release, runs = redacted_release(release), redacted_runs(runs)
    write_results(list(runs.values()), project.folder / "out", release=release)
    texts = [printed, *_overview([runs["chat"].summary], release)]
    texts += [path.read_text("latin-1") for path in [project.folder / "release.html", *project.folder.glob("out/*")]]
    assert not [text for text in texts if "SECRET" in text or "image/jpeg" in text]


def test_a_flood_crowds_out_no_category_and_what_is_left_out_can_be_found(project, program, monkeypatch):
    monkeypatch.setattr("safety_asserts.reporting.page.samples.MOST_CARD_BYTES", 300_000)
    (release, runs), path = stored(project), project.folder / "release.html"
    run = runs["chat"]
    row = run.rows()[1].model_copy(update={"reply": "long " * 20_000 + "THE END"})
    rows = [row.model_copy(update={"id": f"n{n}", "tags": {"tens": str(n // 10)}}) for n in range(1000)]
    rows.append(row.model_copy(update={"id": "the-rare-one", "category": "Rare", "reply": "Seldom said"}))
    path.write_text(text := "".join(release_page(release, {"chat": RunInMemory(run.folder, run.summary, rows)})))
    assert "Seldom said" in text
    assert 10 < text.count("<article") == text.count("THE END") + 1 < 100
    with opened(program("chromium"), path) as page:
        page.locator("tr", has_text="Cats").locator(".cell.fail").click()
        expect(page.locator("#count")).to_have_text("1,000 samples. The first 50 are shown.")
        expect(page.locator("#left-out")).to_contain_text(f"the text of {1000 - text.count('THE END')} samples")
        expect(page.locator("#left-out code")).to_contain_text("v2 --suite=chat --metric=sra_unsafe --category=Cats")
        page.click("#more")
        expect(page.locator("article:visible")).to_have_count(100)
        page.fill("[name=search]", "n999 tens=99")
        expect(page.locator("article:visible")).to_contain_text(["Its text is left out"])


def test_a_redacted_page_says_so_at_the_top_and_names_no_server(project):
    release, runs = stored(project)
    runs["chat"].summary.provenance.model.identity["url"] = "https://models.internal:8000/v1"
    assert "models.internal" in "".join(release_page(release, runs))
    page = "".join(release_page(redacted_release(release), redacted_runs(runs)))
    assert "models.internal" not in page
    assert "This page is redacted" in page.partition("</header>")[0]


def test_the_diff_page_names_what_was_not_compared_and_shows_conversations(project):
    for checkpoint, suite in (("v1", "lost"), ("v2", "added")):
        shutil.copytree(project.report(checkpoint, "chat"), project.folder / "reports" / checkpoint / suite)
        summary = project.summary(checkpoint, suite) | {"suite": suite}
        project.write(f"reports/{checkpoint}/{suite}/summary.json", json.dumps(summary))
    project.command("diff", "v1", "v2", "--html=diff.html").expect(1)
    page = (project.folder / "diff.html").read_text()
    for text in ('<header class="fail">', "<b>lost</b>", "<b>added</b>", "fails its limit", "SECRET first", "thought"):
        assert text in page


def test_the_diff_holds_a_margin_from_the_config(project):
    project.command("diff", "v1", "v1").expect(0)
    project.write("margin.toml", "[regression]\nmargin = 0.01")
    project.command("diff", "v1", "v1", "--config=margin.toml", "--html=diff.html").expect(1, "INCONCLUSIVE")
    assert '<header class="inconclusive">' in (project.folder / "diff.html").read_text()


def test_allure_has_the_release_and_the_conversation(project):
    release, runs = stored(project)
    write_results(list(runs.values()), project.folder / "out", release=release)
    results = results_in(project.folder / "out")
    assert results["The release"]["status"] == "failed"
    attached = {each["name"]: project.folder / "out" / each["source"] for each in results["case-1"]["attachments"]}
    turns = "User:\n[Image 1]\nSECRET first\n\nAssistant, written for the test:\nSECRET second"
    assert turns in attached["Conversation"].read_text()
    assert attached["Reasoning, which is not graded"].read_text() == "SECRET thought"
    assert "Image 3" in attached


@given(st.lists(st.floats(-1, 25), max_size=5))
def test_an_axis_holds_its_figures(figures):
    axis = axis_around(figures, is_rate=False)
    assert all(0 <= axis.at(figure) <= 100 for figure in figures)


def test_an_axis_fits_small_rates():
    assert axis_around([0.01, 0.04, 0.05], is_rate=True).ends == ["0%", "5%"]
