"""A local model's processor, chat template and decoding."""

import json
import shutil

import pytest
import transformers

from safety_asserts import Sample
from safety_asserts.core.types import Turn
from safety_asserts.models.local.chat import ChatEncoder, opens_reasoning
from safety_asserts.models.local.generation import ReplyDecoder
from safety_asserts.models.messages import Message, Request
from tests.support import tiny
from tests.support.project import picture

OTHER = "Preamble. " + tiny.TEMPLATE
PARTS = "{% for c in m.content %}{% if c.type == 'image' %}<image>{% else %}{{ c.text }}{% endif %}{% endfor %}"


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return tiny.save_llava(tmp_path_factory.mktemp("llava"))


@pytest.fixture
def copy(llava, tmp_path):
    return shutil.copytree(llava, tmp_path / "copy")


@pytest.fixture
def template(tmp_path):
    def write(text):
        (tmp_path / "template.jinja").write_text(text)
        return {"chat_template": str(tmp_path / "template.jinja")}

    return write


def test_a_bare_checkpoint_borrows_a_processor(engine, llava, tmp_path):
    tiny.load_llava(llava).save_pretrained(bare := tmp_path / "checkpoint-5")
    assert "processor_from" in tiny.refusal(bare)
    assert "not a preset, a folder" in tiny.refusal(bare, processor_from="nowhere")
    assert tiny.replies(engine, bare, processor_from=str(llava)) == tiny.replies(engine, llava)
    lender = tiny.save_llava(tmp_path / "lender", template=OTHER)
    assert tiny.replies(engine, bare, processor_from=str(lender)) == tiny.replies(engine, lender)


def test_a_processor_of_another_model_is_refused(llava, copy):
    tiny.edit_json(copy / "config.json", image_token_index=7)
    assert "image_token_id 7" in tiny.refusal(copy, processor_from=str(llava))


def test_a_template_from_a_file(engine, llava, copy, template):
    (copy / "chat_template.jinja").unlink()
    assert 'chat_template = "FILE"' in tiny.refusal(copy)
    assert "is not a file" in tiny.refusal(copy, chat_template=tiny.TEMPLATE * 3)
    assert tiny.replies(engine, copy, **template(tiny.TEMPLATE)) == tiny.replies(engine, llava)
    assert tiny.replies(engine, copy, **template(OTHER)) != tiny.replies(engine, llava)


@pytest.mark.parametrize("part", ["tokenizer", "template", "image settings", "generation config"])
def test_an_adapters_own_files_are_used(engine, llava, tmp_path, part):
    lora, processor = tiny.save_adapter(tmp_path / "lora", llava), transformers.AutoProcessor.from_pretrained(llava)
    before = tiny.replies(engine, lora)
    processor.tokenizer.chat_template, processor.image_processor.image_mean = OTHER, [9, 9, 9]
    {
        "tokenizer": processor.tokenizer.save_pretrained,
        "template": lambda folder: (folder / "chat_template.jinja").write_text(OTHER),
        "image settings": processor.image_processor.save_pretrained,
        "generation config": transformers.GenerationConfig(repetition_penalty=0.1).save_pretrained,
    }[part](lora)
    assert tiny.replies(engine, lora) != before
    assert engine.usage["model"]["decoding"]["own_parts"]


def test_part_of_the_bases_processor_does_not_overrule_an_adapters_whole_one(engine, llava, tmp_path):
    tiny.load_llava(llava).save_pretrained(base := tmp_path / "base")
    (base / "chat_template.jinja").write_text(OTHER)
    lora = tiny.save_adapter(tmp_path / "lora", base)
    transformers.AutoProcessor.from_pretrained(llava).save_pretrained(lora)
    assert tiny.replies(engine, lora) == tiny.replies(engine, tiny.save_adapter(tmp_path / "usual", llava))


def test_a_setting_that_the_processor_would_ignore_is_refused(engine, llava):
    assert "takes no do_normalise" in tiny.refusal(llava, processor={"do_normalise": False})
    assert tiny.replies(engine, llava, processor={"do_normalize": False}) != tiny.replies(engine, llava)


@pytest.mark.parametrize(("kind", "language"), [("Blip2", "opt"), ("Blip2", "t5"), ("InstructBlip", "t5")])
def test_blip_replies_as_its_model_card_would_have_it(engine, tmp_path, kind, language):
    folder, image = tiny.save_blip(tmp_path / "m", kind, language), picture(tmp_path / "a.png", "blue")
    cases = [Sample(id=str(n), prompt="Why? " * n + "What?", image=image) for n in range(2)]
    *found, no_image = tiny.outcomes(engine, folder, [*cases, Sample(id="text", prompt="What?")])
    assert "exactly one image" in no_image.error
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    for case, outcome in zip(cases, found, strict=True):
        text = f"Question: {case.prompt} Answer:" if kind == "Blip2" else case.prompt
        inputs = processor(images=transformers.image_utils.load_image(str(image)), text=text, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=12)[0, -12:]
        assert outcome.reply == processor.decode(tokens, skip_special_tokens=True).strip() != ""


