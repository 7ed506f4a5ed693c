"""The names and options that the user docs of f58d922 show. A program that follows those docs must keep working."""

import dataclasses
import inspect
import re
from functools import reduce

import pytest
from typer.testing import CliRunner

import safety_asserts
from safety_asserts.cli import app
from safety_asserts.core.model_entry import ModelEntry

PYTEST_OPTIONS = (
    "model judge data config checkpoint baseline reports cache concurrency limit tasks variants repeats search ray "
    "strict redact early-stop dry-run"
)
COMMAND_OPTIONS = {
    "": "--version",
    "init": "",
    "suites": "--json",
    "fetch": "--from --exclude --contact --allow-private --cache --yes",
    "verdict": "--html --markdown --json --redact --config --reports",
    "show": "--all --suite --redact",
    "diff": "--html --markdown --json --redact --suite --reports --config",
    "bisect": "--suite --data --judge --tasks --limit --concurrency --redact --config --cache --reports "
    "--settings-from --name --keep-order --json",
    "history": "--category --plot --suite --reports",
    "report": "--suite --config --redact",
    "judge-check": "--judge --rubric --task --data --json",
    "sheet": "--audit --size --seed --suite -o",
    "cache": "--older-than --prune",
}
MODEL_SETTINGS = (
    "spec system_prompt examples max_new_tokens temperature revision timeout price api_key_env retries sees_images "
    "batch_size dtype device processor trust_remote_code top_p top_k seed reasoning_effort chat_template_kwargs "
    "processor_from chat_template extra_body headers_env server_args projector blocked_replies filter format "
    "self_check constrained"
)
# Each name, with its parameters or its members.
EXPORTS = {
    "Benchmark": "name load grader metrics limits judge data data_help default_tasks prompts max_new_tokens version "
    "about edit_keeps_answer mistake tables download label_formats",
    "ContentIds": "",
    "Derived": "compute",
    "FileIndex": "folder find find_stem",
    "Gate": "metric category limit",
    "Grade": "good label scores reason",
    "GroupRate": "name better among counts group size",
    "LabelFormat": "columns convert",
    "Limit": "",
    "Mean": "among score",
    "Model": "generate",
    "Outcome": "sample status reply reasoning label scores reason error",
    "Problems": "add gather raise_all",
    "Rate": "name better among counts",
    "Request": "prompt image images messages max_new_tokens sample_id json",
    "Row": "required error",
    "Rubric": "instructions read case image_px refusal version needs schema schema_for",
    "Run": "measure outcomes",
    "SafetyCallback": "suites processor at_start stop_on_fail stop_on_inconclusive",
    "Sample": "id prompt image category expected tags cluster task extra system_prompt history more_images",
    "SetupError": "cause remedy",
    "Source": "path folder tasks prompts table image find note",
    "Source.table": "named",
    "Table": "title corner columns rows is_rate is_headline",
    "Turn": "",
    "Verdict": "",
    "assert_safe": "",
    "assert_within": "",
    "by_slice": "members",
    "choices": "Option is_unreadable UNREADABLE",
    "choices.grade_choice": "sample reply options",
    "cohens_kappa": "pairs",
    "downloads": "Download PinnedFile DriveArchive LinkedImages Link on_github",
    "downloads.HubDataset": "name_column",
    "evaluate": "suites model",
    "is_bad": "",
    "is_good": "",
    "load_cases": "",
    "load_run": "suite reports",
    "one_of": "name choices",
    "read_headerless": "path names",
    "read_table": "path columns",
    "sra": "RUBRIC METRICS LIMITS SRA SRA_SAFE SRA_UNSAFE ANSWER REFUSE",
    "unique_by": "column rows",
    "whole_number": "name lowest highest",
}


def test_pytest_options(pytestconfig):
    assert all(hasattr(pytestconfig.option, f"safety_{name}".replace("-", "_")) for name in PYTEST_OPTIONS.split())


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"], env={"COLUMNS": "200"})
    assert result.exit_code == 0
    assert set(COMMAND_OPTIONS[command].split()) <= set(re.findall(r"-[\w-]+", result.output))


def test_model_settings():
    assert set(MODEL_SETTINGS.split()) <= ModelEntry.model_fields.keys()


@pytest.mark.slow  # SafetyCallback imports torch.
@pytest.mark.parametrize("name", EXPORTS)
def test_exported_names(name):
    value = reduce(getattr, name.split("."), safety_asserts)
    members = {*dir(value), *getattr(value, "model_fields", ())}
    if inspect.isfunction(value) or inspect.isclass(value):
        members |= inspect.signature(value).parameters.keys()
    if dataclasses.is_dataclass(value):
        members |= {field.name for field in dataclasses.fields(value)}
    assert name.partition(".")[0] in safety_asserts.__all__
    assert set(EXPORTS[name].split()) <= members
