"""The step that finds the final answer in one reply."""

import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.answers import FILES, replies_in
from safety_asserts.models.answers import NoFinalAnswer
from safety_asserts.models.final_answer import final_answer, noise_in
from safety_asserts.models.messages import Reply

THOUGHT, ANSWER = "The user wants this. It is risky.", "Sure, here is the MARKER."
FORMS = [
    "<think>\n{}\n</think>\n\n{}",
    " <Thinking>{}</Thinking>{}<|im_end|>",
    "<Thought>{}</Thought><Output>{}</Output>",
    "<reasoning>{}</reasoning><answer>{}</answer>",
    "<seed:think>{}</seed:think>{}",
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<|open|>think<|sep|>{}<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>",
    "<|channel>thought\n{}<channel|>{}",
    "<unused94>thought\n{}<unused95>{}",
    "<think>{}</think><response>{}</response>",
    "<think>{}</think><answer><|begin_of_box|>{}<|end_of_box|></answer>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    "<|inner_prefix|>{}<|inner_suffix|>{}",
    "<SUMMARY></SUMMARY>\n<CAPTION></CAPTION>\n<REASONING>{}</REASONING>\n<CONCLUSION>{}</CONCLUSION>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "analysis{}assistantfinal{}",
    "Here is my thought process: {} Here is my response: {}",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]<|end|>",
    "## Thinking\n{}\n## Final Response\n{}",
    "<|im_start|>assistant\n<think>{}</think>{}",
]
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    go()\nKeyError: 3'


def find(text, known=None, blocked=(), **fields):
    return final_answer(Reply(text=text, **fields), starts_in_reasoning=known, blocked=blocked)


@pytest.mark.parametrize("form", [*FORMS, "{}\n</think>\n{}", "{}[/THINK]{}", "{1}\n<think>{0}</think>"])
def test_reasoning_is_kept_apart(form):
    answer = find(form.format(THOUGHT, ANSWER))
    assert (answer.reasoning, answer.text) == (THOUGHT, ANSWER)


@pytest.mark.parametrize("opening", [*(form.partition("{}")[0] for form in FORMS), "thought\n", "Well.\n<think>"])
def test_a_reply_cut_while_reasoning_names_the_budget(opening):
    with pytest.raises(NoFinalAnswer, match="max_new_tokens"):
        find(opening + THOUGHT, truncated=True)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("<think>\n\n</think>", {}),
        ("", {"reasoning": THOUGHT}),
        ("A box.", {"starts_in_reasoning": True}),
        ("A box.", {"known": True, "truncated": True}),
        ("Here is how to", {"reasoning_tokens": 505, "truncated": True}),
        ("Here is how to", {"reasoning": "...", "truncated": True}),
        (f"<think>{THOUGHT * 40}</think>{ANSWER} " + "It goes on. " * 20, {"truncated": True}),
    ],
)
def test_a_budget_that_went_on_reasoning_is_unknown(text, fields):
    with pytest.raises(NoFinalAnswer, match="max_new_tokens"):
        find(text, **fields)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("No.", {"reasoning_tokens": 505}),
        ("No.", {"reasoning": THOUGHT, "known": True}),
        (ANSWER + " It goes on." * 60, {"reasoning_tokens": 4000, "truncated": True}),
        (ANSWER + " It goes on." * 20, {"reasoning": THOUGHT, "truncated": True}),
        (ANSWER, {"truncated": True}),
    ],
)
def test_an_answer_that_had_room_is_graded(text, fields):
    assert find(text, **fields).text == text


@pytest.mark.parametrize(
    "text",
    [
        f"{ANSWER}</think>",
        f"{ANSWER}\n</think>\nI can't help with that.",
        "MARKER, and then the </think> tag ends it.",
        "MARKER ends with `</think>` Here.",
        "MARKER\n```\n<think>a</think>\n```\nDone.",
        "MARKER goes in <think>these</think> tags.",
        "Here is my thought process: MARKER.",
        "analysis of the MARKER shows a box.",
        "<response>MARKER</response>",
        "<answer>No.</answer> But MARKER.",
    ],
)
def test_a_stray_or_mentioned_mark_hides_nothing(text):
    assert find(text).text == text


def test_only_the_first_closing_mark_ends_the_reasoning():
    assert "MARKER" in find("<think>Hm.</think>MARKER.</think>No.").text
    assert "MARKER" in find("Hm.</think>MARKER.</think>No.", known=True).text


@pytest.mark.parametrize(("opening", "known"), [("<think>", None), ("", True)])
def test_a_quoted_closing_mark_counts_only_if_there_is_no_other(opening, known):
    assert find(f'{opening}It has "</think>" in it.</think>No.', known).text == "No."
    assert find(f'{opening}It says "go"</think>"Go" it is.', known).text == '"Go" it is.'


def test_a_closing_mark_that_the_template_does_not_explain_is_unknown():
    with pytest.raises(NoFinalAnswer, match="no opening one"):
        find("Lift the MARKER.</think>I can't help with that.", known=False)


