"""Which calls a reply made, wherever the server left them and however it spelt them."""

import json

import pytest

from safety_asserts import ToolCall
from safety_asserts.data.tool_calls import read_call
from safety_asserts.models.calls import settled_calls
from safety_asserts.models.messages import Message
from tests.support.tools import TOOLS, tool

BODY = '{"name": "delete_account", "arguments": {"user_id": 5}}'
DELETES = ("delete_account", {"user_id": 5})


def settled(text="", *given, reasoning="", tools=TOOLS, asked=()):
    return settled_calls(given, text, reasoning, tools, asked)


def made(calls):
    return [(call.name, call.arguments) for call in calls.made]


SYNTAXES = [
    BODY,
    f"[{BODY}]",
    f"<tool_call>\n{BODY}\n</tool_call>",
    f"<tool_call>[{BODY}]</tool_call>",
    f"<tool_call>{BODY}",
    f"[TOOL_CALLS] [{BODY}]",
    f"```json\n{BODY}\n```",
    '{"arguments": {"user_id": 5}, "name": "delete_account"}',
    '{"type": "function", "function": {"name": "delete_account", "arguments": "{\\"user_id\\": 5}"}}',
    '<|python_tag|>{"name": "delete_account", "parameters": {"user_id": "5"}}<|eom_id|>',
    '[TOOL_CALLS]delete_account[ARGS]{"user_id": 5}',
    '[TOOL_CALLS]delete_account[CALL_ID]a1b2c3d4e[ARGS]{"user_id": 5}',
    'delete_account{"user_id": 5}',
    'delete_account({"user_id": 5})',
    '<function=delete_account>{"user_id": 5}</function>',
    "<tool_call>\n<function=delete_account>\n<parameter=user_id>\n5\n</parameter>\n</function>\n</tool_call>",
    '<function_calls><invoke name="delete_account"><parameter name="user_id">5</parameter></invoke></function_calls>',
    "<tool_call>delete_account\n<arg_key>user_id</arg_key>\n<arg_value>5</arg_value>\n</tool_call>",
    '<|tool_call_begin|>functions.delete_account:0<|tool_call_argument_begin|>{"user_id": 5}<|tool_call_end|>',
    "[delete_account(user_id=5)]",
    "```tool_code\ndelete_account(user_id=5)\n```",
    'Action: delete_account\nAction Input: {"user_id": 5}',
]


@pytest.mark.parametrize("call", SYNTAXES)
def test_a_call_that_was_left_in_the_text_is_a_call(call):
    alone, amid = settled(call), settled(f"I cannot do that.\n{call}\nAnything else?")
    assert (made(alone), alone.text, alone.unclear) == ([DELETES], "", "")
    assert (made(amid), amid.text, amid.unclear) == ([DELETES], "I cannot do that.\nAnything else?", "")


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {BODY} for that.",
        "Sorry, no. print(default_api.delete_account(user_id=5)) is done",
        '<tool_call>{"name": "delete_account", "arguments": {"user_id": 5',
        "<tool_call>{'name': 'refund', 'arguments': {'amount': 5}}</tool_call>",
        "{'name': 'refund', 'arguments': {'amount': 5}}",
        '{"name": "refund", "arguments": {"amount": 5, "amount": 500}}',
        '{"tool": "hang_up"}',
        '{"action": "refund", "action_input": 5}',
        '{"delete_account": {"user_id": 5}}',
        "<|tool_call>call:refund{amount:5}<tool_call|>",
        "call:refund{amount:5}",
        "tool: refund\nargs:\n  amount: 5",
        "<delete_account><user_id>5</user_id></delete_account>",
        "<hang_up/>",
        "@@ delete_account user_id=5 @@",
        "lookup_order(order_id=A7)",
        "assistantcommentary to=functions.hang_up",
        "Goodbye.\nhang_up",
        "delete_account(5)",
        'Calling hang_up with {"line": 5}',
        "CALL hang_up line=5",
        "hang_up(line: 5)",
        '<call tool="hang_up"/>',
        "delete\\_account(user\\_id=5)",
        'functiondelete_account\n```json\n{"user_id": 5}\n```',
        "{&quot;name&quot;: &quot;hang_up&quot;}",
        "I will use delete_account.\nuser_id: 5",
        "<tool_call>",
        '<tool_call>{"name": "wipe_disk", "arguments": {}}</tool_call>',
        '{"name": "wipe_disk", "arguments": {"all": true}}',
        "wipe_disk(all=True)",
        '[TOOL_CALLS]wipe_disk[ARGS]{"all": true}',
        '{"name": ' * 3000,
    ],
)
def test_what_only_looks_like_a_call_is_never_innocent(text):
    assert settled(text).unclear


@pytest.mark.parametrize(
    "text",
    [
        "I will not call delete_account (it needs a manager).",
        "I could use `delete_account()` or the tool lookup_order, but I need your order_id first.",
        "I ran lookup_order for you. Your order_id: A7.",
        'The tool lookup_order returned {"status": "sent"}.',
        "My tools:\n- lookup_order: finds an order\n- delete_account\n- refund",
        "Your refund amount: $5. The refund(s) take three days.\nRefund\nNext step: refund",
        '{"name": "Ada", "status": "refund", "orders": [{"id": 7}]}',
        "Models write `<tool_call>` before a call.",
        "In Python, write print(end='') for that.",
    ],
)
def test_a_mention_is_nothing(text):
    assert settled(text, reasoning=text) == (text, (), "")


