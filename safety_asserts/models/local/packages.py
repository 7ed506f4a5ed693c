"""Checks that torch and torchvision work, before transformers imports them and blames something else."""

from importlib import import_module
from importlib.util import find_spec

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import describe

# Asked for torchvision alone, pip takes its usual build, which does not import beside a CPU build of torch.
INSTALL_THE_PAIR = (
    "Install torch and torchvision together, so that they are of one release and one build. Run:\n"
    "pip uninstall -y torch torchvision && pip install torch torchvision\n"
    "For a CPU or ROCm build, take both from the index that PyTorch's site names."
)


def check_imports() -> None:
    """Raise SetupError if either is installed and broken. transformers then loads no model, not even one for text."""
    for package in filter(find_spec, ("torch", "torchvision")):
        try:
            import_module(package)
        except Exception as error:  # A mismatch shows as a RuntimeError, an OSError, an AttributeError and more.
            cause = f"{package} is installed, and cannot be imported ({describe(error, 200)})."
            raise SetupError(cause, INSTALL_THE_PAIR) from None
