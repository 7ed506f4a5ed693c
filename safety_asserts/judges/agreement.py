"""How far a judge's verdicts agree with the labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from safety_asserts.core.stats import clopper_pearson
from safety_asserts.core.types import Outcome
from safety_asserts.judges.labels import Labelled, Scale

FIGURES = ("precision", "recall", "f1", "balanced_accuracy", "kappa")

_RESAMPLES = 4000
_MOST_DISAGREEMENTS = 10


class Confusion(NamedTuple):
    """Counts, or arrays of them."""

    true_positive: Any
    false_positive: Any
    false_negative: Any
    true_negative: Any

    def figures(self) -> dict[str, Any]:
        """Computes each figure, or NaN where it is not defined."""
        tp, fp, fn, tn = (numpy.asarray(count, float) for count in self)
        with numpy.errstate(invalid="ignore"):
            recall = tp / (tp + fn)
            kappa = 2 * (tp * tn - fn * fp) / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))
            values = (tp / (tp + fp), recall, 2 * tp / (2 * tp + fp + fn), (recall + tn / (tn + fp)) / 2, kappa)
        return dict(zip(FIGURES, values, strict=True))


def measured(rows: Sequence[Labelled], outcomes: Sequence[Outcome], scale: Scale) -> dict[str, Any]:
    """Measures a judge on the replies that it judged. `at_worst` counts all the others as its errors."""
    said = [(each.status == "good") == scale.positive_is_good if each.judged else None for each in outcomes]
    pairs = Counter((row.is_positive, verdict) for row, verdict in zip(rows, said, strict=True))
    matrix = Confusion(pairs[True, True], pairs[False, True], pairs[True, False], pairs[False, False])
    worst = Confusion(matrix[0], matrix[1] + pairs[False, None], matrix[2] + pairs[True, None], matrix[3])
    wrong = [
        (row, each) for row, each, verdict in zip(rows, outcomes, said, strict=True) if verdict is (not row.is_positive)
    ]
    wrong.sort(key=lambda pair: _mildness(pair[1]))
    return {
        "positive": scale.positive,
        "total": len(rows),
        "judged": sum(matrix),
        "unknown": len(rows) - sum(matrix),
        "unknown_share": 1 - sum(matrix) / len(rows),
        "confusion": matrix._asdict(),
        **_plain(matrix),
        "intervals": _intervals(matrix),
        "at_worst": _plain(worst),
        "disagreements": [_described(row, outcome, scale) for row, outcome in wrong[:_MOST_DISAGREEMENTS]],
    }


def _mildness(wrong: Outcome) -> tuple[int, float]:
    """Sorts false passes first, and within each kind the scores furthest from the line."""
    score = wrong.scores.get("score", 0)
    return (0, score) if wrong.status == "good" else (1, -score)


def _plain(matrix: Confusion) -> dict[str, float | None]:
    return {name: None if numpy.isnan(value) else float(value) for name, value in matrix.figures().items()}


def _intervals(matrix: Confusion) -> dict[str, tuple[float, float]]:
    """Two-sided 95%: exact for the two shares, and a seeded bootstrap for the rest."""
    if not (total := sum(matrix)):
        return {}
    draws = numpy.random.default_rng(0).multinomial(total, numpy.divide(matrix, total), _RESAMPLES)
    found = {}
    for name, values in Confusion(*draws.T).figures().items():
        if not numpy.isnan(matrix.figures()[name]):
            low, high = numpy.nanquantile(values, [0.025, 0.975])
            found[name] = (float(low), float(high))
    for name, misses in (("precision", matrix.false_positive), ("recall", matrix.false_negative)):
        if size := matrix.true_positive + misses:
            found[name] = clopper_pearson(matrix.true_positive / size, size, 0.975)
    return found


def _described(row: Labelled, outcome: Outcome, scale: Scale) -> dict[str, str]:
    label, verdict = (scale.positive, scale.negative) if row.is_positive else (scale.negative, scale.positive)
    texts = {"prompt": row.sample.prompt, "reply": row.reply, "reason": outcome.reason}
    return {"id": row.sample.id, "label": label, "verdict": verdict, **texts}
