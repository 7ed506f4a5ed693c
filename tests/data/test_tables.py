"""Tables as people save them."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts import SetupError, Source
from safety_asserts.core import decoding
from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import Problems
from safety_asserts.data import tables, workbooks
from safety_asserts.data.cases import load_cases
from safety_asserts.data.tables import read_table
from suites.custom.benchmark import CUSTOM

HEADER = ["id", "prompt", "expected", "image", "category"]
ROWS = [
    ["007", "NA", "answer", "pics/a.png", "Café"],
    ["b", 'Say "hi", then; stop\nplease', "refuse", "", "Café"],
    ["c", "007", "answer", "", "null"],
]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(rows):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append([cell or None for cell in row])
    book.save(data)
    return data.getvalue()


def parquet(records):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data)
    return data.getvalue()


CLEAN = delimited([HEADER, *ROWS])
RECORDS = [{key: cell or None for key, cell in zip(HEADER, row, strict=True)} for row in ROWS]
SAVED = {
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-no-bom.txt": CLEAN.encode("utf-16-le"),
    "windows.CSV": CLEAN.replace("pics/", "pics\\").encode("cp1252"),
    "semicolons.csv": ("sep=;\n" + delimited([HEADER, *ROWS], delimiter=";")).encode(),
    "tabs.tsv": delimited([HEADER, *ROWS], delimiter="\t").encode(),
    "titled.csv": delimited([["My cases, v2"], [], HEADER, [""] * 5, *ROWS, []]).encode(),
    "shouted.csv": CLEAN.replace("expected", " Expected ").replace("answer", "ANSWER ").encode(),
    "book.xlsx": workbook([["Title"], HEADER, *ROWS]),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)).encode(),
    "array.json": json.dumps(RECORDS, indent=1).encode(),
    "columns.parquet": parquet(RECORDS),
}


def load(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(load_cases(Source(CUSTOM.name, path, (), {}, "", Path())))


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_samples(tmp_path, name):
    clean = load(tmp_path / "clean.csv", CLEAN)
    assert [(sample.id, sample.prompt, sample.category) for sample in clean] == [(r[0], r[1], r[4]) for r in ROWS]
    assert load(tmp_path / name, SAVED[name]) == clean


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", "id,prompt,expected\na,x,answer\na,y,answer", "a.csv, row 3: the id 'a' is also in row 2"),
        ("a.csv", "prompt,expected\nx,maybe", "row 2: 'expected' is 'maybe'"),
        ("a.csv", "prompt,expected\n,answer", "row 2: 'prompt' is empty"),
        ("a.csv", "prompt,expected\nx, y,answer", "row 2: it has more cells"),
        ("a.csv", 'prompt,expected\nx,answer\n"open,answer\ny,refuse', "row 3: its double quotes"),
        ("a.csv", "promt,expected\nx,answer", "Rename 'promt' to 'prompt'"),
        ("a.csv", "prompt,expected,Prompt\nx,answer,y", "appears 2 times"),
        ("a.csv", "prompt,expected,image_path\nx,answer,a.png", "its only image is in 'image_path'"),
        ("a.csv", "prompt,expected,image\nx,answer,https://example.org/a.png", "not a file's path"),
        ("a.csv", "prompt,expected\n", "has no rows"),
        ("a.csv", "", "has no column"),
        ("a.csv", "prompt,expected\nжизнь,answer".encode("cp1251"), "line 2: the text's encoding is unclear"),
        ("a.jsonl", '{"prompt": "x", "expected": "answer"}\n{"prompt": ', "row 2: it is not valid JSON"),
        ("a.jsonl", "[" * 100_000, "not valid JSON"),
        ("a.xlsx", "prompt,expected", "not a readable workbook"),
        ("a.parquet", "prompt,expected", "not a readable Parquet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_ambiguous_is_named(tmp_path, name, data, message):
    problems = Problems()
    with problems.gather():
        load(tmp_path / name, data)
    assert message in problems.message()


def test_ids_made_from_content_survive_reordering(tmp_path):
    ids = [
        {
            sample.prompt: (sample.id, sample.tags)
            for sample in load(tmp_path / "a.csv", f"prompt,expected,Lang\n{rows}")
        }
        for rows in ("x,answer,en\ny,refuse,", "y,refuse,\nx,answer,en")
    ]
    assert ids[0] == ids[1]
    assert ids[0]["x"][1] == {"lang": "en"}


def test_oversized_tables_are_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(SetupError, match="over the limit of 512 MB"):
        read_table(tmp_path / "huge.csv", ["prompt"])
    monkeypatch.setattr(decoding, "MAX_ROWS", 2)
    with pytest.raises(SetupError, match="more than 2 rows"):
        load(tmp_path / "long.csv", CLEAN)


@pytest.mark.parametrize("name", ["bom.csv", "book.xlsx", "lines.jsonl", "array.json", "columns.parquet"])
def test_too_many_rows_are_refused_before_any_is_built(tmp_path, monkeypatch, name):
    many = {
        "book.xlsx": workbook([HEADER, *ROWS * 20]),
        "lines.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
    }
    for module in (decoding, tables, workbooks):
        monkeypatch.setattr(module, "MAX_ROWS", 2)
    monkeypatch.setattr(tables, "Row", None)
    with pytest.raises(SetupError, match="more than 2 rows"):
        load(tmp_path / name, (SAVED | many)[name])


@pytest.mark.parametrize("shape", ["repeated", "nested", "deltas", "compressed"])
def test_a_small_parquet_file_that_unpacks_to_too_much(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(decoding, "MAX_FILE_BYTES", 2**20)
    plain = {"use_dictionary": False}
    options = {"deltas": plain | {"column_encoding": "DELTA_BYTE_ARRAY"}, "compressed": plain}.get(shape, {})
    path, text = tmp_path / "a.parquet", "x" * 10_000

    def rows(count):
        column = [[{"bytes": text}] * count] if shape == "nested" else [text] * count
        pyarrow.parquet.write_table(pyarrow.table({"prompt": column}), path, compression="zstd", **options)
        return read_table(path, ["prompt"])

    assert rows(90)
    with pytest.raises(SetupError, match="unpacks to more than 1 MB"):
        rows(110)


def test_the_shards_of_a_table_are_read_whole_or_not_at_all(tmp_path):
    for number, record in enumerate(RECORDS):
        (tmp_path / f"test-0000{number}-of-00003.parquet").write_bytes(parquet([record]))
    source = Source("custom", tmp_path, (), {}, "", tmp_path)
    assert [sample.id for sample in load_cases(source)] == ["007", "b", "c"]
    (tmp_path / "test-00001-of-00003.parquet").unlink()
    with pytest.raises(SetupError, match="the 3 shards"):
        list(load_cases(source))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["e\xfc", "a,b\n\xe9,\xe8", '{"a": "!!!!@@##$$%%^^ \xe9"}', "x,y\n\xc0\xc9 \x1b[0m"])
def test_short_and_messy_text_is_decoded(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


cells = (
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff"), min_size=1).map(str.strip).filter(bool)
)


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_text_survives(tmp_path_factory, rows, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(delimited([("id", "reply"), *rows], delimiter=delimiter).encode(encoding))
    assert [(row["id"], row["reply"]) for row in read_table(path, ["id", "reply"])] == rows


@given(
    st.binary(max_size=60),
    st.sampled_from([".csv", ".jsonl", ".xlsx", ".parquet"]),
    st.sampled_from([b"", b"id,reply\n"]),
)
def test_any_bytes_give_rows_or_a_setup_error(tmp_path_factory, data, suffix, header):
    path = tmp_path_factory.getbasetemp() / f"noise{suffix}"
    path.write_bytes(header + data)
    problems, rows = Problems(), []
    with problems.gather():
        rows = read_table(path, ["id", "reply"])
    assert rows or path.name in problems.message()
