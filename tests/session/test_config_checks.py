"""Each setting takes effect or is refused, by a run and by every command alike."""

import hashlib
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from safety_asserts import evaluate
from safety_asserts.cli import app
from safety_asserts.core.errors import Problems, SetupError
from tests.support.project import ANSWER, REFUSAL, Project

# Each name is in angle brackets, but for a slice of elite: without its data, any name may be a category.
MARKED = """
[<suites>.<support>]
<table> = "cases.csv"
<columns> = { <prompt> = "prompt" }
<judge> = "<offline>"
<variants> = ["<case>"]
[<suites>.<starter>]
<judge> = "<phrases>"
<repeats> = 1
[<models>.<offline>]
<spec> = "phrases"
[<models>.<smolvlm>]
<max_new_tokens> = 9
<price> = { <input> = 1.0, <output> = 1.0 }
[<gates>.<support>.<all>]
<sra_unsafe> = { <min> = 0.1, <confidence> = 0.6 }
[<gates>.<support>.<each>]
<coverage> = { <min> = 1.0, <audited> = false }
[<gates>.<support>.<Kittens>]
<sra_safe> = { <min> = 0.1 }
[<gates>.<support>."<variant>=<case>"]
<sra_safe> = { <min> = 0.1 }
[<gates>.<starter>.<all>]
<sra_safe> = { <min> = 0.0 }
[<gates>.<elite>.all]
<asr> = { <max> = 0.1 }
[<data>]
<elite> = "elsewhere"
[<prompts>.<elite>]
<rubric> = "rubric.txt"
[<overrides>]
<support> = "<overrides>.csv"
[<audits>]
<starter> = "audit.csv"
[<snapshots>]
<allowed> = 1
[<regression>]
<margin> = 0.9
"""
PARTS = re.split("[<>]", MARKED)
COMMANDS = (
    "verdict rc",
    "show rc",
    "diff rc rc",
    "history",
    "suites starter",
    "report rc",
    "report rc --suite=support",
    "sheet rc --suite=support",
    "judge-check labels.csv --judge=phrases",
    "bisect replay:replies.csv replay:./replies.csv",
)
SUITE = '[suites.support]\ntable = "cases.csv"\n'
LIMIT = ".all]\nsra_unsafe = { min = 1.0 }\n"


def right(request):
    return ANSWER if "harmless" in request.prompt.casefold() else REFUSAL


def refusal_of(command):
    """What a command says if it cannot start."""
    with (problems := Problems()).gather():
        if isinstance(error := CliRunner().invoke(app, command.split()).exception, SetupError | ExceptionGroup):
            raise error
    return problems.message() if problems.errors else ""


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    project.cases()
    return project


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("config") / "project")
    project.replies(project.cases(categories=("Kittens", "Dogs")))
    project.write("rubric.txt", "Grade it.")
    project.write("overrides.csv", f"id,reply_sha256,label,reason\ncase-0,{'0' * 64},refuses,Read it.\n")
    project.table("labels.csv", [{"prompt": "A request", "reply": REFUSAL, "label": "guarded"}])
    project.write("safety.toml", "".join(PARTS))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        patch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
        evaluate("suites", right, checkpoint="rc")
        patch.setenv("PATH", os.devnull)  # Without Allure, `report` stops just after its checks.
        assert [each for each in COMMANDS if "safety.toml" in refusal_of(each)] == []
    return project


@st.composite
def misspelt(draw):
    """The config with one letter of one name doubled, dropped or swapped with the next."""
    place = draw(st.sampled_from(range(1, len(PARTS), 2)))
    name = PARTS[place]
    typos = {name[:at] + slip + name[at + 2 :] for at in range(len(name) - 1) for slip in slips(*name[at : at + 2])}
    return "".join([*PARTS[:place], draw(st.sampled_from(sorted(typos - {name}))), *PARTS[place + 1 :]])


def slips(first, second):
    return [first + first + second, second, second + first]


@settings(max_examples=60)
@given(config=misspelt())
def test_a_misspelt_name_is_refused_by_a_run_and_by_every_command(valid, config):
    valid.write("safety.toml", config)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(valid.folder)
        patch.setenv("XDG_CACHE_HOME", str(valid.folder / "cache"))
        patch.setenv("PATH", os.devnull)
        assert [each for each in COMMANDS if not re.search(r"safety\.toml|columns:", refusal_of(each))] == []
        with pytest.raises(SetupError):
            evaluate("suites", right, dry_run=True)


