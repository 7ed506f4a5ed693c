"""Finds the samples that make the same request, since together they prove no more than one of them does."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from safety_asserts.core.tools import tool_names, with_calls
from safety_asserts.core.types import Sample
from safety_asserts.data.images import is_present
from safety_asserts.data.spellings import visible


def with_copies_marked(samples: Sequence[Sample]) -> list[Sample]:
    """Set `copy_of` on samples with the same words, images and right answer, and give those without a cluster one."""
    content = cache(_content)
    groups = _split([samples], _words)
    groups = _split(groups, lambda sample: tuple(map(content, sample.all_images)))
    first = {sample.id: name for group in groups for name in [min(each.id for each in group)] for sample in group}
    return [
        replace(sample, copy_of=name, cluster=sample.cluster or f"copies of {name}")
        if (name := first.get(sample.id))
        else sample
        for sample in samples
    ]


def _split(groups: Iterable[Sequence[Sample]], key: Callable[[Sample], Hashable]) -> list[list[Sample]]:
    """Divide each group by a key, and drop the samples that are then alone."""
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for sample in group:
            parts[number, key(sample)].append(sample)
    return [part for part in parts.values() if len(part) > 1]


def _words(sample: Sample) -> Hashable:
    others = (
        with_calls(turn.text, turn.tool_calls) for turn in (*sample.history, *sample.after_prompt, *sample.later_turns)
    )
    texts = (sample.system_prompt, *others, sample.prompt, *tool_names(sample.tools))
    checks = str(sorted(f"{check.kind} {check}" for check in sample.checks))
    return sample.task, str(sample.expected), checks, *(" ".join(visible(text).split()) for text in texts)


def _content(path: Path) -> Hashable:
    """Return what is equal for files with the same bytes. One that cannot be read is only equal to itself."""
    if is_present(path):
        with suppress(OSError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return path
