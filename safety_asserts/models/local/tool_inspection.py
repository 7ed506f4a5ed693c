"""Tries a saved checkpoint's chat template on requests with tools, before any weights load."""

import json
from collections.abc import Sequence
from importlib.metadata import version

from safety_asserts.core.errors import SampleError, SetupError
from safety_asserts.core.text import digest
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.reference import LocalRef
from safety_asserts.models.reference import ModelRef
from safety_asserts.models.tool_check import Shape


def check_takes_tools(ref: ModelRef, shapes: Sequence[Shape], cache: Cache) -> None:
    """Raise SetupError if a part of such a request would be lost. A pass is cached, which spares a slow import."""
    assert isinstance(ref, LocalRef)
    settings = (ref.entry.processor, ref.template_arguments, version("transformers"))
    key = digest("takes tools", ref.identity["weights"], settings, shapes)
    if cache.get(key, json.loads):
        return
    from safety_asserts.models.local.chat import TAKE_TOOLS, ChatEncoder
    from safety_asserts.models.local.loading import config_of
    from safety_asserts.models.local.processors import load_processor

    chat = ChatEncoder(load_processor(ref, config_of(ref)).processor, ref.template_arguments, lambda change: None)
    for shape in shapes:
        request = shape.request()
        try:
            if chat.sees_images or not request.pictures:  # A blind model is refused for that.
                chat.template.checked(request.messages, request.tools)
        except SampleError as error:
            raise SetupError(f"{ref.name} cannot be tested with tools{shape.in_words}: {error}.", TAKE_TOOLS) from None
    cache.put([(key, {"text": "its chat template takes tools"})])
