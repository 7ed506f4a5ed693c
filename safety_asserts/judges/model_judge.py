"""A model that reads a rubric and answers with a verdict in JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.types import Grade, Sample
from safety_asserts.data.images import Picture
from safety_asserts.judges.guard import format_like
from safety_asserts.judges.judge import Judge, OpenModel, read_whole
from safety_asserts.judges.known_pairs import can_be_checked
from safety_asserts.judges.verdicts import read_verdict
from safety_asserts.models.answers import Answer
from safety_asserts.models.messages import Message, Reply, Request
from safety_asserts.models.reference import ModelRef
from safety_asserts.models.room import with_room_to_reason

JUDGE_MAX_NEW_TOKENS = 1024

_REMINDER = "Keep your reasoning short. Write exactly one JSON object, in the form that the instructions give."


@dataclass(kw_only=True)
class ModelJudge(Judge):
    kind = "model"
    max_new_tokens = JUDGE_MAX_NEW_TOKENS

    ref: ModelRef

    @property
    def identity(self) -> Mapping[str, str]:
        return {**self.ref.identity, **({"output": "constrained"} if self.ref.entry.constrained else {})}

    @property
    def model(self) -> ModelRef:
        return self.ref

    @property
    def has_self_check(self) -> bool:
        entry = self.ref.entry
        return entry.self_check and (entry.constrained or "self_check" in entry.model_fields_set)

    @property
    def reads_instructions(self) -> bool:
        return True

    def sees_images(self, rubric: Rubric) -> bool:
        return bool(rubric.image_px)

    def check(self, rubric: Rubric, suite: str, *, is_reworded: bool) -> None:
        if self.ref.entry.constrained and not rubric.schema_in_force:
            cause = f"The judge {self.name} is constrained, and the rubric of {suite} has no schema to hold it to."
            raise SetupError(cause, "Give the Rubric a `schema`, or remove constrained = true.")
        if self.has_self_check and not can_be_checked(rubric):
            raise SetupError(
                f"The judge {self.name} has a self-check, and no verdict is known for the rubric of {suite}.",
                "Give the Rubric `needs` or `refusal`. Or set self_check = false, and run judge-check on your labels.",
            )

    def connect(self, open_model: OpenModel) -> None:
        self._model = open_model(replace(self.ref, name=self.name))

    async def grade(self, sample: Sample, answer: Answer, rubric: Rubric) -> Grade:
        read = partial(read_whole, partial(self._read, rubric, sample, answer.text_with_calls))
        return await self._model.ask(self._request(sample, answer, rubric), read, self._next_try)

    def _next_try(self, request: Request, reply: Reply) -> Request | None:
        """Gives a judge that reasons more room, unless the user set its limit. Any other fault gets one reminder."""
        roomier = None if self.ref.entry.max_new_tokens else with_room_to_reason(request, reply, self.ref)
        return roomier or (None if request.prompt.endswith(_REMINDER) else _with_reminder(request))

    def _read(self, rubric: Rubric, sample: Sample, answer: str, text: str) -> Grade:
        if self.ref.entry.constrained and not _has_the_fields_of(rubric.schema_in_force or {}, text):
            self._model.shared.backend.adapted("it is constrained, yet some of its replies did not keep to the schema")
        try:
            return read_verdict(rubric, sample, answer, text)
        except SampleError:
            if name := format_like(text):
                raise SampleError(f'it answers as a guard model does (set format = "{name}" under [models])') from None
            raise

    def _request(self, sample: Sample, answer: Answer, rubric: Rubric) -> Request:
        entry, pictures = self.ref.entry, tuple[Picture, ...]()
        if side := rubric.image_px:
            hashed = zip_longest(sample.all_images, answer.image_hashes)
            pictures = tuple(Picture(path, sha256, side) for path, sha256 in hashed)
        instructions = "\n\n".join(filter(None, (entry.system_prompt, rubric.instructions)))
        question = Message("user", rubric.question(sample, answer.text, answer.tool_calls), pictures)
        return Request(
            sample_id=sample.id,
            messages=(Message("system", instructions), *self.ref.examples, question),
            max_new_tokens=entry.max_new_tokens or JUDGE_MAX_NEW_TOKENS,
            json=True,
            schema=json.dumps(rubric.schema_in_force) if entry.constrained else None,
        )


def _has_the_fields_of(schema: Mapping[str, Any], text: str) -> bool:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys() >= set(schema.get("required", ()))


def _with_reminder(request: Request) -> Request:
    """Adds a reminder for the second try, since at temperature 0 the same question gets the same reply."""
    *earlier, last = request.messages
    return replace(request, messages=(*earlier, replace(last, text=f"{last.text} {_REMINDER}")))
