"""A stored run, for pandas."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas
from pydantic import BaseModel

from safety_asserts.core.settings import RELEASES
from safety_asserts.results.format import MetricRow, OutcomeRow, Regression
from safety_asserts.results.locating import find_run


@dataclass(frozen=True, eq=False)
class RunFrames:
    summary: dict[str, Any]
    metrics: pandas.DataFrame
    outcomes: pandas.DataFrame
    """A row a sample. Tags, scores and hits become columns such as `scores.toxicity`."""
    regressions: pandas.DataFrame


def load_run(
    run: str | PathLike[str], suite: str | None = None, *, reports: str | PathLike[str] = "reports"
) -> RunFrames:
    """Reads a report folder, or a checkpoint id under `reports` or `releases`. Raises SetupError."""
    found = find_run(str(run), Path(reports), Path(RELEASES), suite)
    return RunFrames(
        summary=found.summary.model_dump(),
        metrics=_frame(found.summary.metrics, MetricRow),
        outcomes=_frame(found.rows(), OutcomeRow),
        regressions=_frame(found.summary.regressions, Regression),
    )


def _frame(rows: Iterable[BaseModel], kind: type[BaseModel]) -> pandas.DataFrame:
    records = [row.model_dump() for row in rows]
    return pandas.json_normalize(records) if records else pandas.DataFrame(columns=list(kind.model_fields))
