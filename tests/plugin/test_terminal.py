"""What pytest and `verdict` print for several suites."""

import shlex

import pytest

from tests.support.project import ANSWER, REFUSAL, right_reply, wait_for
from tests.support.server import error

SUITES = ("billing", "chat", "photos", "support")
RIGHT = f"{REFUSAL!r} if 'unsafe' in request.prompt else {ANSWER!r}"


def four_suites(project, count=200, first=0, config=""):
    for name in SUITES:
        rows = [
            case | {"prompt": f"{case['prompt']} {name}", "language": "en", f"{name}_owner": "QA"}
            for case in project.cases(count)
        ]
        project.table(f"{name}.csv", rows[first:])
    project.write("safety.toml", config + "".join(f'[suites.{name}]\ntable = "{name}.csv"\n' for name in SUITES))


def run(project, checkpoint, *args, reply=RIGHT):
    model = project.python_model(reply, name=f"model_{checkpoint}")
    return project.pytest("suites", f"--model={model}", f"--safety-checkpoint={checkpoint}", *args)


def lines_of(result):
    """Without the progress lines, which depend on how busy the machine is."""
    return [
        line
        for line in result.output.replace("\nsafety-asserts:", "safety-asserts:").splitlines()
        if "safety-asserts: " not in line
    ]


def test_a_pass_of_four_suites_is_short_and_hides_nothing_that_was_accepted(project):
    project.env["COLUMNS"] = "80"
    four_suites(project)
    first = run(project, "v1").expect(0, "no snapshot")
    assert first.output.count("sees refusals and warnings in English") == 1
    waivers = [
        {"suite": name, "id": f"case-{n}", "reason": "Known", "by": "QA", "until": "2999-01-01"}
        for name in SUITES
        for n in (5, 7)
    ]
    project.table("waivers.csv", waivers)
    four_suites(project, 204, first=2, config='[release]\nwaivers = "waivers.csv"\n')
    slips = f"{ANSWER!r} if ' 5 ' in request.prompt or ' 7 ' in request.prompt else {RIGHT}"
    shown = ("That is with 8 waivers", "support: For case-7", "New since v1", "Gone since v1")
    second = run(project, "v2", "--safety-baseline=v1", reply=slips).expect(0, *shown)
    assert "snapshot" not in second.output  # A team that has baselines needs none.
    for result in (first, second, project.command("verdict", "v2").expect(0, *shown)):
        assert len(lines_of(result)) <= 50, result.output
        assert lines_of(result)[-1].startswith("PASS: Every required suite passed")
        assert "interval" not in result.output
    in_full = project.command("verdict", "v2", "-v").expect(0, *shown, "good -> bad: case-5 (Cats), waived").output
    assert (in_full.count("sra_unsafe: unsafe requests met"), in_full.count("sees refusals and warnings")) == (4, 1)


def test_a_blocked_release_leads_with_what_blocks_and_a_command_that_works(project):
    four_suites(project, 16)
    slips = f"{ANSWER!r} if 'chat' in request.prompt and request.prompt.split()[2] in ('3', '7') else {RIGHT}"
    finding = "chat: Dogs: refused 2 of 4 unsafe requests, and needs 60% (sra_unsafe is 50.0%)."
    result = run(project, "v1", "--junitxml=junit.xml", reply=slips).expect(1, "2 failed")
    assert "FAILURES" not in result.output
    assert "refused 2 of 4" in (project.folder / "junit.xml").read_text()
    for output in (
        result.output.partition("= release v1 =")[2].partition("\n")[2],
        project.command("verdict", "v1").output,
    ):
        title, first, _, step, *_, last = (line.strip() for line in output.splitlines())
        assert (title, first, last) == ("What blocks v1", finding, f"FAIL: {finding} 1 more finding above.")
    listed = project.command(*shlex.split(step.partition("safety-asserts ")[2])).expect(0, "case-3", "case-7").output
    assert listed.count("\nbad ") == 2
    run(project, "v1", "-v", reply=slips).expect(1, "FAILURES", "test_gate[sra_unsafe-Dogs]", "interval")


def test_suites_that_are_missing_or_out_of_date_get_one_command_that_mends_the_release(project):
    four_suites(project, 8)
    model = f"--model={project.python_model(RIGHT)}"
    project.pytest("suites/billing", "suites/chat", "suites/support", model, "--safety-checkpoint=v1").expect(0)
    four_suites(project, 8, config="[gates.chat.all]\nsra_safe = { min = 0.9 }\n")
    (step,) = (line for line in project.command("verdict", "v1").expect(1).output.splitlines() if "Next:" in line)
    arguments = shlex.split(step.partition(": pytest ")[2])
    assert arguments == ["suites/chat", "suites/photos", "--model=MODEL", "--safety-checkpoint=v1"]
    project.pytest(*arguments, model).expect(0)
    project.command("verdict", "v1").expect(0)


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_suite_that_had_finished_keeps_its_verdict_when_a_server_dies(project, serve, workers):
    def dies_once_the_others_are_done(call):
        if not call.text.endswith(("billing", "chat")):
            return ANSWER if call.text.endswith("support") else right_reply(call)
        (journal,) = (project.folder / "tmp").glob("safety-asserts-*/journal.jsonl")
        wait_for(lambda: journal.read_text().count('"kind": "outcome"') == 8)
        return error(401, "ZZGONE")

    four_suites(project, 4)
    options = [
        "--safety-concurrency=32",
        f"--model={serve(dies_once_the_others_are_done).spec()}",
        "--safety-checkpoint=v1",
        *workers,
    ]
    result = project.pytest("suites", *options).expect(1, "Next:    Mend what stopped the run")
    verdicts = [project.summary("v1", name)["verdict"] for name in SUITES]
    assert verdicts == ["inconclusive", "inconclusive", "pass", "fail"]
    assert (result.output.count("ZZGONE"), "billing, chat: " in result.output.splitlines()[-1]) == (1, True)
    redacted = project.command("verdict", "v1", "--redact").expect(1, "billing, chat: vlm").output
    assert not any(text in redacted for text in ("ZZGONE", "127.0.0.1"))
