"""What the jobs share of the other loaders: writing their formats, with no compression, and looping over them."""

import sys
import types

CHUNK_BYTES = 64 << 20  # Mosaic's default, and the size in LitData's examples
WORKERS = [{"workers": 0}, {"workers": 2}]


def write_litdata(folder, items, **options):
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes=CHUNK_BYTES, **options)
    for number, item in enumerate(items):
        cache[number] = item
    cache.done()
    cache.merge()


def litdata_source(folder, **options):
    """By default it shuffles only within windows of 256 items, and decodes whole windows, which is slow for blobs."""
    import litdata

    return litdata.StreamingDataset(str(folder), shuffle=True, item_shuffle_window="full", batch_decode=0, **options)


def litdata_batches(data, rows, collate, workers, backend="process"):
    import litdata
    import torch

    torch.set_num_threads(1)  # as torchrun does
    options = {"num_workers": workers, "backend": backend, "persistent_workers": workers > 0}
    loader = litdata.StreamingDataLoader(data, batch_size=rows, collate_fn=collate, drop_last=True, **options)
    while True:
        yield from loader


def write_array_record(folder, records):
    from array_record.python.array_record_module import ArrayRecordWriter

    # Grain asks for groups of one record where it is to read at random.
    writer = ArrayRecordWriter(str(folder / "data.array_record"), "group_size:1,uncompressed")
    for record in records:
        writer.write(record)
    writer.close()


def grain_source(folder, seed=0):
    """Shuffled anew in each epoch, without end."""
    import grain

    source = grain.sources.ArrayRecordDataSource(str(folder / "data.array_record"))
    return grain.MapDataset.source(source).shuffle(seed=seed).repeat()


def grain_batches(data, rows, collate, workers=0, threads=0):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Grain's workers read some flags, as if this were an Abseil program.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    batches = data.batch(rows, batch_fn=collate).to_iter_dataset(options)
    yield from batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers))


def import_mosaic():
    """Mosaic Streaming without its image datasets. They import torchvision, which fits only some builds of PyTorch."""
    sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")
    import streaming

    return streaming
