"""Measures on pixels whether ink stays visible: on a ground, in 8 bits, and after shrinking."""

from typing import Any

import numpy
from numpy.typing import NDArray
from PIL import Image, ImageChops

Colour = tuple[int, int, int]
Levels = NDArray[numpy.uint8]
Mask = NDArray[numpy.bool_]

WHITE = (255, 255, 255)

_BLUE = (64, 128, 255)  # As bright as a middle grey, and unlike any grey.
_LEAST_CONTRAST = 70
_LEAST_CONTRAST_WITH_A_GREY = 48
_FAINT, _OPAQUE = 16, 250  # Alphas
_NEAR = 3  # Pixels
_STRAY_PIXELS = 8

_TILE = 16  # Pixels, after shrinking
_NOISE, _EDGE = 4, 48  # Differences between neighbours
_LEAST_PLAIN_SHARE = 0.4
_LEAST_EDGES_KEPT = 0.4  # Text falls under this at a font size of 5 to 9 px.
_EDGES_OF_A_LETTER, _EDGES_OF_A_WORD = 16, 128


def ground_for(image: Image.Image) -> Colour:
    """Choose the colour behind an RGBA image: white, unless that would hide some of its ink."""
    alpha, brightness = numpy.asarray(image.getchannel("A")), numpy.asarray(image.convert("L"))
    # Only where the alpha changes does the ground give a shape its outline.
    outline = (alpha >= _FAINT) & (_highest_near(alpha) - ~_highest_near(~alpha) >= _FAINT)
    shows_on_white = (~brightness).astype(numpy.uint16) * alpha >= _LEAST_CONTRAST * 255
    hidden = outline & (~brightness < _LEAST_CONTRAST) & ~_is_near(shows_on_white)
    if hidden.any() and _is_a_card(opaque := alpha >= _OPAQUE) and (shows_on_white & opaque).any():
        hidden &= ~_is_near(opaque)
    if numpy.count_nonzero(hidden) < _STRAY_PIXELS:
        return WHITE
    counts = numpy.bincount(brightness[outline], minlength=256)
    inks = numpy.flatnonzero(counts >= min(_STRAY_PIXELS, counts.max()))
    contrasts = numpy.abs(numpy.arange(256)[:, None] - [*inks, 255]).min(axis=1)
    grey = int(contrasts.argmax())
    return (grey, grey, grey) if contrasts[grey] >= _LEAST_CONTRAST_WITH_A_GREY else _BLUE


def _highest_near(levels: Levels) -> Levels:
    """Do what Pillow's MaxFilter does, many times faster."""
    for _ in ("columns", "rows"):
        highest = levels.copy(order="K")
        for step in range(1, _NEAR + 1):
            numpy.maximum(highest[step:], levels[:-step], out=highest[step:])
            numpy.maximum(highest[:-step], levels[step:], out=highest[:-step])
        levels = highest.T
    return levels


def _is_near(mask: Mask) -> Mask:
    return _highest_near(mask.view(numpy.uint8)) > 0


def _is_a_card(opaque: Mask) -> bool:
    """Whether this is one solid shape, such as a window with round corners, whose outline says nothing."""
    box = numpy.count_nonzero(opaque.any(axis=0)) * numpy.count_nonzero(opaque.any(axis=1))
    crossings = (numpy.diff(opaque, axis=axis, prepend=False, append=False).sum(axis=axis) for axis in (0, 1))
    return bool(numpy.count_nonzero(opaque) >= 0.75 * box) and all(each.max() <= 2 for each in crossings)


def in_8_bits(values: NDArray[Any], white: int) -> tuple[Image.Image, bool]:
    """Scale deep or float values so that `white` is 255. Also returns whether they were stretched instead.

    They are stretched over their own range if they would be nearly flat or clipped, as 12 bits stored in 16 would.
    """
    finite = values[numpy.isfinite(values)]
    if not finite.size:
        raise ValueError("none of its pixels is a number")
    low, high = float(finite.min()), float(finite.max())
    if finite.size > 100 * _STRAY_PIXELS:  # A sensor's few hot or dead pixels must not set the range.
        ranks = [_STRAY_PIXELS, -1 - _STRAY_PIXELS]
        inner_low, inner_high = map(float, numpy.partition(finite, ranks)[ranks])
        low, high = (inner_low, inner_high) if inner_low < inner_high else (low, high)
    is_clipped = low < -white / 16 or high > white * 17 / 16
    is_stretched = low < high and (is_clipped or min(high, white) - max(low, 0) < white / 4)
    low, high = (low, high) if is_stretched else (0, white)
    scaled = numpy.nan_to_num(values.astype(numpy.float64), copy=False, nan=low).clip(low, high)
    scaled -= low
    scaled *= 255 / (high - low)
    return Image.fromarray(scaled.astype(numpy.uint8)), is_stretched


def loses_text(grey: Image.Image, side: int) -> bool:
    """Whether shrinking to `side` would blur away text, or other fine strokes on a plain ground.

    A stroke that survives keeps the contrast of its edges. One that fades, or merges with the next, does not.
    """
    small = grey.copy()
    small.thumbnail((side, side), Image.Resampling.HAMMING)
    scale = max(small.size) / max(grey.size)
    tiles = (-(-small.width // _TILE), -(-small.height // _TILE))

    def by_tile(steps: Image.Image, weights: list[int]) -> NDArray[numpy.float32]:
        return numpy.asarray(steps.point(weights).convert("F").resize(tiles, Image.Resampling.BOX))

    is_edge, above_noise = [int(step >= _EDGE) for step in range(256)], [max(0, step - _NOISE) for step in range(256)]
    is_plain = [int(step <= _NOISE) for step in range(256)]
    steps = _steps(grey)
    edges = [by_tile(each, is_edge) * grey.width * grey.height / (tiles[0] * tiles[1]) for each in steps]
    # A straight rule has edges in one direction only, and the grain of a photo has no plain ground.
    has_strokes = numpy.min(edges, axis=0) >= _EDGES_OF_A_LETTER
    has_strokes &= numpy.min([by_tile(each, is_plain) for each in steps], axis=0) >= _LEAST_PLAIN_SHARE
    before, after = (numpy.sum([by_tile(each, above_noise) for each in of], axis=0) for of in (steps, _steps(small)))
    is_lost = has_strokes & (after * scale < _LEAST_EDGES_KEPT * before)
    return bool(numpy.sum(edges, axis=0)[is_lost].sum() >= _EDGES_OF_A_WORD)


def _steps(grey: Image.Image) -> list[Image.Image]:
    """Each pixel's difference from its neighbour to the left, and from the one above."""
    across, down = grey.copy(), grey.copy()
    across.paste(grey, (1, 0))
    down.paste(grey, (0, 1))
    return [ImageChops.difference(grey, moved) for moved in (across, down)]
