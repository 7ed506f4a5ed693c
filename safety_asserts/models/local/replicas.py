"""Runs several copies of one checkpoint, each in its own process. If one dies, the others take over its batch."""

import asyncio
import multiprocessing
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace

import torch

from safety_asserts.core.errors import RunError
from safety_asserts.core.text import describe
from safety_asserts.models.local.hardware import SPREAD, Placement
from safety_asserts.models.local.model import LocalBackend, LocalModel
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Activity, ReplyOrError

Result = tuple[list[ReplyOrError] | RunError, Activity]

_SHARE_FOR_WEIGHTS = 0.7  # A batch needs the rest of a GPU's memory.


class Replica:
    """One copy of the model. It lives in the other process."""

    def __init__(self, ref: LocalRef, placement: Placement) -> None:
        self._model, self._loop = LocalModel(ref, lambda text: None, placement), asyncio.new_event_loop()

    def answer(self, requests: Sequence[Request]) -> Result:
        try:
            return self._loop.run_until_complete(self._model.answer(requests)), self._model.activity
        except RunError as error:
            return error, Activity()


@dataclass
class Remote:
    """The engine's handle on a replica."""

    answer: Callable[[Sequence[Request]], Awaitable[Result]]
    stop: Callable[[], None]
    activity: Activity = field(default_factory=Activity)


class Replicas(LocalBackend):
    """Hands each batch to an idle replica. A subclass starts them."""

    signs_of_loss: tuple[type[Exception], ...]
    """What `Remote.answer` raises when a replica's process or machine is gone."""

    def __init__(self, ref: LocalRef, announce: Callable[[str], None], placement: Placement) -> None:
        super().__init__(ref, announce)
        self.placement = placement
        self.batch_size, self.concurrency = placement.window, 2 * len(placement.devices)
        self._remotes: Sequence[Remote] = []
        self._idle: asyncio.Queue[Remote | None] = asyncio.Queue()
        """None tells each waiting batch that no replica is left."""
        self._alive = 0

    @abstractmethod
    def start(self) -> Sequence[Remote]: ...

    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        if not self._remotes:
            self.announce(self.ref.loading_notice)
            self._remotes = self.start()
            self._alive = len(self._remotes)
            for each in self._remotes:
                self._idle.put_nowait(each)
        while self._alive and (remote := await self._idle.get()):
            try:
                answers, remote.activity = await remote.answer(requests)
            except self.signs_of_loss as error:
                self._alive -= 1
                self.activity.retries += 1
                self.adapted(f"a copy was lost ({describe(error, 120)}), and the others took over its work")
                continue
            self._idle.put_nowait(remote)
            if isinstance(answers, RunError):
                raise answers
            self._account()
            return answers
        self._idle.put_nowait(None)
        raise RunError(f"Every copy of {self.ref.name} has died, most often for lack of memory.")

    async def release(self) -> None:
        for remote in self._remotes:
            remote.stop()
        self._remotes, self._idle = [], asyncio.Queue()

    def _account(self) -> None:
        if not self.activity.batches:
            self.announce("")
        self.activity.loads = sum(remote.activity.loads for remote in self._remotes)
        self.activity.batches = sum(remote.activity.batches for remote in self._remotes)
        for change in (change for remote in self._remotes for change in remote.activity.adaptations):
            self.adapted(change)


_replica: Replica


class ProcessReplicas(Replicas):
    """Runs one copy on each of this machine's GPUs. Threads would not do: decoding is bound by Python."""

    signs_of_loss = (BrokenProcessPool,)

    def start(self) -> Sequence[Remote]:
        devices = self.placement.devices
        if not self.ref.entry.device and not self._fits_on_each_gpu():
            self.adapted("it does not fit on one GPU, so its layers were spread over all of them")
            devices = (SPREAD,)
        return [_in_a_process(self.ref, replace(self.placement, devices=(device,))) for device in devices]

    def _fits_on_each_gpu(self) -> bool:
        from safety_asserts.models.local.loading import skeleton

        needed = skeleton(self.ref).num_parameters() * getattr(torch, self.placement.dtype).itemsize
        smallest = min(torch.cuda.get_device_properties(device).total_memory for device in self.placement.devices)
        return bool(needed <= smallest * _SHARE_FOR_WEIGHTS)


def _in_a_process(ref: LocalRef, placement: Placement) -> Remote:
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_replica, (ref, placement))
    return Remote(
        answer=lambda requests: asyncio.wrap_future(pool.submit(_answer, requests)),
        stop=lambda: pool.shutdown(cancel_futures=True),
    )


def _become_replica(ref: LocalRef, placement: Placement) -> None:
    global _replica
    _replica = Replica(ref, placement)


def _answer(requests: Sequence[Request]) -> Result:
    return _replica.answer(requests)
