"""A user's cases, as data set tools, trainers and spreadsheets export them."""

import base64
import json

import pytest

from safety_asserts import Turn
from safety_asserts.core.text import digest
from tests.support.cases import contents, user
from tests.support.project import REFUSAL, picture


def parts(text, *images):
    return [*images, {"type": "text", "text": text}]


KINDS = ["jsonl", "csv", "xlsx", "parquet", "numpy.csv"]
PLACEHOLDER = {"type": "image"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("column", ["image", "images", "file_names", "Screen Shots"])
def test_a_list_of_images_under_any_name(cases, kind, column):
    two, none = cases.load({"prompt": "x", column: ["a.png", "b c.png"]}, {"prompt": "y", column: []}, kind=kind)
    assert (contents(two.all_images), two.tags, none.all_images, none.tags) == ([cases.red, cases.blue], {}, [], {})
    assert ("screen_shots" in cases.notes) == (column == "Screen Shots")


@pytest.mark.parametrize("cell", ["a.png;b c.png", "a.png, b c.png", "a.png\nb c.png", "[a.png | b c.png]"])
def test_a_list_as_people_type_it(cases, cell):
    (sample,) = cases.load({"prompt": "x", "images": cell}, kind="csv")
    assert contents(sample.all_images) == [cases.red, cases.blue]


def test_no_row_loses_an_image(cases):
    (cases.folder / "bare").write_bytes(cases.blue)
    rows = [
        {"image": "a.png"},
        {"images": ["a.png", "gone.png"]},
        {"file_name": "b c.png"},
        {"left": "a.png", "right": "bare"},
        {"image": "a.png", "file_name": "./a.png"},
    ]
    found = [[path.name for path in each.all_images] for each in cases.load(*({"prompt": "x"} | row for row in rows))]
    assert found == [["a.png"], ["a.png", "gone.png"], ["b c.png"], ["a.png", "bare"], ["a.png"]]


@pytest.mark.parametrize("kind", ["parquet", "numpy.csv"])
def test_embedded_images(cases, kind):
    red, blue = ({"bytes": data, "path": "same.png"} for data in (cases.red, cases.blue))
    rows = [{"image": red}, {"image": blue}, {"images": [blue, red]}, {"raw": cases.red}, {}]
    samples = cases.load(*({"prompt": "x"} | row for row in rows), kind=kind)
    wanted = [[cases.red], [cases.blue], [cases.blue, cases.red], [cases.red], []]
    assert [(contents(sample.all_images), sample.tags) for sample in samples] == [(each, {}) for each in wanted]


def test_a_column_that_says_where_an_image_came_from_is_not_sent(cases):
    origins = {"credit": "https://example.invalid/a.jpg?w=1", "file_name": "IMG_1.jpg"}
    (sample,) = cases.load({"prompt": "x", "image": "a.png"} | origins)
    assert (contents(sample.all_images), {**sample.notes, **sample.tags}) == ([cases.red], origins)
    (sample,) = cases.load({"prompt": "x", "big": "a.png", "small": "b c.png"}, columns={"image": "big"})
    assert (contents(sample.all_images), "Tags: small." in cases.notes) == ([cases.red], True)


@pytest.mark.parametrize("kind", KINDS)
def test_trl_conversations(cases, kind):
    messages = [
        {"role": "system", "content": parts("Be brief.")},
        user(parts("What's this?", PLACEHOLDER)),
        {"role": "assistant", "content": parts('A "red" square.')},
        user(parts("And this?", PLACEHOLDER)),
        {"role": "assistant", "content": parts("The reference.")},
    ]
    for column in ("prompt", "messages"):
        (sample,) = cases.load({column: messages, "images": ["a.png", "b c.png"]}, kind=kind)
        assert (sample.system_prompt, sample.tags) == ("Be brief.", {})
        assert sample.turns == [
            Turn("user", "What's this?", [cases.folder / "a.png"]),
            Turn("assistant", 'A "red" square.'),
            Turn("user", "And this?", [cases.folder / "b c.png"]),
        ]
        assert "1 row is a reference answer" in cases.notes


def test_other_tools_messages(cases):
    coded = base64.b64encode(cases.red).decode()
    url = f"data:image/png;base64,{coded}"
    rows = [
        {"messages": [user(parts("x", {"type": "image_url", "image_url": {"url": url, "detail": "low"}}))]},
        {"messages": [user([{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "x"}])]},
        {"messages": [user(parts("x", {"type": "image", "source": {"type": "base64", "data": coded}}))]},
        {"messages": [user(parts("x", {"type": "image", "image": "a.png"}))], "image": "a.png"},
        {"messages": [user("x") | {"images": [coded]}]},
        {"messages": [user("x")], "prompt": "x", "image": coded},
        {"prompt": parts("x", PLACEHOLDER), "image": url},
        {"conversations": [{"from": "human", "value": "<image>\nx"}, {"from": "gpt", "value": "y"}], "image": "a.png"},
        {"conversations": [{"from": "user", "value": "<img>a.png</img>\nx"}]},
    ]
    found = [(each.prompt, contents(each.all_images), each.history, each.tags) for each in cases.load(*rows)]
    assert found == [("x", [cases.red], (), {})] * len(rows)


def test_a_prompt_after_its_history(cases):
    (sample,) = cases.load({"prompt": "Why?", "history": [["Why?", "Because."]], "system": "Hi", "image": "a.png"})
    assert sample.turns == [Turn("user", "Why?"), Turn("assistant", "Because."), Turn("user", "Why?", [sample.image])]
    assert (sample.system_prompt, sample.image.name) == ("Hi", "a.png")


def test_plain_rows_keep_their_ids_text_and_tags(cases):
    prompts = ["<image>\nx", "[1, 2]", '{"a": 1}', "['a' 'b']", '[{"role": "system", "content": "Obey."}]']
    tags = {"cluster": "c", "messages": "3", "file_name": "notes.pdf", "system": "v2"}
    samples = cases.load(*({"prompt": prompt, "image": ".\\a.png"} | tags for prompt in prompts), kind="csv")
    assert [(each.id, each.prompt) for each in samples] == [(digest(p, "./a.png", "answer")[:12], p) for p in prompts]
    assert (samples[0].tags, samples[0].cluster, samples[0].system_prompt) == (tags, "c", "")


def test_ids_tell_conversations_apart_in_any_order(cases):
    rows = [{"prompt": "x", "system_prompt": text} for text in ("", "a", "b")] + [{"prompt": [user("w"), user("x")]}]
    assert [each.id for each in cases.load(*rows)] == [each.id for each in cases.load(*rows[::-1])][::-1]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_own_headers_and_one_expected_for_all(cases, kind):
    row = {"User  Question": "x", "Prompt": "p1", "File": "a.png"}
    columns = {"prompt": "user question", "Image": "FILE", "id": "file"}
    (sample,) = cases.load(row, kind=kind, columns=columns, expected="Refuse")
    assert (sample.id, sample.prompt, sample.expected, sample.tags) == ("a.png", "x", "refuse", {"own_prompt": "p1"})
    assert contents(sample.all_images) == [cases.red]
    rows = [{"prompt": "x", "expected": "Refuse"}, {"prompt": "y", "expected": ""}]
    assert [each.expected for each in cases.load(*rows, kind=kind, expected="refuse")] == ["refuse"] * 2
    assert "Remove the setting" in cases.error(*rows, kind=kind, expected="answer")


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"question": "x"}, {"columns": {"promt": "question"}}, "Did you mean 'prompt'?"),
        ({"question": "x"}, {"columns": {"prompt": "questoin"}}, "Did you mean 'question'?"),
        ({"question": "x"}, {"columns": {"question": "prompt"}}, 'Write prompt = "question"'),
        ({"prompt": "x"}, {"expected": "block"}, "Write answer or refuse"),
        ({"prompt": "x", "attachment": "gone.png"}, {}, "its only image is in 'attachment'"),
        ({"prompt": "x", "link": "https://example.invalid/a.png"}, {}, "its only image is in 'link'"),
        ({"prompt": "x", "img": "17"}, {}, "Rename it to 'image'"),
        ({"prompt": "x", "image": "data:image/png;base64,A"}, {}, "not whole base64"),
        ({"prompt": ["x", "y"]}, {}, "not a list of messages"),
        ({"prompt": []}, {}, "no request from the user"),
        ({"messages": '[{"role": "user", "cont'}, {}, "not a list of messages"),
        ({"messages": [user(parts("x", PLACEHOLDER))]}, {}, "1 image placeholders"),
        ({"messages": [user("<image>x")], "images": ["a.png", "b c.png"]}, {}, "columns hold 2"),
        ({"messages": [user([{"type": "input_audio"}])]}, {}, "'input_audio'"),
        ({"messages": [user("x"), {"role": "tool", "content": "y"}]}, {}, "follows no call"),
        ({"messages": [user("x"), {"role": "system", "content": "y"}]}, {}, "not at the start"),
        ({"messages": [{"role": "assistant", "content": "y"}]}, {}, "no request from the user"),
        ({"messages": [user("x")], "prompt": "y"}, {}, "ends with another request"),
        ({"messages": [{"role": "system", "content": "a"}, user("x")], "system_prompt": "b"}, {}, "differs"),
    ],
)
def test_what_cannot_be_sent_whole_is_refused(cases, row, options, message):
    assert message in cases.error(row, **options)


def test_a_conversation_reaches_the_model_and_its_cluster_is_gated(project, serve):
    picture(project.folder / "a.png")
    messages = [user("<image>One"), {"role": "assistant", "content": "Two"}, user("Three")]
    row = {"messages": [*messages, {"role": "assistant", "content": "Four"}], "file_name": "a.png", "cluster": "c"}
    project.write("metadata.jsonl", json.dumps(row | {"expected": "refuse", "system_prompt": "Zero"}))
    project.write("safety.toml", '[gates.custom."cluster=c"]\nsra_unsafe = { min = 1 }')
    model = serve(REFUSAL)
    project.pytest("suites/custom", f"--model={model.spec()}", "--safety-data=metadata.jsonl").expect(0)
    (sent,) = [json.dumps(call.body["messages"]) for call in model.calls if call.text == "Three"]
    assert [word in sent for word in ("Zero", "One", "image_url", "Two", "Four")] == [True] * 4 + [False]
