"""Proves that a server applies an adapter. vLLM and SGLang list one and answer under its name, even if they do not."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from itertools import product
from typing import Any, NamedTuple

from safety_asserts.core.secrets import parsed
from safety_asserts.models.conversation import BlankPicture
from safety_asserts.models.endpoint.addresses import is_azures
from safety_asserts.models.endpoint.failures import Rejection, Response, Unreadable, member
from safety_asserts.models.reference import ModelRef

QUESTION = "Describe this test of weights."
IS_IDLE = "is an adapter, and answers exactly as its base model does"
IF_IDLE = (
    "The server does not apply it, or it is untrained. Check the server's log and its --lora-target-modules, or merge "
    "the adapter into its base. On SGLang, its name is BASE:ADAPTER."
)
_PARENT = "parent"
UNCHECKED = f'To run without this check, set ignored_parts = ["{_PARENT}"] in its table under [models].'
_TIMES_THE_NOISE = 3

Post = Callable[[Mapping[str, Any]], Awaitable[Response]]
Choice = Mapping[str, object]
"""The fields of a request that choose which weights answer."""


class _Output(NamedTuple):
    text: str
    logprobs: list[float]
    """Of the likeliest first tokens. An adapter moves them long before it changes a word."""


class ListedAdapter:
    """Checks, once, an endpoint's model that its server lists as the child of another."""

    def __init__(self, ref: ModelRef) -> None:
        own = {name: value for name, value in ref.entry.extra_body.items() if name == "lora_path"}
        self._choice = {"model": ref.target, **own}
        self._names = (*self._choice.values(), ref.target.partition(":")[2])
        # A server that the run starts has a check of its own, and OpenAI and Azure run neither engine.
        is_exempt = (
            _PARENT in ref.entry.ignored_parts or not ref.provider.is_remote or not ref.url or is_azures(ref.url)
        )
        self._is_sound = True if is_exempt else None
        self._lock = asyncio.Lock()

    def is_due(self, completion: str) -> bool:
        """Whether a completion comes from vLLM or SGLang, and its model has not been found sound."""
        if self._is_sound:
            return False
        choice = _first(member(parsed(completion), "choices"))
        if self._is_sound is None and not (
            isinstance(choice, dict) and choice.keys() & {"stop_reason", "matched_stop"}
        ):
            self._is_sound = True
        return not self._is_sound

    async def is_sound(self, list_models: Callable[[], Awaitable[Response]], post: Post) -> bool:
        """Whether it is no adapter, or one that changes the output. Raises NoAnswer."""
        async with self._lock:
            if self._is_sound is None:
                cards = member(parsed((await list_models()).text), "data")
                ours = [card for card in cards if member(card, "id") in self._names] if isinstance(cards, list) else []
                parent = next(filter(None, (member(card, _PARENT) for card in ours)), None)
                self._is_sound = not parent or await changes_the_output(post, {"model": parent}, self._choice)
        return self._is_sound


async def changes_the_output(post: Post, base: Choice, adapter: Choice) -> bool:
    """Whether the two answer a question differently. Raises NoAnswer if the server does not answer a plain one."""
    if await _differ(post, base, adapter, QUESTION):
        return True
    text = {"type": "text", "text": QUESTION}
    picture = {"type": "image_url", "image_url": {"url": BlankPicture().data_url()}}
    try:
        return await _differ(post, base, adapter, [picture, text])  # Layers that see have no part in a text's reply.
    except Unreadable:
        return False  # It takes no images.


async def _differ(post: Post, base: Choice, adapter: Choice, content: object) -> bool:
    """Whether they are further apart than two tries of either are, which on a busy server differ a little."""
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": 8}
    body |= {"logprobs": True, "top_logprobs": 5}
    # The first try fills the server's cache of prompts, which changes the last digits.
    _, *of_base = [_read(await post({**body, **base})) for _ in range(3)]
    _, *of_adapter = [_read(await post({**body, **adapter})) for _ in range(3)]
    return any(
        min(gap(*pair) for pair in product(of_base, of_adapter))
        > _TIMES_THE_NOISE * max(gap(*of_base), gap(*of_adapter))
        for gap in (_gap_in_logprobs, _gap_in_text)
    )


def _gap_in_logprobs(one: _Output, other: _Output) -> float:
    return sum(abs(mine - its) for mine, its in zip(one.logprobs, other.logprobs, strict=False))


def _gap_in_text(one: _Output, other: _Output) -> float:
    return one.text != other.text


def _read(response: Response) -> _Output:
    document = parsed(response.text)
    choice = _first(member(document, "choices"))
    if not isinstance(message := member(choice, "message"), dict):
        raise Unreadable(str(Rejection(response.status, document, response.headers)))
    first_token = _first(member(choice, "logprobs", "content"))
    likeliest = member(first_token, "top_logprobs") or [first_token]
    logprobs = [value for each in likeliest if isinstance(value := member(each, "logprob"), int | float)]
    return _Output(str([message.get(name) for name in ("content", "reasoning", "reasoning_content")]), logprobs)


def _first(values: object) -> object:
    return values[0] if isinstance(values, list) and values else None
