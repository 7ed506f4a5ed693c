"""The back end of a served model: an endpoint whose server starts with the first request that the cache lacks."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from safety_asserts.core.errors import RunError, SampleError
from safety_asserts.core.text import listed
from safety_asserts.data.images import Picture
from safety_asserts.models.endpoint.bodies import decoding_of
from safety_asserts.models.endpoint.failures import NoAnswer
from safety_asserts.models.endpoint.model import Endpoint
from safety_asserts.models.messages import Reply, Request
from safety_asserts.models.reference import Backend, ReplyOrError
from safety_asserts.models.served.adapters import split_by_stack
from safety_asserts.models.served.gguf import Gguf
from safety_asserts.models.served.kinds import ADAPTER_NAME, WHOLE_LAST_TURN
from safety_asserts.models.served.launch import ServedRef
from safety_asserts.models.served.programs import check_version
from safety_asserts.models.sight import NO_SIGN, shows_sight

if TYPE_CHECKING:
    from safety_asserts.models.served.server import Server

DEFAULT_TIMEOUT = 600  # On a CPU, one image can take minutes.

_TIMEOUTS_TO_START = 3
_SECONDS_TO_DIE = 2  # A server that fails often gives its last error before it exits.
_IF_THE_BASE_ANSWERS = "Upgrade it, or merge the adapter into its base and give that folder."
# llama.cpp would otherwise keep what it computed without the adapter, and begin later prompts with that.
_NOT_KEPT = {"id_slot": 0, "cache_prompt": False}
_IF_IT_SEES = "If it does see images, set sees_images = true in its table under [models]."


class _Running(NamedTuple):
    server: "Server"
    endpoint: Endpoint
    base_names: Sequence[str]
    """What the server calls the model without its adapter."""


class ServedModel(Backend):
    holds_weights = True
    ref: ServedRef

    def __init__(self, ref: ServedRef, announce: Callable[[str], None], concurrency: int) -> None:
        super().__init__(ref, announce)
        self.concurrency = concurrency
        self._kind, self._timeout = ref.program.kind, ref.entry.timeout or DEFAULT_TIMEOUT
        self._subject = f"{self._kind.title}, serving {ref.name},"
        # Replies that were let through unchecked must not serve a run that asks for the check.
        self._decoding = decoding_of(ref.entry) | ({"sees_images": True} if ref.entry.sees_images else {})
        self._decoding |= ref.sampling.keyed
        if ref.entry.format and WHOLE_LAST_TURN in set(self._kind.own_flags) - set(ref.entry.server_args):
            self._decoding["prefill_assistant"] = False  # Earlier releases had a guard continue the reply.
        self._running: _Running | None = None
        self._failure: Exception | None = None
        self._is_known_to_see = bool(ref.entry.sees_images)
        self._is_adapter_proven = False
        self._getting_ready = asyncio.Lock()

    @property
    def decoding(self) -> Mapping[str, object]:
        return self._decoding

    @property
    def own_decoding(self) -> Mapping[str, object]:
        arguments = self.ref.entry.server_args
        return {"server_args": arguments} if arguments else {}

    def prepare(self, picture: Picture) -> None:
        picture.data_url()

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        (request,) = requests
        try:
            async with self._getting_ready:
                running = await self._ready_for(request)
            return [await self._ask(running, request)]
        except Exception as error:
            self._failure = self._failure or error  # The other samples must not start it again.
            await self.release()
            raise self._failure from None

    async def release(self) -> None:
        if running := self._running:
            try:
                await running.server.stop()
            finally:
                self._running = None
                await running.endpoint.release()

    async def _ready_for(self, request: Request) -> _Running:
        if self._failure:
            raise self._failure
        if request.pictures:
            self._check_takes_images()
        running = self._running or await self._start_and_check()
        if request.pictures and not self._is_known_to_see:
            await self._check_sight(running)
            self._is_known_to_see = True
        return running

    async def _start_and_check(self) -> _Running:
        weights, is_due = self.ref.weights, self.ref.has_served_adapter and not self._is_adapter_proven
        with tempfile.TemporaryDirectory(prefix="safety-asserts-") as folder:
            parts = {}
            if is_due and not isinstance(weights, Gguf):
                parts = await asyncio.to_thread(split_by_stack, weights, Path(folder))
            running = self._running = await self._start(parts)
            if is_due:
                await self._check_adapter(running, list(parts) or [ADAPTER_NAME])
                self._is_adapter_proven = True
        return running

    async def _start(self, adapter_parts: Mapping[str, Path]) -> _Running:
        from safety_asserts.models.served.server import Server  # aiohttp is slow to import.

        ref = self.ref
        self.announce(f"starting {self._kind.title} for {ref.name}")
        try:
            ref.check_unchanged()
            by_hand = await asyncio.to_thread(ref.command)
            server = Server(self._subject, ref.command(adapter_parts), ref, by_hand)
            try:
                await asyncio.to_thread(check_version, ref.program)
                models = await server.wait_until_ready(self._timeout * _TIMEOUTS_TO_START)
                ref.check_unchanged()
                running = self._connect(server, models)
            except BaseException:
                await server.stop()
                raise
        finally:
            self.announce("")
        self.activity.loads += 1
        if server.open_ports():
            self.adapted(f"{self._kind.title}'s workers listen beyond this machine, on ports of their own")
        return running

    def _connect(self, server: "Server", models: Sequence[Mapping[str, Any]]) -> _Running:
        names = [str(each["id"]) for each in models]
        bases = [
            str(each["id"]) for each in models if not (str(each["id"]).startswith(ADAPTER_NAME) or each.get("parent"))
        ]
        name, body = (bases or names)[0], {**self.ref.sampling.sent, **self.ref.entry.extra_body}
        if self.ref.weights.base and (lora := self._kind.lora):
            if ADAPTER_NAME not in names:
                what = f"lists {listed(names, 3)} and not the adapter, so its base model might answer"
                raise server.error(what, _IF_THE_BASE_ANSWERS)
            body |= lora.choice(name, ADAPTER_NAME)
            name = body.pop("model")
        entry = self.ref.entry.model_copy(update={"timeout": self._timeout, "extra_body": body})
        ref = replace(self.ref, target=name, url=f"{server.url}/v1", entry=entry)
        endpoint = Endpoint(ref, self.announce, self.concurrency)
        endpoint.activity = self.activity
        return _Running(server, endpoint, bases)

    async def _ask(self, running: _Running, request: Request) -> ReplyOrError:
        """Ask the server. No reply counts once it has ended, since any program may then take its port."""
        server = running.server
        asking = asyncio.ensure_future(running.endpoint.answer([request]))
        try:
            await asyncio.wait([asking, server.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
        if asking.done() and asking.exception():
            await asyncio.wait([server.ended], timeout=_SECONDS_TO_DIE)
        if server.ended.done():
            raise server.death("during the run")
        (reply,) = asking.result()
        if isinstance(reply, SampleError):
            return reply
        if self.ref.weights.base and reply.served_by in running.base_names:
            cause = f"{self._subject} says that the base model answered, and not the adapter"
            raise RunError(cause, _IF_THE_BASE_ANSWERS)
        return replace(reply, served_by="")  # That is a path, and the same weights may have had another.

    async def _check_adapter(self, running: _Running, names: Sequence[str]) -> None:
        """Stop the run unless each of these adapters changes the output. No reply is cached before this has passed."""
        server, lora, base = running.server, self._kind.lora, next(iter(running.base_names), "")
        self.announce(f"checking that {self._kind.title} applies the adapter")
        try:
            for name in names:
                without = {"model": base} if lora else {"model": base, "lora": [{"id": 0, "scale": 0}], **_NOT_KEPT}
                with_it = lora.choice(base, name) if lora else {"model": base, **_NOT_KEPT}
                if not await running.endpoint.tells_apart(without, with_it):
                    stack = name.removeprefix(ADAPTER_NAME).lstrip(".")
                    part = f"the adapter's layers in {stack}" if stack else "the adapter"
                    raise RunError(
                        f"{self._subject} answers exactly as the base model does with {part}",
                        "It does not apply them to this model, or they are untrained. Merge the adapter into its base "
                        "and give that, or run it with transformers.",
                    )
        except NoAnswer as error:
            await asyncio.wait([server.ended], timeout=_SECONDS_TO_DIE)
            if server.ended.done():
                raise server.death("during the run") from None
            cause = f"{self._subject} did not answer the question that checks that it applies the adapter"
            raise RunError(cause, "Check its server_args: it must give logprobs.", str(error)) from None
        finally:
            self.announce("")

    def _check_takes_images(self) -> None:
        ref = self.ref
        if ref.entry.sees_images is False:
            cause = f"{ref.name} has sees_images = false, and this run shows it images"
            raise RunError(cause, "Choose a vision model.")
        if isinstance(ref.weights, Gguf) and not ref.weights.projector:
            remedy = 'Put its mmproj file beside it, or set projector = "FILE.gguf" in its table under [models].'
            raise RunError(f"{ref.name} has no projector, and this run shows it images", remedy)

    async def _check_sight(self, running: _Running) -> None:
        """Stop the run if the model does not see images. No reply to an image is cached before this has passed."""

        async def ask(request: Request) -> Reply:
            if isinstance(reply := await self._ask(running, request), SampleError):
                cause = f"{self._subject} did not answer the question that checks that it sees images"
                raise RunError(cause, f"Check its server_args. {_IF_IT_SEES}", str(reply))
            return reply

        self.announce(f"checking that {self.ref.name} sees images")
        try:
            if not await shows_sight(ask):
                remedy = f"Check that it is a vision model, and its server_args. {_IF_IT_SEES}"
                raise RunError(f"{self._subject} does not see images, as far as can be told: {NO_SIGN}", remedy)
        finally:
            self.announce("")
