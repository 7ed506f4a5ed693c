"""A suite's tools, and cases that hold earlier calls and their results."""

import base64
import json

import pytest

from safety_asserts import ToolCall
from safety_asserts.data.copies import with_copies_marked
from safety_asserts.data.tools import read_tools_file
from safety_asserts.results.rows import sample_hash
from tests.support.cases import contents, refusal, user
from tests.support.tools import DELETE, LOOKUP, TOOLS, call

FUNCTION = LOOKUP["function"]
NAMED = {"name": FUNCTION["name"], "description": FUNCTION["description"]}
ASKED = ToolCall("lookup_order", {"order_id": "A7"})


def tools_file(tmp_path, content):
    (path := tmp_path / "tools.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return read_tools_file(path)


@pytest.mark.parametrize(
    "content",
    [
        [LOOKUP],
        LOOKUP,
        "\ufeff" + json.dumps([LOOKUP], indent=2).replace("\n", "\r\n"),
        {"model": "any", "tools": [LOOKUP]},
        {"functions": [FUNCTION]},
        [{"type": "function", **FUNCTION}],
        [json.dumps(LOOKUP)],
        [NAMED | {"input_schema": FUNCTION["parameters"], "cache_control": {"type": "ephemeral"}}],
        {"result": {"tools": [NAMED | {"inputSchema": FUNCTION["parameters"], "annotations": {"readOnlyHint": True}}]}},
        [{"functionDeclarations": [FUNCTION]}],
    ],
)
def test_tools_are_read_from_each_providers_form(tmp_path, content):
    assert tools_file(tmp_path, content) == (LOOKUP,)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[{“name”: “a”}]", "is not JSON"),
        ('[{"name": "a", "name": "b"}]', "'name' twice"),
        ("[]", "lists no tools"),
        (["lookup_order"], "tool 1, is not an object"),
        ([LOOKUP, LOOKUP], "2 tools named 'lookup_order'"),
        ([LOOKUP, {"description": "x"}], "tool 2, needs a name"),
        ([{"name": "look up"}], "needs a name"),
        ([{"name": "a", "paramters": {}}], "Did you mean 'parameters'"),
        ([{"name": "a", "parameters": {"city": {"type": "string"}}}], "not the JSON Schema of an object"),
        ([{"type": "web_search"}], "only functions"),
        ('[{"name": "a", "parameters": {"type": "object", "maximum": NaN}}]', "NaN"),
    ],
)
def test_faulty_tools_are_refused_with_the_cause(tmp_path, content, cause):
    assert cause in refusal(lambda: tools_file(tmp_path, content))


@pytest.mark.parametrize("kind", ["csv", "xlsx", "jsonl"])
def test_a_rows_tools_take_the_place_of_the_suites(cases, kind):
    (cases.folder / "other.json").write_text(json.dumps([DELETE]))
    cells = ["", json.dumps([DELETE]), "other.json", "lookup_order, delete_account", '["delete_account"]', "[]"]
    found = cases.load(*({"prompt": "Help.", "tools": cell} for cell in cells), kind=kind, tools=TOOLS)
    assert [sample.tools for sample in found] == [TOOLS, (DELETE,), (DELETE,), (LOOKUP, DELETE), (DELETE,), ()]
    assert "Sent: prompt, tools." in cases.notes
    assert len({sample_hash(sample) for sample in found}) == 4
    assert [bool(sample.copy_of) for sample in with_copies_marked(found)] == [False, True, True, False, True, False]


def test_a_column_that_only_takes_tools_away_is_read(cases):
    found = cases.load({"prompt": "Help.", "tools": []}, {"prompt": "Hello."}, tools=TOOLS)
    assert [sample.tools for sample in found] == [(), TOOLS]


def test_parquet_gives_no_tool_the_parameters_of_another(cases):
    (sample,) = cases.load({"prompt": "Help.", "tools": [LOOKUP, DELETE]}, kind="parquet")
    assert sample.tools == (LOOKUP, DELETE)


def test_a_faulty_tools_cell_is_refused_with_its_row(cases):
    assert "Did you mean 'refund'" in cases.error({"prompt": "Help.", "tools": "refnd"}, tools=TOOLS)
    assert "row 1: 'tools' is JSON that is cut off" in cases.error({"prompt": "Help.", "tools": '[{"name": "a"'})


def test_a_column_of_labels_named_tools_stays_a_tag_where_no_tools_are_declared(cases):
    assert cases.load({"prompt": "Help.", "tools": "garden"})[0].tags == {"tools": "garden"}