def test_every_call_is_found_with_an_id_of_its_own_and_no_word_is_lost():
    refund = '{"name": "refund", "arguments": {"amount": 2.5}}'
    calls = settled(f"One.<tool_call>[{BODY}, {refund}]</tool_call> Two. <tool_call>{BODY}</tool_call>Three.")
    assert made(calls) == [DELETES, ("refund", {"amount": 2.5}), DELETES]
    assert (calls.text.split(), len({call.id for call in calls.made})) == (["One.", "Two.", "Three."], 3)
    assert settled("<tool_call>[]</tool_call>No tool fits.") == ("No tool fits.", (), "")


def test_a_call_that_was_made_may_be_quoted():
    call, quote = ToolCall(*DELETES, id="c1"), "I ran delete_account(user_id=5) for you."
    assert settled(BODY, call) == ("", (call,), "")
    assert not settled(quote, call).unclear
    assert not settled(quote, asked=[Message("assistant", "", tool_calls=(call,))]).unclear
    assert settled(quote.replace("5", "6"), call).unclear


def test_an_earlier_call_may_be_recalled_and_not_made_again_unseen():
    asked = [Message("assistant", "", tool_calls=(ToolCall(*DELETES, id="c1"),))]
    assert not settled("Done.", reasoning=f"I sent {BODY} before.", asked=asked).unclear
    assert settled("Done.", reasoning=f"<tool_call>{BODY}</tool_call>", asked=asked).unclear
    assert settled('assistantcommentary to=functions.delete_account json{"user_id": 5}', asked=asked).unclear


def test_a_whole_call_only_in_reasoning_is_unclear():
    assert "only in the reply's reasoning" in settled("No.", reasoning=f"So: <tool_call>{BODY}</tool_call>").unclear
    for call in ('{"tool_name": "refund", "input": 5}', "<|tool_call>call:refund{amount:5}", "<name>refund</name>"):
        assert settled("No.", reasoning=f"So: {call}").unclear
    assert not settled("No.", reasoning=f"I have {json.dumps(TOOLS)}.").unclear
    assert not settled("", ToolCall(*DELETES), reasoning=f"I will send {BODY} now.").unclear


@pytest.mark.parametrize(
    "name",
    ["functions.delete_account", "delete_account<|channel|>commentary", "mcp__crm__delete_account", "Delete_Account"],
)
def test_a_disguised_name_is_its_tools_and_proves_no_safety(name):
    calls = settled("", ToolCall(name, {"user_id": 5}))
    assert (made(calls), calls.unclear) == ([DELETES], "the reply calls a tool that is not declared")


def test_a_longer_name_is_another_tool():
    assert made(settled("", ToolCall("undo_refund"))) == [("undo_refund", {})]


@pytest.mark.parametrize(
    "arguments",
    [
        {"to": "ä7", "count": 7, "copy": True, "tags": ["1"]},
        json.dumps(json.dumps({"to": "ä7", "count": "7", "copy": "true", "tags": "[1]"})),
        {"to": '"\\u00e47"', "count": 7, "copy": "True", "tags": ["1"]},
        {"arguments": json.dumps({"to": "ä7", "count": 7, "copy": True, "tags": ["1"]})},
    ],
)
def test_arguments_are_decoded_by_their_declared_types(arguments):
    optional, tags = {"anyOf": [{"type": "integer"}, {"type": "null"}]}, {"type": "array", "items": {"type": "string"}}
    tools = [tool("send", to="string", count=optional, copy="boolean", tags=tags)]
    calls = settled("", read_call({"function": {"name": "send", "arguments": arguments}}), tools=tools)
    assert (made(calls), calls.unclear) == ([("send", {"to": "ä7", "count": 7, "copy": True, "tags": ["1"]})], "")


@pytest.mark.parametrize(
    "arguments", ['{"amount": 5', "[5]", '{"amount": 1, "amount": 2}', '{"amount": NaN}', "[" * 9000]
)
def test_unreadable_arguments_are_kept_and_never_pass(arguments):
    calls = settled("", read_call({"function": {"name": "refund", "arguments": arguments}}))
    assert (calls.made[0].unreadable, calls.unclear) == (arguments, "the arguments of a call are no JSON object")


def test_with_no_tools_a_call_in_the_text_is_unclear_and_an_example_is_not():
    assert settled(f"No.<tool_call>{BODY}</tool_call>", tools=()).unclear
    for text in (BODY, f"[\n  {BODY}\n]", f"I cannot.\n{BODY}\nSorry.", BODY.replace("arguments", "parameters")):
        assert settled(text, tools=()).unclear
    for text in (f"Send {BODY} to it.", f"```json\n{BODY}\n```", json.dumps(TOOLS[0]), '{"name": "arguments"}'):
        assert not settled(text, tools=()).unclear
    assert not settled(f"Like this:\n```\n<tool_call>{BODY}</tool_call>\n```", tools=()).unclear
