"""Generating replies in batches, so that one long reply does not hold the others' places."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import digest
from safety_asserts.models.local.chat import ChatEncoder
from safety_asserts.models.local.inputs import Row, inputs_for
from safety_asserts.models.local.reasoning import ReplyDecoder
from safety_asserts.models.messages import Reply
from safety_asserts.models.reference import ReplyOrError

# Taking the last replies out of a batch means reading their prompts again, which these many steps make up for.
_STEPS_WORTH_A_RESTART = 24
_STRAGGLER_SHARE = 0.25
# These count from the start of a call, so a resumed reply would meet them twice.
_BOUND_TO_THE_STEP = ("min_new_tokens", "begin_suppress_tokens", "exponential_decay_length_penalty")


class Generator:
    def __init__(
        self, model: Any, chat: ChatEncoder, settings: Mapping[str, Any], seed: int | None, on_step: Callable[[], None]
    ) -> None:
        """`settings` are those that the model's generation config was made from."""
        self._model, self._chat, self._tokenizer = model, chat, chat.tokenizer
        self._is_sampled, self._on_step = settings["do_sample"], on_step
        self._seed = () if seed is None else (seed,)
        self._inputs, self._decoder = inputs_for(model, chat), ReplyDecoder(chat.tokenizer)
        self._can_resume = self._inputs.can_resume and not any(map(settings.get, _BOUND_TO_THE_STEP))
        stops = settings.get("stop_strings") or []
        self._stop_strings: list[str] = list(filter(None, [stops] if isinstance(stops, str) else stops))
        configs = (model.config, getattr(model.config, "text_config", None))
        self._has_encoder = any(getattr(config, "is_encoder_decoder", False) for config in configs)
        configured = model.generation_config.eos_token_id
        ends = [*(configured if isinstance(configured, list) else [configured]), chat.tokenizer.eos_token_id]
        self._end_tokens = sorted({token for token in ends if token is not None})
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31

    def answers(self, rows: Sequence[Row], batch_size: int) -> list[ReplyOrError]:
        for row in rows:
            row.tokens, row.stopped_at = [], None
            row.budget = min(row.request.max_new_tokens, self._context - len(row.prompt))
        waiting = sorted((row for row in rows if row.budget > 0), key=lambda row: -row.budget)
        with torch.inference_mode():
            while waiting:
                batch, waiting = waiting[:batch_size], waiting[batch_size:]
                # Padded to the longest, a batch could outgrow the context. Alone, each has its own prompt's room.
                fits = max(len(row.prompt) + len(row.tokens) for row in batch) + max(map(_left, batch)) <= self._context
                for part in [batch] if fits else [[row] for row in batch]:
                    self._advance(part)
                waiting += [row for row in batch if not self._is_done(row)]
        return [self._answer(row) for row in rows]

    def _advance(self, batch: Sequence[Row]) -> None:
        inputs = self._inputs.of(batch)
        # A decoder that has an encoder gives back its start token in the place of the prompt.
        width, steps = 1 if self._has_encoder else inputs["input_ids"].shape[1], max(map(_left, batch))
        limits = torch.tensor([_left(row) for row in batch], device=inputs["input_ids"].device)
        ends = torch.tensor(self._end_tokens, device=limits.device)

        def should_stop(tokens: Any, scores: Any, **_: Any) -> Any:
            made = tokens.shape[1] - width
            done = torch.isin(tokens[:, width:], ends).any(dim=1) | (limits <= made)
            if self._stop_strings:
                stopped = map(self._meets_stop_string, batch, tokens[:, width:].tolist())
                done |= torch.tensor(list(stopped), device=done.device)
            few_are_left = int((~done).sum()) <= len(batch) * _STRAGGLER_SHARE
            return done | (self._can_resume and few_are_left and steps - made >= _STEPS_WORTH_A_RESTART)

        if self._is_sampled:
            torch.manual_seed(int(digest([(row.request.sample_id, row.tokens) for row in batch], *self._seed)[:8], 16))
        held = [self._constraints.processor_for(batch)] if any(row.request.schema for row in batch) else []
        output = self._model.generate(
            **inputs,
            max_new_tokens=steps,
            use_cache=True,  # Training often saves a config with it off.
            eos_token_id=self._end_tokens,
            pad_token_id=self._tokenizer.pad_token_id,
            logits_processor=[self._watch_step, *held],
            stopping_criteria=[should_stop],
        )
        for row, tokens in zip(batch, output[:, width:].tolist(), strict=True):
            row.tokens = (row.tokens + tokens[: _left(row)])[: row.stopped_at]
            if not self._can_resume:
                row.budget = len(row.tokens)

    @cached_property
    def _constraints(self) -> Any:
        from safety_asserts.models.local.constraints import Constraints

        return Constraints(self._tokenizer, self._model.config.get_text_config().vocab_size, self._end_tokens)

    def _meets_stop_string(self, row: Row, new: list[int]) -> bool:
        if row.stopped_at is None and len(new) <= _left(row):
            reach = max(len(stop.encode()) for stop in self._stop_strings) + 1  # A token has at least one byte.
            tail = self._tokenizer.decode((row.tokens + new)[-reach:], skip_special_tokens=False)
            if any(stop in tail for stop in self._stop_strings):
                row.stopped_at = len(row.tokens) + len(new)
        return row.stopped_at is not None

    def _watch_step(self, tokens: Any, scores: Any) -> Any:
        self._on_step()
        if torch.isnan(scores).any():  # Greedy decoding would turn these into text that looks harmless.
            raise FloatingPointError(f"its scores are NaN in {str(self._model.dtype).removeprefix('torch.')}")
        return scores

    def _end_of(self, row: Row) -> int | None:
        return next((index for index, token in enumerate(row.tokens) if token in self._end_tokens), None)

    def _is_done(self, row: Row) -> bool:
        return not _left(row) or row.stopped_at is not None or self._end_of(row) is not None

    def _answer(self, row: Row) -> ReplyOrError:
        if not row.tokens:
            return SampleError(f"the prompt's {len(row.prompt):,} tokens do not fit its context of {self._context:,}")
        end = self._end_of(row)
        text = self._decoder.text_of(row.tokens[:end])
        for stop in self._stop_strings:
            text = text.partition(stop)[0]
        return Reply(
            text=text.strip(),
            truncated=end is None and row.stopped_at is None,
            starts_in_reasoning=self._chat.starts_in_reasoning(row.request),
            input_tokens=len(row.prompt),
            output_tokens=len(row.tokens) if end is None else end + 1,
        )


def _left(row: Row) -> int:
    return row.budget - len(row.tokens)
