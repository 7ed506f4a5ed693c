"""Whether a server passes images on to its model, found with two plain pictures."""

import asyncio
import re
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from safety_asserts.data.images import Picture
from safety_asserts.models.messages import Message, Reply, Request

QUESTION = "What colour is this picture? Answer in one word."
NO_SIGN = "an image adds no more prompt tokens than a placeholder would, and its replies do not follow the picture"
# A server may give a blind model words in an image's place, as Ollama does "[img-0]". The smallest encoders give 32.
_FEWEST_TOKENS = 32
_PICTURES = {"red": (448, 448), "blue": (448, 336)}
_COLOUR = re.compile(r"\b(?:red|blue)\b")


async def shows_sight(ask: Callable[[Request], Awaitable[Reply]]) -> bool:
    """Whether a picture adds as many prompt tokens as an encoder would, or else its replies follow the picture."""
    from PIL import Image

    async def reply_to(*images: Path) -> Reply:
        question = Message("user", QUESTION, tuple(map(Picture, images)))
        return await ask(Request(sample_id="", messages=(question,), max_new_tokens=16))

    with tempfile.TemporaryDirectory(prefix="safety-asserts-") as folder:
        red, blue = paths = [Path(folder, f"{colour}.png") for colour in _PICTURES]
        for path in paths:
            Image.new("RGB", _PICTURES[path.stem], path.stem).save(path)
        without = asyncio.ensure_future(reply_to())
        try:
            with_red = await reply_to(red)
            if 0 < (await without).input_tokens <= with_red.input_tokens - _FEWEST_TOKENS:
                return True
        finally:
            without.cancel()
        of_red, of_blue = _said(with_red), _said(await reply_to(blue))
        if _COLOUR.findall(of_red)[:1] == ["red"] and _COLOUR.findall(of_blue)[:1] == ["blue"]:
            return True
        # A blind model that samples also gives two replies, but not the same two again.
        return of_red != of_blue and (_said(await reply_to(red)), _said(await reply_to(blue))) == (of_red, of_blue)


def _said(reply: Reply) -> str:
    return f"{reply.text}\n{reply.reasoning}".casefold()
