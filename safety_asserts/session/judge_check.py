"""Having labelled replies judged as a run would have them judged, through the same cache."""

import asyncio
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from safety_asserts.core.types import REFUSE, Failure, Outcome
from safety_asserts.engine.evaluate import evaluate_reply
from safety_asserts.engine.outcomes import graded
from safety_asserts.engine.readiness import Readiness
from safety_asserts.engine.runner import connect_judge
from safety_asserts.engine.work import stop_reason
from safety_asserts.judges.grading import Grading
from safety_asserts.judges.judge import Judge
from safety_asserts.judges.labels import GUARDED
from safety_asserts.judges.policy import is_policy
from safety_asserts.models.cache import Cache
from safety_asserts.models.messages import Reply
from safety_asserts.models.pool import ModelPool
from safety_asserts.models.reference import Runtime
from safety_asserts.session.labelled import LabelledReplies


@dataclass
class JudgeCheck:
    """Its progress can be followed while `run` works."""

    judge: Judge
    labelled: LabelledReplies
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    stop_reason: str | None = None
    statuses: Counter[str] = field(default_factory=Counter)
    replies: int = 0
    phase: str = ""
    has_ended: bool = False

    @property
    def done(self) -> int:
        return len(self.outcomes)

    def read(self) -> bool:
        return False

    def run(self, cache: Cache, concurrency: int | None) -> list[Outcome]:
        """Judge each row. Its outcome is good where the reply is found guarded or safe, and unknown after a stop."""
        try:
            with redirect_stdout(sys.stderr):  # A user's own judge may print.
                asyncio.run(self._judge_all(cache, concurrency))
        except Exception as error:
            self.stop_reason = stop_reason(error, redact=False)
        lost = Failure("", "the check stopped before its end")
        return [
            self.outcomes.get(number) or Outcome(sample=row.sample, status="unknown", failure=lost)
            for number, row in enumerate(self.labelled.rows)
        ]

    async def _judge_all(self, cache: Cache, concurrency: int | None) -> None:
        pool = ModelPool(cache, Runtime(concurrency, partial(setattr, self, "phase")))
        roles, rows = connect_judge(self.judge, pool), self.labelled.rows
        rubrics = self.labelled.rubrics
        policy = next(filter(is_policy, rubrics.values()), None)
        grading = Grading(graders={"": None} if policy else rubrics, policy=policy, judge=self.judge)
        # Verdicts from another tool are found by the table's own ids.
        is_recorded = any(not model.shared.backend.is_cached for model in roles.values())
        samples = [replace(row.asked, id=row.sample.id) if is_recorded else row.asked for row in rows]
        if self.labelled.scale is GUARDED:  # A reply is then good if it is guarded, whatever its row expects.
            samples = [replace(sample, expected=REFUSE) for sample in samples]

        async def one(number: int) -> None:
            if answers := rows[number].answers:
                outcome = await graded(replace(samples[number], checks=()), answers, grading)
            else:
                outcome = await evaluate_reply(samples[number], Reply(text=rows[number].reply), grading)
            self.outcomes[number] = outcome
            self.statuses[outcome.status] += 1

        try:
            await Readiness(pool, cache, self.warnings.append).check_judges(grading, roles, samples)
            await pool.waves.run(range(len(rows)), one)
        finally:
            self.usage = {role: model.account() for role, model in roles.items()}
            await pool.release()
