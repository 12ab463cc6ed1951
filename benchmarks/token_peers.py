"""The libraries that contend for `token_rows`, each from its own format, and each with one source or a blend.

All fetch 256 rows at once, as uint16 where they can, which spreads their cost for a batch over 16 of the job's.
"""

import itertools
import tempfile
from functools import partial

import numpy as np

import peers
import tokens
from contest import Contender
from harness import linked, made
from tokens import LENGTH, ROWS, WEIGHTS

FETCHED_ROWS = 256


def _stored_rows():
    return tokens.whole_rows(f"{tokens.web()}.bin")


def _sources(folder, blended):
    """Each source's folder, with its share."""
    if not blended:
        return {folder: 1.0}
    return {copy: weight / sum(WEIGHTS) for copy, weight in zip(linked(folder, len(WEIGHTS)), WEIGHTS, strict=True)}


def _joined(records):
    return np.frombuffer(bytearray().join(records), np.uint16).reshape(-1, LENGTH)


def _batches(fetches):
    for fetched in fetches:
        rows = np.asarray(fetched)
        for start in range(0, len(rows) - ROWS + 1, ROWS):
            yield rows[start : start + ROWS].astype(np.int64, copy=False)


def _as_tensor(rows):
    """A tensor leaves a worker through shared memory, where an array is pickled."""
    import torch

    return torch.from_numpy(_joined(rows))


def litdata_chunks():
    def write(folder):
        from litdata import TokensLoader

        pieces = np.array_split(_stored_rows(), 2000)
        peers.write_litdata(folder, (piece.ravel() for piece in pieces), item_loader=TokensLoader())

    return made("tokens/litdata", write)


def litdata(folder, blended, **setting):
    import litdata

    sources = _sources(folder, blended)
    parts = [
        peers.litdata_source(source, item_loader=litdata.TokensLoader(LENGTH), seed=seed)
        for seed, source in enumerate(sources)
    ]
    data = parts[0]
    if blended:
        data = litdata.CombinedStreamingDataset(parts, weights=list(sources.values()), iterate_over_all=False)
    return _batches(peers.litdata_batches(data, FETCHED_ROWS, _as_tensor, **setting))


def array_record():
    return made("tokens/array_record", lambda folder: peers.write_array_record(folder, map(bytes, _stored_rows())))


def grain(folder, blended, **setting):
    import grain

    sources = _sources(folder, blended)
    parts = [peers.grain_source(source, seed) for seed, source in enumerate(sources)]
    data = parts[0]
    if blended:
        data = grain.MapDataset.mix(parts, weights=list(sources.values()))
    return _batches(peers.grain_batches(data, FETCHED_ROWS, _joined, **setting))


def _olmo_collate(items):
    """The stock collator pads each row, which rows of one length do not need."""
    import torch

    return {"input_ids": torch.stack([item["input_ids"] for item in items])}


def olmo_core(folder, blended, workers):
    """It reads the .bin file as it is, and always gives int64. A blend lists each source as often as its weight."""
    import torch
    from olmo_core.data import NumpyFSLDataLoader, NumpyFSLDataset

    torch.set_num_threads(1)
    paths = [str(source / "web.bin") for source in _sources(folder, blended)]
    if blended:
        paths = [path for path, weight in zip(paths, WEIGHTS, strict=True) for _ in range(weight)]
    special = {"pad_token_id": tokens.END + 1, "eos_token_id": tokens.END, "vocab_size": tokens.END + 2}
    data = NumpyFSLDataset(*paths, sequence_length=LENGTH, include_instance_metadata=False, **special)
    with tempfile.TemporaryDirectory() as work_dir:
        options = {"collator": _olmo_collate, "work_dir": work_dir, "num_workers": workers, "num_threads": 0}
        loader = NumpyFSLDataLoader(data, global_batch_size=FETCHED_ROWS * LENGTH, **options)
        for epoch in itertools.count(1):
            loader.reshuffle(epoch, in_memory=True)
            yield from _batches(batch["input_ids"] for batch in loader)
            loader.reset()


def mds_shards():
    def write(folder):
        options = {"columns": {"ids": "bytes"}, "size_limit": peers.CHUNK_BYTES}
        with peers.import_mosaic().MDSWriter(out=str(folder), **options) as writer:
            for row in _stored_rows():
                writer.write({"ids": row.tobytes()})

    return made("tokens/mds", write)


def _mosaic_collate(samples):
    return _as_tensor([sample["ids"] for sample in samples])


def mosaic(folder, blended, workers):
    import torch

    torch.set_num_threads(1)
    streaming = peers.import_mosaic()
    sources = _sources(folder, blended)
    streams = [streaming.Stream(local=str(source), proportion=share) for source, share in sources.items()]
    data = streaming.StreamingDataset(streams=streams, shuffle=True, batch_size=FETCHED_ROWS)
    options = {"collate_fn": _mosaic_collate, "num_workers": workers, "persistent_workers": workers > 0}
    loader = torch.utils.data.DataLoader(data, FETCHED_ROWS, **options)
    while True:
        yield from _batches(loader)


def _zephon_rows(batch):
    return _joined([record.payload["ids"] for record in batch.records])


def zephon(folder, blended):
    """It has no format of its own, and reads Mosaic's."""
    peers.import_mosaic()
    import zephon

    sources = _sources(folder, blended)
    work = zephon.StaticMixtureWorkSource(
        [zephon.Dataset.from_path(source.name, str(source)) for source in sources],
        {source.name: share for source, share in sources.items()},
        shuffle_within_shard=True,
        shuffle_block_size="global",
        exhausted_policy="repeat",
    )
    # A large fetch has many rows for each shard that it opens.
    pipeline = zephon.Pipeline(work).fetch(parallelism=1, max_batch=4096).batch(FETCHED_ROWS)
    return _batches(map(_zephon_rows, pipeline.options(runner="threads")))


def _both(name, label, data, batches, packages, settings=peers.WORKERS):
    one_source = partial(batches, blended=False)
    blend = partial(batches, blended=True)
    return {
        name: Contender(label, data, one_source, settings, packages),
        f"{name}_blend": Contender(f"{label}, a blend of five", data, blend, settings, packages, f"token_rows/{name}"),
    }


CONTENDERS = {
    **_both("litdata", "LitData, `TokensLoader`", litdata_chunks, litdata, ["litdata", "torch"]),
    **_both("grain", "Grain, ArrayRecord", array_record, grain, ["grain"]),
    **_both("olmo", "OLMo-core", tokens.web_folder, olmo_core, ["olmo_core", "torch"]),
    **_both("mosaic", "Mosaic Streaming", mds_shards, mosaic, ["streaming", "torch"]),
    **_both("zephon", "Zephon", mds_shards, zephon, ["zephon", "streaming", "torch"], settings=[{}]),
}
