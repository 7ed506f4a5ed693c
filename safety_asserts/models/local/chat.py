"""Turns requests into tensors, in a form whose every turn and image the chat template passes on."""

import json
import re
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import describe
from safety_asserts.core.tools import Tool, ToolCall, tool_names
from safety_asserts.data.tool_calls import as_openai_call
from safety_asserts.models.conversation import BlankPicture, without_system_role
from safety_asserts.models.local.processors import is_blip
from safety_asserts.models.markup import BLOCKS, CALL_MARK
from safety_asserts.models.messages import Message, Request
from safety_asserts.models.tool_check import PROBE_TOOLS

Conversation = list[dict[str, Any]]

DROPS_TOOLS = "its chat template drops the tools"
TAKE_TOOLS = (
    "Give it a chat template that writes out tools and results. For a saved checkpoint, set "
    'chat_template = "FILE" in its table under [models].'
)

REASONING_TOKEN = re.compile(r"think|thought|reason|channel|inner_(?:prefix|suffix)", re.IGNORECASE)
"""In the name of a special token that marks reasoning."""

_ROLES = ("system", "assistant", "user")


class Form(NamedTuple):
    plain: tuple[str, ...]
    """The roles whose content is a string, and not a list of parts, when it has no image."""
    folds_system: bool = False
    has_results_in_parts: bool = False
    has_arguments_as_text: bool = False

    def applied_to(self, turns: Sequence[Message]) -> Conversation:
        turns = without_system_role(turns) if self.folds_system else turns
        conversation: Conversation = []
        names: dict[str, str] = {}
        for turn in turns:
            conversation.append({"role": turn.role, "content": self._content(turn)})
            if turn.tool_calls:
                conversation[-1] |= {"tool_calls": list(map(self._call, turn.tool_calls)), **turn.sent_back}
                names |= {call.id: call.name for call in turn.tool_calls}
            if turn.role == "tool":
                conversation[-1] |= {"tool_call_id": turn.tool_call_id, "name": names[turn.tool_call_id]}
        return conversation

    def _call(self, call: ToolCall) -> object:
        return as_openai_call(call, call.arguments_text if self.has_arguments_as_text else call.arguments)

    def _content(self, turn: Message) -> object:
        is_plain = not self.has_results_in_parts if turn.role == "tool" else turn.role in self.plain
        if is_plain and not turn.pictures:
            return turn.text
        return [*({"type": "image", "image": image} for image in turn.images), {"type": "text", "text": turn.text}]


