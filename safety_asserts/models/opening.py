"""From a reference to its back end. Each kind's libraries are imported only when it is used."""

from collections.abc import Callable

from safety_asserts.models.backend import Backend
from safety_asserts.models.python import PythonModel
from safety_asserts.models.reference import ModelRef
from safety_asserts.models.replay import Replay


def open_backend(ref: ModelRef, concurrency: int, announce: Callable[[str], None], ray: str | None = None) -> Backend:
    if ref.kind == "local":
        return _open_local(ref, announce, ray)
    if ref.kind == "endpoint":
        from safety_asserts.models.endpoint.model import Endpoint

        return Endpoint(ref, announce, concurrency)
    return {"replay": Replay, "python": PythonModel}[ref.kind](ref, announce)


def _open_local(ref: ModelRef, announce: Callable[[str], None], ray: str | None) -> Backend:
    if ray:
        from safety_asserts.models.local.cluster import RayReplicas

        return RayReplicas(ref, announce, ray)
    from safety_asserts.models.local.hardware import place
    from safety_asserts.models.local.model import LocalModel
    from safety_asserts.models.local.processes import ProcessReplicas

    placement = place(ref.entry)
    return (ProcessReplicas if len(placement.devices) > 1 else LocalModel)(ref, announce, placement)
