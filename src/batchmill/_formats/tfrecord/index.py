"""A file's index: where its records are and how long their features are, and its stored form."""

from __future__ import annotations

from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from ..._columns.column import Array, constant
from ..._kernels.codes import Words
from ..container import Data, Packer, Unpacker, unpacked
from ..frames import MAX_RECORD_BYTES
from .names import Key
from .stream import Loss

VERSION = 2  # Version 1 is the same, but never lists the records of a rare feature.
_MAGIC = b"batchmill index\n"


@dataclass(frozen=True)
class IndexedFeature:
    """What one file holds of one feature."""

    kinds: dict[int, int]  # each kind that has values, with the first record that does; else any empty kind
    present: int  # records that have the key
    width: int | None  # of a feature list's steps: 0 if they differ or are empty, None if there are none
    counts: Array  # values in each record
    sizes: Array  # steps in a feature list, or else bytes in a bytes list
    records: Array | None = None  # If it is rare, those that have it. `counts` and `sizes` then cover only those.


@dataclass(frozen=True)
class Index:
    """Record i starts at byte `sum(spans[:i + 1])` of the plain file. Its frame ends within the next span.

    Its CRC is kept so that a record read through a stale index is noticed, although its frame is sound.
    The `checksum` of its stored form tells it from any other index of the file.
    """

    spans: Array
    crcs: Words
    features: dict[Key, IndexedFeature]
    losses: list[Loss] = field(default_factory=list)
    checksum: int = field(default=0, compare=False)

    def __len__(self) -> int:
        return len(self.crcs)

    @property
    def plain_size(self) -> int:
        return int(self.spans.sum(dtype=np.int64))


def dump_index(index: Index, file_id: str) -> bytes:
    """The stored form of the index of the file whose size and ends are summed up by `file_id`."""
    packer = Packer()
    packer.add(np.ascontiguousarray(index.crcs))
    describe = packer.add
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
    return packer.packed(_MAGIC, VERSION, header)


def _arrays_of(stored: IndexedFeature) -> list[Array]:
    return [stored.counts, stored.sizes, *([] if stored.records is None else [stored.records])]


def load_index(data: Data, file_id: str) -> Index | None:
    """The index in `data`, unless it is damaged, of another version or of another file."""
    return unpacked(data, _MAGIC, (1, VERSION), lambda unpacker: _parsed(unpacker, file_id))


def _parsed(unpacker: Unpacker, file_id: str) -> Index | None:
    header = unpacker.header
    records = _natural(header["records"], unpacker.size)

    def take(description: Any, count: int, most: int = MAX_RECORD_BYTES) -> Array:
        if not isinstance(description, str):
            return constant(_natural(description, most), count)
        array = unpacker.take(description, count)
        if 1 << 8 * array.itemsize > most:
            _natural(int(array.view(f"u{array.itemsize}").max(initial=0)), most)
        return array

    crcs = take("uint32", records, 1 << 32)
    spans = take(header["spans"], records + 1, 1 << 50)
    longest = min(int(spans.max()), MAX_RECORD_BYTES)  # Every value takes at least a byte.
    features = {}
    for name, is_list, kinds, present, width, counts, sizes, *listed in header["features"]:
        entries = _natural(present, records) if listed else records
        features[Key(str.encode(name).decode(), bool(is_list))] = IndexedFeature(
            {_natural(kind, 4): _natural(first, records - 1) for kind, first in kinds},
            _natural(present, records),
            None if width is None else _natural(width, longest),
            take(counts, entries, longest),
            take(sizes, entries, longest),
            _ascending(take(listed[0], entries, records - 1)) if listed else None,
        )
    losses = [Loss(int(record), int(at), int(size), str(why), int(n)) for record, at, size, why, n in header["losses"]]
    if header["file"] != file_id or not unpacker.is_at_end:
        return None
    return Index(spans, crcs, features, losses, unpacker.checksum)


def _ascending(records: Array) -> Array:
    if (records[1:] <= records[:-1]).any():
        raise ValueError("the records are out of order")
    return records


def _natural(value: Any, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(value)
    return value
