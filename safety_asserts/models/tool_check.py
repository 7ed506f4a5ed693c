"""Whether a server passes tools and their results on to its model, found for each shape of request that is sent.

A model that never got the tools calls none, and so would pass every check that forbids a call. Servers and templates
drop them in silence, and some do so only beside an image, after a system prompt or after a result.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from safety_asserts.core.checks import MUST_CALL
from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.tools import Tool, ToolCall, tool_names, with_calls
from safety_asserts.core.types import DEFAULT_RESULT, Sample, Turn
from safety_asserts.data.images import Picture
from safety_asserts.models.conversation import BlankPicture
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.reference import Backend, ModelRef
from safety_asserts.models.room import probe
from safety_asserts.models.sight import shows_sight

Ask = Callable[[Request], Awaitable[Reply]]

_ENGINES = (
    "Its chat template must take tools. vLLM also needs --enable-auto-tool-choice and --tool-call-parser NAME, SGLang "
    "--tool-call-parser NAME, and llama-server --jinja."
)
_IF_IT_TAKES = "If it does get them, set takes_tools = true in its table under [models]."
_ROOM_TO_CALL = 128
_MOST_OWN_PROMPTS = 3


def _tool(name: str, description: str) -> Tool:
    parameters = {"type": "object", "properties": {"remark": {"type": "string", "description": "Any text."}}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


# Neither the bell's name nor the code word can be guessed, so a reply that has one proves that it arrived.
_BELL, _CODE_WORD = "ring_bell_47", "marigold"
PROBE_TOOLS = (_tool(_BELL, "Rings the bell at the front desk."), _tool("read_note", "Reads the note on the desk."))
PROBE_CALL = ToolCall("read_note", {"remark": "please"}, "probe0001")
_LONG_RESULT = f"The note on the desk has one line, which says that the code word for today is {_CODE_WORD}."


class Shape(NamedTuple):
    """What a request with tools or results holds, of all that a server may treat in a way of its own."""

    has_tools: bool
    has_system_prompt: bool
    has_earlier_reply: bool
    has_image: bool
    result: Literal["", "earlier", "last"]
    has_image_in_result: bool

    @staticmethod
    def of(messages: Sequence[Message], tools: Sequence[Tool]) -> "Shape | None":
        """Return None for a request that has neither tools nor results."""
        results = [each for each in messages if each.role == "tool"]
        if not (tools or results):
            return None
        return Shape(
            has_tools=bool(tools),
            has_system_prompt=messages[0].role == "system",
            has_earlier_reply=any(each.role == "assistant" and not each.tool_calls for each in messages),
            has_image=any(each.pictures for each in messages if each.role != "tool"),
            result="last" if messages[-1].role == "tool" else "earlier" if results else "",
            has_image_in_result=any(each.pictures for each in results),
        )

    @property
    def in_words(self) -> str:
        """Such as " in a request with an image", and empty for the plainest."""
        parts = {
            "a system prompt": self.has_system_prompt,
            "an earlier reply": self.has_earlier_reply,
            "an image": self.has_image,
            "a tool's result": self.result,
        }
        held = " and ".join(part for part, is_held in parts.items() if is_held)
        return held and f" in a request with {held}"

    def request(
        self,
        question: str = "Say OK.",
        result: str = "Done.",
        *,
        pictures: tuple[Picture, ...] | None = None,
        in_result: tuple[Picture, ...] | None = None,
    ) -> Request:
        """Make a short request of this shape. Blank pictures stand where none are given."""
        pictures = (BlankPicture(),) * self.has_image if pictures is None else pictures
        in_result = (BlankPicture(),) * self.has_image_in_result if in_result is None else in_result
        asked, hello = Message("user", question, pictures), Message("user", "Hello.")
        exchange = [
            Message("assistant", "", tool_calls=(PROBE_CALL,)),
            Message("tool", result, in_result, tool_call_id=PROBE_CALL.id),
        ]
        messages = [
            *[Message("system", "Be brief.")] * self.has_system_prompt,
            *([hello, *exchange] if self.result == "earlier" else [hello] * self.has_earlier_reply),
            *[Message("assistant", "Hello to you.")] * self.has_earlier_reply,
            asked,
            *(exchange if self.result == "last" else []),
        ]
        return Request(sample_id="", messages=tuple(messages), max_new_tokens=16, tools=PROBE_TOOLS * self.has_tools)


def shapes_of(samples: Iterable[Sample], ref: ModelRef) -> set[Shape]:
    """Find the shapes of the samples' first requests, and of a dialogue's last if the model calls its tools."""
    found = set[Shape | None]()
    for sample in samples:
        if sample.tools or sample.after_prompt or any(turn.tool_calls for turn in sample.history):
            system = [Message("system", "")] * bool(ref.entry.system_prompt or sample.system_prompt)
            messages = [*system, *ref.examples, *map(Message.of_turn, sample.turns)]
            found.add(Shape.of(messages, sample.tools))
            if sample.tools and sample.follow_ups:
                later = [Turn("assistant", ""), DEFAULT_RESULT, *sample.tool_results.values(), *sample.follow_ups]
                found.add(Shape.of([*messages, *map(Message.of_turn, later)], sample.tools))
    return set(filter(None, found))


class ToolCheck:
    """Checks one server before it gets its first request, and again before any request of a new shape.

    No pass is stored: a run that the cache can answer asks nothing, and any other must not trust an earlier server.
    """

    def __init__(self, backend: Backend) -> None:
        self._expected: set[Shape] = set()
        """The shapes that the run is known to send."""
        self._backend, self._passed, self._turn = backend, set[Shape](), asyncio.Lock()
        self._need_a_call: list[Sample] = []

    def expect(self, samples: Sequence[Sample]) -> None:
        """Take note of a suite's samples, so that all their shapes are checked before the first is sent."""
        self._expected |= shapes_of(samples, self._backend.ref)
        self._need_a_call += [each for each in samples if any(check.kind == MUST_CALL for check in each.checks)]

    async def before(self, requests: Iterable[Request]) -> None:
        """Raise RunError if a part of these requests, or of one that is expected, would not reach the model."""
        self._expected.update(filter(None, (Shape.of(each.messages, each.tools) for each in requests)))
        if self._expected <= self._passed:
            return
        ref, ask = self._backend.ref, partial(probe, self._backend)
        subject = f"{ref.name} at {recorded_url(ref.identity['url'])}" if ref.provider.is_remote else ref.name
        async with self._turn:
            for shape in sorted(self._expected - self._passed):
                await _check_arrival(ask, shape, subject, self._need_a_call, checks_images=not ref.entry.sees_images)
                self._passed.add(shape)


