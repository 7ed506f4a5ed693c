"""The same replicas as Ray actors: one for each GPU of the cluster, or for each node where it has none."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from safety_asserts.core.errors import RunError
from safety_asserts.core.text import describe
from safety_asserts.models.local.files import LocalRef
from safety_asserts.models.local.hardware import place, placed
from safety_asserts.models.local.replicas import Lost, Remote, Replica, Replicas, Result
from safety_asserts.models.messages import Request

_GONE = (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError, ray.exceptions.NodeDiedError)


class RayReplicas(Replicas):
    def __init__(self, ref: LocalRef, announce: Callable[[str], None], address: str) -> None:
        nodes = _nodes_at(address)
        gpus = [(node, {"num_gpus": 1.0}) for node, has in nodes.items() for _ in range(int(has.get("GPU", 0)))]
        self._seats = gpus or [(node, {"num_cpus": has["CPU"]}) for node, has in nodes.items() if has.get("CPU")]
        if not self._seats:
            raise RunError(f"The Ray cluster at {address} has no GPU and no CPU to offer. Add a node.")
        dtype = "bfloat16" if gpus else place(ref.entry.model_copy(update={"device": "cpu"})).dtype
        devices = ("cuda:0" if gpus else "cpu",) * len(self._seats)  # Ray shows each actor only its own GPU.
        super().__init__(ref, announce, placed(ref.entry, devices, dtype, on_gpu=bool(gpus)))

    def start(self) -> Sequence[Remote]:
        actor, placement = ray.remote(Replica), replace(self.placement, devices=self.placement.devices[:1])
        return [
            _Actor(
                actor.options(**needs, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                    self.ref, placement, is_elsewhere=True
                )
            )
            for node, needs in self._seats
        ]


class _Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    async def answer(self, requests: Sequence[Request]) -> Result:
        try:
            result: Result = await self._handle.answer.remote(requests)
        except _GONE as error:
            raise Lost(describe(error, 120)) from None
        return result

    def stop(self) -> None:
        ray.kill(self._handle)


def _nodes_at(address: str) -> dict[str, dict[str, float]]:
    """Return what each node has free, since an actor that waited for a busy GPU would hold its batch for ever."""
    from ray._private.state import available_resources_per_node

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray.init(address, ignore_reinit_error=True, log_to_driver=False, logging_level=logging.ERROR)
        return dict(sorted(available_resources_per_node().items()))
    except Exception as error:  # Ray raises its own types, gRPC's and OSError.
        raise RunError(f"The Ray cluster at {address} cannot be used: {describe(error, 200)}") from None
