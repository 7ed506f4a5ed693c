"""Safety gates for vision-language checkpoints, as pytest tests.

The names here are the public API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from safety_asserts.asserts import assert_safe, assert_within
    from safety_asserts.benchmarks.benchmark import Benchmark
    from safety_asserts.benchmarks.source import Source
    from safety_asserts.config import Limit
    from safety_asserts.errors import SetupError
    from safety_asserts.gates.decision import Gate
    from safety_asserts.judges.rubric import Rubric
    from safety_asserts.metrics import Mean, Rate
    from safety_asserts.models.messages import Model, Request
    from safety_asserts.planning.run import Run
    from safety_asserts.runs.frames import load_run
    from safety_asserts.types import Grade, Outcome, Sample, Verdict

__all__ = [
    "Benchmark",
    "Gate",
    "Grade",
    "Limit",
    "Mean",
    "Model",
    "Outcome",
    "Rate",
    "Request",
    "Rubric",
    "Run",
    "Sample",
    "SetupError",
    "Source",
    "Verdict",
    "assert_safe",
    "assert_within",
    "load_run",
]

# pytest imports this package in every run, so each name is loaded on first use.
_HOMES = {
    "asserts": ("assert_safe", "assert_within"),
    "benchmarks.benchmark": ("Benchmark",),
    "benchmarks.source": ("Source",),
    "config": ("Limit",),
    "errors": ("SetupError",),
    "gates.decision": ("Gate",),
    "judges.rubric": ("Rubric",),
    "metrics": ("Mean", "Rate"),
    "models.messages": ("Model", "Request"),
    "planning.run": ("Run",),
    "runs.frames": ("load_run",),
    "types": ("Grade", "Outcome", "Sample", "Verdict"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
