"""The connection to OpenAI's and Azure's own endpoints, through the `openai` client."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

import httpx2
import openai

from safety_asserts.core.text import describe, without_secrets
from safety_asserts.models.endpoint.addresses import Proxy, is_azures
from safety_asserts.models.endpoint.credentials import Credentials
from safety_asserts.models.endpoint.failures import CONNECT_SECONDS, NoAnswer, Response, TunnelRefused


class OpenAIConnection:
    def __init__(self, url: str, credentials: Credentials, proxy: Proxy | None, *, moderates: bool = False) -> None:
        self._moderates = moderates
        self._headers: dict[str, str | openai.Omit] = {"Authorization": openai.omit}
        self._headers |= {name.title(): value for name, value in credentials.headers.items()}
        transport = httpx2.AsyncHTTPTransport(
            proxy=httpx2.Proxy(proxy.url, headers=credentials.proxy_headers) if proxy else None,
            limits=httpx2.Limits(max_connections=None),
        )
        with _openai_variables(hidden=is_azures(url)):
            self._client = openai.AsyncOpenAI(
                api_key="in the headers",
                base_url=without_secrets(url),
                default_query=dict(parse_qsl(url.partition("?")[2])),
                max_retries=0,
                timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
                http_client=openai.DefaultAsyncHttpxClient(transport=transport, follow_redirects=False),
            )

    async def post(self, body: Mapping[str, Any]) -> Response:
        rest = dict(body)
        try:
            resource: Any = self._client.moderations if self._moderates else self._client.chat.completions
            named = {name: rest.pop(name) for name in ("model", "input" if self._moderates else "messages")}
            raw = await resource.with_raw_response.create(**named, extra_body=rest, extra_headers=self._headers)
            response = raw.http_response
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            if isinstance(cause, httpx2.ProxyError) and (status := re.match(r"\d{3}", str(cause))):
                raise TunnelRefused(int(status[0])) from None
            never_connected = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise NoAnswer(describe(cause), connected=not never_connected) from None
        return Response.of(response.status_code, response.content, response.headers)

    async def close(self) -> None:
        await self._client.close()


@contextmanager
def _openai_variables(*, hidden: bool) -> Iterator[None]:
    """Hide OPENAI_* from the client, which would send Azure the organisation, project and headers in them."""
    kept = {name: os.environ.pop(name) for name in list(os.environ) if hidden and name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(kept)
