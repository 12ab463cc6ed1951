"""The index of a file that had to be scanned: where each example's values are, and its stored form."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np

from ..._columns.column import Array, as_bytes, compact, constant, offsets_of
from ..._columns.foreign import HeldColumn
from ..._kernels.codes import Bytes, Ints, Words
from ..._schema import Feature, array_dtype, element_values, fixed_length, is_text, schema_from_json, schema_to_json
from ..._storage import store
from ..container import Data, Packer, Unpacker, unpacked

VERSION = 3  # Version 2 never lists the examples of a rare feature. Version 1 also has no checksums and no stamp.
FRAME = struct.Struct("<q")  # the size of a string that follows, or -1 for None

_MAGIC = b"batchmill spans\n"


@dataclass(frozen=True)
class Spans:
    """One feature in one file. Example i has `lengths[i]` elements, from byte `starts[i]` on.

    Text takes `sizes[i]` bytes: one bare string or, if it `is_framed`, strings that each follow a `FRAME`.
    Values that are not in the file in a form that can be copied are kept in the index itself, `inline`.
    If few have the feature, it lists those `examples`. The arrays then have an entry for each of them, and a last one
    for all the others.
    """

    feature: Feature
    starts: Array
    lengths: Array
    sizes: Array | None = None
    is_framed: bool = False
    inline: Bytes | None = None
    examples: Array | None = None

    @staticmethod
    def of_numbers(feature: Feature, starts: Ints, lengths: Ints | None = None) -> Spans:
        own = constant(fixed_length(feature) or 0, len(starts)) if lengths is None else compact(lengths)
        return Spans(feature, compact(starts), own)

    @staticmethod
    def of_strings(dtype: str, starts: Ints, sizes: Ints) -> Spans:
        return Spans(Feature(dtype, ()), compact(starts), constant(1, len(starts)), compact(sizes))

    @staticmethod
    def inlined(column: HeldColumn) -> Spans:
        data, lengths, sizes = encoded(column)
        text = is_text(column.feature)
        starts = compact(offsets_of(sizes)[:-1])
        return Spans(column.feature, starts, compact(lengths), compact(sizes) if text else None, text, data)

    def spread(self, count: int) -> Spans:
        """With an entry for each of the file's examples."""
        if self.examples is None:
            return self
        entries = looked_up(self.examples, np.arange(len(self.starts)), np.arange(count))
        return replace(
            self,
            starts=self.starts[entries],
            lengths=compact(self.lengths[entries]),
            sizes=None if self.sizes is None else self.sizes[entries],
            examples=None,
        )

    def fits_in(self, file_size: int) -> bool:
        room = (file_size if self.inline is None else len(self.inline)) - self.starts.astype(np.int64)
        length = fixed_length(self.feature)
        if (self.sizes is None) == is_text(self.feature) or (length is not None and (self.lengths != length).any()):
            return False
        values = element_values(self.feature)
        if self.sizes is None:
            element_bytes = array_dtype(self.feature).itemsize * values
            return bool((self.lengths <= room // element_bytes).all())
        if (self.sizes > room).any():
            return False
        if self.is_framed:
            return bool((self.lengths <= self.sizes // np.int64(FRAME.size * values)).all())
        return not self.feature.shape  # A bare string is a scalar.


def looked_up(listed: Array, values: Array, examples: Ints) -> Array:
    """Those that are `listed`, in ascending order, have their own `values`. All others have the last."""
    at = listed.searchsorted(examples)
    is_listed = listed.take(at, mode="clip") == examples
    return values[np.where(is_listed, at, len(listed))]


def encoded(held: HeldColumn) -> tuple[Bytes, Ints, Ints]:
    """A column's values end to end, with each example's length and bytes. Text is framed."""
    column = held.column()
    values = column.values[column.offsets[0] : column.offsets[-1]]
    lengths = np.diff(column.offsets)
    if not is_text(column.feature):
        return (
            as_bytes(np.ascontiguousarray(values)),
            lengths,
            lengths * (values.itemsize * element_values(column.feature)),
        )
    strings = [text.encode(errors="replace") if isinstance(text, str) else text for text in values.flat]
    frames = [FRAME.pack(-1) if each is None else FRAME.pack(len(each)) + each for each in strings]
    edges = offsets_of(list(map(len, frames)))[offsets_of(lengths) * element_values(column.feature)]
    return np.frombuffer(b"".join(frames), np.uint8), lengths, np.diff(edges)


@dataclass(frozen=True)
class Note:
    """Parts of a file that a reader must be told of: `what` they are, the feature concerned, and the first few."""

    what: str
    feature: str | None
    count: int
    names: list[str]


@dataclass(frozen=True)
class FileIndex:
    """A file of `count` examples and `size` plain bytes. `unfit` says why some of its columns cannot be features.

    Where examples may lack a column, `present` counts those that have it. If it `is_corrected`, release 0.2.0 read
    other examples from the file.

    Its `tables` are the places in the file that say where the bytes after them belong, each as its start and its stop.
    The index of a copy in the cache has that copy's `digest`. One that is kept beside a plain file has the `sums` of
    that file's blocks. It `is_doubted` if the file may be another than the one it was made from, as after any copy.
    The `checksum` of its stored form tells it from any other index of the file.
    """

    count: int
    size: int
    columns: dict[str, Spans]
    unfit: dict[str, str] = field(default_factory=dict)
    present: dict[str, int] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    is_corrected: bool = False
    tables: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    digest: int | None = None
    sums: Words | None = None
    is_doubted: bool = False
    checksum: int = 0


def dump_index(index: FileIndex, file_id: str, stamp: str = "") -> bytes:
    packer = Packer()

    def describe(array: Array | None) -> Sequence[Any] | None:
        if array is None:
            return None
        description = packer.add(array)
        return [description, len(array)] if isinstance(description, str) else [description]

    columns = {
        name: {
            "framed": spans.is_framed,
            **{part: describe(getattr(spans, part)) for part in ("starts", "lengths", "sizes", "inline")},
            **({} if spans.examples is None else {"examples": describe(spans.examples.copy())}),
        }
        for name, spans in index.columns.items()
    }
    header = {
        "file": file_id,
        "stamp": stamp,
        "count": index.count,
        "size": index.size,
        "schema": schema_to_json({name: spans.feature for name, spans in index.columns.items()}),
        "columns": columns,
        "unfit": index.unfit,
        "present": index.present,
        "notes": list(map(astuple, index.notes)),
        "corrected": index.is_corrected,
        "block": store.BLOCK_BYTES,
        "digest": index.digest,
        "tables": describe(index.tables),
        "sums": describe(index.sums),
    }
    return packer.packed(_MAGIC, VERSION, header)


def load_index(data: Data, file_id: str, stamp: str = "") -> FileIndex | None:
    """The index in `data`, unless it is damaged, of another version or of another file."""
    return unpacked(data, _MAGIC, (1, 2, VERSION), lambda unpacker: _parsed(unpacker, file_id, stamp))


def _parsed(unpacker: Unpacker, file_id: str, stamp: str) -> FileIndex | None:
    header = unpacker.header
    count = int(header["count"])
    size = int(header["size"])

    def take(description: Any, wanted: int | None = count) -> Any:
        if description is None:
            return None
        if len(description) == 1:
            array = constant(int(description[0]), count if wanted is None else wanted)
        else:
            array = unpacker.take(*description)
        if wanted not in (None, len(array)) or (array.dtype.kind == "i" and array.min(initial=0) < 0):
            raise ValueError(description)
        return array

    columns = {}
    for name, feature in schema_from_json(header["schema"]).items():
        own = header["columns"][name]
        entries = int(own["examples"][1]) + 1 if "examples" in own else count
        starts, lengths, sizes = (take(own[part], entries) for part in ("starts", "lengths", "sizes"))
        inline = take(own["inline"], None)
        examples = take(own.get("examples"), entries - 1)
        if examples is not None and (examples[-1] >= count or (examples[1:] <= examples[:-1]).any()):
            return None
        columns[name] = Spans(feature, starts, lengths, sizes, bool(own["framed"]), inline, examples)
    if header["file"] != file_id or count < 0 or not all(spans.fits_in(size) for spans in columns.values()):
        return None
    if header.get("block", store.BLOCK_BYTES) != store.BLOCK_BYTES:
        return None
    tables = take(header.get("tables", ["int64", 0]), None).astype(np.int64)
    if len(tables) % 2 or tables.max(initial=0) > size:
        return None
    notes = header.get("notes", [])
    return FileIndex(
        count,
        size,
        columns,
        unfit={str(name): str(cause) for name, cause in header["unfit"].items()},
        present={str(name): int(number) for name, number in header.get("present", {}).items()},
        notes=[Note(str(what), feature, int(number), list(names)) for what, feature, number, names in notes],
        is_corrected=bool(header.get("corrected")),
        tables=tables,
        digest=None if header.get("digest") is None else int(header["digest"]),
        sums=take(header.get("sums"), store.block_count(size)),
        is_doubted=header.get("stamp", "") != stamp,
        checksum=unpacker.checksum,
    )
