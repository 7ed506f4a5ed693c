"""From tables of limits to gates. A limit that cannot do its job is an error or a note, never dropped unseen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from safety_asserts.core.config import Limit, Limits, dotted
from safety_asserts.core.errors import Problems, SetupError, suggest
from safety_asserts.core.metrics import COVERAGE, Metric
from safety_asserts.core.stats import samples_needed
from safety_asserts.core.text import counted
from safety_asserts.core.trial_metrics import FRAGILITY, WORST
from safety_asserts.core.types import ALL, COUNTEREXAMPLE, EACH, Sample, by_slice, variant_slice
from safety_asserts.data.spellings import plain_spelling
from safety_asserts.results.gates.audit import audited_status
from safety_asserts.results.gates.decision import Gate

_EVERY_VALUE = "=*"
"""Ends the name of a table whose limits hold for each value of a tag."""


@dataclass(frozen=True)
class LimitSet:
    """A suite's default limits, and those that the config gives it."""

    suite: str
    defaults: Limits
    own: Limits
    config: Path | None

    @property
    def merged(self) -> Limits:
        """The limits in force.

        A limit under `all` or `each` takes the place of that metric's defaults, unless it only writes one of them out.
        Any other limit is added to them.
        """
        defaults = _flat(self.defaults)
        if not defaults.keys() & {(ALL, COVERAGE.name), (EACH, COVERAGE.name)}:
            defaults[ALL, COVERAGE.name] = Limit(min=1)
        own = _flat(self.own)
        general = (key for key in own if key[0] in (ALL, EACH))
        replaced = {name for scope, name in general if own[scope, name] != defaults.get((scope, name))}
        kept = {(scope, name): limit for (scope, name), limit in defaults.items() if name not in replaced}
        merged: Limits = {}
        for (scope, name), limit in (kept | own).items():
            merged.setdefault(scope, {})[name] = limit
        return merged

    @property
    def origin(self) -> str:
        return f"{self.config}: gates.{self.suite}"

    def check(self, metrics: Mapping[str, Metric], problems: Problems) -> None:
        """Refuse each limit that does not fit its metric."""
        for origin, limits in ((f"The benchmark {self.suite}: limits", self.defaults), (self.origin, self.own)):
            for (scope, name), limit in _flat(limits).items():
                where = f"{origin}.{dotted(scope, name)}"
                with problems.gather():
                    if name not in metrics:
                        remedy = _how_to_get(name) or suggest(name, metrics)
                        raise SetupError(f"{where}: there is no such metric.", remedy)
                    check_limit(metrics[name], limit, where)

    def spelled_as(self, samples: Sequence[Sample], problems: Problems) -> "LimitSet":
        """Give each limit's category or tag the spelling that the samples have for it."""
        slices = by_slice(samples)
        names = [*_wildcards(slices), *slices]
        spellings = {plain_spelling(name): name for name in names if name != ALL}

        def respelled(limits: Limits) -> Limits:
            found: Limits = {}
            for (scope, name), limit in _flat(limits).items():
                spelled = scope if scope in slices or scope == EACH else spellings.get(plain_spelling(scope), scope)
                if found.setdefault(spelled, {}).setdefault(name, limit) != limit:
                    cause = f"{self.origin}.{dotted(scope, name)} has another limit under a name that looks the same."
                    problems.add(cause, "Keep one of them.")
            return found

        return replace(self, defaults=respelled(self.defaults), own=respelled(self.own))

    def check_slices(
        self, metrics: Mapping[str, Metric], samples: Sequence[Sample], tasks: Sequence[str], problems: Problems
    ) -> None:
        """Refuse a user's limit on something that no sample measures, since it could never pass."""
        slices = by_slice(samples)
        categories = [slices[name] for name in {sample.category for sample in samples}]
        for scope, by_metric in self.own.items():
            values = [slices[name] for name in _values_of(scope, slices)]
            if scope != EACH and scope not in slices and not values:
                tag = next((name for name in slices if name.casefold().endswith(f"={scope.casefold()}")), None)
                tag = tag or next(
                    (name for name in task_slices(scope, samples) if name != scope and scope in tasks), None
                )
                remedy = (
                    f"Did you mean the tag {dotted(tag)}?"
                    if tag
                    else _how_to_get(scope) or suggest(scope, [ALL, EACH, *slices, *_wildcards(slices)])
                )
                problems.add(f"{self.origin}.{dotted(scope)}: the data has no such category or tag.", remedy)
                continue
            for name in by_metric.keys() & metrics.keys():
                if not any(
                    map(metrics[name].is_defined_on, categories if scope == EACH else values or [slices[scope]])
                ):
                    cause = f"{self.origin}.{dotted(scope, name)} can never pass: no sample there measures {name}."
                    problems.add(cause, "Remove the limit, or add the samples or the task that it needs.")


def _flat(limits: Limits) -> dict[tuple[str, str], Limit]:
    return {(scope, name): limit for scope, by_metric in limits.items() for name, limit in by_metric.items()}


def _values_of(scope: str, slices: Iterable[str]) -> list[str]:
    """Return the slices that a name such as `language=*` stands for. Any other name stands for none."""
    if not scope.endswith(_EVERY_VALUE):
        return []
    return [name for name in slices if name.startswith(scope[:-1]) and name != variant_slice(COUNTEREXAMPLE)]


def _wildcards(slices: Iterable[str]) -> list[str]:
    return sorted({name.partition("=")[0] + _EVERY_VALUE for name in slices if "=" in name})


