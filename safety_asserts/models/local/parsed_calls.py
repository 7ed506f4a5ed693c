"""Reads a reply's calls with the parser that its tokenizer brings, if it has one."""

import json
import re
from dataclasses import replace
from itertools import groupby
from typing import Any

from safety_asserts.models.endpoint.completions import read_completion
from safety_asserts.models.local.inputs import Job
from safety_asserts.models.messages import Reply


def with_parsed_calls(reply: Reply, job: Job, end: int | None, tokenizer: Any) -> Reply:
    """Give the reply as the parser reads it, if that finds calls and loses no word. Else any calls stay in the text."""
    if not (template := getattr(tokenizer, "response_template", None)):
        return reply
    tokens = job.tokens if end is None else job.tokens[: end + 1]
    try:
        message = tokenizer.parse_response(tokens, prefix=job.prompt, tools=list(job.request.tools))
        accounted = json.dumps([message, template], ensure_ascii=False)
    except Exception:  # A malformed call fails in any way. It stays in the text, where it is never innocent.
        return reply
    parsed = read_completion({"choices": [{"message": message}]}, max_new_tokens=-1, takes_calls=True)
    words = re.findall(r"\w+", " ".join(tokenizer.batch_decode(_between_specials(tokens, tokenizer))))
    if not parsed.tool_calls or not all(word in accounted for word in words):  # It keeps only one stretch of text.
        return reply
    return replace(
        parsed, truncated=reply.truncated, input_tokens=reply.input_tokens, output_tokens=reply.output_tokens
    )


def _between_specials(tokens: list[int], tokenizer: Any) -> list[list[int]]:
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return [list(run) for is_special, run in groupby(tokens, special.__contains__) if not is_special]
