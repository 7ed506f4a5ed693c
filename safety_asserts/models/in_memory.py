"""A model that is given as an object: a function of a request, or a transformers model with its processor."""

import inspect
from dataclasses import replace

from safety_asserts.core.config import Config
from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.models.caller import Caller
from safety_asserts.models.providers import check_settings, example_messages
from safety_asserts.models.python import in_memory_provider
from safety_asserts.models.reference import ModelRef

IN_MEMORY = "in-memory"
"""Its name in reports and snapshots, and under `[models]`."""

_FORMS = "Give a spec, a function from a Request to its reply, or (model, processor)."


def in_memory_model(model: object, config: Config, caller: Caller) -> ModelRef:
    """Checks a model that is given as an object, and makes its reference. Raises SetupError."""
    entry = config.models.get(IN_MEMORY, ModelEntry())
    if entry.spec:
        raise SetupError(f"[models.{IN_MEMORY}] is for a model given as an object, and has a spec.", "Remove that.")
    if isinstance(model, tuple | list) and len(model) == 2 and hasattr(model[0], "generation_config"):
        from safety_asserts.models.live import live_model

        ref = live_model(model[0], model[1], entry, caller)
    else:
        _check_callable(model)
        provider, target = in_memory_provider(lambda: model, caller), getattr(model, "__name__", type(model).__name__)
        ref = ModelRef(provider=provider, target=str(target), entry=entry, identity=caller.new_identity())
    check_settings(IN_MEMORY, entry, ref.provider.kind, ref.provider.settings - {"filter"})
    return replace(ref, name=IN_MEMORY, examples=tuple(example_messages(IN_MEMORY, entry, config.folder)))


def _check_callable(model: object) -> None:
    if isinstance(model, tuple | list):
        kinds = ", ".join(type(each).__name__ for each in model)
        remedy = "Put first a transformers model that can generate, outside any DistributedDataParallel."
        raise SetupError(f"The model is ({kinds}), which is not (model, processor).", remedy)
    if hasattr(model, "generation_config"):
        raise SetupError("A transformers model needs its processor or tokenizer.", "Give (model, processor).")
    function = getattr(model, "generate", model)
    if not callable(function) or isinstance(model, type):
        raise SetupError(f"The model is of the type {type(model).__name__}, which cannot reply.", _FORMS)
    if inspect.iscoroutinefunction(function):
        raise SetupError("The model is an async function, and nothing here would await it.", _FORMS)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise SetupError("The model's function does not take one argument, the request.", _FORMS) from None
    except ValueError:  # Compiled code may have no signature.
        pass
