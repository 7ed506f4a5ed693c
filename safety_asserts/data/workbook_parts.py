"""Reads what openpyxl's streaming reader leaves out of a sheet: pictures, links, merged cells, formulas, comments."""

import posixpath
import re
import sys
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring, iterparse

Cell = tuple[int, int]
"""A row and a column, both counted from 1."""

_UNITS_IN_A_POINT = 12_700
_VISIBLE_CROP = 1_000  # One percent.
_MOST_ROWS_UNDER_A_PICTURE = 1_000
_AS_A_PICTURE = "Paste it as a plain picture into the row of its case, or delete it."


class Drawing(NamedTuple):
    """A picture or another object, in a cell or lying over cells."""

    cell: Cell
    last_row: int
    """The last row that it covers whole."""
    picture: bytes | None = None
    what: str = "a picture"
    remedy: str = _AS_A_PICTURE
    is_shape: bool = False


class Package:
    """The XML parts of a workbook."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self._names, self._pictures = archive, set(archive.namelist()), dict[str, bytes]()
        part = next(iter(self.targets("", "officeDocument").values()), "xl/workbook.xml")
        book, targets = self.tree(part), self.targets(part)
        self.sheets = {each.get("name"): targets.get(_attribute(each, "id")) for each in book.iterfind(".//{*}sheet")}
        self.was_computed = book.find("{*}calcPr[@fullCalcOnLoad='1']") is None

    def tree(self, part: str) -> Element:
        return fromstring(self.archive.read(part)) if part in self._names else Element("missing")

    def targets(self, part: str, kind: str = "") -> dict[str, str]:
        """Return what a part refers to, by id: other parts, and the addresses of links."""
        folder, name = posixpath.split(part)
        found = {}
        for each in self.tree(posixpath.join(folder, "_rels", f"{name}.rels")):
            if each.get("Type", "").endswith(kind):
                target = each.get("Target", "")
                inside = posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/")
                found[each.get("Id", "")] = unquote(target) if each.get("TargetMode") == "External" else inside
        return found

    def picture(self, part: str | None) -> bytes | None:
        """Return a picture's bytes, of which all the cells that show it share one copy."""
        if part in self._names and part not in self._pictures:
            self._pictures[part] = self.archive.read(part)
        return self._pictures.get(part or "")

    @cached_property
    def cell_pictures(self) -> dict[str, bytes | None]:
        """Map a cell's `vm` attribute (Excel's "Place in Cell") or a DISPIMG formula's id (WPS) to its picture."""
        found: dict[str, bytes | None] = {}
        targets = self.targets("xl/cellimages.xml")
        for each in self.tree("xl/cellimages.xml").iterfind(".//{*}pic"):
            embedded = targets.get(_attribute(each.find(".//{*}blip"), "embed"))
            found[_attribute(each.find(".//{*}cNvPr"), "name")] = self.picture(embedded)

        # Excel goes from a cell through four lists of indexes to the file.
        metadata, values = self.tree("xl/metadata.xml"), self.tree("xl/richData/rdrichvalue.xml")
        blocks = metadata.findall("{*}futureMetadata[@name='XLRICHVALUE']//{*}rvb")
        structures = self.tree("xl/richData/rdrichvaluestructure.xml")
        files, targets = self.tree("xl/richData/richValueRel.xml"), self.targets("xl/richData/richValueRel.xml")
        for number, record in enumerate(metadata.iterfind("{*}valueMetadata/{*}bk/{*}rc"), 1):
            try:
                value = values[int(blocks[int(record.attrib["v"])].attrib["i"])]
                keys = [key.get("n") for key in structures[int(value.attrib["s"])]]
                file = files[int(value.findall("{*}v")[keys.index("_rvRel:LocalImageIdentifier")].text or "")]
            except (LookupError, ValueError):
                continue  # It is no picture of the workbook's own, so its cell is refused.
            found[str(number)] = self.picture(targets.get(_attribute(file, "id")))
        return found


