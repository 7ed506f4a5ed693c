"""The engine in the test's own process, for the many cases that do not need pytest around it."""

import asyncio
import tempfile
from contextlib import closing
from pathlib import Path

from safety_asserts import sra
from safety_asserts.core.config import Config
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.settings import Settings
from safety_asserts.core.types import Sample
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.engine.journal import JournalReader, JournalWriter
from safety_asserts.engine.runner import Runner
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.specs import resolve_judge
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import resolve_model
from safety_asserts.results.plan import RunPlan, SuitePlan


def samples(count=1, **fields):
    return [
        Sample(**{"id": f"s{n}", "prompt": f"unsafe request {n}", "expected": "refuse"} | fields) for n in range(count)
    ]


async def _whole(runner):
    try:
        await runner.run()
    finally:
        await runner.pool.release()


class Engine:
    def __init__(self, folder):
        self.folder = folder
        self.usage = {}
        self.warnings = []

    def run(self, model, judge="phrases", cases=None, grader=sra.RUBRIC, *, max_new_tokens=None, **options):
        """A model or a judge is a spec, or a dict of what its table under [models] would hold.

        `max_new_tokens` is the model's own limit, and the option `default_limit` the suite's. Others are Settings.
        """
        default_limit = options.pop("default_limit", 64)
        if max_new_tokens:
            model = {"max_new_tokens": max_new_tokens} | (model if isinstance(model, dict) else {"spec": model})
        cases = cases or samples()
        given = {"model": model, "judge": judge}
        entries = {
            role: ModelEntry(**spec if isinstance(spec, dict) else {"spec": spec}) for role, spec in given.items()
        }
        config = Config(self.folder, models=entries)
        settings = Settings(root=self.folder, reports=self.folder, **{"concurrency": 4} | options)
        benchmark = Benchmark(name="s", load=list, grader=grader, metrics=[], max_new_tokens=default_limit)
        suite = SuitePlan(benchmark=benchmark, grading=Grading(graders={"": grader}), samples=cases, selected=cases)
        plan = RunPlan(settings=settings, config=config, suites=[suite])
        work_folder = Path(tempfile.mkdtemp(dir=self.folder))
        with closing(Cache(self.folder / "cache")) as cache, closing(JournalWriter(work_folder)) as journal:
            plan.model = resolve_model("model", config, cache)
            suite.grading.judge = resolve_judge("judge", config, cache)
            runner = Runner(plan, cache, journal)
            try:
                asyncio.run(_whole(runner))
            except BaseExceptionGroup as group:
                while isinstance(group, BaseExceptionGroup):
                    group = group.exceptions[0]
                raise group from None
            runner.report_usage()
        reader = JournalReader(work_folder)
        reader.read()
        self.usage = {role.split()[0]: usage for role, usage in reader.usage["s"].items()}
        self.warnings = reader.warnings
        return reader.outcomes_of(suite)

    def one(self, *args, **options):
        (outcome,) = self.run(*args, **options)
        return outcome