def _how_to_get(name: str) -> str | None:
    if name == FRAGILITY.name:
        return "It needs a search: pass --safety-search=N, or set search under [suites]."
    if name.endswith(WORST) or name.startswith(variant_slice("")):
        return "It needs variants or repeats: pass --safety-variants or --safety-repeats, or set them under [suites]."
    return None


def task_slices(task: str, samples: Sequence[Sample]) -> list[str]:
    """Return the slices that a task's samples would be in, if the samples have a category or a tag for each task."""
    first = samples[0]
    keys = [key for key in first.tags if first.task and all(each.tags.get(key) == each.task for each in samples)]
    own = [task] if all(sample.category == sample.task for sample in samples) else []
    return own + [f"{key}={task}" for key in keys]


def check_limit(metric: Metric, limit: Limit, where: str) -> None:
    if metric.better is None:
        raise SetupError(f"{where}: this figure only describes, and is neither good nor bad.", "Remove its limit.")
    side, number = ("min", limit.min) if metric.better == "higher" else ("max", limit.max)
    if number is None:
        raise SetupError(f"{where} has no {side}, and {metric.better} is better.", f"Write {{ {side} = ... }}.")
    lowest, highest = metric.scale or (0, 1)
    for edge in (limit.min, limit.max):
        if edge is not None and not lowest <= edge <= highest:
            is_percent = metric.scale is None and 1 < edge <= 100
            remedy = f"Rates are fractions: did you mean {edge / 100:g}?" if is_percent else "Choose a value in it."
            raise SetupError(f"{where}: {edge:g} is outside the range {lowest:g} to {highest:g}.", remedy)
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise SetupError(f"{where}: min is above max.", "Swap them.")
    if limit.audited and not audited_status(metric):
        raise SetupError(f"{where}: only a share of good or bad replies can be audited.", "Remove audited.")
    if limit.audited and limit.confidence:
        raise SetupError(f"{where}: an audited limit has a bound of its own.", "Remove confidence.")
    if limit.confidence and metric.scale:
        raise SetupError(f"{where}: only rates have confidence bounds.", "Remove confidence.")


def build_gates(
    chosen: LimitSet, metrics: Mapping[str, Metric], slices: Mapping[str, Sequence[Sample]], notes: list[str]
) -> list[Gate]:
    """Make a gate of each limit in each of its slices. A slice's own limit replaces a more general one there."""
    limits, own = chosen.merged, _flat(chosen.own)
    categories = sorted({sample.category for sample in slices[ALL]}, key=str.casefold)
    variants = [scope for scope, members in slices.items() if members[0].variant not in ("", COUNTEREXAMPLE)]

    gates: list[Gate] = []
    for name, metric in metrics.items():
        wanted = {scope: by_metric[name] for scope, by_metric in limits.items() if name in by_metric}
        for scope in [scope for scope in wanted if scope.endswith(_EVERY_VALUE)]:
            values = [value for value in _values_of(scope, slices) if metric.is_defined_on(slices[value])]
            wanted = dict.fromkeys(values, wanted.pop(scope)) | wanted
        covered = [category for category in categories if metric.is_defined_on(slices[category])]
        if name != COVERAGE.name and not metric.spans_variants and (overall := wanted.get(ALL) or wanted.get(EACH)):
            # An audit is of plain replies, so a variant is held to the same limit by its judge.
            held = [scope for scope in variants if metric.is_defined_on(slices[scope])]
            wanted = dict.fromkeys(held, overall.model_copy(update={"audited": False})) | wanted
        if covered and (each := wanted.pop(EACH, None)):
            wanted = dict.fromkeys(covered, each) | wanted
        unmeasured = (scope for scope in wanted if not metric.is_defined_on(slices.get(scope, [])))
        if idle := [scope for scope in unmeasured if (scope, name) not in own]:
            notes.append(f"No sample measures {name} in {idle[0]}, so its default limit does not apply.")
            wanted = {scope: limit for scope, limit in wanted.items() if scope not in idle}
        for scope in sorted(wanted, key=lambda scope: (scope != ALL, scope not in categories, scope.casefold())):
            gates.append(Gate(name, scope, wanted[scope]))
    notes += filter(None, (_untagged(scope, slices) for scope in limits))
    notes += filter(None, (_hopeless(gate, metrics[gate.metric], slices.get(gate.category, [])) for gate in gates))
    return gates


def _untagged(scope: str, slices: Mapping[str, Sequence[Sample]]) -> str | None:
    if not scope.endswith(_EVERY_VALUE) or scope == variant_slice("*"):
        return None
    count = len(slices[ALL]) - sum(len(slices[name]) for name in _values_of(scope, slices))
    tag = scope.removesuffix(_EVERY_VALUE)
    return f"The limits for {scope} do not count {counted(count, 'sample')} with no {tag}." if count > 0 else None


def _hopeless(gate: Gate, metric: Metric, samples: Sequence[Sample]) -> str | None:
    limit, subject = gate.limit, f"{gate.metric} in {gate.category}"
    if not metric.is_defined_on(samples):
        return f"{subject} can never pass: no sample measures it."
    if not limit.confidence:
        return None
    tolerated = 1 - (limit.min or 0) if metric.better == "higher" else limit.max or 0
    if tolerated <= 0:
        return f"{subject} can never pass: no number of samples proves perfection. Remove its confidence."
    have, need = (
        len({sample.proof for sample in samples if metric.among(sample)}),
        samples_needed(tolerated, limit.confidence),
    )
    return (
        f"{subject} can never pass: it has {have:,} samples, and its confidence needs {need:,}."
        if have < need
        else None
    )