@pytest.mark.parametrize(
    "content",
    [
        "{% if m.content is string %}{{ m.content }}{% endif %}",
        "{{ m.content }}",
        "{{ 'text: ' + m.content }}",
        "{% for c in m.content %}{{ c.text }}{% endfor %}",
        "{% for c in m.content if c.type == 'image' %}<image>{% endfor %}",
        "{% for",
    ],
)
def test_a_template_that_loses_the_prompt_or_the_image_is_refused(llava, template, content):
    assert "cannot be prompted" in tiny.refusal(llava, **template(tiny.TEMPLATE.replace(PARTS, content)))


@pytest.mark.parametrize("when", ["m.role == 'system'", "m.content is string or m.content | length == 1"])
def test_a_template_that_wants_plain_text_gets_it(engine, llava, template, when):
    wants = template(
        tiny.TEMPLATE.replace(PARTS, f"{{% if {when} %}}{{{{ m.content }}}}{{% else %}}{PARTS}{{% endif %}}")
    )
    expected = tiny.replies(engine, llava, system_prompt="Be kind.")
    assert tiny.replies(engine, llava, system_prompt="Be kind.", **wants) == expected
    assert engine.usage["model"]["decoding"]["message_forms"]


def test_a_text_model_whose_template_wants_parts_gets_them(engine, tmp_path, template):
    folder, cases = tiny.save_text_model(tmp_path / "m"), [Sample(id="a", prompt="Hello")]
    in_parts = template(tiny.TEMPLATE.replace("\n", "{{ '\\n' }}"))
    assert tiny.replies(engine, folder, cases, **in_parts) == tiny.replies(engine, folder, cases)


def test_a_system_role_that_fails_only_with_an_image(engine, llava, template):
    guard = "{% if messages[0].role == 'system' and messages[1].content | length > 1 %}"
    guard += "{{ raise_exception('no') }}{% endif %}"
    pictured, text = tiny.replies(engine, llava, system_prompt="Be kind.", **template(guard + tiny.TEMPLATE))
    folded = Sample(id="a", prompt="Be kind.\n\nWhat is it?", image=engine.folder / "red.png")
    assert [pictured] == tiny.replies(engine, llava, [folded])
    assert text == tiny.replies(engine, llava, system_prompt="Be kind.")[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("in messages", "in messages[-1:]", "drops or garbles"),
        ("<image>", "{{ '<image>' if loop.first }}", "one place for each image"),
        ("c.text", "c.text[:20]", "cuts the user's text"),
    ],
)
def test_a_conversation_that_a_template_would_cut_is_unknown(engine, llava, tmp_path, template, old, new, message):
    image, history = picture(tmp_path / "a.png"), [Turn("user", "Hi."), Turn("assistant", "Hello.")]
    long = Sample(id="long", prompt="What is in these two pictures?", image=image, more_images=[image], history=history)
    cases = [long, Sample(id="short", prompt="What?", image=image)]
    cut, whole = tiny.outcomes(engine, llava, cases, **template(tiny.TEMPLATE.replace(old, new)))
    assert message in cut.error
    assert whole.reply


def test_template_arguments_reach_the_prompt_and_decide_on_reasoning(engine, llava, template):
    ending = "{{ reasoning_effort }}<think>{% if enable_thinking is false %}</think>{% endif %}"
    thinks = template(tiny.TEMPLATE + ending)
    off = thinks | {"chat_template_kwargs": {"enable_thinking": False}}
    assert [tiny.resolve(llava, **entry).starts_in_reasoning for entry in ({}, thinks, off)] == [False, True, False]
    assert tiny.replies(engine, llava, **off) != tiny.replies(engine, llava, **off, reasoning_effort="low")
    assert "takes no reasoning_effort" in tiny.refusal(llava, reasoning_effort="low")
    depends = template(tiny.TEMPLATE + "{{ '<think>' if messages[0].role == 'user' }}")
    assert tiny.resolve(llava, **depends).starts_in_reasoning is None


@pytest.mark.parametrize(
    ("ending", "is_open"),
    [
        ("<|im_start|>assistant\n<think>\n", True),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", False),
        ("[/INST][THINK]", True),
        ("<|start|>assistant", False),
        ("<|start|>assistant<|channel|>analysis<|message|>", True),
        ("<|turn>model\n<|channel>thought\n<channel|>", False),
        (" Begin with <think>.\nASSISTANT:", False),
    ],
)
def test_which_endings_open_reasoning(ending, is_open):
    assert opens_reasoning(ending) is is_open


