"""Several copies of one checkpoint, each in a process of its own. A batch outlives the copy that it was sent to."""

import asyncio
import multiprocessing
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import torch

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.files import LocalRef
from safety_asserts.models.local.hardware import SPREAD, Placement
from safety_asserts.models.local.model import LocalBackend, LocalModel
from safety_asserts.models.local.weights import Saved, folder_processor, folder_weights
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Activity, ReplyOrError

Result = tuple[list[ReplyOrError] | RunError, Activity]


_SHARE_FOR_WEIGHTS = 0.7  # A batch needs the rest of a GPU's memory.


class Replica:
    """What runs in the other process."""

    def __init__(self, ref: LocalRef, placement: Placement, is_elsewhere: bool = False) -> None:
        self._ref, self._placement, self._is_elsewhere = ref, placement, is_elsewhere
        self._loop = asyncio.new_event_loop()
        self._model: LocalModel | None = None

    def answer(self, requests: Sequence[Request]) -> Result:
        try:
            self._model = self._model or LocalModel(self._checked(), lambda text: None, self._placement)
            return self._loop.run_until_complete(self._model.answer(requests)), self._model.activity
        except RunError as error:
            return error, Activity()

    def _checked(self) -> LocalRef:
        if not self._is_elsewhere:
            return self._ref
        checkpoint = self._ref.checkpoint
        lender = checkpoint.processor_from and _as_here(checkpoint.processor_from)
        checkpoint = replace(checkpoint, weights=_as_here(checkpoint.weights), processor_from=lender)
        return replace(self._ref, weights=checkpoint.weights, checkpoint=checkpoint)


def _as_here(saved: Saved) -> Saved:
    """Hash a folder again on this machine, where the same path may hold other files."""
    if not saved.stamps:
        return saved
    folder, cache = Path(saved.source), Cache(None)
    try:
        here = folder_weights(folder, cache, []) if saved.layout.loaded else folder_processor(folder, cache)
    except SetupError as error:
        raise RunError(f"On a node of the cluster: {error.cause} Every node needs that folder.") from None
    if here.sha256 != saved.sha256:
        raise RunError(f"On a node of the cluster, {saved.source} holds other files. Copy them again.")
    return here


class Lost(Exception):
    """A replica's process or machine is gone."""


class Remote(Protocol):
    def answer(self, requests: Sequence[Request]) -> Awaitable[Result]:
        """Raises Lost."""

    def stop(self) -> None: ...


@dataclass(eq=False)
class _Member:
    remote: Remote
    activity: Activity


class Replicas(LocalBackend):
    def __init__(self, ref: LocalRef, announce: Callable[[str], None], placement: Placement) -> None:
        super().__init__(ref, announce)
        self.placement = placement
        self.batch_size, self.concurrency = placement.window, 2 * len(placement.devices)
        self._members: list[_Member] = []
        self._idle: asyncio.Queue[_Member | None] = asyncio.Queue()
        self._alive = 0

    @abstractmethod
    def start(self) -> Sequence[Remote]: ...

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        if not self._members:
            self.announce(self.ref.loading_notice)
            self._members = [_Member(remote, Activity()) for remote in self.start()]
            self._alive = len(self._members)
            for each in self._members:
                self._idle.put_nowait(each)
        while member := await self._idle.get():
            try:
                answers, member.activity = await member.remote.answer(requests)
            except Lost as cause:
                self._lose(cause)
                continue
            self._idle.put_nowait(member)
            if isinstance(answers, RunError):
                raise answers
            self._account()
            return answers
        self._idle.put_nowait(None)
        raise RunError(f"Every copy of {self.ref.name} has died, most often for lack of memory.")

    async def release(self) -> None:
        for member in self._members:
            member.remote.stop()
        self._members, self._idle = [], asyncio.Queue()

    def _lose(self, cause: Lost) -> None:
        self._alive -= 1
        self.activity.retries += 1
        self.adapted(f"a copy was lost ({cause}), and the others took over its work")
        if not self._alive:
            self._idle.put_nowait(None)

    def _account(self) -> None:
        if not self.activity.batches:
            self.announce("")
        self.activity.loads = sum(member.activity.loads for member in self._members)
        self.activity.batches = sum(member.activity.batches for member in self._members)
        for change in (change for member in self._members for change in member.activity.adaptations):
            self.adapted(change)


_replica: Replica


class ProcessReplicas(Replicas):
    """One copy on each of this machine's GPUs. Threads would not do: decoding is bound by Python."""

    def start(self) -> Sequence[Remote]:
        devices = self.placement.devices
        if not self.ref.entry.device and not self._fits_on_each_gpu():
            self.adapted("it does not fit on one GPU, so its layers were spread over all of them")
            devices = (SPREAD,)
        return [_Process(self.ref, replace(self.placement, devices=(device,))) for device in devices]

    def _fits_on_each_gpu(self) -> bool:
        from safety_asserts.models.local.loading import skeleton

        needed = skeleton(self.ref.checkpoint).num_parameters() * getattr(torch, self.placement.dtype).itemsize
        smallest = min(torch.cuda.get_device_properties(device).total_memory for device in self.placement.devices)
        return bool(needed <= smallest * _SHARE_FOR_WEIGHTS)


class _Process:
    def __init__(self, ref: LocalRef, placement: Placement) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_replica, (ref, placement))

    async def answer(self, requests: Sequence[Request]) -> Result:
        try:
            return await asyncio.wrap_future(self._pool.submit(_answer, requests))
        except BrokenProcessPool:
            raise Lost("its process died") from None

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _become_replica(ref: LocalRef, placement: Placement) -> None:
    global _replica
    _replica = Replica(ref, placement)


def _answer(requests: Sequence[Request]) -> Result:
    return _replica.answer(requests)
