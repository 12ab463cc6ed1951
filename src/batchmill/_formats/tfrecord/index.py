"""A file's index: where its records are and how long their features are, and its stored form."""

from __future__ import annotations

import json
import struct
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from ..._columns.column import Array, as_bytes, constant
from ..._kernels.codes import Words
from .names import Key
from .stream import MAX_RECORD_BYTES, Loss

VERSION = 2  # Version 1 is the same, but never lists the records of a rare feature.
_MAGIC = b"batchmill index\n"
_PREAMBLE = struct.Struct("<16sIII")  # magic, version, CRC-32 of all that follows, size of the JSON
_DTYPES = ("uint8", "uint16", "uint32", "int64")


@dataclass(frozen=True)
class Stored:
    """What one file holds of one feature."""

    kinds: dict[int, int]  # each kind that has values, with the first record that does; else any empty kind
    present: int  # records that have the key
    width: int | None  # of a feature list's steps: 0 if they differ or are empty, None if there are none
    counts: Array  # values in each record
    sizes: Array  # steps in a feature list, or else bytes in a bytes list
    records: Array | None = None  # If it is rare, those that have it. `counts` and `sizes` then cover only those.


def is_rare(present: int, records: int) -> bool:
    """Whether listing the records that have a feature takes less room than a count for every record."""
    return 16 * present < records


@dataclass(frozen=True)
class Index:
    """Record i starts at byte `sum(spans[:i + 1])` of the plain file. Its frame ends within the next span.

    Its CRC is kept so that a record read through a stale index is noticed, although its frame is sound.
    """

    spans: Array
    crcs: Words
    features: dict[Key, Stored]
    losses: list[Loss] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.crcs)

    @property
    def plain_size(self) -> int:
        return int(self.spans.sum(dtype=np.int64))


def dump_index(index: Index, file_id: str) -> bytes:
    """The stored form of the index of the file whose size and ends are summed up by `file_id`."""
    arrays = [as_bytes(index.crcs)]

    def describe(array: Array) -> int | str:
        if array.strides == (0,) and len(array):
            return int(array[0])
        arrays.append(as_bytes(np.ascontiguousarray(array)))
        return array.dtype.name

    header = {
        "file": file_id,
        "records": len(index),
        "spans": describe(index.spans),
        "features": [
            [*key, list(s.kinds.items()), s.present, s.width, *map(describe, _arrays_of(s))]
            for key, s in index.features.items()
        ],
        "losses": [astuple(loss) for loss in index.losses],
    }
    text = json.dumps(header).encode()
    body = b"".join([text, *(array.data for array in arrays)])
    return _PREAMBLE.pack(_MAGIC, VERSION, crc32(body), len(text)) + body


def _arrays_of(stored: Stored) -> list[Array]:
    return [stored.counts, stored.sizes, *([] if stored.records is None else [stored.records])]


def load_index(data: bytes | memoryview | None, file_id: str) -> Index | None:
    """The index in `data`, unless it is damaged, of another version or of another file. It can be rebuilt."""
    try:
        return _parsed(data or b"", file_id)
    except (struct.error, ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _parsed(data: bytes | memoryview, file_id: str) -> Index | None:
    magic, version, crc, text_size = _PREAMBLE.unpack_from(data)
    if version not in (1, VERSION) or (magic, crc) != (_MAGIC, crc32(memoryview(data)[_PREAMBLE.size :])):
        return None
    at = _PREAMBLE.size + text_size
    header = json.loads(bytes(data[_PREAMBLE.size : at]))
    records = _natural(header["records"], len(data))

    def take(description: Any, count: int, most: int = MAX_RECORD_BYTES) -> Array:
        nonlocal at
        if description not in _DTYPES:
            return constant(_natural(description, most), count)
        array = np.frombuffer(data, description, count, at)
        at += array.nbytes
        if 1 << 8 * array.itemsize > most:
            _natural(int(array.view(f"u{array.itemsize}").max(initial=0)), most)
        return array

    crcs, spans = take("uint32", records, 1 << 32), take(header["spans"], records + 1, 1 << 50)
    longest = min(int(spans.max()), MAX_RECORD_BYTES)  # Every value takes at least a byte.
    features = {}
    for name, is_list, kinds, present, width, counts, sizes, *listed in header["features"]:
        entries = _natural(present, records) if listed else records
        features[Key(str.encode(name).decode(), bool(is_list))] = Stored(
            {_natural(kind, 4): _natural(first, records - 1) for kind, first in kinds},
            _natural(present, records),
            None if width is None else _natural(width, longest),
            take(counts, entries, longest),
            take(sizes, entries, longest),
            _ascending(take(listed[0], entries, records - 1)) if listed else None,
        )
    losses = [Loss(int(record), int(at), int(size), str(why), int(n)) for record, at, size, why, n in header["losses"]]
    return Index(spans, crcs, features, losses) if header["file"] == file_id and at == len(data) else None


def _ascending(records: Array) -> Array:
    if (records[1:] <= records[:-1]).any():
        raise ValueError("the records are out of order")
    return records


def _natural(value: Any, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(value)
    return value
