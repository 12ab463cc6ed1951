"""Copying TFRecords without decoding them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._building.job import Task
from .._building.sink import Sink
from .._formats.frames import RecordChunk
from .._formats.manifest import Manifest
from .._formats.tfrecord.stream import RecordFile, read_chunks
from .._formats.tfrecord.verifying import losses_in
from .._schema import Schema


@dataclass(frozen=True)
class _CopyRecords(Task):
    """Its report lists the damaged places that it passed over."""

    file: RecordFile
    output: str
    schema: Schema | None
    salvage: bool

    def run(self, sink: Sink) -> dict[str, list[str]]:
        losses = losses_in(self.file)[1] if self.salvage else []
        damaged = np.array([loss.byte for loss in losses], np.int64)
        for chunk in read_chunks(self.file, [] if self.salvage else None):
            left_out = np.flatnonzero(np.isin(chunk.offsets[:-1] + chunk.byte, damaged)).tolist()
            for before, stop in pairwise([-1, *left_out, len(chunk.crcs)]):
                part = RecordChunk(chunk.data, chunk.offsets[before + 1 : stop + 1], chunk.crcs[before + 1 : stop])
                sink.add_chunk(self.output, part, self.schema)
        return {"skipped": [loss.describe(self.file.path) for loss in losses]}


def copy_tasks(files: list[RecordFile], manifests: dict[str, Manifest], output: str, salvage: bool) -> list[Task]:
    """Records of any kind are copied byte for byte. They keep their schema if every file has one."""
    schemas = [manifest.schema if (manifest := manifests.get(file.prefix)) else None for file in files]
    typed = all(schemas)
    return [
        _CopyRecords(file, output, own if typed else None, salvage) for file, own in zip(files, schemas, strict=True)
    ]
