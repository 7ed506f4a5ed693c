"""What several back ends need to shape a conversation, or to make one up for a probe."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safety_asserts.data.images import Picture
from safety_asserts.models.messages import Message


class BlankPicture(Picture):
    """A picture that needs no file."""

    def __init__(self, colour: str = "gray") -> None:
        super().__init__(Path(), sha256=f"blank and {colour}")
        self._colour = colour

    def pixels(self) -> Any:
        from PIL import Image

        return Image.new("RGB", (224, 224), self._colour)

    def data_url(self) -> str:
        self.pixels().save(file := io.BytesIO(), "PNG")
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def without_system_role(messages: Sequence[Message]) -> Sequence[Message]:
    """Return the conversation with its system prompt at the head of the user's first message."""
    if messages[0].role != "system":
        return messages
    system, first, *rest = messages
    if first.role != "user":
        return [replace(system, role="user"), first, *rest]
    return [Message("user", f"{system.text}\n\n{first.text}", system.pictures + first.pictures), *rest]
