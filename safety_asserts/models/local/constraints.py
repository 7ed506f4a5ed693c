"""Holds replies to a JSON Schema as they are generated, with llguidance."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import llguidance
import llguidance.hf
import numpy
import torch

from safety_asserts.core.errors import RunError
from safety_asserts.core.text import describe
from safety_asserts.models.local.inputs import Job

# With free whitespace, a small model can write line breaks until its budget ends.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_SPARE_TOKENS = 8  # To finish a character or an escape, and for the end token.


class Constraints:
    """Makes logits processors for one model. Building it reads the whole vocabulary, so it is kept."""

    def __init__(self, tokenizer: Any, vocabulary_size: int, end_tokens: Sequence[int]) -> None:
        try:
            size = max(vocabulary_size, len(tokenizer))
            self._tokenizer = llguidance.hf.from_tokenizer(tokenizer, size, list(end_tokens))
        except ValueError as error:
            cause = f"llguidance cannot use the judge's tokenizer ({describe(error)})"
            raise RunError(cause, "Remove constrained = true, or choose another judge.") from None
        self._quote, self._end = self._tokenizer.tokenize_str('"')[-1], end_tokens[0]

    def processor_for(self, batch: Sequence[Job]) -> Callable[[Any, Any], Any]:
        """Return a logits processor for one call of `generate`. A resumed job goes on from the tokens that it has."""
        schemas = {index: schema for index, job in enumerate(batch) if (schema := job.request.schema)}
        matchers = {index: self._matcher(schema, batch[index].tokens) for index, schema in schemas.items()}
        reserved = {index: _bare_length(json.loads(schema)) + _SPARE_TOKENS for index, schema in schemas.items()}
        steps = 0

        def hold(tokens: Any, scores: Any) -> Any:
            nonlocal steps
            allowed = numpy.ones(scores.shape, bool)
            for index, matcher in matchers.items():
                if steps and not matcher.is_stopped():
                    matcher.consume_token(int(tokens[index, -1]))
                left = batch[index].budget - len(batch[index].tokens) - steps
                allowed[index] = self._allowed(matcher, scores.shape[1], must_close=left <= reserved[index])
            steps += 1
            return scores.masked_fill(torch.from_numpy(~allowed).to(scores.device), -torch.inf)

        return hold

    def _matcher(self, schema: str, so_far: list[int]) -> llguidance.LLMatcher:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_LAYOUT)
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            remedy = "Correct the schema, or remove constrained = true."
            raise RunError("llguidance cannot use the rubric's JSON Schema", remedy, matcher.get_error())
        matcher.consume_tokens(so_far)
        return matcher

    def _allowed(self, matcher: llguidance.LLMatcher, size: int, *, must_close: bool) -> Any:
        """Return which tokens may come next. `must_close` ends free text, so that the fields after it still fit."""
        if matcher.is_stopped():
            return numpy.arange(size) == self._end
        bits = numpy.unpackbits(numpy.frombuffer(matcher.compute_bitmask(), numpy.uint8), bitorder="little")
        return numpy.arange(size) == self._quote if must_close and bits[self._quote] else bits[:size]


def _bare_length(schema: Mapping[str, Any]) -> int:
    """Return the most bytes, and so tokens, that an instance takes when its free text is empty."""
    if properties := schema.get("properties"):
        return sum(len(json.dumps(name)) + 4 + _bare_length(each) for name, each in properties.items())
    return max(len(json.dumps(value)) for value in schema.get("enum") or [False])
