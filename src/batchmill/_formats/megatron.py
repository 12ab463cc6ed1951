"""Megatron's pairs: PREFIX.bin has the values, and PREFIX.idx says where each sequence lies. fairseq's are read too.

    magic (9 bytes), version (8), dtype (1), sequences S (8), boundaries D (8; not in fairseq's)
    S int32 lengths, S int64 starts in bytes, D int64 boundaries of documents, perhaps S int8 modes

An example is a sequence, which is what Megatron shuffles.
"""

from __future__ import annotations

import struct

import numpy as np

from .._errors import Error
from .._storage import storage
from .._storage.backends import DeniedError, has_query
from .._storage.paths import COMPANIONS, Listing
from .._storage.storage import File
from .._storage.threads import for_each_file
from .format import Format, Request
from .side_files import needed_file
from .spans.indexed import TokenFile, TokenIndex
from .spans.source import SpanSource

_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")
# Code 7 is float32 today, but float64 in fairseq and in older copies. The starts tell which.
_DTYPES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 6: "f8", 7: "f4", 8: "u2", 9: "u4", 10: "u8"}


def _indexes(listing: Listing, path: str) -> list[File]:
    """The .idx files that a path stands for. Megatron keeps its own caches in a folder that is named as the prefix."""
    files, is_folder = listing.found[path]
    if not has_query(path) and all(is_folder and file.name.endswith((*COMPANIONS, ".npy")) for file in files):
        try:
            if index := storage.stat(f"{path}.idx"):
                return [index]
        except DeniedError:
            pass
    known = {file.path: file for file in files}
    stems = dict.fromkeys(file.path[:-4] for file in files if file.path.endswith((".bin", ".idx")))
    found = {stem: known.get(f"{stem}.idx") or (None if is_folder else storage.stat(f"{stem}.idx")) for stem in stems}
    indexes, lacking = list(filter(None, found.values())), [stem for stem, index in found.items() if index is None]
    if indexes and lacking and _is_index(indexes[0]):
        raise Error(f"{lacking[0]}.idx is missing.")
    return indexes


def _is_index(file: File) -> bool:
    return file.read(0, min(file.size, len(_MAGIC))).startswith((_MAGIC, _OLD_MAGIC))


def _recognises(listing: Listing, request: Request) -> bool:
    indexes = _indexes(listing, listing.paths[0])
    return bool(indexes) and (_is_index(indexes[0]) or storage.stat(f"{indexes[0].path[:-4]}.bin") is not None)


def _token_file(index: File) -> TokenFile:
    head = index.read(0, min(index.size, _HEADER.size + 8))
    if head.startswith(_OLD_MAGIC):
        raise Error(f"{index.path} is in the older TNTIDX format, which cannot be read. Preprocess the data as mmap.")
    if len(head) < _HEADER.size or not head.startswith(_MAGIC):
        raise Error(f"{index.path} is not a Megatron index: it starts with {head[:9]!r}.")
    _, version, code, count = _HEADER.unpack_from(head)
    if version != 1 or code not in _DTYPES:
        raise Error(f"{index.path} has version {version} and dtype code {code}, which are not both known.")
    lengths_at = _HEADER.size
    if index.size != lengths_at + 12 * count:  # as fairseq's is
        lengths_at += 8
        size = lengths_at + 12 * count + 8 * int.from_bytes(head[_HEADER.size :], "little")
        if index.size not in (size, size + count):
            raise Error(
                f"{index.path} is cut short or damaged: it has {index.size:,} bytes, but its header says {size:,}."
            )
    data, dtype, starts_at = needed_file(f"{index.path[:-4]}.bin"), np.dtype(_DTYPES[code]), lengths_at + 4 * count

    def stored(at: int, size: int) -> int:
        return int.from_bytes(index.read(at, at + size), "little", signed=True) if count else 0

    first, last, length = stored(starts_at, 8), stored(starts_at + 8 * count - 8, 8), stored(starts_at - 4, 4)
    if code == 7 and _is_float64(index, lengths_at, count, data.size):
        dtype = np.dtype("f8")
    if first or last + length * dtype.itemsize != data.size or data.size % dtype.itemsize:
        raise Error(
            f"{data.path} is cut short, or is not the data of {index.name}: it has {data.size:,} bytes, but the index "
            f"covers those from {first:,} to {last + length * dtype.itemsize:,}."
        )
    return TokenFile(data, dtype, count, index, starts_at, has_ends=False, lengths_at=lengths_at)


def _is_float64(index: File, lengths_at: int, count: int, size: int) -> bool:
    return 0 < size == 8 * int(np.frombuffer(index.read(lengths_at, lengths_at + 4 * count), "<i4").sum(dtype=np.int64))


def _open(listing: Listing, request: Request) -> SpanSource:
    found: dict[str, File] = {}
    for path in listing.paths:
        if not (own := _indexes(listing, path)):
            raise Error(f"{path} names no pair of .bin and .idx files.")
        found.update((index.path, index) for index in own)
    indexes = list(found.values())
    files = for_each_file("opening", indexes, lambda number: _token_file(indexes[number]), light=True)
    index, data = TokenIndex(files, request), [file.data for file in files]
    columns = {name: index.column(data, [f.dtype for f in files]) for name in request.chosen_columns(["input_ids"], {})}
    return SpanSource(data, index.firsts, columns, request, companions=indexes)


MEGATRON = Format("megatron", _recognises, _open)
