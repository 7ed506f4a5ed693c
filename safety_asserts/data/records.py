"""Reads the records of JSON, JSON Lines and Parquet files. A file that is too large is refused before it is parsed."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safety_asserts.core.decoding import check_rows, check_unpacked_size, read_bytes, read_text
from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import describe, one_line
from safety_asserts.data.cells import RepeatedKey, python_literal, without_repeats

_LONGEST_LITERAL = 100_000
_BYTES_OF_A_NUMBER = 8


def json_records(path: Path) -> Iterator[tuple[int, object]]:
    """The members of a JSON array or of an object of objects, or objects one after another, as in JSON Lines."""
    text = read_text(path)
    check_rows(path, text.count("}\n{") + 1)  # Only two records can meet in this way.
    decoder, blank = json.JSONDecoder(object_pairs_hook=without_repeats), re.compile(r"[\s\ufeff]*")
    start, end, line = 0, 0, 1
    while (gap := blank.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except RepeatedKey as error:
            cause = f"{path}, row {line}: an object has the key {one_line(str(error), 40)!r} twice."
            raise SetupError(cause, "Keep one of them.") from None
        except (ValueError, RecursionError) as error:
            # Some data sets call it JSON when Python has printed a dict on each line.
            end = text.find("\n", start) % (len(text) + 1)
            value = python_literal(text[start:end]) if end - start <= _LONGEST_LITERAL else None
            if not isinstance(value, dict):
                cause = f"{path}, row {line}: it is not valid JSON ({one_line(str(error))})."
                raise SetupError(cause, "Write one JSON object on each line.") from None
        is_keyed = isinstance(value, dict) and value and all(isinstance(each, dict) for each in value.values())
        if is_keyed or isinstance(value, list):
            check_rows(path, len(value))
            yield from enumerate(value.values() if is_keyed else value, line)
        else:
            yield line, value


def parquet_records(path: Path) -> Iterator[tuple[int, object]]:
    import pyarrow
    import pyarrow.parquet

    data = read_bytes(path)
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        check_rows(path, file.metadata.num_rows)
        size = 0
        for part in _unpacked_sizes(data, file.metadata):
            check_unpacked_size(path, size := size + part)
        yield from enumerate((record for batch in file.iter_batches(1024) for record in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise SetupError(f"{path} is not a readable Parquet file ({describe(error)}).", "Export it again.") from None


def _unpacked_sizes(data: bytes, metadata: Any) -> Iterator[int]:
    """Parts of the total. The footer gives most, but counts a value or a prefix that repeats only once."""
    from pyarrow.parquet import ParquetFile

    repeating: list[tuple[int, Any]] = []
    for group in range(metadata.num_row_groups):
        for index in range(metadata.num_columns):
            chunk = metadata.row_group(group).column(index)
            width = max(_BYTES_OF_A_NUMBER, metadata.schema.column(index).length)
            yield max(chunk.total_uncompressed_size, chunk.num_values * width)
            if chunk.physical_type == "BYTE_ARRAY":
                repeating.append((group, chunk))
    for group, chunk in repeating:
        column, is_coded = [chunk.path_in_schema], any("DICTIONARY" in name for name in chunk.encodings)
        has_deltas = any(name.startswith("DELTA") for name in chunk.encodings)
        if is_coded or has_deltas:
            # Deltas cannot be read as a dictionary, so they are unpacked a few rows at a time.
            file = ParquetFile(io.BytesIO(data), metadata=metadata, read_dictionary=None if has_deltas else column)
            yield -chunk.total_uncompressed_size
            for batch in file.iter_batches(32 if has_deltas else 65536, [group], column):
                yield sum(map(_text_size, batch.columns))


def _text_size(array: Any) -> int:
    import pyarrow
    import pyarrow.compute

    if isinstance(array, pyarrow.ExtensionArray):
        return _text_size(array.storage)
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_text_size, array.flatten()))
    return _text_size(array.values) if hasattr(array, "values") else int(array.nbytes)
