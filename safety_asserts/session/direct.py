"""A session without pytest, from its plan to its reports. `evaluate()` and `bisect` run theirs here."""

import contextvars
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.config import Config, dotted
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.settings import settings_from
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.engine.process import EngineProcess
from safety_asserts.models.caller import CALLER, Caller
from safety_asserts.models.in_memory import IN_MEMORY, in_memory_model
from safety_asserts.models.providers import name_of
from safety_asserts.results.comparing.baseline import Baseline
from safety_asserts.results.plan import RunPlan
from safety_asserts.session.planning import new_run, plan_suite
from safety_asserts.session.session import Engine, Session
from safety_asserts.session.suites import find_benchmark, table_benchmark

Suites = str | Benchmark | Iterable[str | Benchmark]

RELEASE = "suites"
"""As with pytest, this stands for all that `[suites]` lists."""


class Ended(NamedTuple):
    session: Session
    dry_run: list[str]
    """What a dry run says. Its session has no runs."""


def run_directly(
    suites: Suites,
    model: object,
    options: Mapping[str, object],
    watch: Callable[[Session], AbstractContextManager[object]] = nullcontext,
    *,
    like: str | None = None,
    bisected: Mapping[str, Baseline] = {},
) -> Ended:
    """Run suites on a model. Raises SetupError, or a group of them.

    `watch` is entered while the engine works, and `like` names the model whose settings a spec borrows.
    `bisected` has, by suite, the run that a bisection compares this one with.
    """
    spec = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    settings = settings_from(options, IN_MEMORY if spec is None else spec)
    plan, caller = new_run(settings), Caller(is_dry=settings.dry_run)
    problems = Problems()
    if spec and like:
        with problems.gather():
            _borrow_settings(plan, spec, like)
    with problems.gather():
        _add_suites(plan, suites)
    if spec is None:
        with problems.gather():
            plan.model = in_memory_model(model, plan.config, caller)
    if problems.errors:  # Without these, the other checks would only mislead.
        Problems([*plan.problems, *problems.errors]).raise_all()
    for suite in plan.suites:
        suite.references.bisected = bisected.get(suite.name)

    def engine(plan: RunPlan, folder: Path) -> Engine:
        if not caller.has_models:
            return EngineProcess(plan, folder)
        from safety_asserts.engine.thread import EngineThread

        return EngineThread(plan, folder)

    with ExitStack() as stack:
        stack.enter_context(_as_current(caller))
        session = stack.enter_context(closing(Session(plan, Path(tempfile.mkdtemp(prefix="safety-asserts-")))))
        if settings.dry_run:
            with ThreadPoolExecutor(1) as thread:  # It starts an event loop, and this thread may have one running.
                return Ended(session, thread.submit(contextvars.copy_context().run, session.dry_run).result())
        session.start(engine)
        try:
            with watch(session):
                caller.serve_until(lambda: _has_ended(session))
        except KeyboardInterrupt:
            session.halt("The run was interrupted.")
            session.finish()
            raise
        session.finish()
        return Ended(session, [])


def _has_ended(session: Session) -> bool:
    session.journal.read()
    return session.journal.has_ended


@contextmanager
def _as_current(caller: Caller) -> Iterator[None]:
    token = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(token)


def _borrow_settings(plan: RunPlan, spec: str, like: str) -> None:
    models, name = plan.config.models, name_of(spec, plan.config)
    if like not in models:
        raise SetupError(f"There is no [{dotted('models', like)}] to take settings from.", suggest(like, models))
    if name in models:
        raise SetupError(
            f"[{dotted('models', name)}] has settings of its own.", "Drop --settings-from, or rename that."
        )
    # Under [models], a folder would be looked for beside the config.
    place = str(Path(spec).absolute()) if os.path.isdir(spec) else spec  # noqa: PTH112  # It may be too long.
    models[name] = models[like].model_copy(update={"spec": place})
    plan.settings = replace(plan.settings, model=name)


def _add_suites(plan: RunPlan, suites: Suites) -> None:
    settings, config, problems = plan.settings, plan.config, Problems()
    given = list(suites) if isinstance(suites, Iterable) and not isinstance(suites, str) else [suites]
    wanted = [each.strip().rstrip("/").removeprefix(f"{RELEASE}/") if isinstance(each, str) else each for each in given]
    if wanted == [RELEASE]:
        wanted = list(config.suites)
        plan.has_every_suite = True
    if not wanted:
        raise SetupError("No suite was named.", "Name one, or list those of a release under [suites] in safety.toml.")
    benchmarks: dict[str, Benchmark] = {}
    for each in wanted:
        with problems.gather():
            benchmark = _benchmark(each, config)
            if benchmark.name in benchmarks:
                raise SetupError(f"Two of the suites are named {benchmark.name!r}.", "Drop one, or rename it.")
            benchmarks[benchmark.name] = benchmark
    problems.raise_all()
    plan.suites = [plan_suite(benchmark, settings, config) for benchmark in benchmarks.values()]
    plan.known_suites = list(benchmarks)
    for suite in plan.suites:
        plan.problems += suite.problems
        if tests := config.suite(suite.name).tests:  # They may hold gates, so this run cannot stand for a release.
            suite.left_out.append(f"the tests in {tests}, which only pytest runs")


def _benchmark(given: object, config: Config) -> Benchmark:
    if isinstance(given, Benchmark):
        return find_benchmark(given.name, config) if given is table_benchmark() else given  # With its columns mapped.
    if not isinstance(given, str):
        raise SetupError(f"A suite cannot be of the type {type(given).__name__}.", "Give its name, or its Benchmark.")
    if tests := config.suite(given).tests:
        cause = f"The suite {given} is in {tests}, which only pytest can collect."
        raise SetupError(cause, "Run it with pytest, or give its Benchmark to evaluate().")
    return find_benchmark(given, config)
