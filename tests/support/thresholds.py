"""Sends small data down the paths that only large data takes."""

LOWERED = {
    "_columns.examples._BLOCK_ROWS": 7,
    "_feeds.blend.course._RANGE_ROWS": 50,
    "_feeds.blend.course._RANGE_BATCHES": 5,
    "_formats.parquet._MOST_BATCH_ROWS": 3,
    "_formats.spans.column._READ_BYTES": 200,
    "_formats.tfrecord.indexing._TABLED_FEATURES": 1,
    "_formats.tfrecord.indexing._TABLE_CELLS": 30,
    "_formats.tfrecord.store._FETCH_BYTES": 300,
    "_formats.tfrecord.stream._CHUNK_RECORDS": 5,
    "_loading.iterator._RUN_BYTES": 4000,
    "_planning.slices._SLICE": 13,
    "_planning.labelling._LOOKED_UP": 4,
    "_planning.order._MOST_SECTIONS": 4,
    "_planning.order._STRETCH_PICKS": 9,
    "_planning.order._COUNTED_AT_ONCE": 2,
    "_loading.portions._MOST_EXAMPLES": 40,
    "_formats.spans.column._BLOB_BYTES": 0,
    "_sources.gathering._SCRATCH_BYTES": 100,
    "_planning.running_totals._EVERY_TOTAL": 0,
    "_planning.running_totals._LEAST_BLOCK": 7,
    "_sources.table_cache._KEPT_FROM": 0,
    "_planning.slices._THREADED_FROM": 70,
    "_planning.cells._NARROW_MEMBERS": 60,
    "_sources.blocks._BLOCK_BYTES": 500,
    "_sources.blocks._BLOCK_EXAMPLES": 11,
    "_storage.fileset.HELD_BYTES": -1,
    "_storage.mappings.MAPPED_BYTES": -1,
    "_storage.store.BLOCK_BYTES": 64,
    "_storage.checking._BLOCKS_AT_ONCE": 3,
    "_storage.tables.HELD_TABLE_BYTES": -1,
}
# These are part of what decides an order or a fingerprint.
DECISIVE = {
    "_planning.labelling._SAMPLE": 8,
    "_planning.steps._PACKED_AT_ONCE": 6,
    "_sources.arrays._SAMPLED_BYTES": 1 << 16,
}


def lower_thresholds(monkeypatch, keep_order=False):
    for name, value in (LOWERED if keep_order else LOWERED | DECISIVE).items():
        monkeypatch.setattr(f"batchmill.{name}", value)
