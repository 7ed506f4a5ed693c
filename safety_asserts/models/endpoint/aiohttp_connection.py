"""The connection to any server but OpenAI's and Azure's: plain requests through aiohttp, which takes little work."""

import asyncio
import json
import os
import ssl
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from pydantic_core import PydanticSerializationError, to_json

from safety_asserts.core.text import describe
from safety_asserts.models.endpoint.addresses import Proxy
from safety_asserts.models.endpoint.credentials import Credentials
from safety_asserts.models.endpoint.failures import CONNECT_SECONDS, MAX_ANSWER_BYTES, NoAnswer, Response, TunnelRefused


class AiohttpConnection:
    def __init__(self, url: str, credentials: Credentials, proxy: Proxy | None, *, moderates: bool = False) -> None:
        parts = urlsplit(url)
        self._url, self._models_url = (
            parts._replace(netloc=parts.netloc.rpartition("@")[2], path=f"{parts.path.rstrip('/')}/{name}").geturl()
            for name in ("moderations" if moderates else "chat/completions", "models")
        )
        self._proxy = proxy.url if proxy else None
        # Inside a tunnel the proxy's login would reach the endpoint. Without one, the proxy reads the request itself.
        is_tunnelled = parts.scheme == "https"
        self._tunnel_headers = credentials.proxy_headers if proxy and is_tunnelled else None
        self._headers = {"content-type": "application/json", "accept": "application/json", **credentials.headers}
        if not is_tunnelled:
            self._headers |= credentials.proxy_headers
        uses_tls = is_tunnelled or (self._proxy or "").startswith("https")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_trusted_certificates() if uses_tls else True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )

    async def post(self, body: Mapping[str, Any]) -> Response:
        return await self._request("POST", self._url, _as_json(body))

    async def list_models(self) -> Response:
        return await self._request("GET", self._models_url, None)

    async def _request(self, method: str, url: str, data: bytes | None) -> Response:
        try:
            async with self._session.request(
                method,
                url,
                data=data,
                headers=self._headers,
                proxy=self._proxy,
                proxy_headers=self._tunnel_headers,
                allow_redirects=False,
            ) as response:
                received = bytearray()
                async for chunk in response.content.iter_any():
                    received += chunk
                    if len(received) > MAX_ANSWER_BYTES:
                        break
        except aiohttp.ClientHttpProxyError as error:
            raise TunnelRefused(error.status) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, asyncio.IncompleteReadError) as error:
            never_connected = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            raise NoAnswer(describe(error), connected=not never_connected) from None
        return Response.of(response.status, received, response.headers)

    async def close(self) -> None:
        await self._session.close()


def _as_json(body: Mapping[str, Any]) -> bytes:
    try:
        return to_json(body)  # Five times as fast as `json` on an image.
    except PydanticSerializationError:  # Half of a surrogate pair, which `json` escapes.
        return json.dumps(body).encode()


def _trusted_certificates() -> ssl.SSLContext:
    """Return the system's certificates, or those that SSL_CERT_FILE or SSL_CERT_DIR names."""
    is_named = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if sys.platform in ("darwin", "win32") and not is_named:  # OpenSSL does not see all of their stores.
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()
