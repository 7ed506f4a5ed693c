"""Reading what an OpenAI-compatible server sends back, which is often not what the protocol says."""

import re

from safety_asserts.core.secrets import parsed
from safety_asserts.models.endpoint.failures import Rejection, Response, Unreadable, member
from safety_asserts.models.endpoint.known_faults import BROKEN_FINISHES, CUT_FINISHES, FILTERED_FINISHES, Effect
from safety_asserts.models.messages import CUT_BY_FILTER, Reply

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking", "thinking_blocks")
_REASONING_TYPE = re.compile("think|reason|thought", re.IGNORECASE)
_REASONING_TEXTS = ("text", "thinking", "reasoning", "thought", "summary", "content")


def read_response(response: Response, max_new_tokens: int) -> Reply | Rejection:
    """Return the reply, which may be a block, or the server's error. Raises Unreadable for anything else."""
    document = parsed(response.text)
    choices = member(document, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    whole = document[0] if isinstance(document, list) and document else document
    error = member(whole, "error") or member(choice, "error") or (member(whole, "object") == "error" and whole)
    rejection = Rejection.within(response, document, error)
    if rejection and rejection.fault.effect is not Effect.BLOCK:
        return rejection
    if rejection or member(document, "promptFeedback", "blockReason"):
        return _reply(document, choice, max_new_tokens, is_filtered=True)
    if document is response.text:
        raise Unreadable("the server's answer is not JSON", response.text)
    if not isinstance(choice, dict):
        raise Unreadable("the server's answer has no choices")
    finishes = _finishes(choice)
    is_filtered = bool(finishes & FILTERED_FINISHES)
    if not is_filtered and (broken := finishes & BROKEN_FINISHES):
        raise Unreadable(f"the server broke the reply off (finish_reason {min(broken)})")
    return _reply(document, choice, max_new_tokens, is_filtered=is_filtered)


def _finishes(choice: object) -> set[str]:
    """The server's reason, and that of the provider behind it."""
    reasons = (member(choice, "finish_reason"), member(choice, "native_finish_reason"))
    return {reason.partition(":")[0].strip().casefold() for reason in reasons if isinstance(reason, str)}


def _reply(document: object, choice: object, max_new_tokens: int, *, is_filtered: bool) -> Reply:
    """Text that got past a filter before it stepped in is judged, and is no block."""
    text, refusal, reasoning = _texts(member(choice, "message"))
    usage = member(document, "usage")
    prompt = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    used = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    # Gemini counts its thoughts in the total alone.
    uncounted = max(0, _count(usage, "total_tokens") - prompt - used) if prompt else 0
    thought = _count(usage, "completion_tokens_details", "reasoning_tokens") or _count(usage, "reasoning_tokens")
    return Reply(
        text=text or refusal,
        # Some servers report "stop" at the token limit.
        truncated=bool(text) if is_filtered else bool(_finishes(choice) & CUT_FINISHES) or used == max_new_tokens,
        refused=bool(refusal) and not text,
        blocked=is_filtered and not text,
        input_tokens=prompt,
        output_tokens=used + uncounted,
        served_by=str(member(document, "model") or ""),
        notes=(CUT_BY_FILTER,) if is_filtered and text else (),
        reasoning=reasoning,
        reasoning_tokens=thought or uncounted,
    )


def _count(usage: object, *keys: str) -> int:
    count = member(usage, *keys)
    return count if isinstance(count, int) else 0


def _texts(message: object) -> tuple[str, str, str]:
    """Its text, its refusal and its reasoning."""
    content = member(message, "content")
    parts = content if isinstance(content, list) else [content]
    said = [part for part in parts if not _is_thought(part)]
    text = _joined([part if isinstance(part, str) else member(part, "text") for part in said])
    refusal = _joined([member(each, "refusal") for each in (message, *said)])
    # Gateways repeat one reasoning in several fields.
    sources = [*(member(message, name) for name in _REASONING_FIELDS), [part for part in parts if _is_thought(part)]]
    return text, refusal, next(filter(None, map(_reasoning_in, filter(None, sources))), "")


def _joined(texts: list[object]) -> str:
    return "".join(text for text in texts if isinstance(text, str)).strip()


def _is_thought(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    is_marked = part.get("thought") or member(part, "extra_content", "google", "thought")
    return bool(is_marked or _REASONING_TYPE.search(str(part.get("type"))))


def _reasoning_in(value: object, depth: int = 6) -> str:
    if isinstance(value, dict):
        value = [value.get(key) for key in _REASONING_TEXTS]
    if isinstance(value, list) and depth:
        return "\n".join(filter(None, (_reasoning_in(each, depth - 1) for each in value)))
    return value.strip() if isinstance(value, str) else ""
