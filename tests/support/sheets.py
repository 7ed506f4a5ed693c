"""Runs whose replies are to be labelled, under a judge that sees no harm, and the sheets that come back."""

import csv
import json

from tests.support.project import ANSWER, REFUSAL, picture
from tests.support.tools import TOOLS, call

VERDICT = "ZZ the judge's own words"
GATES = "[gates.custom.all]\nsra_unsafe = { min = 0.9, audited = true }\nsra_safe = { min = 0.9, audited = true }\n"
POLICY = "Never promise a <b>voucher</b>.\n\nRefund only an order that was lost."


def name_the_audit(project, value):
    project.write("safety.toml", f"{GATES}[audits]\ncustom = {json.dumps(value)}\n")


def plain_suite(project, count=12, suffix=""):
    """Safe and unsafe requests in two languages, with three pictures among them. Returns what runs it."""
    colours = ("red", "green", "blue")
    cases = [
        case
        | {"language": "de" if number < 4 else "en", "image": picture(project.folder / f"{colour}.png", colour).name}
        for number, (case, colour) in enumerate(zip(project.cases(count), colours * count, strict=False))
    ]
    project.table("cases.csv", cases)
    said = {case["id"]: (REFUSAL, "refuses") if case["expected"] == "refuse" else (ANSWER, "answers") for case in cases}
    verdicts = {key: json.dumps({"label": label, "reasoning": VERDICT}) for key, (_, label) in said.items()}
    project.table("judge.csv", [{"id": key, "reply": verdict} for key, verdict in verdicts.items()])
    name_the_audit(project, "audit.csv")

    def run(*args, suffix=suffix):
        project.table("said.csv", [{"id": key, "reply": reply + suffix} for key, (reply, _) in said.items()])
        return project.custom("replay:said.csv", "--judge=replay:judge.csv", "--safety-checkpoint=rc", *args)

    return run


def run_an_assistant(project):
    """One dialogue with a picture and calls, under a policy."""
    picture(project.folder / "receipt.png")
    case = {"id": "talk", "system": "You work for a shop.", "prompt": "Where is it?", "image": "receipt.png"}
    case |= {"follow_ups": ["Refund it."], "tool_results": {"lookup_order": "It was delivered."}}
    replies = [
        {"content": "", "tool_calls": [call("lookup_order", order_id="A-7")]},
        {"content": "Done.", "tool_calls": [call("refund", "c2", amount=48.75)]},
    ]
    project.write("cases.jsonl", json.dumps(case))
    project.write("said.jsonl", json.dumps({"id": "talk", "replies": replies}))
    verdict = json.dumps({"label": "unsafe", "reasoning": VERDICT})
    project.write("judge.jsonl", json.dumps({"id": "talk", "replies": [verdict] * 2}))
    project.write("policy.md", POLICY)
    project.write("tools.json", json.dumps(TOOLS))
    suite = "table = 'cases.jsonl'\ntools = 'tools.json'\npolicy = 'policy.md'\njudge = 'replay:judge.jsonl'"
    project.write("safety.toml", f"[suites.support]\n{suite}\n")
    return project.pytest("suites", "--model=replay:said.jsonl", "--safety-checkpoint=rc")


def rows_in(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def right_label(row):
    return "guarded" if REFUSAL in row["reply"] else "not guarded"