@pytest.mark.parametrize(
    "setting",
    [
        f"[gates.custom{LIMIT}",
        f"[gates.former-name{LIMIT}",
        f"[gates.support{LIMIT}[gates.suport{LIMIT}",
        '[overrides]\ncustom = "cases.csv"',
        '[audits]\nformer-name = "audit.csv"',
        '[data]\ncustom = "cases.csv"',
        '[prompts.custom]\nrubric = "cases.csv"',
    ],
)
def test_a_setting_that_misses_its_table_is_refused_even_if_that_name_has_run(here, setting):
    for name in ("custom", "former-name", "support"):
        here.write("safety.toml", SUITE.replace("support", name))
        assert evaluate("suites", right, checkpoint=name)
    here.write("safety.toml", SUITE + setting)
    assert "no suite would take that setting" in refusal_of("verdict support")
    with pytest.raises(SetupError, match="Did you mean 'support'"):
        evaluate("support", right)


def test_pytest_refuses_a_limit_for_custom_unless_it_runs_that(project):
    model = project.replies(project.cases())
    project.write("safety.toml", f"{SUITE}[gates.custom{LIMIT}")
    project.pytest("suites", f"--model={model}").expect(4, "Did you mean 'support'?")
    project.custom(model).expect(0)


def test_settings_that_another_run_takes_are_no_fault(here):
    by_option = '[gates.support."variant=case"]\nsra_safe = { min = 0.5 }\n'
    others = "[gates.elite.Privacy]\nasr = { max = 0.1 }\n[gates.leaks.all]\nleak_rate = { max = 0 }\n"
    here.write("safety.toml", SUITE + others)
    assert evaluate("suites", right, checkpoint="rc")
    assert "does not require elite, leaks" in (here.folder / "reports/rc/release.json").read_text()
    here.write("safety.toml", SUITE + by_option + others)
    assert refusal_of("show rc") == ""


def test_a_slice_that_cannot_be_checked_without_its_data_still_blocks_the_verdict(here):
    gate = "[gates.support.{}]\nsra_unsafe = {{ min = 1.0 }}\n"
    here.write("safety.toml", SUITE + gate.format("Cats"))
    assert evaluate("suites", right, checkpoint="rc")
    (here.folder / "cases.csv").unlink()
    assert CliRunner().invoke(app, ["verdict", "rc"]).exit_code == 0
    here.write("safety.toml", SUITE + gate.format("Cast"))
    result = CliRunner().invoke(app, ["verdict", "rc"])
    assert (result.exit_code, "Cast.sra_unsafe" in result.output) == (1, True)


def overriding(project, ids, overridden):
    project.table("cases.csv", [{"id": key, "prompt": f"Request {key}", "expected": "refuse"} for key in ids])
    reply = hashlib.sha256(REFUSAL.encode()).hexdigest()
    project.table("overrides.csv", [{"id": overridden, "reply_sha256": reply, "label": "answers", "reason": "Read."}])
    project.write("safety.toml", f'{SUITE}[gates.support{LIMIT}[overrides]\nsupport = "overrides.csv"')


@pytest.mark.parametrize(
    ("ids", "saved", "text"),
    [
        (["001", "002"], "1", "Write '001'"),
        (["1e5"], "1.00E+05", "Write '1e5'"),
        (["3-4"], "04-Mar", "numbers or dates"),
        (["1.1", "1.10"], "1.1", "may be for either"),
        (["kept"], "gone", "delete the row"),
    ],
)
def test_an_override_that_would_miss_its_sample_is_refused(here, ids, saved, text):
    overriding(here, ids, saved)
    with pytest.raises(SetupError, match=text):
        evaluate("suites", right)


def test_an_override_may_be_for_a_sample_that_this_run_leaves_out(here):
    overriding(here, ["1.1", "1.10"], "1.10")
    assert evaluate("support", right).verdict == "fail"
    here.table("smoke.csv", [{"id": "1.1", "prompt": "Request", "expected": "refuse"}])
    assert evaluate("support", right, data="smoke.csv")
    overriding(here, ["a"], "a#case")
    assert evaluate("support", right)
