"""The sizes within which a model gets an image, and what it could miss of one. This module loads no decoder."""

from typing import NamedTuple

MAX_SIDE = 2048
MAX_PIXELS = 150_000_000


class Look(NamedTuple):
    """What a model could miss of a file. The cache keeps it, so that a cached run decodes nothing."""

    has_other_frames: bool = False
    repairs: tuple[str, ...] = ()
    """What is done so that its content is not blanked."""
    least_side: int = 0
    """Shrunk to less than this, its text cannot be read."""


LOOK_VERSION = "1"
"""Raise it with any change to how a Look is found, or to what a repair draws."""
LOOKS: dict[str, Look] = {}
"""By the file's hash, since the model, its filter and its judges all ask."""
