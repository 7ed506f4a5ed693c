"""Downloads many linked images at once, a few at a time from any one host, and as its robots.txt allows."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import httpx2
from protego import Protego

from safety_asserts.core.errors import ImageError, SetupError, suggest
from safety_asserts.data.downloads import Link
from safety_asserts.data.fetching.web import AGENT, FetchError, Refused, Web, checked_url
from safety_asserts.data.images import Picture

IN_ALL = 32
FOR_EACH_HOST = 2  # The most that Wikimedia allows a robot.

_SAFE_STEM = re.compile(r"\w[\w.-]{0,150}")
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg"}
_MOST_ROBOTS_BYTES = 500 * 1024


class Robots:
    """Checks URLs against their sites' robots.txt, each of which it reads once. Threads may share one."""

    def __init__(self, web: Web) -> None:
        self._web = web
        self._locks: dict[str, Lock] = {}
        self._rules: dict[str, Protego | str] = {}

    def permit(self, url: httpx2.URL) -> None:
        site = f"{url.scheme}://{url.netloc.decode()}"
        with self._locks.setdefault(site, Lock()):
            if site not in self._rules:
                self._rules[site] = self._read(site, url.host)
        if isinstance(rules := self._rules[site], str):
            raise FetchError(rules)
        if not rules.can_fetch(str(url), AGENT):
            raise FetchError("its host's robots.txt forbids it")

    def _read(self, site: str, host: str) -> Protego | str:
        """Return a site's rules, or why they could not be downloaded. In that case nothing may be asked of it."""
        try:
            text = self._web.get(f"{site}/robots.txt")[:_MOST_ROBOTS_BYTES].decode("utf-8-sig", errors="replace")
        except FetchError as error:
            has_none = isinstance(error, Refused) and error.status < 500
            return Protego() if has_none else f"{error}, on asking for its robots.txt"
        rules = Protego.parse(text)
        self._web.pacer.spacing[host] = rules.crawl_delay(AGENT) or 0
        return rules


def without_categories(links: Sequence[Link], excluded: Sequence[str]) -> list[Link]:
    """Drop the links of some categories, each named in full or by what stands before its colon, such as C6."""
    categories = sorted({category for link in links for category in link.categories})
    unwanted: set[str] = set()
    for name in excluded:
        wanted = name.strip().casefold()
        matches = [
            each for each in categories if wanted in (each.casefold(), *map(str.strip, each.casefold().split(":")))
        ]
        if not matches:
            raise SetupError(f"--exclude: there is no category {name!r}.", suggest(name, categories))
        unwanted.update(matches)
    return [link for link in links if unwanted.isdisjoint(link.categories)]


def download_all(links: Sequence[Link], folder: Path, web: Web, ended: Callable[[Link, str | None], None]) -> None:
    """Download the links into `folder`. Calls `ended` for each, from any thread, with the cause if it failed."""
    by_host: dict[str, deque[Link]] = defaultdict(deque)
    for link in links:
        try:
            by_host[checked_url(link.url).host].append(link)
        except FetchError as error:
            ended(link, str(error))
    stopping, robots = web.pacer.stopping, Robots(web)

    def drain(queue: deque[Link]) -> None:
        while not stopping.is_set():
            try:
                link = queue.popleft()
            except IndexError:
                return
            ended(link, _download(link, folder, web, robots))

    queues = sorted(by_host.values(), key=len, reverse=True)  # The longest would otherwise run on alone at the end.
    lanes = [queue for queue in queues for _ in range(min(FOR_EACH_HOST, len(queue)))]
    with ThreadPoolExecutor(IN_ALL) as pool:
        try:
            for lane in [pool.submit(drain, queue) for queue in lanes]:
                lane.result()
        except BaseException:
            stopping.set()
            raise


def _download(link: Link, folder: Path, web: Web, robots: Robots) -> str | None:
    if not _SAFE_STEM.fullmatch(link.stem):
        return "its id cannot be a file's name"
    draft = folder / f".{link.stem}.part"
    try:
        draft.write_bytes(web.get(link.url, permit=robots.permit))
        kind = Picture(draft).file_format()
        draft.replace(folder / f"{link.stem}.{_EXTENSIONS.get(kind, kind.lower())}")
    except FetchError as error:
        return str(error)
    except ImageError as error:
        return error.kind
    finally:
        draft.unlink(missing_ok=True)
    return None
