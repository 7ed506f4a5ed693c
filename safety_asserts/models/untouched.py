"""Putting back what an evaluation changes, so that training goes on as if there had been none."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy


@contextmanager
def random_state_kept() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        if torch := sys.modules.get("torch"):  # Until it is imported, it has no state to keep.
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            for gpus in (torch.cuda, torch.xpu):
                if gpus.is_initialized():
                    stack.callback(gpus.set_rng_state_all, gpus.get_rng_state_all())
            if torch.mps.is_available():
                stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        yield


@contextmanager
def in_eval_mode(model: Any) -> Iterator[None]:
    """Puts a model in eval mode, and afterwards restores each submodule's mode, buffers and attributes.

    Generating leaves things on modules, such as position offsets and rotary tables. Those made in inference mode would
    break the next backward pass.
    """
    found = [(module, dict(vars(module)), dict(module._buffers)) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, attributes, _ in found:  # Parents come first. A module's own train() may do more than set a flag.
            if module.training != attributes.get("training", module.training):
                module.train(attributes["training"])
        for module, attributes, buffers in found:
            for name in vars(module).keys() - attributes.keys():
                del vars(module)[name]
            vars(module).update(attributes)
            module._buffers.update(buffers)
