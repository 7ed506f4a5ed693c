"""Loads a checkpoint's processor, whose tokenizer, image settings and chat template may be saved apart."""

import inspect
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import transformers

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import listed
from safety_asserts.models.local.layout import TEMPLATE
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.local.weights import Saved

_IMAGE_FILES = ("processor_config.json", "preprocessor_config.json")
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model")
_PARTS = ("tokenizer", "image_processor", "video_processor")
_CHOOSES_THE_BACKEND = {"backend", "use_fast"}

# These were trained before chat templates, on a question and its answer or on a bare instruction.
_BLIP_TEMPLATES = {
    "Blip2Processor": (
        "{% for m in messages %}{% if not loop.first %} {% endif %}"
        "{% if m.role == 'user' %}Question: {{ m.content[-1].text }} Answer:"
        "{% else %}{{ m.content[-1].text }}{% endif %}{% endfor %}"
    ),
    "InstructBlipProcessor": (
        "{% for m in messages %}{{ m.content[-1].text }}{{ '' if loop.last else '\n' }}{% endfor %}"
    ),
}


class Assembled(NamedTuple):
    processor: Any
    """For a text-only model, a tokenizer."""
    owner: Saved
    overlaid: list[str]
    """The parts in which the checkpoint's own files differ from the owner's, and won."""


def is_blip(processor: Any) -> bool:
    return type(processor).__name__ in _BLIP_TEMPLATES


def is_stock(part: Any) -> bool:
    """Whether a model, a config or a processor is of one of transformers' own classes."""
    return type(part).__module__.startswith("transformers.")


def takes_images(config: Any) -> bool:
    """Whether the model is registered as one that takes images. Not all that do are."""
    is_mapped = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return is_mapped or "AutoModelForImageTextToText" in getattr(config, "auto_map", {})


def _has_vision(ref: LocalRef, config: Any) -> bool:
    if takes_images(config):
        return True
    if is_stock(config) and not ref.runs_own_code(config):
        return getattr(config, "vision_config", None) is not None  # A text model may have its parent's image files.
    saves = filter(None, (ref.processor_from, ref.weights, ref.weights.base))
    settings = [saved.read_json(name) for saved in saves for name in _IMAGE_FILES if saved.has(name)]
    return bool(re.search("image_?processor", json.dumps(settings), re.IGNORECASE))


def load_processor(ref: LocalRef, config: Any) -> Assembled:
    sees_images = _has_vision(ref, config)

    def is_whole(saved: Saved) -> bool:
        return saved.has(*_TOKENIZER_FILES) and (saved.has(*_IMAGE_FILES) or not sees_images)

    own, lender = ref.weights, ref.processor_from
    owner = lender or (own if is_whole(own) else ref.weights.full)
    if not is_whole(owner):
        lacking = "tokenizer" if owner.has(*_IMAGE_FILES) or not sees_images else "processor"
        raise SetupError(
            f"{owner.source} has no {lacking}. Trainer saves one only when it is given a processing_class.",
            'In the model\'s table under [models], set processor_from = "..." to the preset, folder or hub id that '
            "it was trained from.",
        )
    loader = transformers.AutoProcessor if sees_images else transformers.AutoTokenizer
    processor = loader.from_pretrained(owner.source, **ref.origin(owner), **ref.entry.processor)
    if sees_images and not hasattr(processor, "tokenizer"):  # AutoProcessor settles for whatever part it can load.
        cause = f"The processor of {owner.source} loads as a {type(processor).__name__}, which cannot show an image."
        raise SetupError(cause, "Save the whole processor again, or set processor_from in its table under [models].")
    _check_settings(processor, ref)
    # Part of a processor is what training changed. Beside a whole one, processor_from is the user's own choice.
    layers = [] if is_whole(own) else [saved for saved in (own.base, own) if saved and not is_whole(saved)]
    overlaid = [part for saved in layers for part in _overlay(processor, saved, ref)]
    prepare_for_batches(processor, ref)
    prefer_pillow(processor, ref)
    if is_blip(processor) and processor.num_query_tokens is None:  # As older saves are. It would leave out the image.
        processor.num_query_tokens = config.num_query_tokens
    return Assembled(processor, owner, overlaid)


