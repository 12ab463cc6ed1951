"""WebDataset: tar files in which the members that share a key make an example."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial

from ..._errors import Error
from ..._storage import cache
from ..._storage.decompressing import append_decompressed, compression_of, opened_plain
from ..._storage.paths import Listing
from ..._storage.staging import PlainFile, Staging, key_of_file
from ..._storage.storage import File
from ..._storage.threads import for_each_file
from ..folders.archives import TAR_NAME, TARS
from ..format import Format
from ..glance import Glance
from ..request import Request
from ..spans.index import FileIndex
from ..spans.scanning import UNKNOWN_SIZE, indexes_of, opened_for_scan, read_exactly
from ..spans.source import SpanSource
from ..verifying import Verdict, verify_each
from .indexing import Scan
from .joining import source_of_tars
from .members import BLOCK, is_header, members_of


def _compression(file: File, first_bytes: bytes) -> str | None:
    """It goes by the bytes, since webdataset's writer gzips a shard whatever its name."""
    return None if is_header(first_bytes) else compression_of(file, first_bytes)


def _recognises(glance: Glance) -> bool:
    file = glance.first_file
    if file is None:
        return False
    if TAR_NAME.search(file.name) or is_header(glance.first_bytes):
        return True
    compression = _compression(file, glance.first_bytes)
    if compression is None:
        return False
    try:
        with opened_plain(file, compression) as plain:
            return is_header(plain.read(BLOCK))
    except Error:  # The format that takes the file reports it.
        return False


def _plain(file: File, stage: bool) -> PlainFile:
    compression = _compression(file, file.read(0, min(file.size, BLOCK)))
    if compression is None:
        return PlainFile.of(file, stage)
    return PlainFile(file, UNKNOWN_SIZE, Staging(key_of_file(file), partial(append_decompressed, file, compression)))


def _index(plain: PlainFile, request: Request, allowance: cache.Allowance) -> FileIndex:
    path = plain.file.path
    with opened_for_scan(plain, request, allowance) as (stream, digest):
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        scan = Scan(path, partial(read_exactly, stream, file_size=size, path=path), request.pair_members)
        for member in members_of(stream, size, path):
            scan.add(member)
        return replace(scan.index(size), digest=digest)


def _open(listing: Listing, request: Request) -> SpanSource:
    files = listing.files()
    stage = request.stages(files)
    allowance = cache.Allowance()
    plains = for_each_file("opening", files, lambda number: _plain(files[number], stage), light=True)
    topic = "webdataset paired" if request.pair_members else "webdataset in runs"
    indexes = indexes_of(
        plains, [topic] * len(files), lambda number: _index(plains[number], request, allowance), request
    )
    return source_of_tars(plains, indexes, request, topic)


def _verify(listing: Listing, request: Request) -> Verdict:
    checked = "each header's checksum, the archives' ends, and any checksums of their compression"
    return verify_each(listing.files(), _open, request, checked)


WEBDATASET = Format("webdataset", _recognises, _open, _verify, TARS)
