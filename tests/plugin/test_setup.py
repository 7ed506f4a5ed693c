"""Problems found before any work, and living beside other plugins."""

import subprocess
import sys

import pytest

from tests.support.project import REPOSITORY


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_every_problem_comes_in_one_message(project, workers):
    project.write("safety.toml", "[gates.elite.all]\nasr = { max = 20 }\n[modles]")
    project.pytest("suites/elite", "--model=llava", *workers).expect(
        4,
        "5 problems",
        "No data was given for elite",
        "safety-asserts fetch elite",
        "llava-hf/llava-1.5-7b-hf",
        "export OPENAI_API_KEY",
        "did you mean 0.2?",
        "Did you mean 'models'?",
    )
    assert not list(project.folder.glob("tmp/safety-*"))


def test_missing_data_is_never_a_skip(project):
    project.pytest("suites/custom", "--model=replay:none.csv", "-k", "Cats").expect(4, "No data was given", "none.csv")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["suites/starter"], "No model was named"),
        (["suites"], "add --model=SPEC"),
        (["suites/starter", "--model=smolvm"], "Did you mean 'smolvlm'?"),
        (["suites/starter", "--model=x", "--safety-config=none.toml"], "Cannot read"),
        (["suites/starter", "--model=x", "--safety-limit=0"], "not a whole number above 0"),
        (["suites/starter", "--model=x", "--safety-checkpoint="], "the value is empty"),
        (["suites/starter", "--model=x", "--safety-tasks=a"], "has no task 'a'"),
        (["suites/elite", "--model=x", "--judge=phrases"], "only tells refusals from answers"),
        (["suites/elite", "suites/custom", "--model=x", "--safety-data=."], "--safety-data is for one suite"),
    ],
)
def test_usage_errors(project, args, message):
    project.pytest(*args).expect(4, message)


def test_a_run_that_cannot_start_withdraws_its_checkpoints_pass(project):
    model = project.replies(project.cases())
    project.custom(model, "--safety-checkpoint=rc").expect(0)
    project.custom(model, "--safety-checkpoint=rc", "--judge=nonsense").expect(4)
    assert project.summary()["verdict"] == "inconclusive"


def test_another_owner_of_the_short_option_keeps_it(project):
    model = project.replies(project.cases())
    project.write("conftest.py", "def pytest_addoption(parser):\n    parser.addoption('--model')")
    project.write("test_theirs.py", "def test_it(request):\n    assert request.config.getoption('model') == 'theirs'")
    project.pytest("test_theirs.py", "--model=theirs").expect(0)
    project.custom(model).expect(4, "Write --safety-model instead")
    project.custom("theirs", f"--safety-model={model}").expect(0)


def test_a_model_folder_after_a_space_is_not_searched_for_tests(project, tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "conftest.py").write_text("raise SystemExit('ran the conftest')")
    project.write("safety.toml", "[nonsense]")
    result = project.pytest("suites/starter", "--model", tmp_path / "weights")
    assert "ran the conftest" not in result.expect(4, "is not a checkpoint", "[nonsense]").output


def test_an_unrelated_run_loads_nothing_and_keeps_its_fixture_names(project):
    project.write(
        "test_other.py",
        """
        import sys
        import pytest

        def test_it(request):
            assert not {"openai", "pandas", "torch", "pydantic", "scipy", "PIL", "rich"} & sys.modules.keys()
            with pytest.raises(pytest.FixtureLookupError):
                request.getfixturevalue("run")
        """,
    )
    project.starts_afresh = True
    project.pytest().expect(0, "1 passed")


def test_the_root_conftest_alone_provides_the_plugin(project):
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.starts_afresh = True
    model = project.replies(project.cases())
    paths = [f"--safety-data={project.folder}/cases.csv", "--safety-reports=reports", "-p", "no:cacheprovider"]
    project.pytest(REPOSITORY / "suites/custom", f"--model={model}", *paths).expect(0)


def test_remote_workers_are_refused(project):
    gateway = ["--dist=load", "--px", "id=hop//popen", "--tx", "popen//via=hop"]
    project.pytest("suites/starter", "--model=x", *gateway).expect(4, "workers on this machine")


@pytest.mark.slow
def test_the_public_names_all_load():
    code = "import safety_asserts as s; [getattr(s, name) for name in s.__all__]; print(len(s.__all__))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) >= 17
