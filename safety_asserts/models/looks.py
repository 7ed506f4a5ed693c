"""Keeps what only decoding tells about an image file, so that a cached run decodes nothing."""

import asyncio
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import cache

from pydantic import TypeAdapter

from safety_asserts.core.text import digest
from safety_asserts.data.images import Picture
from safety_asserts.data.look import LOOK_VERSION, LOOKS, Look
from safety_asserts.models.cache import Cache


class Looks:
    """Each method makes the pictures' keys quick to get, and raises ImageError."""

    def __init__(self, store: Cache, decoders: Executor) -> None:
        self._store, self._decoders = store, decoders

    def take(self, pictures: Iterable[Picture]) -> None:
        for file in self._unseen(pictures):
            self._keep(file, file.look())

    async def take_in_a_thread(self, pictures: Iterable[Picture]) -> None:
        for file in self._unseen(pictures):
            self._keep(file, await asyncio.wrap_future(self._decoders.submit(file.look)))

    def _unseen(self, pictures: Iterable[Picture]) -> Iterator[Picture]:
        for file in filter(None, (picture.original for picture in pictures)):
            if not file.needs_a_look:
                continue
            if stored := self._store.get(_key(file), _reader().validate_json):
                LOOKS[file.sha256] = stored
            else:
                yield file

    def _keep(self, file: Picture, look: Look) -> None:
        LOOKS[file.sha256] = look
        self._store.put([(_key(file), look._asdict())])


def _key(file: Picture) -> str:
    return digest("look", LOOK_VERSION, file.sha256)


@cache
def _reader() -> TypeAdapter[Look]:
    return TypeAdapter(Look)  # Built late: most runs never need it.
