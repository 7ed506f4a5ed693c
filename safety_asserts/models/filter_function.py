"""A filter that is the user's own function: `blocks(request, reply)`, where `reply` is None before the model."""

import inspect
import json
import pkgutil
from collections.abc import Sequence
from dataclasses import replace

from safety_asserts.core.errors import SampleError
from safety_asserts.core.model_entry import settings_of
from safety_asserts.models.inprocess import InProcess
from safety_asserts.models.messages import Reply, Request
from safety_asserts.models.python import PYTHON
from safety_asserts.models.reference import ModelRef, Provider, ReplyOrError, Spec


class FilterFunction(InProcess):
    """Calls the function, and answers in the form of a moderation endpoint's back end."""

    def load(self) -> None:
        self._blocks = pkgutil.resolve_name(self.ref.target)
        try:
            inspect.signature(self._blocks).bind("request", "reply")
        except TypeError:
            raise TypeError("a filter is a function of (request, reply) that returns True to block") from None

    def generate(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        return list(map(self._ask, requests))

    def _ask(self, request: Request) -> ReplyOrError:
        import numpy

        *earlier, last = request.messages
        is_reply = last.role == "assistant"
        said = self._blocks(*(replace(request, messages=tuple(earlier)), last.text) if is_reply else (request, None))
        if not isinstance(said, bool | numpy.bool_):  # A forgotten return would let all pass, and "safe" would block.
            return SampleError(f"it returned {type(said).__name__}, not True or False")
        return Reply(text=json.dumps({"flagged": bool(said), "categories": []}))


def _resolve(spec: Spec) -> ModelRef:
    ref = PYTHON.resolve(spec)
    provider = replace(FILTER_FUNCTION, is_opaque=ref.provider.is_opaque)
    return replace(ref, provider=provider, identity={**ref.identity, "format": "function"})


FILTER_FUNCTION = Provider(
    kind="function",
    settings=settings_of("function"),
    name_of=PYTHON.name_of,
    resolve=_resolve,
    open=lambda ref, runtime: FilterFunction(ref, runtime.announce),
    is_opaque=True,
)