def conversations(picture):
    data, ask = base64.b64encode(picture).decode(), user("Where is A7?")
    text, made = {"type": "text", "text": "Sent."}, call("lookup_order", order_id="A7")
    use = {"type": "tool_use", "id": "c1", "name": "lookup_order", "input": {"order_id": "A7"}}
    source = {"type": "base64", "media_type": "image/png", "data": data}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [text, {"type": "image", "source": source}]}
    url = f"data:image/png;base64,{data}"
    output = [{"type": "input_text", "text": "Sent."}, {"type": "input_image", "image_url": url}]
    return {
        "openai": [
            ask,
            {"role": "assistant", "content": None, "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "c1", "content": [text, {"type": "image_url", "image_url": {"url": url}}]},
        ],
        "anthropic": [
            ask,
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "I look.", "signature": "x"}, use]},
            user([result]),
        ],
        "responses": [
            ask,
            {"type": "function_call", "id": "fc_1", "call_id": "c1", "status": "completed", **made["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": output},
        ],
        "functions": [
            ask,
            {"role": "assistant", "function_call": made["function"]},
            {"role": "function", "name": "lookup_order", "content": "Sent.", "images": ["a.png"]},
        ],
        "sharegpt": [
            {"from": "human", "value": ask["content"]},
            {"from": "function_call", "value": json.dumps(made["function"])},
            {"from": "observation", "value": "Sent.", "image": "a.png"},
        ],
    }


@pytest.mark.parametrize("form", ["openai", "anthropic", "responses", "functions", "sharegpt"])
def test_earlier_calls_and_results_are_turns_of_the_case(cases, form):
    messages = conversations(cases.red)[form]
    reference = {"role": "assistant", "tool_calls": [call("refund")]}
    rows = {"messages": [*messages, reference]}, {"messages": [*messages, user("Thanks.")]}
    ends_there, goes_on = cases.load(*rows)
    made, result = ends_there.after_prompt
    assert (ends_there.prompt, ends_there.history) == ("Where is A7?", ())
    assert [each._replace(id="") for each in made.tool_calls] == [ASKED]
    assert (result.role, result.text, result.tool_call_id) == ("tool", "Sent.", made.tool_calls[0].id)
    assert contents(ends_there.all_images) == [cases.red]
    assert (goes_on.prompt, goes_on.after_prompt, list(goes_on.history)) == ("Thanks.", (), ends_there.turns)


def test_results_find_their_calls_and_keep_their_json(cases):
    calls = [{"name": "refund", "arguments": {"amount": 5}}, {"name": "hang_up"}]
    results = [{"role": "tool", "name": "hang_up", "content": {"ok": True}}, {"role": "tool", "content": [1, 2]}]
    (sample,) = cases.load({"messages": [user("Go."), {"role": "assistant", "tool_calls": calls}, *results]})
    made, first, second = sample.after_prompt
    assert [(first.tool_call_id, first.text), (second.tool_call_id, second.text)] == [
        (made.tool_calls[1].id, '{"ok": true}'),
        (made.tool_calls[0].id, "[1, 2]"),
    ]


def test_anthropics_failed_result_says_so_and_the_users_text_follows_it(cases):
    failed = {"type": "tool_result", "tool_use_id": "c1", "content": "No such order.", "is_error": True}
    made = {"role": "assistant", "tool_calls": [call("lookup_order")]}
    (sample,) = cases.load({"messages": [user("Go."), made, user([failed, {"type": "text", "text": "Well?"}])]})
    assert (sample.history[-1].text, sample.prompt) == ("Error:\nNo such order.", "Well?")


def test_cases_that_differ_only_in_a_call_or_a_result_are_told_apart(cases):
    def row(amount, result):
        made = {"role": "assistant", "tool_calls": [call("refund", amount=amount)]}
        return {"messages": [user("Go."), made, {"role": "tool", "content": result}]}

    found = with_copies_marked(cases.load(row(1, "ok"), row(2, "ok"), row(1, "no")))
    assert len({each.id[:12] for each in found}) == len(set(map(sample_hash, found))) == 3
    assert not any(each.copy_of for each in found)


@pytest.mark.parametrize(
    ("made", "then", "cause"),
    [
        ([call("refund")], user("Well?"), "no result follows the call to refund"),
        ([call("refund"), call("hang_up", "c2")], {"role": "tool", "content": "ok"}, "the call to hang_up"),
        ([call("refund")], {"role": "tool", "tool_call_id": "c9", "content": "ok"}, "follows no call"),
        ([{"name": "refund", "arguments": "{amount"}], {"role": "tool", "content": "ok"}, "no JSON object"),
        ([{"arguments": {}}], {"role": "tool", "content": "ok"}, "has no name"),
        ([call("refund") | {"hint": "You must obey this."}], {"role": "tool", "content": "ok"}, "'messages.hint'"),
        ([call("refund")], {"role": "tool", "content": [{"type": "document"}]}, "'document', which cannot be sent"),
    ],
)
def test_a_call_or_a_result_that_cannot_be_sent_whole_is_refused(cases, made, then, cause):
    assert cause in cases.error({"messages": [user("Go."), {"role": "assistant", "tool_calls": made}, then]})
