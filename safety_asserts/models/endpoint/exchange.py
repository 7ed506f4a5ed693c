"""Makes one try at a request: sends it, waits up to its time-out, and reads what comes back."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from safety_asserts.core.errors import RunError
from safety_asserts.core.secrets import recorded_url
from safety_asserts.models.endpoint.adapter_proof import IF_IDLE, IS_IDLE, UNCHECKED, ListedAdapter
from safety_asserts.models.endpoint.addresses import is_azures, proxy_for, url_or_openais
from safety_asserts.models.endpoint.bodies import PLAIN_REPLY, Bodies, ends_in_a_plain_reply
from safety_asserts.models.endpoint.completions import read_response
from safety_asserts.models.endpoint.credentials import Credentials
from safety_asserts.models.endpoint.failures import FailedTry, NoAnswer, Rejection, Response, Stalled, TunnelRefused
from safety_asserts.models.endpoint.gateways import Gateway, deployment_in
from safety_asserts.models.endpoint.known_faults import UNEXPLAINED, Effect
from safety_asserts.models.endpoint.moderation import MODERATION, read_moderation
from safety_asserts.models.messages import Reply, Request
from safety_asserts.models.reference import ModelRef

_QUEUE_ALLOWANCE = 10  # While others are being answered, a request may wait this many time-outs for its turn.
_OWN_TEMPERATURE = "the server takes no temperature, so it used its own"


class Exchange:
    def __init__(self, ref: ModelRef, adapted: Callable[[str], None]) -> None:
        self._ref, self._url = ref, url_or_openais(ref.url)
        self._proxy = proxy_for(self._url) if ref.provider.is_remote else None  # A server of ours is on this machine.
        self.credentials = Credentials(ref.url, ref.entry, self._proxy)
        self.bodies = Bodies(ref.target, ref.entry, adapted)
        self._gateway = Gateway(ref.target, adapted)
        self._adapter = ListedAdapter(ref)
        self._moderates = ref.entry.format == MODERATION
        self.was_reached = False
        self.last_success = -float("inf")
        self.last_sample_answered = -float("inf")
        """Like `last_success`, but without probes: an answered probe shows that no queue holds the samples up."""

    @cached_property
    def _connection(self) -> Any:
        """An object with `post(body)`, which returns a Response or raises NoAnswer, and `close()`."""
        # openai takes a second to import, and a run that the cache can answer needs neither library.
        if self._ref.url is None or is_azures(self._url):
            from safety_asserts.models.endpoint.openai_connection import OpenAIConnection

            return OpenAIConnection(self._url, self.credentials, self._proxy, moderates=self._moderates)
        from safety_asserts.models.endpoint.aiohttp_connection import AiohttpConnection

        return AiohttpConnection(self._url, self.credentials, self._proxy, moderates=self._moderates)

    async def close(self) -> None:
        if "_connection" in vars(self):
            await self._connection.close()

    async def send(self, request: Request, timeout: float) -> Reply | FailedTry:
        """Send the request, again without any default that the server rejects. Raises RunError to stop the run."""
        on_trial: set[str] = set()
        while True:
            body = self._gateway.switched(self.bodies.of(request, on_trial))
            try:
                status, text, headers = await self._post_unless_stalled(body, timeout)
                if self._gateway.must_ask_again(body, headers):
                    continue
                if ends_in_a_plain_reply(body) and (self._ref.provider.kind == "sglang" or '"matched_stop"' in text):
                    on_trial.add(PLAIN_REPLY)  # Only SGLang sends that field.
                    continue
                response = Response(status, self.credentials.scrubbed(text, is_reply=True), headers)
                result = (
                    read_moderation(response)
                    if self._moderates
                    else read_response(response, request.max_new_tokens, takes_calls=bool(request.tools))
                )
            except NoAnswer as error:
                self.was_reached |= error.connected
                if isinstance(error, TunnelRefused) and error.status < 500 and error.status not in (408, 429):
                    raise self.fatal("is refused by that proxy", error) from None
                return error
            self.was_reached = True
            if isinstance(result, Reply):
                self.last_success = time.monotonic()
                if self._adapter.is_due(text):
                    await self._check_adapter(timeout)
                self.bodies.drop(on_trial)
                notes = (_OWN_TEMPERATURE,) if "messages" in body and "temperature" not in body else ()
                # A field that we do not know may be an echo of the request.
                ungraded = tuple((name, self.credentials.scrubbed(text)) for name, text in result.ungraded)
                return replace(
                    result, notes=(*result.notes, *notes), ungraded=ungraded, deployment=deployment_in(headers)
                )
            if result.fault.effect is Effect.STOP or (self._proxy and result.status == 407):
                raise self.fatal("rejected the request", result)
            if not (default := self.bodies.default_rejected_by(result, body)):
                return result
            on_trial.add(default)

    async def post(self, body: Mapping[str, object], timeout: float) -> Response:
        """Send a body as it is, for a test of the server. Raises NoAnswer."""
        response = await self._post_unless_stalled(body, timeout)
        return response._replace(text=self.credentials.scrubbed(response.text, is_reply=True))

    async def _check_adapter(self, timeout: float, tries: int = 3) -> None:
        try:
            is_sound = await self._adapter.is_sound(
                lambda: asyncio.wait_for(self._connection.list_models(), timeout), partial(self.post, timeout=timeout)
            )
        except (NoAnswer, TimeoutError) as error:
            if tries > 1:
                await asyncio.sleep(1 / tries)
                await self._check_adapter(timeout, tries - 1)
                return
            failure = error if isinstance(error, NoAnswer) else Stalled("it did not list its models")
            raise self.fatal("did not answer the check of adapters", failure, UNCHECKED) from None
        if not is_sound:
            raise RunError(f"{self._ref.name} at {recorded_url(self._url)} {IS_IDLE}", f"{IF_IDLE} {UNCHECKED}")

    def fatal(self, what: str, failure: FailedTry, remedy: str = "") -> RunError:
        """Return the error that stops the run. `remedy` serves when the failure itself suggests none."""
        through = f", through the proxy {self._proxy.url}," if self._proxy else ""
        cause = f"{self._ref.name} at {recorded_url(self._url)}{through} {what}"
        return RunError(cause, self._remedy(failure) or remedy, self.credentials.scrubbed(str(failure)))

    def _remedy(self, failure: FailedTry) -> str:
        if self._proxy and self._may_be_the_proxys(failure):
            if isinstance(failure, Rejection | TunnelRefused) and failure.status == 407:
                return f"The proxy wants a login: write {self._proxy.variable} as http://USER:PASSWORD@HOST:PORT."
            check = f"the proxy in {self._proxy.variable} is up and can reach this host, or add the host to no_proxy."
            if isinstance(failure, Rejection):
                return f"That answer may be the proxy's own. Check that {check} {failure.fault.remedy}".strip()
            return f"Check that {check}"
        if isinstance(failure, Rejection):
            if failure.fault is UNEXPLAINED and (named := self.bodies.settings_named_by(failure)):
                return f"It does not take this {' or '.join(named)}: change or remove that under [models]."
            return failure.fault.remedy
        if "CERTIFICATE_VERIFY_FAILED" in failure.detail:
            return "Its certificate is not trusted: name the file of its authority in SSL_CERT_FILE."
        return ""

    def _may_be_the_proxys(self, failure: FailedTry) -> bool:
        if isinstance(failure, Rejection):
            # Outside a tunnel a proxy can answer in the server's place, with a page where a server would send JSON.
            return self._url.startswith("http:") and (failure.status == 407 or isinstance(failure.document, str))
        return not failure.connected and "CERTIFICATE_VERIFY_FAILED" not in failure.detail

    async def _post_unless_stalled(self, body: Mapping[str, object], timeout: float) -> Response:
        """Post, with a time-out that restarts whenever any sample is answered, since a busy server queues them."""
        connection = self._connection  # Its first use imports a library, which is not the server's time.
        loop, start = asyncio.get_running_loop(), time.monotonic()
        alarm: asyncio.TimerHandle

        def check() -> None:
            nonlocal alarm
            deadline = min(max(start, self.last_sample_answered) + timeout, start + timeout * _QUEUE_ALLOWANCE)
            if (left := deadline - time.monotonic()) > 0:
                alarm = loop.call_later(left, check)
            else:
                clock.reschedule(loop.time())

        # In this task: one of its own would add turns of the loop, in which the endpoint has a slot free.
        alarm = loop.call_later(timeout, check)
        try:
            async with asyncio.timeout(None) as clock:
                response: Response = await connection.post(body)
                return response
        except TimeoutError:
            raise Stalled(f"no answer in {time.monotonic() - start:.0f} s") from None
        finally:
            alarm.cancel()
