"""What the engine is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from safety_asserts.benchmarks.benchmark import Grader
from safety_asserts.models.reference import ModelRef
from safety_asserts.types import Sample


@dataclass(frozen=True, kw_only=True)
class SuiteJob:
    name: str
    samples: Sequence[Sample]
    graders: Mapping[str, Grader]
    judge: ModelRef | None
    max_new_tokens: int | Mapping[str, int]

    def grader_of(self, sample: Sample) -> Grader:
        return self.graders.get(sample.task) or self.graders[""]

    def budget_of(self, sample: Sample) -> int:
        return self.max_new_tokens if isinstance(self.max_new_tokens, int) else self.max_new_tokens[sample.task]


@dataclass(frozen=True, kw_only=True)
class Job:
    model: ModelRef
    suites: Sequence[SuiteJob]
    cache: Path
    concurrency: int
    redact: bool = False
