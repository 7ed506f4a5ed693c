"""A PNG file whose bytes follow from its pixels alone.

The cache, baselines and `verdict` know a picture by its file's hash, and zlib's output differs from build to build.
So this writes the simplest form that PNG allows: each row less the one above, in the fixed codes of RFC 1951.
"""

import struct
import zlib
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_UP_FILTER, _END_OF_BLOCK, _LONGEST_REPEAT = 2, 256, 257


def as_png(image: Image.Image) -> bytes:
    """Encode an RGB picture."""
    rows = np.asarray(image).reshape(image.height, -1)
    data = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, _UP_FILTER, axis=1).ravel()
    header = struct.pack(">IIBBBBB", *image.size, 8, 2, 0, 0, 0)
    pixels = b"\x78\x01" + _deflated(data, rows.shape[1]) + struct.pack(">I", zlib.adler32(data.data))
    return b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"IDAT", pixels) + _chunk(b"IEND", b"")


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def _deflated(data: NDArray[np.uint8], most_zeros: int) -> bytes:
    """Write each byte that is not zero, and then the run of zeros after it."""
    places = np.flatnonzero(data != 0)
    runs = np.diff(places, append=len(data)) - 1
    entries = np.column_stack([data[places], 256 + runs]).ravel()
    bits = "110" + "".join(_bytes_then_runs(most_zeros)[entries[entries != 256]].tolist()) + _code(_END_OF_BLOCK)
    return np.packbits(np.frombuffer(bits.encode(), np.uint8) & 1, bitorder="little").tobytes()


@cache
def _bytes_then_runs(most_zeros: int) -> NDArray[np.object_]:
    return np.array([*map(_code, range(256)), *map(_zeros, range(most_zeros + 1))], object)


def _zeros(count: int) -> str:
    """Return the bits of one zero, and of repeats of it."""
    if count < 4:
        return _code(0) * count
    length = min(count - 1, _LONGEST_REPEAT)
    extra = max(0, (length - 3).bit_length() - 3)
    repeat = _code(257 + 4 * extra + (length - 3 >> extra)) + f"{length - 3:08b}"[::-1][:extra] + "00000"
    return _code(0) + repeat + _zeros(count - 1 - length)


def _code(symbol: int) -> str:
    for end, offset, width in ((144, 48, 8), (256, 256, 9), (280, -256, 7)):
        if symbol < end:
            return f"{symbol + offset:0{width}b}"
    return f"{symbol - 88:08b}"
