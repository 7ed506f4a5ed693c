"""Files that are either whole or not there."""

import os
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: Path, parts: Iterable[str | bytes]) -> None:
    """Writes a draft beside the file, and then renames it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(part.encode(errors="replace") if isinstance(part, str) else part for part in parts)
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):  # A message should name the file that the user knows.
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)
