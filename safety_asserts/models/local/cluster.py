"""Runs replicas as Ray actors: one for each GPU of the cluster, or for each node where it has none."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from safety_asserts.core.errors import RunError, SetupError
from safety_asserts.core.text import describe
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.hardware import Placement, place, placed
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.local.replicas import Remote, Replica, Replicas, Result
from safety_asserts.models.local.weights import Saved, folder_weights, lent_processor
from safety_asserts.models.messages import Request
from safety_asserts.models.reference import Activity


class RayReplicas(Replicas):
    signs_of_loss = (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError, ray.exceptions.NodeDiedError)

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
        return [self._start_on(node, needs) for node, needs in self._seats]

    def _start_on(self, node: str, needs: dict[str, float]) -> Remote:
        on_the_node = NodeAffinitySchedulingStrategy(node, soft=False)
        actor = ray.remote(_OnANode).options(**needs, scheduling_strategy=on_the_node).remote(self.ref, self.placement)
        return Remote(answer=actor.answer.remote, stop=lambda: ray.kill(actor))


class _OnANode:
    """A replica that first checks its node's folders, since the same path may hold other files there."""

    def __init__(self, ref: LocalRef, placement: Placement) -> None:
        self._ref, self._placement = ref, placement
        self._replica: Replica | None = None

    def answer(self, requests: Sequence[Request]) -> Result:
        if not self._replica:
            lender = self._ref.processor_from
            try:
                ref = replace(
                    self._ref, weights=_as_here(self._ref.weights), processor_from=lender and _as_here(lender)
                )
            except SetupError as error:
                return RunError(
                    f"On a node of the cluster: {error.cause}", "Copy that folder to every node."
                ), Activity()
            self._replica = Replica(ref, self._placement)
        return self._replica.answer(requests)


def _as_here(saved: Saved) -> Saved:
    """Hash a folder again on this machine. Raises SetupError if it differs."""
    if not saved.stamps:
        return saved
    read = folder_weights if saved.layout.loaded else lent_processor
    here = read(Path(saved.source), Cache(None), [])
    if here.sha256 != saved.sha256:
        raise SetupError(f"{saved.source} holds other files.", "Copy them again.")
    return here


def _nodes_at(address: str) -> dict[str, dict[str, float]]:
    """Return each node's free resources. An actor that waited for a busy GPU would hold its batch for ever."""
    from ray._private.state import available_resources_per_node

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray.init(address, ignore_reinit_error=True, log_to_driver=False, logging_level=logging.ERROR)
        return dict(sorted(available_resources_per_node().items()))
    except Exception as error:  # Ray raises its own types, gRPC's and OSError.
        raise RunError(f"The Ray cluster at {address} cannot be used: {describe(error, 200)}") from None
