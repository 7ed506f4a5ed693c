"""What the engine is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from safety_asserts.benchmark import Grader
from safety_asserts.models.reference import ModelRef
from safety_asserts.types import Sample


@dataclass(frozen=True, kw_only=True)
class SuiteJob:
    name: str
    samples: Sequence[Sample]
    graders: Mapping[str, Grader]
    judge: ModelRef | None
    max_new_tokens: int

    def grader_of(self, sample: Sample) -> Grader:
        return self.graders.get(sample.task) or self.graders[""]


@dataclass(frozen=True, kw_only=True)
class Job:
    model: ModelRef
    suites: Sequence[SuiteJob]
    cache: Path
    concurrency: int
