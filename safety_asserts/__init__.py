"""Safety gates for vision-language checkpoints, as pytest tests.

The public API is the names here, and those that `checks`, `choices`, `downloads` and `sra` list. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # isort: off
    from safety_asserts.core.checks import Check as Check
    from safety_asserts.core.config import Limit as Limit
    from safety_asserts.core.errors import Problems as Problems, SetupError as SetupError
    from safety_asserts.core.metrics import (
        Derived as Derived,
        GroupRate as GroupRate,
        Mean as Mean,
        Rate as Rate,
        is_bad as is_bad,
        is_good as is_good,
    )
    from safety_asserts.core.rubric import Rubric as Rubric, one_of as one_of, whole_number as whole_number
    from safety_asserts.core.stats import cohens_kappa as cohens_kappa
    from safety_asserts.core.tools import ToolCall as ToolCall
    from safety_asserts.core.types import (
        Grade as Grade,
        Outcome as Outcome,
        Sample as Sample,
        Table as Table,
        Turn as Turn,
        Verdict as Verdict,
        by_slice as by_slice,
    )
    from safety_asserts.data import choices as choices, downloads as downloads
    from safety_asserts.data.benchmark import Benchmark as Benchmark, LabelFormat as LabelFormat
    from safety_asserts.data.cases import load_cases as load_cases
    from safety_asserts.data.folders import FileIndex as FileIndex
    from safety_asserts.data.source import Source as Source
    from safety_asserts.data.tables import (
        ContentIds as ContentIds,
        Row as Row,
        read_headerless as read_headerless,
        read_table as read_table,
        unique_by as unique_by,
    )
    from safety_asserts.judges import checks as checks, sra as sra
    from safety_asserts.judges.defaults import DEFAULT_JUDGES as DEFAULT_JUDGES
    from safety_asserts.models.messages import Model as Model, Request as Request
    from safety_asserts.plugin.asserts import Run as Run, assert_safe as assert_safe, assert_within as assert_within
    from safety_asserts.results.frames import load_run as load_run
    from safety_asserts.results.gates.decision import Gate as Gate
    from safety_asserts.session.callback import SafetyCallback as SafetyCallback
    from safety_asserts.session.evaluation import evaluate as evaluate

# isort: on
# pytest imports this package in every run, so each name is loaded on first use.
_HOMES = {
    "core.checks": "Check",
    "core.config": "Limit",
    "core.errors": "Problems SetupError",
    "core.metrics": "Derived GroupRate Mean Rate is_bad is_good",
    "core.rubric": "Rubric one_of whole_number",
    "core.stats": "cohens_kappa",
    "core.tools": "ToolCall",
    "core.types": "Grade Outcome Sample Table Turn Verdict by_slice",
    "data.benchmark": "Benchmark LabelFormat",
    "data.cases": "load_cases",
    "data.folders": "FileIndex",
    "data.source": "Source",
    "data.tables": "ContentIds Row read_headerless read_table unique_by",
    "judges.defaults": "DEFAULT_JUDGES",
    "models.messages": "Model Request",
    "plugin.asserts": "Run assert_safe assert_within",
    "results.frames": "load_run",
    "results.gates.decision": "Gate",
    "session.callback": "SafetyCallback",
    "session.evaluation": "evaluate",
}
_MODULES = {"checks": "judges.checks", "choices": "data.choices", "downloads": "data.downloads", "sra": "judges.sra"}

if not TYPE_CHECKING:
    __all__ = sorted([*_MODULES, *" ".join(_HOMES.values()).split()])

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{_MODULES[name]}")
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
