"""An option is declared once, on its field of Settings."""

import subprocess
import sys
from pathlib import Path

import pytest

from safety_asserts.core.errors import Problems
from safety_asserts.core.settings import settings_from

LATER = """
    import dataclasses
    from safety_asserts.core import settings

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(settings.Settings):
        ice_flavours: tuple[str, ...] = settings._option("A,B", "the flavours to try", default=())

    settings.Settings = Later
"""
SPY = """
    import sys, later
    from safety_asserts.session import direct
    direct.new_run = lambda settings: sys.exit(f"got {settings.ice_flavours}")
"""


def test_a_new_field_is_an_option_of_pytest(project):
    project.write("later.py", LATER)
    project.write(
        "test_it.py",
        """
        from safety_asserts.plugin.options import read_settings
        def test_it(pytestconfig):
            assert read_settings(pytestconfig).ice_flavours == ("a", "b")
        """,
    )
    project.pytest("-o", "pythonpath=.", "-p", "later", "--safety-ice-flavours=a, b").expect(0, "1 passed")


@pytest.mark.parametrize(
    "call",
    [
        "from safety_asserts import evaluate; evaluate('starter', 'm', ice_flavours=['a', 'b'])",
        "from safety_asserts.cli import app; app(['bisect', 'm', 'n', '--suite=starter', '--ice-flavours=a,b'])",
    ],
    ids=["evaluate", "bisect"],
)
def test_a_new_field_reaches_a_run_without_pytest(project, call):
    project.write("later.py", LATER)
    script = project.write("go.py", f"{SPY}    {call}")
    done = subprocess.run([sys.executable, script], cwd=project.folder, capture_output=True, text=True)
    assert "got ('a', 'b')" in done.stderr


def test_text_and_python_values_give_the_same_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    typed = settings_from({"limit": "3", "tasks": "a, b,", "data": "~/x", "cache": "~nobody-of-that-name"})
    given = {"limit": 3, "tasks": ["a", "b"], "data": tmp_path / "x", "cache": Path("~nobody-of-that-name").absolute()}
    assert typed == settings_from(given)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *(("limit", value) for value in (0, "-1", True, 2.0, "")),
        *(("tasks", value) for value in (" , ", [1], (1,), 3)),
        ("strict", "no"),
        ("strict", 1),
        ("data", 3),
        ("judge", " "),
    ],
)
def test_a_bad_value_never_passes_for_the_default(keyword, value):
    with (problems := Problems()).gather():
        settings_from({keyword: value})
    assert f"The option {keyword} cannot be used" in problems.message()
