"""Keeps keys and passwords out of what is recorded or shown.

A value in a free-form setting is one of three things. If it is known to be harmless, it is recorded in clear. If its
name says that it is a credential, it is left out, so that rotating it changes no record. Anything else may be either,
and is recorded as a hash, which still tells two runs apart.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from safety_asserts.core.text import digest, without_secrets

_CREDENTIAL = re.compile(
    r"key|token|auth|(.*_)?((api|access|secret|private|subscription|master|auth)_?key(_id)?|authorization|cookie"
    r"|(api|access|auth|bearer|session|refresh|security|hf|hub|ad)_?token|secret|password|passwd|credentials?)"
)
_HOLDS_A_CHOICE = re.compile(r"(.*_)?(effort|verbosity|tier|d?type|quantization|parser|format|backend|detail|level)")
_CHOICE = re.compile(r"[a-z][a-z\d_-]{0,14}")
_HOLDS_A_COUNT = re.compile(r"(.*_)?(tokens|token_ids?|pixels|len|length|size|seed|budget|edge)")
_LARGEST_PLAIN_NUMBER = 9999  # A longer one under an unknown name may be an account's number or a PIN.
_PLAIN_PATH_PART = re.compile(r"v\d+((alpha|beta)\d*)?|api|openai|deployments|chat|completions|moderations|")
_HASH = re.compile(r"hash:[\da-f]{12}")
_FLAG = re.compile(r"(--?[a-zA-Z][^=\s]*)(?:=(.*))?", re.DOTALL)


class Hidden(NamedTuple):
    text: str
    is_credential: bool
    """Its name says so. Any other may as well be ordinary words."""


def recorded(name: str, value: Any, hidden: list[Hidden] | None = None, *, is_credential: bool = False) -> Any:
    """Return a setting's value in the form that is safe to record, and add what that hides to `hidden`.

    Applying it twice changes nothing.
    """
    if name == "server_args":
        pairs = [(flag, recorded("", {flag: list(map(parsed, given))}, hidden)) for flag, given in flags_in(value)]
        shown = [part for flag, kept in pairs for part in (flag, *kept.get(flag, []))]
        return [part if isinstance(part, str) else json.dumps(part) for part in shown]
    if isinstance(value, Mapping):
        named = {key for key in value if _CREDENTIAL.fullmatch(_plain(key)) and not isinstance(value[key], bool)}
        inner = {key: recorded(key, value[key], hidden, is_credential=is_credential or key in named) for key in value}
        return {key: each for key, each in inner.items() if key not in named}
    if isinstance(value, list | tuple):
        return [recorded(name, each, hidden, is_credential=is_credential) for each in value]
    if _is_harmless(name, value):
        return value
    if hidden is not None:
        hidden.append(Hidden(str(value), is_credential))
    return _hashed(name, value)


def recorded_url(text: str) -> str:
    """Return a URL, or a spec that ends in one, without login or query, and with unusual parts of its path hashed."""
    if not (match := re.fullmatch(r"(.*?://[^/#]*)([^#]*).*", without_secrets(text), re.DOTALL)):
        return text
    parts = match[2].split("/")
    return match[1] + "/".join(
        part if before == "deployments" or _PLAIN_PATH_PART.fullmatch(part) or _HASH.fullmatch(part) else _hashed(part)
        for before, part in zip(["", *parts], parts, strict=False)
    )


def shown_spec(spec: str) -> str:
    """Return any spec in a form that is safe to print, even one that lacks its `http://`. A path stays as it is."""
    return recorded_url(without_secrets(spec)) if "@" in spec or "://" in spec else spec


def scrubbed(text: str, secrets: Iterable[str], shortest: int = 4) -> str:
    """Replace each secret in the text, as it is and as JSON or a URL would spell it. Short ones are ordinary words."""
    spellings = set()
    for secret in secrets:
        token = secret.removeprefix("Bearer ").removeprefix("Basic ")
        if len(token) >= shortest:
            as_json = json.dumps(token)[1:-1]
            spellings |= {token, as_json, as_json.replace("/", r"\/"), quote(token, safe="", errors="replace")}
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, "[secret]")
    return text


def _plain(name: str) -> str:
    """Spell `--api-key`, `apiKey` and `API_KEY` alike."""
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def _is_harmless(name: str, value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value) <= _LARGEST_PLAIN_NUMBER or bool(_HOLDS_A_COUNT.fullmatch(_plain(name)))
    is_a_choice = _HOLDS_A_CHOICE.fullmatch(_plain(name)) and _CHOICE.fullmatch(str(value))
    return not value or bool(is_a_choice or _HASH.fullmatch(str(value)))


def _hashed(*parts: object) -> str:
    return f"hash:{digest(*map(str, parts))[:12]}"


def flags_in(arguments: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Split a command line into its flags, each with its values. What precedes any flag has the flag ""."""
    flags: list[tuple[str, list[str]]] = []
    for argument in arguments:
        if match := _FLAG.fullmatch(argument):
            flags.append((match[1], [] if match[2] is None else [match[2]]))
        else:
            flags = flags or [("", [])]
            flags[-1][1].append(argument)
    return flags


def parsed(text: str) -> object:
    """Return the text as JSON, or the text itself if it is none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
