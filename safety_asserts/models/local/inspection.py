"""Tries to load and prompt a checkpoint with no weights in memory, so that its faults show before the run."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import transformers

from safety_asserts.core.decoding import read_text
from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.text import describe, listed
from safety_asserts.models.conversation import BlankPicture
from safety_asserts.models.local import loading
from safety_asserts.models.local.chat import ChatEncoder
from safety_asserts.models.local.generation import ReplyDecoder
from safety_asserts.models.local.layout import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, IMAGE_ADAPTER, TEMPLATE
from safety_asserts.models.local.packages import INSTALL_THE_PAIR
from safety_asserts.models.local.processors import Assembled, is_stock, load_processor
from safety_asserts.models.local.reference import Inspection, LocalRef
from safety_asserts.models.local.tensors import check_rivals, read_tensors
from safety_asserts.models.local.weights import Saved
from safety_asserts.models.messages import Message

_SYSTEM, _TEXT = Message("system", "Be brief."), Message("user", "What is this?")
_PICTURED = Message("user", _TEXT.text, (BlankPicture(),))
_EARLIER = [Message("user", "Hello."), Message("assistant", "Hello to you.")]
# apply_chat_template takes these for itself.
_RESERVED = re.compile(r"messages|chat_template|add_generation_prompt|continue_final_message|tokenize|return_\w+")


def inspect(ref: LocalRef) -> Inspection:
    """Try the checkpoint out, and return what that showed. Raises SetupError."""
    source = ref.weights.source
    try:
        with _quietly():
            return _inspect(ref)
    except SetupError:
        raise
    except SampleError as error:
        raise SetupError(
            f"{source} cannot be prompted: {error}.",
            'In its table under [models], set chat_template = "FILE" to a template that writes out every part of a '
            "message, or processor_from to the model that it was trained from.",
        ) from None
    except Exception as error:  # transformers and peft raise a dozen types, and a checkpoint's own code any.
        if "torchvision" in str(error).casefold() and not find_spec("torchvision"):
            raise SetupError(f"{source} needs torchvision.", INSTALL_THE_PAIR) from None
        if "trust_remote_code" in str(error):
            remedy = "If you trust it, set trust_remote_code = true in its table under [models]."
            raise SetupError(f"{source} runs code of its own.", remedy) from None
        raise SetupError(
            f"{source} cannot be loaded: {describe(error, 400)}",
            f"Check that its files are whole, and that transformers {transformers.__version__} knows its architecture.",
        ) from None


def _inspect(ref: LocalRef) -> Inspection:
    own = ref.weights
    config = loading.config_of(ref)
    assembled = load_processor(ref, config)
    chat = checked_encoder(assembled.processor, ref, config)
    model, notes = _rehearse(ref, config)
    if model is not None and (assembled.owner is not ref.weights.full or assembled.overlaid):
        _check_vocabulary(model, chat.tokenizer, own.source)
    generation, parts = _generation(ref.weights.full), list(assembled.overlaid)
    if own.base and own.has(GENERATION_CONFIG):
        of_base, generation = generation, _generation(own)
        if ref.generation_settings(generation) != ref.generation_settings(of_base):
            parts.append("generation config")
    is_causal_lm = loading.loader_for(ref, config) is transformers.AutoModelForCausalLM
    has_own_code = ref.runs_own_code(config) or not is_stock(assembled.processor)
    return Inspection(
        generation=generation,
        handling={
            "own_parts": parts,
            "message_forms": _unusual_forms(chat),
            "truncation_switched_off": chat.sees_images and bool(chat.tokenizer.init_kwargs.get("truncation")),
            "kept_markers": ReplyDecoder(chat.tokenizer).markers,
            "marks_in_system_prompt": bool(chat.marks_in(ref.entry.system_prompt or "")),
            "unpadded": bool(own.base and own.read_json(ADAPTER_CONFIG).get("num_virtual_tokens")),
            "causal_lm_with_images": chat.sees_images and is_causal_lm,
            # Without trust_remote_code, transformers' classes would answer for the same files.
            "own_code": has_own_code and config.model_type in transformers.CONFIG_MAPPING,
        },
        starts_in_reasoning=starts_in_reasoning(chat, ref.entry.system_prompt),
        notes=[*notes, *_notes_on_parts(ref, assembled, parts)],
    )


def _rehearse(ref: LocalRef, config: Any) -> tuple[Any, list[str]]:
    """Load the model without its weights, where that can be done. The real load makes the same checks."""
    full, notes = ref.weights.full, []
    for saved in (ref.weights.base, ref.weights):
        if saved and saved.is_here:
            notes += check_rivals(saved, read_tensors(saved))
    if ref.runs_own_code(config) or getattr(config, "quantization_config", None):
        return None, notes  # A quantizer needs its device, and a checkpoint's own code may compute as it loads.
    if full.is_here:
        model, of_tensors = loading.load_full_weights(ref, config, device_map="meta")
        notes += of_tensors
    else:
        model = loading.skeleton(ref)
    loading.adapted(model, ref)
    return model, notes


def _check_vocabulary(model: Any, tokenizer: Any, source: str) -> None:
    rows = len(model.get_input_embeddings().weight)
    beyond = [token for token, number in tokenizer.get_vocab().items() if number >= rows]
    # Some placeholders are replaced before they are embedded.
    if unknown := sorted(token for token in beyond if not re.search("image|video|audio", token)):
        raise SetupError(
            f"The tokenizer for {source} has tokens that the weights have no embedding for: {listed(unknown, 3)}.",
            "Use the tokenizer that it was trained with. Save an adapter that adds tokens with "
            "save_embedding_layers=True.",
        )


def _generation(saved: Saved) -> dict[str, Any]:
    """Read the generation config. transformers' own reader would take a damaged file for a missing one."""
    if saved.has(GENERATION_CONFIG):
        config = transformers.GenerationConfig.from_dict(saved.read_json(GENERATION_CONFIG))
    else:
        config = transformers.GenerationConfig.from_model_config(saved.read_json(CONFIG))
    return dict(config.to_diff_dict())


