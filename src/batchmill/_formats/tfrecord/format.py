"""TFRecord as a `Format`. Its records may hold any bytes, so it is indexed and shown without opening it as examples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._errors import Error
from ..._schema import Schema
from ..._sources.blocks import Example, examples_in, read_block
from ..._storage.paths import Listing
from ..folders.archives import RECORD_FILES, basenji_folder
from ..format import Format
from ..glance import Glance
from ..indexing import indexes_from
from ..overview import IndexedCounts, Overview
from ..request import Request
from .compression import starts_with_record
from .finding import find_dataset
from .indexing import NotExamplesError
from .inspecting import summarise
from .opening import open_files
from .shard import Shard, ShardIndexing
from .source import Records
from .stream import read_chunks
from .verifying import verify
from .writer import RecordWriter


def _recognises(glance: Glance) -> bool:
    """A plain file starts with a length and its checksum, which tells it from anything that it resembles."""
    return starts_with_record(glance.first_bytes) or basenji_folder(glance.listing.in_folders()) is not None


def _open(listing: Listing, request: Request) -> Records:
    return Records.of(open_files(listing, request), request.features, request.columns, request.window)


def _shards(listing: Listing) -> list[Shard]:
    files, _ = find_dataset(listing)
    return [Shard.of(file) for file in files]


def index_shards(listing: Listing, request: Request) -> IndexedCounts:
    """Index each file alone, whether or not their features go together."""
    indexes = indexes_from([ShardIndexing(shard) for shard in _shards(listing)], request)
    return IndexedCounts(files=len(indexes), records=sum(map(len, indexes)))


def _inspect(listing: Listing, request: Request) -> Overview:
    try:
        opened = open_files(listing, request)
        shards = opened.shards
        records = sum(map(len, opened.indexes))
        features = summarise(opened)
        metadata = {key: value for manifest in opened.manifests.values() for key, value in manifest.metadata.items()}
    except NotExamplesError as error:
        shards = _shards(listing)
        records = sum(len(chunk.crcs) for shard in shards for chunk in read_chunks(shard.file))
        features = []
        metadata = {"note": str(error)}
    return Overview(
        files=len(shards),
        bytes=sum(shard.file.size for shard in shards),
        compression=dict(Counter(shard.compression or "plain" for shard in shards)),
        records=records,
        features=features,
        metadata=metadata,
    )


def _stream(listing: Listing) -> Iterator[Example | bytes]:
    """Decoded one by one, so that the start of a huge or damaged file can be seen."""
    files, manifests = find_dataset(listing)
    for file in files:
        manifest = manifests.get(file.prefix)
        schema = (manifest and manifest.schema) or {}
        for chunk in read_chunks(file):
            for payload in chunk.payloads():
                yield _decoded(payload, schema)


def _decoded(payload: bytes, schema: Schema) -> Example | bytes:
    """The payload itself, if it is no Example."""
    try:
        block = read_block(Records.of_payloads([payload], schema), np.array([0]))
        return examples_in(block, 1)[0]
    except Error:
        return payload


def _recorded_tokenizer(listing: Listing) -> Any:
    _, manifests = find_dataset(listing)
    return next((manifest.metadata.get("tokenizer") for manifest in manifests.values()), None)


TFRECORD = Format(
    "tfrecord",
    _recognises,
    _open,
    verify,
    RECORD_FILES,
    index=index_shards,
    inspect=_inspect,
    stream=_stream,
    recorded_tokenizer=_recorded_tokenizer,
    can_salvage=True,
    holds_any_bytes=True,
    writer=RecordWriter,
)
