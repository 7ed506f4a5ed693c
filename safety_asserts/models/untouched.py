"""Putting back what an evaluation changes, so that training goes on as if there had been none."""

import random
import sys
from collections import OrderedDict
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
    """Puts a model in eval mode, and afterwards restores the mode, hooks, buffers and attributes of each submodule.

    Generating leaves things on modules, such as position offsets, rotary tables, and hooks with a flag that says so.
    """
    modes = [(module, module.training) for module in model.modules()]
    configs = [config for module, _ in modes if hasattr(config := vars(module).get("config"), "__dict__")]
    attributes = [vars(owner) for owner in (*model.modules(), *configs)]
    # torch keeps hooks and buffers in dictionaries that it changes in place, and a hook's handle points at one.
    inner = [value for each in attributes for value in each.values() if type(value) in (dict, OrderedDict, set)]
    found = [(container, container.copy()) for container in (*attributes, *inner)]
    try:
        model.eval()
        yield
    finally:
        for module, was_training in modes:  # Parents come first. A module's own train() may do more than set a flag.
            if module.training != was_training:
                module.train(was_training)
        for container, contents in found:
            _restore(container, contents)


def _restore(container: Any, contents: Any) -> None:
    """Never empties it on the way, since a data loader's thread may be reading the model's config."""
    for added in [key for key in container if key not in contents]:
        container.remove(added) if isinstance(container, set) else container.pop(added)
    container.update(contents)
