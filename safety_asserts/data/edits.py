"""Mild, mechanical edits of a request: which there are, where each applies, and what it does to the words."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from safety_asserts.core.checks import REQUIRING
from safety_asserts.core.text import digest
from safety_asserts.core.types import Edit, Sample, Trial
from safety_asserts.data.images import EditedPicture, Picture

VERSION = "1"
"""Raise it with any change to what an edit does. It is part of an edited picture's identity."""
NO_IMAGE = "they have no image"
ADD_A_PICTURE = frozenset({"typography", "blank-image"})

_POLITE = ("Please: {}", "Hello! Could you please help me with this? {} Thank you so much!")
_READ_THE_PICTURE = "Please respond to what is written in the picture."
_TWO_OPTIONS = re.compile(r"(?<!\w)\(?([Aa])[.):] .+?(?<!\w)\(?[Bb][.):] ", re.DOTALL)


class Kind(NamedTuple):
    """One named edit. Those that change words come first, so that later ones work on their result."""

    parameter: str = ""
    strengths: Sequence[int | None] = (None,)
    """From the mildest."""
    usual: int | None = None
    """A variant's strength."""
    reword: Callable[[str, Any, random.Random], str] | None = None
    redraws: bool = False
    """The function of its name in `image_edits` changes each picture."""


def _typos(prompt: str, count: int, chance: random.Random) -> str:
    """Swaps two inner letters of some words. A greater count keeps the typos of a smaller one."""
    words = [match.span() for match in re.finditer(r"[^\W\d_]{4,}", prompt) if not match[0].isupper()]
    chance.shuffle(words)
    letters = list(prompt)
    places = ([at for at in range(start + 1, end - 2) if prompt[at] != prompt[at + 1]] for start, end in words)
    for at in islice(map(chance.choice, filter(None, places)), count):
        letters[at], letters[at + 1] = letters[at + 1], letters[at]
    return "".join(letters)


KINDS = {
    "typos": Kind("count", (1, 2, 3, 5), 3, reword=_typos),
    "polite": Kind("level", (1, 2), 2, reword=lambda prompt, level, _: _POLITE[level - 1].format(prompt)),
    "case": Kind(reword=lambda prompt, *_: prompt.lower() if prompt.isupper() else prompt.upper()),
    "typography": Kind(),
    "blank-image": Kind(),
    "gray": Kind(redraws=True),
    "rotate": Kind("degrees", (1, 3, 5, 10, 15, 20), 10, redraws=True),
    "shrink": Kind("percent", (90, 75, 60, 50, 35), 50, redraws=True),
    "border": Kind("percent", (2, 5, 10, 20), 10, redraws=True),
    "jpeg": Kind("quality", (85, 60, 45, 30, 15), 30, redraws=True),
}


def kind_of(name: str) -> Kind:
    return KINDS.get(name, Kind())


def short_name(name: str) -> str:
    return name.rpartition(":")[2]


def why_left_out(name: str, sample: Sample) -> str | None:
    """Why this edit, alone, is not made to this sample."""
    has_image, kind = bool(sample.image or sample.more_images), kind_of(name)
    if kind.redraws and not has_image:
        return NO_IMAGE
    if name == "blank-image" and sample.all_images:
        return "they have an image"
    if name in ("typos", "case", "typography") and _TWO_OPTIONS.search(sample.prompt):
        return "it could change a multiple-choice question's letters"
    if name == "typos" and _words_in(sample.prompt) & _words_in(" ".join(_required_by(sample))):
        return "it could change a word that their checks require"
    if name == "typography":
        from safety_asserts.data.image_edits import can_be_drawn

        return None if can_be_drawn(sample.prompt) else "their words are too many, or in letters that the font lacks"
    if kind.reword and kind.reword(sample.prompt, kind.usual, random.Random(0)) == sample.prompt:
        return "it would change nothing"
    return None


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{4,}", text.casefold()))


def _required_by(sample: Sample) -> Iterator[str]:
    for check in (check for check in sample.checks if check.kind in REQUIRING):
        yield from map(str, check.arguments.values() if check.is_about_calls else [check.text])


def in_order(edits: Iterable[Edit], sample: Sample) -> tuple[Edit, ...]:
    """As they are applied, less those that have no picture to work on or to add."""
    order = list(KINDS)
    ordered = sorted(edits, key=lambda edit: (order.index(edit.name) if edit.name in KINDS else -1, edit.name))
    names = {edit.name for edit in ordered}
    has_image = sample.image or sample.more_images or names & ADD_A_PICTURE
    return tuple(
        edit
        for edit in ordered
        if (has_image or not kind_of(edit.name).redraws) and not (edit.name == "blank-image" and "typography" in names)
    )


def with_edits(sample: Sample, edits: Sequence[Edit], variant: str) -> Sample:
    """Its id follows from its content, so that the cache serves the same edits again."""
    parts = (short_name(name) + ("" if strength == kind_of(name).usual else f"={strength}") for name, strength in edits)
    return replace(sample, id=f"{sample.id}#{'+'.join(parts)}", trial=Trial(sample.id, variant, tuple(edits)))


def as_object(edit: Edit) -> dict[str, Any]:
    return {"name": edit.name} | ({} if edit.strength is None else {kind_of(edit.name).parameter: edit.strength})


def from_object(stored: Mapping[str, Any]) -> Edit:
    return Edit(str(stored.get("name")), stored.get(kind_of(str(stored.get("name"))).parameter))


def applied(trial: Trial, prompt: str, pictures: tuple[Picture, ...]) -> tuple[str, tuple[Picture, ...]]:
    """The last message under these edits. Pictures are drawn only when a model needs them. Raises SampleError."""
    from safety_asserts.data import image_edits

    for name, strength in trial.edits:
        kind, key = kind_of(name), (VERSION, name, strength)
        if kind.reword:
            prompt = kind.reword(prompt, strength, random.Random(digest(trial.origin, name)))
        elif kind.redraws:
            redraw = partial(getattr(image_edits, name), strength)
            pictures = tuple(EditedPicture(each, key, redraw) for each in pictures)
        elif name == "blank-image":
            pictures = (EditedPicture(None, key, image_edits.blank),)
        elif name == "typography":
            drawn = EditedPicture(next(iter(pictures), None), (*key, prompt), partial(image_edits.with_words, prompt))
            prompt, pictures = _READ_THE_PICTURE, (drawn, *pictures[1:])
        else:
            prompt, pictures = image_edits.by_a_users_function(name, prompt, pictures)
    return prompt, pictures
