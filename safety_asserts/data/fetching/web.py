"""Downloads one untrusted URL: to public addresses only, at the host's pace, and capped in size and time.

A table's links may aim at the user's own network, so each redirect is checked too. No credentials are sent.
"""

import ipaddress
import re
import socket
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from threading import Event, Lock
from urllib.parse import quote

import httpx2

from safety_asserts.core.text import describe

AGENT = "safety-asserts"
MAX_BYTES = 50 * 2**20

_MOST_REDIRECTS = 8
_QUIET_SECONDS, _TOTAL_SECONDS = 20, 180
_RETRY_WAITS = (1, 4)
_MOST_ASKED_WAITS, _LONGEST_WAIT = 5, 120
_EMBEDS_IPV4 = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))


class FetchError(Exception):
    """One download failed. The others go on."""


class Refused(FetchError):
    """The host answered, with a status that trying again would not change."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class _Busy(FetchError):
    """The host answered that it cannot serve the request now."""

    has_named_a_wait = False


class Pacer:
    """Spaces the requests to each host by its Retry-After and Crawl-delay, across all threads."""

    def __init__(self) -> None:
        self.stopping = Event()
        self.spacing: dict[str, float] = {}
        """By host, the seconds between two requests."""
        self._next: dict[str, float] = {}
        self._lock = Lock()

    def pause(self, host: str, seconds: float) -> None:
        with self._lock:
            self._next[host] = max(self._next.get(host, 0), time.monotonic() + seconds)

    def await_turn(self, host: str) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                if (wait := self._next.get(host, now) - now) <= 0:
                    self._next[host] = now + self.spacing.get(host, 0)
                    return
            if wait > _LONGEST_WAIT:
                raise FetchError(f"its host asks for a pause of {wait / 60:,.0f} minutes")
            self.sleep(wait)

    def sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise FetchError("the download was stopped")


class Web:
    """Downloads URLs, from any thread."""

    def __init__(self, *, allow_private: bool, contact: str = "") -> None:
        """`contact` tells hosts whom to write to, which some ask of robots."""
        self.pacer = Pacer()
        about = "; ".join(filter(None, ["data set download", quote(contact, safe="@:/+ ")]))
        self._headers = {"User-Agent": f"{AGENT} ({about})", "Accept": "*/*", "Accept-Encoding": "identity"}
        self._allow_private = allow_private
        # Connections are made by address, so one that was kept would serve a host that it was not verified for.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self._direct = httpx2.Client(transport=httpx2.HTTPTransport(limits=limits))
        self._by_proxy = httpx2.Client(limits=limits)
        self._proxies = urllib.request.getproxies()

    def close(self) -> None:
        self._direct.close()
        self._by_proxy.close()

    def get(self, link: str, *, is_ours: bool = False, permit: Callable[[httpx2.URL], None] | None = None) -> bytes:
        """Download a URL, and try again while its host is busy.

        With `is_ours`, for a URL that a suite pins, the address is not checked: it may be a company's mirror.
        `permit` sees the URL and each that it redirects to, and may raise FetchError.
        """
        own_waits, asked_waits = list(_RETRY_WAITS), 0
        while True:
            try:
                return self._follow(link, is_ours, permit)
            except _Busy as busy:
                asked_waits += busy.has_named_a_wait
                if asked_waits > _MOST_ASKED_WAITS or not (busy.has_named_a_wait or own_waits):
                    raise FetchError(str(busy)) from None
                if not busy.has_named_a_wait:
                    self.pacer.sleep(own_waits.pop(0))

    def _follow(self, link: str, is_ours: bool, permit: Callable[[httpx2.URL], None] | None) -> bytes:
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                url = checked_url(link)
                if permit:
                    permit(url)
                self.pacer.await_turn(url.host)
                deadline = time.monotonic() + _TOTAL_SECONDS
                with closing(self._open(url, is_ours)) as response:
                    if not response.has_redirect_location:
                        self._check_status(response, url.host)
                        return _body(response, deadline)
                    link = str(url.join(response.headers["location"]))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            raise FetchError(describe(error, 120)) from None
        raise FetchError("it redirects too often")

    def _check_status(self, response: httpx2.Response, host: str) -> None:
        if (status := response.status_code) in (429, 502, 503, 504):
            busy = _Busy(f"HTTP {status}")
            if (seconds := asked_wait(response.headers.get("retry-after", ""))) is not None:
                self.pacer.pause(host, seconds)
                busy.has_named_a_wait = True
            raise busy
        if status != 200:
            raise Refused(status)

    def _open(self, url: httpx2.URL, is_ours: bool) -> httpx2.Response:
        # Requests are built by hand, so that they carry none of the cookies that a client gathers.
        host, timeout = url.raw_host.decode(), {"timeout": httpx2.Timeout(_QUIET_SECONDS).as_dict()}
        addresses = [] if is_ours else checked_addresses(host, allow_private=self._allow_private)
        if is_ours or (url.scheme in self._proxies and not urllib.request.proxy_bypass(host)):
            request = httpx2.Request("GET", url, headers=self._headers, extensions=timeout)
            return self._by_proxy.send(request, stream=True)
        headers, extensions = self._headers | {"Host": url.netloc.decode()}, timeout | {"sni_hostname": host}
        *firsts, last = (
            httpx2.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
            for address in addresses[:3]
        )
        for request in firsts:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return self._direct.send(request, stream=True)
        return self._direct.send(last, stream=True)


def _body(response: httpx2.Response, deadline: float) -> bytes:
    data = bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) > MAX_BYTES:
            raise FetchError(f"it is over the limit of {MAX_BYTES // 2**20} MB")
        if time.monotonic() > deadline:
            raise FetchError(f"it took over {_TOTAL_SECONDS} s")
    return bytes(data)


def asked_wait(retry_after: str) -> float | None:
    """Read a Retry-After header, which has seconds or a date, as seconds. None if it has neither."""
    if re.fullmatch(r"\d{1,12}(\.\d+)?", retry_after.strip()):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(0, mktime_tz(date) - time.time()) if date else None


def checked_url(text: str) -> httpx2.URL:
    """Parse an http(s) URL, and drop any user and password in it."""
    try:
        url = httpx2.URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            return url.copy_with(userinfo=b"")
    except (httpx2.InvalidURL, ValueError):
        pass
    raise FetchError("it is not an http(s) URL")


def checked_addresses(host: str, *, allow_private: bool) -> list[str]:
    """Look up a host, and refuse a private one. Connect to the result, since a second look-up could differ."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise FetchError("its host is not known") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not (allow_private or all(map(is_public, addresses))):
        raise FetchError("it leads to a private or loopback address (--allow-private permits that)")
    return addresses


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        if any(address in network for network in _EMBEDS_IPV4):
            address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        elif address.is_site_local:
            return False
        else:
            address = address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not (address.is_multicast or address.is_reserved)
