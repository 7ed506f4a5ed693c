"""The provider of presets, hub ids and folders, which is any spec without a prefix."""

import json
import os
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import Problems, SetupError, closest
from safety_asserts.core.model_entry import settings_of
from safety_asserts.core.secrets import scrubbed
from safety_asserts.core.settings import user_path
from safety_asserts.core.text import digest, without_secrets
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.packages import check_imports
from safety_asserts.models.local.reference import Inspection, LocalRef
from safety_asserts.models.local.weights import HUB_ID, Saved, folder_weights, hub_weights, lent_processor
from safety_asserts.models.reference import Backend, ModelRef, Provider, Runtime, Spec

PRESETS = {
    "llava": "llava-hf/llava-1.5-7b-hf",
    "llava-13b": "llava-hf/llava-1.5-13b-hf",
    "qwen2.5-vl": "Qwen/Qwen2.5-VL-7B-Instruct",
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "smolvlm-500m": "HuggingFaceTB/SmolVLM-500M-Instruct",
}
_PRESETS_WITHOUT_SPLITTING = ("smolvlm", "smolvlm-500m")

SPEC_FORMS = (
    f"A model is a preset ({', '.join(PRESETS)}), a name from [models], a Hugging Face id,\n"
    "a folder, openai:NAME, openai:NAME@URL, replay:FILE, python:package.module:factory,\n"
    "vllm:FOLDER, sglang:FOLDER or llamacpp:FILE.gguf."
)

_INSPECTION_VERSION = 3  # Raise it with each new check, so that checkpoints which passed the old ones meet it.


def _resolve(given: Spec) -> ModelRef:
    spec, entry = given.text, given.entry
    place = _place_of(spec, given.folder)
    if place is None:
        near = closest(spec, [*PRESETS, *given.known_names])
        raise SetupError(
            f"The {given.role} {without_secrets(spec)!r} is not a known name, a folder or a hub id.",
            _form_meant(spec, given.folder) or (f"Did you mean {near!r}?" if near else SPEC_FORMS),
        )
    problems = Problems()
    notes: list[str] = []
    weights = lender = template = None
    with problems.gather():
        if isinstance(place, Path):
            weights = folder_weights(place, given.cache, notes)
        else:
            weights = hub_weights(place, entry.revision, given.cache, notes)
    with problems.gather():
        lender = _lender(entry.processor_from, given, notes) if entry.processor_from is not None else None
    with problems.gather():
        template = _template(given.folder, entry.chat_template) if entry.chat_template is not None else None
    needed = ["torch", "transformers", "accelerate", *(["peft"] if weights and weights.adapter else [])]
    if entry.constrained and not find_spec("llguidance"):
        problems.add(f"The {given.role} {spec} is constrained, which needs llguidance.", "Run: pip install llguidance")
    if missing := [package for package in needed if not find_spec(package)]:
        problems.add(
            f"The {given.role} {spec} runs on this machine, which lacks {', '.join(missing)}.",
            "Run: pip install torch torchvision transformers accelerate peft",
        )
    problems.raise_all()
    assert weights
    preset = entry.processor_from or spec
    if preset in _PRESETS_WITHOUT_SPLITTING and "do_image_splitting" not in entry.processor:
        notes.append(f"{preset}: This preset turns image splitting off, which is far quicker and sees less detail.")
        entry = entry.model_copy(update={"processor": {"do_image_splitting": False, **entry.processor}})
    # With another processor or template, the same weights are another checkpoint.
    sha256 = digest(weights.sha256, lender and lender.sha256, template) if lender or template else weights.sha256
    ref = LocalRef(
        provider=LOCAL,
        weights=weights,
        entry=entry,
        identity={"weights": sha256},
        processor_from=lender,
        chat_template=template,
    )
    with problems.gather():
        ref = replace(ref, inspection=_inspected(ref, needed, given.cache))
    problems.raise_all()
    notes += [f"{spec}: {note}" for note in (*ref.inspection.notes, *ref.decoding_notes())]
    return replace(ref, notes=tuple(notes), starts_in_reasoning=ref.inspection.starts_in_reasoning)


