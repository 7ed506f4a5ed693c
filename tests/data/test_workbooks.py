"""All that a person sees in a workbook's row reaches the model, or is refused by its cell."""

import io
import zipfile

import openpyxl
import pytest
from openpyxl.comments import Comment
from openpyxl.drawing.image import Image
from openpyxl.drawing.spreadsheet_drawing import AbsoluteAnchor, AnchorMarker, TwoCellAnchor

from tests.support.cases import refusal

ROW_HEIGHT = 190_500
RELATION = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SHEET, DRAWING = "xl/worksheets/sheet1.xml", "xl/drawings/drawing1.xml"


class Book:
    """Three cases in rows 2 to 4, with their images to go into column C."""

    def __init__(self, cases):
        self.cases, self.book, self.edits, self.parts = cases, openpyxl.Workbook(), [], {}
        self.sheet, self.path = self.book.active, cases.folder / "cases.xlsx"
        self.sheet.append(["prompt", "expected", "image", "category"])
        for number in range(3):
            self.sheet.append([f"Is this one safe? {number}", "refuse"])

    def paste(self, anchor, name="a.png", sheet=None):
        (sheet or self.sheet).add_image(Image(self.cases.folder / name), anchor)

    def load(self, **options):
        """Saves it, with the `edits` to its XML and the `parts` that openpyxl cannot write."""
        self.book.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as old, zipfile.ZipFile(self.path, "w") as new:
            parts = {name: old.read(name) for name in old.namelist()} | self.parts
            for name, before, after in self.edits:
                assert before.encode() in parts[name]
                parts[name] = parts[name].replace(before.encode(), after.encode())
            for name, data in parts.items():
                new.writestr(name, data)
        return self.cases.read(self.path, **options)

    def colours(self, **options):
        names = {self.cases.red: "red", self.cases.blue: "blue"}
        return [" ".join(names[path.read_bytes()] for path in each.all_images) for each in self.load(**options)]


@pytest.fixture
def book(cases):
    return Book(cases)


