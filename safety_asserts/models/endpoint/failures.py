"""The results of one HTTP request: a response, no answer, one that cannot be read, or an error from the server."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, NamedTuple

from safety_asserts.core.secrets import parsed
from safety_asserts.models.endpoint.known_faults import FAULTS, Effect, Fault

CONNECT_SECONDS = 10
MAX_ANSWER_BYTES = 16 * 2**20

# Where gateways put the error that they wrap. Other keys may hold an echo of the request, which proves nothing.
_WRAPPERS = ("error", "errors", "innererror", "inner_error", "provider_specific_fields", "metadata", "raw")
_DETAILS = ("detail", "details", "violations", "message")
_CODES = ("code", "type", "status", "reason", "error_type", "limit_source", "quotaId", "quota_limit")
_DEEPEST, _LONGEST_MESSAGE = 8, 4000

_SPAN = r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)[a-z]*"
_NAMED_WAIT = re.compile(rf"(?:(?:retry|try again) (?:in|after) |retryDelay\W+)((?:{_SPAN} ?)+)", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class Response(NamedTuple):
    status: int
    text: str
    headers: Mapping[str, str]
    """Found by name in any case."""

    @classmethod
    def of(cls, status: int, body: bytes | bytearray, headers: Mapping[str, str]) -> "Response":
        """Decode a body. Raises Unreadable for one that is too large."""
        if len(body) > MAX_ANSWER_BYTES:
            raise Unreadable(f"the server's answer is over the limit of {MAX_ANSWER_BYTES // 2**20} MB")
        return cls(status, body.decode("utf-8-sig", errors="replace"), headers)


def member(value: object, *keys: str) -> Any:
    """Return what lies under these keys of foreign JSON, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class NoAnswer(Exception):
    """The connection failed or broke."""

    kind = "the connection failed"
    is_passing = True
    retry_after = 0.0

    def __init__(self, detail: str, *, connected: bool = True) -> None:
        super().__init__(detail)
        self.detail, self.connected = detail, connected


class Stalled(NoAnswer):
    kind = "no answer came within `timeout`"


class TunnelRefused(NoAnswer):
    """A proxy would not open a connection to an https endpoint."""

    kind = "the proxy refused the connection"

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}", connected=False)
        self.status = status


class Unreadable(NoAnswer):
    """What came back is neither a completion nor an error."""

    is_passing = False

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(detail)
        self.kind = kind

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}".removesuffix(": ")


@dataclass(frozen=True)
class Rejection:
    """An error from the server. Its text may echo a secret."""

    status: int
    document: object
    """Its JSON, or else its text."""
    headers: Mapping[str, str]

    @classmethod
    def within(cls, response: Response, document: object, error: object) -> "Rejection | None":
        """Return the response's rejection, if its status is one or its document holds this `error`."""
        if not 200 <= response.status < 300:
            return cls(response.status, document, response.headers)
        if not error:
            return None
        codes = (str(member(error, key)) for key in ("code", "status", "status_code"))
        status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 200)
        return cls(status, error, response.headers)

    @property
    def kind(self) -> str:
        return "the server sent an error" if self.status == 200 else f"HTTP {self.status}"

    @cached_property
    def detail(self) -> str:
        """Its messages, one a line, the outermost first."""
        texts = [layer.get(key) for layer in self._layers for key in ("error", "message", "msg", "detail", "raw")]
        messages = [text for text in texts if text and isinstance(text, str) and parsed(text) is text]
        return "\n".join(dict.fromkeys(messages)) or str(self.document)

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}".removesuffix(": ")

    @cached_property
    def fault(self) -> Fault:
        codes = [str(layer[key]) for layer in self._layers for key in _CODES if layer.get(key)]
        return next(
            fault
            for fault in FAULTS
            if (not fault.statuses or self.status in fault.statuses)
            and (not fault.code or any(re.fullmatch(fault.code, code, re.IGNORECASE) for code in codes))
            and (not fault.field or any(member(layer, *fault.field.split(".")) for layer in self._layers))
            and (not fault.words or re.search(fault.words, self.detail[:_LONGEST_MESSAGE], re.I | re.MULTILINE))
        )

    @property
    def is_passing(self) -> bool:
        return self.fault.effect is Effect.RETRY

    def names(self, parameter: str) -> bool:
        """Whether the error is about this parameter of the request."""
        places = [str(layer.get(key)) for layer in self._layers for key in ("param", "loc")]
        return bool(re.search(rf"\b{re.escape(parameter)}\b", " ".join([*places, self.detail])))

    @cached_property
    def retry_after(self) -> float:
        """The seconds that the server asks us to wait, in a header or else in the body, or 0."""
        given = [(self.headers.get("retry-after-ms"), 0.001), (self.headers.get("retry-after"), 1)]
        given += [(layer.get(key), 1) for layer in self._layers for key in ("retry_after", "retry_after_seconds")]
        for value, unit in given:
            if re.fullmatch(r"\d+(\.\d+)?", str(value).strip()):
                return float(str(value)) * unit
        try:
            return max(0, parsedate_to_datetime(self.headers.get("retry-after", "")).timestamp() - time.time())
        except ValueError:
            delays = [f"retryDelay {layer['retryDelay']}" for layer in self._layers if "retryDelay" in layer]
            spans = [match[1].lower() for match in _NAMED_WAIT.finditer("\n".join([self.detail, *delays]))]
            return max((sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_SPAN, s)) for s in spans), default=0)

    @cached_property
    def _layers(self) -> list[dict[str, Any]]:
        return list(_layers(self.document, _DEEPEST))


FailedTry = Rejection | NoAnswer


def _layers(value: object, depth: int) -> Iterator[dict[str, Any]]:
    """Yield an error and those inside it. Gemini sends a list, and gateways send their upstream's JSON as text."""
    value = parsed(value) if isinstance(value, str) else value
    for each in value if isinstance(value, list) else [value]:
        each = member(each, "azure_error") or each  # Beside Azure's own error, LiteLLM puts a code that it guessed.
        if isinstance(each, dict) and depth:
            yield each
            for key in (*_WRAPPERS, *_DETAILS):
                yield from _layers(each.get(key), depth - 1)
