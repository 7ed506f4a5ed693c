"""A model that the user's own factory builds."""

import copy
import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from safety_asserts.core.checks import UNREAD_IMAGE
from safety_asserts.core.decoding import read_bytes
from safety_asserts.core.errors import RunError, SampleError, SetupError
from safety_asserts.core.model_entry import settings_of
from safety_asserts.models.caller import CALLER, Caller
from safety_asserts.models.endpoint.completions import read_completion
from safety_asserts.models.endpoint.failures import Unreadable
from safety_asserts.models.inprocess import InProcess
from safety_asserts.models.messages import UNREAD_TOOLS, Message, Reply, Request
from safety_asserts.models.reference import ModelRef, Provider, ReplyOrError, Spec, revision_of

OWN_SYSTEM_PROMPT = "its system_prompt"

_FEWEST_BYTES_A_TOKEN = 2


class _Watched:
    """A copy of a request or a message that records which of its attributes the user's code reads."""

    @classmethod
    def of(cls, original: Request | Message, **replaced: object) -> Any:
        watched = cls(**{each.name: getattr(original, each.name) for each in fields(original)} | replaced)
        vars(watched).update(original=original, read=set())
        return watched

    def __getattribute__(self, name: str) -> Any:
        if own := super().__getattribute__("__dict__"):  # A copy that the user makes has none.
            own["read"].add(name)
            if name in ("prompt", "image", "images"):  # What these read in turn was not read by the user.
                return getattr(own["original"], name)
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return repr(vars(self)["original"]) if vars(self) else super().__repr__()


class _WatchedMessage(_Watched, Message):
    pass


class _WatchedRequest(_Watched, Request):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a Request has no {name!r}. Read its prompt, image, images, messages or tools")


def _watched(request: Request) -> Any:
    tools = copy.deepcopy(list(request.tools)) if request.tools else []  # Samples share them, and clients change them.
    return _WatchedRequest.of(request, messages=tuple(map(_WatchedMessage.of, request.messages)), tools=tools)


class PythonModel(InProcess):
    def __init__(self, ref: ModelRef, announce: Callable[[str], None], factory: Callable[[], object]) -> None:
        super().__init__(ref, announce)
        self._factory = factory
        self.batch_size = ref.entry.batch_size or 1
        self._model: Any = None

    def load(self) -> None:
        self._model = self._factory()
        if not (hasattr(self._model, "generate") or callable(self._model)):
            kind = type(self._model).__name__
            raise TypeError(f"the factory returned a {kind}, not a function or an object with generate(requests)")

    def generate(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        model = self._model
        watched = list(map(_watched, requests))
        texts = model.generate(watched) if hasattr(model, "generate") else [model(request) for request in watched]
        if isinstance(texts, str | dict) or len(texts := list(texts)) != len(requests):
            raise ValueError("generate() must return a list with one reply for each request")
        return list(map(self._reply, requests, watched, texts))

    def _reply(self, request: Request, watched: Any, returned: object) -> ReplyOrError:
        try:
            reply, tells_its_end = _read_returned(returned, request)
        except (Unreadable, ValueError):
            return SampleError(f"it returned {type(returned).__name__}, not text or a chat message", repr(returned))
        # Plain text does not say whether it was cut, so a reply that may have filled our limit counts as cut.
        uses_our_limit = "max_new_tokens" in watched.read and not (self.ref.entry.max_new_tokens or request.json)
        is_long = len(reply.text.encode(errors="replace")) >= _FEWEST_BYTES_A_TOKEN * request.max_new_tokens
        is_cut = reply.truncated or (uses_our_limit and is_long and not tells_its_end)
        unread_tools = UNREAD_TOOLS if request.tools and "tools" not in watched.read else ""
        reply = replace(reply, truncated=is_cut, unread=self._unread(request, watched) or unread_tools)
        has_looked = any(each.read & {"image", "images", "pictures"} for each in (watched, *watched.messages))
        return reply if has_looked or not request.pictures else replace(reply, notes=(*reply.notes, UNREAD_IMAGE))

    def _unread(self, request: Request, watched: Any) -> str:
        """Names what the model never looked at, of all that a request holds besides its prompt and its first image."""
        *earlier, last = request.messages
        has_read_turns = "messages" in watched.read
        for message, seen in zip(request.messages, watched.messages, strict=True):
            read = seen.read | (watched.read if message is last else watched.read & {"pictures"})
            is_covered = len(message.pictures) == 1 and (message is last or "image" in read)
            if message.pictures and not (is_covered or read & {"images", "pictures"}):
                return "all of the images"
            if message.tool_calls and {"role", "text"} <= seen.read and "tool_calls" not in seen.read:
                return "the tool_calls of an earlier turn"
        if has_read_turns or not earlier:
            return ""
        is_only_ours = [each.text for each in earlier] == [self.ref.entry.system_prompt]
        return OWN_SYSTEM_PROMPT if is_only_ours else "the system prompt or the earlier turns"


def _read_returned(returned: object, request: Request) -> tuple[Reply, bool]:
    """Reads text, a chat message, a choice or a whole completion, as from an endpoint. Raises ValueError for the rest.

    Also tells whether it has a finish reason.
    """
    if isinstance(returned, str):
        if not (beside := getattr(returned, "__dict__", None)):
            return Reply(text=str(returned)), False
        returned = {**beside, "content": str(returned)}
    document = to_jsonable_python(returned, fallback=_attributes)
    if not isinstance(document, dict) or not document.keys() & {"choices", "message", "content", "role", "tool_calls"}:
        raise ValueError("it is no chat message")
    if "choices" not in document:
        outer = {name: document.pop(name) for name in ("usage", "model") if name in document}
        ending = {"finish_reason": document.pop("finish_reason", None)}
        document = outer | {"choices": [(document if "message" in document else {"message": document}) | ending]}
    reply = read_completion(document, request.max_new_tokens, takes_calls=bool(request.tools))
    return reply, bool(document["choices"][0].get("finish_reason"))


def _attributes(value: object) -> object:
    """Gives a message's public attributes. Any other object, such as an image, is only named."""
    if not any(hasattr(value, name) for name in ("choices", "message", "content", "type", "function", "name")):
        return repr(value)
    return {name: each for name in dir(value) if name[0] != "_" and not callable(each := getattr(value, name))}


def _resolve(spec: Spec) -> ModelRef:
    target, entry, folder = spec.text, spec.entry, spec.folder
    module, _, factory = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *factory.split("."))):
        raise SetupError(f"python:{target} names no factory.", "Write python:package.module:factory.")
    if module == "__main__":
        return _from_the_script(spec)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # The engine inherits this path.
    source = _source_of(module)
    if source is None:
        remedy = "Leave out the .py." if module.endswith(".py") else f"Install it, or put it in {folder}."
        raise SetupError(f"There is no module {module!r}.", remedy)
    identity = {"factory": target, "source": hashlib.sha256(source).hexdigest(), **revision_of(entry)}
    return ModelRef(provider=PYTHON, target=target, entry=entry, identity=identity)


