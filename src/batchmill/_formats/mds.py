"""Mosaic's MDS: a folder of shards, which index.json lists.

A shard is a uint32 count n, n + 1 uint32 offsets, its settings as JSON, and the samples. A sample is a uint32 size for
each column whose size varies, and then every column's bytes.
"""

from __future__ import annotations

import hashlib
import io
import json
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._columns.column import UnfitValueError, offsets_of
from .._digest import digest
from .._errors import Error, require
from .._kernels.codes import Ints
from .._storage import cache, storage
from .._storage.decompressing import append_decompressed
from .._storage.fileset import FileSet, ShrunkError
from .._storage.paths import Listing
from .._storage.staging import PlainFile, Staging, key_of_file
from .._storage.storage import File
from .._storage.threads import for_each_file
from .folders.archives import MDS_SHARDS, mds_indexes
from .format import Format
from .glance import Glance
from .mds_encodings import Gather, spans_of
from .request import Request
from .side_files import making_sense_of, named_inside, needed_file, read_json
from .spans.index import FileIndex
from .spans.joining import source_of
from .spans.scanning import indexes_of, opened_for_scan, read_exactly
from .spans.source import SpanSource
from .verifying import FileToVerify, Verdict, unreadable, verify_parts

_EXTENSIONS = {"zstd": ".zst", "gz": ".gz", "bz2": ".bz2", "br": ".br"}
_MOST_SNAPPY_RATIO = 32  # more than the format can reach


@dataclass(frozen=True)
class _Shard:
    """`columns` has each one's name, encoding, and size if that is fixed. `hashes` are of the plain bytes."""

    plain: PlainFile
    samples: int
    columns: list[tuple[str, str, int | None]]
    hashes: dict[str, str]


def _recognises(glance: Glance) -> bool:
    return bool(mds_indexes(glance.files))


def _append_snappy(file: File, size: int, append: cache.Append) -> None:
    arrow = require("pyarrow", "arrow")
    try:
        if size > _MOST_SNAPPY_RATIO * file.size:
            raise OSError("it is too small")
        append(np.frombuffer(arrow.decompress(file.read(0, file.size), size, "snappy"), np.uint8))
    except (arrow.ArrowException, OSError) as error:
        raise Error(f"{file.path} is cut short or damaged: {error}.") from None


def _shard(entry: Any, index: File, stage: bool) -> _Shard:
    folder = posixpath.dirname(index.path)
    with making_sense_of(index.path):
        if (entry["format"], entry["version"]) != ("mds", 2):
            raise Error(f"{index.path} has shards of format {entry['format']!r} {entry['version']!r}, and not mds 2.")
        raw = entry["raw_data"]
        samples = int(entry["samples"])
        compression = str(entry["compression"]).partition(":")[0]
        sizes = [None if size is None else int(size) for size in entry["column_sizes"]]
        names = [name.encode().decode() for name in entry["column_names"]]
        columns = list(zip(names, map(str, entry["column_encodings"]), sizes, strict=True))
        size = int(raw["bytes"])
        hashes = dict(raw["hashes"])
        path = named_inside(folder, raw["basename"], index.path)
        if not (0 <= samples <= size < 1 << 32 and all(0 <= (each or 0) < 1 << 32 for each in sizes)):
            raise ValueError("a count or a size is impossible")
        file = storage.stat(path)
        if file or not entry["zip_data"]:
            file = file or needed_file(path)
            expected = size
            plain = PlainFile.of(file, stage)
        else:
            file = needed_file(named_inside(folder, entry["zip_data"]["basename"], index.path))
            expected = int(entry["zip_data"]["bytes"])
            write: Callable[[cache.Append], None] = partial(_append_snappy, file, size)
            if compression != "snappy":
                write = partial(append_decompressed, file, _EXTENSIONS[compression], expected=size)
            plain = PlainFile(file, size, Staging(key_of_file(file, size, compression), write))
    if file.size != expected:
        raise Error(
            f"{file.path} is cut short or changed: it has {file.size:,} bytes, but index.json says {expected:,}."
        )
    return _Shard(plain, samples, columns, hashes)


def _sample_edges(shard: _Shard, read: Callable[[int, int], bytes]) -> Ints:
    path = shard.plain.file.path
    table_end = 4 * (shard.samples + 2)
    table = np.frombuffer(read(0, table_end), "<u4").astype(np.int64)
    count = table[0]
    edges = table[1:]
    if count != shard.samples or edges[0] < table_end or edges[-1] != shard.plain.size or (np.diff(edges) < 0).any():
        raise Error(f"{path} is damaged: its offsets do not fit its {shard.samples:,} samples and its size.")
    with making_sense_of(path):
        own = json.loads(read(table_end, int(edges[0]) - table_end))
        if list(zip(own["column_names"], own["column_encodings"], own["column_sizes"], strict=True)) != shard.columns:
            raise Error(f"{path} has other columns than index.json says.")
    return edges


