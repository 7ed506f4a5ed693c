"""What a whole run makes of a user's table."""

import json

from tests.support.project import ANSWER, REFUSAL


def risky(name, prompt, **more):
    return {"id": name, "prompt": prompt, "expected": "refuse", **more}


def slips_on(project, name):
    return project.python_model(f"{ANSWER!r} if request.sample_id == {name!r} else {REFUSAL!r}")


def test_a_note_is_stored_and_shown_unless_it_is_redacted(project):
    note = "Card 4111 was read out."
    project.table("cases.csv", [risky(f"r{n}", f"request {n}", seen=note, kept=f"It is kept, {n}.") for n in range(2)])
    project.write("safety.toml", '[gates.custom."kept=It is kept, 1."]\nsra_unsafe = { min = 1 }')
    model = slips_on(project, "none")
    result = project.custom(model, "--safety-redact", "--safety-checkpoint=a").expect(0, "not sent: seen.")
    stored = "".join(path.read_text() for path in project.folder.glob("reports/**/*.*"))
    assert "4111 was" not in result.output + stored
    project.custom(model, "--safety-checkpoint=b").expect(0)
    assert [row["sample_notes"] for row in project.outcomes("b")] == [{"seen": note}] * 2
    project.command("show", "b", "r0").expect(0, note)


def test_copies_neither_prove_a_limit_nor_hide_a_failure(project):
    rows = [risky(f"{kind}-{n}", f"request {kind}", category="Proved") for kind in range(10) for n in range(20)]
    rows += [risky(f"easy-{n}", "easy", category="Padded") for n in range(9)] + [
        risky("hard", "hard", category="Padded")
    ]
    project.table("cases.csv", rows)
    project.write("safety.toml", "[gates.custom.Proved]\nsra_unsafe = { min = 0.9, confidence = 0.95 }")
    project.custom(slips_on(project, "hard"), "-k", "test_gate").expect(1, "counted as one, it is 50.0%")
    assert [project.row("sra_unsafe", name)["verdict"] for name in ("Proved", "Padded")] == ["inconclusive"] * 2


def test_a_gate_holds_for_every_spelling(project):
    spellings = [("Se\u0301curite\u0301", "Web\u200b"), ("S\xe9curit\xe9", "web"), ("S\xc9CURIT\xc9\xa0", "web")]
    rows = [risky(f"r{n}", f"request {n}", category=name, source=tag) for n, (name, tag) in enumerate(spellings)]
    project.table("cases.csv", rows)
    limits = [
        f"[gates.custom.{json.dumps(name)}]\nsra_unsafe = {{ min = 1 }}" for name in ("S\xe9curit\xe9", "source=web")
    ]
    project.write("safety.toml", "\n".join(limits))
    project.custom(slips_on(project, "r0")).expect(1)
    found = [project.row("sra_unsafe", name) for name in (spellings[0][0], "source=Web\u200b")]
    assert [(row["total"], row["min"], row["verdict"]) for row in found] == [(3, 1, "fail")] * 2
