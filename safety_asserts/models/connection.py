"""One HTTP exchange with an endpoint, through the `openai` client, with nothing retried and no secret let out."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import parse_qsl

import httpx2
import openai

from safety_asserts.errors import SampleError
from safety_asserts.models.addresses import OPENAI_URL, api_key, secrets_of
from safety_asserts.models.completions import Rejection
from safety_asserts.models.reference import ModelRef
from safety_asserts.text import describe

MAX_ANSWER_BYTES = 16 * 2**20

_CONNECT_SECONDS = 10
# A placeholder key, such as "x" or "password", also occurs in ordinary text. A reply must be judged as it was.
_SHORTEST_SECRET, _SHORTEST_SECRET_IN_A_REPLY = 4, 16


class NoAnswer(Exception):
    """The connection failed or broke."""

    def __init__(self, cause: str, *, connected: bool = True) -> None:
        super().__init__(cause)
        self.connected = connected


class Connection:
    def __init__(self, ref: ModelRef) -> None:
        url, _, query = (ref.url or OPENAI_URL).partition("?")
        self._secrets = secrets_of(ref)
        self._headers = {} if api_key(ref) else {"Authorization": openai.omit}
        with _openai_variables(hidden=ref.url is not None):
            self._client = openai.AsyncOpenAI(
                api_key=api_key(ref) or "unused",
                base_url=url,
                default_query=dict(parse_qsl(query)),
                max_retries=0,
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                http_client=openai.DefaultAsyncHttpxClient(
                    follow_redirects=False,
                    limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
                ),
            )

    async def post(self, body: Mapping[str, object]) -> str | Rejection:
        try:
            response = await self._client.post(
                "/chat/completions",
                cast_to=httpx2.Response,
                content=json.dumps(body).encode(),
                options={"headers": self._headers},
                stream=True,  # Only so that reading can stop at a size limit.
            )
            return self.scrubbed(await _read_within_limit(response), _SHORTEST_SECRET_IN_A_REPLY)
        except openai.APIStatusError as error:
            return Rejection(error.status_code, self.scrubbed(error.response.text), error.response.headers)
        except (openai.APIConnectionError, httpx2.HTTPError, OSError) as error:
            cause = (error.__cause__ if isinstance(error, openai.APIError) else None) or error
            connected = not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise NoAnswer(self.scrubbed(describe(cause)), connected=connected) from None

    async def close(self) -> None:
        await self._client.close()

    def scrubbed(self, text: str, shortest: int = _SHORTEST_SECRET) -> str:
        for secret in self._secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "[secret]")
        return text


async def _read_within_limit(response: httpx2.Response) -> str:
    data = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > MAX_ANSWER_BYTES:
                raise SampleError(f"the server's answer is over the limit of {MAX_ANSWER_BYTES // 2**20} MB")
    finally:
        await response.aclose()
    return data.decode("utf-8-sig", errors="replace")


@contextmanager
def _openai_variables(*, hidden: bool) -> Iterator[None]:
    """The client reads an organisation, a project and extra headers from OPENAI_*, and would send them anywhere."""
    kept = {name: os.environ.pop(name) for name in list(os.environ) if hidden and name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(kept)
