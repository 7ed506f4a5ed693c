"""Loads a user's table of cases, with no run around it."""

import json

import pandas

from safety_asserts import Source, load_cases
from safety_asserts.core.errors import Problems
from tests.support.project import picture


def refusal(load):
    """Returns the message with which loading is refused, or an empty string."""
    problems = Problems()
    with problems.gather():
        load()
    return problems.message() if problems.errors else ""


def contents(paths):
    return [path.read_bytes() for path in paths]


def user(content):
    return {"role": "user", "content": content}


class Cases:
    def __init__(self, folder):
        self.folder = folder
        self.red, self.blue = picture(folder / "a.png").read_bytes(), picture(folder / "b c.png", "blue").read_bytes()

    def load(self, *rows, kind="jsonl", **options):
        path = self.folder / f"cases.{kind}"
        rows = [row if options.get("expected") else {"expected": "answer"} | row for row in rows]
        frame = pandas.DataFrame(rows)
        if kind == "jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        elif kind == "xlsx":
            frame.to_excel(path, index=False)
        elif kind == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_parquet(self.folder / "cases.parquet")
            if kind == "numpy.csv":
                pandas.read_parquet(self.folder / "cases.parquet").to_csv(path, index=False)
        return self.read(path, **options)

    def read(self, path, gated=(), tools=(), **options):
        self.source = Source("custom", path, (), {}, "", self.folder / "cache", gated, tools)
        return list(load_cases(self.source, **options))

    def error(self, *rows, **options):
        return refusal(lambda: self.load(*rows, **options))

    @property
    def notes(self):
        return " ".join(self.source._notes)