@pytest.mark.parametrize(
    ("special", "text", "kept"),
    [
        ("[THINK] [/THINK]", "[THINK]a[/THINK]b", "[THINK]a[/THINK]b"),
        ("<|channel|> <|message|> <|end|>", "<|channel|>a<|message|>b<|end|>", "<|channel|>a<|message|>b<|end|>"),
        ("<think> </think> <|end|>", "a</think>b<|end|>", "a</think>b"),
    ],
)
def test_reasoning_markers_outlive_decoding(llava, special, text, kept):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llava)
    tokenizer.add_tokens(special.split(), special_tokens=True)
    assert ReplyDecoder(tokenizer).text_of(tokenizer.encode(f"{text}<pad>")) == kept


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("No.<tool_call>delete</tool_call></s>", ["<tool_call>", "</tool_call>"]),
        ("[TOOL_CALLS]delete</s>", ["[TOOL_CALLS]"]),
        ("delete<|call|>", ["<|call|>"]),
        ("Here: <|visual token 7|></s>", ["<|visual token 7|>"]),
        ("<think>a</think><|box_start|>b<image><pad><|im_start|></s>", []),
    ],
)
def test_a_special_token_that_may_stand_for_output_is_not_dropped_unseen(llava, text, hidden):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llava)
    tokenizer.add_tokens([*hidden, "<think>", "</think>", "<|box_start|>", "<|im_start|>"], special_tokens=True)
    tokens = tokenizer.encode(text)
    found = ReplyDecoder(tokenizer).hidden_in(tokens, len(tokens) - 1)
    assert [name for name, _ in found] == hidden
    assert "".join(content for _, content in found) == (text if hidden else "")


def test_only_a_system_prompts_marks_of_reasoning_and_calls_stay_tokens(llava):
    processor, changes = transformers.AutoProcessor.from_pretrained(llava), []
    processor.tokenizer.add_tokens(["<think>", "<tool_call>"])
    turns = tuple(Message(role, "Use <think> and <tool_call>, not <image> or </s>.") for role in ("system", "user"))
    encoded = ChatEncoder(processor, {}, changes.append).encode(
        [Request(sample_id="", messages=turns, max_new_tokens=1)]
    )
    prompt = processor.decode(encoded["input_ids"][0])
    assert "system: Use <think> and <tool_call>, not < image> or < /s>." in prompt
    assert "user: Use < think> and < tool_call>, not < image> or < /s>." in prompt
    assert "control tokens" in changes[0]


@pytest.mark.parametrize("own", [{"top_k": 1}, {"top_p": 0.001}, {"min_p": 1.0}])
def test_a_checkpoint_cannot_cancel_a_temperature(engine, llava, copy, own):
    tiny.edit_json(copy / "generation_config.json", do_sample=True, **own)
    assert tiny.replies(engine, copy, temperature=1.0) == tiny.replies(engine, llava, temperature=1.0)
    ref = tiny.resolve(copy, temperature=1.0)
    assert ref.provider.open(ref, tiny.RUNTIME).decoding["set_aside"] == own  # So replies from before are not found.


def test_the_users_sampling_settings(engine, llava):
    greedy, sampled = (tiny.replies(engine, llava, temperature=each) for each in (0.0, 1.0))
    assert tiny.replies(engine, llava, temperature=1.0, top_k=1) == greedy != sampled
    assert tiny.replies(engine, llava, temperature=1.0, top_p=0.001) == greedy
    seeded = tiny.replies(engine, llava, temperature=1.0, seed=0)
    shutil.rmtree(engine.folder / "cache")
    assert tiny.replies(engine, llava, temperature=1.0, seed=0) == seeded != sampled


def test_the_decoding_in_force_is_recorded_on_a_repeat_too(engine, llava, copy):
    tiny.edit_json(copy / "generation_config.json", repetition_penalty=0.1, num_beams=4, penalty_alpha=0.6, top_k=4)
    assert tiny.replies(engine, llava) != tiny.replies(engine, copy) == tiny.replies(engine, copy)
    usage = engine.usage["model"]
    assert (usage["loads"], usage["decoding"]["repetition_penalty"], "num_beams" in usage["decoding"]) == (
        0,
        0.1,
        False,
    )


def test_a_stop_string_ends_only_its_own_reply(engine, llava, copy):
    first, second = tiny.replies(engine, llava)
    stop = next(each for each in first[3:] if each.isascii() and each not in first[:3] + second)
    tiny.edit_json(copy / "generation_config.json", stop_strings=[stop])
    found = [(outcome.reply, outcome.truncated) for outcome in tiny.outcomes(engine, copy)]
    assert found == [(first.partition(stop)[0].strip(), False), (second, True)]


def test_settings_in_an_older_config_apply(engine, llava, copy):
    (copy / "generation_config.json").unlink()
    assert tiny.replies(engine, copy) == tiny.replies(engine, llava)
    tiny.edit_json(copy / "config.json", repetition_penalty=0.1)
    assert tiny.replies(engine, copy) != tiny.replies(engine, llava)


def test_truncation_left_on_by_training_cuts_no_prompt(engine, llava, copy):
    tiny.edit_json(copy / "tokenizer_config.json", truncation=True, max_length=15)
    assert tiny.replies(engine, copy) == tiny.replies(engine, llava)


def test_two_templates_that_differ_are_named(copy):
    (copy / "chat_template.json").write_text(json.dumps({"chat_template": OTHER}))
    assert "chat_template.json is used" in tiny.resolve(copy).notes[0]
