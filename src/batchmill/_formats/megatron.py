"""Megatron's pairs: PREFIX.bin has the values, and PREFIX.idx says where each sequence lies. fairseq's are read too.

    magic (9 bytes), version (8), dtype (1), sequences S (8), boundaries D (8; not in fairseq's)
    S int32 lengths, S int64 starts in bytes, D int64 boundaries of documents, perhaps S int8 modes

An example is a sequence, which is what Megatron shuffles.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

import numpy as np

from .._errors import Error
from .._storage import storage
from .._storage.backends import DeniedError, has_query
from .._storage.paths import Listing
from .._storage.storage import File
from .._storage.threads import for_each_file
from . import written
from .folders.contents import Folder, FolderContents, FolderRules, side_kind
from .folders.token_files import sort_megatron
from .format import Format
from .glance import Glance
from .megatron_writer import HEADER, MAGIC, MegatronWriter
from .request import Request
from .spans.indexed import TokenFile, TokenIndex
from .spans.source import SpanSource
from .verifying import Verdict, verify_each

_OLD_MAGIC = b"TNTIDX\0\0"
_DTYPES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 6: "f8", 7: "f4", 8: "u2", 9: "u4", 10: "u8"}
# Other writers give these codes to other dtypes, and the size of the data tells which: GPT-NeoX has float32 for 6,
# fairseq float64 for 7, and DeepSpeed uint16 for 6 and uint64 for 8. Its uint32 for 7 shows only in the values.
_OTHER_DTYPES = {6: ("f4", "u2"), 7: ("f8",), 8: ("u8",)}
_SAMPLED_VALUES = 4096  # at each of three places


def _index_of_prefix(path: str, files: list[File]) -> File | None:
    """If the path is a prefix. Megatron keeps its own caches in a folder of that name."""
    is_cache = all(file.path != path and (side_kind(file) or file.name.endswith(".npy")) for file in files)
    if has_query(path) or not is_cache:
        return None
    try:
        return storage.stat(f"{path}.idx")
    except DeniedError:
        return None


def _indexes(path: str, files: list[File]) -> Iterator[File]:
    """The .idx files that a path stands for."""
    if index := _index_of_prefix(path, files):
        yield index
        return
    known = {file.path: file for file in files}
    for stem in dict.fromkeys(name[:-4] for name in known if name.endswith((".bin", ".idx"))):
        is_listed = posixpath.dirname(stem) == path  # Then there is no need to ask for what the list lacks.
        if index := known.get(f"{stem}.idx") or (None if is_listed else storage.stat(f"{stem}.idx")):
            yield index


def _sort(folder: Folder) -> FolderContents:
    if not folder.is_glob and (index := _index_of_prefix(folder.root, folder.files)):
        cached = {file.path: "an index that Megatron cached" for file in folder.files}
        return FolderContents([index], companions=cached, found_below=[])
    return sort_megatron(folder)


def _is_index(file: File) -> bool:
    return file.read(0, min(file.size, len(MAGIC))).startswith((MAGIC, _OLD_MAGIC))


def _recognises(glance: Glance) -> bool:
    index = next(_indexes(glance.first_path, glance.files), None)
    return index is not None and (_is_index(index) or storage.stat(f"{index.path[:-4]}.bin") is not None)


def _token_file(listed: File, request: Request) -> TokenFile:
    index = written.located(listed.path, request, listed)
    head = index.read(0, min(index.size, HEADER.size + 8))
    if head.startswith(_OLD_MAGIC):
        raise Error(f"{index.path} is in the older TNTIDX format, which cannot be read. Preprocess the data as mmap.")
    if len(head) < HEADER.size or not head.startswith(MAGIC):
        raise Error(f"{index.path} is not a Megatron index: it starts with {head[:9]!r}.")
    _, version, code, count = HEADER.unpack_from(head)
    if version != 1 or code not in _DTYPES:
        raise Error(f"{index.path} has version {version} and dtype code {code}, which are not both known.")
    lengths_at = HEADER.size
    if index.size != lengths_at + 12 * count:  # as fairseq's is
        lengths_at += 8
        size = lengths_at + 12 * count + 8 * int.from_bytes(head[HEADER.size :], "little")
        if index.size not in (size, size + count):
            raise Error(
                f"{index.path} is cut short or damaged: it has {index.size:,} bytes, but its header says {size:,}."
            )
    data = written.located(f"{listed.path[:-4]}.bin", request)
    dtype = np.dtype(_DTYPES[code])
    starts_at = lengths_at + 4 * count

    def stored(at: int, size: int) -> int:
        return int.from_bytes(index.read(at, at + size), "little", signed=True) if count else 0

    first = stored(starts_at, 8)  # the start of the first sequence,
    last = stored(starts_at + 8 * count - 8, 8)  # that of the last,
    length = stored(starts_at - 4, 4)  # and the last one's length
    if code in _OTHER_DTYPES and (not length or last + length * dtype.itemsize != data.size):
        values = int(np.frombuffer(index.read(lengths_at, starts_at), "<i4").sum(dtype=np.int64))
        fitting = (np.dtype(name) for name in _OTHER_DTYPES[code] if 0 < data.size == values * np.dtype(name).itemsize)
        dtype = next(fitting, dtype)
    if dtype == np.float32 and _holds_integers(data):
        dtype = np.dtype(np.uint32)
    if first or last + length * dtype.itemsize != data.size or data.size % dtype.itemsize:
        raise Error(
            f"{data.path} is cut short, or is not the data of {index.name}: it has {data.size:,} bytes, but the index "
            f"covers those from {first:,} to {last + length * dtype.itemsize:,}."
        )
    return TokenFile(data, dtype, count, index, starts_at, has_ends=False, lengths_at=lengths_at)


def _holds_integers(data: File) -> bool:
    """Whether all of a sample would be zero or subnormal as float32, as ids below 2^23 are."""
    count = data.size // 4
    size = min(count, _SAMPLED_VALUES)
    starts = {0, (count - size) // 2, count - size}
    sample = np.frombuffer(b"".join(data.read(4 * start, 4 * (start + size)) for start in starts), "<u4")
    return bool(count) and bool((sample < 1 << 23).all())


def _open(listing: Listing, request: Request) -> SpanSource:
    found: dict[str, File] = {}
    for path, listed in listing.found.items():
        if not (own := list(_indexes(path, listed.files))):
            raise Error(f"{path} names no pair of .bin and .idx files.")
        found.update((index.path, index) for index in own)
    indexes = list(found.values())
    written.check_whole(listing, indexes, request)
    files = for_each_file("opening", indexes, lambda number: _token_file(indexes[number], request), light=True)
    index = TokenIndex(files, request)
    data = [file.data for file in files]
    names = request.chosen_columns(written.recorded_names(indexes, request) or ["input_ids"], {})
    columns = {name: index.column(data, [file.dtype for file in files]) for name in names}
    tokenizer = written.tokenizer_name(indexes, request)
    located = [written.located(each.path, request, each) for each in indexes]
    written.check_not_replaced(indexes, request)
    return SpanSource(data, index.firsts, columns, request, companions=located, tokenizer=tokenizer)


def _all_indexes(listing: Listing) -> list[File]:
    indexes = {index.path: index for path, found in listing.found.items() for index in _indexes(path, found.files)}
    return list(indexes.values())


def _verify(listing: Listing, request: Request) -> Verdict:
    indexes = _all_indexes(listing)
    verdict = verify_each(indexes, _open, request, "that the sequences lie end to end and fill each .bin")
    return written.with_digests_checked(verdict, indexes, request)


MEGATRON = Format(
    "megatron",
    _recognises,
    _open,
    _verify,
    FolderRules(_sort),
    recorded_tokenizer=lambda listing: written.recorded_tokenizer(_all_indexes(listing), Request()),
    writer=MegatronWriter,
)
