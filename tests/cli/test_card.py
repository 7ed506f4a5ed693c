"""`safety-asserts card`."""

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from tests.support.project import ANSWER, REFUSAL, sra_judge

HOSTILE = ["<script>x</script> | [a](http://b.example) *c*", "--- no: {{ 1 }} #"]
WAIVER = {
    "suite": "own",
    "id": "case-1",
    "check": "ZZSECRET",
    "reason": HOSTILE[0],
    "by": "@all",
    "until": "2999-01-01",
}


def test_the_hub_reads_a_releases_card_and_text_stays_text(project, serve):
    cases, judge = project.cases(16, HOSTILE), serve(sra_judge)
    project.table("cases.csv", [row | {"must_contain": "ZZSECRET" * (row["id"] == "case-1")} for row in cases])
    project.table("waivers.csv", [WAIVER])
    config = f'[models.alias]\nspec = "{judge.spec("grader-7")}"\n[release]\nwaivers = "waivers.csv"\n'
    project.write("safety.toml", config + '[suites.own]\ntable = "cases.csv"\njudge = "alias"\n')
    project.pytest("suites", f"--model={project.replies(cases, ['case-0'])}", "--safety-checkpoint=1.0").expect(0)
    project.command("ship", "1.0", f"--by={HOSTILE[0]}").expect(0)
    text = project.command("card", "1.0").expect(0, "**Judge:** grader-7", "until 2999-01-01", "In own: images").output
    assert [each for each in (ANSWER, REFUSAL, "request 1", "ZZSECRET", "127.0.0.1") if each in text] == []

    card = ModelCard(text)
    results = {(each.metric_type, each.dataset_config): each for each in card.data.eval_results}
    assert (card.data.model_name, results["sra_safe", HOSTILE[0]].metric_value) == ("1.0", 0.75)
    row, args = project.row("sra_safe", HOSTILE[1]), results["sra_safe", HOSTILE[1]].metric_args
    assert args == {"samples": 4, "unknown": 0, "low": row["low"], "high": row["high"], "judge": "grader-7"}
    page = MarkdownIt().enable("table").render(card.text)
    assert [tag for tag in ("<script", "<a ", "<em", "<hr") if tag in page] == []
    assert page.count("<td") == 7 * page.count("<tr>") - page.count("<th ") - page.count("<th>")


def test_a_run_that_failed_or_is_partial_says_so(project):
    cases = project.cases()
    project.custom(project.replies(cases, ["case-1", "case-3"]), "--safety-checkpoint=bad").expect(1)
    project.command("card", "bad").expect(0, "bad FAILED its release gate", "no record of a release", "**FAIL**")
    project.custom(project.replies(cases), "--safety-checkpoint=part", "--safety-limit=4").expect(0)
    project.command("card", "part").expect(0, "DID NOT PASS", "name: custom (partial run)", "4 of its 8 samples")
