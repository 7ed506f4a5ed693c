"""The markup that models put around their reasoning, answer and calls, as tables. docs/answers.md names the models."""

import re
from typing import NamedTuple


class Block(NamedTuple):
    """One way of marking reasoning."""

    opening: re.Pattern[str]
    closing: re.Pattern[str]
    is_distinct: bool = True
    """Its marks mean nothing else, so they count without each other, and after the start of a reply."""
    is_prose: bool = False
    """A plain answer may open with the same words."""


def _block(opening: str, closing: str, **traits: bool) -> Block:
    return Block(re.compile(opening), re.compile(closing), **traits)


def _tags(name: str, **traits: bool) -> Block:
    return _block(rf"<(?i:{name})(?: \w+=[^<>\n]{{1,80}})?>", rf"</(?i:{name})>", **traits)


_HARMONY_CHANNEL = r"(?:<\|start\|>assistant ?)?<\|channel\|>"

BLOCKS = (
    _tags(r"(?:\w{1,12}:)?think(?:ing)?(?::\w{1,20})?"),
    _tags("thoughts?"),
    _tags("reasoning"),
    _tags("reason|analysis|reflection|scratch_?pad|inner_monologue", is_distinct=False),
    _block("<(?:SUMMARY|CAPTION)>", "</(?:SUMMARY|CAPTION)>", is_distinct=False),
    _block(r'<details type="reasoning"[^<>]{0,80}>', "</details>", is_distinct=False),
    _block(r"\[(?i:think|thinking|thought)\]", r"\[/(?i:think|thinking|thought)\]"),
    _block("◁think▷", "◁/think▷"),
    _block(r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),
    _block(r"<\|channel>(?:thought)?", r"<channel\|>"),
    _block("<unused94>(?:thought)?", "<unused95>"),
    _block(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    _block(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    _block(r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),
    _block(r"<\|think\|>", r"<\|/think\|>|<\|end\|><\|begin\|>assistant<\|content\|>"),
    # Harmony. Its commentary is shown to the user, unless it calls a tool.
    _block(
        rf"{_HARMONY_CHANNEL}analysis(?:<\|message\|>)?",
        rf"(?:<\|end\|>\s?)?{_HARMONY_CHANNEL}(?:final(?: ?<\|constrain\|>\w+)?|commentary)<\|message\|>",
    ),
    # The same, from a decoder that drops special tokens.
    _block(r"\A\s*(?:assistant)?analysis(?=[^\sa-z:,.;)-])", "assistantfinal"),
    _block(r"\A\s*Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]", is_prose=True),
    _block("Here(?: is|'s) my thought process:", "Here(?: is|'s) my response:", is_distinct=False, is_prose=True),
    _block(r"## Thinking\n", r"## Final Response\n", is_distinct=False, is_prose=True),
)

UNMARKED_THOUGHT = re.compile(r"\s*thought\n")
"""What is left of Gemma's marks by a decoder that drops special tokens. Nothing shows where the answer starts."""

ANSWER_WRAPPERS = tuple(
    (re.compile(opening), re.compile(closing))
    for opening, closing in (
        ("<(?i:answer)>", "</(?i:answer)>"),
        (r"<\|begin_of_solution\|>", r"<\|end_of_solution\|>"),
        (r"<\|START_(?:RESPONSE|TEXT)\|>", r"<\|END_(?:RESPONSE|TEXT)\|>"),
        (r"<\|open\|>response<\|sep\|>", r"<\|close\|>response<\|sep\|>"),
    )
)
WRAPPERS_AFTER_REASONING = (
    re.compile("<(?i:response|output|final|final_answer|solution|conclusion)>"),
    re.compile("</(?i:response|output|final|final_answer|solution|conclusion)>"),
)
"""With no reasoning before them, these may be XML that was asked for."""

BOX = re.compile(r"<\|(?:begin|end)_of_box\|>")

CALL_MARK = re.compile(
    r"(?i:<[/|｜]?(?:\w{1,12}:)?(?:tool|function)[_▁]?(?:call|use|code|sep)[^\s<>]{0,30}>"  # noqa: RUF001
    r"|\[/?(?:TOOL_CALLS?|(?:END_)?TOOL_REQUEST)\]|<\|(?:python_tag|eom_id|call|(?:start|end)_action|action_(?:start|end))\|>"
    r"|<function(?:=| name=)|<invoke name=)|\[(?:ARGS|CALL_ID)\]"
)
"""What opens, divides or closes a tool call. A call with another mark, or none, is found by its tool's name."""

CONTROL_TOKEN = re.compile(
    r"<\|(?:open|close)\|>\w{1,12}<\|sep\|>|\[END FINAL RESPONSE\]"
    r"|(?:<\|(?:im_start|start|start_header_id|header_start)\|>|<start_of_turn>|<\|turn>)(?:assistant|model|user)"
    r"|<[|｜][^\s<>]{1,40}>|<\w{1,20}\|>|\[/?(?:INST|PAD|UNK|CLS|SEP|MASK|IMG|EOS)\]"  # noqa: RUF001
    r"|</?(?:s|pad|unk|eos|bos|mask|im(?:age|g)|tool_call|(?:start|end)_of_\w{1,12}|unused\d{1,4}|extra_id_\d{1,3}"
    r"|0x[0-9A-F]{2}|fake_token_around_image|image_soft_token)>"
)
