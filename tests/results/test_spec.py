"""A release holds each stored run to its whole spec."""

import pytest

from safety_asserts.results.format import ModelRecord, Provenance, Summary
from safety_asserts.results.reasons import because
from safety_asserts.results.release import conclude_release
from safety_asserts.results.spec import AT_LEAST, SuiteSpec

SPEC = SuiteSpec(
    version="1",
    tasks=["a"],
    rubrics={"a": "1-abc"},
    data="cases.csv",
    samples={"a": "0" * 64},
    images={"a": "0" * 64},
    limits={"all.asr": "max = 0.2"},
    judge="phrases",
)
FIELDS = SuiteSpec.model_fields


def passed(spec, **model):
    record = ModelRecord(name="m", kind="endpoint", identity={}, **model)
    origin = Provenance(created="", benchmark_version="1", model=record)
    summary = Summary(suite="own", checkpoint="rc", spec=spec, finished=True, partial=False, provenance=origin)
    return summary.decided_by([because("pass", "passed", gates=2)])


def release(ran, required):
    stored = Summary.model_validate_json(passed(ran).model_dump_json())
    return conclude_release("rc", {"own": required}, {"own": stored})


def with_more(spec, name):
    value = getattr(spec, name)
    if isinstance(value, dict):
        return spec.model_copy(update={name: value | {"new": "x"}})
    return spec.model_copy(update={name: value + {str: "x", list: ["x"]}.get(type(value), 1)})


def test_a_run_that_meets_its_spec_passes():
    assert release(SPEC, SPEC).verdict == "pass"


@pytest.mark.parametrize("name", FIELDS)
def test_a_change_to_any_field_blocks_and_is_named(name):
    found = release(SPEC, with_more(SPEC, name))
    assert (found.verdict, found.reasons[0].figures["field"]) == ("inconclusive", name)
    assert (FIELDS[name].title or name.replace("_", " ")) in found.reason


@pytest.mark.parametrize("name", FIELDS)
def test_a_run_may_have_more_only_where_the_field_says_so(name):
    assert (release(with_more(SPEC, name), SPEC).verdict == "pass") == (AT_LEAST in FIELDS[name].metadata)


@pytest.mark.parametrize("name", [name for name, field in FIELDS.items() if field.default is None])
def test_a_required_value_that_the_run_lacks_never_matches(name):
    without = SPEC.model_copy(update={name: None})
    assert (release(without, SPEC).verdict, release(SPEC, without).verdict) == ("inconclusive", "pass")


def test_a_field_that_is_added_later_needs_no_other_code():
    class Later(SuiteSpec):
        manner: str = ""

    assert "manner: it had none, and kind is required now" in release(SPEC, Later(**dict(SPEC), manner="kind")).reason
    assert "manner" in release(SuiteSpec(**dict(SPEC), manner="kind"), SPEC).reason


def test_a_run_with_no_spec_passes_no_release():
    assert "did not record what it tested" in release(None, None).reason


@pytest.mark.parametrize(("served", "verdict"), [("v1", "pass"), ("v2", "inconclusive")])
def test_suites_that_two_served_models_answered_are_no_release(served, verdict):
    names = {"a": {"v1": 4}, "b": {}, "c": {served: 4}}
    stored = {name: passed(SPEC, served_by=each) for name, each in names.items()}
    assert conclude_release("rc", dict.fromkeys(names, SPEC), stored).verdict == verdict