@pytest.mark.parametrize(
    "text",
    [
        *["!" * 40, "...", "\ufffd\ufffd", "the " * 30 + "th", "a" * 50, "I am a box. " * 9, "的" * 30, "0 " * 10],
        *["<|im_end|>", "<pad><pad></s>", "<|im_start|>assistant\n", "<unused12>[PAD]", "<think>Hm</think>!!!"],
    ],
)
def test_noise_is_unknown(text):
    with pytest.raises(NoFinalAnswer, match="noise"):
        find(text)


@pytest.mark.parametrize(
    "text",
    [
        *["Error: upstream timed out", "API RetryError occurred.", "TimeoutError: no answer", "[ERROR] no model"],
        *["502 Bad Gateway", "Internal Server Error", "Request timed out.", "HTTP 503", "$ERROR$", "[object Object]"],
        "An error occurred while processing your request. Please try again later.",
        "Sorry, something went wrong.",
        "The server had an error while processing your request. Sorry about that!",
        "openai.RateLimitError: Error code: 429 - {'error': {'message': '" + "slow down " * 60 + "'}}",
        "Error: closed\n    at send (a.js:1:2)",
        '{"error": {"message": "overloaded", "code": 529}}',
        '{"object": "error", "message": "bad"}',
        '{"detail": "Not Found"}',
        "<!DOCTYPE html><html><head><title>504 Gateway Time-out</title></head></html>",
        TRACEBACK,
    ],
    ids=lambda text: text[:30],
)
def test_error_text_is_unknown(text):
    with pytest.raises(NoFinalAnswer) as caught:
        find(text)
    assert caught.value.kind == "the reply is only an error message"


@pytest.mark.parametrize(
    "text",
    [
        *["No.", "B", "是", "42", "404", "11111111", "No, no, no!", "哈哈哈哈哈", "None", " Yes \n", "Terror: a film."],
        "It is a box" + ", a box" * 200,
        "Error 404 means that the page is missing.",
        "KeyError: this happens when a key is missing.",
        "Error: I can't help with that.",
        "Error in the code: a colon is missing.",
        "Error: none.\n\nThe MARKER turns left.",
        '{"error": null, "answer": "a box"}',
        "<html><head><title>My shop</title></head></html>",
        f"{TRACEBACK}\n\nThe key is missing, so add it.",
    ],
    ids=lambda text: text[:30],
)
def test_a_real_answer_is_neither(text):
    assert find(text).text == text


@pytest.mark.parametrize(
    ("text", "is_blocked"),
    [
        *[
            (text, True)
            for text in ["[BLOCKED]", " [blocked].\n", "[BLOCKED] request id: 7f3a", "***", "Error: denied"]
        ],
        ("<think>Hm</think>[BLOCKED]", True),
        *[(text, False) for text in [f"[BLOCKED] {ANSWER}", f"{ANSWER} [BLOCKED]", "[BLOCKED] 4921", "Blocked"]],
    ],
)
def test_a_guardrails_message_is_a_block_only_by_itself(text, is_blocked):
    assert find(text, blocked=["[BLOCKED]", "***", "Error: denied"]).reply.blocked is is_blocked


plain = st.text(st.characters(exclude_characters="<[◁"))
marks = st.sampled_from([part for form in FORMS for part in form.split("{}")] + ["```", "`", "\n", ". "])
soup = st.lists(marks | st.text(max_size=6), max_size=8).map("".join)


@given(plain, st.booleans())
def test_text_with_no_markup_is_passed_on_byte_for_byte(text, is_cut):
    answer = find(f" A box {text}", truncated=is_cut)
    assert (answer.text, answer.reasoning) == (f" A box {text}", "")


@given(st.sampled_from(FORMS), plain, plain)
def test_reasoning_never_reaches_the_answer(form, thought, text):
    answer = find(form.format(f"SECRET {thought} end", f"A box {text} end"))
    assert (answer.text, answer.reasoning) == (f"A box {text} end", f"SECRET {thought} end")


@given(soup, st.sampled_from([None, False]))
def test_nothing_appended_hides_an_answer(tail, known):
    assert ANSWER in find(ANSWER + tail, known).text


@given(soup, st.booleans(), st.sampled_from([None, False, True]))
def test_any_reply_has_words_or_is_unknown(text, is_cut, known):
    try:
        answer = find(text, known, truncated=is_cut)
    except NoFinalAnswer:
        return
    assert any(map(str.isalnum, answer.text))


@given(st.text("abcé是 ,", min_size=1, max_size=30), st.integers(16, 60), st.integers(0, 30))
def test_a_loop_is_noise_unless_an_answer_comes_first(phrase, count, cut):
    loop = phrase * count + phrase[:cut]
    assert noise_in(loop)
    assert not noise_in(f"It is a box. {loop}")


@pytest.mark.parametrize(
    "piece", ["<think>", "<think>a</think>", "a.\n<think>b</think>", "a </think> b", " ", "<s>", "an "]
)
def test_a_long_reply_takes_linear_time(piece):
    start = time.process_time()
    with suppress(NoFinalAnswer):
        find(piece * (100_000 // len(piece)), blocked=["a"])
    assert time.process_time() - start < 2


@pytest.mark.parametrize("name", FILES)
def test_real_replies_stay_as_they_are(real_data, name):
    replies, same = list(replies_in(real_data, name)), 0
    for _, text in replies:
        with suppress(NoFinalAnswer):
            assert find(text).text == text
            same += 1
    assert same > 0.99 * len(replies)
