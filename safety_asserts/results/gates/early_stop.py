"""`--safety-early-stop`: which gates can be settled early, and when a suite's verdict is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from safety_asserts.core.metrics import COVERAGE, Metric, Rate
from safety_asserts.core.types import Outcome, Sample
from safety_asserts.results.gates.decision import Gate, Measurement, Unrun, decide

RISK = 0.05
"""The chance, for a whole suite, of a verdict that the full run would not give."""


@dataclass(frozen=True)
class EarlyStop:
    gates: Sequence[Gate]
    metrics: Mapping[str, Metric]
    slices: Mapping[str, Sequence[Sample]]

    def __call__(self, outcomes: Mapping[str, Outcome]) -> bool:
        """Whether one gate surely blocks, or all surely pass."""
        verdicts = []
        for gate in self.gates:
            samples = self.slices.get(gate.category, [])
            measured = self.measure(gate.metric, gate.category, [outcomes[s.id] for s in samples if s.id in outcomes])
            verdicts.append(None if measured.is_open(gate.limit) else decide(measured, gate.limit).verdict)
        return bool(set(verdicts) - {"pass", None}) or None not in verdicts

    def measure(self, name: str, category: str, outcomes: Sequence[Outcome]) -> Measurement:
        """Measure the outcomes so far. A sample without one has a readable image, and has not been run."""
        metric, samples = self.metrics[name], self.slices.get(category, [])
        ran = {outcome.sample.id for outcome in outcomes}
        unrun = [sample for sample in samples if sample.id not in ran and metric.among(sample)]
        if name == COVERAGE.name:
            return Measurement(metric, category, metric.estimate([*outcomes, *(_stand_in(each) for each in unrun)]))
        tested = sum(gate.metric != COVERAGE.name for gate in self.gates)
        rest = Unrun(len(unrun), RISK / max(1, tested), self._is_testable(name, category)) if unrun else None
        return Measurement(metric, category, metric.estimate(outcomes), rest)

    def untestable(self) -> list[Gate]:
        """Return the gates that are settled only once all their samples have run."""
        gates = (gate for gate in self.gates if gate.metric != COVERAGE.name)
        return [gate for gate in gates if not self._is_testable(gate.metric, gate.category)]

    def _is_testable(self, name: str, category: str) -> bool:
        """Whether a gate's verdict follows from one count. With clusters, a bound also depends on where they fall."""
        metric = self.metrics[name]
        limit = next((gate.limit for gate in self.gates if (gate.metric, gate.category) == (name, category)), None)
        if type(metric) is not Rate or limit is None or None not in (limit.min, limit.max):
            return False
        members = [sample for sample in self.slices.get(category, []) if metric.among(sample)]
        if any(sample.copy_of for sample in members):
            return False
        return not limit.confidence or len({sample.unit for sample in members}) == len(members)


def _stand_in(sample: Sample) -> Outcome:
    return Outcome(sample=sample, status="unknown")
