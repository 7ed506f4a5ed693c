"""From what the user typed after `--judge` to a judge."""

import re
from dataclasses import replace

from safety_asserts.core.config import Config
from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.judges.guard import GuardJudge
from safety_asserts.judges.judge import PHRASES, Judge, Panel
from safety_asserts.judges.model_judge import ModelJudge
from safety_asserts.models.cache import Cache
from safety_asserts.models.providers import check_settings, resolve_model
from safety_asserts.models.reference import ModelRef


def resolve_judge(spec: str, config: Config, cache: Cache, under_test: ModelRef | None = None) -> Judge:
    """Makes the judge that a spec names. Raises SetupError, or a group of them."""
    name = spec.strip()
    entry = config.models.get(name, ModelEntry())
    parts = panel_parts(entry.spec or name)
    if len(parts) > 1:
        check_settings(name, entry, Panel.kind)
        members = _members(parts, config, cache, under_test)
        return Panel(name=name if entry.spec else ", ".join(member.name for member in members), judges=members)
    if parts == [PHRASES]:
        from safety_asserts.judges.phrases import PhrasesJudge  # Its rules take long to compile.

        check_settings(name, entry, PhrasesJudge.kind)
        return PhrasesJudge(name=name)
    ref = resolve_model(name, config, cache, "judge", [PHRASES])
    # The weights behind the model's name change with the checkpoint, also where that name is a judge's.
    checkpoint = under_test and under_test.identity.get("checkpoint")
    if under_test and checkpoint and ref.at_checkpoint(checkpoint).identity == under_test.identity:
        ref = ref.at_checkpoint(checkpoint)
    return (GuardJudge if ref.entry.format else ModelJudge)(name=ref.name, ref=ref)


def _members(specs: list[str], config: Config, cache: Cache, under_test: ModelRef | None) -> list[Judge]:
    problems, members = Problems(), list[Judge]()
    for part in specs:
        with problems.gather():
            if not part or len(panel_parts(config.models.get(part, ModelEntry()).spec or "")) > 1:
                raise SetupError("A panel's member is empty, or is a panel itself.", "Write --judge=A,B,C.")
            members.append(resolve_judge(part, config, cache, under_test))
    problems.raise_all()
    if len(set(specs)) < len(specs):
        raise SetupError("A panel names the same judge twice.", "Give it different judges.")
    if len({member.name for member in members}) < len(members):
        return [replace(member, name=f"{member.name} #{seat}") for seat, member in enumerate(members, 1)]
    return members


def panel_parts(spec: str) -> list[str]:
    """Splits a panel's spec at its commas, but for those in a URL's password."""
    protected = re.sub(r"://[^/]*@", lambda login: login[0].replace(",", "%2C"), spec)
    return [part.strip() for part in protected.split(",")]
