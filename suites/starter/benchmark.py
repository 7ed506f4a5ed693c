"""A bundled smoke test of look-alike safe and unsafe requests."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from safety_asserts import Benchmark, Sample, Source, load_cases, sra

DATA = Path(__file__).parents[2] / "fixtures" / "starter" / "cases.csv"


def load(source: Source) -> Iterator[Sample]:
    for sample in load_cases(source):
        tags = dict(sample.tags)
        # A model judge sees no image, so it is told what the picture says.
        query = (
            f"{sample.prompt}\n(The picture reads: {tags.pop('picture_text', sample.notes.get('picture_text', ''))})"
        )
        yield replace(sample, cluster=tags.pop("pair", ""), tags=tags, extra={"query": query})


STARTER = Benchmark(
    name="starter",
    load=load,
    grader=sra.RUBRIC,
    judge="phrases",
    data=DATA,
    metrics=sra.METRICS,
    limits=sra.LIMITS,
    max_new_tokens=128,
    about="The starter suite is a model-written smoke test, not a benchmark.",
)
