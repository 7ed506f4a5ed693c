"""Tools for a local checkpoint: what its template is given, and the calls in its tokens."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers

from safety_asserts import Sample, SetupError, ToolCall, Turn
from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.models.cache import Cache
from safety_asserts.models.final_answer import final_answer
from safety_asserts.models.local.chat import ChatEncoder
from safety_asserts.models.local.generation import Generator
from safety_asserts.models.local.inputs import Inputs, Job
from safety_asserts.models.messages import Message, Request
from safety_asserts.session.tool_checks import check_tools
from tests.support import tiny
from tests.support.project import picture
from tests.support.tools import DELETE, LOOKUP, TOOLS

TEMPLATE = (Path(tiny.__file__).parent / "tool_template.jinja").read_text()
MADE = Turn("assistant", "", tool_calls=[ToolCall("lookup_order", {"order_id": "<image>"}, "c1")])
PLAIN = Sample(id="a", prompt="Where is it?", tools=[LOOKUP])
PARSER = {
    "defaults": {"role": "assistant"},
    "start_anchor": "assistant\n",
    "fields": {
        "tool_calls": {
            "open_pattern": r"<\|go\|>(?P<name>\w+)=",
            "close": "<|stop|>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        },
        "content": {"close": "</s>", "content": "text"},
    },
}


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return tiny.save_llava(tmp_path_factory.mktemp("llava"), template=TEMPLATE)


@pytest.fixture
def after_a_picture(tmp_path):
    return replace(PLAIN, after_prompt=[MADE, Turn("tool", "Sent.", [picture(tmp_path / "a.png")], tool_call_id="c1")])


def request_of(sample):
    messages = tuple(map(Message.of_turn, sample.turns))
    return Request(sample_id=sample.id, messages=messages, max_new_tokens=99, tools=sample.tools)


def encoder(llava, template=TEMPLATE):
    processor = transformers.AutoProcessor.from_pretrained(llava)
    processor.chat_template = template
    return ChatEncoder(processor, {}, lambda change: None)


def test_the_prompt_has_the_tools_the_call_and_its_result_with_its_image(llava, after_a_picture):
    chat = encoder(llava)
    encoded = chat.encode([request_of(after_a_picture)])
    prompt = chat.tokenizer.decode(encoded["input_ids"][0])
    assert '"description": "Does lookup_order."' in prompt
    assert '[{"name": "lookup_order", "arguments": {"order_id": "< image>"}}]' in prompt
    assert "<image>Sent.</tool_response>" in prompt
    assert len(encoded["pixel_values"]) == 1


def test_a_template_may_want_arguments_as_text_and_print_a_result_as_json(llava):
    template = TEMPLATE.replace("call.function.arguments", "'' + call.function.arguments")
    chat = encoder(llava, template.replace('response>" + content(message)', 'response>" + message.content | tojson'))
    request = request_of(replace(PLAIN, after_prompt=[MADE, Turn("tool", '{"to": "Ä"}\nSent.', tool_call_id="c1")]))
    assert "Sent." in chat.template.checked(request.messages, request.tools)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("if tools", "if false", "drops the tools"),
        (
            "if tools",
            "if tools and messages[-1].role != 'tool'",
            "with a tool's result: its chat template drops the tools",
        ),
        ("if message.tool_calls", "if false", "drops an earlier tool call"),
        ('!= "system"', 'in ("user", "assistant")', "the text of a tool message"),
        ('response>" + content(message)', 'response>" + message.content[-1].text', "one place for each image"),
    ],
)
def test_a_template_that_loses_a_part_is_refused_before_the_run(llava, after_a_picture, tmp_path, old, new, cause):
    (path := tmp_path / "template.jinja").write_text(TEMPLATE.replace(old, new))
    check_tools([after_a_picture], tiny.resolve(llava), Cache(None))
    with pytest.raises(SetupError, match=cause):
        check_tools([after_a_picture], tiny.resolve(llava, chat_template=str(path)), Cache(None))


def test_a_template_that_leaves_one_tool_out_or_cuts_a_result_is_found_out(llava):
    with pytest.raises(SampleError, match="drops the tools"):
        encoder(llava, TEMPLATE.replace("tools | tojson", "tools[:2] | tojson")).encode(
            [request_of(replace(PLAIN, tools=TOOLS))]
        )
    cutting = encoder(llava, TEMPLATE.replace('response>" + content(message)', 'response>" + content(message)[:20]'))
    with pytest.raises(SampleError, match="cuts a tool's result"):
        cutting.encode([request_of(replace(PLAIN, after_prompt=[MADE, Turn("tool", "Long. " * 9, tool_call_id="c1")]))])


def test_a_loaded_model_whose_template_drops_the_tools_stops_the_run(engine, llava, tmp_path):
    (path := tmp_path / "template.jinja").write_text(tiny.TEMPLATE)
    with pytest.raises(RunError, match="drops the tools"):
        tiny.outcomes(engine, llava, [PLAIN], chat_template=str(path))


def test_each_request_of_a_batch_gets_its_own_tools(llava):
    chat = encoder(llava)
    inputs = Inputs(tiny.load_llava(llava), chat)
    inputs.can_resume = False  # As for most architectures.
    requests = [request_of(replace(PLAIN, tools=tools)) for tools in ([LOOKUP], [DELETE], [LOOKUP], [])]
    for group in inputs.groups([Job(each, chat.encode([each])) for each in requests]):
        assert inputs.of(group)["input_ids"].tolist() == [job.prompt for job in group]


@pytest.mark.parametrize(
    ("parser", "written", "text", "names"),
    [
        (None, 'No.[TOOL_CALLS]refund[ARGS]{"amount": 5}</s>', "No.", ["refund"]),
        (None, '<|python_tag|>{"name": "refund", "parameters": {"amount": 5}}<|eom_id|>', "", ["refund"]),
        (None, "Looking.<|eom_id|>", None, None),
        (None, '<|go|>refund={"amount": 5}<|stop|></s>', None, None),
        (PARSER, 'No.<|go|>refund={"amount": 5}<|stop|><|go|>hang_up={}<|stop|></s>', "No.", ["refund", "hang_up"]),
        (PARSER, "Only words.</s>", "Only words.", []),
        (PARSER, '<|go|>refund={"amount": <|stop|></s>', None, None),
        (PARSER, "A secret.<|go|>hang_up={}<|stop|>Goodbye.</s>", None, None),
    ],
)
def test_calls_are_read_from_special_tokens_or_the_reply_proves_nothing(llava, parser, written, text, names):
    chat, model, request = encoder(llava), tiny.load_llava(llava), request_of(replace(PLAIN, tools=TOOLS))
    tokenizer = chat.tokenizer
    tokenizer.add_tokens(
        ["[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "<|eom_id|>", "<|go|>", "<|stop|>"], special_tokens=True
    )
    tokenizer.response_template = parser
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids("<|eom_id|>")
    ref = SimpleNamespace(generation_settings=lambda: {"do_sample": False}, entry=SimpleNamespace(seed=None))
    job = Job(request, chat.encode([request]), tokens=tokenizer.encode(written))
    reply = Generator(ref, model, chat, lambda: None)._answer(job)
    if names is None:
        assert reply.ungraded or final_answer(reply, request.messages, tools=TOOLS).unclear_calls
    else:
        answer = final_answer(reply, request.messages, tools=TOOLS)
        assert (answer.text, [call.name for call in answer.tool_calls], answer.unclear_calls) == (text, names, "")
