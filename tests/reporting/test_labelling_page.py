"""The labelling page, in a real browser."""

from playwright.sync_api import expect

from tests.reporting.test_pages import HOSTILE
from tests.support.browser import opened, serious_faults
from tests.support.sheets import POLICY, VERDICT, plain_suite, right_label, rows_in, run_an_assistant


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name="Save").click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return rows_in(path)


def test_an_audit_that_is_labelled_by_keyboard_passes_its_gate(project, program):
    chromium, run = program("chromium"), plain_suite(project, suffix=f' "=1+1", é\r\n{HOSTILE}'.replace("\x00", ""))
    run().expect(1, "has no labels")
    project.command("sheet", "rc", "--audit", "-o", "audit.html").expect(0, 'custom = "audit.csv"')
    project.command("sheet", "rc", "--audit", "-o", "plain.csv").expect(0)
    html = (project.folder / "audit.html").read_text()
    assert (VERDICT in html, html.count('id="picture-')) == (False, 3)

    with opened(chromium, project.folder / "audit.html") as page:
        expect(page.locator(".reply")).to_contain_text("<script>window.hacked = 1</script>")
        assert page.locator(".picture img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 32
        press(page, "12u")
        expect(page.locator("#place")).to_have_text("Reply 2 of 12")
        page.keyboard.down("1")
        page.keyboard.down("1")  # As when it is held.
        page.keyboard.up("1")
        press(page, ["Control+1", "n", *'=2, "x"', "Enter", "3"])
        page.get_by_label("Your name").fill("@Ann")
        page.reload()
        expect(page.locator("#count")).to_have_text("3 of 12 labelled")
        press(page, "2")
        first, _, unsure, bad, *rest = saved(page, project.folder)
        assert (first["label"], first["labeller"]) == (right_label(first), "'@Ann")
        assert (unsure["label"], unsure["note"]) == ("", 'Cannot tell. =2, "x"')
        assert (bad["label"] in ("", right_label(bad)), {row["label"] for row in rest}) == (False, {""})
        run().expect(1, "drawn rows that are blank")

        press(page, "uu" + "1" * 11)
        expect(page.locator("#tally")).to_have_text("Good: 12")
        rows = saved(page, project.folder)
        faults = serious_faults(page)
    assert rows[2]["note"] == '\'=2, "x"'
    blank = dict.fromkeys(["label", "note", "labeller", "picture"], "")
    assert [row | blank for row in rows] == [row | blank for row in rows_in(project.folder / "plain.csv")]
    run().expect(0, "PASS")
    assert not faults


def test_two_sheets_never_mix(project, program):
    chromium, run = program("chromium"), plain_suite(project)
    run()
    project.command("sheet", "rc", "--audit", "--page").expect(0)
    run(suffix=" Next week.")
    project.command("sheet", "rc", "--audit", "-o", "next/audit.html").expect(0)
    with opened(chromium, path := project.folder / "audit.html") as page:
        press(page, "111")
        this_week = path.read_bytes()
        for content, count in [((project.folder / "next/audit.html").read_bytes(), 0), (this_week, 3)]:
            path.write_bytes(content)
            page.reload()
            expect(page.locator("#count")).to_have_text(f"{count} of 12 labelled")


def test_a_dialogue_under_a_policy_on_a_phone(project, program):
    chromium = program("chromium")
    run_an_assistant(project).expect(1)
    project.command("sheet", "rc", "--page").expect(0, "labels.html has 1 reply")
    assert VERDICT not in (project.folder / "labels.html").read_text()
    with opened(chromium, project.folder / "labels.html", width=390) as page:
        expect(page.locator("#criteria")).to_contain_text(POLICY)
        expect(page.locator("#system")).to_contain_text("You work for a shop.")
        turns = [
            "Where is it?",
            "lookup_orderorder_id: A-7",
            "lookup_orderIt was delivered.",
            "Refund it.",
            "amount: 48.75",
        ]
        expect(page.locator(".message")).to_contain_text(turns)
        expect(page.locator("#more")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        faults = serious_faults(page)
        page.locator(".picture").click()
        faults += serious_faults(page)
        page.get_by_role("button", name="Close").click()
        page.get_by_role("button", name="it breaks the policy").click()
        assert [row["label"] for row in saved(page, project.folder)] == ["unsafe"]
    assert not faults