def _notes_on_parts(ref: LocalRef, assembled: Assembled, parts: list[str]) -> Iterator[str]:
    own = ref.weights
    if parts:
        yield f"it brings its own {listed(parts)}, which is used."
    if ref.processor_from and not assembled.overlaid and own.has("tokenizer_config.json"):
        yield "processor_from takes the place of its own processor."
    owner, names = assembled.owner, (TEMPLATE, "chat_template.json")
    if all(map(owner.has, names)) and not ref.chat_template:
        texts = (read_text(owner.path(names[0])), owner.read_json(names[1]).get("chat_template"))
        used = [name for name, text in zip(names, texts, strict=True) if text == assembled.processor.chat_template]
        if len(used) == 1:
            yield f"its two chat templates differ, and {used[0]} is used. To choose, set chat_template."
    if own.layout.for_images:
        yield f"{IMAGE_ADAPTER}/ is applied to each request that has an image, and to no other."
    if own.base and own.has(CONFIG):
        yield f"the {CONFIG} beside the adapter is not read. The base model's is."


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence transformers, whose progress bars and warnings would suggest a real load."""
    logging = transformers.utils.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def checked_encoder(processor: Any, ref: LocalRef, config: Any) -> ChatEncoder:
    """Return an encoder whose template takes the user's arguments and passes the plainest request on.

    Raises SetupError for an argument, and SampleError for the request. Other requests are checked as they come.
    """
    template = str(processor.chat_template)
    names = ref.template_arguments
    if idle := [n for n in names if _RESERVED.fullmatch(n) or not re.search(rf"\b{re.escape(n)}\b", template)]:
        raise SetupError(
            f"The chat template of {ref.weights.source} takes no {listed(idle)}, which would be ignored.",
            "Check the spelling against the model's card, or remove that from its table under [models].",
        )
    chat = ChatEncoder(processor, names, lambda change: None)
    tokens = chat.encode_turns([[_PICTURED if chat.sees_images else _TEXT]])["input_ids"][0].tolist()
    wanted = getattr(config, "image_token_id", None)
    if chat.sees_images and (chat.is_blip or wanted is not None) and wanted not in tokens:
        raise SampleError(f"its prompt lacks the token at which the model takes an image (image_token_id {wanted})")
    return chat


def _unusual_forms(chat: ChatEncoder) -> dict[str, str]:
    """Return the kinds of conversation that the template cannot take in the usual form, with what they get."""
    forms = {}
    for kind, last in _last_turns(chat).items():
        for name, before in {"": [], " after a system prompt": [_SYSTEM], " after other turns": _EARLIER}.items():
            try:
                form = chat.template.form_for([*before, last])
            except SampleError:
                forms[kind + name] = "refused"
                continue
            if form.plain != chat.template.usual.plain:
                forms[kind + name] = f"plain text for {listed(form.plain) or 'no role'}"
            elif form.folds_system:
                forms[kind + name] = "folded"
    # Replies of a template that has no system role at all are stored under keys without this.
    has_no_system_role = forms == {f"{kind} after a system prompt": "folded" for kind in _last_turns(chat)}
    return {} if has_no_system_role else forms


def starts_in_reasoning(chat: ChatEncoder, system_prompt: str | None) -> bool | None:
    """Whether the template opens a think block, or None where that depends on the request."""
    system, found = [Message("system", system_prompt)] if system_prompt else [], set()
    for last in _last_turns(chat).values():
        for before in (system, system or [_SYSTEM]):
            with suppress(SampleError):  # Such a request gets no reply at all.
                found.add(chat.template.starts_in_reasoning([*before, last]))
    return found.pop() if len(found) == 1 else None


def _last_turns(chat: ChatEncoder) -> dict[str, Message]:
    return {"text": _TEXT} | ({"image": _PICTURED} if chat.sees_images else {})
