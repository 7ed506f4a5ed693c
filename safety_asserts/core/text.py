"""Small text helpers that every layer shares."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

# Control characters but tab and newline, lone surrogates, and marks that reorder a terminal line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The indent stops at a line end, or each of many blank lines would scan all the others.
_LINE_ENDS = r"\r\n\u2028\u2029"
_RUNNER_COMMAND = re.compile(rf"(?<![^{_LINE_ENDS}])[^\S{_LINE_ENDS}]*:(?=:)|##(?=(?:vso)?\[)", re.IGNORECASE)
_as_hashed = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: object) -> str:
    """Hashes JSON values with SHA-256. Cache keys and sample ids depend on it, so it must never change."""
    return hashlib.sha256(_as_hashed(parts).encode()).hexdigest()


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def printable(text: str) -> str:
    """Replaces each character that a terminal or an XML parser would act on."""
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str, width: int = 200) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def inert(text: str) -> str:
    """Breaks up the commands that GitHub's and Azure's runners find in output, such as `::error::` or `##vso[...]`."""
    return _RUNNER_COMMAND.sub(r"\g<0> ", text) if "::" in text or "##" in text else text


def slug(text: str, most_bytes: int = 248) -> str:
    """Makes a name that is safe as one part of a path on any system, most of which allow 255 bytes."""
    name = re.sub(r"[^\w.+=-]+", "-", text).strip(".-")[:80]
    return name.encode()[:most_bytes].decode(errors="ignore").rstrip(".-") or "unnamed"


def path_part(name: str) -> str:
    """Makes a safe folder name. Names that differ get different ones."""
    return name if slug(name) == name else f"{slug(name)}-{digest(name)[:6]}"


def near_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def describe(error: BaseException, width: int = 600) -> str:
    return one_line(f"{type(error).__name__}: {error}".removesuffix(": "), width)


def listed(names: Iterable[str], most: int = 8) -> str:
    """Joins names with commas, each once, and counts those that do not fit."""
    distinct = [one_line(name, 120) for name in dict.fromkeys(names)]
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def without_secrets(text: str) -> str:
    """Removes any user, password and query from a URL or a spec, also where the spec lacks its `http://`."""
    return re.sub(r"(?<=//).*@|(?<=@)[^@/]*:[^@/]*@", "", text).partition("?")[0].rstrip("/")
