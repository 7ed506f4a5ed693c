"""Where the bundled suites are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

OPEN_NAMES = ("injection",)
"""Bundled suites whose names users may have given to suites of their own. Theirs win."""


def suites_folder() -> Path:
    package = Path(__file__).parents[1]
    inside = package / "suites"
    return inside if inside.is_dir() else package.parent / "suites"


def suite_names() -> list[str]:
    return sorted(path.parent.name for path in suites_folder().glob("*/__init__.py"))


def suite_module(name: str) -> str:
    """The module that holds a bundled suite's benchmark, as a constant of the suite's name in capitals."""
    is_inside = suites_folder().parent == Path(__file__).parents[1]
    return f"{'safety_asserts.' if is_inside else ''}suites.{name}.benchmark"