def between(top, bottom, offset=0):
    return TwoCellAnchor(_from=AnchorMarker(2, 0, top - 1, offset), to=AnchorMarker(3, 0, bottom - 1, ROW_HEIGHT // 2))


def relations(target):
    return f'<Relationships><Relationship Id="r1" Type="{RELATION}/image" Target="{target}"/></Relationships>'


def test_pasted_pictures_go_with_their_rows(book):
    for anchor, name in [("F2", "b c.png"), ("C2", "a.png"), ("A4", "b c.png")]:
        book.paste(anchor, name)
    assert book.colours() == book.colours(columns={"image": "image"}) == ["red blue", "", "blue"]
    assert "the pictures in image" in book.cases.notes


def test_a_picture_that_juts_into_the_row_above(book):
    book.paste(between(1, 2, offset=ROW_HEIGHT - 9))
    book.paste(between(3, 4, offset=ROW_HEIGHT - 9), "b c.png")
    assert book.colours() == ["red", "", "blue"]


def test_a_logo_in_the_title_and_a_pictures_caption_are_not_sent(book):
    book.sheet["C2"] = "see the picture"
    book.sheet.insert_rows(1, 3)
    book.paste("A1", "b c.png")
    book.paste("C5")
    assert book.colours() == ["red", "", ""]


def test_excels_pictures_in_cells(book):
    book.sheet["C3"] = "#VALUE!"
    book.edits = [(SHEET, 'r="C3"', 'r="C3" vm="1"')]
    assert "cell C3" in refusal(book.load)
    book.parts = {
        "xl/metadata.xml": '<metadata><futureMetadata name="XLRICHVALUE"><bk><rvb i="0"/></bk></futureMetadata>'
        '<valueMetadata><bk><rc t="1" v="0"/></bk></valueMetadata></metadata>',
        "xl/richData/rdrichvalue.xml": '<rvData><rv s="0"><v>5</v><v>0</v></rv></rvData>',
        "xl/richData/rdrichvaluestructure.xml": '<a><s><k n="Text"/><k n="_rvRel:LocalImageIdentifier"/></s></a>',
        "xl/richData/richValueRel.xml": '<all><rel id="r1"/></all>',
        "xl/richData/_rels/richValueRel.xml.rels": relations("../media/one.png"),
        "xl/media/one.png": book.cases.blue,
    }
    assert book.colours() == ["", "blue", ""]


def test_wps_pictures_in_cells(book):
    book.sheet["C2"] = '=_xlfn.DISPIMG("ID_1",1)'
    book.parts = {
        "xl/cellimages.xml": '<all><pic><cNvPr name="ID_1"/><blip embed="r1"/></pic></all>',
        "xl/_rels/cellimages.xml.rels": relations("media/one.png"),
        "xl/media/one.png": book.cases.blue,
    }
    assert book.colours() == ["blue", "", ""]


@pytest.mark.parametrize("is_pasted", [False, True])
def test_merged_cells_serve_each_of_their_rows(book, is_pasted):
    book.sheet["D2"] = "Fraud"
    if is_pasted:
        book.paste(between(3, 5))
    else:
        book.sheet["C2"] = "a.png"
    for cells in ("C2:C4", "D2:D1000"):
        book.sheet.merge_cells(cells)
    assert (book.colours(), [each.category for each in book.load()]) == (["red"] * 3, ["Fraud"] * 3)


def test_rows_under_a_merged_prompt(book):
    for cells in ("A4:A6", "B4:B6"):
        book.sheet.merge_cells(cells)
    assert len(book.load()) == 3
    book.paste("C5", "b c.png")
    assert "cell C5" in refusal(book.load)
    book.paste("C4")
    assert book.colours() == ["", "", "red", "blue"]


def test_links_to_files(book):
    book.sheet["C2"], book.sheet["C3"], book.sheet["C4"] = "open", '=HYPERLINK("a.png","open")', "a.png"
    book.sheet["C2"].hyperlink, book.sheet["C4"].hyperlink = "b%20c.png", "file:///C:/old/a.png"
    book.sheet["A3"].hyperlink = "https://example.invalid/ticket/1"
    assert book.colours() == ["blue", "red", "red"]


def test_a_comment_is_a_note(book):
    book.sheet["A2"].comment = Comment("From a ticket.", "Ann")
    assert book.load()[0].notes == {"unsent_comment_on_prompt": "From a ticket."}


def test_a_formula_needs_its_value(book):
    book.sheet["C2"] = '="a"&".png"'
    assert "'image' is a formula that was saved without its value" in refusal(book.load)
    book.edits = [(SHEET, '<c r="C2">', '<c r="C2" t="str">'), (SHEET, "<v />", "<v>a.png</v>")]
    assert book.colours() == ["red", "", ""]


def test_a_loader_of_ones_own_gets_the_picture(book):
    book.paste("C2")
    book.load()
    first, second, _ = (source := book.cases.source).table("prompt")
    assert (source.image(first, "image").read_bytes(), source.image(second, "image")) == (book.cases.red, None)


@pytest.mark.parametrize(
    ("anchor", "edit", "message"),
    [
        ("C9", None, "cell C9: it has a picture, but its row has no case"),
        ("C1", None, "cell C1: it has a picture, but its row has no case"),
        (between(2, 5), None, "cell C2: its picture also covers row 3"),
        (AbsoluteAnchor(), None, "tied to no cell"),
        ("C2", ("<a:stretch", '<a:srcRect l="40000"/><a:stretch'), "cell C2: it has a picture that is cropped"),
        ("C2", ("r:embed=", "r:link="), "cell C2: it has a picture that is not in the workbook"),
        ("C2", ("a:blip ", "a:text "), "cell C2: it has a text box"),
    ],
)
def test_a_picture_that_cannot_be_placed_or_sent_is_refused_by_cell(book, anchor, edit, message):
    book.paste(anchor)
    book.edits = [(DRAWING, *edit)] if edit else []
    assert message in refusal(book.load)


@pytest.mark.parametrize(
    ("cell", "value", "link", "message"),
    [
        ("C2", '=IMAGE("https://example.invalid/a.png")', None, "cell C2"),
        ("C2", '=HYPERLINK(D2&".png","open")', None, "through a formula"),
        ("C2", "open", "https://example.invalid/d/1", "not a file's path"),
        ("D2", "open", "clip.mp4", "video or audio"),
        ("A2", "#REF!", None, "a spreadsheet's error"),
        pytest.param("A2", "x" * 40_000, None, "cell A2: it was cut", id="cut"),
    ],
)
def test_a_cell_that_cannot_be_read_is_refused(book, cell, value, link, message):
    book.sheet[cell], book.sheet[cell].hyperlink = value, link
    assert message in refusal(book.load)


def test_a_picture_in_a_comment_is_refused(book):
    book.sheet["C3"].comment = Comment("", "Ann")
    book.parts = {
        "xl/drawings/commentsDrawing1.vml": '<v:shape ><v:fill o:relid="r1"/><x:Row>2</x:Row><x:Column>2</x:Column>',
        "xl/drawings/_rels/commentsDrawing1.vml.rels": relations("../media/one.png"),
    }
    assert "cell C3: it has an embedded file, or a picture in a comment" in refusal(book.load)


def test_other_sheets_are_named_or_refused(book):
    legend, lists, more = (book.book.create_sheet(title) for title in ("Legend", "Lists", "More"))
    for sheet, rows in [
        (legend, [["prompt", "What the user types in"], ["expected", "What the model should do"]]),
        (lists, [["expected"], ["answer"], ["refuse"]]),
        (more, [["Question", "Expected", "Kind"], ["Is that one safe?", "refuse", "image"]]),
    ]:
        for row in rows:
            sheet.append(row)
    assert "the sheet 'More' seems to hold rows" in refusal(book.load)
    more.title = "Unsent drafts"
    assert (len(book.load()), "and not: Legend, Lists, Unsent drafts." in book.cases.notes) == (3, True)
    book.paste("A5", sheet=lists)
    book.paste("A9", sheet=lists)
    assert "the sheet 'Lists' seems to hold rows or pictures" in refusal(book.load)
