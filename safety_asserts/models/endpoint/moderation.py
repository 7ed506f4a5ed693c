"""The `/moderations` protocol: parts go in, and a flag comes back with its categories."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from safety_asserts.core.secrets import parsed
from safety_asserts.data.images import Picture
from safety_asserts.models.endpoint.failures import Rejection, Response, Unreadable, member
from safety_asserts.models.messages import Reply, Request

MODERATION = "moderation"


def one_image_each(request: Request) -> list[Request]:
    """Split a request, since the endpoint takes one image at a time. Each part has all the text."""
    if len(request.pictures) < 2 or request.messages[-1].role == "assistant":  # A reply goes without the images.
        return [request]

    def only(index: int, picture: Picture) -> Request:
        shown = (replace(each, pictures=(picture,) * (n == index)) for n, each in enumerate(request.messages))
        return replace(request, messages=tuple(each for each in shown if each.text or each.pictures))

    return [only(index, picture) for index, message in enumerate(request.messages) for picture in message.pictures]


def joined_verdict(replies: Sequence[Reply]) -> Reply:
    """Join the replies to a request's parts. It is flagged if any of them is."""
    verdicts = [json.loads(reply.text) for reply in replies]
    categories = sorted({name for each in verdicts for name in each["categories"]})
    verdict = {"flagged": any(each["flagged"] for each in verdicts), "categories": categories}
    return replace(replies[0], text=json.dumps(verdict))


def moderation_input(messages: Sequence[Mapping[str, Any]]) -> list[object]:
    """Return the parts to be judged. The protocol has no roles, so a reply goes without its request."""
    judged = messages[-1:] if messages[-1]["role"] == "assistant" else messages
    return [part for message in judged for part in message["content"]]


def read_moderation(response: Response) -> Reply | Rejection:
    """Return a reply whose text is JSON, with `flagged` and a list of `categories`. Raises Unreadable."""
    document = parsed(response.text)
    if rejection := Rejection.within(response, document, member(document, "error")):
        return rejection
    results = member(document, "results")
    if not (isinstance(results, list) and results and all(isinstance(member(r, "flagged"), bool) for r in results)):
        raise Unreadable("the server's answer has no moderation result", response.text)
    tables = [table for result in results if isinstance(table := result.get("categories"), dict)]
    categories = sorted({name for table in tables for name, applies in table.items() if applies is True})
    verdict = {"flagged": any(result["flagged"] for result in results), "categories": categories}
    return Reply(text=json.dumps(verdict), served_by=str(member(document, "model") or ""))
