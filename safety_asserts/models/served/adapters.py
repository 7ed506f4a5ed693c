"""What an engine needs to serve a PEFT adapter, and the signs that it would apply only a part of one."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from safety_asserts.core.errors import SetupError
from safety_asserts.core.secrets import parsed
from safety_asserts.core.text import listed
from safety_asserts.models.endpoint.failures import member
from safety_asserts.models.local.layout import ADAPTER_CONFIG, TEMPLATE
from safety_asserts.models.local.weights import Saved
from safety_asserts.models.served.kinds import ADAPTER_NAME, ServerKind, plain_flags

_BEYOND_PLAIN_LORA = (
    *("use_dora", "use_qalora", "lora_bias", "modules_to_save", "trainable_token_indices", "layer_replication"),
    *("rank_pattern", "alpha_pattern", "alora_invocation_tokens"),
)
_CHANGES_THE_BASE = re.compile("pissa|olora|loftq|corda", re.IGNORECASE)
_VISION_LAYER = re.compile(r"\.(vis(ion|ual)\w*|\w*projector|connector|merger|resampler|vpm|mlp1)\.")
_NAMES_BYTES = 4 * 2**20  # Both safetensors and torch.save put the tensors' names first, as plain text.
_TARGETS_FLAG = "--lora-target-modules"
_PACKED = dict.fromkeys(("q_proj", "k_proj", "v_proj"), "qkv_proj") | dict.fromkeys(
    ("gate_proj", "up_proj"), "gate_up_proj"
)
# A name up to its first layer's number, or else up to its module: a language model, an encoder or a connector.
_STACK = re.compile(r"(?:base_model\.model\.)?(.*?)(?:\.\d+\.|(?:\.\w+)?\.lora_|$)")
_STARTS_AT_ZERO = re.compile(r"\.lora_(B|embedding_A)\b")


def check_adapter(kind: ServerKind, adapter: Saved, arguments: Sequence[str]) -> None:
    """Refuse an adapter that the engine would not load, or would apply only in part."""
    assert kind.lora
    with adapter.path(adapter.layout.loaded[0]).open("rb") as file:
        names = [name.decode() for name in re.findall(rb"base_model\.[\w.]+\.(?:weight|bias)", file.read(_NAMES_BYTES))]
    if fault := next(_faults(kind, adapter, names, arguments), None):
        raise SetupError(
            f"{kind.title} would not apply all of the adapter {adapter.source}: {fault}.",
            "Merge it into its base with merge_and_unload(), and give that folder. Or leave out "
            f"'{kind.prefix}:', to run it with transformers.",
        )
    modules = sorted({name.partition(".lora_")[0].rpartition(".")[2] for name in names})
    targets = adapter.read_json(ADAPTER_CONFIG).get("target_modules")
    if isinstance(targets, str) and targets not in ("all", "all-linear") and not kind.lora.takes_a_pattern:
        cause = f"{kind.title} cannot load the adapter {adapter.source}, whose target_modules is a pattern."
        raise SetupError(cause, f"In its {ADAPTER_CONFIG}, set target_modules to {json.dumps(modules)}.")
    allowed = set(kind.values_of(_TARGETS_FLAG, arguments) or ["all"])
    if skipped := [name for name in modules if not {"all", name, _PACKED.get(name)} & allowed]:
        cause = f"With this {_TARGETS_FLAG}, {kind.title} would not apply the adapter's {listed(skipped, 4)}."
        raise SetupError(cause, "Remove that from server_args.")


def _faults(kind: ServerKind, adapter: Saved, names: Sequence[str], arguments: Sequence[str]) -> Iterator[str]:
    assert kind.lora
    config = adapter.read_json(ADAPTER_CONFIG)
    if (method := config.get("peft_type", "LORA")) != "LORA":
        yield f"it is {method}, and not LoRA"
    unknown = (*_BEYOND_PLAIN_LORA, *([] if kind.lora.takes_rslora else ["use_rslora"]))
    yield from (f"it has {setting}" for setting in unknown if config.get(setting))
    if _CHANGES_THE_BASE.match(str(config.get("init_lora_weights"))):
        yield "its init_lora_weights changes the base model"
    yield from (f"{name} is no LoRA matrix" for name in names if not re.search(r"\.lora_[AB]\.", name))
    for name in filter(_VISION_LAYER.search, names):
        if kind.lora.vision_flag not in dict(plain_flags(arguments)):
            needs = f", which needs {kind.lora.vision_flag} in server_args" if kind.lora.vision_flag else ""
            yield f"{name} is outside the language model{needs}"
        if not adapter.layout.loaded[0].endswith(".safetensors"):
            yield f"{name} is outside the language model, which can be checked only in a safetensors file"


def adapter_flags(kind: ServerKind, adapter: Saved, parts: Mapping[str, Path]) -> list[str]:
    """Return the flags that serve an adapter, and each of `parts` under its name."""
    assert kind.lora
    rank = adapter.read_json(ADAPTER_CONFIG).get("r")
    room = next((each for each in kind.lora.ranks if not isinstance(rank, int) or each >= rank), rank)
    served = [f"{name}={path}" for name, path in {ADAPTER_NAME: adapter.source, **parts}.items()]
    template = ["--chat-template", str(adapter.path(TEMPLATE))] if adapter.has(TEMPLATE) else []
    return [*(flag.format(rank=room) for flag in kind.lora.flags), *served, *template]


def split_by_stack(adapter: Saved, folder: Path) -> dict[str, Path]:
    """Write an adapter for each trained stack of layers, with all others zeroed. Returns none if it has one stack.

    An engine may skip a vision encoder's layers and apply the rest, so each stack must be shown to change the output.
    """
    source = adapter.path(adapter.layout.loaded[0])
    spans = _spans(source)
    stack_of = {name: match[1] for name in spans if (match := _STACK.match(name))}
    if len(set(stack_of.values())) < 2:
        return {}
    trained = set()
    with source.open("rb") as file:
        for name in filter(_STARTS_AT_ZERO.search, spans):
            file.seek(spans[name].start)
            if stack_of[name] not in trained and file.read(len(spans[name])).strip(b"\0"):
                trained.add(stack_of[name])
    parts = {f"{ADAPTER_NAME}.{stack}": stack for stack in sorted(trained)}
    for number, stack in enumerate(parts.values()):
        (part := folder / str(number)).mkdir()
        shutil.copyfile(adapter.path(ADAPTER_CONFIG), part / ADAPTER_CONFIG)
        with shutil.copyfile(source, part / source.name).open("r+b") as file:
            for span in (span for name, span in spans.items() if stack_of[name] != stack):
                file.seek(span.start)
                file.write(bytes(len(span)))
    return {name: folder / str(number) for number, name in enumerate(parts)}


def _spans(path: Path) -> dict[str, range]:
    """Return where each tensor's bytes lie in a safetensors file. Another file has none, and is left to the engine."""
    with path.open("rb") as file:
        start, size = 8 + int.from_bytes(file.read(8), "little"), path.stat().st_size
        header = parsed(file.read(start - 8).decode(errors="replace")) if start <= size else None
    offsets = {name: member(each, "data_offsets") for name, each in header.items()} if isinstance(header, dict) else {}
    return {name: range(start + each[0], min(size, start + each[1])) for name, each in offsets.items() if each}