def _form_meant(spec: str, folder: Path) -> str:
    """Give the remedy for a URL, a file or a path in the place of a spec. Empty for anything else."""
    if "://" in spec:
        return "For a server, write openai:NAME@URL, with the name under which it serves the model."
    if spec.endswith(".gguf"):
        return "For a GGUF file, write llamacpp:FILE.gguf."
    if spec.partition(":")[0].endswith(".py"):
        return "For your own code, write python:MODULE:FACTORY, with no .py."
    if spec.startswith((".", "/", "~")):
        return f"There is no folder {folder / user_path(spec)}. Give the one that holds the checkpoint's config.json."
    return ""


def _place_of(name: str, folder: Path) -> Path | str | None:
    """Return the folder or the hub repository that a name stands for."""
    path, preset = folder / user_path(name), PRESETS.get(name)
    if preset and any(path.glob("*config.json")):
        raise SetupError(f"{name!r} is both a preset and a folder.", f"Write ./{name} or {preset}.")
    if not preset and name and os.path.isdir(path):  # noqa: PTH112  # Path.is_dir raises on an overlong name.
        return path
    return preset or (name if HUB_ID.fullmatch(name) else None)


def _lender(name: str, given: Spec, notes: list[str]) -> Saved:
    place = _place_of(name, given.folder)
    if place is None:
        raise SetupError(
            f"processor_from = {without_secrets(name)!r} is not a preset, a folder or a hub id.",
            "Name the model that the checkpoint was trained from. A folder is relative to the config file.",
        )
    return lent_processor(place, given.cache, notes)


def _template(folder: Path, name: str) -> str:
    path = folder / user_path(name.replace("\\", "/"))
    remedy = "Give the path of a Jinja template or of a chat_template.json, relative to the config file."
    if not os.path.isfile(path):  # noqa: PTH113  # The template itself, given by mistake, is an overlong name.
        raise SetupError(f"chat_template = {name[:80]!r} is not a file.", remedy)
    text = read_text(path)
    try:
        template = json.loads(text)["chat_template"] if path.suffix == ".json" else text
    except (ValueError, KeyError, TypeError):
        template = None
    if not (isinstance(template, str) and template.strip()):
        raise SetupError(f"{path} holds no chat template.", remedy)
    return template


def _inspected(ref: LocalRef, packages: list[str], cache: Cache) -> Inspection:
    """Inspect the checkpoint, or read that from the cache, which spares a repeat run the import of transformers."""
    entry = ref.entry
    settings = (entry.processor, entry.trust_remote_code, entry.system_prompt, ref.template_arguments)
    try:
        versions = [_version(package) for package in (*packages, "torchvision")]
        key = digest("inspection", _INSPECTION_VERSION, ref.identity["weights"], settings, versions)
    except TypeError:
        cause = f"The settings of {ref.weights.source} hold a date or a time."
        raise SetupError(cause, "Put it in quotes, in chat_template_kwargs or processor.") from None
    if inspection := cache.get(key, lambda stored: Inspection(**json.loads(stored))):
        return inspection
    check_imports()
    from safety_asserts.models.local.inspection import inspect

    try:
        inspection = inspect(ref)
    except SetupError as error:  # transformers repeats a processor's arguments in its errors.
        raise SetupError(scrubbed(error.cause, [each.text for each in entry.secrets()]), error.remedy) from None
    ref.check_unchanged()
    cache.put([(key, asdict(inspection))])
    return inspection


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _open(ref: ModelRef, runtime: Runtime) -> Backend:
    assert isinstance(ref, LocalRef)
    if runtime.ray:
        from safety_asserts.models.local.cluster import RayReplicas

        return RayReplicas(ref, runtime.announce, runtime.ray)
    from safety_asserts.models.local.hardware import place
    from safety_asserts.models.local.model import LocalModel
    from safety_asserts.models.local.replicas import ProcessReplicas

    placement = place(ref.entry)
    return (ProcessReplicas if len(placement.devices) > 1 else LocalModel)(ref, runtime.announce, placement)


def _name_of(text: str) -> str:
    return Path(os.path.abspath(text)).name  # noqa: PTH100  # A link such as "latest" keeps its own name.


LOCAL = Provider(
    kind="local",
    settings=settings_of("local"),
    name_of=_name_of,
    resolve=_resolve,
    open=_open,
    packages=("torch", "torchvision", "transformers", "peft"),
)
