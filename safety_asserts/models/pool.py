"""A run's back ends, each opened once however many roles it has."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from safety_asserts.models.cache import Cache
from safety_asserts.models.cached import CachedBackend, CachedModel
from safety_asserts.models.inprocess import InProcess
from safety_asserts.models.reference import ModelRef, Runtime
from safety_asserts.models.tool_check import ToolCheck
from safety_asserts.models.waves import Waves


class ModelPool:
    def __init__(self, cache: Cache, runtime: Runtime, *, is_dry: bool = False, redact: bool = False) -> None:
        """A dry pool counts the calls that it would make."""
        self.waves = Waves()
        self._cache, self._runtime, self._is_dry, self._redact = cache, runtime, is_dry, redact
        self._opened: list[tuple[str, CachedBackend]] = []

    def open(self, ref: ModelRef, role: str) -> CachedModel:
        """Opens a model in a role. Roles share a local model, while each gets a server's full concurrency."""
        for its_role, shared in self._opened:
            if _is_same_model(shared.backend.ref, ref) and (its_role == role or not ref.provider.is_remote):
                return CachedModel(ref, shared)
        if isinstance(backend := ref.provider.open(ref, self._runtime), InProcess):
            backend.is_redacted = self._redact
        shared = CachedBackend(backend, self._cache, self.waves, is_dry=self._is_dry)
        if role == "model" and "takes_tools" in ref.provider.settings and not ref.entry.takes_tools:
            shared.tool_check = ToolCheck(backend)
        self._opened.append((role, shared))
        return CachedModel(ref, shared)

    def use_generations(self, ref: ModelRef, generations: Sequence[int]) -> None:
        """Chooses which of a model's stored replies serve, in each role that it has."""
        for _, shared in self._opened:
            if shared.backend.ref.identity == ref.identity:
                shared.generations = generations

    @contextmanager
    def uncached(self, model: CachedModel) -> Iterator[CachedModel]:
        """Gives the same back end and account, with nothing read from the cache or left in it."""
        with closing(Cache(None)) as empty:
            yield replace(model, shared=CachedBackend(model.shared.backend, empty, self.waves))

    async def stop_servers(self) -> None:
        """Ends the servers that the run started. Killed with this process, one may leave shared memory behind."""
        for _, shared in self._opened:
            if shared.backend.ref.is_served:
                await shared.backend.release()

    async def release(self) -> None:
        for _, shared in self._opened:
            await shared.backend.release()


def _is_same_model(one: ModelRef, other: ModelRef) -> bool:
    return (one.identity, one.url, one.entry.for_backend()) == (other.identity, other.url, other.entry.for_backend())
