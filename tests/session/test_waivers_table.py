"""Reading the waivers' table."""

from datetime import date

import pandas
import pytest

from safety_asserts.core.config import Config, ReleaseSettings
from safety_asserts.core.errors import Problems
from safety_asserts.results.waivers import Waiver
from safety_asserts.session.waivers import check_waivers, described, read_waivers
from tests.support.cases import refusal
from tests.support.project import write_table
from tests.support.weeks import cases, waiver

ROW = {"suite": "own", "id": "A0", "reason": "Known.", "by": "QA", "until": "2030-12-31"}


def read(path):
    return read_waivers(Config(path.parent, release=ReleaseSettings(waivers=path.name)))


def one(tmp_path, **cells):
    (found,) = read(write_table(tmp_path / "waivers.csv", [ROW | cells]))
    return found


@pytest.mark.parametrize(
    "text", ["31/12/2030", "12/31/2030", "31.12.2030", "12/31/30", "31 Dec 2030", "December 31, 2030", "2030/12/31"]
)
def test_a_date_that_has_one_reading_is_read(tmp_path, text):
    assert one(tmp_path, until=text).until == "2030-12-31"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"until": "01/02/2031"}, "ambiguous: it may be 2031-01-02 or 2031-02-01"),
        ({"until": "1-Mar-31"}, "ambiguous"),
        ({"until": "March 2031"}, "lacks its day, month or year"),
        ({"until": "31 December"}, "lacks its day, month or year"),
        *(({"until": text}, "no date") for text in ("never", "47848", "2030-13-01", "2030-02-30")),
        *(({name: ""}, f"{name!r} is empty") for name in ("suite", "reason", "by", "until")),
        ({"id": ""}, "neither an id nor a category"),
        ({"check": "judge"}, "for a whole suite"),
        *(({"at_most": text}, "a number of samples") for text in ("5%", "-1", "2.5", "1,000", "all")),
        ({"at_mots": "3"}, "Did you mean 'at_most'?"),
    ],
)
def test_a_row_that_is_in_doubt_is_refused(tmp_path, cells, message):
    assert message in refusal(lambda: one(tmp_path, **cells))


def test_a_workbook_and_a_typed_table_give_the_same_waivers(tmp_path):
    clean = waiver(category="A", check="went", at_most=3, until="2031-02-01")
    row = clean.model_dump() | {"until": date(2031, 2, 1), "at_most": 3.0, "ticket": "SAFE-12"}
    pandas.DataFrame([row]).to_excel(tmp_path / "waivers.xlsx", index=False)
    typed = "Our waivers\n\nSuite;Category;Check;At most;Reason;By;Until\nOwn; A ;Went;3;Known.;QA;2031-02-01\n;;;;;;\n"
    (tmp_path / "waivers.csv").write_text(typed)
    assert read(tmp_path / "waivers.xlsx") == read(tmp_path / "waivers.csv") == [clean]


def test_a_table_may_be_empty_and_not_missing(tmp_path):
    assert "is no file" in refusal(lambda: read(tmp_path / "waivers.csv"))
    (tmp_path / "waivers.csv").write_text(",".join(ROW))
    assert read(tmp_path / "waivers.csv") == []


def test_a_category_needs_the_most_bad_samples_that_it_may_have():
    rows = [waiver(category="a"), waiver(category="Gone"), waiver(category="A", check="went")]
    check_waivers(rows, cases("A", 1), problems := Problems())
    assert [error.cause for error in problems.errors] == ["own: the waiver of the category a has no at_most."]


@pytest.mark.parametrize("name", sorted(Waiver.model_fields.keys() - {"suite"}))
def test_a_spec_holds_every_cell(name):
    row = waiver(category="A", at_most=1)
    assert described([row]) != described([row.model_copy(update={name: 2 if name == "at_most" else "other"})])
