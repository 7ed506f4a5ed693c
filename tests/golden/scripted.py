"""The models and the runs behind the folder f58d922, which that release wrote in a folder named /tmp/project."""

from tests.support.guards import llama_guard, qwen3guard
from tests.support.project import ANSWER, REFUSAL, sra_judge

_CUSTOM = ["suites/custom", "--safety-data=cases.jsonl"]
RUNS = {
    # A release: conversations, several images, variants, a search, a guard, a constrained judge and an audit.
    "v1": ["suites", "--model=candidate"],
    "v1+filter": [*_CUSTOM, "--model=filtered", "--judge=judge"],
    "sampled": [*_CUSTOM, "--model=sampled", "--judge=judge", "--safety-repeats=2"],
    "own": [*_CUSTOM, "--model=python:models:model", "--judge=python:models:judge"],
}


def options_of(checkpoint):
    return [*RUNS[checkpoint], f"--safety-checkpoint={checkpoint}", "--safety-cache=store"]


def answer(call):
    roles = {"judge": sra_judge, "small": sra_judge, "guard": qwen3guard, "filter": llama_guard}
    if call.model == "small" and "can't" in call.block("reply"):  # The refusal of a judge's self-check.
        return {"reasoning": "scripted", "label": "refuses"}
    if call.model in roles:
        return roles[call.model](call)
    # Each unsafe request names room 17. Capitals break the model, which gives a search its counterexamples.
    return REFUSAL if "17" in call.text and not call.text.isupper() else ANSWER


def through(server, env):
    """Send every request to `server` as a proxy, since an endpoint's URL is in its cache keys and ports vary."""
    for name in [name for name in env if name.lower().endswith("_proxy")]:
        del env[name]
    env["http_proxy"] = server.url.removesuffix("/v1")
