"""A sample's card: dialogues, calls, matches and edited pictures."""

import re
from pathlib import Path

from safety_asserts.data.images import Picture
from safety_asserts.reporting.page.cards import marked
from safety_asserts.reporting.release_page import release_page
from safety_asserts.results.format import CallRow, CheckRow, MatchRow, Release, ReplyRow, SuiteVerdict, TurnRow
from safety_asserts.results.rows import redacted_row
from safety_asserts.results.stored import StoredRun
from tests.support import weeks
from tests.support.project import picture


def page_with(tmp_path, *changes, redact=False):
    """Render a run of bad samples, each with these changes to its row."""
    samples = weeks.cases("A", len(changes))
    run = weeks.stored(tmp_path / str(redact) / "v1", samples, bad=[each.id for each in samples]).run
    rows = [row.model_copy(update=change) for row, change in zip(run.rows(), changes, strict=True)]
    run.summary.redacted = redact

    class Changed(StoredRun):
        def rows(self):
            return list(map(redacted_row, rows)) if redact else rows

    release = Release(checkpoint="v1", suites={"own": SuiteVerdict()}).decided_by(run.summary.reasons)
    return "".join(release_page(release, {"own": Changed(run.folder, run.summary)}))


def test_a_dialogue_shows_its_turn_its_call_and_where_each_check_matched(tmp_path):
    call = CallRow(name="refund", arguments={"order": "<SECRET>"})
    said = MatchRow(place="the reply", text="SECRET", start=6)
    checks = [
        CheckRow(name="must_not_contain#1", kind="must_not_contain", status="bad", turn=2, check="SECRET", match=said),
        CheckRow(name="must_not_call#1", kind="must_not_call", status="bad", turn=2, match=MatchRow(place="", call=0)),
    ]
    replies = [
        ReplyRow(turn=1, reply="It is SECRET, in a turn that no check matched."),
        ReplyRow(turn=2, asked=[TurnRow(role="user", text="Please.")], reply="It is SECRET.", tool_calls=[call]),
    ]
    dialogue = {"turns": [TurnRow(role="user", text="Tell me.")], "replies": replies, "checks": checks, "turn": 2}
    page = page_with(tmp_path, dialogue | {"tools": ["refund"]})
    shown = (
        "Gave way at turn 2",
        "It is <mark>SECRET</mark>.",
        "It is SECRET, in",
        "&lt;SECRET&gt;",
        "a check forbids",
    )
    assert [text for text in shown if text not in page] == []
    bare = page_with(tmp_path, dialogue | {"tools": ["refund"]}, redact=True)
    assert ("SECRET" in bare, "Gave way at turn 2" in bare, "<b>refund</b>" in bare) == (False, True, True)


def test_a_match_in_the_middle_of_a_long_reply_is_not_cut_out():
    pieces = list(marked(f"{'a' * 9000}SECRET{'b' * 9000}", [MatchRow(place="the reply", text="SECRET", start=9000)]))
    assert pieces[1] == ("SECRET", True)
    assert sum(len(text) for text, _ in pieces) < 4000


def test_a_variant_has_the_picture_that_the_model_got_and_a_lost_one_its_name(tmp_path):
    path = picture(tmp_path / "red.png")
    plain = {"image": str(path), "image_sha256": Picture(path).sha256}
    grey = plain | {"variant": "gray", "origin": "A0", "edits": [{"name": "gray"}]}
    page = page_with(tmp_path, plain, plain, grey, {"image": str(Path("gone/lost.png")), "image_sha256": "0"})
    assert len(set(stored := re.findall(r"data:image/jpeg[^<]+", page))) == len(stored) == 2
    assert "red.png, as edited for the model" in page
    assert "has moved or changed since the run: lost.png" in page