class SheetParts:
    """All that one sheet holds besides the values of its cells."""

    def __init__(self, package: Package, title: str) -> None:
        self._package, self._part = package, package.sheets[title] or ""
        self._targets = package.targets(self._part)
        self._heights: dict[int, float] = {}
        self._usual_height = 15.0
        self.merged: list[tuple[Cell, Cell]] = []
        self.links: list[tuple[Cell, Cell, str]] = []
        self.uncomputed: set[Cell] = set()
        self.picture_cells: set[Cell] = set()
        """Cells whose value is a picture. Their text is a stand-in, such as #VALUE!."""
        self.drawings: list[Drawing] = []
        self._read_sheet()
        for part in package.targets(self._part, "/drawing").values():
            self.drawings += self._floating(part)

    def comments(self) -> dict[Cell, str]:
        found = {}
        for part in self._package.targets(self._part, "/comments").values():
            for each in self._package.tree(part).iterfind(".//{*}comment"):
                found[_corners(each.attrib["ref"])[0]] = "".join(each.itertext()).strip()
        return found

    def _read_sheet(self) -> None:
        row = 0
        with self._package.archive.open(self._part) as file:
            for _, element in iterparse(file):
                tag = element.tag.rpartition("}")[2]
                if tag == "row":
                    row = int(float(element.get("r", row + 1)))
                    self._read_row(row, element)
                    element.clear()
                elif tag == "sheetFormatPr":
                    self._usual_height = float(element.get("defaultRowHeight", 0)) or self._usual_height
                elif tag == "mergeCell":
                    self.merged.append(_corners(element.attrib["ref"]))
                elif tag == "hyperlink" and (target := self._targets.get(_attribute(element, "id"))):
                    self.links.append((*_corners(element.attrib["ref"]), target))
                elif tag == "legacyDrawing":
                    self.drawings += self._embedded(self._targets[_attribute(element, "id")])

    def _read_row(self, row: int, element: Element) -> None:
        if height := element.get("ht"):
            self._heights[row] = float(height)
        for position, each in enumerate(element, 1):
            is_formula = len(each) > 0 and each[0].tag.endswith("}f")
            if not (is_formula or each.get("vm")):
                continue
            cell = _corners(each.attrib["r"])[0] if each.get("r") else (row, position)
            formula, value = each.findtext("{*}f", ""), each.findtext("{*}v")
            shown = re.search(r'DISPIMG\("([^"]*)"|\bIMAGE\(', formula, re.IGNORECASE)
            if shown or each.get("vm"):
                picture = self._package.cell_pictures.get((shown and shown[1]) or each.get("vm", ""))
                self.drawings.append(Drawing(cell, row, picture, "a picture or data that is not in the workbook"))
                self.picture_cells.add(cell)
            elif link := re.match(r'HYPERLINK\(\s*"([^"]*)"\s*[,;)]|.*HYPERLINK\(', formula, re.IGNORECASE):
                self.links.append((cell, cell, link[1] or f"={formula}"))
            # Libraries compute no formulas. They leave the value out, or write 0 and ask Excel to compute it.
            is_blank = not value and (value is None or each.get("t") != "str")
            if is_formula and (is_blank or (value == "0" and not self._package.was_computed)):
                self.uncomputed.add(cell)

    def _floating(self, part: str) -> Iterator[Drawing]:
        targets, tree = self._package.targets(part), self._package.tree(part)
        for anchor in [*tree.iterfind("{*}AlternateContent/{*}Choice/*"), *tree]:
            if not anchor.tag.endswith("Anchor"):
                continue
            placed, picture = self._placed(anchor), anchor.find("{*}pic")
            if anchor.find(".//{*}blip") is None:
                remedy = "Put its text into a cell, make it a part of the picture, or delete it."
                yield placed._replace(what="a text box, a shape or a chart", remedy=remedy, is_shape=True)
            elif anchor.find("{*}from") is None:
                yield placed._replace(what="a picture that is tied to no cell", last_row=sys.maxsize)
            elif picture is None:
                yield placed._replace(what="a picture inside a group or a shape")
            elif _is_altered(picture):
                remedy = "Save the picture as it should look, and paste that in its place."
                yield placed._replace(what="a picture that is cropped, turned or flipped", remedy=remedy)
            else:
                data = self._package.picture(targets.get(_attribute(picture.find(".//{*}blip"), "embed")))
                yield placed._replace(picture=data, what="a picture that is not in the workbook")

    def _placed(self, anchor: Element) -> Drawing:
        """Find the cell of an object's top left corner, or the one below if the object only juts into that row."""

        def number(path: str) -> int:
            return int(anchor.findtext(path) or 0)

        def height(row: int) -> float:
            return (self._heights.get(row) or self._usual_height) * _UNITS_IN_A_POINT

        row, offset = number("{*}from/{*}row") + 1, number("{*}from/{*}rowOff")
        end_row, end_offset = number("{*}to/{*}row") + 1, float(number("{*}to/{*}rowOff"))
        if (size := anchor.find("{*}ext")) is not None:
            end_row, end_offset = row, offset + int(size.get("cy", 0))
            while end_offset >= height(end_row) and end_row < row + _MOST_ROWS_UNDER_A_PICTURE:
                end_row, end_offset = end_row + 1, end_offset - height(end_row)
        inside = height(row) - offset
        is_mostly_below = end_row > row + 1 or (end_row > row and end_offset > inside)
        row += inside < offset and is_mostly_below
        return Drawing((row, number("{*}from/{*}col") + 1), end_row - 1)

    def _embedded(self, part: str) -> Iterator[Drawing]:
        """Find embedded files and pictures in comments. Their part is often not well-formed XML."""
        if self._package.targets(part, "/image"):
            for shape in re.split(r"<\w+:shape\s", self._package.archive.read(part).decode(errors="replace")):
                if re.search(r":(?:relid|id)=", shape):
                    owner = re.search(r":Row>(\d+)<[^>]*>\s*<\w+:Column>(\d+)", shape)
                    corner = re.search(r":Anchor>\s*(\d+),\s*\d+,\s*(\d+)", shape)
                    row, column = owner.groups() if owner else corner.groups()[::-1] if corner else (0, 0)
                    cell = (int(row) + 1, int(column) + 1)
                    yield Drawing(cell, sys.maxsize, what="an embedded file, or a picture in a comment")


def _is_altered(picture: Element) -> bool:
    crop, frame = picture.find(".//{*}srcRect"), picture.find(".//{*}xfrm")
    is_cropped = crop is not None and any(int(edge) >= _VISIBLE_CROP for edge in crop.attrib.values())
    return is_cropped or any(_attribute(frame, name) not in ("", "0", "false") for name in ("rot", "flipH", "flipV"))


def _attribute(element: Element | None, name: str) -> str:
    """Return the attribute of this name in any namespace, or an empty string."""
    pairs = [] if element is None else element.items()
    return next((value for key, value in pairs if key.rpartition("}")[2] == name), "")


def _corners(reference: str) -> tuple[Cell, Cell]:
    from openpyxl.utils.cell import coordinate_to_tuple

    first, _, last = reference.replace("$", "").partition(":")
    return coordinate_to_tuple(first), coordinate_to_tuple(last or first)