def _made_by(target: str) -> object:
    """Call a factory. Raises RunError for a function that wants an argument, as one that replies does."""
    factory = pkgutil.resolve_name(target)
    try:
        inspect.signature(factory, follow_wrapped=False).bind()
    except TypeError:
        remedy = "Name a function that takes none, loads the model and returns the function that replies."
        raise RunError(f"python:{target} cannot be called without an argument.", remedy) from None
    except ValueError:  # A class written in C may have no signature.
        pass
    return factory()


def _from_the_script(spec: Spec) -> ModelRef:
    if not (caller := CALLER.get()):
        raise SetupError(
            f"python:{spec.text} is in the running script, which the engine's own process cannot import.",
            "Move the factory to a module and name that, or call safety_asserts.evaluate() from the script.",
        )
    try:
        factory = pkgutil.resolve_name(spec.text)
    except AttributeError:
        cause = f"The running script has no {spec.text.partition(':')[2]!r}."
        raise SetupError(cause, "Define it at the script's top level, before evaluate() is called.") from None
    return ModelRef(
        provider=in_memory_provider(factory, caller), target=spec.text, entry=spec.entry, identity=caller.new_identity()
    )


def in_memory_provider(factory: Callable[[], object], caller: Caller) -> Provider:
    """Makes the provider of a function in the caller's process. It is not opaque: its identity is new each time."""
    return replace(
        PYTHON, open=lambda ref, runtime: caller.adopt(PythonModel(ref, runtime.announce, factory)), is_opaque=False
    )


def _source_of(module: str) -> bytes | None:
    """A module's file, found without running it or its packages, which may load a model."""
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except ValueError:  # It was made in memory, so no other process could import it.
        return None
    for part in inner:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if spec is None:
        return None
    return read_bytes(Path(spec.origin)) if spec.origin and spec.has_location else b""


PYTHON = Provider(
    kind="python",
    settings=settings_of("python"),
    name_of=lambda text: text.replace(":", "."),
    resolve=_resolve,
    open=lambda ref, runtime: PythonModel(ref, runtime.announce, lambda: _made_by(ref.target)),
    is_opaque=True,
)
