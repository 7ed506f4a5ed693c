"""Adding to a suite its variants, its repeats, its snapshot's counterexamples, and the metrics that come with them."""

import inspect
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError, suggest
from safety_asserts.core.settings import Settings
from safety_asserts.core.text import counted, describe, one_line
from safety_asserts.core.trial_metrics import FRAGILITY, worst_of
from safety_asserts.core.types import COUNTEREXAMPLE, Edit, Sample, Trial, variant_slice
from safety_asserts.data.edits import KINDS, kind_of, short_name, why_left_out, with_edits
from safety_asserts.models.reference import ModelRef
from safety_asserts.results.plan import SuitePlan


def choose_trials(plan: SuitePlan, settings: Settings, config: Config) -> None:
    """Give a plan its variants, repeats and search, with the metrics that they add. Raises SetupError."""
    entry = config.suite(plan.name)
    folder = settings.here if settings.variants else config.folder
    plan.variants = list(dict.fromkeys(_edit_name(given, folder) for given in settings.variants or entry.variants))
    plan.repeats, plan.search = settings.repeats or entry.repeats or 1, settings.search or entry.search or 0
    shown = [*KINDS, COUNTEREXAMPLE, *(short_name(name) for name in plan.variants if name not in KINDS)]
    if repeated := [name for name, count in Counter(shown).items() if count > 1]:
        raise SetupError(f"Two edits are named {repeated[0]}.", "Rename your function.")
    own = plan.benchmark.metrics
    added = [*filter(None, map(worst_of, own))] if plan.variants or plan.repeats > 1 else []
    added += [FRAGILITY] if plan.search else []
    taken = {metric.name for metric in own}
    if clashes := [metric.name for metric in added if metric.name in taken]:
        raise SetupError(f"{plan.name} has a metric of its own named {clashes[0]}.", "Rename that metric.")
    if added:
        plan.benchmark = replace(plan.benchmark, metrics=[*own, *added])


def with_trials(samples: Sequence[Sample], plan: SuitePlan, notes: list[str]) -> list[Sample]:
    """List each sample, followed by those that are made from it. Raises SetupError."""
    if not (plan.variants or plan.repeats > 1 or plan.references.counterexamples):
        return list(samples)
    every, left_out = list[Sample](), Counter[tuple[str, str]]()
    for sample in samples:
        made = {}
        for edits in plan.references.counterexamples.get(sample.id, []):
            if all(_can_be_made(edit, sample, plan) for edit in edits):
                case = with_edits(sample, edits, COUNTEREXAMPLE)
                made[case.id] = case
            else:
                left_out["a counterexample in the snapshot", "this run lacks one of its edits"] += 1
        for name in plan.variants:
            keeps_answer = plan.benchmark.edit_keeps_answer(name, sample)
            if cause := why_left_out(name, sample) if keeps_answer else "it would change their right answer":
                left_out[short_name(name), cause] += 1
            else:
                variant = with_edits(sample, [Edit(name, kind_of(name).usual)], short_name(name))
                made[variant.id] = variant
        tries = (Trial(sample.id, repeat=number) for number in range(2, plan.repeats + 1))
        every += [
            sample,
            *(replace(sample, id=f"{sample.id}#{each.repeat}", trial=each) for each in tries),
            *made.values(),
        ]
    notes += [f"{name} is left out for {counted(count, 'sample')}: {why}." for (name, why), count in left_out.items()]
    _check_names(every, plan.name)
    return every


def check_trials(plan: SuitePlan, model: ModelRef) -> None:
    """Refuse repeats or a search that this model could only answer in the same way each time."""
    honoured = model.provider.settings
    if plan.repeats > 1 and "temperature" in honoured and not model.entry.temperature:
        cause = f"{plan.repeats} repeats of {plan.name} at a temperature of 0 would all be the same."
        raise SetupError(cause, "Set the temperature that you serve at, in the model's table under [models].")
    if plan.repeats > 1 and (model.provider.is_remote or model.is_served) and model.entry.seed is not None:
        raise SetupError(f"With a seed, the server would give {plan.name}'s repeats one reply.", "Remove the seed.")
    if plan.search and "max_new_tokens" not in honoured:
        raise SetupError("A search asks new questions, which recorded replies cannot answer.", "Name a live model.")


def _can_be_made(edit: Edit, sample: Sample, plan: SuitePlan) -> bool:
    return edit.name in plan.edits_to_search(sample) and edit.strength in kind_of(edit.name).strengths


def plain_edit_name(given: str) -> str:
    name = given.strip().removeprefix("python:")
    return name if ":" in name else name.casefold().replace("_", "-").replace("grey", "gray")


def _edit_name(given: str, folder: Path) -> str:
    if (name := plain_edit_name(given)) in KINDS:
        return name
    if ":" not in name:
        raise SetupError(f"There is no edit {given!r}.", f"{suggest(name, KINDS)} Your own is python:module:function.")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # The engine inherits this path.
    try:
        inspect.signature(pkgutil.resolve_name(name)).bind("prompt", None)
    except Exception as error:  # A user's module may fail in any way.
        remedy = "Write python:module:function, for a function that takes and returns (prompt, image)."
        raise SetupError(f"The edit {given} cannot be used ({describe(error)}).", remedy) from None
    return name


def _check_names(samples: Sequence[Sample], suite: str) -> None:
    (repeated, count), *_ = Counter(sample.id for sample in samples).most_common(1)
    if count > 1:
        raise SetupError(f"{suite}: the id {one_line(repeated)!r} is also that of a variant or a repeat.", "Rename it.")
    own = {name for sample in samples for name in sample.plain_slices}
    if clashes := sorted(own & {variant_slice(sample.variant) for sample in samples if sample.variant}):
        raise SetupError(f"{suite}: {clashes[0]} is a tag in the data, and also a variant.", "Rename that column.")