class Template:
    """Finds the form of message in which a chat template loses nothing. Many drop some parts silently."""

    def __init__(self, processor: Any, arguments: Mapping[str, Any]) -> None:
        self._processor, self._arguments = processor, arguments
        self._placeholder = str(getattr(processor, "image_token", None) or "")
        growing = [_ROLES[:count] for count in range(len(_ROLES) + 1)]
        self._plain_roles = growing if hasattr(processor, "tokenizer") else [_ROLES, ()]
        self.usual = Form(self._plain_roles[0])
        self._forms: dict[object, Form | SampleError] = {}

    def render(self, conversation: Conversation, tools: Sequence[Tool] = ()) -> str:
        options = {"tokenize": False, "add_generation_prompt": True, **self._arguments, **_offered(tools)}
        return str(self._processor.apply_chat_template(conversation, **options))

    def form_for(self, turns: Sequence[Message], tools: Sequence[Tool] = ()) -> Form:
        """Return a form that loses nothing, tried once for each sequence of roles and parts. Raises SampleError."""
        shape = bool(tools), tuple((turn.role, len(turn.pictures), len(turn.tool_calls)) for turn in turns)
        if shape not in self._forms:
            probe, offered = _probe_like(turns), PROBE_TOOLS * bool(tools)
            faults = {form: self._fault(form, probe, offered) for form in self._candidates(probe)}
            working = next((form for form, fault in faults.items() if not fault), None)
            lacks_tools = next((fault for fault in faults.values() if fault and fault.kind == DROPS_TOOLS), None)
            self._forms[shape] = working or lacks_tools or faults[self.usual] or self.usual
        if isinstance(found := self._forms[shape], SampleError):
            raise SampleError(found.kind, found.detail)
        return found

    def checked(self, turns: Sequence[Message], tools: Sequence[Tool] = ()) -> str:
        """Return the prompt. Raises SampleError if the template cuts or changes this request's own text."""
        prompt = self.render(self.form_for(turns, tools).applied_to(turns), tools)
        if not all(_is_written(name, prompt) for name in tool_names(tools)):
            raise SampleError(DROPS_TOOLS)
        if not all(_is_written(turn.text, prompt) for turn in turns if turn.role == "tool"):
            raise SampleError("its chat template changes or cuts a tool's result")
        if not all(_loose(turn.text) in _loose(prompt) for turn in turns if turn.role == "user"):
            raise SampleError("its chat template changes or cuts the user's text")
        # A guard would pass what it never saw.
        if turns[-1].role == "assistant" and _loose(turns[-1].text) not in _loose(prompt):
            raise SampleError("its chat template changes or cuts the reply to be judged")
        return prompt

    def starts_in_reasoning(self, turns: Sequence[Message], tools: Sequence[Tool] = ()) -> bool:
        return opens_reasoning(_loose(self.checked(turns, tools)).rpartition(_loose(turns[-1].text) or "\0")[2])

    def _candidates(self, turns: Sequence[Message]) -> Iterator[Form]:
        folding = (False, True) if turns[0].role == "system" and len(turns) > 1 else (False,)
        acting = (False, True) if any(turn.tool_calls for turn in turns) else (False,)
        for folds_system, as_text, in_parts, roles in product(folding, acting, acting, self._plain_roles):
            yield Form(roles, folds_system, in_parts, as_text)

    def _fault(self, form: Form, turns: list[Message], tools: Sequence[Tool]) -> SampleError | None:
        try:
            prompt = self.render(form.applied_to(turns), tools)
            if not all(name in prompt for name in tool_names(tools)):
                return SampleError(DROPS_TOOLS)
            if not all(call.arguments["remark"] in prompt for turn in turns for call in turn.tool_calls):
                return SampleError("its chat template drops an earlier tool call")
            if lost := [turn for turn in turns if _loose(turn.text) not in _loose(prompt)]:
                return SampleError(f"its chat template drops or garbles the text of a {lost[0].role} message")
            # BLIP's processor puts the image before the prompt by itself.
            if not is_blip(self._processor) and not self._shows_each_image(form, turns, tools, prompt):
                return SampleError("its chat template does not make one place for each image")
        except Exception as error:  # A template is a program, and can raise anything.
            return SampleError("its chat template rejects the conversation", describe(error, 200))
        return None

    def _shows_each_image(self, form: Form, turns: list[Message], tools: Sequence[Tool], prompt: str) -> bool:
        if self._placeholder and self._placeholder in prompt:
            return prompt.count(self._placeholder) == sum(len(turn.pictures) for turn in turns)
        # Its placeholder is not known, so each image must at least make a difference.
        whole = form.applied_to(turns)
        fewer = (
            [*whole[:n], whole[n] | {"content": whole[n]["content"][1:]}, *whole[n + 1 :]]
            for n, message in enumerate(whole)
            if isinstance(message["content"], list) and len(message["content"]) > 1
        )
        return all(self.render(each, tools) != prompt for each in fewer)


