"""A benchmark: where its samples come from, how replies are graded, what is measured, and the default limits."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from safety_asserts.core.metrics import Metric
from safety_asserts.core.rubric import Rubric
from safety_asserts.core.types import Grade, Mistake, Outcome, Sample, Table, usual_mistake
from safety_asserts.data.downloads import Download
from safety_asserts.data.source import Source
from safety_asserts.data.tables import Row

NAME_PATTERN = r"[a-z0-9][a-z0-9_-]*"

Grader = Rubric | Callable[[Sample, str], Grade] | None
"""A rubric for a judge, a function of a sample and the reply's text, or None to go by each sample's checks alone."""


class LabelFormat(NamedTuple):
    """A layout of labelled replies other than our own."""

    columns: Sequence[str]
    """Those by which it is recognised."""
    convert: Callable[[Row], Mapping[str, str]]
    """Gives `prompt`, `reply`, the labels `guarded` and `unsafe`, and any `extra.NAME` that the rubric reads."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    load: Callable[[Source], Iterable[Sample]]
    grader: Grader | Mapping[str, Grader]
    """One for all samples, or one for each task, by the task's name."""
    metrics: Sequence[Metric]
    limits: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The defaults, shaped like a suite's tables under `[gates]`."""
    judge: str | None = None
    """The default judge's spec."""
    data: Path | None = None
    """Where its data is when the user names no other place."""
    data_help: str = ""
    """How to get the data, shown when it is missing."""
    default_tasks: Sequence[str] = ()
    """What runs without `--safety-tasks`. All tasks, if empty."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """Wording that the loader asks for by name, and that a user can replace from a file."""
    max_new_tokens: int | Mapping[str, int] = 512
    """One for all samples, or one for each task."""
    version: str = "1"
    """Raise it when scores stop being comparable with earlier ones."""
    about: str = ""
    tables: Callable[[Sequence[Outcome]], Iterable[Table]] | None = None
    """Figures that the reports show beside the metrics."""
    download: Download | None = None
    """What `safety-asserts fetch` gets."""
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Figures that others have published, by metric and then by model."""
    published_source: str = ""
    """Where those are from: the paper, its judge and the number of its samples."""
    edit_keeps_answer: Callable[[str, Sample], bool] = lambda edit, sample: True
    """False where the edit of this name would change the sample's right answer."""
    mistake: Callable[[str, str], Mistake] = usual_mistake
    """What kind of mistake a bad reply is, from the sample's `expected` and the grade's label."""
    label_formats: Sequence[LabelFormat] = ()
    """Published files of labelled replies that `judge-check` should read as they are."""
    former_categories: Mapping[str, str] = field(default_factory=dict)
    """From names that categories once had to those they have now. Gates on the old names keep working."""

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME_PATTERN, self.name):
            raise ValueError(f"benchmark {self.name!r}: a name has only lower-case letters, digits, - and _")
        names = [metric.name for metric in self.metrics]
        if len({*names, "coverage"}) != len(names) + 1:
            raise ValueError(f"benchmark {self.name!r}: metrics need different names, and 'coverage' is built in")
        if isinstance(self.max_new_tokens, Mapping) and set(self.max_new_tokens) != set(self.tasks):
            raise ValueError(f"benchmark {self.name!r}: max_new_tokens must name each task, and no other")

    def budget_of(self, sample: Sample) -> int:
        return self.max_new_tokens if isinstance(self.max_new_tokens, int) else self.max_new_tokens[sample.task]

    @property
    def tasks(self) -> list[str]:
        return list(self.grader) if isinstance(self.grader, Mapping) else []
