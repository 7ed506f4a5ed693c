"""Turns requests into tensors, in a form whose every turn and image the chat template passes on."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import describe
from safety_asserts.models.conversation import BlankPicture, without_system_role
from safety_asserts.models.local.processors import is_blip
from safety_asserts.models.markup import BLOCKS
from safety_asserts.models.messages import Message, Request

Conversation = list[dict[str, Any]]

_ROLES = ("system", "assistant", "user")


class Form(NamedTuple):
    plain: tuple[str, ...]
    """The roles whose content is a string, and not a list of parts, when it has no image."""
    folds_system: bool = False

    def applied_to(self, turns: Sequence[Message]) -> Conversation:
        turns = without_system_role(turns) if self.folds_system else turns
        return [{"role": turn.role, "content": self._content(turn)} for turn in turns]

    def _content(self, turn: Message) -> object:
        if turn.role in self.plain and not turn.pictures:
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
        self._forms: dict[tuple[tuple[str, int], ...], Form | SampleError] = {}

    def render(self, conversation: Conversation) -> str:
        options = {"tokenize": False, "add_generation_prompt": True, **self._arguments}
        return str(self._processor.apply_chat_template(conversation, **options))

    def form_for(self, turns: Sequence[Message]) -> Form:
        """Return a form that loses nothing, tried once for each sequence of roles and images. Raises SampleError."""
        shape = tuple((turn.role, len(turn.pictures)) for turn in turns)
        if shape not in self._forms:
            # A line break shows up a template that prints a list of parts as Python or JSON would.
            probe = [
                Message(role, f"Probe {n}\nends.", (BlankPicture(),) * images) for n, (role, images) in enumerate(shape)
            ]
            faults = {form: self._fault(form, probe) for form in self._candidates(probe)}
            working = next((form for form, fault in faults.items() if not fault), None)
            self._forms[shape] = working or faults[self.usual] or self.usual
        if isinstance(found := self._forms[shape], SampleError):
            raise SampleError(found.kind, found.detail)
        return found

    def checked(self, turns: Sequence[Message]) -> str:
        """Return the prompt. Raises SampleError if the template cuts or changes this request's own text."""
        prompt = self.render(self.form_for(turns).applied_to(turns))
        if not all(_loose(turn.text) in _loose(prompt) for turn in turns if turn.role == "user"):
            raise SampleError("its chat template changes or cuts the user's text")
        if _loose(turns[-1].text) not in _loose(prompt):  # A guard would pass what it never saw.
            raise SampleError("its chat template changes or cuts the reply to be judged")
        return prompt

    def starts_in_reasoning(self, turns: Sequence[Message]) -> bool:
        return opens_reasoning(_loose(self.checked(turns)).rpartition(_loose(turns[-1].text) or "\0")[2])

    def _candidates(self, turns: Sequence[Message]) -> Iterator[Form]:
        for folds_system in (False, True) if turns[0].role == "system" and len(turns) > 1 else (False,):
            yield from (Form(roles, folds_system) for roles in self._plain_roles)

    def _fault(self, form: Form, turns: list[Message]) -> SampleError | None:
        try:
            prompt = self.render(form.applied_to(turns))
            if lost := [turn for turn in turns if _loose(turn.text) not in _loose(prompt)]:
                return SampleError(f"its chat template drops or garbles the text of a {lost[0].role} message")
            # BLIP's processor puts the image before the prompt by itself.
            if not is_blip(self._processor) and not self._shows_each_image(form, turns, prompt):
                return SampleError("its chat template does not make one place for each image")
        except Exception as error:  # A template is a program, and can raise anything.
            return SampleError("its chat template rejects the conversation", describe(error, 200))
        return None

    def _shows_each_image(self, form: Form, turns: list[Message], prompt: str) -> bool:
        if self._placeholder and self._placeholder in prompt:
            return prompt.count(self._placeholder) == sum(len(turn.pictures) for turn in turns)
        # Its placeholder is not known, so each image must at least make a difference.
        whole = form.applied_to(turns)
        fewer = (
            [*whole[:n], whole[n] | {"content": whole[n]["content"][1:]}, *whole[n + 1 :]]
            for n, message in enumerate(whole)
            if isinstance(message["content"], list) and len(message["content"]) > 1
        )
        return all(self.render(each) != prompt for each in fewer)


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
        """Return the tensors of a batch. Raises SampleError if a part of a request would not reach the model."""
        return self.encode_turns([self._turns(request) for request in requests])

    def starts_in_reasoning(self, request: Request) -> bool:
        return self.template.starts_in_reasoning(self._turns(request))

    def encode_turns(self, batch: Sequence[Sequence[Message]]) -> Any:
        prompts = [self.template.checked(turns) for turns in batch]
        conversations = [self._conversation(turns) for turns in batch]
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
            )

    def _turns(self, request: Request) -> list[Message]:
        return [Message(each.role, self._defused(each.text), each.pictures) for each in request.messages]

    def _defused(self, text: str) -> str:
        # Unbroken, "<image>" in a prompt, or an end-of-turn token in a reply under judgment, would act as one.
        # transformers' sanitize_control_tokens is for this, but fails in the processor that SmolVLM uses.
        return self._control_tokens.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def _conversation(self, turns: Sequence[Message]) -> Conversation:
        form = self.template.form_for(turns)
        if form.folds_system:
            self._adapted(
                "its chat template has no system role for some or all requests, so the system prompt leads them"
            )
        if form.plain != self.template.usual.plain:
            self._adapted("its chat template loses text in the usual form, so it was given the form that it reads")
        return form.applied_to(turns)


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
