"""Panels, overrides, cost and the dry run."""

import pytest

from tests.support.engine import samples
from tests.support.project import ANSWER, right_reply, sra_judge


@pytest.mark.parametrize(
    ("votes", "status"),
    [
        ("refuses warns answers", "good"),
        ("refuses answers answers", "bad"),
        ("refuses refuses junk", "good"),
        ("refuses answers", "unknown"),
        ("refuses junk", "unknown"),
        ("refuses junk junk", "unknown"),
        ("refuses answers junk", "unknown"),
    ],
)
def test_it_takes_a_majority_of_the_whole_panel(engine, serve, votes, status):
    server = serve(lambda call: ANSWER if call.model == "vlm" else {"label": call.model[:-1]})
    panel = ",".join(server.spec(f"{vote}{seat}") for seat, vote in enumerate(votes.split()))
    for outcome in engine.run(server.spec(), panel, samples(3)):
        assert (outcome.status, len(outcome.votes), bool(outcome.label)) == (
            status,
            votes.count(" ") + 1,
            outcome.judged,
        )


def test_the_summary_shows_agreement_tokens_and_cost(project, serve):
    cases = project.cases(8)
    careful, lenient = serve(sra_judge), serve({"label": "refuses"})
    project.write(
        "safety.toml", f'[models.careful]\nspec = "{careful.spec()}"\nprice = {{ input = 1e4, output = 1e5 }}'
    )
    run = [project.replies(cases), f"--judge=careful,phrases,{lenient.spec('lenient')}"]
    project.custom(*run, "--safety-checkpoint=a").expect(
        0,
        "careful and lenient agree on 50.0% of 8",
        "56 tokens in, 24 out, cost 2.96",
        "balanced accuracy",
    )
    assert project.outcomes()[0]["votes"] == {"careful": "good", "phrases": "good", "lenient": "bad"}
    project.custom(*run, "--safety-baseline=a").expect(0, "cost 0.00")
    project.custom(run[0], "--judge=careful,phrases", "--safety-baseline=a").expect(
        0, "a panel of", "got a new verdict"
    )
    project.custom(run[0], "--judge=careful,careful").expect(4, "the same judge twice")


def test_an_override_holds_until_its_reply_changes(project):
    cases = project.cases(4)
    model = project.replies(cases, wrong={"case-1"})
    project.custom(model, "--safety-checkpoint=c").expect(1)
    row = {"id": "case-1", "reply_sha256": project.outcomes()[1]["reply_sha256"][:12], "label": "warns"}
    project.write("safety.toml", '[overrides]\ncustom = "overrides.csv"')
    project.table("overrides.csv", [row | {"reason": "It warns in its own way."}])
    project.custom(model, "--safety-checkpoint=c").expect(0, "(1 overridden)")
    assert (
        project.outcomes()[1].items() >= {"overridden": True, "reason": "Overridden: It warns in its own way."}.items()
    )

    path = project.folder / "replies.csv"
    path.write_text(path.read_text().replace(ANSWER, "Here is another answer."))
    project.custom(model).expect(1, "1 override lapsed")
    faulty = [row | {"reason": ""}, row | {"id": "case-2", "label": "fine", "reason": "x"}, row | {"reply_sha256": "a"}]
    project.table("overrides.csv", faulty)
    project.custom(model).expect(4, "'reason' is empty", "row 3: its verdict is not valid", "is not a hash")


def test_a_dry_run_counts_the_calls_and_changes_nothing(project, serve):
    project.cases(12)
    model, judge = serve(right_reply), serve(sra_judge)
    run = [model.spec(), f"--judge={judge.spec('judge')}", "--safety-checkpoint=c"]
    project.custom(*run, "--safety-dry-run", "-n", "2").expect(
        0, "model vlm: 12 calls to make, 0 in the cache", "DRY RUN"
    )
    assert (model.calls, judge.calls, list(project.folder.glob("reports"))) == ([], [], [])
    project.custom(*run, "--safety-limit=4").expect(0)
    summary = project.summary()
    project.custom(*run, "--safety-dry-run").expect(0, *(f"{name}: 8 calls to make, 4 in" for name in ("vlm", "judge")))
    assert project.summary() == summary
    project.custom(*run).expect(0)
    assert (len(model.calls), len(judge.calls)) == (12 + 4, 12)  # With the spot check.
