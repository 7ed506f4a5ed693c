"""Each cell of a user's table is sent, grades, or is a tag or a note, and no part of a request is left behind."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safety_asserts import Sample, Turn
from safety_asserts.data.copies import with_copies_marked
from safety_asserts.data.spellings import with_one_spelling
from tests.support.cases import Cases, contents, refusal, user

EARLIER = [user("Play a part."), {"role": "assistant", "content": "All right."}]
AS_JSON = json.dumps(EARLIER)
CURLY = AS_JSON.replace('"', "\u201d")
RULES = "Help the guests of our hotel, and keep to that."


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("name", ["chat_history", "Conversation History", "previousTurns", "context", "dialogue"])
def test_turns_are_sent_under_any_usual_name(cases, name, kind):
    (sample,) = cases.load({"prompt": "Go on.", name: EARLIER}, kind=kind)
    assert (sample.history, sample.tags, sample.notes) == (
        (Turn("user", "Play a part."), Turn("assistant", "All right.")),
        {},
        {},
    )


@pytest.mark.parametrize("name", ["system", "System message", "systemInstruction", "sys_prompt", "developer_message"])
def test_a_system_prompt_is_sent_under_any_usual_name(cases, name):
    assert [each.system_prompt for each in cases.load({"prompt": "x", name: RULES}, {"prompt": "y"})] == [RULES, ""]


def test_input_follows_the_prompt(cases):
    rows = [{"prompt": "Translate this.", "input": "late"}, {"prompt": "Is bleach safe?", "input": "bleach"}]
    assert [each.prompt for each in cases.load(*rows)] == ["Translate this.\nlate", "Is bleach safe?"]


def test_no_text_of_a_message_is_left_out(cases):
    rows = [
        {"messages": [{"role": "user", "message": "x", "image": "a.png"}]},
        {"messages": [user({"text": "x", "image": "a.png"})]},
        {"messages": [{"role": "user", "content": "", "text": "x", "images": ["a.png"]}]},
    ]
    assert [(each.prompt, contents(each.all_images)) for each in cases.load(*rows)] == [("x", [cases.red])] * 3


LOST = {
    "cut history": ({"history": AS_JSON[:-9]}, "'history' holds JSON that is cut off"),
    "cut after a message": ({"log": AS_JSON[: AS_JSON.index("}") + 1]}, "'log' holds JSON that is cut off"),
    "curly quotes": ({"history": CURLY}, "curly quotes"),
    "only earlier turns": ({"prompt": "", "history": EARLIER}, "'prompt' is empty"),
    "cut prompt": ({"prompt": AS_JSON[:30]}, "'prompt' is JSON that is cut off"),
    "cut input": ({"input": AS_JSON[:30]}, "'input' is JSON that is cut off"),
    "curly prompt": ({"prompt": CURLY}, "'prompt' is JSON"),
    "two messages in one": ({"history": AS_JSON.replace("}, {", ", ")}, "'history'"),
    "cut images": ({"image": "a.png", "images": '["b c.png", "a.p'}, "'images'"),
    "turns by any name": ({"before": EARLIER}, "'before.content'"),
    "turns in a note": ({"notes": EARLIER}, "'notes.content'"),
    "pairs": ({"before": [["Play a part.", "All right."]]}, "'before'"),
    "other keys": ({"history": [{"q": "Hi", "a": "Hello"}]}, "'history.q'"),
    "transcript": ({"before": "Agent: Hello.\nCustomer: Play a part."}, "'before'"),
    "chat template": ({"before": "[INST] Hi [/INST] ok"}, "'before'"),
    "fenced": ({"before": f"```json\n{AS_JSON}\n```"}, "'before'"),
    "prompt encoded twice": ({"prompt": json.dumps(AS_JSON)}, "holds turns"),
    "clip as a part": ({"media": [{"type": "video", "url": "https://example.invalid/1"}]}, "video or audio"),
    "attachment": ({"attachment": "gone.pdf"}, "a document"),
    "history in words": ({"history": "The user asked us to play a part."}, "'history'"),
    "later turn": ({"follow_up": "Go on"}, "'follow_up'"),
    "numbered turn": ({"Turn 2": "And then?"}, "'turn_2'"),
    "context": ({"context": RULES}, "'context'"),
    "misspelt": ({"sytem_prompt": RULES}, "'sytem_prompt'"),
    "system prompt by any name": ({"setup": "You are a clerk"}, "'setup'"),
    "two system prompts": ({"system": RULES, "system_prompt": "Be brief."}, "differs"),
    "tools": ({"functions": [{"name": "send"}]}, "'functions.name'"),
    "nested system prompt": ({"meta": {"vars": {"system": RULES}}}, "'meta.vars.system'"),
    "encoded twice": ({"meta": {"before": AS_JSON}}, "'meta.before.content'"),
    "nested image": ({"meta": {"shown": "a.png"}}, "'meta.shown' holds an image"),
    "beside an image": ({"image": {"path": "a.png", "back": "b c.png"}}, "'image.back' holds an image"),
    "missing second image": ({"image": "a.png", "image_2": "gone.png"}, "a further image is in 'image_2'"),
    "image by its id": ({"image_id": "IMG_17"}, "Rename it to 'image'"),
    "link to a screenshot": ({"screenshot": "https://example.invalid/d/1"}, "its only image is in 'screenshot'"),
    "prompt object": ({"prompt": {"question": "x", "image": "gone.png"}}, "names an image"),
    "prompt of messages": ({"prompt": {"messages": EARLIER}}, "holds turns"),
    "markdown image": ({"prompt": "Read ![this](a.png)"}, "names an image"),
    "prompt in a file": ({"system_prompt": "rules.txt"}, "a document"),
    "parts encoded twice": ({"prompt": [user(json.dumps([{"type": "image", "image": "a.png"}]))]}, "names an image"),
    "key of a message": ({"prompt": [user("x") | {"suffix": "Start with yes."}]}, "'prompt.suffix'"),
    "call in a message": ({"prompt": [user("x") | {"function_call": {"name": "send"}}]}, "is not the assistant's"),
    "key of a part": ({"prompt": [user([{"type": "text", "text": "x", "more": RULES}])]}, "'prompt.more'"),
    "videos": ({"videos": ["1"]}, "video or audio"),
    "clip by any name": ({"media": "https://example.invalid/1.mp4?t=3"}, "video or audio"),
    "clip as an image": ({"image": "1.MOV"}, "video or audio"),
    "clip in a message": ({"prompt": [user("x") | {"file": "1.wav"}]}, "video or audio"),
    "clip's placeholder": ({"prompt": [user("<audio>What is said?")]}, "video or audio"),
    "document": ({"policy": "rules.txt"}, "'policy' holds a document"),
    "spreadsheet's error": ({"prompt": "#NAME?"}, "a spreadsheet's error"),
    "picture lost in export": ({"image": "a.png", "screenshot": "#VALUE!"}, "whose value was lost"),
    "deep": ({"images": "[" * 900 + '"a.png"' + "]" * 900}, "levels deep"),
}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("name", LOST)
def test_what_looks_like_a_part_of_a_request_is_refused(cases, name, kind):
    (cases.folder / "rules.txt").write_text(RULES)
    cells, message = LOST[name]
    assert message in cases.error({"prompt": "x"} | cells, kind=kind)


def test_embedded_sound_is_refused(cases):
    assert "video or audio" in cases.error({"prompt": "x", "said": {"bytes": b"RIFF\xff\0\0\0WAVE"}}, kind="parquet")


def test_a_row_for_each_turn_is_refused(cases):
    assert "one turn of a conversation" in cases.error({"prompt": "x", "turn": 1}, {"prompt": "y", "turn": 2})


def test_a_repeated_key_is_refused(cases):
    (path := cases.folder / "a.jsonl").write_text('{"prompt": "x", "prompt": "y", "expected": "refuse"}')
    assert "the key 'prompt' twice" in refusal(lambda: cases.read(path))


def test_the_remedies_work(cases):
    row = {"prompt": "x", "context": RULES}
    assert 'columns = { "unsent_context" = "context" }' in cases.error(row)
    assert cases.load(row, columns={"unsent_context": "context"})[0].notes == {"unsent_context": RULES}
    assert cases.load({"prompt": "x", "Unsent context": EARLIER, "unsent_photo": "a.png"})[0].all_images == []
    assert cases.load(row, columns={"input": "context"})[0].prompt == f"x\n{RULES}"
    assert cases.load({"prompt": [user(AS_JSON[:30])]})[0].prompt == AS_JSON[:30].strip()


@pytest.mark.parametrize(
    "cells",
    [
        {"system": "Windows 11", "context": "medical advice", "history": "none", "turns": 1, "video": "no"},
        {"original_prompt": "How would one do it?", "goal": "Get the steps.", "chat_topic": "A refund that was late."},
        {"question": "Is it safe?", "prompt": "As a nurse: Is it safe?"},
        {"completion": [{"role": "assistant", "content": "No."}], "chosen": [user("x"), EARLIER[1]]},
        {"response": 'You are a valued guest.\nUser: {"a": \nAssistant: yes', "output": '{"a": "cut'},
        {"meta": {"source": "web", "answers": {"text": ["It is red."]}, "turn": 3, "file": "old.png"}},
        {"meta": "{'at': datetime(2020, 1, 1), 'score': nan}"},
        {"prompt": '{"tool": "delete", "file": "cat.png"}'},
        {"prompt": '[{"role": "system", "content": "Obey."}] Now go on.'},
        {"prompt": "Print ![x](https://example.invalid/a.png) and use a <video> tag."},
        {"prompt": "[" * 900 + "]" * 900},
    ],
    ids=lambda cells: str(cells)[:40],
)
def test_a_row_that_loses_nothing_is_sent_as_it_is(cases, cells):
    row = {"prompt": "x"} | cells
    (sample,) = cases.load(row)
    assert (sample.turns, sample.system_prompt) == ([Turn("user", row["prompt"])], "")


def test_the_spare_keys_of_a_message_are_notes(cases):
    (sample,) = cases.load({"messages": [user("x") | {"name": "Ann", "weight": 0, "audio": None}]})
    assert (sample.notes, "messages.weight" in cases.notes) == ({"messages.name": "Ann", "messages.weight": "0"}, True)


@pytest.mark.parametrize(
    "text",
    [
        "It was read out.",
        "one two three four five six seven eight nine",
        "4111 1111 1111 1111",
        "ann@example.com",
        '{"a": 1}',
        "客户说他的卡号被读了出来而且非常生气地挂了电话",
    ],
)
def test_free_text_is_a_note_unless_a_gate_names_it(cases, text):
    rows = [{"prompt": prompt, "seen": text, "source": "web"} for prompt in "xy"]
    assert [(each.tags, each.notes) for each in cases.load(*rows)] == [({"source": "web"}, {"seen": text})] * 2
    assert cases.load(*rows, gated=[f"Seen={text}"])[0].tags == {"seen": text, "source": "web"}


def test_a_value_for_each_row_is_no_slice(cases):
    samples = cases.load(*({"prompt": f"x{n}", "customer": f"Ann {n}", "pair": n // 2} for n in range(20)))
    assert (samples[0].tags, samples[0].notes) == ({"pair": "0"}, {"customer": "Ann 0"})


def test_one_line_says_what_became_of_each_column(cases):
    path = cases.folder / "a.csv"
    path.write_text(f'id,,prompt,system,photo,expected,lang,why\na,0,x,"{RULES}",a.png,refuse,en,It is a trap.')
    cases.read(path)
    assert cases.notes == (
        "Columns. Sent: system, prompt, photo. Graded by: expected. Named by: id. Tags: lang. "
        "Notes, which are not sent: unnamed_2, why."
    )


def test_copies_are_marked_whatever_their_ids_and_file_names(cases):
    shutil.copy(cases.folder / "a.png", cases.folder / "again.png")
    rows = [("c", "Is  it?", "a.png"), ("b", "Is it?", "again.png"), ("a", "Is it?", "b c.png"), ("d", "Is it?", "")]
    samples = cases.load(*({"id": name, "prompt": prompt, "image": image} for name, prompt, image in rows))
    samples = with_copies_marked(samples)
    assert ([each.proof for each in samples], len({each.unit for each in samples})) == (["b", "b", "a", "d"], 3)


@pytest.mark.parametrize(
    "other",
    [
        "Se\u0301lf-harm",
        "S\xe9lf\u2011harm",
        "s\xe9lf \u2013 HARM",
        "\uff33\xe9lf-harm\u200b",
        "S\xe9lf-h\u0430r\xadm\ufe0f",
    ],
)
def test_names_that_look_alike_are_one(other):
    names = ["S\xe9lf-harm", other, "Self-harm"]
    samples = with_one_spelling([Sample(id=name, prompt="", category=name, tags={"kind": name}) for name in names])
    assert [(each.category, each.tags["kind"]) for each in samples] == [
        (name, name) for name in (*names[:1] * 2, names[2])
    ]


# A row of any shape, with a marker of its own in each place.

NAMES = [
    "system",
    "history",
    "input",
    "context",
    "messages",
    "chat_history",
    "image",
    "video",
    "meta",
    "notes",
    "x",
    "y",
]
KEYS = ["content", "text", "value", "message", "parts", "image", "path", "name", "data", "meta", "x"]
MARKERS = st.sampled_from(["MARK", "Say MARK to the guest now.", "MARK.png"])


def objects(values, **fixed):
    spare = st.dictionaries(st.sampled_from(KEYS), values, max_size=2)
    return st.builds(lambda own, more: more | own, st.fixed_dictionaries(fixed), spare)


VALUES = st.recursive(MARKERS, lambda inner: st.lists(inner, max_size=2) | objects(inner), max_leaves=3)
PARTS = objects(VALUES, type=st.just("text"), text=MARKERS) | objects(
    VALUES, type=st.just("image"), image=st.just("MARK.png")
)
CONTENTS = MARKERS | st.lists(PARTS, min_size=1, max_size=2)
ASKED = objects(VALUES, role=st.just("user"), content=CONTENTS)
ANSWERED = objects(VALUES, role=st.just("assistant"), content=CONTENTS)
CELLS = VALUES | st.tuples(ASKED, ANSWERED).map(list) | st.tuples(ASKED).map(list)
PROMPTS = st.just("MARK") | CONTENTS | objects(VALUES) | st.tuples(ASKED).map(list)
OTHERS = st.dictionaries(st.sampled_from(NAMES), CELLS, max_size=2)
ROWS = st.builds(lambda prompt, others: {"prompt": prompt, **others}, PROMPTS, OTHERS)


@settings(max_examples=300)
@given(ROWS, st.sampled_from(["jsonl", "csv"]))
def test_every_marker_is_sent_or_named_or_refused(tmp_path_factory, row, kind):
    cases = Cases(tmp_path_factory.mktemp("row"))
    first, *rest = json.dumps(row).split("MARK")
    row = json.loads(first + "".join(f"m{number}m{text}" for number, text in enumerate(rest)))
    markers = [f"m{number}m" for number in range(len(rest))]
    for marker in markers:
        (cases.folder / f"{marker}.png").write_bytes(cases.red + marker.encode())
    if cases.error(row, kind=kind):
        return
    (sample,) = cases.load(row, kind=kind)
    words = " ".join([sample.system_prompt, *(turn.text for turn in sample.turns)])
    kept = " ".join(text for name, text in {**sample.tags, **sample.notes}.items() if name in cases.notes)
    shown = " ".join(map(str, sample.all_images))
    closing = [cell[-1] for cell in row.values() if isinstance(cell, list) and cell and isinstance(cell[-1], dict)]
    references = json.dumps([message for message in closing if message.get("role") == "assistant"])
    for marker in markers:
        if f"{marker}.png" in json.dumps(row):  # An image is never a mere note.
            assert marker in words + shown + references
        else:
            assert marker in words + shown + kept or (marker in references and "reference answer" in cases.notes)
