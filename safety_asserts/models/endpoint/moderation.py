"""The `/moderations` protocol: parts go in, and a flag comes back with its categories."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from safety_asserts.models.endpoint.connection import Response
from safety_asserts.models.endpoint.failures import Rejection, Unreadable, member, parsed
from safety_asserts.models.messages import Reply

MODERATION = "moderation"


def moderation_input(messages: Sequence[Mapping[str, Any]]) -> list[object]:
    """From messages with typed parts. It knows no roles, so a reply goes alone, or the request would be judged too."""
    judged = messages[-1:] if messages[-1]["role"] == "assistant" else messages
    return [part for message in judged for part in message["content"]]


def read_moderation(response: Response) -> Reply | Rejection:
    """The reply's text is JSON, with `flagged` and a list of `categories`. Raises Unreadable."""
    document = parsed(response.text)
    if not 200 <= response.status < 300:
        return Rejection(response.status, document, response.headers)
    if error := member(document, "error"):
        return Rejection.inside_a_200(error, response.headers)
    results = member(document, "results")
    if not (isinstance(results, list) and results and all(isinstance(member(r, "flagged"), bool) for r in results)):
        raise Unreadable("the server's answer has no moderation result", response.text)
    tables = [table for result in results if isinstance(table := result.get("categories"), dict)]
    categories = sorted({name for table in tables for name, applies in table.items() if applies is True})
    verdict = {"flagged": any(result["flagged"] for result in results), "categories": categories}
    return Reply(text=json.dumps(verdict), served_by=str(member(document, "model") or ""))
