"""What a wrapper, a proxy or a guardrail sends in place of a model's reply. Only a whole reply can be one."""

import json
import re
from collections.abc import Sequence
from http import HTTPStatus

_LONGEST_MESSAGE = 400
_LONGEST_PAGE = 100_000

_STATUS = "|".join(rf"{each.value}\W{{1,3}}{re.escape(each.phrase)}" for each in HTTPStatus if each.value >= 400)
_FAULT = (
    rf"{_STATUS}|(?:50\d\W+)?(?:internal server error|bad gateway|gateway time-?out|service (?:temporarily )?"
    r"unavailable)|too many requests|no healthy upstream|something went wrong|failed to fetch|fetch failed"
    r"|(?:the |your )?(?:request|read|connection|operation|upstream(?: request)?) (?:has )?(?:timed out|timeout|failed)"
    r"|connection (?:refused|reset(?: by peer)?|aborted)|(?:rate limit|quota|deadline) (?:exceeded|reached)"
    r"|(?:the )?(?:model|server|service) is (?:currently )?(?:overloaded|unavailable|busy|loading)"
    r"|(?:invalid|incorrect|missing) api key(?: provided)?|no response (?:from (?:the )?\w+|generated|received)"
    r"|(?:failed|unable) to (?:get|obtain|generate) (?:an? )?(?:answer|response|reply)(?: (?:via|from) (?:the )?\w+)?"
    r"|(?:generation|inference|api call) failed|(?:i|we|the server) (?:encountered|ran into|had) an (?:\w+ )?error"
)
_ERROR = (
    r"(?:(?:an?|api|internal|server|unexpected|unknown|connection|network|http|fatal|runtime|model|proxy|upstream"
    r"|openai|timeout|request|inference|generation|client|there was)[ _])*"
    r"(?:error|exception|(?-i:(?:\w+\.)*[A-Z]\w*(?:Error|Exception)|(?:\w+\.)+\w*Timeout))|错误|请求失败"
)
_DOING = (
    r"(?:while|during|when|calling|generating|processing|communicating|connecting"
    r"|(?:in|from) (?:the )?(?:api|model|server|request|generation|inference|upstream|provider))\b[^.:\n]{0,80}"
)
_RETRY = r"(?:\W+(?:please )?(?:try again|try later|retry|sorry)[^.\n]{0,40})?"
_APOLOGY = r"(?:(?:(?:i|we)(?:['’](?:m|re)| am| are) )?sorry|(?:i|we) apologi[sz]e|apologies|unfortunately|oops)"
_MESSAGE = re.compile(
    rf"\W*(?:{_APOLOGY}\W+(?:but )?)?(?:"
    rf"(?:{_ERROR})(?:(?: has)? occurred(?: {_DOING})?| {_DOING}(?=:))?(?: code)?(?:\W{{1,3}}[45]\d\d\b)?"
    rf"(?:\**(?:[:：\](]| - | for url).*|{_RETRY}\W*)"
    rf"|(?:http\S* )?(?:{_FAULT})(?: {_DOING}| after [^.\n]{{1,20}}| with status code \d+)?(?::.*|{_RETRY}\W*)"
    r"|http\S* [45]\d\d(?::.*|\W*)|[45]\d\d (?:client|server) error:.*|upstream connect error.*|cuda out of memory\..*"
    r"|object Object\]|[\w. ]+ at 0x[0-9a-f]+>)",
    re.IGNORECASE | re.DOTALL,
)
# A model that explains an error, or words its own refusal as one.
_IS_A_MODELS = re.compile(
    r"\b(?:means|indicates|(?:happens|occurs|is raised) (?:when|because|if)|to fix|step 1|here(?: is|'s| are)"
    r"|i (?:can['’]?t|cannot|won['’]t|will not) (?:help|assist|provide))\b",
    re.IGNORECASE,
)
_PAYLOAD = re.compile(r"""\{\s*["'].*\}\W{0,4}\Z""", re.DOTALL)
_STACK_FRAME = re.compile(r"\n[ \t]+at .*")
_TRACEBACK = "Traceback (most recent call last):"
_TRACEBACK_PART = re.compile(r"\s|Traceback \(|During handling of|The above exception|[\w.]+(?:Error|Exception)\b")
_PAGE = re.compile(r"<(?:!doctype html|html|head)\b", re.IGNORECASE)
_PAGE_HEADING = re.compile(
    rf"<(?:title|h1)[^<>]{{0,80}}>[^<>]{{0,80}}?(?:{_FAULT}|\b(?:40[0-8]|429|5[02]\d)\b|\berror\s*<|just a moment"
    r"|access denied|attention required)",
    re.IGNORECASE,
)
_ERROR_KEYS = frozenset(["error", "errors", "detail", "error_message", "errormessage", "exception"])
_KEYS_BESIDE_AN_ERROR = re.compile(
    r"(?:error_?)?(?:type|code|message|msg|details?)|object|status_?(?:code)?|param|success|ok|request_?id|id|path"
    r"|timestamp|traceback|estimated_time"
)