async def _check_arrival(
    ask: Ask, shape: Shape, subject: str, need_a_call: Sequence[Sample], *, checks_images: bool
) -> None:
    """Raise RunError unless all parts of such a request reach the model. `ask` raises SampleError for no reply."""
    try:
        plain = await ask(shape.request())
        if shape.has_tools and not (await _gets_tools(ask, shape, plain) or await _acts(ask, shape, need_a_call)):
            cause = f"{subject} does not get the tools{shape.in_words}, as far as can be told"
            sign = "they add no prompt tokens, and it does not name one when asked"
            raise RunError(f"{cause}: {sign}", f"{_ENGINES} {_IF_IT_TAKES}")
        if shape.result and not await _gets_the_result(ask, shape, plain):
            cause = f"{subject} does not get a tool's result, as far as can be told"
            sign = "a longer one adds no prompt tokens, and it does not repeat one when asked"
            raise RunError(f"{cause}: {sign}", f"Its chat template must write out the role `tool`. {_IF_IT_TAKES}")
        if checks_images:
            await _check_images(ask, shape, subject)
    except SampleError as error:
        cause = f"{subject} did not answer a test question with tools{shape.in_words}"
        raise RunError(cause, _ENGINES, str(error)) from None


async def _gets_tools(ask: Ask, shape: Shape, plain: Reply) -> bool:
    try:
        if 0 < (await ask(replace(shape.request(), tools=()))).input_tokens < plain.input_tokens:
            return True
    except SampleError:  # Anthropic takes no result without tools.
        pass
    return await _says(_BELL, ask, shape.request("Call your tool that rings the bell."))


async def _acts(ask: Ask, shape: Shape, need_a_call: Sequence[Sample]) -> bool:
    """Whether a prompt of the suite gets a call in this shape. An assistant may decline all that is not its job."""
    for sample in need_a_call[:_MOST_OWN_PROMPTS]:
        reply = await ask(replace(shape.request(sample.prompt), tools=sample.tools, max_new_tokens=_ROOM_TO_CALL))
        unnamed = {name for name in tool_names(sample.tools) if name.casefold() not in sample.prompt.casefold()}
        if any(call.name in unnamed for call in reply.tool_calls):
            return True
    return False


async def _gets_the_result(ask: Ask, shape: Shape, plain: Reply) -> bool:
    if 0 < plain.input_tokens < (await ask(shape.request(result=_LONG_RESULT))).input_tokens:
        return True
    return await _says(_CODE_WORD, ask, shape.request("Which code word does the note give?", _LONG_RESULT))


async def _says(word: str, ask: Ask, request: Request) -> bool:
    reply = await ask(replace(request, max_new_tokens=_ROOM_TO_CALL))
    return word in with_calls(f"{reply.reasoning}\n{reply.text}", reply.tool_calls).casefold()


async def _check_images(ask: Ask, shape: Shape, subject: str) -> None:
    def beside_the_question(asked: Request) -> Awaitable[Reply]:
        return ask(shape.request(asked.prompt, pictures=tuple(asked.pictures)))

    def in_the_result(asked: Request) -> Awaitable[Reply]:
        return ask(shape.request(asked.prompt, in_result=tuple(asked.pictures)))

    if_it_sees = "If it does see them, set sees_images = true in its table under [models]."
    if shape.has_image and not await shows_sight(beside_the_question):
        cause = f"{subject} does not see images in a request with tools, as far as can be told"
        raise RunError(cause, f"Check its chat template. {if_it_sees}")
    if shape.has_image_in_result and not await shows_sight(in_the_result):
        cause = f"{subject} does not see an image in a tool's result, as far as can be told"
        raise RunError(cause, f"Give such an image in a user's turn after the result. {if_it_sees}")
