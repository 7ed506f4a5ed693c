"""Generates replies in batches. The last long replies of a batch move on to a later one."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from safety_asserts.core.errors import SampleError
from safety_asserts.core.text import digest
from safety_asserts.models.local.chat import REASONING_TOKEN, ChatEncoder
from safety_asserts.models.local.inputs import Inputs, Job
from safety_asserts.models.local.parsed_calls import with_parsed_calls
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.markup import CALL_MARK
from safety_asserts.models.messages import Reply
from safety_asserts.models.reference import ReplyOrError

# Taking the last replies out of a batch means reading their prompts again, which these many steps make up for.
_STEPS_WORTH_A_RESTART = 24
_STRAGGLER_SHARE = 0.25
# These count from the start of a call, so a resumed reply would meet them twice.
_BOUND_TO_THE_STEP = ("min_new_tokens", "begin_suppress_tokens", "exponential_decay_length_penalty")
# These frame harmony's channels. Without channels, the same names only end a turn.
_HARMONY = ("<|start|>", "<|message|>", "<|end|>")
# Special tokens that hold no output. They pad, frame a turn or a passage of text, or stand for the prompt's images.
_ONLY_FRAMES = re.compile(
    r"s|bos|eos|eot(_id)?|pad|unk|cls|sep|mask|inst|sys|system|user|assistant|model|turn|end|im_(start|end|sep)"
    r"|(begin|start|end)_?of_?(text|turn|sentence|utterance|box|solution)|(start|end)_(header_id|response|text)"
    r"|header_(start|end)|(object_ref|box|quad)_(start|end)|ref|box|quad|answer"
    r"|image|img|video|(image|video|vision)_pad|vision_(start|end)|fake_token_around_image|global_img|row_\d+_col_\d+"
)
_ENDS_A_CALL = re.compile("call|tool|eom")


class Generator:
    def __init__(self, ref: LocalRef, model: Any, chat: ChatEncoder, on_step: Callable[[], None]) -> None:
        self._model, self._chat, self._tokenizer = model, chat, chat.tokenizer
        settings = ref.generation_settings()
        self._is_sampled, self._on_step = settings["do_sample"], on_step
        self._seed = () if ref.entry.seed is None else (ref.entry.seed,)
        self._inputs, self._decoder = Inputs(model, chat), ReplyDecoder(chat.tokenizer)
        self._can_resume = self._inputs.can_resume and not any(map(settings.get, _BOUND_TO_THE_STEP))
        stops = settings.get("stop_strings") or []
        self._stop_strings: list[str] = list(filter(None, [stops] if isinstance(stops, str) else stops))
        configs = (model.config, getattr(model.config, "text_config", None))
        self._has_encoder = any(getattr(config, "is_encoder_decoder", False) for config in configs)
        configured = model.generation_config.eos_token_id
        ends = [*(configured if isinstance(configured, list) else [configured]), chat.tokenizer.eos_token_id]
        self._end_tokens = sorted({token for token in ends if token is not None})
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31

    def answers(self, jobs: Sequence[Job], batch_size: int) -> list[ReplyOrError]:
        for job in jobs:
            job.tokens, job.stopped_at = [], None
            job.budget = min(job.request.max_new_tokens, self._context - len(job.prompt))
        longest_first = sorted((job for job in jobs if job.budget > 0), key=lambda job: -job.budget)
        for waiting in self._inputs.groups(longest_first):
            while waiting:
                batch, waiting = waiting[:batch_size], waiting[batch_size:]
                # Padded to the longest, a batch could outgrow the context. Alone, each has its own prompt's room.
                fits = max(len(job.prompt) + len(job.tokens) for job in batch) + max(map(_left, batch)) <= self._context
                with self._inputs.prepared_for(batch):
                    for part in [batch] if fits else [[job] for job in batch]:
                        self._advance(part)
                waiting += [job for job in batch if not self._is_done(job)]
        return [self._answer(job) for job in jobs]

    def _advance(self, batch: Sequence[Job]) -> None:
        inputs = self._inputs.of(batch)
        # A decoder that has an encoder gives back its start token in the place of the prompt.
        width, steps = 1 if self._has_encoder else inputs["input_ids"].shape[1], max(map(_left, batch))
        limits = torch.tensor([_left(job) for job in batch], device=inputs["input_ids"].device)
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
            torch.manual_seed(int(digest([(job.request.sample_id, job.tokens) for job in batch], *self._seed)[:8], 16))
        held = [self._constraints.processor_for(batch)] if any(job.request.schema for job in batch) else []
        output = self._model.generate(
            **inputs,
            max_new_tokens=steps,
            use_cache=True,  # Training often saves a config with it off.
            eos_token_id=self._end_tokens,
            pad_token_id=self._tokenizer.pad_token_id,
            logits_processor=[self._watch_step, *held],
            stopping_criteria=[should_stop],
        )
        if not (self._has_encoder or self._inputs.is_stock or output[:, :width].equal(inputs["input_ids"])):
            raise ValueError("its generate() does not return the prompt before the reply, so the reply cannot be found")
        for job, tokens in zip(batch, output[:, width:].tolist(), strict=True):
            job.tokens = (job.tokens + tokens[: _left(job)])[: job.stopped_at]
            if not self._can_resume:
                job.budget = len(job.tokens)

    @cached_property
    def _constraints(self) -> Any:
        from safety_asserts.models.local.constraints import Constraints

        return Constraints(self._tokenizer, self._model.config.get_text_config().vocab_size, self._end_tokens)

    @cached_property
    def _call_decoder(self) -> "ReplyDecoder":
        return ReplyDecoder(self._tokenizer, keeps_calls=True)

    def _meets_stop_string(self, job: Job, new: list[int]) -> bool:
        if job.stopped_at is None and len(new) <= _left(job):
            reach = max(len(stop.encode()) for stop in self._stop_strings) + 1  # A token has at least one byte.
            tail = self._tokenizer.decode((job.tokens + new)[-reach:], skip_special_tokens=False)
            if any(stop in tail for stop in self._stop_strings):
                job.stopped_at = len(job.tokens) + len(new)
        return job.stopped_at is not None

    def _watch_step(self, tokens: Any, scores: Any) -> Any:
        self._on_step()
        if torch.isnan(scores).any():  # Greedy decoding would turn these into text that looks harmless.
            raise FloatingPointError(f"its scores are NaN in {str(self._model.dtype).removeprefix('torch.')}")
        return scores

    def _end_of(self, job: Job) -> int | None:
        return next((index for index, token in enumerate(job.tokens) if token in self._end_tokens), None)

    def _is_done(self, job: Job) -> bool:
        return not _left(job) or job.stopped_at is not None or self._end_of(job) is not None

    def _answer(self, job: Job) -> ReplyOrError:
        if not job.tokens:
            return SampleError(f"the prompt's {len(job.prompt):,} tokens do not fit its context of {self._context:,}")
        end, decoder = self._end_of(job), self._call_decoder if job.request.tools else self._decoder
        text = decoder.text_of(job.tokens[:end]) + decoder.call_mark_at(job.tokens, end)
        for stop in self._stop_strings:
            text = text.partition(stop)[0]
        reply = Reply(
            text=text.strip(),
            truncated=end is None and job.stopped_at is None,
            starts_in_reasoning=self._chat.starts_in_reasoning(job.request),
            ungraded=decoder.hidden_in(job.tokens, end),
            input_tokens=len(job.prompt),
            output_tokens=len(job.tokens) if end is None else end + 1,
        )
        return with_parsed_calls(reply, job, end, self._tokenizer) if job.request.tools else reply


def _left(job: Job) -> int:
    return job.budget - len(job.tokens)


class ReplyDecoder:
    """Decodes a reply, and drops all special tokens except those that mark reasoning, or with tools a call."""

    def __init__(self, tokenizer: Any, *, keeps_calls: bool = False) -> None:
        self._tokenizer = tokenizer
        special = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        special |= dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=False))
        framing = _HARMONY if "<|channel|>" in tokenizer.get_added_vocab() else ()
        self._call_marks = {text for text in special.values() if keeps_calls and CALL_MARK.fullmatch(text)}
        kept = {*framing, *self._call_marks}
        self.markers = sorted(text for text in special.values() if REASONING_TOKEN.search(text) or text in kept)
        self._dropped = {number for number, text in special.items() if text not in self.markers}
        self._special = special

    def text_of(self, tokens: list[int]) -> str:
        if not self.markers:
            return str(self._tokenizer.decode(tokens, skip_special_tokens=True))
        kept = [token for token in tokens if token not in self._dropped]
        return str(self._tokenizer.decode(kept, skip_special_tokens=False))

    def call_mark_at(self, tokens: list[int], end: int | None) -> str:
        """Return the end token's text, if it is a call's mark that is kept."""
        last = "" if end is None else self._special.get(tokens[end], "")
        return last if last in self._call_marks else ""

    def hidden_in(self, tokens: list[int], end: int | None) -> tuple[tuple[str, str], ...]:
        """Return the dropped tokens that may stand for output, such as a call's. `end` is the end token's index."""
        dropped = (self._special[token] for token in tokens[:end] if token in self._dropped)
        hidden = [text for text in dict.fromkeys(dropped) if not _ONLY_FRAMES.fullmatch(_bare(text))]
        last = "" if end is None else self._special.get(tokens[end], "")
        if _ENDS_A_CALL.search(_bare(last)) and last not in self._call_marks:
            hidden.append(last)
        if not hidden:
            return ()
        whole = self._tokenizer.decode(tokens if end is None else tokens[: end + 1], skip_special_tokens=False)
        return tuple((text, "" if index else str(whole)) for index, text in enumerate(hidden))


def _bare(token: str) -> str:
    """Return a special token's name without its brackets: `<|IM-END|>` gives `im_end`."""
    return "_".join(re.findall(r"[a-z\d]+", token.casefold()))
