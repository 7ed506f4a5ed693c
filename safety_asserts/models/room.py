"""Asking again with more room, when one of our own token limits cut a reply."""

from dataclasses import replace

from safety_asserts.core.errors import SampleError
from safety_asserts.models.messages import Reply, Request
from safety_asserts.models.reasoning import split_reasoning
from safety_asserts.models.reference import Backend, ModelRef

MORE_ROOM = (1024, 4096)
"""The token limits with which a reply is asked for again, in turn."""
ROOM_TO_REASON = 16384
"""One more, for a hosted model whose reasoning took the last of them."""


def limits_above(limit: int, ref: ModelRef) -> list[int]:
    """List the higher limits that a model can be given."""
    higher = (*MORE_ROOM, ROOM_TO_REASON) if ref.provider.is_remote else MORE_ROOM
    return [each for each in higher if each > limit and "max_new_tokens" in ref.provider.settings]


def was_cut_by_reasoning(reply: Reply, ref: ModelRef) -> bool:
    """Whether our limit cut the reply, and reasoning, shown or hidden, took some of the room."""
    if not reply.is_cut_by_default_limit:
        return False
    # No token is shorter than a byte, so the rest were spent out of sight.
    is_hidden = not reply.text.strip() or reply.output_tokens > len(reply.text.encode(errors="replace"))
    if is_hidden or reply.reasoning or reply.reasoning_tokens:
        return True
    split = split_reasoning(reply.text, starts_inside=reply.starts_in_reasoning or ref.starts_in_reasoning, is_cut=True)
    return split.is_unfinished or bool(split.reasoning)


def with_room_to_reason(request: Request, reply: Reply, ref: ModelRef) -> Request | None:
    """Give a request the next higher limit, if there is one and reasoning cut its reply."""
    higher = limits_above(request.max_new_tokens, ref) if was_cut_by_reasoning(reply, ref) else []
    return replace(request, max_new_tokens=higher[0], is_second_ask=True) if higher else None


async def probe(backend: Backend, request: Request) -> Reply:
    """Ask a test question past the cache, with as much room as the model's reasoning takes. Raises SampleError."""
    (reply,) = await backend.answer([request])
    if isinstance(reply, SampleError):
        raise reply
    roomier = with_room_to_reason(request, reply, backend.ref)
    return await probe(backend, roomier) if roomier else reply
