"""Checks an endpoint's URL, and finds the proxy that it goes through."""

import ipaddress
import re
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qs, urlsplit

from safety_asserts.core.errors import SetupError
from safety_asserts.core.secrets import recorded_url
from safety_asserts.core.text import without_secrets

OPENAI_URL = "https://api.openai.com/v1"

_AZURE_ORIGIN = re.compile(r"https://[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")


def url_or_openais(url: str | None) -> str:
    return url or OPENAI_URL


def is_azures(url: str) -> bool:
    parts = urlsplit(url)
    return bool(_AZURE_ORIGIN.fullmatch(f"{parts.scheme}://{parts.hostname}"))


def is_deployment(url: str) -> bool:
    """Whether it has the form of an Azure deployment, which gateways in front of Azure keep."""
    return "/openai/deployments/" in urlsplit(url).path


def check_url(url: str) -> None:
    shown = recorded_url(url) if "://" in url else without_secrets(f"//{url}").removeprefix("//")
    if not _is_http_url(url):
        raise SetupError(f"{shown} is not an http(s) URL.", "Write the spec as openai:NAME@http://HOST:PORT/v1")
    parts = urlsplit(url)
    version = "".join(f"?api-version={each}" for each in parse_qs(parts.query).get("api-version", [])[:1])
    if not parts.path.strip("/"):
        path = "openai/v1" if is_azures(url) else "v1"
        raise SetupError(f"The URL {shown} has no path.", f"Did you mean {shown}/{path}?")
    if shown.endswith(("/completions", "/moderations")):
        base = re.sub("((/chat)?/completions|/moderations)$", "", shown)
        raise SetupError(
            f"The URL {shown} goes too far: its last part is added to each request.", f"Use {base}{version}"
        )
    if is_azures(url) and is_deployment(url) and not version:
        raise SetupError(f"The URL {shown} names no API version.", "End it with one, such as ?api-version=2024-10-21")


@dataclass(frozen=True)
class Proxy:
    url: str
    """Its URL without the login, which HTTP libraries would repeat in their errors."""
    variable: str
    login: str = field(repr=False)
    """`USER:PASSWORD` as the URL has it, or empty."""


def proxy_for(url: str) -> Proxy | None:
    """Return the proxy that the usual variables name. Raises SetupError, which never shows their values."""
    target, given = urlsplit(url), urllib.request.getproxies()
    kind = next((kind for kind in (target.scheme, "all") if given.get(kind, "").strip()), None)
    if kind is None or _is_exempt(target, given.get("no", "")):
        return None
    # Not urlsplit: people leave a password's @, / and # unescaped, and a part of it would be taken for the host.
    match = re.fullmatch(r"(?:(\w+)://)?(?:(.*)@)?([^@/]*)[^@]*", given[kind].strip(), re.DOTALL)
    assert match
    scheme, login, address = (match[1] or "http").lower(), match[2] or "", match[3]
    variable, bypass = f"{kind}_proxy", f"Or add {target.hostname} to no_proxy."
    if scheme.startswith("socks"):
        remedy = f"Set {target.scheme}_proxy to an HTTP proxy. {bypass}"
        raise SetupError(f"{variable} names a SOCKS proxy, and only HTTP proxies can be used.", remedy)
    if re.search("[?#]", address) or not _is_http_url(f"{scheme}://{address}"):
        raise SetupError(f"{variable} is not a proxy's URL.", f"Write it as http://HOST:PORT. {bypass}")
    return Proxy(f"{scheme}://{address}", variable, login)


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
        return parts.scheme in ("http", "https") and has_address and not re.search(r"\s", url)
    except ValueError:
        return False


def _is_exempt(target: SplitResult, no_proxy: str) -> bool:
    if any(_covers(entry, target) for entry in no_proxy.lower().replace(",", " ").split()):
        return True
    return bool(urllib.request.proxy_bypass(target.hostname or ""))  # On macOS and Windows, the system's own list.


def _covers(entry: str, target: SplitResult) -> bool:
    """Whether an entry of no_proxy covers the target: `*`, a domain, an address or a network."""
    scheme, _, place = entry.rpartition("://")
    host, port = target.hostname or "", target.port or (443 if target.scheme == "https" else 80)
    if scheme not in ("", "all", target.scheme):
        return False
    for name in (place, place.rstrip("/").removesuffix(f":{port}")):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(re.sub(r"[][]", "", name), strict=False):
                return True
        domain = name.lstrip("*.")
        if name == "*" or (domain and not _is_ip(host) and f".{host}".endswith(f".{domain}")):
            return True
    return False


def _is_ip(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()