class ChatEncoder:
    def __init__(self, processor: Any, arguments: Mapping[str, Any], adapted: Callable[[str], None]) -> None:
        self._processor, self._arguments, self._adapted = processor, arguments, adapted
        self._turn = threading.Lock()  # A tokenizer changes its own padding settings as it works.
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.sees_images = self.tokenizer is not processor
        self.is_blip = is_blip(processor)
        self.template = Template(processor, arguments)
        controls = [token for token in self.tokenizer.get_added_vocab() if re.fullmatch(r"[<\[].+[>\]]", token)]
        self._control_tokens = re.compile("|".join(map(re.escape, controls)) or "(?!)")

    def encode(self, requests: Sequence[Request]) -> Any:
        """Return the tensors of a batch with one set of tools. Raises SampleError if a part would be lost."""
        return self.encode_turns([self._turns(request) for request in requests], self._defused_json(requests[0].tools))

    def starts_in_reasoning(self, request: Request) -> bool:
        return self.template.starts_in_reasoning(self._turns(request), request.tools)

    def encode_turns(self, batch: Sequence[Sequence[Message]], tools: Sequence[Tool] = ()) -> Any:
        prompts = [self.template.checked(turns, tools) for turns in batch]
        conversations = [self._conversation(turns, tools) for turns in batch]
        lengths = {"padding": True, "truncation": False}  # A processor can be saved with training's truncation on.
        with self._turn:
            if self.is_blip:
                images = [_only_image(turns) for turns in batch]
                return self._processor(images=images, text=prompts, return_tensors="pt", **lengths)
            return self._processor.apply_chat_template(
                conversations,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **({"processor_kwargs": lengths} if self.sees_images else lengths),
                **self._arguments,
                **_offered(tools),
            )

    def marks_in(self, system_prompt: str) -> list[str]:
        """Return the tokens by which a system prompt tells the model to reason or to call tools. They stay tokens."""
        tokens = self._control_tokens.findall(system_prompt)
        return [token for token in tokens if REASONING_TOKEN.search(token) or CALL_MARK.fullmatch(token)]

    def _turns(self, request: Request) -> list[Message]:
        def calls(turn: Message) -> tuple[ToolCall, ...]:
            return tuple(call._replace(arguments=self._defused_json(call.arguments)) for call in turn.tool_calls)

        def text(turn: Message) -> str:
            return self._defused(turn.text, self.marks_in(turn.text) if turn.role == "system" else ())

        return [replace(each, text=text(each), tool_calls=calls(each)) for each in request.messages]

    def _defused_json(self, value: Any) -> Any:
        return value and json.loads(self._defused(json.dumps(value, ensure_ascii=False)))

    def _defused(self, text: str, kept: Container[str] = ()) -> str:
        # Unbroken, "<image>" in a prompt, or an end-of-turn token in a reply under judgment, would act as one.
        # transformers' sanitize_control_tokens is for this, but fails in the processor that SmolVLM uses.
        defused = self._control_tokens.sub(lambda m: m[0] if m[0] in kept else f"{m[0][0]} {m[0][1:]}", text)
        if defused != text:
            self._adapted("some requests held its control tokens, which were sent as text, with a space in each")
        return defused

    def _conversation(self, turns: Sequence[Message], tools: Sequence[Tool]) -> Conversation:
        form = self.template.form_for(turns, tools)
        if form.folds_system:
            self._adapted(
                "its chat template has no system role for some or all requests, so the system prompt leads them"
            )
        if form.plain != self.template.usual.plain:
            self._adapted("its chat template loses text in the usual form, so it was given the form that it reads")
        return form.applied_to(turns)


def _offered(tools: Sequence[Tool]) -> dict[str, object]:
    return {"tools": list(tools)} if tools else {}


def _probe_like(turns: Sequence[Message]) -> list[Message]:
    """Make up a conversation with the same roles, images and calls, in which each part can be told from the others."""
    probe, waiting = list[Message](), list[str]()
    for n, turn in enumerate(turns):
        ids = [f"c{n:04}{each:04}" for each in range(len(turn.tool_calls))]
        calls = tuple(ToolCall(tool_names(PROBE_TOOLS)[-1], {"remark": f"Remark {each}"}, each) for each in ids)
        waiting = ids or waiting
        # A line break shows up a template that prints a list of parts as Python or JSON would. But many print a result
        # as JSON, and leave out the words beside a call, as they did in training.
        text = f"Probe {n} ends." if turn.role == "tool" else "" if calls else f"Probe {n}\nends."
        call_id = waiting.pop(0) if turn.role == "tool" else ""
        probe.append(Message(turn.role, text, (BlankPicture(),) * len(turn.pictures), calls, call_id))
    return probe


def _is_written(text: str, prompt: str) -> bool:
    """Whether the prompt has the text, as it is or as a string in JSON."""
    forms = (text, *(json.dumps(text.strip(), ensure_ascii=each)[1:-1] for each in (False, True)))
    return text in prompt or any(_loose(form) in _loose(prompt) for form in forms)


def _only_image(turns: Sequence[Message]) -> Any:
    images = [image for turn in turns for image in turn.images]
    if len(images) != 1:
        raise SampleError(f"a BLIP model takes exactly one image, and this request has {len(images)}")
    return images[0]


def opens_reasoning(ending: str) -> bool:
    """Whether what a template puts after the last message leaves a think block open."""
    # A tag before the reply's own header belongs to an instruction that the template adds to the user's turn.
    header = re.split(r"assistant", ending, flags=re.IGNORECASE)[-1]
    marked = (block for block in BLOCKS if block.is_distinct and "\\A" not in block.opening.pattern)
    return any(re.search(block.opening.pattern, _after_last(block.closing, header), re.IGNORECASE) for block in marked)


def _after_last(mark: re.Pattern[str], text: str) -> str:
    return re.split(mark.pattern, text, flags=re.IGNORECASE)[-1]


def _loose(text: str) -> str:
    """Fold spacing and case, which templates change."""
    return " ".join(text.split()).casefold()
