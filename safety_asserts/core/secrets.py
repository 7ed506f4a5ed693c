"""Keeps keys and passwords out of what is recorded or shown.

A value in a free-form setting is one of three things. If it is known to be harmless, it is recorded in clear. If its
name says that it is a credential, it is left out, so that rotating it changes no record. Anything else may be either,
and is recorded as a hash, which still tells two runs apart.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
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
_FLAG = re.compile(r"(--?[a-zA-Z][\w.-]*)(?:=(.*))?", re.DOTALL)


def recorded(name: str, value: Any) -> Any:
    """Return a setting's value in the form that is safe to record. Applying it twice changes nothing."""
    if name == "server_args":
        return [part for flag, given in _flags(value) for part in _recorded_flag(flag, given)]
    if isinstance(value, Mapping):
        return {key: recorded(key, inner) for key, inner in value.items() if not _is_credential(key, inner)}
    if isinstance(value, list | tuple):
        return [recorded(name, inner) for inner in value]
    return value if _is_harmless(name, value) else _hashed(name, value)


def recorded_url(text: str) -> str:
    """Return a URL, or a spec that ends in one, without login or query, and with unusual parts of its path hashed."""
    if not (match := re.fullmatch(r"(.*?://[^/#]*)([^#]*).*", without_secrets(text), re.DOTALL)):
        return text
    parts = match[2].split("/")
    return match[1] + "/".join(
        part if before == "deployments" or _PLAIN_PATH_PART.fullmatch(part) or _HASH.fullmatch(part) else _hashed(part)
        for before, part in zip(["", *parts], parts, strict=False)
    )


def hidden_values(name: str, value: Any, *, only_credentials: bool = False) -> Iterator[str]:
    """Yield each value in a setting that `recorded` would not show, or only those that are named as credentials."""
    if name == "server_args":
        value = [{flag: given} for flag, given in _flags(value)]
        name = ""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from hidden_values(key, inner, only_credentials=only_credentials and not _is_credential(key, inner))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from hidden_values(name, inner, only_credentials=only_credentials)
    elif not (only_credentials or _is_harmless(name, value)):
        yield str(value)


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


def _is_credential(name: str, value: object) -> bool:
    return bool(_CREDENTIAL.fullmatch(_plain(name))) and not isinstance(value, bool)


def _is_harmless(name: str, value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value) <= _LARGEST_PLAIN_NUMBER or bool(_HOLDS_A_COUNT.fullmatch(_plain(name)))
    is_a_choice = _HOLDS_A_CHOICE.fullmatch(_plain(name)) and _CHOICE.fullmatch(str(value))
    return not value or bool(is_a_choice or _HASH.fullmatch(str(value)))


def _hashed(*parts: object) -> str:
    return f"hash:{digest(*map(str, parts))[:12]}"


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each flag of a command line with its values. Numbers and JSON are parsed."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for argument in arguments:
        if match := _FLAG.fullmatch(argument):
            groups.append((match[1], [] if match[2] is None else [match[2]]))
        else:
            groups[-1][1].append(argument)
    return ((flag, list(map(parsed, values))) for flag, values in groups if flag or values)


def _recorded_flag(flag: str, values: list[Any]) -> list[str]:
    shown = [] if _is_credential(flag, values) else recorded(flag, values)
    return [flag, *(each if isinstance(each, str) else json.dumps(each) for each in shown)]


def parsed(text: str) -> object:
    """Return the text as JSON, or the text itself if it is none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
