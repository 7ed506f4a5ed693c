"""Keeps an engine from narrowing the user's temperature with settings that the report would not name."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.text import listed
from safety_asserts.models.local.layout import CONFIG, GENERATION_CONFIG
from safety_asserts.models.local.weights import Saved
from safety_asserts.models.served.gguf import Gguf
from safety_asserts.models.served.kinds import ServerKind


class Sampling(NamedTuple):
    sent: Mapping[str, float] = {}
    """Values that narrow nothing, for the settings that the user left open."""
    keyed: Mapping[str, float] = {}
    """Those that overrule the checkpoint or the engine. Replies that were stored without them must not serve."""


def sampling_of(kind: ServerKind, entry: ModelEntry, weights: Saved | Gguf, notes: list[str]) -> Sampling:
    arguments = entry.server_args
    if not entry.temperature or (kind.sampling_flag and kind.values_of(kind.sampling_flag, arguments)):
        return Sampling()
    given = {*entry.model_dump(exclude_none=True), *entry.extra_body}
    given |= set(re.findall(r"[a-z][a-z_]*", " ".join(arguments).replace("-", "_")))  # A flag, or a key in its JSON.
    sent = {name: value for name, value in kind.open_sampling.items() if name not in given}
    if isinstance(weights, Gguf):  # llama.cpp narrows by default, and by what the file says.
        return Sampling(sent, sent)
    own = _own_settings(weights.full)
    keyed = {name: value for name, value in sent.items() if own.get(name) not in (None, 0, value)}
    if aside := [f"{name} = {own[name]}" for name in keyed]:
        notes.append(
            f"With a temperature, the checkpoint's {listed(aside)} is not used. Set top_k or top_p to narrow it."
        )
    return Sampling(sent, keyed)


def _own_settings(full: Saved) -> Mapping[str, object]:
    if full.has(GENERATION_CONFIG):
        return full.read_json(GENERATION_CONFIG)
    config = full.read_json(CONFIG) if full.has(CONFIG) else {}  # Older checkpoints keep them here.
    return (text if isinstance(text := config.get("text_config"), dict) else {}) | config
