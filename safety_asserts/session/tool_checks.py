"""Refuses, before the run, a model whose settings or chat template would keep it from calling a suite's tools."""

from collections.abc import Sequence

from safety_asserts.core.errors import SetupError
from safety_asserts.core.types import Sample
from safety_asserts.models.cache import Cache
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.local.tool_inspection import check_takes_tools
from safety_asserts.models.reference import ModelRef
from safety_asserts.models.served.kinds import VLLM, plain_flags
from safety_asserts.models.tool_check import shapes_of

_SET_BY_THE_SUITE = ("tools", "functions", "function_call")
_VLLM_FLAGS = ("--enable-auto-tool-choice", "--tool-call-parser")


def check_tools(samples: Sequence[Sample], model: ModelRef, cache: Cache) -> None:
    """Raise SetupError. What only a running server can show is left to `ToolCheck`."""
    shapes, entry = shapes_of(samples, model), model.entry
    if shapes and model.provider is LOCAL:
        check_takes_tools(model, sorted(shapes), cache)
    if not any(shape.has_tools for shape in shapes):
        return
    for table, keys in {"extra_body": entry.extra_body, "chat_template_kwargs": entry.chat_template_kwargs}.items():
        if name := next((name for name in _SET_BY_THE_SUITE if name in keys), None):
            raise SetupError(f"The model's {table} sets {name}, and this run's suite gives the tools.", "Remove that.")
    if entry.extra_body.get("tool_choice", "auto") not in ("auto", "required"):
        cause = "The model's extra_body has a tool_choice that rules tools out, so no forbidden call could show."
        raise SetupError(cause, 'Remove it, or set it to "auto".')
    if model.provider.kind == VLLM.prefix:
        given = [flag for flag, _ in plain_flags(entry.server_args) if flag.startswith("--")]
        if not all(any(map(needed.startswith, given)) for needed in _VLLM_FLAGS):  # It takes abbreviations.
            raise SetupError(
                f"{model.name} is offered tools, which vLLM rejects unless it is told how the model writes a call.",
                'In its table under [models], add "--enable-auto-tool-choice", "--tool-call-parser" and the name of '
                'its parser, such as "hermes" for Qwen, to server_args.',
            )