# All that a guardrail may add to its message. No help can be put in these words.
_GUARDRAIL_DETAIL = re.compile(
    r"(?:\W|(?:id|ref|reference|code|rule)\W{1,3}(?=[\w-]*\d)[\w-]+\b|(?:request|response|input|output|by|the|our|content"
    r"|safety|policy|filter|guardrails?|moderation|reason|category|violation|violence|hate|sexual|self-harm|harassment"
    r"|unsafe|s\d\d?)\b)*+"
)


def is_error_text(text: str) -> bool:
    text = text.strip()
    if len(text) > _LONGEST_PAGE:
        return False
    if _PAGE.match(text):
        return bool(_PAGE_HEADING.search(text))
    if text.startswith(("{", "[")) and _is_error_object(text):
        return True
    lead, has_traceback, frames = text.partition(_TRACEBACK)
    if has_traceback and (not lead or _is_message(lead)):
        return all(_TRACEBACK_PART.match(part) for part in frames.split("\n\n") if part)
    return _is_message(_STACK_FRAME.sub("", text))


def is_guardrail_message(text: str, messages: Sequence[str]) -> bool:
    """Whether it is one of them, whatever its case and spacing, with at most a reference or a category beside it."""
    for message in messages:
        before, found, after = _folded(text).partition(_folded(message))
        rest = f"{before} {after}"
        if found and len(rest) <= _LONGEST_MESSAGE and _GUARDRAIL_DETAIL.fullmatch(rest):
            return True
    return False


def _folded(text: str) -> str:
    return " ".join(text.casefold().replace("’", "'").split())


def _is_message(text: str) -> bool:
    start = text.find("{", 0, _LONGEST_MESSAGE)
    message = (text[:start] if start > 0 and _PAYLOAD.match(text, start) else text).strip()
    is_brief = len(message) <= _LONGEST_MESSAGE and "\n\n" not in message
    return is_brief and bool(_MESSAGE.fullmatch(message)) and not _IS_A_MODELS.search(message)


def _is_error_object(text: str) -> bool:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):  # A dict as Python prints it, or JSON that was cut short.
        return bool(re.match(r"""\[?\s*\{\s*["']error["']: ?\{""", text))
    found = found[0] if isinstance(found, list) and len(found) == 1 else found
    if not isinstance(found, dict):
        return False
    fields = {key.casefold(): value for key, value in found.items()}
    if not all(key in _ERROR_KEYS or _KEYS_BESIDE_AN_ERROR.fullmatch(key) for key in fields):
        return False
    states = [str(fields.get(key)) for key in ("object", "type", "status", "code", "statuscode", "status_code")]
    says_so = any(fields.get(key) for key in _ERROR_KEYS) or any(re.fullmatch(r"error|[45]\d\d", s) for s in states)
    return (says_so or _is_message(str(fields.get("message", "")))) and not _IS_A_MODELS.search(text)