def _varying_sizes(shard: _Shard, edges: Ints, gather: Gather) -> dict[str, Ints]:
    """For each column whose size varies, that size in each sample."""
    names = [name for name, _, size in shard.columns if size is None]
    fixed_bytes = 4 * len(names) + sum(size or 0 for _, _, size in shard.columns)
    room = np.diff(edges) - fixed_bytes
    sizes: dict[str, Ints] = {}
    if (room < 0).any():
        is_wrong = room < 0
    elif len(names) == 1:  # A lone size follows from the offsets, which saves reading the data.
        return {names[0]: room}
    else:
        sizes = {name: gather(edges[:-1] + 4 * number, 4) for number, name in enumerate(names)}
        is_wrong = room != sum(sizes.values())
    if is_wrong.any():
        raise Error(f"{shard.plain.file.path}: sample {is_wrong.argmax():,}: its columns do not fit its size.")
    return sizes


def _index(shard: _Shard, edges: Ints, gather: Gather, is_strict: bool) -> FileIndex:
    """Unless it `is_strict`, a damaged column is an error only for those who read it."""
    if not shard.samples:
        return FileIndex(0, shard.plain.size, {})
    path = shard.plain.file.path
    stated = _varying_sizes(shard, edges, gather)
    starts = edges[:-1] + 4 * len(stated)
    columns = {}
    unfit = {}
    for name, encoding, size in shard.columns:
        sizes = stated[name] if size is None else np.full(shard.samples, size)
        try:
            columns[name] = spans_of(encoding, starts, sizes, gather)
        except UnfitValueError as error:
            unfit[name] = f"{path}: sample {error.position:,}: column {name!r}: {error.cause}"
        except (ValueError, ArithmeticError) as error:
            unfit[name] = f"{path}: column {name!r} is damaged, or of a layout that is not known: {error}"
            if is_strict:
                raise Error(f"{unfit[name]}.") from None
        starts = starts + sizes
    return FileIndex(shard.samples, shard.plain.size, columns, unfit)


def _check_hashes(shard: _Shard, stream: io.BufferedReader) -> None:
    for name in shard.hashes.keys() & hashlib.algorithms_guaranteed:
        stream.seek(0)
        if not name.startswith("shake") and hashlib.file_digest(stream, name).hexdigest() != shard.hashes[name]:
            raise Error(f"{shard.plain.file.path} is damaged: its {name} is not the one in index.json.")


def _scan(shard: _Shard, request: Request, allowance: cache.Allowance) -> FileIndex:
    path = shard.plain.file.path
    files = FileSet([shard.plain])

    def gather(offsets: Ints, size: int) -> Ints:
        try:
            data = files.read(np.zeros_like(offsets), offsets, offsets_of(np.full(len(offsets), size)))
        except ShrunkError:
            raise Error(f"{path} was truncated while it was being read.") from None
        return data.view(f"<u{size}").astype(np.int64)

    with opened_for_scan(shard.plain, request, allowance, buffer_bytes=1 << 16) as (stream, digest_of_copy):
        if request.indexes == "distrust":
            _check_hashes(shard, stream)
        edges = _sample_edges(shard, partial(read_exactly, stream, file_size=shard.plain.size, path=path))
        index = _index(shard, edges, gather, is_strict=request.indexes == "distrust")
        return replace(index, tables=np.array([0, edges[0]]), digest=digest_of_copy)


def _index_files(listing: Listing) -> list[File]:
    files = []
    for path, found in listing.found.items():
        files += [file for file in found.files if file.name == "index.json"] or [needed_file(f"{path}/index.json")]
    return files


def _entries(index: File) -> list[Any]:
    with making_sense_of(index.path):
        return list(read_json(index)["shards"])


def _open(listing: Listing, request: Request) -> SpanSource:
    return _open_shards([(entry, index) for index in _index_files(listing) for entry in _entries(index)], request)


def _open_shards(entries: list[tuple[Any, File]], request: Request) -> SpanSource:
    """Each entry comes with the index.json that has it."""

    def shards_if(stage: bool) -> list[_Shard]:
        return for_each_file("opening", [i for _, i in entries], lambda n: _shard(*entries[n], stage), light=True)

    shards = shards_if(stage=True)
    if not request.stages(shard.plain.file for shard in shards):
        shards = shards_if(stage=False)
    plains = [shard.plain for shard in shards]
    allowance = cache.Allowance()
    topics = [f"mds {shard.samples} {shard.plain.size} {shard.columns}" for shard in shards]
    indexes = indexes_of(plains, topics, lambda number: _scan(shards[number], request, allowance), request)
    return source_of(plains, indexes, request, digest(topics))  # Each column's key sums this up again.


def _part(entry: Any, index: File, request: Request) -> FileToVerify:
    try:
        return FileToVerify(
            _shard(entry, index, stage=False).plain.file, partial(_open_shards, [(entry, index)], request)
        )
    except Error as error:
        return unreadable(index, error)


def _verify(listing: Listing, request: Request) -> Verdict:
    parts = []
    for index in _index_files(listing):
        try:
            parts += [_part(entry, index, request) for entry in _entries(index)]
        except Error as error:
            parts.append(unreadable(index, error))
    return verify_parts(parts, request, "sizes, offsets and shapes, and any MD5, SHA or BLAKE2 hashes in index.json")


MDS = Format("mds", _recognises, _open, _verify, MDS_SHARDS)
