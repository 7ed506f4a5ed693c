"""From a reference to its back end. Each kind's libraries are imported only when it is used."""

from collections.abc import Callable

from safety_asserts.models.backend import Backend
from safety_asserts.models.python import PythonModel
from safety_asserts.models.reference import ModelRef
from safety_asserts.models.replay import Replay


def open_backend(ref: ModelRef, concurrency: int, announce: Callable[[str], None]) -> Backend:
    if ref.kind == "local":
        from safety_asserts.models.local import LocalModel

        return LocalModel(ref, announce)
    if ref.kind == "endpoint":
        from safety_asserts.models.endpoint import Endpoint

        return Endpoint(ref, announce, concurrency)
    return {"replay": Replay, "python": PythonModel}[ref.kind](ref, announce)