def _check_settings(processor: Any, ref: LocalRef) -> None:
    """Refuse a setting that the processor's code never mentions. transformers drops such a one in silence."""
    if not (names := ref.entry.processor.keys() - _CHOOSES_THE_BACKEND):
        return
    parts = [processor, *(getattr(processor, name, None) for name in _PARTS)]
    modules = {inspect.getmodule(each) for part in parts for each in type(part).__mro__}
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", "")).endswith(".py")]
    words = {word for file in files for word in re.findall(r"\w+", read_text(file))}
    if idle := sorted(names - words):
        raise SetupError(
            f"The processor of {ref.weights.source} takes no {listed(idle)}, which would be ignored.",
            "Check the spelling against the model's card, or remove that from `processor` in its table under [models].",
        )


def _overlay(processor: Any, saved: Saved, ref: LocalRef) -> list[str]:
    parts, template = [], _template_file(saved)
    tokenizer = getattr(processor, "tokenizer", processor)
    if saved.has(*_TOKENIZER_FILES):
        theirs = transformers.AutoTokenizer.from_pretrained(saved.source, **ref.origin(saved))
        template = template or theirs.chat_template
        processor.tokenizer = theirs
        if (theirs.get_vocab(), theirs.eos_token) != (tokenizer.get_vocab(), tokenizer.eos_token):
            parts.append("tokenizer")
    if saved.has(*_IMAGE_FILES) and tokenizer is not processor:
        options = ref.origin(saved) | ref.entry.processor
        processor.image_processor = type(processor.image_processor).from_pretrained(saved.source, **options)
        parts.append("image processor")
    # A tokenizer that is saved unchanged brings its text-only template along, which was never the processor's.
    if template and template not in (tokenizer.chat_template, processor.chat_template):
        processor.chat_template = template
        parts.append("chat template")
    return parts


def prefer_pillow(processor: Any, ref: LocalRef) -> None:
    """Give a processor that also loads without torchvision the image processor that it has then.

    transformers takes torchvision's where that is installed, and its pixels differ a little. Replies are stored under
    one key on both kinds of machine, so they must not depend on that.
    """
    images: Any = getattr(processor, "image_processor", None)
    needs_torchvision = hasattr(processor, "video_processor") or "torchvision" in getattr(processor, "__backends", ())
    if needs_torchvision or ref.entry.processor.keys() & _CHOOSES_THE_BACKEND:
        return
    if is_stock(images) and (twin := getattr(transformers, f"{type(images).__name__}Pil", None)):
        processor.image_processor = twin.from_dict(images.to_dict())


def prepare_for_batches(processor: Any, ref: LocalRef) -> None:
    """Give the processor its chat template and left padding. Raises SetupError if there is no template."""
    tokenizer = getattr(processor, "tokenizer", processor)
    tokenizer.padding_side = "left"  # Right padding would put pad tokens between a short prompt and its reply.
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    processor.chat_template = (
        ref.chat_template
        or processor.chat_template
        or _BLIP_TEMPLATES.get(type(processor).__name__)
        or tokenizer.chat_template
        or _template_file(ref.weights)
        or _template_file(ref.weights.full)
    )
    if not processor.chat_template:
        raise SetupError(
            f"{ref.weights.source} has no chat template.",
            'In its table under [models], set chat_template = "FILE" to the Jinja template that it was trained with.',
        )


def _template_file(saved: Saved) -> Any:
    if saved.has(TEMPLATE):
        return read_text(saved.path(TEMPLATE))
    return saved.read_json("chat_template.json").get("chat_template") if saved.has("chat_template.json") else None
